"""Argument checks, whose errors name the argument and the choices."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.rounding._formats import NAMES


def as_array(name: str, value: Any) -> jax.Array:
    if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise ArgumentTypeError(f"{name} must be an array or a number, not {type(value).__name__}")
    try:
        return jnp.asarray(value)
    except (TypeError, OverflowError) as error:
        raise ArgumentTypeError(f"{name} must be a number or array that JAX can hold") from error


def as_float(name: str, value: Any) -> jax.Array:
    """A float array. A Python number gets the precision that `jit` would give it."""
    fits_a_float = type(value) is int and abs(value) <= sys.float_info.max
    array = as_array(name, float(value) if fits_a_float else value)
    if array.weak_type and jnp.issubdtype(array.dtype, jnp.integer):  # A Python int, under jit.
        return lax.convert_element_type(array, float)
    if array.dtype.name not in NAMES:
        raise ArgumentTypeError(
            f"{name} must have one of the dtypes {', '.join(NAMES)}; got {array.dtype}"
        )
    return array


def as_key(key: Any) -> jax.Array:
    """One typed key, from either of JAX's two kinds."""
    if not (isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)):
        try:
            key = jax.random.wrap_key_data(key)
        except (TypeError, ValueError, AttributeError):
            raise ArgumentTypeError(
                "prngKey must come from jax.random.key or jax.random.PRNGKey; "
                f"got {type(key).__name__}"
            ) from None
    if key.shape:
        raise ArgumentError(f"prngKey must be one key, not an array of {key.shape}; use jax.vmap")
    return key


def as_coin(is_biased: Any) -> bool:
    if not isinstance(is_biased, bool | np.bool_):
        raise ArgumentTypeError(
            f"is_biased must be True or False, and static under jit; got {is_biased!r}"
        )
    return bool(is_biased)


def check_broadcast(x_name: str, x: jax.Array, y_name: str, y: jax.Array) -> tuple[int, ...]:
    """The shape of `x + y`."""
    try:
        return np.broadcast_shapes(x.shape, y.shape)
    except ValueError:
        raise ArgumentError(
            f"{x_name} and {y_name} must broadcast together; got shapes {x.shape} and {y.shape}"
        ) from None
