"""A table with no codebook, and the description that is guessed from it.

The description is built from an allow-list: the row count, and each column's name, its type, and
those of its values that many share.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from triskel.errors import StorageError
from triskel.files.cells import MISSING, alike, distinct, earliest
from triskel.files.dates import fitting_formats, is_compact, is_date_like
from triskel.files.names import fold
from triskel.files.numbers import Numbers, beyond_float64, is_number, split_unit
from triskel.files.people import (
    MANY,
    find_person,
    is_personal,
    look_identifying,
    names_people,
    people_per_value,
)
from triskel.files.table import Headings, Opened
from triskel.files.told import GUESSED

#: A column with more distinct values has no categories.
MAX_CATEGORIES = 64
#: The share of a column's filled cells that its categories must cover.
_COVERAGE = 0.8
_MAX_LETTERS, _MAX_WORDS, _MAX_DIGITS = 40, 5, 5


class Survey:
    """A table that is held open. Columns with no name, such as row labels, are left out.

    Attributes:
        columns: The place of each column among `cells`, by its heading.
    """

    def __init__(self, opened: Opened) -> None:
        self.cells, self.reader = opened
        cells = self.cells
        self.label, self.rows = cells.label, cells.rows
        self.error, self.locate = cells.error, cells.locate
        self._headings = Headings(cells)
        self._numbers: dict[int, Numbers] = {}
        self.columns = {name: place for place, name in enumerate(cells.names) if name}
        if cells.header_line:
            self._check_header(cells.header_line)

    def numbers(self, name: str) -> np.ndarray:
        """A column as float64, with NaN for a blank. Text is refused."""
        place = self._find(name)
        vector, numbers = self.cells.vector(place), self._read(place)
        if found := numbers.misfits or beyond_float64(numbers):
            row, reason = earliest(found)
            raise self.error(row, name, reason)
        return numbers.values if vector.is_text else np.where(vector.null, np.nan, vector.values)

    def codes(self, name: str) -> np.ndarray:
        """A column's numbers as they are printed, to compare with those of another format."""
        self.numbers(name)
        return self._read(self._find(name)).values

    def texts(self, name: str) -> list[str]:
        """A column as it is spelt, with "" for a blank."""
        texts = self.cells.vector(self._find(name), as_id=True).spelt().tolist()
        return ["" if text in MISSING else text for text in texts]

    def person(self) -> str | None:
        """The heading of the column that seems to say whose row each is."""
        place = find_person(self.cells)
        return None if place is None else self.cells.names[place]

    def describe(self, *, wary: bool = False) -> dict[str, Any]:
        """What may be published.

        Args:
            wary: Count the people who share a value, if some column seems to name them, and not
                the rows. Unless its heading is sure, withhold values that look identifying.
        """
        for name, count in Counter(map(fold, filter(None, self.cells.names))).items():
            if count > 1:
                raise StorageError(f"{self.label} has several columns named {name!r}. Rename them.")
        person = self.person() if wary else None
        people = alike(self.cells.vectors[self.columns[person]]) if person else None
        columns = [self._describe(name, place, people) for name, place in self.columns.items()]
        for column in columns if wary and not names_people(person or "") else ():
            if look_identifying(list(map(str, column["categories"]))):
                column["categories"] = []
                column["type"] = column["type"].replace("category", "text")
        return {"format": "table", "version": GUESSED, "rows": self.rows, "columns": columns}

    def _find(self, name: str) -> int:
        if not fold(name):
            raise StorageError(f"The query for {self.label} lacks a column's name. Give it one.")
        return self._headings.find(name)

    def _read(self, place: int) -> Numbers:
        if place not in self._numbers:
            if self.cells.is_large:
                self._numbers.clear()
            self._numbers[place] = self.reader.read(place)
        return self._numbers[place]

    def _has_numbers(self, place: int) -> bool:
        """Whether a column has numbers in at least half of its filled cells."""
        numbers = self._read(place)
        count = np.count_nonzero(~np.isnan(numbers.values))
        return bool(count and 2 * count >= np.count_nonzero(~numbers.blank))

    def _check_header(self, line: int) -> None:
        """Refuse to publish, as the columns' names, what seems to be the first row of data."""
        for name, place in self.columns.items():
            # No row of data has a word above a column of numbers.
            word = name not in MISSING and name.lower() not in ("true", "false")
            if word and any(map(str.isalpha, name)) and self._has_numbers(place):
                return

        def shape(text: str) -> str:
            return re.sub("[0-9]+", "0", text.lower())

        for name, place in self.columns.items():
            # A date, or an id such as P001, is like the others but for its digits.
            texts, places = distinct(self.cells.vectors[place].spelt())
            own = shape(name)
            for index, text in enumerate(texts):
                if text not in MISSING and shape(text) == own:
                    raise StorageError(
                        f"{self.label}, line {line} should name the columns, but its {name!r} is "
                        f"like the {text!r} on {self.locate(int((places == index).argmax()))}. Put "
                        "a row above the data that names every column. If these are the names, "
                        "rename that column."
                    )

    def _describe(self, name: str, place: int, people: np.ndarray | None) -> dict[str, Any]:
        numbers, vector = self._read(place), self.cells.vectors[place]
        categories: list[Any] = []
        # A column of numbers with a bad cell stays one, so that a run names the cell to its owner.
        if vector.fault and not vector.opaque:
            kind = "number"
        elif self._has_numbers(place) or (
            not numbers.misfits and np.isfinite(numbers.values).any()
        ):
            kind, categories = "number", _common_numbers(numbers.values, people)
        else:
            categories = [] if vector.fault else _common_texts(vector.spelt(), people)
            kind = "category" if categories and not is_personal(name) else "text"
        column = {"name": name, "type": kind, "categories": [] if is_personal(name) else categories}
        like = kind != "category" and self._likeness(place, kind)
        return column | {"like": like} if like else column

    def _likeness(self, place: int, kind: str) -> str | None:
        """The type that a column seems to have, if only a codebook can give it that type."""
        first = self.cells.vectors[place].spelt(slice(200)).tolist()
        filled = [text for text in first if text and text not in MISSING][:20]
        if kind == "number":
            compact = filled and all(map(is_compact, filled))
            return "dates" if compact and fitting_formats(filled) else None
        if filled and all(map(is_date_like, filled)):
            return "dates"
        units = [unit for bare, unit in map(split_unit, filled) if unit and is_number(bare)]
        if 2 * len(units) > len(filled):
            return "percentages" if units[0] == "%" else "money"
        return None


def _common(
    values: list[Any], places: np.ndarray, people: np.ndarray | None, same: Callable[..., Hashable]
) -> list[Any]:
    """The values that many share, each in its usual spelling, if they cover most of the rows.

    Args:
        values: The different values.
        places: Each row's place among them.
        people: Each row's person, if known.
        same: Gives equal results for spellings of one value.
    """
    counts = np.bincount(places, minlength=len(values)).tolist()
    usual: dict[Hashable, int] = {}
    for place in sorted(range(len(values)), key=lambda k: (-counts[k], values[k])):
        usual.setdefault(same(values[place]), place)
    if len(usual) > MAX_CATEGORIES:
        return []
    places = np.array([usual[same(value)] for value in values], np.intp)[places]
    common = np.flatnonzero(people_per_value(places, people) >= MANY)
    covered = np.isin(places, common).sum() >= _COVERAGE * len(places)
    return [values[place] for place in common] if covered else []


def _common_texts(cells: np.ndarray, people: np.ndarray | None) -> list[str]:
    # Several spellings may stand for one category.
    for part in (cells[:1000], cells):
        texts, places = distinct(part)
        if len(texts) >= 4 * MAX_CATEGORIES:
            return []
    filled = np.array([bool(text) and text not in MISSING for text in texts], bool)[places]
    if any(len(text) > _MAX_LETTERS or len(text.split()) > _MAX_WORDS for text in texts):
        return []
    texts, places = distinct(cells[filled])
    return sorted(
        _common(texts, places, None if people is None else people[filled], fold), key=fold
    )


def _common_numbers(values: np.ndarray, people: np.ndarray | None) -> list[int | float]:
    filled = ~np.isnan(values)
    if len(np.unique(values[filled][:1000])) > MAX_CATEGORIES:
        return []
    unique, places = np.unique(values[filled], return_inverse=True)
    if len(unique) > MAX_CATEGORIES:
        return []
    common = _common(unique.tolist(), places, None if people is None else people[filled], float)
    common = [int(value) if value.is_integer() else value for value in common]
    # Codes and doses are short; a long number may identify someone.
    return common if all(len(str(abs(value))) <= _MAX_DIGITS for value in common) else []
