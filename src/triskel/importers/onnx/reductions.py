"""Ops that work along axes: sums, extremes, softmax and normalisation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.importers.onnx.shapes import flatten
from triskel.importers.onnx.table import Array, channels, integers, library, op, real


def _extreme(name: str, for_truths: str) -> Callable[..., Array]:
    return lambda x, **how: getattr(x, for_truths if x.dtype == bool else name)(**how)


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "L1": lambda x, **how: abs(x).sum(**how),
    "L2": lambda x, **how: jnp.sqrt(real(x * x).sum(**how)),
    "LogSum": lambda x, **how: jnp.log(real(x).sum(**how)),
    "LogSumExp": lambda x, **how: jax.nn.logsumexp(real(x), **how),
    "Max": _extreme("max", "any"),
    "Mean": lambda x, **how: real(x).mean(**how),
    "Min": _extreme("min", "all"),
    "Prod": lambda x, **how: x.prod(**how),
    "Sum": lambda x, **how: x.sum(**how),
    "SumSquare": lambda x, **how: (x * x).sum(**how),
}


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    def run(x: Array, axes: Array = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
        axis = tuple(integers(axes)) or (() if noop_with_empty_axes else None)
        return function(x, axis=axis, keepdims=bool(keepdims)).astype(x.dtype)

    return run


def _position(name: str) -> Callable[..., Array]:
    def run(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        xp = library(x)
        searched = xp.flip(x, axis) if select_last_index else x
        found = getattr(xp, name)(searched, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return run


def _along_an_axis(function: Callable[..., Array]) -> Callable[..., Array]:
    def run(x: Array, *, axis: int | None = None, opset: int) -> Array:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        axis = 1 if axis is None else axis
        if axis in (-1, x.ndim - 1):
            return function(x, -1)
        return function(flatten(x, axis=axis), -1).reshape(x.shape)

    return run


for _name, _function in _REDUCTIONS.items():
    op(f"Reduce{_name}")(_reduction(_function))
op("ArgMax")(_position("argmax"))
op("ArgMin")(_position("argmin"))
op("Softmax")(_along_an_axis(jax.nn.softmax))
op("LogSoftmax")(_along_an_axis(jax.nn.log_softmax))
op("GlobalAveragePool")(lambda x: x.mean(tuple(range(2, x.ndim)), keepdims=True))
op("GlobalMaxPool")(lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True))


@op("Hardmax")
@_along_an_axis
def _hardmax(x: Array, axis: int) -> Array:
    hot = jnp.argmax(x, axis)[..., None] == np.arange(x.shape[axis])
    return real(jnp.moveaxis(hot, -1, axis))


@op("CumSum")
def _cumulative_sum(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Array:
    (axis,), xp = integers(axis), library(x)
    total = xp.flip(xp.flip(x, axis).cumsum(axis), axis) if reverse else x.cumsum(axis)
    return total - x if exclusive else total


@op("TopK", gives=2)
def _top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    sign = 1 if largest else -1
    values, indices = jax.lax.top_k(jnp.moveaxis(sign * x, axis, -1), integers(k)[0])
    return jnp.moveaxis(sign * values, -1, axis), jnp.moveaxis(indices, -1, axis).astype(np.int64)


def _standardized(x: Array, axes: range, epsilon: float) -> tuple[Array, Array, Array]:
    """x with mean 0 and variance 1 along the axes, its mean, and 1 over its deviation."""
    mean = x.mean(tuple(axes), keepdims=True)
    centred = x - mean
    inverse = jax.lax.rsqrt((centred * centred).mean(tuple(axes), keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


@op("LayerNormalization", gives=3)
def _layer_norm(
    x: Array,
    scale: Array,
    bias: Array = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    y, mean, inverse = _standardized(x, range(axis % x.ndim, x.ndim), epsilon)
    return y * scale if bias is None else y * scale + bias, mean, inverse


@op("RMSNormalization")
def _rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x * jax.lax.rsqrt((x * x).mean(axes, keepdims=True) + epsilon) * scale


@op("GroupNormalization")
def _group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    y = _standardized(x.reshape(len(x), num_groups, -1), range(2, 3), epsilon)[0]
    y = y.reshape(len(x), len(scale), -1)  # Opset 18 has a scale for each group, not each channel.
    return (y * scale[:, None] + bias[:, None]).reshape(x.shape)


@op("InstanceNormalization")
def _instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@op("BatchNormalization", gives=3)
def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> tuple[Array, ...]:
    running = mean, variance
    if training_mode:
        axes = (0, *range(2, x.ndim))
        mean, variance = x.mean(axes), x.var(axes)
        pairs = zip(running, (mean, variance), strict=True)
        running = tuple(old * momentum + new * (1 - momentum) for old, new in pairs)
    factor = scale * (variance + epsilon) ** -0.5
    return (x - channels(mean, x)) * channels(factor, x) + channels(bias, x), *running


def over(x: Array, norm: Array) -> Array:
    """x / norm, and x itself where the norm is zero."""
    return x / jnp.where(norm == 0, 1, norm)


@op("LpNormalization", p=(1, 2))
def lp_normalized(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    return over(x, _REDUCTIONS[f"L{p}"](x, axis=axis, keepdims=True))


@op("LRN")
def _local_response(
    x: Array, *, size: int, alpha: Array = 1e-4, beta: Array = 0.75, bias: Array = 1.0
) -> Array:
    apart = np.arange(x.shape[1]) - np.arange(x.shape[1])[:, None]
    near = (apart >= -((size - 1) // 2)) & (apart <= size // 2)
    mean = jnp.einsum("dc,nc...->nd...", near / size, x * x)
    return x * jnp.exp(-beta * jnp.log(bias + alpha * mean))
