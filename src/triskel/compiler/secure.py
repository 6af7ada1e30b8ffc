"""How each op runs on shares. A new op on secrets is one row of `RULES`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from triskel.compiler import linear, stacks
from triskel.compiler.operands import Operands, ShareRule, compact
from triskel.compiler.ranges import MOST_FRAC
from triskel.dtypes import Fixed, bool_
from triskel.errors import ArgumentError, DTypeError
from triskel.fixedmath import arrays, casts, curves, order, powers, softmax, sorting, statistics
from triskel.fixedmath.formats import Public, Real, Untruncated, Watch, ring_for, times
from triskel.fixedmath.inverse import inverse
from triskel.graph import clear
from triskel.graph.evaluate import bound_in_units
from triskel.graph.node import Node
from triskel.graph.ops import CURVES, OPS, VIEWS, names, operands
from triskel.kernels.words import summed
from triskel.plan.ops import Call
from triskel.plan.steps import BIT, Ring, Step
from triskel.protocols import aes, bits
from triskel.protocols.multiply import product
from triskel.protocols.rotation import rotated
from triskel.protocols.shares import Share, reshare
from triskel.protocols.shuffle import Permutation, place, shuffle

#: Non-linear functions of coarser types are worked out with this many fraction bits.
_LEAST_FRAC = 6


def _function(run: Callable[..., Share]) -> ShareRule:
    """A non-linear function of `Real`s, which gets the node's attributes too."""

    def rule(values: Operands, node: Node) -> Share:
        given = [arg for arg in operands(node) if not (arg.public and node.op == "div")]
        if "into" in node.attrs:
            x = values.real(node.args[0], node.placement)
            return run(x, **{**node.attrs, "into": values.fixed(node)})
        out = values.fixed(node, *given)
        if out.frac > MOST_FRAC:
            raise DTypeError(
                f"This op takes at most {MOST_FRAC} fraction bits. Cast to a type with fewer."
            )
        shares = [values.share(arg, node.placement) for arg in given]
        watch = values.guards.watch(node) if values.guards else None
        if out.frac >= _LEAST_FRAC:
            result = run(*(Real(x, out, watch) for x in shares), **node.attrs)
        else:
            result = _in_finer_type(partial(run, **node.attrs), shares, out, watch)
        for bit in watch.undefined if watch else ():
            values.undefined(node, bit)
        return result

    return rule


def _in_finer_type(
    run: Callable[..., Share], shares: list[Share], out: Fixed, watch: Watch | None
) -> Share:
    ring = ring_for(out.whole + 2 * _LEAST_FRAC + 1)
    finer = replace(out, ring=ring.bits, frac=_LEAST_FRAC)
    if watch:
        guard = watch.guard
        watch = replace(watch, guard=lambda x: guard(casts.cast(x, finer, out)))
    args = [Real(casts.cast(x, out, finer), finer, watch) for x in shares]
    return casts.cast(run(*args), finer, out)


def _is_zero(x: np.ndarray) -> np.ndarray:
    """Before NumPy 2.2 a ufunc has no module and no qualified name, which a plan's hash needs."""
    return np.logical_not(x)


def _divide(values: Operands, node: Node) -> Share | Untruncated:
    x, y = node.args
    if y.public:
        zero = values.public(compact(y)).map(Call(_is_zero))
        values.undefined(node, zero.shared(values.trio(node.placement), BIT))
        return linear.scaled(values, node, x, y, Step.__mul__, 1)
    if x.public:
        known = values.held(values.public(compact(x)), node, over=True)
        return _function(partial(_public_over, known))(values, node)

    def run(top: Real, bottom: Real) -> Share:
        key = "divisor", y, node.placement, bottom.type, bottom.spare
        divide, first = values.once(key, lambda: (powers.divider(bottom), bottom.watch))
        if bottom.watch:
            bottom.watch.undefined[:] = first.undefined
        return divide(top)

    return _function(run)(values, node)


def _public_over(x: Public, y: Real) -> Share:
    if x.value is not None and x.value.size and (x.value == x.value.flat[0]).all():
        return powers.reciprocal(y, y.type, float(x.value.flat[0]))
    return powers.public_over(x, y)


def _threshold(values: Operands, node: Node, side: int) -> Share:
    """A comparison's operand. A public one is held near the range."""
    arg = node.args[side]
    if not arg.public or not isinstance(dtype := arg.dtype, Fixed):
        return values.share(arg, node.placement)
    whole = values.fixed(node.args[1 - side]).whole
    limit = 2.0 ** (whole + dtype.frac if dtype.checked else dtype.ring - 2)
    units = values.public(compact(arg)).map(Call(bound_in_units, node, side))
    units = units.map(Call(np.clip, a_min=-limit, a_max=limit))
    return units.shared(values.trio(node.placement), Ring(dtype.ring))


def _rotating(run: Callable[..., Share]) -> Callable[..., Share]:
    """An elementwise function of shares and a dtype, which spreads large ones over all links."""
    return lambda *args: rotated(lambda *shares: [run(*shares, args[-1])], *args[:-1])[0]


def _each(run: Callable[..., Share]) -> ShareRule:
    return _on_shares(_rotating(run))


def _comparison(
    compare: Callable[..., Share], *, swap: bool = False, flip: bool = False
) -> ShareRule:
    def rule(values: Operands, node: Node) -> Share:
        sides = (1, 0) if swap else (0, 1)

        def run() -> Share:
            dtype = values.type(*(arg for arg in node.args if not arg.public))
            shares = [_threshold(values, node, side) for side in sides]
            return _rotating(compare)(*shares, dtype)

        # x < y and x >= y are one comparison, and so are x == y and x != y.
        key = compare, *(node.args[side] for side in sides), node.placement
        return values.once(key, run).plus(flip)

    return rule


def _on_shares(run: Callable[..., Share]) -> ShareRule:
    """A function of the arguments as shares, the operands' dtype, and the attributes."""

    def rule(values: Operands, node: Node) -> Share:
        return run(*values.shares(node), values.type(*operands(node)), **node.attrs)

    return rule


def _along(run: Callable[..., Share]) -> ShareRule:
    """A reduction along the first axis."""

    def rule(values: Operands, node: Node) -> Share:
        x = arrays.leading(values.first(node), node.attrs["axis"])
        return run(x, values.type(node.args[0])).reshape(node.dims)

    return rule


def _all(x: Share, _: Any) -> Share:
    if not x.shape[0]:
        return Share.filled(x.trio, x.ring, x.shape[1:], 1)
    return arrays.fold([x], lambda a, b: [order.both(*a, *b)])[0]


def _prod(values: Operands, node: Node) -> Share | Untruncated:
    frac = node.dtype.fractional_precision or 0

    def pair(x: Share, y: Share) -> Share:
        if not isinstance(node.dtype, Fixed):
            return reshare(product(x, y))
        out, _ = values.goal(node)
        return times(x, y, frac, out.whole + 2 * frac).truncate(out)

    def run(x: Share, _: Any) -> Share:
        if not x.shape[0]:
            return Share.filled(x.trio, x.ring, x.shape[1:], 1 << frac)
        return arrays.fold([x], lambda a, b: [pair(*a, *b)])[0]

    return _along(run)(values, node)


def _too_few(values: Operands, node: Node) -> None:
    """Warn of a mean or a variance that has too few values. Its shape alone tells."""
    if node.size:
        values.undefined(node, Share.filled(values.trio(node.placement), BIT, (), 1))


def _cast(values: Operands, node: Node) -> Share:
    x = values.first(node)
    if values.guards:
        values.guards.cast(node, x)
    return casts.cast(x, values.type(node.args[0]), values.type(node))


def _where(values: Operands, node: Node) -> Share:
    if values.guards:
        values.guards.choose(node, lambda condition: values.share(condition, node.placement))
    return rotated(lambda *shares: [order.where(*shares)], *values.shares(node))[0]


def _mean(values: Operands, node: Node) -> Untruncated:
    _too_few(values, node)
    mean = statistics.mean(values.real(node.args[0], node.placement), node.attrs["axis"])
    return linear.mapped(mean, lambda x: x.reshape(node.dims))


def _spread(values: Operands, node: Node) -> Share | Untruncated:
    def run(x: Real, axis: Any, ddof: int, keepdims: bool) -> Share:
        return statistics.spread(x, axis, ddof, root=node.op == "std").reshape(node.dims)

    _too_few(values, node)
    return _function(run)(values, node)


def _softmax(values: Operands, node: Node) -> Share | Untruncated:
    keep = values.share(node.args[1], node.placement) if len(node.args) > 1 else None
    if not node.size:
        return Share.filled(values.trio(node.placement), Ring(node.dtype.ring), node.dims, 0)

    def run(x: Real, axis: Any, into: Fixed | None = None) -> Share:
        if node.op == "log_softmax":
            return softmax.log_softmax(x, keep, axis)
        return softmax.softmax(x, keep, axis, into or x.type)

    return _function(run)(values, node)


def _gelu(x: Real, approximate: bool, into: Fixed | None = None) -> Share:
    return (curves.gelu_tanh if approximate else curves.gelu)(x, into)


def _view(values: Operands, node: Node) -> Share | Untruncated:
    view = partial(OPS[node.op].clear or np.asarray, **node.attrs)
    return linear.unary(values, node, lambda x: arrays.viewed(x, view))


def _join(values: Operands, node: Node) -> Share:
    """`concatenate`, or `stack`, which gives each operand that axis first."""
    axis = node.attrs["axis"] % len(node.dims)
    pieces = values.shares(node)
    if node.op == "stack":
        pieces = [x.reshape((*node.dims[:axis], 1, *node.dims[axis + 1 :])) for x in pieces]
    return arrays.joined(pieces, axis)


def _rearrange(values: Operands, node: Node) -> Share:
    """Run an op's own NumPy function on each array of the shares, with its public indices."""
    indices = {i: values.public(node.args[i]) for i in OPS[node.op].known}
    first, *others = (values.share(x, node.placement) for x in operands(node))

    def each(*arrays: Step) -> Step:
        args = list(arrays)
        for i, public in indices.items():
            args.insert(i, public.on(arrays[0].host))
        return args[0].apply(Call(_rearranged, node), node.dims, *args[1:])

    return first.map(each, *others)


def _rearranged(node: Node, *args: Any) -> np.ndarray:
    try:
        if node.op == "scatter_add":
            return summed(lambda x, more: clear.scatter_add(x, args[1], more), args[0], args[2])
        if node.op == "take" and not args[1].shape:  # One copy, not two.
            return args[0][(*[slice(None)] * (node.attrs["axis"] % args[0].ndim), int(args[1]))]
        return partial(OPS[node.op].clear or np.asarray, **node.attrs)(*args)
    except IndexError as error:
        raise ArgumentError(f"{node.origin}: `{node.op}` failed: {error}.") from None


def _sort_by(values: Operands, node: Node) -> Share:
    x, by, bits = values.first(node), node.args[1:], node.attrs["bits"]
    bits = bits or (None,) * len(by)
    if x.shape[-1] < 2 or not node.size or set(bits) == {0}:
        return x

    def find() -> Permutation:
        shares = [values.share(key, node.placement).broadcast(key.dims) for key in by]
        return sorting.sorting(list(map(sorting.Key, shares, map(values.type, by), bits)))

    permutation = values.once(("sort", by, bits, node.placement), find)
    return place(x.broadcast(node.dims), permutation, undo=node.attrs["undo"])


def _sign(x: Share, dtype: Any) -> Share:
    below, above = order.less(x, x * 0, dtype), order.less(x * 0, x, dtype)
    return casts.cast(above, bool_, dtype) - casts.cast(below, bool_, dtype)


def _log1p(x: Real) -> Share:
    wider = replace(x.type, whole=x.type.whole + 1)
    return powers.log(Real(x.share.plus(1 << x.type.frac), wider, x.watch), x.type)


RULES: dict[str, ShareRule] = {
    # A function that `fixedmath/curves.py` defines under its op's name needs no row of its own.
    **{op: _function(getattr(curves, op)) for op in CURVES if hasattr(curves, op)},
    "cast": _cast,
    "add": partial(linear.sum_of_two, sign=1),
    "sub": partial(linear.sum_of_two, sign=-1),
    "negative": partial(linear.unary, function=lambda x: -x),
    "mul": linear.multiply,
    "matmul": linear.matmul,
    "div": _divide,
    "less": _comparison(order.less),
    "less_equal": _comparison(order.less, swap=True, flip=True),
    "equal": _comparison(order.equal),
    "not_equal": _comparison(order.equal, flip=True),
    "and": _on_shares(lambda x, y, _: order.both(x, y)),
    "or": _on_shares(lambda x, y, _: x + y + order.both(x, y)),
    "xor": _on_shares(lambda x, y, _: x + y),
    "not": _on_shares(lambda x, _: x.plus(1)),
    "where": _where,
    "minimum": _each(lambda x, y, t: order.where(order.less(x, y, t), x, y)),
    "maximum": _each(lambda x, y, t: order.where(order.less(x, y, t), y, x)),
    "relu": _each(lambda x, t: order.kept(order.is_negative(x, t).plus(1), x)),
    "abs": _each(lambda x, t: x - (order.kept(order.is_negative(x, t), x) << 1)),
    "sign": _each(_sign),
    "floor": _each(casts.floor),
    "ceil": _each(lambda x, dtype: -casts.floor(-x, dtype)),
    "round": _each(casts.round_to_even),
    "reciprocal": _function(lambda x: powers.reciprocal(x, x.type)),
    "sqrt": _function(lambda x: powers.root(x, x.type)),
    "rsqrt": _function(lambda x: powers.root(x, x.type, inverse=True)),
    "exp": _function(lambda x: curves.exp(x, x.type)),
    "log": _function(lambda x: powers.log(x, x.type)),
    "log2": _function(lambda x: powers.log(x, x.type, base_two=True)),
    "log1p": _function(_log1p),
    "sin": _function(curves.sine),
    "cos": _function(partial(curves.sine, quarter_turns=1)),
    "gelu": _function(_gelu),
    "sum": linear.sum_along,
    "total": stacks.add_up,
    "prod": _prod,
    "mean": _mean,
    "var": _spread,
    "std": _spread,
    "max": _along(partial(order.extreme, largest=True)),
    "min": _along(partial(order.extreme, largest=False)),
    "argmax": _along(partial(order.position, largest=True)),
    "argmin": _along(partial(order.position, largest=False)),
    "all": _along(_all),
    "any": _along(lambda x, dtype: _all(x.plus(1), dtype).plus(1)),
    "cumsum": _on_shares(lambda x, _, axis: arrays.cumsum(x, axis)),
    "softmax": _softmax,
    "log_softmax": _softmax,
    "inverse": _function(inverse),
    "reshape": lambda v, node: linear.unary(v, node, lambda x: x.reshape(node.dims)),
    "broadcast_to": lambda v, node: v.share(node.args[0], node.placement),
    **dict.fromkeys(VIEWS, _view),
    **dict.fromkeys(("concatenate", "stack"), _join),
    "scatter_add": _rearrange,
    "shuffle": _on_shares(lambda x, _, draw: shuffle(x)),
    "sort_by": _sort_by,
    "aes": _on_shares(lambda key, block, _: aes.encrypt(key, block)),
    "to_bits": _on_shares(
        lambda x, dtype: arrays.rows(bits.decompose(x, dtype.ring), None, None, -1)
    ),
    "from_bits": lambda v, node: bits.compose(
        arrays.rows(v.first(node), None, None, -1), Ring(node.dtype.ring)
    ),
}
# Any other move is its own NumPy function, on each share.
RULES |= dict.fromkeys(names(lambda row: row.moves) - RULES.keys(), _rearrange)
