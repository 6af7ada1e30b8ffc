"""Attention."""

import math

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.scaling import _checks as check
from triskel.scaling._activations import plain_dropout, sharpness
from triskel.scaling._scale import logarithmic_interpolation, scaled_op, widen


def _attention(
    query: jax.Array,
    key: jax.Array,
    value: jax.Array,
    mask: jax.Array | None,
    dropout_key: jax.Array | None,
    *,
    logit_scale: float,
    is_causal: bool,
    dropout_p: float,
) -> jax.Array:
    logits = jnp.einsum("...qd,...kd->...qk", widen(query), widen(key)) * logit_scale
    if mask is not None:
        logits = jnp.where(mask, logits, -jnp.inf) if mask.dtype == bool else logits + mask
    if is_causal:
        logits = jnp.where(jnp.tri(query.shape[-2], key.shape[-2], dtype=bool), logits, -jnp.inf)
    if mask is None:
        weights = jax.nn.softmax(logits)
    else:
        # A query that may see no key gets zeros, where a bare softmax would spread NaN.
        blind = jnp.all(logits == -jnp.inf, axis=-1, keepdims=True)
        weights = jnp.where(blind, 0, jax.nn.softmax(jnp.where(blind, 0, logits)))
    weights = plain_dropout(weights, dropout_key, p=dropout_p)
    return weights.astype(jnp.result_type(query, key, value)) @ value


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    mult: float = 1.0,
    *,
    dropout_key: jax.Array | None = None,
) -> jax.Array:
    """Unit-scaled softmax(mult * query @ key.T / d) @ value. It divides by d, not by its root.

    `query` is (..., t, e), `key` is (..., s, e) and `value` is (..., s, d). `attn_mask` broadcasts
    to (..., t, s): a boolean one keeps True, and a float one is added to the logits. With
    `is_causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """
    q, k = check.floats("query", query, min_rank=2), check.floats("key", key, min_rank=2)
    v = check.floats("value", value, min_rank=2)
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2] or 0 in v.shape[-2:]:
        raise ArgumentError(
            "query, key and value must have shapes (..., t, e), (..., s, e) and (..., s, d), with "
            f"s and d above 0, not {q.shape}, {k.shape} and {v.shape}"
        )
    length, size = v.shape[-2:]
    batch = check.broadcast(
        "the batch axes of query, key and value", *(x.shape[:-2] for x in (q, k, v))
    )
    mask = None if attn_mask is None else check.array("attn_mask", attn_mask)
    if mask is not None:
        if mask.dtype != bool and not check.is_float(mask):
            raise ArgumentTypeError(f"attn_mask must hold booleans or floats, not {mask.dtype}")
        logits_shape = (*batch, q.shape[-2], length)
        joint = check.broadcast("the shapes of attn_mask and the logits", mask.shape, logits_shape)
        if joint[-2:] != logits_shape[-2:]:
            raise ArgumentError(
                f"attn_mask must broadcast to (..., queries, keys), {logits_shape}, "
                f"but has shape {mask.shape}"
            )
    is_causal = check.flag("is_causal", is_causal)
    mult, p = check.positive("mult", mult), check.number("dropout_p", dropout_p, 0, 1)
    dropout_key = check.random_key("dropout_key", dropout_key, "dropout_p > 0") if p else None

    # Flat attention averages s values, for a variance of 1/s. Under a causal mask, row i averages
    # i of them, and the mean of 1/i is about ln(s)/s. One value alone passes through unchanged.
    spread = math.log(length) if is_causal and length > 1 else 1.0
    alpha = sharpness(mult, 2 * math.sqrt(size))
    scale = math.sqrt(1 - p) / logarithmic_interpolation(alpha, math.sqrt(spread / length), 1)
    return scaled_op(
        "scaled_dot_product_attention",
        _attention,
        [q, k, v, mask, dropout_key],
        [scale] * 4,
        logit_scale=mult / size,
        is_causal=is_causal,
        dropout_p=p,
    )
