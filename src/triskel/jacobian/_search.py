"""Find a cheap elimination order: greedily, or by simulated annealing."""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.jacobian._counts import Counts, multiplications
from triskel.jacobian._elimination import Eliminator, State, snapshot, unpack
from triskel.jacobian._graph import Graph

_MAX_STEPS = 30_000
_REACH = 40  # The farthest that one step moves a vertex, which bounds its time on a large graph.
_HOT, _COLD = 0.2, 0.04  # Temperatures, in units of the mean cost of a vertex.


@dataclass(frozen=True, kw_only=True)
class Search:
    """An `order` that is found by simulated annealing; `"search"` is short for `Search()`.

    The search starts from the best of forward, reverse and Markowitz order, and never returns
    a worse one. It looks only at the graph's structure, and runs once for each.

    Attributes:
        cost: A pure function from an order's `Counts` to the number to minimise.
        seed: The same seed gives the same order.
        steps: How many orders to try. By default up to 100 a vertex, and at most 30,000.
    """

    cost: Callable[[Counts], float] = multiplications
    seed: int = 0
    steps: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.cost):
            raise ArgumentTypeError(
                "cost must be a function of Counts, such as `multiplications` or "
                f"`secret_products`, not {self.cost!r}."
            )
        for name, value in ("seed", self.seed), ("steps", 0 if self.steps is None else self.steps):
            if not isinstance(value, Integral) or isinstance(value, bool):
                raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.")
            if value < 0:
                raise ArgumentError(f"{name} must be 0 or more, not {value}.")


def markowitz(graph: Graph) -> list[int]:
    """Always take the vertex with the fewest predecessors times successors; if tied, the last."""
    eliminator = Eliminator(graph)
    state = eliminator.start()
    owner = {node: vertex for vertex, nodes in graph.vertices for node in nodes}
    degrees = {vertex: eliminator.degree(state, vertex) for vertex, _ in reversed(graph.vertices)}
    order = []
    while degrees:
        vertex = min(degrees, key=degrees.__getitem__)
        del degrees[vertex]
        order.append(vertex)
        changed = [owner[node] for node in eliminator.neighbours(state, vertex) if node in owner]
        eliminator.eliminate(state, [vertex])
        degrees.update(
            {near: eliminator.degree(state, near) for near in changed if near in degrees}
        )
    return order


def search(graph: Graph, settings: Search) -> list[int]:
    """The cheapest order that the annealing meets."""
    try:
        hash(settings)
    except TypeError:
        return list(_anneal.__wrapped__(graph, settings))
    return list(_anneal(graph.structure(), settings))


@functools.lru_cache(maxsize=64)
def _anneal(graph: Graph, settings: Search) -> tuple[int, ...]:
    @functools.lru_cache(maxsize=4096)
    def score(work: int) -> tuple[float, int, int]:
        counts = unpack(work)
        cost = settings.cost(counts)
        if not isinstance(cost, Real) or not math.isfinite(cost):
            raise ArgumentError(f"cost must return a finite Python number, not {cost!r}.")
        return float(cost), counts.num_muls, counts.num_adds  # The last two break ties.

    idle = [vertex for vertex, nodes in graph.vertices if not nodes]
    forward = [vertex for vertex, nodes in graph.vertices if nodes]
    working = set(forward)
    greedy = [vertex for vertex in markowitz(graph) if vertex in working]
    eliminator = Eliminator(graph)
    best = min(forward[::-1], forward, greedy, key=lambda order: score(eliminator.work(order)))
    n = len(best)
    if n < 2:
        return (*idle, *best)

    walk = _Walk(eliminator, best)
    current = lowest = score(walk.work)
    steps = min(100 * n, 4 * n * n, _MAX_STEPS) if settings.steps is None else settings.steps
    unit = abs(current[0] - score(0)[0]) / n
    # Of Python's random methods, only this one gives the same numbers in every version.
    draw = random.Random(int(settings.seed)).random
    for step in range(steps):
        source = int(draw() * n)
        low, high = max(source - _REACH, 0), min(source + _REACH, n - 1)
        target = low + int(draw() * (high - low))
        proposed = score(walk.propose(source, target + (target >= source)))
        temperature = unit * _HOT * (_COLD / _HOT) ** (step / steps)
        if proposed[0] - current[0] <= -temperature * math.log(1 - draw()):
            walk.accept()
            current = proposed
            if current < lowest:
                best, lowest = walk.order, current
    return (*idle, *best)


class _Walk:
    """An order whose work is quickly counted again after one vertex moves.

    The order is cut into stretches, and the graph is saved between them. The graph depends on
    which vertices are gone and hardly on their order, so it soon matches a saved one again.
    """

    def __init__(self, eliminator: Eliminator, order: list[int]) -> None:
        self._eliminator = eliminator
        self._stride = max(6, len(order) // 64)
        self._states: list[State] = [eliminator.start()]
        self._works: list[int] = []
        for start in range(0, len(order), self._stride):
            self._states.append(snapshot(self._states[-1]))
            self._works.append(self._run(self._states[-1], order, start))
        self.order, self.work = order, sum(self._works)

    def propose(self, source: int, target: int) -> int:
        """The packed counts of the order in which the vertex at `source` goes to `target`."""
        order = self.order.copy()
        order.insert(target, order.pop(source))
        first, last = min(source, target) // self._stride, max(source, target) // self._stride
        state, states, works = self._states[first], [], []
        for k in range(first, len(self._works)):
            state = snapshot(state)
            works.append(self._run(state, order, k * self._stride))
            states.append(state)
            if k >= last and state[0] == self._states[k + 1][0]:
                break
        work = self.work + sum(works) - sum(self._works[first : first + len(works)])
        self._proposal = order, work, first, states, works
        return work

    def accept(self) -> None:
        """Make the last proposal the current order."""
        self.order, self.work, first, states, works = self._proposal
        self._states[first + 1 : first + 1 + len(states)] = states
        self._works[first : first + len(works)] = works

    def _run(self, state: State, order: list[int], start: int) -> int:
        stop = start + self._stride
        work = self._eliminator.eliminate(state, order[start:stop])
        return work + self._eliminator.finish(state) if stop >= len(order) else work
