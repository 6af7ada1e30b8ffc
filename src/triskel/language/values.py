"""Ops that make values, move them, and hand them over."""

from contextvars import ContextVar
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.dtypes import DType
from triskel.errors import ArgumentError
from triskel.graph import build
from triskel.graph.node import Node, Placement, Shape
from triskel.language import saved_trees, types
from triskel.language.emit import Site, Where
from triskel.language.expression import Expression
from triskel.language.origin import here
from triskel.language.placements import is_placed

#: The `save` nodes of the computation that is being traced.
saves: ContextVar[list[Node] | None] = ContextVar("saves", default=None)


def constant(
    value: Any, dtype: Any = None, vtype: types.ValueType | None = None, *, placement: Where = None
) -> Expression:
    """A number, an array or a string that is part of the program, so every party sees it."""
    site, vtype = Site.of(placement), types.merge(dtype, vtype)
    wanted = None if vtype is None else types.layout(vtype, None)[0]
    if isinstance(value, str) and wanted in (None, dtypes.string):
        return Expression(site.constant(value, dtypes.string))
    if isinstance(value, Expression) and not value._node.public:
        raise site.refuse("A private value cannot become a constant. Use it as it is.")
    return Expression(site.lift(value, wanted))


def full(shape: Any, fill_value: Any, dtype: Any = None, *, placement: Where = None) -> Expression:
    """An array of one value. The shape may be an expression."""
    site = Site.of(placement)
    value = site.lift(fill_value, None if dtype is None else types.as_dtype(dtype))
    return Expression(site.broadcast(value, shape))


def zeros(shape: Any, dtype: Any = None, *, placement: Where = None) -> Expression:
    """A public array of zeros, by default of float64."""
    return full(shape, 0.0, dtype, placement=placement)


def ones(shape: Any, dtype: Any = None, *, placement: Where = None) -> Expression:
    """A public array of ones, by default of float64."""
    return full(shape, 1.0, dtype, placement=placement)


def _like(a: Any, value: int, dtype: Any, placement: Where) -> Expression:
    site = Site.of(placement)
    node = site.lift(a)
    dtype = node.dtype if dtype is None else dtype
    return full(site.emit("shape", node), value, dtype, placement=placement)


def zeros_like(a: Any, dtype: Any = None, *, placement: Where = None) -> Expression:
    """Public zeros with the shape and dtype of `a`."""
    return _like(a, 0, dtype, placement)


def ones_like(a: Any, dtype: Any = None, *, placement: Where = None) -> Expression:
    """Public ones with the shape and dtype of `a`."""
    return _like(a, 1, dtype, placement)


def cast(x: Any, dtype: Any, *, placement: Where = None) -> Expression:
    """The value in another dtype. On a host, a secret is revealed to it whole, and then cast."""
    site = Site.of(placement)
    node, dtype = site.lift(x), types.as_dtype(dtype)
    if node.secret and dtype.is_float and site.placement.kind == "replicated":
        raise site.refuse(
            f"A {dtype!r} cannot be shared on {site.placement.name!r}. To reveal this secret, "
            "cast it under `with host:`, for the host that may learn it.",
        )
    return Expression(site.place(site.cast(node, dtype)))


def identity(x: Any, *, placement: Where = None) -> Expression:
    """The value on this placement: shared, revealed or sent, if it lies elsewhere."""
    site = Site.of(placement)
    vtype = x.vtype if isinstance(x, Expression) else None
    return Expression(site.place(_value(site, x)), vtype)


def _value(site: Site, value: Any) -> Node:
    return site.constant(value, dtypes.string) if isinstance(value, str) else site.lift(value)


def _text(site: Site, value: Any, name: str) -> Node:
    if not isinstance(value, str | Expression) or _value(site, value).dtype != dtypes.string:
        raise site.refuse(f"`{name}` is a string, not {value!r}.")
    node = _value(site, value)
    # A string argument becomes a constant before the run, so any placement may use it.
    return node if node.op == "argument" else site.pull(node)


def _make(site: Site, op: str, *args: Node, **attrs: Any) -> Node:
    node = build.make(op, args, site.placement, site.origin, **attrs)
    build.check_runnable(node)
    return node


def entering(site: Site, op: str, *args: Node, dtype: DType, **attrs: Any) -> Node:
    """An `argument` or a `load`. A host reads fixed-point numbers as floats, and encodes them."""
    encoded = dtype.is_fixedpoint and site.placement.kind == "host"
    node = _make(site, op, *args, dtype=dtypes.float64 if encoded else dtype, **attrs)
    return site.cast(node, dtype)


def load(
    key: Any,
    query: Any = "",
    dtype: Any = None,
    vtype: types.ValueType | None = None,
    *,
    shape: Shape | None = None,
    columns: Any = None,
    bounds: tuple[float, float] | None = None,
    like: Any = None,
    placement: Where = None,
) -> Any:
    """A value from a host's storage, or saved shares on a replicated placement.

    Args:
        key: Its name: for a folder, the path of a file in it.
        query: Moose's way to pick columns.
        dtype: Its dtype, by default float64.
        vtype: Its type, if it is no array.
        shape: If given, shapes are checked while tracing, and costs are known before the run.
        columns: The names of the columns of a table to keep, in this order.
        bounds: (low, high), as for an `Argument`. Saved shares take none.
        like: To load a tree of saved shares, that tree or one of the same form. Its leaves need
            only a `shape` and a `dtype`, and `dtype` then stands for its floats.
        placement: By default, the current one.
    """
    site, vtype = Site.of(placement), types.merge(dtype, vtype)
    stored, shape = types.layout(vtype, types.as_shape(shape))
    if like is not None:
        if site.placement.kind != "replicated" or (shape, columns, bounds) != (None,) * 3:
            raise site.refuse("`like` loads saved shares, and goes with nothing but `dtype`.")
        names = _text(site, key, "key"), _text(site, query, "query")

        def part(name: str, dtype: DType, shape: Shape | None) -> Node:
            return _make(site, "load", *names, dtype=dtype, shape=shape, columns=None, part=name)

        return saved_trees.loaded(site, like, stored if vtype else None, part)
    if columns is not None:
        columns = tuple(columns) if np.iterable(columns) and not isinstance(columns, str) else ()
        if not columns or not all(isinstance(name, str) for name in columns):
            raise ArgumentError(f'{site.origin}: `columns` is a list of names, such as ["age"].')
        columns = tuple(map(str, columns))
    if site.placement.kind == "replicated" and (columns or stored.is_float):
        raise site.refuse(
            f"On {site.placement.name!r}, `load` reads saved shares, and needs their `dtype`. "
            "Load a host's own data inside `with host:`."
        )
    texts = _text(site, key, "key"), _text(site, query, "query")
    attrs = {"shape": shape, "columns": columns, "bounds": types.as_bounds(bounds)}
    node = entering(site, "load", *texts, dtype=stored, **attrs)
    return Expression(node, None if vtype == types.UnknownType() else vtype)


def save(key: Any, value: Any, *, placement: Where = None) -> Any:
    """Keep a value in a host's storage, or as shares on a replicated placement.

    Shares may be a whole pytree of secrets, which `load` takes back with `like=`.
    It runs only if the computation returns what this call gives.
    """
    site = Site.of(placement)
    name, is_tree = _text(site, key, "key"), saved_trees.is_tree(site, value)
    nodes = [
        _make(site, "save", name, site.pull(_value(site, leaf)), part=part)
        for part, leaf in (saved_trees.named(value) if is_tree else {"": value}).items()
    ]
    if (made := saves.get()) is not None:
        made += nodes
    return saved_trees.Saves(map(Expression, nodes)) if is_tree else Expression(nodes[0])


def output(tag: str, value: Any, *, placement: Where = None) -> Expression:
    """Return this from a computation to name a result. The placement's host learns the value."""
    if isinstance(value, Expression) and placement is None and not is_placed():
        site = Site(value._node.placement, here())
    else:
        site = Site.of(placement)
    if not isinstance(tag, str):
        raise site.refuse(f"An output's tag is a string, not {tag!r}.")
    return Expression(named_output(site, tag, _value(site, value)))


def named_output(site: Site, name: str, node: Node) -> Node:
    where = site.placement
    if where.kind != "host":
        if not node.public:
            raise site.refuse(
                f"The result {name!r} is on {where.name!r}, where no host can read it. Name "
                f"who may learn it: `with {where.hosts[0]}: return cast(x, float64)`."
            )
        site = Site(Placement.host(where.hosts[0]), site.origin)
    return site.emit("output", node, name=name)
