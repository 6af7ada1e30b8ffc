"""Products with weights, and embeddings. Weights are laid out (out, in, ...).

Each output and each gradient is a sum of independent products, so its factor is one over the root
of the number of terms.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._constraints import apply_constraint
from triskel.scaling._scale import inverse_power, rescale, scaled_op, widen


def matmul(
    left: ArrayLike, right: ArrayLike, constraint: str | None = "to_output_scale"
) -> jax.Array:
    """Unit-scaled (..., M, K) @ (..., K, N). A vector counts as one row or one column."""
    a, b = check.floats("left", left, min_rank=1), check.floats("right", right, min_rank=1)
    rows, inner = (1, *a.shape)[-2:]
    right_inner, columns = b.shape[-2:] if b.ndim > 1 else (b.size, 1)
    if inner != right_inner:
        raise ArgumentError(
            f"left and right must have shapes (..., M, K) and (..., K, N), not {a.shape} "
            f"and {b.shape}"
        )
    check.broadcast("the batch axes of left and right", a.shape[:-2], b.shape[:-2])
    scales = apply_constraint(constraint, *map(inverse_power, (inner, columns, rows)))
    return scaled_op("matmul", jnp.matmul, [a, b], scales)


def _weighted_scales(
    terms: Sequence[float], scale_power: Sequence[float], constraint: str | None
) -> tuple[float, ...]:
    """Factors for the output, input, weight and bias, from the terms in the first three's sums."""
    if not isinstance(scale_power, Sequence) or len(scale_power) != 3:
        raise ArgumentError(
            f"scale_power must be three numbers (output, input, parameters), not {scale_power!r}"
        )
    powers = [check.number("scale_power", power) for power in scale_power]
    output, grad_input, grad_parameter = map(inverse_power, terms, powers)
    return (*apply_constraint(constraint, output, grad_input), grad_parameter, grad_parameter)


def _affine(x: jax.Array, weight: jax.Array, bias: jax.Array | None) -> jax.Array:
    y = jnp.inner(x, weight)
    return y if bias is None else y + jnp.broadcast_to(bias, y.shape)


def _linear(
    name: str,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None,
    constraint: str | None,
    scale_power: Sequence[float],
) -> jax.Array:
    x, w = check.floats("input", input, min_rank=1), check.floats("weight", weight)
    if w.ndim != 2 or w.shape[1] != x.shape[-1]:
        raise ArgumentError(
            f"weight must have shape (out, {x.shape[-1]}) for input of shape {x.shape}, "
            f"not {w.shape}"
        )
    fan_out, fan_in = w.shape
    scales = _weighted_scales((fan_in, fan_out, math.prod(x.shape[:-1])), scale_power, constraint)
    return scaled_op(name, _affine, [x, w, check.shaped("bias", bias, (fan_out,))], scales)


def linear(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    constraint: str | None = "to_output_scale",
    scale_power: Sequence[float] = (0.5, 0.5, 0.5),
) -> jax.Array:
    """Unit-scaled input @ weight.T + bias: (..., in) and (out, in) give (..., out).

    With `scale_power` (p, q, r), the output's factor is in^-p, the input gradient's is out^-q and
    the parameter gradients' is batch^-r, where the batch is all of the input's leading axes.
    """
    return _linear("linear", input, weight, bias, constraint, scale_power)


def linear_readout(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    constraint: str | None = None,
) -> jax.Array:
    """A model's last `linear`. Training aligns its weights with its input, so it divides by in."""
    return _linear("linear_readout", input, weight, bias, constraint, (1.0, 0.5, 0.5))


def _conv1d(
    x: jax.Array,
    weight: jax.Array,
    bias: jax.Array | None,
    *,
    stride: int,
    padding: int,
    dilation: int,
    groups: int,
) -> jax.Array:
    dtype = jnp.result_type(x, weight)
    y = jax.lax.conv_general_dilated(
        (x if x.ndim == 3 else x[None]).astype(dtype),
        weight.astype(dtype),
        window_strides=[stride],
        padding=[(padding, padding)],
        rhs_dilation=[dilation],
        feature_group_count=groups,
    )
    if bias is not None:
        y = y + bias[None, :, None]
    return y if x.ndim == 3 else y[0]


def conv1d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
    constraint: str | None = "to_output_scale",
    scale_power: Sequence[float] = (0.5, 0.5, 0.5),
) -> jax.Array:
    """Unit-scaled cross-correlation of ([batch,] channels, length) with (out, channels/groups, k).

    `scale_power` is as in `linear`.
    """
    x, w = check.floats("input", input), check.floats("weight", weight)
    stride, padding = check.integer("stride", stride), check.integer("padding", padding, 0)
    dilation, groups = check.integer("dilation", dilation), check.integer("groups", groups)
    if x.ndim not in (2, 3):
        raise ArgumentError(f"input must have shape ([batch,] channels, length), not {x.shape}")
    batch, channels, length = (1, *x.shape)[-3:]
    if w.ndim != 3 or w.shape[1] * groups != channels or w.shape[0] % groups:
        raise ArgumentError(
            f"weight must have shape (a multiple of groups, channels / groups, k) for {channels} "
            f"channels and groups={groups}, not {w.shape}"
        )
    fan_out, fan_in, kernel = w.shape
    span = dilation * (kernel - 1) + 1
    if span > length + 2 * padding:
        raise ArgumentError(
            f"input has length {length + 2 * padding} with its padding, but weight spans {span}"
        )
    positions = (length + 2 * padding - span) // stride + 1
    terms = (fan_in * kernel, fan_out * kernel / (stride * groups), batch * positions)
    return scaled_op(
        "conv1d",
        _conv1d,
        [x, w, check.shaped("bias", bias, (fan_out,))],
        _weighted_scales(terms, scale_power, constraint),
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
    )


def _embedding(
    weight: jax.Array,
    ids: jax.Array,
    *,
    padding_idx: int | None,
    max_norm: float | None,
    norm_type: float,
) -> jax.Array:
    rows = weight.at[ids].get(mode="fill", wrap_negative_indices=False)
    if max_norm is not None:
        fixed = widen(jax.lax.stop_gradient(rows))
        norms = jnp.linalg.norm(fixed, norm_type, axis=-1, keepdims=True)
        rows = rescale(rows, fwd=max_norm / jnp.maximum(norms, max_norm))
    if padding_idx is not None:
        rows = jnp.where((ids == padding_idx)[..., None], jax.lax.stop_gradient(rows), rows)
    return rows


def embedding(
    input: ArrayLike,
    weight: ArrayLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
) -> jax.Array:
    """The rows `input` of `weight`, (rows, size), with a unit-scaled gradient.

    The row `padding_idx` gets no gradient. A row whose norm is over `max_norm` comes back shrunk
    to it; `weight` stays as it is, and takes the shrunk row's gradient. An index out of range is
    an error, or gives NaN if it is traced.
    """
    w = check.floats("weight", weight)
    if w.ndim != 2:
        raise ArgumentError(f"weight must have shape (rows, size), not {w.shape}")
    rows = w.shape[0]
    ids = check.indices("input", input, rows)
    if padding_idx is not None:
        padding_idx = check.integer("padding_idx", padding_idx, -rows, rows - 1) % rows
    return scaled_op(
        "embedding",
        _embedding,
        [w, ids],
        (1.0, inverse_power(ids.size / max(rows, 1))),
        padding_idx=padding_idx,
        max_norm=None if max_norm is None else check.positive("max_norm", max_norm),
        norm_type=norm_type if norm_type == math.inf else check.positive("norm_type", norm_type),
    )
