"""Argument checks. Each returns its argument in the one form that the rest of the code expects."""

import cmath
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.errors import ArgumentError, ArgumentTypeError

KINDS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")


class InitializeTensorError(ArgumentError):
    """A tensor cannot be built as asked. `InvalidKind` is the only case."""


class InvalidKind(InitializeTensorError):
    """The dtype is not one of the float or complex kinds that initializers make."""


def kind(name: str, value: Any) -> np.dtype:
    """One of `KINDS`; None means float32."""
    try:
        dtype = jnp.dtype("float32" if value is None else value)
    except (TypeError, ValueError):
        dtype = None
    if dtype is None or dtype.name not in KINDS:
        got = repr(value) if dtype is None else dtype.name
        raise InvalidKind(f"{name} must be one of {', '.join(KINDS)}; got {got}")
    # With 64-bit types off, JAX warns here and falls back to 32 bits, as its own initializers do.
    return jnp.empty(0, dtype if value is None else value).dtype


def shape(value: Any) -> tuple[int, ...]:
    try:
        lengths = tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise ArgumentTypeError(
            f"shape must be a sequence of ints, static under jit; got {value!r}"
        ) from None
    if any(length < 0 for length in lengths):
        raise ArgumentError(f"shape must have no negative length; got {lengths}")
    return lengths


def fan(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ArgumentTypeError(f"{name} must be an int or None, static under jit; got {value!r}")
    if value < 1:
        raise ArgumentError(f"{name} must be at least 1; got {value}")
    return int(value)


def number(name: str, value: Any) -> Any:
    """A finite float, a complex number that is not real, or a traced scalar, which is unchecked."""
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if value.shape != () or not jnp.issubdtype(value.dtype, jnp.number):
            raise ArgumentTypeError(
                f"{name} must be one number; got {value.dtype} of shape {value.shape}"
            )
        if isinstance(value, jax.core.Tracer):
            return value.astype(jnp.promote_types(value.dtype, jnp.float32))
    elif isinstance(value, bool) or not isinstance(value, int | float | complex):
        raise ArgumentTypeError(f"{name} must be a number; got {value!r}")
    try:
        plain = complex(value)
    except OverflowError:
        plain = cmath.inf
    if not cmath.isfinite(plain):
        raise ArgumentError(f"{name} must be finite; got {plain if plain.imag else plain.real}")
    return plain if plain.imag else plain.real


def non_negative(name: str, value: Any) -> Any:
    value = number(name, value)
    if jnp.iscomplexobj(value):
        raise ArgumentTypeError(f"{name} must be real; got {value}")
    if isinstance(value, float) and value < 0:
        raise ArgumentError(f"{name} must be zero or more; got {value}")
    return value


def key(value: Any) -> jax.Array:
    """A single key, typed or raw."""
    if isinstance(value, jax.Array | np.ndarray):
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key) and value.shape == ():
            return jnp.asarray(value)
        if value.dtype == np.uint32 and value.shape == jax.eval_shape(jax.random.PRNGKey, 0).shape:
            return jax.random.wrap_key_data(jnp.asarray(value))
    raise ArgumentTypeError(
        f"key must be a single key from jax.random.key or jax.random.PRNGKey; got {value!r}"
    )


def device(value: Any) -> Any:
    if value is None or isinstance(value, jax.Device | jax.sharding.Sharding):
        return value
    choices = "device must be a jax.Device, a Sharding, None, or a platform at hand such as 'cpu'"
    if not isinstance(value, str):
        raise ArgumentTypeError(f"{choices}; got {value!r}")
    try:
        return jax.local_devices(backend=value)[0]
    except RuntimeError:
        raise ArgumentError(f"{choices}; got {value!r}") from None
