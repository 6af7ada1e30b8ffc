"""An owner's table as statistics and models see it, and the description that its worker publishes.

The description is built from an allow-list: the row count, and each column's name, its type, and
those of its values that many rows share.
"""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from triskel.errors import StorageError
from triskel.files.engine import connect, literal
from triskel.files.numbers import NumberReader, Obstacle, fits
from triskel.files.table import choose, fold, read_cells

VERSION = 1
#: A value is published only if so many of the owner's rows have it.
MIN_ROWS = 10
#: A column with more distinct values has no categories.
MAX_CATEGORIES = 64
#: The share of a column's filled cells that its categories must cover.
_COVERAGE = 0.8
_MAX_LETTERS, _MAX_WORDS, _MAX_DIGITS = 40, 5, 5

# A few patients with many visits each look like categories, so headings count too.
_PERSONAL = re.compile(
    r"(first|last|sur|fore|given|family|full|nick|user|vor|nach)?names?|notes?|comments?|remarks?"
    r"|address|e?mail|phone|id|mrn|ssn|dob"
)
_PEOPLE = {"patient", "person", "subject", "participant", "customer", "client", "employee"}

# What people, R, pandas, Excel and databases write for a missing value.
_MISSING = ("NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N")


class Survey:
    """A table that is held open. Columns with no name, such as row labels, are left out."""

    def __init__(self, path: Path, label: str) -> None:
        self.label = label
        self._cells = cells = read_cells(connect(), path, label)
        self.rows = cells.rows
        self._names = {column: name for column, name in cells.names.items() if name}
        self._numbers = NumberReader(cells).read(list(self._names))
        cleared = [x for x in self._names if self._has_text(x) and self._clear_missing(x)]
        self._numbers |= NumberReader(cells).read(cleared)
        # The columns of numbers with some text among them.
        self._stained = {x for x in self._names if self._has_text(x) and self._mostly_numbers(x)}
        if cells.header_line:
            self._check_header(cells.header_line)
        self._columns: dict[str, str] = {}
        for column, name in self._names.items():
            if self._columns.setdefault(fold(name), column) != column:
                raise StorageError(f"{label} has several columns named {name!r}. Rename them.")

    def error(self, row: int, name: str, reason: str) -> StorageError:
        """An error that points at one cell."""
        return StorageError(f"{self.label}, {self.locate(row)}, column {name!r}: {reason}")

    def locate(self, row: int) -> str:
        return self._cells.locate(row)

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, with NaN for a blank. Text is refused."""
        values = self._numbers[self._find(name)]
        if isinstance(values, Obstacle):
            raise self.error(values.row, name, values.reason)
        return values.filled(np.nan)

    def texts(self, name: str) -> list[str]:
        """A column as it is spelt, with "" for a blank."""
        query = f"SELECT coalesce({self._find(name)}::VARCHAR, '') AS text FROM cells"
        return self._cells.database.execute(query).fetchnumpy()["text"].tolist()

    def describe(self) -> dict[str, Any]:
        """What may be published."""
        columns = [self._describe(column, name) for column, name in self._names.items()]
        return {"format": "table", "version": VERSION, "rows": self.rows, "columns": columns}

    def _find(self, name: str) -> str:
        if not fold(name):
            raise StorageError(f"The query for {self.label} lacks a column's name. Give it one.")
        return self._columns.get(fold(name)) or choose(self._cells, [name], False, self.label)[0]

    def _has_text(self, column: str) -> bool:
        return isinstance(self._numbers[column], Obstacle)

    def _clear_missing(self, column: str) -> bool:
        """Make blanks of the words for a missing value, and say whether there were any."""
        words = ", ".join(map(literal, _MISSING))
        update = f"UPDATE cells SET {column} = NULL WHERE {column}::VARCHAR IN ({words})"
        return self._cells.database.execute(update).fetchall() != [(0,)]

    def _check_header(self, line: int) -> None:
        """Refuse to publish, as the columns' names, what seems to be the first row of data."""
        for column, name in self._names.items():
            # No row of data has a word above a column of numbers.
            word = name not in _MISSING and name.lower() not in ("true", "false")
            if word and any(map(str.isalpha, name)) and self._has_numbers(column):
                return
        for column, name in self._names.items():
            # A date, or an id such as P001, is like the others but for its digits.
            shape, own = (
                f"regexp_replace(lower({x}), '[0-9]+', '0', 'g')" for x in (column, literal(name))
            )
            if found := self._cells.first(column, f"{shape} = {own}"):
                raise StorageError(
                    f"{self.label}, line {line} should name the columns, but its {name!r} is like "
                    f"the {found[1]!r} on {self.locate(found[0])}. Put a row above the data that "
                    "names every column. If these are the names, rename that column."
                )

    def _has_numbers(self, column: str) -> bool:
        values = self._numbers[column]
        return column in self._stained if isinstance(values, Obstacle) else bool(values.count())

    def _mostly_numbers(self, column: str) -> bool:
        text = f"{column}::VARCHAR"
        [(numbers, filled)] = self._cells.database.execute(
            f"SELECT count(*) FILTER ({fits(text, '.')} OR {fits(text, ',')}), count({column}) "
            "FROM cells"
        ).fetchall()
        return 2 * numbers >= filled

    def _describe(self, column: str, name: str) -> dict[str, Any]:
        values = self._numbers[column]
        categories: list[Any]
        if isinstance(values, Obstacle) and column not in self._stained:
            categories = [] if _is_personal(name) else self._common_texts(column)
            return {
                "name": name,
                "type": "category" if categories else "text",
                "categories": categories,
            }
        if isinstance(values, Obstacle):
            # With its codes known, a run gets as far as the owner's message about the bad cell.
            query = f"SELECT TRY_CAST({column} AS DOUBLE) AS x FROM cells"
            values = np.ma.asarray(self._cells.database.execute(query).fetchnumpy()["x"])
        filled = values.compressed()
        filled = filled[~np.isnan(filled)]
        categories = [] if _is_personal(name) else _common_numbers(filled)
        kind = "number" if filled.size or column in self._stained else "text"
        return {"name": name, "type": kind, "categories": categories}

    def _common_texts(self, column: str) -> list[str]:
        # Several spellings may stand for one category.
        most = 4 * MAX_CATEGORIES
        found = self._cells.database.execute(
            f"SELECT {column}, count(*) AS n FROM cells WHERE {column} IS NOT NULL "
            f"GROUP BY 1 ORDER BY n DESC, 1 LIMIT {most}"
        ).fetchall()
        spellings: dict[str, str] = {}
        counts = Counter[str]()
        for text, count in found:
            counts[spellings.setdefault(fold(text), text)] += count
        common = _common(counts) if len(found) < most else []
        prose = any(len(text) > _MAX_LETTERS or len(text.split()) > _MAX_WORDS for text in counts)
        return [] if prose else sorted(common, key=fold)


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_id(name: str) -> bool:
    """Whether a heading suggests a column of ids."""
    words = _words(name)
    person = re.sub(" (no|nr|num|number)$", "", " ".join(words))
    return person in _PEOPLE or words[-1:] in (["id"], ["mrn"], ["ssn"])


def _is_personal(name: str) -> bool:
    return is_id(name) or any(map(_PERSONAL.fullmatch, _words(name)))


def _common(counts: dict[Any, int]) -> list[Any]:
    common = [value for value, count in counts.items() if count >= MIN_ROWS]
    covered = sum(counts[value] for value in common) >= _COVERAGE * sum(counts.values())
    return common if covered and len(counts) <= MAX_CATEGORIES else []


def _common_numbers(filled: np.ndarray) -> list[int | float]:
    values, counts = np.unique(filled, return_counts=True)
    if len(values) > MAX_CATEGORIES:
        return []
    common = _common(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    common = [int(value) if value.is_integer() else value for value in common]
    # Codes and doses are short; a long number may identify someone.
    return common if all(len(str(abs(value))) <= _MAX_DIGITS for value in common) else []
