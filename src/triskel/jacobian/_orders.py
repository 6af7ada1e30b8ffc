"""Check the `order` argument, and turn it into a list of vertices."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.jacobian._graph import Graph
from triskel.jacobian._search import Search, markowitz, search

Order = str | Search | Iterable[int]
CheckedOrder = str | Search | tuple[int, ...]


def _forward(graph: Graph) -> list[int]:
    return [vertex for vertex, _ in graph.vertices]


def _reverse(graph: Graph) -> list[int]:
    return _forward(graph)[::-1]


_NAMED: dict[str, Callable[[Graph], list[int]]] = {
    "fwd": _forward,
    "forward": _forward,
    "rev": _reverse,
    "reverse": _reverse,
    "markowitz": markowitz,
    "search": lambda graph: search(graph, Search()),
}
_CHOICES = f"one of {', '.join(map(repr, _NAMED))}, a Search, or a list of vertex numbers"


def check_order(order: Order) -> CheckedOrder:
    """Check all that can be checked before the function is traced."""
    if isinstance(order, str) and order not in _NAMED:
        raise ArgumentError(f"order must be {_CHOICES}; got {order!r}.")
    if isinstance(order, str | Search):
        return order
    vertices = None if isinstance(order, Set | Mapping) else integers(order)
    if vertices is None:
        raise ArgumentTypeError(f"order must be {_CHOICES}; got {order!r}.")
    if repeated := [vertex for vertex, times in Counter(vertices).items() if times > 1]:
        raise ArgumentError(f"order must name each vertex once, but repeats {repeated}.")
    return vertices


def resolve_order(order: CheckedOrder, graph: Graph) -> list[int]:
    if isinstance(order, str):
        return _NAMED[order](graph)
    if isinstance(order, Search):
        return search(graph, order)
    wanted = set(_forward(graph))
    faults = [
        f"{fault} {sorted(vertices)}"
        for fault, vertices in [("lacks", wanted - {*order}), ("may not hold", {*order} - wanted)]
        if vertices
    ]
    if faults:
        raise ArgumentError(
            f"order {' and '.join(faults)}. Vertices are the equations, numbered from 1, and it "
            f"must list all but the final outputs: {sorted(wanted)}."
        )
    return list(order)


def integers(items: Iterable[int]) -> tuple[int, ...] | None:
    """The items as Python integers, or None if they are anything else."""
    try:
        items = tuple(items)
        return None if bool in map(type, items) else tuple(map(operator.index, items))
    except TypeError:
        return None
