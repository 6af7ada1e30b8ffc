"""Losses. Each has the gradient of a sum, so that it does not shrink as the batch grows.

"mean" divides only the value. The result is float32, or wider if the input is.
"""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._scale import inverse_power, rescale, scaled_op, widen

# The gradient 2(x - y) has variance 8 for independent unit normals.
MSE_GRAD_SCALE = 1 / math.sqrt(8)


def cross_entropy_grad_scale(classes: int) -> float:
    """One over the root mean square of softmax - onehot, for a uniform softmax."""
    return classes * inverse_power(classes - 1)


def _share(reduction: str, count: int) -> float:
    check.choice("reduction", reduction, ["mean", "sum"])
    return inverse_power(count, 1) if reduction == "mean" else 1.0


def _cross_entropy(
    logits: jax.Array, target: jax.Array, *, ignore_index: int, mult: float, share: float
) -> jax.Array:
    log_p = jax.nn.log_softmax(rescale(logits, fwd=mult))
    if check.is_float(target):
        # A class of probability 0 costs nothing, even where its logit is minus infinity.
        total = -jnp.sum(target * jnp.where((target == 0) & (log_p == -jnp.inf), 0, log_p))
    else:
        picked = jnp.take_along_axis(
            log_p, target[..., None], -1, mode="fill", wrap_negative_indices=False
        )
        total = -jnp.sum(jnp.where(target == ignore_index, 0, picked[..., 0]))
    return rescale(total, fwd=share)


def cross_entropy(
    input: ArrayLike,
    target: ArrayLike,
    ignore_index: int = -100,
    reduction: str = "mean",
    mult: float = 1.0,
) -> jax.Array:
    """The cross-entropy of the logits mult * input, (batch, classes) or (classes,).

    `target` holds a class for each row, or floats of input's shape as probabilities. A row whose
    class is `ignore_index` costs nothing, but counts in the mean. Any other class out of range is
    an error, or gives NaN if it is traced. `mult` does not multiply the gradient.
    """
    logits, labels = check.floats("input", input), check.array("target", target)
    if logits.ndim not in (1, 2):
        raise ArgumentError(f"input must have shape ([batch,] classes), not {logits.shape}")
    batch, classes = (1, *logits.shape)[-2:]
    ignore_index = check.integer("ignore_index", ignore_index, -math.inf)
    if labels.shape != (logits.shape if check.is_float(labels) else logits.shape[:-1]):
        raise ArgumentError(
            f"target must be integers of shape {logits.shape[:-1]} or probabilities of shape "
            f"{logits.shape}, not {labels.dtype} of shape {labels.shape}"
        )
    if not check.is_float(labels):
        labels = check.indices("target", target, classes, allow=ignore_index)
    return scaled_op(
        "cross_entropy",
        _cross_entropy,
        [widen(logits), labels],  # The gradient takes its factor before it is narrowed.
        (1.0, cross_entropy_grad_scale(classes)),
        ignore_index=ignore_index,
        mult=check.positive("mult", mult),
        share=_share(reduction, batch),
    )


def _mse_loss(x: jax.Array, y: jax.Array, *, share: float) -> jax.Array:
    return rescale(jnp.sum(jnp.square(widen(x) - widen(y))), fwd=share)


def mse_loss(input: ArrayLike, target: ArrayLike, reduction: str = "mean") -> jax.Array:
    """The squared error between two arrays of one shape."""
    x, y = check.floats("input", input), check.floats("target", target)
    check.shaped("target", y, x.shape)
    scales = (1.0, MSE_GRAD_SCALE, MSE_GRAD_SCALE)
    return scaled_op("mse_loss", _mse_loss, [x, y], scales, share=_share(reduction, x.size))
