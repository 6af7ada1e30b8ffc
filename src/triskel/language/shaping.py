"""Ops that rearrange elements. On shares they cost no traffic."""

from typing import Any

from triskel.errors import ShapeError
from triskel.graph.node import Node
from triskel.language.emit import Site, Where
from triskel.language.expression import Expression
from triskel.language.types import ShapeType


def shape(a: Any, *, placement: Where = None) -> Expression:
    """The lengths of the axes, as a public int64 vector. Only the shape moves, never the data."""
    site = Site.of(placement)
    return Expression(site.emit("shape", site.lift(a)), ShapeType())


def reshape(a: Any, shape: Any, *, placement: Where = None) -> Expression:
    """The same elements in another shape, which may hold one -1, or be an expression."""
    site = Site.of(placement)
    return Expression(site.reshape(site.lift(a), shape))


def broadcast_to(array: Any, shape: Any, *, placement: Where = None) -> Expression:
    """The array, repeated to fill a shape."""
    site = Site.of(placement)
    return Expression(site.broadcast(site.lift(array), shape))


def transpose(a: Any, axes: Any = None, *, placement: Where = None) -> Expression:
    """The array with its axes in the given order; by default, reversed."""
    site = Site.of(placement)
    order = site.axes(axes)
    order = (order,) if isinstance(order, int) else order
    return Expression(site.emit("transpose", site.lift(a), axes=order))


def swapped(site: Site, node: Node, first: Any, second: Any) -> Node:
    first, second = site.whole(first, "axis"), site.whole(second, "axis")
    if first == second:
        return node
    order = list(range(len(site.dims(node, "Moving an axis"))))
    try:
        order[first], order[second] = order[second], order[first]
    except IndexError:
        raise ShapeError(f"{site.origin}: The shape {node.shape} has no such axis.") from None
    return site.emit("transpose", node, axes=tuple(order))


def swapaxes(a: Any, axis1: int, axis2: int, *, placement: Where = None) -> Expression:
    """The array with two axes exchanged."""
    site = Site.of(placement)
    return Expression(site.place(swapped(site, site.lift(a), axis1, axis2)))


def expand_dims(a: Any, axis: Any, *, placement: Where = None) -> Expression:
    """The array with new axes of length 1, at these positions of the result."""
    site = Site.of(placement)
    return Expression(site.emit("expand_dims", site.lift(a), axis=site.axes(axis)))


def squeeze(a: Any, axis: Any = None, *, placement: Where = None) -> Expression:
    """The array without these axes of length 1; by default, without any."""
    site = Site.of(placement)
    return Expression(site.emit("squeeze", site.lift(a), axis=site.axes(axis)))


def atleast_2d(x: Any, *, to_column_vector: bool = False, placement: Where = None) -> Expression:
    """A scalar or a vector as a matrix of one row, or of one column. Others stay as they are."""
    site = Site.of(placement)
    return Expression(site.emit("atleast_2d", site.lift(x), column=bool(to_column_vector)))


def concatenate(arrays: Any, axis: Any = 0, *, placement: Where = None) -> Expression:
    """The arrays, joined along an axis that they have. With `axis=None`, flattened and joined."""
    site = Site.of(placement)
    nodes = _joined(site, arrays, axis)
    if axis is None:
        nodes, axis = [site.reshape(node, -1) for node in nodes], 0
    return Expression(site.emit("concatenate", *nodes, axis=site.whole(axis, "axis")))


def stack(arrays: Any, axis: int = 0, *, placement: Where = None) -> Expression:
    """The arrays, joined along a new axis."""
    site = Site.of(placement)
    nodes = _joined(site, arrays, axis)
    return Expression(site.emit("stack", *nodes, axis=site.whole(axis, "axis")))


def _joined(site: Site, arrays: Any, axis: Any) -> list[Node]:
    if isinstance(axis, Expression) and not axis._node.public:
        raise site.refuse("The second argument is the axis. Put the arrays in one list: `[x, y]`.")
    return list(site.unify(*site.several(arrays)))
