"""Read a column as numbers, with a decimal point or a decimal comma, and never by guessing."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from triskel.files.engine import Cells, literal

_MINUS = "\N{MINUS SIGN}"

# Thousands may be set off by these whatever the decimal mark, or else by the other mark.
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}


def _pattern(mark: str) -> str:
    """Return a regular expression, for Python and DuckDB alike, for numbers with this mark."""
    plain = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    spacer = f"[{_OTHER_MARK[mark]}{_SPACERS}]"
    grouped = f"[1-9][0-9]{{0,2}}(?:{spacer}[0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return f"[-+{_MINUS}]?(?:{plain}|{grouped})"


_PATTERNS = {mark: _pattern(mark) for mark in _OTHER_MARK}
_WORDS = "(?i:[-+]?inf(?:inity)?|nan|true|false)"


def is_number(text: str) -> bool:
    """Say whether text is a number in digits, with either decimal mark."""
    return any(re.fullmatch(pattern, text) for pattern in _PATTERNS.values())


def unambiguous(text: str) -> str:
    """Respell numbers with a decimal point: 1.234 might be a thousand and more; 1.2340 cannot."""
    return re.sub(r"\.[0-9]{3}\b", r"\g<0>0", text)


class Obstacle(NamedTuple):
    """The first cell that keeps a column from being numbers: its row, and the cause and remedy."""

    row: int
    reason: str


class _Survey(NamedTuple):
    """The marks with which all of a column's cells are numbers, and those that it contains."""

    fitting: str = ".,"
    present: str = ""


class NumberReader:
    """Reads the columns of one file. They vouch for each other's decimal mark."""

    def __init__(self, cells: Cells) -> None:
        self._cells = cells
        described = cells.database.execute("DESCRIBE cells").fetchall()
        self._text = {column for column, kind, *_ in described if kind == "VARCHAR"}
        self._surveys: dict[str, _Survey] = {}

    def read(self, columns: list[str]) -> dict[str, np.ma.MaskedArray | Obstacle]:
        """Return each column as float64 with its blanks masked, or what stands in the way."""
        self._survey(columns)
        results: dict[str, np.ma.MaskedArray | Obstacle] = {}
        marks = {}
        for column in columns:
            mark = self._decimal_mark(column) if column in self._text else "."
            if isinstance(mark, Obstacle):
                results[column] = mark
            else:
                marks[column] = mark
        if marks:
            selected = ", ".join(f"{self._value(*item)} AS {item[0]}" for item in marks.items())
            fetched = self._cells.database.execute(f"SELECT {selected} FROM cells").fetchnumpy()
            for column, mark in marks.items():
                values = np.ma.asarray(fetched[column])
                large = (np.abs(values.filled(0)) >= 2**53).any()
                results[column] = (self._too_large(column, mark) if large else None) or values
        return results

    def _survey(self, columns: Iterable[str]) -> None:
        """Survey those text columns that were not yet, in one query however many they are."""
        new = sorted(self._text.intersection(columns) - self._surveys.keys())
        if not new:
            return
        self._surveys.update(dict.fromkeys(new, _Survey()))
        rows = self._cells.database.execute(
            f"SELECT name, bool_and({fits('cell', '.')}), bool_and({fits('cell', ',')}), "
            "bool_or(contains(cell, '.')), bool_or(contains(cell, ',')) "
            f"FROM (SELECT {', '.join(new)} FROM cells) "
            "UNPIVOT (cell FOR name IN (COLUMNS(*))) GROUP BY name"
        ).fetchall()
        for column, fits_point, fits_comma, has_point, has_comma in rows:
            fitting = "." * fits_point + "," * fits_comma
            self._surveys[column] = _Survey(fitting, "." * has_point + "," * has_comma)

    def _decimal_mark(self, column: str) -> str | Obstacle:
        fitting, present = self._surveys[column]
        if not fitting:
            return self._explain(column)
        if len(fitting) == 1 or not present:
            return fitting[0]
        # Both readings work and they differ: the column has only the likes of 1.234 or 1,234.
        # The other columns and the format settle it, unless they disagree.
        marks = {*self._proven_marks, *{present} & {self._cells.usual_mark}}
        if len(marks) == 1:
            return marks.pop()
        found = self._cells.first(column, f"contains({column}, '{present[-1]}')")
        assert found is not None
        row, text = found
        return Obstacle(
            row,
            f"{text!r} is ambiguous: it may be {text.replace(',', '.')} or "
            f"{re.sub('[.,]', '', text)}. Save the file with no thousands separators, "
            "and with more or fewer than three decimals.",
        )

    @cached_property
    def _proven_marks(self) -> list[str]:
        """The decimal marks that some column needs in order to be numbers."""
        self._survey(self._cells.names)
        return list({fitting for fitting, _ in self._surveys.values() if len(fitting) == 1})

    def _explain(self, column: str) -> Obstacle:
        """Say why a column fits neither decimal mark."""
        misfits = [f"NOT {fits(column, mark)}" for mark in _PATTERNS]
        if found := self._cells.first(column, " AND ".join(misfits)):
            row, text = found
            return Obstacle(
                row,
                f"{text[:60]!r} is not a number. Write a plain number there, delete the line if "
                "it is not data, or leave the column out.",
            )
        firsts = (self._cells.first(column, misfit) for misfit in misfits)
        (earlier_row, earlier), (row, text) = sorted(filter(None, firsts))
        return Obstacle(
            row,
            f"{text!r} has another decimal mark than {earlier!r} on "
            f"{self._cells.locate(earlier_row)}. Use the same one throughout.",
        )

    def _value(self, column: str, mark: str) -> str:
        """Return SQL for a column's values, given that all are numbers with this mark."""
        if column not in self._text:
            return f"{column}::DOUBLE"
        # Most cells need no respelling, which is slow.
        quick = column if mark == "." else f"replace(replace({column}, '.', ''), ',', '.')"
        return (
            f"coalesce(TRY_CAST({quick} AS DOUBLE), TRY_CAST({_respelt(column, mark)} AS DOUBLE), "
            f"TRY_CAST({column} AS BOOLEAN)::DOUBLE)"
        )

    def _too_large(self, column: str, mark: str) -> Obstacle | None:
        """Find a number that overflows float64, or a 64-bit integer (an id?) that it rounds."""
        value, text = self._value(column, mark), _respelt(f"{column}::VARCHAR", mark)
        found = self._cells.first(
            column,
            f"CASE WHEN abs({value}) <= 2 ** 64 THEN regexp_full_match({text}, '[-+]?[0-9]+') "
            f"AND TRY_CAST({text} AS HUGEINT) <> TRY_CAST({value} AS HUGEINT) "
            f"ELSE isinf({value}) AND regexp_matches({text}, '[0-9]') END",
        )
        if found is None:
            return None
        return Obstacle(
            found[0],
            f"{found[1][:60]} does not fit float64, which tables are read as. Keep large integers "
            "in a .npy file, or leave the column out.",
        )


def fits(text: str, mark: str) -> str:
    """Return SQL that says whether text is a number with this decimal mark."""
    return f"regexp_full_match({text}, {literal(f'{_PATTERNS[mark]}|{_WORDS}')})"


def _respelt(text: str, mark: str) -> str:
    """Return SQL that gives a number a decimal point, a plain minus and no thousands separator."""
    return f"translate({text}, {literal(mark + _MINUS + _OTHER_MARK[mark] + _SPACERS)}, '.-')"
