"""Counts, sums, means, variances and quantiles, as estimates from noisy totals of whole numbers.

A number is counted in a power of ten that leaves it at most nine digits, and clamped to its range.
For a mean or a variance it is measured from the middle of that range, which halves the noise.
Estimates are worked out in the clear, by a recipient, and cost no privacy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import triskel as tk
from triskel.language.expression import Expression
from triskel.relational.domains import NUMBER, QueryError
from triskel.relational.expressions import Expr
from triskel.sql.folding import apply, present, when, whole
from triskel.sql.private.calibration import MISS, margin
from triskel.sql.scalars import to_number

#: The bins from which a quantile is read. More would be finer, and would add up more noise.
QUANTILE_BINS = 201
_DIGITS = 9
#: A column with no range reaches this far at least.
_UNBOUNDED = 4 * 10**12
_WIDTHS = (10, 15, 20, 25, 30, 40, 50, 60, 80)


@dataclass(frozen=True)
class Statistic:
    """A total for each group, which gets noise.

    Attributes:
        value: What each row adds, which is never NULL; or with `bins`, its bin or NULL.
        bins: If not 0, the rows are counted in so many bins.
        once: Whether a person adds only once to each group.
        unit: What 1 stands for.
    """

    name: str = field(compare=False)
    value: Expr
    bins: int = 0
    once: bool = False
    unit: Fraction = field(default=Fraction(1), compare=False)

    def sensitivity(self, rows: int, groups: int) -> int:
        """For a person with so many rows."""
        if self.once:
            return min(rows, groups)
        return rows * (1 if self.bins else self.value.domain.size)


class Span(NamedTuple):
    """An estimate for each group, within its interval."""

    low: Expression
    best: Expression
    high: Expression

    def map(self, rising: Callable[[Expression], Expression]) -> Span:
        return Span(*map(rising, self))

    def over(self, count: Span) -> Span:
        fewest, best, most = count.map(lambda x: tk.maximum(x, 1.0))
        low, high = self.low, self.high
        return Span(
            tk.minimum(low / fewest, low / most),
            self.best / best,
            tk.maximum(high / fewest, high / most),
        )

    def clipped(self, low: float, high: float) -> Span:
        return self.map(lambda x: tk.clip(x, float(low), float(high)))


class Noisy(NamedTuple):
    """What a recipient has: each statistic's totals as floats, and the scale of their noise."""

    totals: dict[Statistic, Expression]
    scales: dict[Statistic, float]

    def spans(self, *statistics: Statistic) -> list[Span]:
        """Intervals that all hold together, but for the chance `MISS`."""
        margins = [float(margin(self.scales[x], MISS / len(statistics))) for x in statistics]
        pairs = zip(map(self.totals.__getitem__, statistics), margins, strict=True)
        return [Span(total - most, total, total + most) for total, most in pairs]


class Figure(NamedTuple):
    """What is asked for.

    Attributes:
        estimate: Gives it, and for one that needs some values to be there, their noisy number.
        ends: The least and the greatest that it can be, for each row if it is `additive`.
        places: Its last place, if it is exact. It is negative for tens, hundreds and so on.
    """

    statistics: tuple[Statistic, ...]
    estimate: Callable[[Noisy], tuple[Span, Expression | None]]
    ends: tuple[Fraction, Fraction]
    places: int | None = None
    additive: bool = False


class Measured(NamedTuple):
    """A number as whole `units` of 10^-places, from `low` to `high`. `filled` counts its values."""

    name: str
    units: Expr
    places: int
    low: int
    high: int
    filled: Statistic

    @classmethod
    def of(cls, x: Expr, nullable: bool) -> Measured:
        name, count = repr(x), counting(x, nullable)
        x = apply("days", x) if x.kind == "date" else x
        x = to_number(x, "integer") if x.kind == "boolean" else x
        if x.kind not in NUMBER:
            raise QueryError(
                f"With `--epsilon` this takes numbers, and not {x.domain}. Count them."
            )
        if x.domain.reach >= _UNBOUNDED:
            raise QueryError(
                f"Noise is scaled to the range of {name}, and that has no useful bound. Give its "
                "columns a `range` in their codebooks, or bound it, as in "
                "least(greatest(x, 0), 1000)."
            )
        places = min(_DIGITS - digits(x.domain.reach), x.domain.places, 18)
        kept = max(places, 0)
        units = to_number(x, "decimal", kept) if x.kind != "integer" else x
        units = to_number(apply("*", units, whole(10**kept)) if kept else units, "integer")
        units = apply("//", units, whole(10**-places)) if places < 0 else units
        low, high = (round(end * Fraction(10) ** places) for end in x.domain.span)
        return cls(name, units, places, low, high, count)

    @property
    def unit(self) -> Fraction:
        return Fraction(10) ** -self.places

    @property
    def middle(self) -> int:
        return (self.low + self.high) // 2

    @property
    def half(self) -> int:
        return self.high - self.middle

    def clamped(self, less: int = 0) -> Expr:
        """It has a value where the number is NULL too."""
        return _clamped(apply("-", self.units, whole(less)), self.low - less, self.high - less)

    def added(self, name: str, value: Expr, unit: Fraction) -> Statistic:
        return Statistic(name, when(present(self.units), value, whole(0)), unit=unit)

    def centred(self) -> Statistic:
        name = f"sum({self.name}{float(-self.middle * self.unit):+g})"
        return self.added(name, self.clamped(self.middle), self.unit)

    def binned(self, bins: int, *, open_ended: bool = False) -> tuple[Statistic, int, int]:
        """Its histogram, where that starts, and the bins' round width. The last may be wider."""
        widths = (max(x * 10**power // 10, 1) for power in range(_DIGITS + 1) for x in _WIDTHS)
        for width in widths:
            start = self.low // width * width
            needed = (self.high - start - (open_ended and width > 1)) // width + 1
            if needed <= bins:
                break
        bins = bins if open_ended else needed
        place = _clamped(apply("//", self.clamped(start), whole(width)), 0, bins - 1)
        histogram = Statistic(f"histogram({self.name})", when(present(self.units), place), bins)
        return histogram, start, width


def digits(size: Fraction) -> int:
    """The least k with size < 10^k."""
    return next(k for k in range(-20, 80) if size < Fraction(10) ** k)


def _clamped(x: Expr, low: int, high: int) -> Expr:
    return apply("least", apply("greatest", x, whole(low)), whole(high))


def counting(x: Expr, nullable: bool, *, once: bool = False) -> Statistic:
    """Of the rows in which x has a value, or with `once` of their people."""
    value = when(present(x), whole(1), whole(0)) if nullable else whole(1)
    shown = repr(x) if nullable else "*"
    return Statistic("the count of people" if once else f"count({shown})", value, once=once)


def count(statistic: Statistic) -> Figure:
    """A histogram's estimate has a row for each bin."""

    def estimate(noisy: Noisy) -> tuple[Span, None]:
        return noisy.spans(statistic)[0].map(lambda x: tk.maximum(x, 0.0)), None

    return Figure((statistic,), estimate, (Fraction(0), Fraction(1)), 0, additive=True)


def total(x: Measured) -> Figure:
    statistic = x.added(f"sum({x.name})", x.clamped(), x.unit)

    def estimate(noisy: Noisy) -> tuple[Span, None]:
        return noisy.spans(statistic)[0].map(lambda y: y * float(x.unit)), None

    reach = max(-x.low, x.high) * x.unit
    return Figure((statistic,), estimate, (-reach, reach), x.places, additive=True)


def mean(x: Measured) -> Figure:
    statistics = x.filled, x.centred()

    def estimate(noisy: Noisy) -> tuple[Span, Expression]:
        size, added = noisy.spans(*statistics)
        units = added.over(size).map(lambda y: y + float(x.middle)).clipped(x.low, x.high)
        return units.map(lambda y: y * float(x.unit)), size.best

    return Figure(statistics, estimate, (x.low * x.unit, x.high * x.unit))


def variance(x: Measured, lost: int, *, root: bool) -> Figure:
    """`lost` is 1 for a sample and 0 for a population."""
    most, gap = x.half**2, x.clamped(x.middle)
    step = max(-(-most // 10**_DIGITS), 1)
    middle = most // step // 2
    square = apply("//", apply("+", apply("*", gap, gap), whole(step // 2)), whole(step))
    square = _clamped(apply("-", square, whole(middle)), -middle, middle + 1)
    squares = x.added(f"the sum of squares of {x.name}", square, step * x.unit**2)
    statistics = x.filled, x.centred(), squares

    def estimate(noisy: Noisy) -> tuple[Span, Expression]:
        size, first, second = noisy.spans(*statistics)
        centre = first.over(size).clipped(-x.half, x.half)
        moment = second.over(size).map(lambda y: (y + float(middle)) * float(step))
        nearest = tk.maximum(tk.maximum(centre.low, -centre.high), 0.0)
        farthest = tk.maximum(-centre.low, centre.high)
        spread = Span(
            *(y - z * z for y, z in zip(moment, (farthest, centre.best, nearest), strict=True))
        )
        sizes = (tk.maximum(y, 2.0) for y in size[::-1])
        pairs = zip(spread.clipped(0, most), sizes, strict=True)
        spread = Span(*(y * n / (n - lost) * float(x.unit**2) for y, n in pairs))
        return spread.map(tk.sqrt) if root else spread, size.best - lost

    top = 2 * (x.half * x.unit) ** (1 if root else 2)
    return Figure(statistics, estimate, (Fraction(0), top))


def quantile(x: Measured, share: Fraction, bins: int, *, between: bool) -> Figure:
    """Read off a histogram, and if `between`, interpolated between two ranks.

    The interval holds all the bins that the noise could confuse.
    """
    histogram, start, width = x.binned(min(bins, QUANTILE_BINS))

    def estimate(noisy: Noisy) -> tuple[Span, Expression]:
        counts, scale = noisy.totals[histogram], noisy.scales[histogram]
        before, size = counts.cumsum(0) - counts, counts.sum(0)
        # Two draws deviate by under 2 * scale, and a rank's noise is a weighted sum of all bins'.
        doubt = 4 * scale * math.sqrt(histogram.bins) * float(max(share, 1 - share))

        def place(rank: Expression) -> Expression:
            """How many bins lie below the row of this rank, counted from 0."""
            return tk.clip((rank + 0.5 - before) / tk.maximum(counts, 0.5), 0.0, 1.0).sum(0)

        top, bottom = map(float, share.as_integer_ratio())
        rank = (size - 1) * top / bottom if between else tk.ceil(size * top / bottom) - 1
        rank = tk.maximum(rank, 0.0)
        first, second = (tk.floor(place(y) * width) for y in (tk.floor(rank), tk.ceil(rank)))
        best = first + (second - first) * (rank - tk.floor(rank))
        low = tk.floor(place(tk.floor(rank) - doubt)) * width
        high = tk.maximum(tk.ceil(place(tk.ceil(rank) + doubt)) * width - 1, best)
        units = Span(low, best, high).map(lambda y: y + float(start)).clipped(x.low, x.high)
        return units.map(lambda y: y * float(x.unit)), size

    return Figure((histogram,), estimate, (x.low * x.unit, x.high * x.unit), x.places)


def statistics_of(figures: Sequence[Figure]) -> list[Statistic]:
    return list(dict.fromkeys(x for figure in figures for x in figure.statistics))
