"""The relational operators. Each checks its arguments and works out a bound on its rows.

There is no projection: whoever uses a relation names the expressions that it wants of it.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from triskel.files.codebook import Codebook
from triskel.files.mended import personal_keys
from triskel.relational import domains
from triskel.relational.calls import Call, Order
from triskel.relational.dependencies import (
    Dependency,
    closure,
    equated,
    implied,
    is_settled,
    mutual,
)
from triskel.relational.domains import Domain, QueryError
from triskel.relational.expressions import TRUE, Expr, column, columns_of
from triskel.relational.functions import never_null

#: The most operators in one relation, counting one that is used twice as two.
MOST_STEPS = 400
#: The most values that a `Range` lists.
MOST_LISTED = 100_000


class Relation:
    """Rows, of which only a bound on the number is known.

    Attributes:
        inputs: The relations that it is made from.
        reads: The expressions that it needs of them, whichever of its columns are wanted.
        made: The columns that it adds.
        columns: All that can be read of it.
        required: Those that are never NULL.
        owners: The hosts whose files it reads.
    """

    rows: int
    dependencies: list[Dependency]

    def __init__(
        self,
        inputs: Sequence[Relation] = (),
        reads: Iterable[Expr] = (),
        made: Iterable[Expr] = (),
        kept: Sequence[Relation] = (),
    ) -> None:
        self.inputs, self.reads, self.made = tuple(inputs), tuple(reads), tuple(made)
        self.row: Hashable = kept[0].row if len(kept) == 1 else object()
        self.columns: frozenset[Expr] = frozenset(self.made).union(*(x.columns for x in kept))
        self.required: frozenset[Expr] = frozenset().union(*(x.required for x in kept))
        self.owners: frozenset[str] = frozenset().union(*(x.owners for x in inputs))
        self.dependencies = [each for x in kept for each in x.dependencies]
        self.dependencies.append(Dependency((self.row,), self.made))
        self.steps: int = 1 + sum(x.steps for x in inputs)
        if self.steps > MOST_STEPS:
            raise QueryError(f"The query needs over {MOST_STEPS} steps. Split it.")

    @cached_property
    def local(self) -> bool:
        """Whether one owner can work it out alone."""
        return len(self.owners) <= 1 and all(x.local for x in self.inputs)

    def has(self, *exprs: Expr) -> bool:
        return columns_of(exprs) <= self.columns

    def check(self, *exprs: Expr) -> None:
        if not self.has(*exprs):
            raise QueryError("An expression reads a column that is not there.")

    def settles(self, given: Iterable[Expr], item: Hashable) -> bool:
        return is_settled(item, closure(given, self.dependencies))

    def unique(self, exprs: Iterable[Expr]) -> bool:
        """Whether no two rows agree in all of these."""
        return self.rows <= 1 or self.settles(exprs, self.row)

    def essential(self, exprs: Sequence[Expr]) -> list[Expr]:
        """Some of the expressions that settle the rest. Those with few values are preferred."""
        kept = list(dict.fromkeys(exprs))
        for expr in sorted(kept, key=lambda x: -x.domain.count):
            # Doubles that differ at their owner may be one number on shares.
            given = [x for x in kept if x != expr and (x.kind != "double" or expr.kind == "double")]
            if self.settles(given, expr):
                kept.remove(expr)
        return kept

    def nullable(self, expr: Expr) -> bool:
        return not never_null(expr, self.required)


class Scan(Relation):
    """An owner's file. `name` is what the query calls it.

    A file that is `mended` is made to fit its codebook, where any other would be refused.
    """

    def __init__(
        self, owner: str, key: str, codebook: Codebook, name: str = "", *, mended: bool = False
    ) -> None:
        fields = codebook.columns
        super().__init__(made=[column(x.name, domains.of_field(x)) for x in fields])
        self.key, self.codebook, self.name, self.rows = key, codebook, name, codebook.rows
        self.owners, self.mended = frozenset([owner]), mended
        self.keys = personal_keys(codebook) if mended else codebook.keys
        self.required = frozenset(x for x, y in zip(self.made, fields, strict=True) if y.required)
        self.dependencies += [
            Dependency(tuple(map(self.named, names)), (self.row,)) for names in self.keys
        ]

    def named(self, name: str) -> Expr:
        return self.made[self.codebook.columns.index(self.codebook.column(name, self.key))]


class Values(Relation):
    """Rows of constants."""

    def __init__(self, cells: Sequence[Sequence[Expr]]) -> None:
        if not cells or any(len(row) != len(cells[0]) or not row for row in cells):
            raise QueryError("All rows of VALUES must have the same number of columns.")
        if any(cell.op != "constant" for row in cells for cell in row):
            raise QueryError("VALUES takes only constants. Use SELECT ... UNION ALL for more.")
        lists = list(zip(*cells, strict=True))
        merged = [domains.common(cell.domain for cell in each) for each in lists]
        super().__init__(made=[column(f"col{i}", domain) for i, domain in enumerate(merged)])
        self.cells, self.rows = cells, len(cells)
        for made, each in zip(self.made, lists, strict=True):
            values = [cell.value for cell in each]
            if made.domain.kind == "double":  # 10^17 and 10^17 + 1 are one double.
                values = [x if x is None else float(x) for x in values]
            if len(set(values)) == len(each):
                self.dependencies.append(Dependency((made,), (self.row,)))


class Range(Relation):
    """Every value of a domain, once."""

    def __init__(self, domain: Domain) -> None:
        if (domain.kind == "text" and not domain.levels) or not 0 < domain.count <= MOST_LISTED:
            raise QueryError("These values are too many to list.")
        super().__init__(made=[column("value", domain)])
        self.rows, self.required = domain.count, frozenset(self.made)
        self.dependencies.append(Dependency(self.made, (self.row,)))


class Filter(Relation):
    """The rows that meet a condition."""

    def __init__(self, source: Relation, condition: Expr) -> None:
        super().__init__([source], [condition], kept=[source])
        source.check(condition)
        _check_condition(condition)
        self.source, self.condition = source, condition
        self.dependencies += implied(condition)
        self.rows = 1 if self.settles([], self.row) else source.rows


class Presumed(Relation):
    """Several files' rows, in which a key of each file is taken to be unique over all of them.

    `stacked` is the files as they are, on which that is checked. `source` may have fewer rows.
    """

    local = False

    def __init__(self, source: Relation, stacked: Relation, keys: Sequence[Expr]) -> None:
        super().__init__([source], kept=[source])
        self.stacked = stacked
        self.source, self.keys, self.rows = source, tuple(keys), source.rows
        self.dependencies.append(Dependency(self.keys, (self.row,)))


class Match(NamedTuple):
    """One key of a join. `op` is "=", or "same" if NULL matches NULL."""

    left: Expr
    right: Expr
    op: str = "="


class Join(Relation):
    """Two relations side by side."""

    def __init__(
        self,
        left: Relation,
        right: Relation,
        keys: Sequence[Match],
        reads: Iterable[Expr],
        made: Iterable[Expr],
        kept: Sequence[Relation],
    ) -> None:
        both = [side for key in keys for side in key[:2]]
        super().__init__([left, right], [*both, *reads], made, kept)
        self.left, self.right, self.keys = left, right, tuple(keys)
        if left.columns & right.columns or any(key.op not in ("=", "same") for key in keys):
            raise QueryError("These relations cannot be joined.")
        for key in keys:
            self._check_pair(key)

    def _check_pair(self, key: Match) -> None:
        self.left.check(key.left)
        self.right.check(key.right)
        domains.common([key.left.domain, key.right.domain])

    def _equalities(self) -> list[Dependency]:
        return [each for key in self.keys for each in equated(key.left, key.right)]


def is_lookup(right: Relation, keys: Iterable[Match]) -> bool:
    """Whether a row can match at most one row of `right`."""
    return right.unique(
        x.right for x in keys if x.left.kind != "double" or x.right.kind == "double"
    )


class Lookup(Join):
    """Each row of `left`, with the one row of `right` that it matches, or with NULLs.

    Args:
        keys: What must be equal.
        condition: What must hold besides.
        inner: Whether to drop the rows that have no match.
        nearest: For an as-of join, how the times must compare: `left op right`, with `op` one of
            <, <=, > and >=. The nearest row that qualifies is the match.

    If several rows could match, then only `matched` can be read, and none of their columns.
    """

    def __init__(
        self,
        left: Relation,
        right: Relation,
        keys: Sequence[Match],
        condition: Expr = TRUE,
        inner: bool = False,
        nearest: Match | None = None,
    ) -> None:
        self.matched = column("matched", domains.BOOLEAN)
        self.condition, self.inner, self.nearest, self.rows = condition, inner, nearest, left.rows
        self.single = nearest is not None or is_lookup(right, keys)
        times = nearest[:2] if nearest else ()
        super().__init__(left, right, keys, [*times, condition], [self.matched], [left])
        if nearest:
            self._check_pair(nearest)
            if nearest.op not in ("<", "<=", ">", ">="):
                raise QueryError("An as-of join compares with <, <=, > or >=.")
        self.required |= {self.matched}
        if self.single:
            self._add_right()
        _check_condition(condition)
        if not condition.columns <= self.columns - {self.matched}:
            raise QueryError("A condition reads a column that is not there.")

    def _add_right(self) -> None:
        left, right = self.left, self.right
        self.columns |= right.columns
        theirs, row = _renamed(right)
        # A row of NULLs is told from a real row of `right` only by `matched`.
        guard = () if self.inner else (self.matched,)
        self.dependencies += [Dependency((*given, *guard), settled) for given, settled in theirs]
        self.dependencies.append(Dependency((left.row,), (row,)))
        if self.inner:
            self.required |= right.required
            self.dependencies += [*self._equalities(), *implied(self.condition)]
        elif not self.nearest and right.has(self.condition):
            given = tuple(key.left for key in self.keys)
            self.dependencies.append(Dependency(given, (self.matched, row)))


class Product(Join):
    """Every pair of rows whose keys are equal."""

    def __init__(self, left: Relation, right: Relation, keys: Sequence[Match]) -> None:
        super().__init__(left, right, keys, (), (), ())
        self.rows = left.rows * right.rows
        self.columns, self.required = left.columns | right.columns, left.required | right.required
        theirs, row = _renamed(right)
        self.dependencies += [*left.dependencies, *theirs, *self._equalities()]
        self.dependencies += mutual([left.row, row], [self.row])


def _renamed(side: Relation) -> tuple[list[Dependency], Hashable]:
    """A side's dependencies and its row, with new tokens: a relation may lie under both sides."""
    fresh: dict[Hashable, Hashable] = {}

    def renamed(items: Iterable[Hashable]) -> tuple[Hashable, ...]:
        return tuple(x if isinstance(x, Expr) else fresh.setdefault(x, object()) for x in items)

    return [Dependency(*map(renamed, each)) for each in side.dependencies], renamed([side.row])[0]


class Aggregate(Relation):
    """One row for each group. With no keys there is always exactly one."""

    def __init__(self, source: Relation, keys: Sequence[Expr], calls: Sequence[Call]) -> None:
        source.check(*keys, *(arg for call in calls for arg in call.args))
        self.source, self.essential_keys = source, source.essential(keys)
        #: Whether each group is known to be one row.
        self.trivial = bool(keys) and source.unique(keys)
        most = 1 if self.trivial else source.rows
        self.keys = {column(repr(key), key.domain): key for key in keys}
        self.calls = {column(str(call), call.in_group(most)): call for call in calls}
        super().__init__([source], self.essential_keys, [*self.keys, *self.calls])
        counts = (key.domain.count + source.nullable(key) for key in self.essential_keys)
        self.rows = min(source.rows, math.prod(counts))
        self.required = frozenset(
            [made for made, key in self.keys.items() if not source.nullable(key)]
            + [made for made, call in self.calls.items() if call.function.startswith("count")]
            + [
                made
                for made, call in self.calls.items()
                if keys and not any(map(source.nullable, call.args))
            ]
        )
        self.dependencies.append(Dependency(tuple(self.keys), (self.row,)))
        essential = [made for made, key in self.keys.items() if key in self.essential_keys]
        for given in [essential, *([made] for made in self.keys)]:
            known = closure([self.keys[made] for made in given], source.dependencies)
            settled = [made for made, key in self.keys.items() if is_settled(key, known)]
            self.dependencies.append(Dependency(tuple(given), tuple(settled)))


class Window(Relation):
    """Each row, with functions of its neighbours in its partition."""

    def __init__(
        self,
        source: Relation,
        partition: Sequence[Expr],
        order: Sequence[Order],
        calls: Sequence[Call],
    ) -> None:
        self.source, self.partition, self.order = source, tuple(partition), tuple(order)
        self.calls = {column(str(call), call.in_window(source.rows)): call for call in calls}
        super().__init__([source], [*partition, *(x.expr for x in order)], self.calls, [source])
        source.check(*self.reads, *(arg for call in calls for arg in call.args))
        self.rows = source.rows
        for made, call in self.calls.items():
            if call.function in ("row_number", "rank", "dense_rank", "count"):
                self.required |= {made}
            if call.function == "row_number":
                self.dependencies.append(Dependency((*partition, made), (self.row,)))


class Union(Relation):
    """The rows of several relations. `lists` has, for each, the expression of every column."""

    #: If it stacks files: the keys that all their codebooks declare, each for its own file.
    declared_keys: Sequence[tuple[Expr, ...]] = ()

    def __init__(self, inputs: Sequence[Relation], lists: Sequence[Sequence[Expr]]) -> None:
        if not inputs or len(inputs) != len(lists) or len(set(map(len, lists))) > 1:
            raise QueryError("Both sides of a UNION must have the same number of columns.")
        for source, exprs in zip(inputs, lists, strict=True):
            source.check(*exprs)
        self.sources = {
            column(repr(exprs[0]), domains.common(x.domain for x in exprs)): exprs
            for exprs in zip(*lists, strict=True)
        }
        super().__init__(inputs, made=self.sources)
        self.rows = sum(source.rows for source in inputs)
        self.required = frozenset(
            made
            for made, exprs in self.sources.items()
            if not any(map(Relation.nullable, inputs, exprs))
        )


class Limit(Relation):
    """`count` rows in some order, after the first `offset`."""

    def __init__(self, source: Relation, order: Sequence[Order], offset: int, count: int) -> None:
        super().__init__([source], [x.expr for x in order], kept=[source])
        source.check(*self.reads)
        if offset < 0 or count < 0:
            raise QueryError("LIMIT and OFFSET cannot be negative.")
        self.source, self.order = source, tuple(order)
        self.offset = min(offset, source.rows)
        self.count = min(count, source.rows - self.offset)
        self.rows = max(1, self.count)


def _check_condition(condition: Expr) -> None:
    if condition.kind not in ("boolean", "null"):
        raise QueryError(f"This is {condition.domain}, and no condition. Compare it, as in x <> 0.")
