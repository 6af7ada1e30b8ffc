"""Refuse a row that sums up the others, which would pass for one more person.

Such a row need have no label, so it is known by its arithmetic: most of its numbers are the sum or
the mean of their column, to the digits that they show. Each match is weighed by the chance that an
ordinary row would come as close, and the row is refused when all together are too unlikely.
"""

import itertools
import math

import numpy as np

from triskel.errors import StorageError
from triskel.files.cells import Cells
from triskel.files.numbers import NumberReader, Numbers, is_number, split_unit

#: A row is refused if an ordinary one would match as well with a smaller chance than this.
_CHANCE = 1e-5
#: The rows at the foot that are looked at, since a mean or a count may follow the sum.
_FOOT = 4
#: The most columns of numbers that are weighed.
_COLUMNS = 16

_TOTALS = {"total", "totals", "grand total", "sum"}
_MEANS = {"mean", "average", "avg"}


def check_totals(cells: Cells, reader: NumberReader) -> None:
    """Raise `StorageError` if the first row, or one of the last, seems to be no data."""
    last = cells.rows - 1
    if last < 0:
        return
    foot = [vector.spelt(slice(-_FOOT, None)).tolist() for vector in cells.vectors]
    _check_label(cells, [column[-1] for column in foot])
    numeric = (
        index
        for index, column in enumerate(foot)
        if any(is_number(split_unit(text)[0]) for text in column)
    )
    columns = (reader.read(x, units=True) for x in itertools.islice(numeric, _COLUMNS))
    suspects = [(row, slice(row)) for row in range(max(2, last + 1 - _FOOT), last + 1)]
    suspects.append((0, slice(1, None)))
    weighed = [[_weigh(numbers, *suspect) for suspect in suspects] for numbers in columns]
    for index, (row, others) in enumerate(suspects):
        chances = [chance for column in weighed if (chance := column[index]) is not None]
        matches = [chance for chance in chances if chance < 1]
        if not matches or 2 * len(matches) < len(chances):
            continue
        count = len(range(cells.rows)[others])
        apart = _stands_apart(cells, row, others, count)
        # Three rows such as 1, 2, 3 and 10, 20, 30 add up by design. And each further row that is
        # looked at is one more chance of a false alarm.
        limit = _CHANCE * (10 if row == last else 1)
        if (count > 2 or apart < 1) and math.prod(matches) * apart < limit:
            raise _refusal(cells, row, "holds the sums or the means of the other rows")


def _check_label(cells: Cells, row: list[str]) -> None:
    filled = [(vector, text) for vector, text in zip(cells.vectors, row, strict=True) if text]
    for place, (vector, text) in enumerate(filled):
        # After the first cell, "total" may be a level like any other, if other rows have it too.
        if _word(text) in _TOTALS and (not place or (vector.spelt() == text).sum() == 1):
            verb = "holds" if place else "starts with"
            raise _refusal(cells, cells.rows - 1, f"{verb} {text!r}, so it seems to be a total")


def _word(text: str) -> str:
    return text.casefold().rstrip(": ")


def _refusal(cells: Cells, row: int, cause: str) -> StorageError:
    return StorageError(
        f"{cells.label}, {cells.locate(row)} {cause}. Delete it. If it is data, move it to the "
        "middle of the table, or draft a codebook with --no-check-totals, which writes "
        "`check_totals = false` there."
    )


def _weigh(numbers: Numbers, row: int, others: slice) -> float | None:
    """The chance of a cell being so near its column's sum or mean, or 1 if it is not near.

    It is None for a cell that can show nothing: a blank, a zero, or one more of a constant.
    """
    value, rest = float(numbers.values[row]), numbers.values[others]
    known = np.flatnonzero(np.abs(rest) < 1e150)
    rest = rest[known]
    if not 0 < abs(value) < 1e150 or len(rest) < 2 or (rest == value).all():
        return None
    low, high, total = float(rest.min()), float(rest.max()), float(rest.sum())
    place = _last_place(numbers, row)
    usual = min(_last_place(numbers, (others.start or 0) + int(x)) for x in known[:20])
    # A spreadsheet adds the true values, and may then round each as it saves them.
    slack = usual * math.sqrt(len(rest)) if place <= usual < 1 else 0
    half = max(place, 1e-7 * abs(value)) / 2
    targets = (total, half + slack), (total / len(rest), half + slack / len(rest))
    within = next((gap for target, gap in targets if abs(value - target) <= gap), None)
    if within is None:
        return 1
    spread = max(high - low, 2 * within)
    beyond = max(low - value, value - high) / spread
    if beyond > 0:
        # One row in so many is a new extreme, and few of those lie far beyond the others.
        return 2 * within / spread / (len(rest) + 1) / (1 + beyond) ** 3
    near = float(np.mean(np.abs(rest - value) <= within))
    peak = 2 * within / (math.sqrt(2 * math.pi) * float(rest.std()) or spread)
    # A mean often has more digits than the values, and an ordinary cell seldom does.
    if place < usual:
        peak /= len(rest) + 1
    # Where blanks were filled with the mean, many cells are as near.
    return min(0.99, max(near, peak))


def _last_place(numbers: Numbers, row: int) -> float:
    """What one unit in a cell's last digit is worth: 0.01 for 2.50."""
    digits, _, exponent = numbers.spelling(row).lower().partition("e")
    return 10.0 ** max(-300, min(0, float(exponent or 0) - len(digits.partition(".")[2])))


def _stands_apart(cells: Cells, row: int, others: slice, count: int) -> float:
    """The chance that an ordinary row has a label such as "Mean", or a column's only blank."""
    chance = 1.0
    for index, vector in enumerate(cells.vectors):
        text = cells.cell(index, row)
        if _word(text) in _TOTALS | _MEANS and not (vector.spelt(others) == text).any():
            return _CHANCE
        if not text and not vector.null[others].any():
            chance = 0.1 / count
    return chance
