"""Random arrays of each kind.

All are drawn in at least 32 bits and rounded once. JAX's own 16-bit draws have so few levels that
a normal loses its tails and a uniform its zero mean.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike


@partial(jax.jit, static_argnums=(1, 2))
def normal(key: jax.Array, shape: tuple[int, ...], kind: np.dtype, std: ArrayLike) -> jax.Array:
    """Mean 0 and E|z|² = std², untruncated."""
    return _scaled(jax.random.normal(key, shape, _working(kind)), std).astype(kind)


@partial(jax.jit, static_argnums=(1, 2))
def uniform(key: jax.Array, shape: tuple[int, ...], kind: np.dtype, limit: ArrayLike) -> jax.Array:
    """Uniform within ±limit; or if complex, on the square whose corners are that far from 0.

    Either way the variance is limit² / 3.
    """
    part = jnp.finfo(kind).dtype
    if part != kind:
        real, imag = uniform(key, (2, *shape), part, limit * math.sqrt(0.5))
        return lax.complex(real, imag)
    working = _working(kind)
    # The draw includes -1 and stops one level short of 1. Half a level centres it.
    unit = jax.random.uniform(key, shape, working, -1, 1) + jnp.finfo(working).eps
    values = _scaled(unit, limit)
    if working != kind:  # Rounding must not carry a value past the limit.
        edge = _round_down(jnp.asarray(limit, working), kind)
        values += lax.stop_gradient(jnp.clip(values, -edge, edge) - values)
    return values.astype(kind)


@partial(jax.jit, static_argnums=(1, 2))
def orthogonal(
    key: jax.Array, shape: tuple[int, ...], kind: np.dtype, gain: ArrayLike
) -> jax.Array:
    """gain times a matrix of shape[0] rows, uniform over those with orthonormal rows or columns."""
    rows, columns = shape[0], math.prod(shape[1:])
    tall = jax.random.normal(key, (max(rows, columns), min(rows, columns)), _working(kind))
    q, r = jnp.linalg.qr(tall)
    # QR fixes each column only up to a phase, and picks it with a bias. Giving R a positive
    # diagonal makes Q uniform. For a complex number, `sign` is the phase.
    diagonal = jnp.diagonal(r)
    q *= jnp.where(diagonal == 0, 1, jnp.sign(diagonal))[None, :]
    return _scaled(q.T if rows < columns else q, gain).reshape(shape).astype(kind)


def _working(kind: np.dtype) -> np.dtype:
    return kind if kind.itemsize >= 4 else np.dtype("float32")


def _scaled(values: jax.Array, factor: ArrayLike) -> jax.Array:
    return values * jnp.asarray(factor).astype(values.dtype)


def _round_down(value: jax.Array, kind: np.dtype) -> jax.Array:
    """The greatest number of `kind` that is at most `value`, but in the dtype of `value`.

    A cast and a comparison would not do: under `jit`, XLA may skip the cast.
    """
    info = jnp.finfo(kind)
    _, exponent = jnp.frexp(value)
    step_exponent = jnp.maximum(exponent - 1, info.minexp) - info.nmant
    steps = jnp.floor(jnp.ldexp(value, -step_exponent))
    return jnp.minimum(jnp.ldexp(steps, step_exponent), float(info.max))
