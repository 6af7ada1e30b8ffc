"""DuckDB's aggregates, in terms of counts, sums, extremes and ranks.

Each gives the calls that it needs, and a function from their results to its own. Variances are
worked out from exact sums of squares, so nothing cancels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from triskel.relational import domains
from triskel.relational.calls import Call
from triskel.relational.domains import NUMBER, QueryError
from triskel.relational.expressions import NULL, TRUE, Expr, constant
from triskel.relational.functions import within
from triskel.sql.folding import apply, present, when, whole
from triskel.sql.scalars import to_boolean, to_number
from triskel.sql.values import FEWEST_PLACES


class Recipe(NamedTuple):
    calls: list[Call]
    finish: Callable[..., Expr] = lambda result: result


def _single(function: str) -> Callable[..., Recipe]:
    return lambda _, x: Recipe([Call(function, (x,))])


def _numeric(x: Expr) -> Expr:
    if x.kind not in NUMBER | {"null", "boolean"}:
        raise QueryError(
            f"This takes numbers, and not {x.domain}. For dates, use their differences, or "
            "min, max or quantile_disc."
        )
    return to_number(x, "integer") if x.kind == "boolean" else x


def _sum(_: int, x: Expr) -> Recipe:
    return Recipe([Call("sum", (_numeric(x),))])


def _mean(_: int, x: Expr) -> Recipe:
    x = _numeric(x)
    span = domains.number("double", *x.domain.span)
    calls = [Call("sum", (x,)), Call("count", (x,))]
    return Recipe(calls, lambda total, count: within(apply("/", total, count), span))


def _exact(x: Expr, rows: int) -> Expr:
    """x with as many places as leave room for the square of its sum."""
    x = _numeric(x)
    size = int(x.domain.reach + 1) * rows
    places = min((domains.DIGITS - 1 - len(str(size * size))) // 2, x.domain.places, 18)
    if places < min(FEWEST_PLACES, x.domain.places):
        raise QueryError(
            f"By the codebooks' ranges, {x!r} could be too large for its variance to be exact. "
            "Give it a narrower range, or cast it, as in CAST(x AS DECIMAL(12, 4))."
        )
    return (
        x if x.kind != "double" and places == x.domain.places else to_number(x, "decimal", places)
    )


def _width(x: Expr) -> Fraction:
    return x.domain.span[1] - x.domain.span[0]


def _covariance(lost: int, rows: int, x: Expr, y: Expr) -> Recipe:
    """`lost` is 1 for a sample and 0 for a population."""
    if x != y:
        x, y = when(present(y), x), when(present(x), y)
    x, y = _exact(x, rows), _exact(y, rows)
    most = _width(x) * _width(y)
    span = domains.number("double", 0 if x == y else -most, most)

    def finish(n: Expr, first: Expr, second: Expr, products: Expr) -> Expr:
        top = apply("-", apply("*", n, products), apply("*", first, second))
        return within(apply("/", top, apply("*", n, apply("-", n, whole(lost)))), span)

    sums = [Call("sum", (each,)) for each in (x, y, apply("*", x, y))]
    return Recipe([Call("count", (x,)), *sums], finish)


def _variance(lost: int, rows: int, x: Expr) -> Recipe:
    return _covariance(lost, rows, x, x)


def _deviation(lost: int, rows: int, x: Expr) -> Recipe:
    calls, variance = _variance(lost, rows, x)
    return Recipe(calls, lambda *results: apply("sqrt", variance(*results)))


def _correlation(rows: int, x: Expr, y: Expr) -> Recipe:
    parts = [_deviation(0, rows, when(present(a), b)) for a, b in ((y, x), (x, y))]
    parts.append(_covariance(0, rows, x, y))

    def finish(*results: Expr) -> Expr:
        first, second, both = (
            part.finish(*results[4 * i : 4 * i + 4]) for i, part in enumerate(parts)
        )
        return apply("/", both, apply("*", first, second))

    return Recipe([call for part in parts for call in part.calls], finish)


def fraction(q: Expr) -> tuple[int, int]:
    if q.op != "constant" or q.kind not in NUMBER or not 0 <= q.value <= 1:
        raise QueryError(
            "A quantile is one constant from 0 to 1. For several, call it several times."
        )
    return q.value.numerator, q.value.denominator


def _discrete(_: int, x: Expr, q: Expr) -> Recipe:
    a, d = fraction(q)
    return Recipe([Call("ranked", (x, x), (a, -1 if a else 0, d))])


def _continuous(_: int, x: Expr, q: Expr) -> Recipe:
    (a, d), x = fraction(q), _numeric(x)
    step = constant(Fraction(1, d), "decimal", domains.decimal_places(Fraction(1, d)))

    def finish(low: Expr, high: Expr, count: Expr) -> Expr:
        share = apply(
            "*", apply("%", apply("*", apply("-", count, whole(1)), whole(a)), whole(d)), step
        )
        between = apply("+", low, apply("*", apply("-", high, low), share))
        if x.kind == "decimal":
            return within(
                apply("rounded", between, whole(x.domain.places), constant("trunc")), x.domain
            )
        return within(to_number(between, "double"), domains.number("double", *x.domain.span))

    ranks = [Call("ranked", (x, x), (a, shift - a, d)) for shift in (0, d - 1)]
    return Recipe([*ranks, Call("count", (x,))], finish)


def _median(rows: int, x: Expr) -> Recipe:
    rule = _discrete if x.kind in ("text", "boolean") else _continuous
    return rule(rows, x, constant(Fraction(1, 2), "decimal", 1))


def at_extreme(largest: bool, _: int, x: Expr, by: Expr) -> Recipe:
    """x where `by` is least or greatest, among the rows in which `by` is not NULL."""
    return Recipe([Call("ranked", (x, by), (1, -1, 1) if largest else (0, 0, 1))])


def _arg(largest: bool, rows: int, x: Expr, by: Expr) -> Recipe:
    return at_extreme(largest, rows, x, when(present(x), by))


#: Each takes an estimate of the most rows in a group, and then its arguments.
AGGREGATES: dict[str, Callable[..., Recipe]] = {
    "count": lambda _, x=TRUE: Recipe([Call("count", (x,))]),
    "count_star": lambda _, x=TRUE: Recipe([Call("count", (x,))]),
    **dict.fromkeys(("count_if", "countif"), lambda rows, x: _sum(rows, to_boolean(x))),
    "sum": _sum,
    **dict.fromkeys(("avg", "mean"), _mean),
    **dict.fromkeys(("min", "any_value"), _single("min")),
    "max": _single("max"),
    "bool_and": lambda _, x: Recipe([Call("min", (to_boolean(x),))]),
    "bool_or": lambda _, x: Recipe([Call("max", (to_boolean(x),))]),
    **dict.fromkeys(("var_samp", "variance"), functools.partial(_variance, 1)),
    "var_pop": functools.partial(_variance, 0),
    **dict.fromkeys(("stddev_samp", "stddev"), functools.partial(_deviation, 1)),
    "stddev_pop": functools.partial(_deviation, 0),
    "covar_samp": functools.partial(_covariance, 1),
    "covar_pop": functools.partial(_covariance, 0),
    "corr": _correlation,
    "median": _median,
    **dict.fromkeys(("quantile_cont", "percentile_cont"), _continuous),
    **dict.fromkeys(("quantile_disc", "quantile", "percentile_disc"), _discrete),
    **dict.fromkeys(("arg_min", "argmin", "min_by"), functools.partial(_arg, False)),
    **dict.fromkeys(("arg_max", "argmax", "max_by"), functools.partial(_arg, True)),
}


def distinctly(recipe: Recipe) -> Recipe:
    """The same aggregate, of each value once."""
    values = {call.args[0] for call in recipe.calls}
    if len(values) > 1 or any(call.function == "ranked" for call in recipe.calls):
        raise QueryError(
            "DISTINCT works in count, sum, avg, min and max. For the others, SELECT DISTINCT in a "
            "subquery first."
        )
    names = {"count": "count_distinct", "sum": "sum_distinct"}
    calls = [
        call._replace(function=names.get(call.function, call.function)) for call in recipe.calls
    ]
    return recipe._replace(calls=calls)


def _shift(side: int, x: Expr, count: Expr | None = None, default: Expr = NULL) -> Recipe:
    if count is not None and (count.op != "constant" or count.kind != "integer"):
        raise QueryError("How far to look must be a constant whole number.")
    by = (side * (1 if count is None else int(count.value)),)
    calls = [Call("shift", (each,), by) for each in (x, TRUE)]
    if default == NULL:
        return Recipe(calls[:1])
    return Recipe(calls, lambda value, inside: when(present(inside), value, default))


def _ratio(top: Expr, bottom: Expr) -> Expr:
    return within(apply("/", top, bottom), domains.number("double", 0, 1))


def _percent_rank(rank: Expr, size: Expr) -> Expr:
    return _ratio(
        apply("-", rank, whole(1)), apply("greatest", apply("-", size, whole(1)), whole(1))
    )


def _ntile(count: Expr) -> Recipe:
    if count.op != "constant" or count.kind != "integer" or count.value < 1:
        raise QueryError("The number of tiles must be a constant whole number, from 1 up.")

    def finish(number: Expr, size: Expr) -> Expr:
        # The first `size % count` tiles have one row more than the others.
        before, small = apply("-", number, whole(1)), apply("//", size, count)
        early = apply("//", before, apply("+", small, whole(1)))
        late = apply("//", apply("-", before, apply("%", size, count)), small)
        tile = apply("+", apply("greatest", early, late), whole(1))
        return within(tile, domains.integer(1, int(count.value)))

    return Recipe([Call("row_number"), _SIZE], finish)


_SIZE = Call("count", (TRUE,), (0, None, None))

#: The window functions that take no frame.
RANKINGS: dict[str, Callable[..., Recipe]] = {
    **{
        x: functools.partial(Recipe, [Call(x)], lambda y: y)
        for x in ("row_number", "rank", "dense_rank")
    },
    "lag": functools.partial(_shift, -1),
    "lead": functools.partial(_shift, 1),
    "percent_rank": lambda: Recipe([Call("rank"), _SIZE], _percent_rank),
    "cume_dist": lambda: Recipe([Call("count", (TRUE,), (1, None, 0)), _SIZE], _ratio),
    "ntile": _ntile,
}
#: Those that take a frame, and are no aggregates.
EDGES = {"first_value": _single("first"), "last_value": _single("last")}
