"""Ops that work along axes."""

from typing import Any

import numpy as np

from triskel import dtypes
from triskel.graph.node import Node
from triskel.language.emit import Site, Where
from triskel.language.expression import Expression
from triskel.language.shaping import swapped
from triskel.language.types import as_dtype

#: The types in which NumPy adds up the narrow ones.
_WIDER = {dtypes.bool_: dtypes.int64, dtypes.int32: dtypes.int64, dtypes.uint32: dtypes.uint64}


def _reduce(site: Site, op: str, x: Node, axis: Any, keepdims: bool, **attrs: Any) -> Expression:
    return Expression(site.emit(op, x, axis=site.axes(axis), keepdims=bool(keepdims), **attrs))


def _typed(site: Site, a: Any, dtype: Any) -> Node:
    return site.lift(a, None if dtype is None else as_dtype(dtype))


def _summand(site: Site, a: Any, dtype: Any) -> Node:
    node = _typed(site, a, dtype)
    return site.cast(node, _WIDER.get(node.dtype, node.dtype)) if dtype is None else node


def sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, placement: Where = None
) -> Expression:
    """The sum. That of booleans is their count, an int64."""
    site = Site.of(placement)
    return _reduce(site, "sum", _summand(site, a, dtype), axis, keepdims)


def prod(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, placement: Where = None
) -> Expression:
    """The product."""
    site = Site.of(placement)
    return _reduce(site, "prod", _summand(site, a, dtype), axis, keepdims)


def cumsum(a: Any, axis: Any = None, dtype: Any = None, *, placement: Where = None) -> Expression:
    """The running sums along an axis; by default, of the flattened array."""
    site = Site.of(placement)
    node = _summand(site, a, dtype)
    if axis is None:
        node, axis = site.reshape(node, -1), 0
    return Expression(site.emit("cumsum", node, axis=site.whole(axis, "axis")))


def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, placement: Where = None
) -> Expression:
    """The mean. For secret booleans or integers, give a fixed-point `dtype`."""
    site = Site.of(placement)
    return _reduce(site, "mean", site.real("mean", _typed(site, a, dtype))[0], axis, keepdims)


def _spread(op: str, doc: str) -> Any:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: int = 0,
        keepdims: bool = False,
        placement: Where = None,
    ) -> Expression:
        site = Site.of(placement)
        (node,) = site.real(op, _typed(site, a, dtype))
        return _reduce(site, op, node, axis, keepdims, ddof=site.whole(ddof, "ddof"))

    function.__name__, function.__qualname__, function.__doc__ = op, op, doc
    return function


def _picker(op: str, doc: str) -> Any:
    def function(
        a: Any, axis: Any = None, *, keepdims: bool = False, placement: Where = None
    ) -> Expression:
        site = Site.of(placement)
        node = site.truth(a) if op in ("any", "all") else site.lift(a)
        name = {"max": "any", "min": "all"}.get(op, op) if node.dtype.is_boolean else op
        return _reduce(site, name, node, axis, keepdims)

    function.__name__, function.__qualname__, function.__doc__ = op, op, doc
    return function


var = _spread("var", "The variance: squared distances from the mean, over their count less ddof.")
std = _spread("std", "The standard deviation: the square root of `var`.")
max = _picker("max", "The largest element.")
min = _picker("min", "The smallest element.")
argmax = _picker("argmax", "The index of the largest element, an int64. The first wins a tie.")
argmin = _picker("argmin", "The index of the smallest element, an int64. The first wins a tie.")
any = _picker("any", "Whether any element is true.")
all = _picker("all", "Whether every element is true.")


def _normalize(site: Site, op: str, x: Any, axis: Any, where: Any) -> Expression:
    keep = [] if where is None else [site.truth(where)]
    return Expression(site.emit(op, *site.real(op, site.lift(x)), *keep, axis=site.axes(axis)))


def softmax(x: Any, axis: Any = -1, *, where: Any = None, placement: Where = None) -> Expression:
    """exp(x), scaled to sum to 1. Entries where `where` is false take no part, and give 0."""
    return _normalize(Site.of(placement), "softmax", x, axis, where)


def log_softmax(
    x: Any, axis: Any = -1, *, where: Any = None, placement: Where = None
) -> Expression:
    """The logarithm of `softmax`. Entries where `where` is false take no part, and give 0."""
    return _normalize(Site.of(placement), "log_softmax", x, axis, where)


def _sort(site: Site, a: Any, axis: Any, positions: bool) -> Expression:
    node = site.pull(site.lift(a))
    if axis is None:
        node, axis = site.reshape(node, -1), -1
    node = swapped(site, node, axis, -1)
    keys = site.cast(node, dtypes.int32) if node.dtype.is_boolean else node
    if positions:
        shape = site.dims(node, "`argsort`")
        node = site.broadcast(site.lift(np.arange(shape[-1] if shape else 1)), shape)
    return Expression(swapped(site, site.emit("sort_by", node, keys), axis, -1))


def sort(a: Any, axis: Any = -1, kind: Any = None, *, placement: Where = None) -> Expression:
    """The elements in rising order. The sort is stable, whatever `kind` says."""
    return _sort(Site.of(placement), a, axis, positions=False)


def argsort(a: Any, axis: Any = -1, kind: Any = None, *, placement: Where = None) -> Expression:
    """The indices that would sort the array. The sort is stable, whatever `kind` says."""
    return _sort(Site.of(placement), a, axis, positions=True)
