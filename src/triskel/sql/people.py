"""How many people a row rests on, for `--min-count`.

A row of a table is one person: the codebook's `person`, or if it names none, the row itself. A
group counts the distinct people among its rows. Where a count cannot be exact, it is too low.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from triskel.relational import domains
from triskel.relational.calls import Call
from triskel.relational.expressions import FALSE, NULL, TRUE, Expr
from triskel.relational.pruning import in_order
from triskel.relational.relations import Join, Relation
from triskel.sql.folding import all_of, apply, when, whole
from triskel.sql.joining import Mapping, rewritten


class Basis(NamedTuple):
    """What a row rests on.

    Attributes:
        expr: Whose row it is; or if `counted`, how many it rests on, and NULL for no figure.
        named: Whether that goes back to a codebook's `person`, and not to rows.
        groups: For a count, the keys of the groups that were counted.
        apart: For a count, whether nobody is in two of those groups.
    """

    expr: Expr = TRUE
    named: bool = False
    counted: bool = False
    groups: tuple[Expr, ...] = ()
    apart: bool = False

    def rewritten(self, mapping: Mapping) -> Basis:
        groups = tuple(rewritten(key, mapping) for key in self.groups)
        return self._replace(expr=rewritten(self.expr, mapping), groups=groups)


def foremost(bases: Sequence[Basis], equal: dict[Expr, list[Expr]]) -> list[Basis]:
    """The bases that a group is counted by. Columns that a join makes equal are one person."""
    rank = min(((not x.named, x.counted) for x in bases), default=None)
    kept: list[Basis] = []
    for basis in bases:
        twins = equal.get(basis.expr, [basis.expr])
        if (not basis.named, basis.counted) == rank and all(x.expr not in twins for x in kept):
            kept.append(basis)
    return kept


def repeated(bases: Sequence[Basis], relation: Relation) -> list[Expr]:
    """The persons who may have several of a relation's rows. A join's two sides are one person."""
    persons = [basis.expr for basis in bases if basis.named and not basis.counted]
    keys = [key for x in in_order(relation) if isinstance(x, Join) for key in x.keys]
    again = {key.right for key in keys if key.left in persons}
    return [x for x in dict.fromkeys(persons) if x not in again and not relation.unique([x])]


def counting(basis: Basis, unique: Callable[[Sequence[Expr]], bool]) -> tuple[Call, bool]:
    """The aggregate that counts a group's people, and whether nobody can be in two groups."""
    if basis.counted:
        apart = basis.apart and unique(basis.groups)
        return Call("sum" if apart else "max", (basis.expr,)), apart
    apart = not basis.named or unique([basis.expr])
    return Call("count" if apart else "count_distinct", (basis.expr,)), apart


def among(call: Call, condition: Expr) -> Call:
    """An aggregate of `counting`, for only the rows that meet a condition."""
    [whose] = call.args
    if call.function.startswith("count"):
        return call._replace(args=(when(condition, whose),))
    return call._replace(args=(when(condition, whose, apply("*", whose, whole(0))),))


def reaches(counts: Iterable[Expr], least: int) -> Expr:
    """Whether each of these counts is at least so large, or is NULL."""
    return all_of(apply("coalesce", apply("<=", whole(least), x), TRUE) for x in counts)


def enough(bases: Sequence[Basis], relation: Relation, least: int) -> Expr:
    """Whether a row of the result rests on enough people."""
    counts = [basis for basis in bases if basis.counted]
    # A table with no `person` may give labels to the groups of one that has, one to each.
    labels = any(basis.named and relation.unique(basis.groups) for basis in counts)
    if any(not basis.counted and (basis.named or not labels) for basis in bases):
        return FALSE
    return reaches((x.expr for x in counts), least)


def stacked(branches: Sequence[Sequence[Basis]]) -> tuple[list[Expr], Basis] | None:
    """For a UNION: one more column for each branch, and what that column is a basis of."""
    firsts = [foremost(bases, {}) for bases in branches]
    real = [bases[0] for bases in firsts if bases]
    if not real:
        return None
    named = all(basis.named for basis in real)
    kinds = {(x.named, x.counted, x.expr.kind in domains.NUMBER or x.expr.kind) for x in real}
    if len(kinds) == 1 and not real[0].counted and len(real) == len(firsts):
        return [basis.expr for basis in real], Basis(named=named)

    def count(bases: Sequence[Basis]) -> Expr:
        if not all(basis.counted for basis in bases):
            return whole(1)
        return apply("least", *(basis.expr for basis in bases)) if bases else NULL

    return list(map(count, branches)), Basis(named=named, counted=True)


def optional(basis: Basis, present: Expr) -> Basis:
    """The basis of a join's optional side."""
    return basis._replace(expr=when(present, basis.expr)) if basis.counted else basis


def either_side(bases: list[Basis], tests: Sequence[Expr]) -> list[Basis]:
    """The bases of an outer join. Two persons that it joins on are one, whichever side has it."""
    for test in tests:
        pair = [x for x in bases if test.op == "=" and x.expr in test.args and not x.counted]
        if len(pair) == 2:
            merged = Basis(apply("coalesce", *test.args), named=True)
            bases = [merged, *(basis for basis in bases if basis not in pair)]
    return bases
