"""GROUP BY on shares. The result has a row for as many groups as there could be."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import triskel as tk
from triskel.language.expression import Expression
from triskel.relational.calls import Call
from triskel.relational.domains import NULL
from triskel.relational.expressions import Expr, column, unfiltered
from triskel.sql.integers import (
    Bit,
    Part,
    Whole,
    as_whole,
    both,
    choose,
    either,
    negate,
    rearranged,
    spread,
    total,
)
from triskel.sql.rows import Rows
from triskel.sql.sorting import Ordering, Runs, changes, neighbours
from triskel.sql.values import ROOM, Value, all_equal, moved, one_hot, sort_key

#: Up to this many groups, a bit for each row and group costs less than a sort.
MOST_SLOTS = 64

Totals = Callable[[Sequence[Whole]], list[Whole]]
Grouped = tuple[Expression, list[Value], list[Value]]


def singly(rows: Rows, calls: Sequence[Call]) -> list[Value]:
    """The aggregates of groups that each have one row."""
    return [
        Value.of_number(Whole.of_bit(negate(rows[call.args[0]].null)))
        if call.function.startswith("count")
        else rows[call.args[0]].or_null(rows[call.args[-1]].null)
        for call in calls
    ]


def _added(
    totals: Totals, terms: Sequence[tuple[Call, Value, Bit]], rows: int, empty: bool
) -> list[Value]:
    """Counts and sums, each of a column and where it counts. `empty` allows groups of no rows."""
    numbers: list[Whole] = []
    values = [x.fitted(ROOM - rows.bit_length()) if _is_sum(y) else x for y, x, _ in terms]
    for x, (call, _, keep) in zip(values, terms, strict=True):
        present = both(keep, negate(x.null))
        counted = not _is_sum(call) or empty or x.null is not False
        numbers += [
            Whole.of_bit(counted and present),
            choose(present, x.number) if _is_sum(call) else Whole.known(0),
        ]
    found = totals(numbers)
    return [
        replace(
            x,
            parts=(added,)[: len(x.parts)],
            null=count.equals(0) if empty or x.null is not False else False,
        )
        if _is_sum(call)
        else Value.of_number(count)
        for x, (call, _, _), count, added in zip(
            values, terms, found[::2], found[1::2], strict=True
        )
    ]


def _is_sum(call: Call) -> bool:
    return call.function.startswith("sum")


def slots(rows: Rows, keys: Sequence[Expr], calls: Sequence[Call]) -> int | None:
    """How many groups there can be, if they are few enough to need no sort."""
    values = [rows[key] for key in keys]
    plain = ("count", "sum") if keys else ("count", "sum", "min", "max")
    if any(len(x.parts) > 1 or x.form.kind == "double" for x in values) or not all(
        call.function in plain and (call.function == "count" or len(rows[call.args[0]].parts) == 1)
        for call in calls
    ):
        return None
    count = math.prod(_choices(x) for x in values)
    return count if count <= MOST_SLOTS else None


def _span(x: Value) -> tuple[int, int]:
    part = x.parts[0] if x.parts else Whole.known(0)
    return (part.low, part.high) if isinstance(part, Whole) else (0, 1)


def _choices(x: Value) -> int:
    low, high = _span(x)
    return high - low + 1 + (x.null is not False)


def by_slot(rows: Rows, keys: Sequence[Expr], calls: Sequence[Call]) -> Grouped:
    """A row for each combination of the keys. Gives the live ones, the keys and `calls`."""
    values = [rows[key] for key in keys]
    strides = list(itertools.accumulate(map(_choices, values), operator.mul, initial=1))
    count, codes = strides[-1], [Whole.known(0)]
    for x, stride in zip(values, strides, strict=False):
        low, high = _span(x)
        codes.append(choose(x.null, high - low + 1, x.number - low) * stride)
    inside = rows.alive & one_hot(total(codes), count) if count > 1 else rows.alive[None]

    def add(x: Expression) -> Expression:
        return x.sum(-1, keepdims=True) if count == 1 else x @ tk.cast(inside, x.dtype).T

    def totals(numbers: Sequence[Whole]) -> list[Whole]:
        wide = [x.summed(len(rows), rows.alive) for x in numbers]
        return list(map(as_whole, rearranged(wide, add)))

    summed = [call for call in calls if call.function in ("count", "sum")]
    # With several slots, it is their bits that leave the dead rows out.
    terms = [(call, rows[call.args[0]], rows.alive if count == 1 else True) for call in summed]
    found = dict(zip(summed, _added(totals, terms, len(rows), not keys), strict=True))
    results = [found.get(call) or _overall(rows, call) for call in calls]
    labels = [
        _labels(x, np.arange(count) // y % _choices(x))
        for x, y in zip(values, strides, strict=False)
    ]
    return inside.any(-1) if keys else _always(rows), labels, results


def _labels(x: Value, codes: np.ndarray) -> Value:
    """A key's public value in each slot."""
    low, high = _span(x)
    null = x.null if isinstance(x.null, bool) else tk.constant(codes > high - low)
    codes = np.minimum(codes, high - low)
    if x.form.kind in ("boolean", "null"):
        return Value(x.form, (tk.constant(codes > 0),)[: len(x.parts)], null)
    return Value(x.form, (Whole.of(tk.constant(codes), 0, high - low) + low,), null)


def _always(rows: Rows) -> Expression:
    """One row that is alive, as a secret."""
    return rows.alive[:1] ^ ~rows.alive[:1]


def _overall(rows: Rows, call: Call) -> Value:
    """The least or the greatest of a column that has one part."""
    x, largest = rows[call.args[0]], call.function == "max"
    keep = spread(both(rows.alive, negate(x.null)), rows.alive)
    null, part = ~keep.any(keepdims=True), x.parts[0]
    if not isinstance(part, Whole):
        hit = spread(both(keep, part if largest else negate(part)), keep).any(keepdims=True)
        return Value.of_bit(hit if largest else ~hit, null)
    if part.data is None:
        return replace(x, null=null)
    filled = choose(keep, part, part.low if largest else part.high).narrow()
    best = (filled.max if largest else filled.min)(keepdims=True)
    return Value(x.form, (Whole.of(best, part.low, part.high),), null)


class SortedRows:
    """Some expressions of rows that are sorted by `keys` and then `within`, with the dead last."""

    def __init__(
        self, rows: Rows, keys: Sequence[Part], within: Sequence[Part], exprs: Sequence[Expr]
    ) -> None:
        self.order = Ordering([~rows.alive, *keys, *within])
        extra = {column("parts", NULL): Value.of_parts(parts) for parts in (keys, within)}
        self.rows = rows.adding(extra).moved([*exprs, *extra], self.order.apply)
        self.keys, self.within = (self.rows[x].parts for x in extra)


def by_sorting(
    rows: Rows,
    keys: Sequence[Expr],
    carried: Sequence[Expr],
    calls: Sequence[Call],
    most: int,
    *,
    whole: bool,
) -> Grouped:
    """The first `most` runs of equal keys. Gives the live ones, `carried` and `calls`.

    With `whole`, there is one group even if there are no rows.
    """
    parts = [part for key in keys for part in sort_key(rows[key])]
    by_order: dict[Expr | None, list[Call]] = {}
    for call in sorted(calls, key=lambda call: call.function in ("count", "sum")):
        additive = call.function in ("count", "sum")
        by_order.setdefault(
            next(iter(by_order), None) if additive else _by(call, calls), []
        ).append(call)

    # Every sort puts the groups in the same places, so the first finds the runs for all.
    found: dict[Call, Value] = {}
    runs = None
    for by, alike in (by_order or {None: []}).items():
        first = runs is None
        exprs = [*(call.args[0] for call in alike), *(carried if first else ())]
        ordered = SortedRows(rows, parts, sort_key(rows[by]) if by else [], exprs)
        if runs is None:
            live = ordered.rows.alive
            runs = Runs(changes([live, *ordered.keys], live))
            heads = ordered.rows.moved(carried, runs.firsts)
            alive_runs = heads.alive & runs.real
        found |= _in_runs(ordered, runs, by, alike, whole)
    values = [
        Value.of_bit(alive_runs),
        *(heads[x] for x in carried),
        *map(found.__getitem__, calls),
    ]
    alive, *values = moved(values, lambda x: rearranged(x, lambda y: y[..., :most]))
    alive_bits = _always(rows) if whole else spread(alive.bit, rows.alive)
    return alive_bits, values[: len(carried)], values[len(carried) :]


def _by(call: Call, calls: Sequence[Call]) -> Expr:
    """What a call needs its rows in order of. Counts of one value share a sort, filtered or not."""
    plain = call._replace(args=(unfiltered(call.args[-1]),))
    return (plain if call.function == "count_distinct" and plain in calls else call).args[-1]


def _in_runs(
    ordered: SortedRows, runs: Runs, by: Expr | None, calls: Sequence[Call], empty: bool
) -> dict[Call, Value]:
    rows, within = ordered.rows, ordered.within
    valid = both(rows.alive, negate(within[0])) if within else rows.alive  # type: ignore[arg-type]

    @functools.cache
    def fresh() -> Bit:
        return both(valid, either(runs.heads, negate(all_equal(within, neighbours(within, -1)))))

    @functools.cache
    def count() -> Whole:
        return runs.totals([Whole.of_bit(valid)])[0]

    def marked(call: Call) -> Bit:
        if call.function == "min":
            return both(valid, runs.heads)
        if call.function == "max":
            return both(valid, either(runs.tails, negate(neighbours([valid], 1)[0])))  # type: ignore[arg-type]
        a, b, d = (int(number or 0) for number in call.numbers)
        gap = as_whole(runs.copied([count()])[0]) * a + b - runs.before * d
        return both(valid, gap >= 0, gap < d)

    summed = [call for call in calls if call.function.startswith(("count", "sum"))]
    terms = [
        (x, rows[x.args[0]], fresh() if "distinct" in x.function else rows.alive) for x in summed
    ]
    if filtered := [
        i for i, x in enumerate(summed) if "distinct" in x.function and x.args[0] != by
    ]:
        # A value counts, at the first of its rows, if any of them passes the filter.
        equal = Runs(spread(either(runs.heads, fresh()), rows.alive))
        passed = [Whole.of_bit(both(valid, negate(terms[i][1].null))) for i in filtered]
        for i, count_of_value in zip(filtered, equal.copied(equal.totals(passed)), strict=True):
            none = as_whole(count_of_value).equals(0)
            terms[i] = (summed[i], Value.of_bit(True, none), fresh())
    found = dict(zip(summed, _added(runs.totals, terms, len(rows), empty), strict=True))
    for call in calls:
        if call not in found:
            (value,) = moved(
                [rows[call.args[0]]], functools.partial(runs.picked, where=marked(call))
            )
            found[call] = value.or_null(
                count().equals(0) if empty or within[0] is not False else False
            )
    return found
