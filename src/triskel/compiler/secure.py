"""How each op runs on shares. A new op on secrets is one row of `RULES`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from triskel.dtypes import Fixed, bool_
from triskel.errors import ArgumentError
from triskel.fixedmath import arrays, casts, curves, order, powers, scaling, sorting, statistics
from triskel.fixedmath.formats import ROOM, Known, Pending, Real, bounded, ring_for, times
from triskel.fixedmath.inverse import inverse
from triskel.graph import clear
from triskel.graph.node import Graph, Node, Placement
from triskel.graph.ops import OPS, operands
from triskel.kernels.words import summed
from triskel.protocols import aes, bits
from triskel.protocols.multiply import Bilinear, product
from triskel.protocols.script import Ring, Script, Var
from triskel.protocols.shares import Share, Trio, reshare
from triskel.protocols.shuffle import shuffle

_VIEWS = ("transpose", "index", "expand_dims", "squeeze", "atleast_2d")
#: Non-linear functions of coarser types are worked out with this many fraction bits.
_LEAST_FRAC = 6


class Operands:
    """The values of the nodes that are lowered already."""

    script: Script

    def trio(self, placement: Placement) -> Trio:
        raise NotImplementedError

    def known(self, node: Node) -> Known:
        raise NotImplementedError

    def secret(self, node: Node) -> Share | Pending:
        raise NotImplementedError

    def settle(self, value: Pending, node: Node) -> Share:
        origin, self.script.origin = self.script.origin, node.origin
        share = value.settle(_type(node))
        self.script.origin = origin
        return share.reshape(node.dims) if share.e.size == node.size else share

    def share(self, node: Node, placement: Placement) -> Share:
        if not node.public:
            value = self.secret(node)
            return value if isinstance(value, Share) else self.settle(value, node)
        known, frac = self.known(node), node.dtype.fractional_precision
        known = known if frac is None else known.steps(frac)
        return known.shared(self.trio(placement), Ring(node.dtype.ring))

    def shares(self, node: Node) -> list[Share]:
        """All the arguments of a node."""
        return [self.share(arg, node.placement) for arg in node.args]

    def real(self, node: Node, placement: Placement) -> Real:
        return Real(self.share(node, placement), _type(node))

    def pending(self, node: Node, placement: Placement) -> Pending:
        if not node.public and isinstance(value := self.secret(node), Pending):
            return value
        return self.real(node, placement).pending(_type(node).frac)

    def is_pending(self, node: Node) -> bool:
        return not node.public and isinstance(self.secret(node), Pending)


Rule = Callable[[Operands, Node], Share | Pending]


def _type(node: Node) -> Fixed:
    assert isinstance(node.dtype, Fixed)
    return bounded(node.dtype)


def defers(graph: Graph, node: Node) -> bool:
    """Whether the node's only user can take it untruncated."""
    user, *others = graph.users[node]
    if others or not user.secret or user.home is not node.home or user.size > node.size:
        return False
    if user.op in ("mul", "div"):
        return any(arg.public for arg in user.args[user.op == "div" :])
    return user.op in ("add", "sub", "negative", "sum", "reshape", *_VIEWS)


def _linear(x: Pending, function: Callable[[Any], Any]) -> Pending:
    return Pending(function(x.parts), x.shift, x.bound, x.share and function(x.share))


def _sum_of_two(values: Operands, node: Node, sign: int) -> Share | Pending:
    waiting = [values.is_pending(arg) for arg in node.args]
    if all(waiting):
        x, y = (values.pending(arg, node.placement) for arg in node.args)
        if total := scaling.add(x, _linear(y, lambda z: z * sign), _type(node)):
            return total
    first, second = values.shares(node)
    return first + second if sign > 0 else first - second


def _unary_linear(values: Operands, node: Node, function: Callable[[Any], Any]) -> Share | Pending:
    if values.is_pending(node.args[0]):
        return _linear(values.pending(node.args[0], node.placement), function)
    return function(values.share(node.args[0], node.placement))


def _sum(values: Operands, node: Node) -> Share | Pending:
    (x,), axis = node.args, node.attrs["axis"]

    def add_up(y: Any) -> Any:
        return arrays.total(y, axis).reshape(node.dims)

    if values.is_pending(x):
        pending = values.pending(x, node.placement)
        bound = scaling.summed_bound(pending, arrays.count(axis, x.dims), _type(node))
        if bound is not None:
            return Pending(add_up(pending.parts), pending.shift, bound)
    return add_up(values.share(x, node.placement))


def _compact(node: Node) -> Node:
    """A public operand of an elementwise op, before any broadcasting."""
    return node.args[0] if node.op == "broadcast_to" and node.args[0].public else node


def _product(values: Operands, node: Node, how: Bilinear = Var.__mul__, terms: int = 1) -> Any:
    x, y = node.args
    if x.public:
        return _scaled(values, node, y, x, lambda a, b: how(b, a), terms)
    if y.public:
        return _scaled(values, node, x, y, how, terms)
    first, second = values.shares(node)
    if not isinstance(node.dtype, Fixed):
        return reshare(product(first, second, how))
    out = _type(node)
    return times(first, second, out.frac, out.whole + 2 * out.frac, how)


def _scaled(values: Operands, node: Node, x: Node, by: Node, how: Bilinear, terms: int) -> Any:
    factor = values.known(_compact(by) if node.op != "matmul" and x.dims == node.dims else by)
    if node.op == "div":
        factor = factor.map(lambda c: np.where(c == 0, 0, 1 / c))
    whole = not isinstance(node.dtype, Fixed)
    if whole or (scaling.exact_bits(factor) <= 0 and not values.is_pending(x)):
        share = values.share(x, node.placement)
        return share.map(lambda y: how(y, factor.words(y.host, y.ring)))
    return scaling.scale(values.pending(x, node.placement), factor, _type(node), how, terms)


def _matmul(values: Operands, node: Node) -> Share | Pending:
    def how(x: Var, y: Var) -> Var:
        if len(y.shape) <= 2:  # One product of all the rows.
            left = x.reshape((1, math.prod(x.shape[:-1]), x.shape[-1])) if len(x.shape) > 2 else x
            return (_stack(left, (), True) @ _stack(y, (), False)).reshape(node.dims)
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return (_stack(x, batch, True) @ _stack(y, batch, False)).reshape(node.dims)

    return _product(values, node, how, max(1, node.args[0].dims[-1]))


def _stack(x: Var, batch: tuple[int, ...], row: bool) -> Var:
    """An operand as a stack of matrices; a vector is one row or one column."""
    if len(x.shape) == 1:
        x = x.reshape((1, x.size) if row else (x.size, 1))
    matrix = x.shape[-2:]
    return (x.broadcast(batch + matrix) if batch else x).reshape((math.prod(batch), *matrix))


def _function(run: Callable[..., Share]) -> Rule:
    """A non-linear function of `Real`s, which gets the node's attributes too."""

    def rule(values: Operands, node: Node) -> Share:
        out = _type(node)
        args = [values.real(arg, node.placement) for arg in operands(node)]
        if out.frac >= _LEAST_FRAC:
            return run(*args, **node.attrs)
        ring = ring_for(min(ROOM, out.whole + 2 * _LEAST_FRAC + 1))
        finer = replace(out, ring=ring.bits, frac=_LEAST_FRAC)
        args = [Real(casts.cast(x.share, out, finer), finer) for x in args]
        return casts.cast(run(*args, **node.attrs), finer, out)

    return rule


def _divide(values: Operands, node: Node) -> Share | Pending:
    x, y = node.args
    if y.public:
        return _scaled(values, node, x, y, Var.__mul__, 1)
    numerator = _compact(x).value
    if numerator is not None and numerator.size and (numerator == numerator.flat[0]).all():
        alone = replace(node, op="reciprocal", args=(y,))
        number = float(numerator.flat[0])
        return _function(lambda z: powers.reciprocal(z, z.type, number))(values, alone)
    return _function(powers.divide)(values, node)


def _threshold(values: Operands, node: Node, side: int) -> Share:
    """A comparison's operand. A public one is held near the type's range, and is 0 only if it is."""
    arg = node.args[side]
    if not arg.public or not isinstance(dtype := arg.dtype, Fixed):
        return values.share(arg, node.placement)
    # Off the grid, x < c is x < ceil(c), and c < x is floor(c) < x; likewise for <=.
    away = np.ceil if bool(side) == (node.op == "less") else np.floor
    limit = 2.0 ** (bounded(dtype).whole + dtype.frac if dtype.checked else dtype.ring - 2)

    def steps(c: np.ndarray) -> np.ndarray:
        exact = np.clip(np.ldexp(c, dtype.frac), -limit, limit)
        tiny = np.sign(exact) if node.op in ("equal", "not_equal") else away(exact)
        return np.where(np.abs(exact) <= 0.5, tiny, np.rint(exact))

    known = values.known(_compact(arg)).map(steps)
    return known.shared(values.trio(node.placement), Ring(dtype.ring))


def _comparison(compare: Callable[..., Share], *, swap: bool = False, flip: bool = False) -> Rule:
    def rule(values: Operands, node: Node) -> Share:
        x, y = (_threshold(values, node, side) for side in ((1, 0) if swap else (0, 1)))
        return compare(x, y, node.args[0].dtype).plus(flip)

    return rule


def _on_shares(run: Callable[..., Share]) -> Rule:
    """A function of the arguments as shares, the first one's dtype, and the attributes."""
    return lambda values, node: run(*values.shares(node), node.args[0].dtype, **node.attrs)


def _along(run: Callable[..., Share]) -> Rule:
    """A reduction along the first axis."""

    def rule(values: Operands, node: Node) -> Share:
        x = arrays.leading(*values.shares(node), node.attrs["axis"])
        return run(x, node.args[0].dtype).reshape(node.dims)

    return rule


def _all(x: Share, _: Any) -> Share:
    if not x.shape[0]:
        return Share.filled(x.trio, x.ring, x.shape[1:], 1)
    return arrays.fold([x], lambda a, b: [order.both(*a, *b)])[0]


def _prod(x: Share, dtype: Any) -> Share:
    frac = dtype.fractional_precision or 0
    if not x.shape[0]:
        return Share.filled(x.trio, x.ring, x.shape[1:], 1 << frac)
    if not isinstance(dtype, Fixed):
        return arrays.fold([x], lambda a, b: [reshare(product(*a, *b))])[0]
    bound = bounded(dtype).whole + 2 * frac
    return arrays.fold([x], lambda a, b: [times(a[0], b[0], frac, bound).settle(dtype)])[0]


def _mean(values: Operands, node: Node) -> Pending:
    mean = statistics.mean(values.real(node.args[0], node.placement), node.attrs["axis"])
    return _linear(mean, lambda x: x.reshape(node.dims))


def _spread(values: Operands, node: Node) -> Share:
    def run(x: Real, axis: Any, ddof: int, keepdims: bool) -> Share:
        return statistics.spread(x, axis, ddof, root=node.op == "std").reshape(node.dims)

    return _function(run)(values, node)


def _softmax(values: Operands, node: Node) -> Share:
    keep = values.share(node.args[1], node.placement) if len(node.args) > 1 else None
    if not node.size:
        return values.share(node.args[0], node.placement)
    run = partial(statistics.softmax, log=node.op == "log_softmax")
    return _function(lambda x, axis: run(x, keep, axis))(values, node)


def _cumsum(values: Operands, node: Node) -> Share:
    axis = node.attrs["axis"]
    return arrays.added(*values.shares(node), lambda x: np.cumsum(x, axis, x.dtype), node.dims)


def _view(values: Operands, node: Node) -> Share | Pending:
    view = partial(OPS[node.op].clear or np.asarray, **node.attrs)
    return _unary_linear(values, node, lambda x: arrays.viewed(x, view))


def _rearrange(values: Operands, node: Node, function: Callable[..., Any] | None = None) -> Share:
    """Run an op's own NumPy function on each array of the shares, with its public indices."""
    row = OPS[node.op]
    function = function or partial(row.clear or np.asarray, **node.attrs)
    indices = {i: values.known(node.args[i]) for i in row.known}
    first, *others = (values.share(x, node.placement) for x in operands(node))

    def run(*given: np.ndarray) -> np.ndarray:
        try:
            return function(*given)
        except IndexError as error:
            raise ArgumentError(f"{node.origin}: `{node.op}` failed: {error}.") from None

    def each(*parts: Var) -> Var:
        args = list(parts)
        for i, known in indices.items():
            args.insert(i, known.on(parts[0].host))
        return args[0].apply(run, node.dims, *args[1:])

    return first.map(each, *others)


def _take(values: Operands, node: Node) -> Share:
    if node.args[1].shape != ():
        return _rearrange(values, node)
    before = (slice(None),) * (node.attrs["axis"] % len(node.args[0].dims))
    return _rearrange(values, node, lambda x, i: x[(*before, int(i))])  # One copy, not two.


def _scatter_add(x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
    return summed(lambda y, more: clear.scatter_add(y, indices, more), x, updates)


def _pick(x: Share, y: Share, dtype: Any, *, largest: bool) -> Share:
    return order.where(order.less(x, y, dtype), *((y, x) if largest else (x, y)))


def _extremum(largest: bool) -> Rule:
    def rule(values: Operands, node: Node) -> Share:
        return _pick(*values.shares(node), node.dtype, largest=largest)

    return rule


def _sign(x: Share, dtype: Any) -> Share:
    below, above = order.less(x, x * 0, dtype), order.less(x * 0, x, dtype)
    return casts.cast(above, bool_, dtype) - casts.cast(below, bool_, dtype)


def _log1p(x: Real) -> Share:
    wider = replace(x.type, whole=x.type.whole + 1)
    return powers.log(Real(x.share.plus(1 << x.type.frac), wider), x.type)


RULES: dict[str, Rule] = {
    "cast": lambda v, node: casts.cast(*v.shares(node), node.args[0].dtype, node.dtype),
    "add": partial(_sum_of_two, sign=1),
    "sub": partial(_sum_of_two, sign=-1),
    "negative": partial(_unary_linear, function=lambda x: -x),
    "mul": _product,
    "matmul": _matmul,
    "div": _divide,
    "less": _comparison(order.less),
    "less_equal": _comparison(order.less, swap=True, flip=True),
    "equal": _comparison(order.equal),
    "not_equal": _comparison(order.equal, flip=True),
    "and": _on_shares(lambda x, y, _: order.both(x, y)),
    "or": _on_shares(lambda x, y, _: x + y + order.both(x, y)),
    "xor": _on_shares(lambda x, y, _: x + y),
    "not": _on_shares(lambda x, _: x.plus(1)),
    "where": _on_shares(lambda bit, x, y, _: order.where(bit, x, y)),
    "minimum": _extremum(largest=False),
    "maximum": _extremum(largest=True),
    "relu": _on_shares(lambda x, t: order.kept(order.is_negative(x, t).plus(1), x)),
    "abs": _on_shares(lambda x, t: x - (order.kept(order.is_negative(x, t), x) << 1)),
    "sign": _on_shares(_sign),
    "floor": _on_shares(casts.floor),
    "ceil": _on_shares(lambda x, dtype: -casts.floor(-x, dtype)),
    "round": _on_shares(casts.round_to_even),
    "reciprocal": _function(lambda x: powers.reciprocal(x, x.type)),
    "sqrt": _function(lambda x: powers.root(x, x.type)),
    "rsqrt": _function(lambda x: powers.root(x, x.type, inverse=True)),
    "exp": _function(lambda x: curves.exp(x, x.type)),
    "expm1": _function(lambda x: curves.exp(x, x.type).plus(-(1 << x.type.frac))),
    "log": _function(lambda x: powers.log(x, x.type)),
    "log2": _function(lambda x: powers.log(x, x.type, base_two=True)),
    "log1p": _function(_log1p),
    "sin": _function(curves.sine),
    "cos": _function(partial(curves.sine, quarter_turns=1)),
    "sigmoid": _function(curves.sigmoid),
    "tanh": _function(curves.tanh),
    "erf": _function(curves.erf),
    "gelu": _function(lambda x, approximate: (curves.gelu_tanh if approximate else curves.gelu)(x)),
    "softplus": _function(curves.softplus),
    "sum": _sum,
    "prod": _along(_prod),
    "mean": _mean,
    "var": _spread,
    "std": _spread,
    "max": _along(partial(order.extreme, largest=True)),
    "min": _along(partial(order.extreme, largest=False)),
    "argmax": _along(partial(order.position, largest=True)),
    "argmin": _along(partial(order.position, largest=False)),
    "all": _along(_all),
    "any": _along(lambda x, dtype: _all(x.plus(1), dtype).plus(1)),
    "cumsum": _cumsum,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "inverse": _function(inverse),
    "reshape": lambda v, node: _unary_linear(v, node, lambda x: x.reshape(node.dims)),
    "broadcast_to": lambda v, node: v.share(node.args[0], node.placement),
    **dict.fromkeys(_VIEWS, _view),
    **dict.fromkeys(("concatenate", "stack", "select"), _rearrange),
    "take": _take,
    "scatter_add": partial(_rearrange, function=_scatter_add),
    "shuffle": _on_shares(lambda x, _, draw: shuffle([x])[0]),
    "sort_by": lambda v, node: sorting.sort_by(*v.shares(node), node.args[1].dtype),
    "aes": _on_shares(lambda key, block, _: aes.encrypt(key, block)),
    "to_bits": _on_shares(
        lambda x, dtype: arrays.rows(bits.decompose(x, dtype.ring), None, None, -1)
    ),
    "from_bits": lambda v, node: bits.compose(
        arrays.rows(*v.shares(node), None, None, -1), Ring(node.dtype.ring)
    ),
}
