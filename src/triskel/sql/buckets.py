"""Joins and groups of many rows, in buckets that need nothing of each other.

Owners put each row in a bucket by a keyed hash of its key, so rows with equal keys meet in one
bucket, whoever has them. Each bucket is padded to a public size, and the query's step runs on one
after another, in a loop whose turns shards can divide. The number of buckets follows from the
codebooks alone, so the program is the same for any number of shards.

The hash's key is fresh for each run, so no table can be made to overflow. Padding needs a bound on
the rows that share a key. A relation that has none is worked out whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import triskel as tk
from triskel.language.emit import Site
from triskel.language.expression import Expression
from triskel.language.loops import build_loop
from triskel.relational import encoding
from triskel.relational.calls import Order
from triskel.relational.expressions import Expr
from triskel.relational.functions import substitute
from triskel.relational.pruning import in_order
from triskel.relational.relations import (
    Aggregate,
    Filter,
    Lookup,
    Presumed,
    Relation,
    Union,
    Window,
)
from triskel.relational.tree import Selection
from triskel.sql.execution import Execution, digests, in_branch
from triskel.sql.integers import Part, Whole
from triskel.sql.rows import Rows
from triskel.sql.sharing import share
from triskel.sql.values import Value, moved
from triskel.tables.ops import emit

#: Buckets cost rounds and padding, so smaller tables are left whole.
FEWEST_ROWS = 2**19
FEWEST_BUCKETS = 16
_MOST_IN_BUCKET = 2**17
#: No bucket of a table overflows, except with probability 2^-50. A query has under 2^10 tables.
_SAFETY_BITS = 50
#: Padding may add this share of the largest table's rows to each table.
_MOST_PADDING = 0.25

#: The expressions whose equal values must meet, or None if any rows may lie anywhere.
Keys = tuple[Expr, ...] | None
#: For each relation that an owner shares, how its rows go into buckets; "whole" if into each.
Routes = list[tuple[Relation, Keys | str]]


def capacity(rows: int, buckets: int, most: int) -> int:
    """The rows that a bucket must hold, if at most `most` rows have one key.

    A bucket's rows are a sum of independent terms of at most `most`, with mean m = rows / buckets
    and variance at most `most` * m. By Bernstein's inequality, it exceeds m + t with probability at
    most exp(-t^2 / (2 * most * (m + t / 3))).
    """
    mean, scale = rows / buckets, most * 0.7 * (_SAFETY_BITS + buckets.bit_length())
    return min(rows, math.ceil(mean + scale / 3 + math.sqrt(scale * scale / 9 + 2 * scale * mean)))


def most_alike(relation: Relation, keys: Sequence[Expr]) -> int:
    """A bound on the rows whose keys hash alike. A NULL hashes as 0 does."""
    most = 1 if relation.unique(keys) else relation.rows
    for given, _ in relation.dependencies if most > 1 else ():
        exprs = [x for x in given if isinstance(x, Expr) and relation.has(x)]
        if relation.unique([*keys, *exprs]):
            others = (x for x in exprs if not relation.settles(keys, x))
            most = min(most, math.prod(x.domain.count + relation.nullable(x) for x in others))
    return most << sum(map(relation.nullable, keys))


def _hashes_alike(*exprs: Expr) -> bool:
    """Whether equal values of these have equal words at their owners."""
    forms = {
        ("number" if x.kind in ("integer", "decimal") else x.kind, x.domain.places) for x in exprs
    }
    plain = all(x.kind == "text" or not encoding.is_wide(x.domain) for x in exprs)
    return plain and len(forms) == 1 and exprs[0].kind not in ("double", "null")


def _all(parts: Iterable[Routes | None]) -> Routes | None:
    found = list(parts)
    return None if None in found else [route for part in found for route in part or ()]


class _Router:
    """Finds which tables to put in buckets, and by what, so that a relation falls into parts."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self.count = max(FEWEST_BUCKETS, 1 << ((largest - 1) // _MOST_IN_BUCKET).bit_length())

    def capacity(self, x: Relation, keys: Keys) -> int:
        if keys is None:
            return -(-x.rows // self.count)
        return capacity(x.rows, self.count, most_alike(x, keys))

    def find(self, x: Relation, keys: Keys) -> Routes | None:
        if keys is not None and not (keys and x.has(*keys) and all(map(_hashes_alike, keys))):
            return None
        if x.local:
            padding = self.count * self.capacity(x, keys) - x.rows
            return [(x, keys)] if padding <= _MOST_PADDING * self._largest else None
        match x:
            case Filter() | Presumed():
                return self.find(x.source, keys)
            case Union():
                return _all(self._branch(x, keys, i) for i in range(len(x.inputs)))
            case Lookup():
                return self._beside_small(x, keys) or self._joined(x, keys)
            case Aggregate() if keys is None:
                return self.find(x.source, None if x.trivial else tuple(x.essential_keys))
            case Aggregate() if keys and all(key in x.keys for key in keys):
                return self.find(x.source, tuple(substitute(key, x.keys) for key in keys))
            case Window() if keys is None or set(keys) <= set(x.partition):
                return self.find(x.source, x.partition if keys is None else keys)
        return None

    def _branch(self, x: Union, keys: Keys, index: int) -> Routes | None:
        own = keys and tuple(in_branch(x, key, index) for key in keys)
        alike = all(map(_hashes_alike, keys or (), own or ()))
        return self.find(x.inputs[index], own) if alike else None

    def _beside_small(self, x: Lookup, keys: Keys) -> Routes | None:
        """Each bucket has all of a small table, so the other's keys may repeat as they like."""
        if x.right.rows * self.count > _MOST_PADDING * x.left.rows:
            return None
        return _all([self.find(x.left, keys), [(y, "whole") for y in in_order(x.right)]])

    def _joined(self, x: Lookup, keys: Keys) -> Routes | None:
        pairs = [(key.left, key.right) for key in x.keys if _hashes_alike(key.left, key.right)]
        if keys is not None:
            known = {pair[side]: pair for side in range(1 + x.inner) for pair in pairs}
            if not all(key in known for key in keys):
                return None
            pairs = [known[key] for key in keys]
        return _all(self.find(y, tuple(pair[i] for pair in pairs)) for i, y in enumerate(x.inputs))


@dataclass
class _Turn:
    """The loop that is being traced."""

    router: _Router
    routes: dict[Relation, Keys | str]
    counter: Expression


class BucketedExecution(Execution):
    """Runs each large step that can be divided once for each bucket."""

    _turn: _Turn | None = None

    def rows(self, relation: Relation, exprs: Iterable[Expr], order: Sequence[Order] = ()) -> Rows:
        wanted, whole = self.parts(relation, exprs), super().rows
        sorts = isinstance(relation, Lookup | Aggregate | Window) and not relation.local
        if not (sorts and (found := self._routes(relation, None))):
            return whole(relation, wanted, order)
        inner: list[Rows] = []

        def turn() -> list[Part]:
            inner.append(whole(relation, wanted))
            values = [Value.of_bit(inner[0].alive), *map(inner[0].__getitem__, wanted)]
            return [part for x in values for part in (*x.parts, x.null)]

        parts = self._in_turns(*found, turn)
        return inner[0].moved(wanted, lambda _: parts)

    def repeats(self, x: Presumed) -> Expression:
        whole = super().repeats
        if not (found := self._routes(x.stacked, x.keys)):
            return whole(x)
        (twice,) = self._in_turns(*found, lambda: [whole(x)])
        assert isinstance(twice, Expression)
        return twice.any()

    def _routes(self, x: Relation, keys: Keys) -> tuple[_Router, dict[Relation, Keys | str]] | None:
        shared = (y.rows for z in in_order(x) if not z.local for y in z.inputs if y.local)
        if self._turn or (largest := max(shared, default=0)) < FEWEST_ROWS:
            return None
        router = _Router(largest)
        routes = router.find(x, keys) or []
        # One relation may lie under both sides of a join, and then it needs one way to be split.
        if len(set(routes)) != len(dict(routes)):
            return None
        split = [y for y, how in routes if how != "whole" and y.rows >= FEWEST_ROWS]
        return (router, dict(routes)) if split else None

    def _in_turns(
        self, router: _Router, routes: dict[Relation, Keys | str], turn: Callable[[], list[Part]]
    ) -> list[Part]:
        """The arrays that `turn` gives for each bucket, one below the other."""
        parts: list[Part] = []

        def body(counter: object, _: object) -> tuple[list, list]:
            self._turn = _Turn(router, routes, Expression(counter))  # type: ignore[arg-type]
            with self.explanation.in_buckets(router.count):
                parts.extend(turn())
            self._turn = None
            arrays = (x.data if isinstance(x, Whole) else x for x in parts)
            return [], [x._node for x in arrays if isinstance(x, Expression)]

        stacks = map(Expression, build_loop(router.count, body, [], *Site.of())[1])
        return [_mapped(x, lambda _: next(stacks).reshape(-1)) for x in parts]

    def _share(self, owner: str, key: str, selection: Selection) -> tuple[Expression, list[Value]]:
        relation, turn = selection.relation, self._turn
        while turn and relation not in turn.routes and isinstance(relation, Filter):
            relation = relation.source
        if not turn or isinstance(keys := turn.routes.get(relation, "whole"), str):
            return super()._share(owner, key, selection)
        count, size = turn.router.count, turn.router.capacity(relation, keys)
        hashed = [y for x in keys or () for y in (digests(x) if x.kind == "text" else [x])]

        def split(matrix: Expression, columns: tuple[int, ...]) -> Expression:
            return emit("buckets", matrix, self._key, by=columns, count=count, capacity=size)

        def own(x: Expression) -> Expression:
            return x.reshape(count, size).take(turn.counter, 0)

        alive, values = share(owner, key, selection, hashed, split)
        return own(alive), moved(values, lambda parts: [_mapped(x, own) for x in parts])

    @cached_property
    def _key(self) -> Expression:
        """It need not be secret, only new. Draw 0 is a half of an inner join's key."""
        with tk.host_placement(self._anywhere[0]):
            return emit("random_bits", shape=(128,), draw=1)


def _mapped(part: Part, function: Callable[[Expression], Expression]) -> Part:
    if isinstance(part, Whole):
        return part.map(function)
    return function(part) if isinstance(part, Expression) else part
