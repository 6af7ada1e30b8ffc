"""Normalisation. Outputs have unit scale already; only the parameters' gradients need factors."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._scale import inverse_power, scaled_op, widen


def normalized_axes(normalized_shape: int | Sequence[int]) -> tuple[int, ...]:
    """`normalized_shape` as a tuple of sizes."""
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    if not sizes:
        raise ArgumentError("normalized_shape must hold at least one size")
    return tuple(check.integer("normalized_shape", size) for size in sizes)


def _plain_norm(
    x: jax.Array,
    weight: jax.Array | None,
    bias: jax.Array | None,
    *,
    rank: int,
    centre: bool,
    eps: float,
) -> jax.Array:
    axes, y = tuple(range(-rank, 0)), widen(x)
    if centre:
        y = y - y.mean(axes, keepdims=True)
    y = (y * jax.lax.rsqrt(jnp.square(y).mean(axes, keepdims=True) + eps)).astype(x.dtype)
    if weight is not None:
        y = y * jnp.broadcast_to(weight, y.shape)
    return y if bias is None else y + jnp.broadcast_to(bias, y.shape)


def _norm(
    name: str,
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None,
    bias: ArrayLike | None,
    eps: float,
) -> jax.Array:
    x, shape = check.floats("input", input), normalized_axes(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ArgumentError(f"normalized_shape {shape} must be the end of input's shape {x.shape}")
    grad_scale = inverse_power(math.prod(x.shape[: -len(shape)]))
    return scaled_op(
        name,
        _plain_norm,
        [x, check.shaped("weight", weight, shape), check.shaped("bias", bias, shape)],
        (1.0, 1.0, grad_scale, grad_scale),
        rank=len(shape),
        centre=name == "layer_norm",
        eps=check.number("eps", eps, 0),
    )


def layer_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> jax.Array:
    """(input - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""
    return _norm("layer_norm", input, normalized_shape, weight, bias, eps)


def rms_norm(
    input: ArrayLike,
    normalized_shape: int | Sequence[int],
    weight: ArrayLike | None = None,
    eps: float = 1e-5,
) -> jax.Array:
    """input / sqrt(mean(input²) + eps) * weight, over the last axes."""
    return _norm("rms_norm", input, normalized_shape, weight, None, eps)
