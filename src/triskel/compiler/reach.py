"""Which values are sure to reach a reveal or a save, so that an overflow in one spoils the run.

The others may be dropped on the way: by a `where`, by an index, by a mask, or by a loop that
overwrites them. Such a value is allowed to overflow.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from triskel.graph.dataflow import backward
from triskel.graph.node import Graph, LoopParts, Node
from triskel.graph.ops import NORMALIZERS


def certain(graph: Graph, ends: Collection[Node]) -> set[Node]:
    """The nodes of which every element, on every turn, goes into one of the `ends`."""
    # A carry may owe its place to itself, by way of the next turn. So start from all of them, and
    # take away those that turn out not to be read.
    carries = {node for node in graph.nodes if node.op == "carry"}
    while not carries <= (found := _sweep(graph, ends, carries)):
        carries &= found
    return found


def _sweep(graph: Graph, ends: Collection[Node], carries: set[Node]) -> set[Node]:
    """A node's fact is the users that each take a part of it, with None for one that takes all."""
    found, whole = set(), frozenset[Node | None]([None])

    def transfer(node: Node, users: frozenset[Node | None], _: object) -> list[tuple[Node, Any]]:
        if None not in users and not _covered(graph, node, users):
            return []
        found.add(node)
        if node.shape is not None and not node.size:
            return []
        if node.op == "result":
            return [(x, whole) for x in _through_loop(node, carries)]
        if node.op not in ("index", "take", "select"):
            return [(x, whole) for x in _always_read(node) if _runs(graph, node, x)]
        part = _part(graph, node) if _runs(graph, node, node.args[0]) else None
        if part is None or len(part) > 1:
            return []
        return [(node.args[0], frozenset([node]) if part else whole)]

    backward(graph, dict.fromkeys(ends, whole), transfer, frozenset.union)
    return found


def _covered(graph: Graph, node: Node, users: Collection[Any]) -> bool:
    """Whether the parts that they take along some one axis make up all of it."""
    taken = defaultdict(list)
    for axis, part in (x for user in users for x in _part(graph, user) or ()):
        taken[axis].append(part)
    return any(_cover(node.dims[axis], parts) for axis, parts in taken.items())


def _always_read(node: Node) -> tuple[Node, ...]:
    if node.op in ("where", "clock"):
        return node.args[:1]
    if node.op in ("and", "or", "shape"):  # A sound False decides an `and` on its own.
        return ()
    if node.op in NORMALIZERS and len(node.args) > 1:
        return node.args[1:]
    return node.args


def _runs(graph: Graph, user: Node, arg: Node) -> bool:
    """Whether the user runs whenever its argument does: not if it is in a loop of no turns."""
    return all(graph.loops[counter].attrs["steps"] for counter in user.scope - arg.scope)


def _through_loop(result: Node, carries: set[Node]) -> Iterator[Node]:
    loop, index = result.args[0], result.attrs["index"]
    parts = LoopParts.of(loop.args, loop.attrs["carries"])
    if index >= len(parts.carries):
        if parts.stacked[index - len(parts.carries)].scope or loop.attrs["steps"]:
            yield parts.stacked[index - len(parts.carries)]
        return
    carry, following = parts.carries[index], parts.following[index]
    if carry in carries or loop.attrs["steps"] == 1:
        if parts.counter in following.scope or loop.attrs["steps"]:
            yield following
        if carry in carries:
            yield carry.args[1]


def _part(graph: Graph, node: Node) -> list[tuple[int, range | np.ndarray]] | None:
    """Each axis that a move takes only a part of, with that part. None if it is not known."""
    x = node.args[0]
    if node.op == "index":
        return _part_of_key(x, [item for item in node.attrs["key"] if item is not None])
    if x.shape is None:
        return None
    axis, at = node.attrs["axis"] % len(x.dims), node.args[1]
    if at.op == "counter" and at not in x.scope:
        return [(axis, range(graph.loops[at].attrs["steps"]))]
    if at.value is None:
        return None
    return [(axis, np.flatnonzero(at.value) if node.op == "select" else at.value.reshape(-1))]


def _part_of_key(x: Node, key: list) -> list[tuple[int, range | np.ndarray]] | None:
    if x.shape is None:
        return [] if all(item is ... or item == slice(None) for item in key) else None
    at = key.index(...) if ... in key else len(key)
    rest = key[at + 1 :]
    key = key[:at] + [slice(None)] * (len(x.dims) - at - len(rest)) + rest
    parts = (
        range(n)[item] if isinstance(item, slice) else range(item % n, item % n + 1)
        for item, n in zip(key, x.dims, strict=True)
    )
    return [(axis, part) for axis, part in enumerate(parts) if len(part) < x.dims[axis]]


def _cover(length: int, parts: list[range | np.ndarray]) -> bool:
    if sum(map(len, parts)) < length:
        return False
    seen = np.zeros(length, bool)
    for part in parts:
        if isinstance(part, range):
            part = part if part.step > 0 else part[::-1]
            seen[part.start : part.stop : part.step] = True
        elif length:
            seen[part % length] = True
    return bool(seen.all())
