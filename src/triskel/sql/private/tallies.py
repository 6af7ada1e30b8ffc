"""The totals of one GROUP BY before noise, and the most that one person can move them.

Stacked files are capped and added up by each owner alone. A person may be in all of them, under
any id, so their caps add up. Any other rows are capped after all joins, on shares if need be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from triskel.relational.calls import Call
from triskel.relational.domains import QueryError
from triskel.relational.expressions import TRUE, Expr
from triskel.relational.relations import Filter, Relation, Union, Window
from triskel.sql.execution import in_branch
from triskel.sql.folding import apply, present, when, whole
from triskel.sql.joining import filtered
from triskel.sql.private.cells import Cells
from triskel.sql.private.figures import Figure, Statistic, counting, statistics_of
from triskel.sql.private.people import People, people_of

#: The share of the budget, beside 1 for each statistic, of a count that only the threshold needs.
_THRESHOLD_WEIGHT = 0.5


class Capped(NamedTuple):
    """Rows of which a person has at most `most`, with their group and each statistic's value.

    Attributes:
        drops: Whether a person could have had more.
    """

    relation: Relation
    group: Expr
    values: dict[Statistic, Expr]
    most: int
    drops: bool


class Tallies:
    """What is added up for some figures.

    Attributes:
        weights: Each statistic's share of the budget.
        size: The statistic that `min_count` is held against, if there is a threshold.
    """

    def __init__(
        self,
        relation: Relation,
        cells: Cells,
        figures: Sequence[Figure],
        max_rows: int,
        *,
        threshold: bool,
    ) -> None:
        self.cells, self._max_rows = cells, max_rows
        self.weights = dict.fromkeys(statistics_of(figures), 1.0)
        # Owners cannot count distinct people apart.
        branches = list(_branches(relation, apart=not any(x.once for x in self.weights)))
        self.size: Statistic | None = None
        if threshold or not self.weights:
            once = any(self._most(rows) > 1 and _people(rows).person for rows, _ in branches)
            self.size = counting(TRUE, False, once=once)
            self.weights.setdefault(self.size, _THRESHOLD_WEIGHT)
        self.parts = [self._capped(*branch) for branch in branches]

    def sensitivity(self, statistic: Statistic) -> int:
        """The most by which one person changes its totals, summed over groups and bins."""
        return sum(statistic.sensitivity(part.most, self.cells.count) for part in self.parts)

    def _most(self, relation: Relation) -> int:
        return min(_people(relation).most or relation.rows, self._max_rows)

    def _capped(self, relation: Relation, own: Callable[[Expr], Expr]) -> Capped:
        group, people, most = own(self.cells.index), _people(relation), self._most(relation)
        drops, person = (people.most or relation.rows) > most, people.person
        if relation.nullable(group):
            relation = filtered(relation, [present(group)])
        values = {x: own(x.value) for x in self.weights}
        repeated = [x for x in values if x.once and most > 1]
        if not (drops or repeated):
            return Capped(relation, group, values, most, drops)
        if person is None:
            raise QueryError(
                "These rows do not say whose they are, so `--epsilon` cannot cap each person's. "
                "Name the `person` in each codebook, and select it in every side of a UNION."
            )
        number = None
        if drops:
            relation, number = _numbered(relation, [person])
            relation = Filter(relation, apply("<=", number, whole(most)))
        for statistic in repeated:
            first, within = number, [group, values[statistic]]
            if first is None or any(x.columns for x in within):
                relation, first = _numbered(relation, [person, *within])
            values[statistic] = when(apply("=", first, whole(1)), values[statistic], whole(0))
        return Capped(relation, group, values, most, drops)


def _people(relation: Relation) -> People:
    people = people_of(relation)
    assert people, "Only people's rows are tallied."
    return people


def _numbered(relation: Relation, partition: Sequence[Expr]) -> tuple[Relation, Expr]:
    """A mended file's rows come in the order of their hashes, so the first are a fair sample."""
    window = Window(relation, partition, [], [Call("row_number")])
    return window, window.made[0]


def _branches(
    relation: Relation, *, apart: bool
) -> Iterator[tuple[Relation, Callable[[Expr], Expr]]]:
    """The parts that are capped one by one, each with its own terms for an expression."""
    stack, tests = relation, list[Expr]()
    while isinstance(stack, Filter):
        tests.append(stack.condition)
        stack = stack.source
    if (
        apart
        and isinstance(stack, Union)
        and not stack.local
        and all(x.local for x in stack.inputs)
    ):
        for index, each in enumerate(stack.inputs):
            own = partial(in_branch, stack, index=index)
            yield filtered(each, map(own, tests)), own
    else:
        yield relation, lambda expr: expr
