"""A SQL type, with the values that an expression of it can take."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction

from triskel.errors import ArgumentError
from triskel.files.codebook import Column as Field
from triskel.files.names import fold

#: The most digits of an exact number. The difference of two such numbers fits 125 bits.
DIGITS = 37
#: A DOUBLE is shared with this many decimal places, and more if it is always small.
PLACES = 15
#: A DOUBLE that nothing else bounds, such as a quotient, is NULL beyond this size.
LARGEST = Fraction(10**18)
MOST_BYTES = 4096
MOST_LEVELS = 2000
#: The years 1 and 9999, in days since 1970.
FIRST_DAY, LAST_DAY = -719162, 2932896

EXACT = frozenset({"integer", "decimal"})
NUMBER = EXACT | {"double"}
KINDS = NUMBER | {"boolean", "date", "text", "null"}

Real = Fraction | int


class QueryError(ArgumentError):
    """A query cannot be run. `place` is where in its text, if that is known."""

    public = True

    def __init__(self, message: str, place: int | None = None) -> None:
        super().__init__(message)
        self.place = place


@dataclass(frozen=True)
class Domain:
    """The values of an expression, apart from NULL.

    Attributes:
        kind: One of `KINDS`. Only the literal NULL has the kind "null".
        low: The least value, counted in last places. A date counts days since 1970.
        high: The greatest, likewise.
        places: Digits after the decimal mark.
        length: The most bytes of a text.
        levels: All the values that a text can have, in order, if they are known.
        source: The codebook's column, if the values are that column's, unchanged.
        stored: That column's name. Unlike `source`, it outlasts the stacking of files.
    """

    kind: str
    low: int = 0
    high: int = 0
    places: int = 0
    length: int = 0
    levels: tuple[str, ...] | None = None
    source: Field | None = field(default=None, compare=False)
    stored: str = field(default="", compare=False)

    @property
    def span(self) -> tuple[Fraction, Fraction]:
        """The least and the greatest value."""
        return Fraction(self.low, 10**self.places), Fraction(self.high, 10**self.places)

    @property
    def size(self) -> int:
        """The largest absolute value, counted in last places."""
        return max(-self.low, self.high)

    @property
    def reach(self) -> Fraction:
        """The largest absolute value."""
        return Fraction(self.size, 10**self.places)

    @property
    def count(self) -> int:
        """How many different values there can be, or at least very many."""
        if self.kind == "text":
            return 256**self.length if self.levels is None else len(self.levels)
        return 2**64 if self.kind == "double" else self.high - self.low + 1

    def __str__(self) -> str:
        return {"text": "VARCHAR"}.get(self.kind, self.kind.upper())


NULL = Domain("null")
BOOLEAN = Domain("boolean", 0, 1)


def number(kind: str, low: Real, high: Real, places: int = 0) -> Domain:
    """Numbers from `low` to `high`. A double's places follow from its range."""
    if kind == "double":
        # Floating point may round a result to just outside its exact bounds.
        low, high = (Fraction(end) for end in (low, high))
        low, high = low - abs(low) / 10**9, high + abs(high) / 10**9
        whole = len(str(int(max(-low, high) * 10**PLACES))) - PLACES
        places = PLACES - whole if whole < 0 else max(0, min(PLACES, 2 * PLACES + 1 - whole))
    domain = Domain(kind, math.floor(low * 10**places), math.ceil(high * 10**places), places)
    if domain.size >= 10**DIGITS or places > DIGITS:
        raise QueryError(
            f"By the codebooks' ranges, this could have over {DIGITS} digits. Give its columns "
            "narrower ranges, or cast a part of it to a DECIMAL with fewer digits."
        )
    return domain


def integer(low: int, high: int) -> Domain:
    return number("integer", low, high)


def date(low: int = FIRST_DAY, high: int = LAST_DAY) -> Domain:
    first, last = (min(max(day, FIRST_DAY), LAST_DAY) for day in (low, high))
    return Domain("date", first, last)


def text(length: int) -> Domain:
    if length > MOST_BYTES:
        raise QueryError(
            f"This text could be {length:,} bytes long, and the limit is {MOST_BYTES:,}. "
            "Shorten it with `left`."
        )
    return Domain("text", length=length)


def levels(values: Iterable[str]) -> Domain:
    """Text that is one of these values. Code points sort as their UTF-8 bytes do."""
    ordered = tuple(sorted(set(values)))
    longest = text(max((len(value.encode()) for value in ordered), default=0))
    return replace(longest, levels=ordered) if 0 < len(ordered) <= MOST_LEVELS else longest


def decimal_places(value: Fraction) -> int:
    """The fewest places that spell a number which has a finite decimal form."""
    return next(p for p in range(400) if 10**p % value.denominator == 0)


def common(domains: Iterable[Domain]) -> Domain:
    """The domain that holds all of these, as for the branches of a CASE."""
    given = [domain for domain in domains if domain.kind != "null"] or [NULL]
    names = {fold(domain.stored) for domain in given}
    return replace(_common(given), stored=given[0].stored if len(names) == 1 else "")


def _common(given: list[Domain]) -> Domain:
    kinds = {domain.kind for domain in given}
    if all(domain == given[0] for domain in given):
        same = all(domain.source == given[0].source for domain in given)
        return given[0] if same else replace(given[0], source=None)
    if kinds == {"text"}:
        if all(domain.levels for domain in given):
            return levels(level for domain in given for level in domain.levels or ())
        return text(max(domain.length for domain in given))
    if kinds == {"date"}:
        return date(min(x.low for x in given), max(x.high for x in given))
    if kinds <= NUMBER | {"boolean"}:
        kind = next(kind for kind in ("double", "decimal", "integer", "boolean") if kind in kinds)
        ends = [end for domain in given for end in domain.span]
        return number(kind, min(ends), max(ends), max(domain.places for domain in given))
    names = " and ".join(dict.fromkeys(map(str, given)))
    raise QueryError(f"{names} do not go together. Cast one of them, as in CAST(x AS VARCHAR).")


def of_field(column: Field) -> Domain:
    """The domain of a codebook's column."""
    return replace(_declared(column), source=column, stored=column.name)


def _declared(column: Field) -> Domain:
    if column.type == "category" and isinstance(column.levels[0], str):
        return levels(map(str, column.levels))
    if column.type == "category" and isinstance(column.levels[0], bool):
        return BOOLEAN
    if column.type == "category":
        values = [Fraction(Decimal(str(level))) for level in column.levels]
        whole = all(value.denominator == 1 for value in values)
        return number("integer" if whole else "double", min(values), max(values))
    if column.type == "text" or (column.type == "id" and column.range is None):
        return Domain("text", length=column.length)
    low, high = column.bounds
    if column.type == "number":
        return number("double", Fraction(low), Fraction(high))
    return Domain("integer" if column.type == "id" else column.type, low, high, column.places)
