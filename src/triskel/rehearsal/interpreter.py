"""Walks through a graph and its loops, and keeps each value only as long as it is needed."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from triskel.errors import ShapeError
from triskel.graph.node import Graph, LoopParts, Node


class Cell(NamedTuple):
    """A node's value in the clear, and what is known about it."""

    value: Any
    #: None until an element has a mark.
    marks: np.ndarray | None = None
    #: What float64 would give with no rounding, if that is tracked and differs from `value`.
    exact: Any = None


_GIVEN = ("counter", "carry")


class Interpreter:
    """One evaluation of a graph.

    `visit` gives a node's cell from those of its arguments. Of a loop's own nodes it sees only a
    private carry, with the one public value that is about to become it.
    """

    def __init__(
        self,
        graph: Graph,
        visit: Callable[[Node, list[Cell]], Cell],
        join: Callable[[list[Cell], Node], Cell] | None = None,
    ) -> None:
        """`join` takes the place of `stack`, which makes one cell of a loop's rows."""
        self._visit, self._join = visit, join or stack
        self._cells: dict[Node, Any] = {}
        dying = _deaths(graph)
        self._bodies = {
            home: [(node, dying.get(node, ())) for node in body if node.op not in _GIVEN]
            for home, body in graph.bodies.items()
        }

    def run(self, home: Node | None = None) -> None:
        cells, visit = self._cells, self._visit
        for node, dying in self._bodies[home]:
            if node.op == "loop":
                cells[node] = self._loop(node)
            elif node.op == "result":
                cells[node] = cells[node.args[0]][node.attrs["index"]]
            else:
                cells[node] = visit(node, [cells[arg] for arg in node.args])
            for dead in dying:
                del cells[dead]

    def _loop(self, node: Node) -> list[Cell]:
        counter, carries, following, stacked = LoopParts.of(node.args, node.attrs["carries"])
        cells, turns = self._cells, node.attrs["steps"]
        state = [self._entering(carry, carry.args[1]) for carry in carries]
        piles: list[list[Cell]] = [[] for _ in stacked]
        for turn in itertools.count() if turns is None else range(turns):
            if turns is None and not state[0].value:
                break
            cells[counter] = Cell(np.array(turn, np.int64))
            cells.update(zip(carries, state, strict=True))
            self.run(counter)
            state = list(map(self._entering, carries, following))
            for carry, cell in zip(carries, state, strict=True):
                if cell.value.shape != (before := cells[carry].value.shape):
                    raise ShapeError(
                        f"{node.origin}: A loop's value starts a turn with shape {before} and "
                        f"ends it with {cell.value.shape}. Give its first value the same shape."
                    )
            for pile, source in zip(piles, stacked, strict=True):
                pile.append(cells[source])
        for inner in (counter, *carries, *(inner for inner, _ in self._bodies[counter])):
            cells.pop(inner, None)
        return state + list(map(self._join, piles, stacked))

    def _entering(self, carry: Node, source: Node) -> Cell:
        """A public value that becomes a private carry takes on the limits of its type."""
        cell = self._cells[source]
        if carry.public or not source.public:
            return cell
        return self._visit(carry, [cell])


def stack(pile: list[Cell], source: Node) -> Cell:
    if not pile:
        return Cell(np.empty((0, *(source.shape or ())), source.dtype.storage))
    marks = exact = None
    if any(cell.marks is not None for cell in pile):
        sound = np.zeros(pile[0].value.shape, np.int32)
        marks = np.stack([sound if cell.marks is None else cell.marks for cell in pile])
    if any(cell.exact is not None for cell in pile):
        exact = np.stack([cell.value if cell.exact is None else cell.exact for cell in pile])
    return Cell(np.stack([cell.value for cell in pile]), marks, exact)


def _deaths(graph: Graph) -> dict[Node, list[Node]]:
    """For each node, the values of its own body that nothing needs after it."""
    loops = {node.args[0]: node for node in graph.nodes if node.op == "loop"}
    order = {node: i for i, node in enumerate(graph.nodes)}
    homes = {node: home for home, body in graph.bodies.items() for node in body}
    dying: dict[Node, list[Node]] = {}
    for node, users in graph.users.items():
        home, last = homes[node], node
        if node.op in _GIVEN:
            continue
        for user in users:
            # A use inside an inner loop lasts until that loop ends.
            while (inner := homes[user]) is not home and inner and _depth(inner) > _depth(home):
                user = loops[inner]
            if homes[user] is not home:
                break  # The loop itself takes it, at the end of the turn.
            last = max(last, user, key=order.__getitem__)
        else:
            dying.setdefault(last, []).append(node)
    return dying


def _depth(counter: Node | None) -> int:
    return counter.attrs["depth"] if counter else 0
