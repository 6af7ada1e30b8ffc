"""Activations, dropout and addition.

An activation's scale has no closed form for every `mult`. Its limits do: near 0, gelu and silu are
x/2, and for large `mult` they are ReLU. The factors interpolate between the two, with the curves
fitted in Blake et al., "u-muP: The Unit-Scaled Maximal Update Parametrization" (2024).
"""

import math
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from triskel.scaling import _checks as check
from triskel.scaling._constraints import apply_constraint
from triskel.scaling._scale import (
    inverse_power,
    logarithmic_interpolation,
    rescale,
    scale_bwd,
    scale_fwd,
    scaled_op,
    times,
    widen,
)

# The reciprocals of the standard deviations of relu(x), and of its gradient, for unit normals.
_RELU_OUTPUT = math.sqrt(2 / (1 - 1 / math.pi))
_RELU_GRAD = math.sqrt(2)


def sharpness(mult: float, midpoint: float) -> float:
    """mult² / (mult² + midpoint²): how far an op is from its flat limit towards its sharp one."""
    return (mult / math.hypot(mult, midpoint)) ** 2


def gate_scales(mult: float, grad_midpoint: float) -> tuple[float, float]:
    """The ideal output and gradient factors of gelu (`grad_midpoint` 1/2) or silu (1)."""
    return (
        logarithmic_interpolation(sharpness(mult, 0.5), 2, _RELU_OUTPUT),
        logarithmic_interpolation(sharpness(mult, grad_midpoint), 2, _RELU_GRAD),
    )


def softmax_scales(mult: float, length: int) -> tuple[float, float]:
    """The ideal output and gradient factors of a softmax, between uniform and one-hot."""
    alpha, n = sharpness(mult, 2), max(length, 1)
    return (
        logarithmic_interpolation(alpha, n, math.sqrt(n)),
        logarithmic_interpolation(alpha, n / mult, math.sqrt(n / mult)),
    )


def scale_elementwise(
    f: Callable[..., jax.Array],
    output_scale: float,
    grad_input_scale: float,
    constraint: str | None = "to_output_scale",
) -> Callable[..., jax.Array]:
    """A unit-scaled version of `f`. Arguments after the first go to `f` untouched."""
    check.function("f", f)
    fwd, bwd = apply_constraint(
        constraint,
        check.positive("output_scale", output_scale),
        check.positive("grad_input_scale", grad_input_scale),
    )

    def scaled(input: ArrayLike, *args: Any, **kwargs: Any) -> jax.Array:
        return scale_fwd(f(scale_bwd(input, bwd), *args, **kwargs), fwd)

    return scaled


def _gelu(x: jax.Array, *, mult: float, tanh: bool) -> jax.Array:
    return rescale(jax.nn.gelu(rescale(x, mult, mult), approximate=tanh), 1 / mult, 1 / mult)


def gelu(
    input: ArrayLike,
    mult: float = 1.0,
    constraint: str | None = "to_output_scale",
    approximate: str = "none",
) -> jax.Array:
    """Unit-scaled gelu(mult * input) / mult. `approximate` is "none" or "tanh"."""
    mult = check.positive("mult", mult)
    check.choice("approximate", approximate, ["none", "tanh"])
    scales = apply_constraint(constraint, *gate_scales(mult, 0.5))
    operands = [check.floats("input", input)]
    return scaled_op("gelu", _gelu, operands, scales, mult=mult, tanh=approximate == "tanh")


def _silu(x: jax.Array, *, mult: float) -> jax.Array:
    return x * jax.nn.sigmoid(rescale(x, mult, mult))


def silu(
    input: ArrayLike, mult: float = 1.0, constraint: str | None = "to_output_scale"
) -> jax.Array:
    """Unit-scaled input * sigmoid(mult * input)."""
    mult = check.positive("mult", mult)
    scales = apply_constraint(constraint, *gate_scales(mult, 1))
    return scaled_op("silu", _silu, [check.floats("input", input)], scales, mult=mult)


def _silu_glu(x: jax.Array, gate: jax.Array, *, mult: float) -> jax.Array:
    return x * _silu(gate, mult=mult)


def silu_glu(input: ArrayLike, gate: ArrayLike, mult: float = 1.0) -> jax.Array:
    """Unit-scaled input * gate * sigmoid(mult * gate), the gated unit of SwiGLU."""
    mult = check.positive("mult", mult)
    input, gate = check.floats("input", input), check.floats("gate", gate)
    check.broadcast("the shapes of input and gate", input.shape, gate.shape)
    _, scale = gate_scales(mult, 1)
    return scaled_op("silu_glu", _silu_glu, [input, gate], [scale] * 3, mult=mult)


def _softmax(x: jax.Array, *, axis: int, mult: float) -> jax.Array:
    return jax.nn.softmax(rescale(x, mult, mult), axis)


def softmax(
    input: ArrayLike,
    dim: int,
    dtype: DTypeLike | None = None,
    constraint: str | None = "to_output_scale",
    mult: float = 1.0,
) -> jax.Array:
    """Unit-scaled softmax(mult * input) along `dim`, after a cast to `dtype`.

    The results are about 1 each, so they do not sum to 1.
    """
    x, mult = check.floats("input", input, min_rank=1), check.positive("mult", mult)
    dim = check.integer("dim", dim, -x.ndim, x.ndim - 1)
    if dtype is not None:
        x = x.astype(check.float_dtype("dtype", dtype))
    scales = apply_constraint(constraint, *softmax_scales(mult, x.shape[dim]))
    # Before its factor a probability is about 1/n, which a narrow float may not hold.
    return scaled_op("softmax", _softmax, [widen(x)], scales, axis=dim, mult=mult).astype(x.dtype)


def plain_dropout(x: jax.Array, key: jax.Array | None, *, p: float) -> jax.Array:
    """Zero each element with probability `p` and divide the rest by 1 - p; with no key, `x`."""
    if key is None:
        return x
    return jnp.where(
        jax.random.bernoulli(key, 1 - p, x.shape), times(x, inverse_power(1 - p, 1)), 0
    )


def dropout(
    input: ArrayLike, p: float = 0.5, training: bool = True, *, key: jax.Array | None = None
) -> jax.Array:
    """Unit-scaled dropout, which keeps the elements `jax.random.bernoulli(key, 1 - p, shape)`.

    The factor sqrt(1 - p) applies outside training too, so the mean is the same in both.
    """
    p = check.number("p", p, 0, 1)
    drops = p and check.flag("training", training)
    key = check.random_key("key", key, "dropout in training") if drops else None
    operands = [check.floats("input", input), key]
    return scaled_op("dropout", plain_dropout, operands, [math.sqrt(1 - p)] * 2, p=p)


def add(
    input: ArrayLike, other: ArrayLike, constraint: str | None = "to_output_scale"
) -> jax.Array:
    """Unit-scaled input + other, with broadcasting. Adding a Python number scales nothing."""
    a, b = check.floats("input", input), check.floats("other", other)
    size = math.prod(check.broadcast("the shapes of input and other", a.shape, b.shape))
    # One element shifts the other operand, and adds nothing to its variance.
    output_scale = 1.0 if 1 in (a.size, b.size) else math.sqrt(0.5)
    grad_scales = [inverse_power(size // max(x.size, 1)) for x in (a, b)]
    scales = apply_constraint(constraint, output_scale, *grad_scales)
    if isinstance(input, numbers.Number) or isinstance(other, numbers.Number):
        scales = (1.0,)
    return scaled_op("add", jnp.add, [a, b], scales)
