"""Local derivatives of the common primitives, as sparse edges.

A rule takes a step and the position of an operand, and gives the edge from that operand to the
step's result, or None if the derivative is zero. Kinks and ties go as in JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triskel.jacobian._blocks import JacobianBlock, Kind, Shape, make_block, negate
from triskel.jacobian._edges import Edge, LinearMap
from triskel.jacobian._once import once
from triskel.jacobian._program import Constants, Equation


@dataclass(frozen=True)
class Site:
    """A step that has been run, with its operands `args` and its result `out`."""

    step: Equation
    args: list[Any]
    out: Any
    constants: Constants
    reciprocals: dict[object, Any]  # Shared by all steps: a division is the dearest operation.

    @property
    def params(self) -> dict[str, Any]:
        return self.step.eqn.params

    def shapes(self, i: int) -> tuple[Shape, Shape]:
        """The shapes of the result and of operand i."""
        return np.shape(self.out), np.shape(self.args[i])

    def factor(self, i: int) -> tuple[Any, Kind]:
        """Operand i, which is a NumPy array just if it is a folded constant, and its kind."""
        slot = self.step.inputs[i]
        known = self.constants.fold(slot)
        kind = Kind.FRACTION if slot in self.constants else Kind.SECRET
        return jnp.asarray(self.args[i]) if known is None else known, kind

    def reciprocal(self, key: object, denominator: Callable[[], Any]) -> Any:
        if key not in self.reciprocals:
            self.reciprocals[key] = 1 / jnp.asarray(denominator())
        return self.reciprocals[key]

    def inverse(self, i: int) -> Any:
        return self.reciprocal(self.step.inputs[i], lambda: self.args[i])

    def diagonal(self, i: int, val: Any, kind: Kind = Kind.SECRET) -> JacobianBlock:
        """The edge of an elementwise step, whose operand i may be broadcast."""
        out_shape, in_shape = self.shapes(i)
        ties = range(len(in_shape))
        return make_block(out_shape, in_shape, ties, val, range(len(out_shape)), kind)

    def moved(self, i: int, ties: list[int | None]) -> JacobianBlock:
        """The edge of a step that only copies operand i, whose axes land at `ties`."""
        return replace(make_block(*self.shapes(i), ties, 1.0), free=True)


EdgeRule = Callable[[Site, int], Edge | None]


def _unary(partial: Callable[[Any, Any], Any]) -> EdgeRule:
    """A rule from the derivative, as a function of the operand x and the result y."""
    return lambda site, i: site.diagonal(i, partial(jnp.asarray(site.args[0]), site.out))


def _elementwise_by_jax(site: Site, i: int) -> Edge:
    """Each result depends on one element, so a tangent of ones gives the whole diagonal."""
    x = jnp.asarray(site.args[i])

    def of_operand(x: Any) -> Any:
        return site.step.run(*site.args[:i], x, *site.args[i + 1 :])[0]

    return site.diagonal(i, jax.jvp(of_operand, (x,), (jnp.ones_like(x),))[1])


def _div(site: Site, i: int) -> Edge:
    if i == 1:
        return negate(site.diagonal(i, site.out * site.inverse(1)))
    divisor, kind = site.factor(1)
    if isinstance(divisor, np.ndarray):
        with np.errstate(divide="ignore"):
            return site.diagonal(i, 1 / divisor.astype(np.float64))
    return site.diagonal(i, site.inverse(1), kind)


def _integer_pow(site: Site, i: int) -> Edge | None:
    x, power = jnp.asarray(site.args[0]), site.params["y"]
    if power in (0, 1):
        return site.diagonal(i, 1.0) if power else None
    if power == -1:
        return negate(site.diagonal(i, site.out * site.out))
    return site.diagonal(i, power * (x if power == 2 else x ** (power - 1)))


def _atan2(site: Site, i: int) -> Edge:
    y, x = site.args
    scale = site.reciprocal(site.step.inputs, lambda: x * x + y * y)
    return negate(site.diagonal(i, scale * y)) if i else site.diagonal(i, scale * x)


def _select_n(site: Site, i: int) -> Edge:
    which, kind = site.factor(0)
    chosen = (which if i == 2 else ~which) if which.dtype == bool else which == i - 1
    return site.diagonal(i, chosen, Kind.SECRET if kind is Kind.SECRET else Kind.INTEGER)


def _surviving_axes(rank: int, dropped: tuple[int, ...]) -> list[int | None]:
    kept = iter(range(rank))
    return [None if axis in dropped else next(kept) for axis in range(rank)]


def _reduce_sum(site: Site, i: int) -> Edge:
    ties = _surviving_axes(np.ndim(site.args[0]), site.params["axes"])
    return make_block(*site.shapes(i), ties, 1.0)


def _reduce_extreme(site: Site, i: int) -> Edge:
    x, axes = jnp.asarray(site.args[0]), tuple(site.params["axes"])
    hits = (x == jnp.expand_dims(site.out, axes)).astype(x.dtype)
    ties = _surviving_axes(x.ndim, axes)
    labels = [np.ndim(site.out) + j if tie is None else tie for j, tie in enumerate(ties)]
    return make_block(*site.shapes(i), ties, hits / hits.sum(axes, keepdims=True), labels)


def _dot_general(site: Site, i: int) -> Edge:
    """The derivative by one operand is the other, with deltas along the first one's own axes."""
    contracted, batch = site.params["dimension_numbers"]
    # The result's axes are the batch, then the left operand's other axes, then the right's.
    following = iter(range(len(batch[0]), np.ndim(site.out)))
    lands: list[list[int | None]] = [[], []]
    for side in (0, 1):
        for axis in range(np.ndim(site.args[side])):
            if axis in batch[side]:
                lands[side].append(list(batch[side]).index(axis))
            else:
                lands[side].append(None if axis in contracted[side] else next(following))
    partner = dict(zip(contracted[1 - i], contracted[i], strict=True))
    labels = [
        np.ndim(site.out) + partner[axis] if label is None else label
        for axis, label in enumerate(lands[1 - i])
    ]
    other, kind = site.factor(1 - i)
    return make_block(*site.shapes(i), lands[i], other, labels, kind)


def _copy(site: Site, i: int) -> Edge:
    return site.moved(i, list(range(np.ndim(site.args[i]))))


def _transpose(site: Site, i: int) -> Edge:
    return site.moved(i, np.argsort(site.params["permutation"]).tolist())


def _reshape(site: Site, i: int) -> Edge:
    """A reshape that adds or drops axes of length 1 is a product of deltas; others are not."""
    out_shape, in_shape = site.shapes(i)
    long_axes = [axis for axis, n in enumerate(out_shape) if n != 1]
    same = [out_shape[axis] for axis in long_axes] == [n for n in in_shape if n != 1]
    if not same or (site.step.name == "reshape" and site.params["dimensions"] is not None):
        return _rearrange(site, i)
    targets = iter(long_axes)
    return site.moved(i, [None if n == 1 else next(targets) for n in in_shape])


def _rearrange(site: Site, i: int) -> Edge:
    """A step that picks or reorders the elements of its one operand is its own derivative."""
    x = jnp.asarray(site.args[0])

    def push(tangent: Any) -> Any:
        return site.step.run(tangent)[0]

    def pull(cotangent: Any) -> Any:
        like = jax.ShapeDtypeStruct(x.shape, cotangent.dtype)
        return jax.linear_transpose(push, like)(cotangent)[0]

    return (LinearMap(*site.shapes(i), Kind.INTEGER, 0, push, pull),)


def _join(site: Site, i: int) -> Edge:
    """The edge from one part of a `concatenate` or a `stack`."""
    out_shape, in_shape = site.shapes(i)
    if site.step.name == "stack":
        axis, start, length = site.params["axis"], i, 1
    else:
        axis = site.params["dimension"]
        start, length = sum(np.shape(x)[axis] for x in site.args[:i]), in_shape[axis]
    part = (*out_shape[:axis], length, *out_shape[axis + 1 :])
    padding = [(0, 0, 0)] * len(out_shape)
    padding[axis] = (start, out_shape[axis] - start - length, 0)

    def push(tangent: Any) -> Any:
        return lax.pad(tangent.reshape(part), np.zeros((), tangent.dtype), padding)

    def pull(cotangent: Any) -> Any:
        return lax.slice_in_dim(cotangent, start, start + length, axis=axis).reshape(in_shape)

    return (LinearMap(out_shape, in_shape, Kind.INTEGER, 0, push, pull),)


# Steps whose derivative is zero, so that what comes before them is never differentiated.
FLAT = {"stop_gradient", "sign", "floor", "ceil", "round"}

_ELEMENTWISE = (
    *("max", "min", "pow", "rem", "erf", "erfc", "tan"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
)

_BY_ELEMENT: dict[str, EdgeRule] = {
    "add": lambda site, i: site.diagonal(i, 1.0),
    "add_any": lambda site, i: site.diagonal(i, 1.0),
    "sub": lambda site, i: site.diagonal(i, -1.0 if i else 1.0),
    "neg": lambda site, i: site.diagonal(i, -1.0),
    "mul": lambda site, i: site.diagonal(i, *site.factor(1 - i)),
    "div": _div,
    "integer_pow": _integer_pow,
    "square": _unary(lambda x, y: 2 * x),
    "sqrt": _unary(lambda x, y: 0.5 / y),
    "abs": _unary(lambda x, y: jnp.where(x >= 0, jnp.ones_like(x), -1)),
    "exp": _unary(lambda x, y: y),
    "log": lambda site, i: site.diagonal(i, site.inverse(0)),
    "log1p": _unary(lambda x, y: 1 / (1 + x)),
    "logistic": _unary(lambda x, y: y * (1 - y)),
    "sin": _unary(lambda x, y: once(jnp.cos(x))),
    "cos": lambda site, i: negate(site.diagonal(i, once(jnp.sin(site.args[0])))),
    "sinh": _unary(lambda x, y: jnp.cosh(x)),
    "cosh": _unary(lambda x, y: jnp.sinh(x)),
    "tanh": _unary(lambda x, y: (1 + y) * (1 - y)),
    "atan2": _atan2,
    **dict.fromkeys(_ELEMENTWISE, _elementwise_by_jax),
    "select_n": _select_n,
}
#: The steps that take each element of their operands to one of their result.
ONE_FOR_ONE = {*_BY_ELEMENT, "convert_element_type", "copy", "lt", "le", "gt", "ge", "eq", "ne"}

_RULES: dict[str, EdgeRule] = {
    **_BY_ELEMENT,
    "reduce_sum": _reduce_sum,
    "reduce_max": _reduce_extreme,
    "reduce_min": _reduce_extreme,
    "dot_general": _dot_general,
    **dict.fromkeys(("convert_element_type", "copy", "device_put"), _copy),
    "transpose": _transpose,
    "broadcast_in_dim": lambda site, i: site.moved(i, list(site.params["broadcast_dimensions"])),
    "reshape": _reshape,
    "squeeze": _reshape,
    "slice": _rearrange,
    "rev": _rearrange,
    "concatenate": _join,
    "stack": _join,
}


def rule_for(step: Equation) -> EdgeRule | None:
    """The step's rule, or None if it is left to JAX's own derivative."""
    rule = _RULES.get(step.name)
    # The edges from a repeated part could be added only by writing them out.
    repeats = rule is _join and len(set(step.inputs)) < len(step.inputs)
    return None if repeats or len(step.outputs) != 1 else rule
