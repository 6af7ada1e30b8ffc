"""Argument checks. Each error names the argument and what it may be."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.errors import ArgumentError, ArgumentTypeError


def is_array(value: object) -> bool:
    """Whether `value` is a JAX array, a tracer or a NumPy array."""
    return isinstance(value, jax.Array | np.ndarray)


def is_float(value: Any) -> bool:
    """Whether `value`, anything with a dtype, holds real floats."""
    return jnp.issubdtype(value.dtype, jnp.floating)


def array(name: str, value: Any) -> jax.Array:
    """`value` as a JAX array."""
    if not (is_array(value) or isinstance(value, numbers.Number | np.generic)):
        raise ArgumentTypeError(f"{name} must be an array, not {type(value).__name__}")
    return jnp.asarray(value)


def floats(name: str, value: Any, min_rank: int = 0) -> jax.Array:
    """`value` as an array of floats; integers and booleans are converted."""
    result = array(name, value)
    if result.ndim < min_rank:
        raise ArgumentError(f"{name} must have rank {min_rank} or more, not shape {result.shape}")
    # Unlike a cast, a product leaves a Python integer weakly typed, so it widens nothing later.
    return result if jnp.issubdtype(result.dtype, jnp.inexact) else result * 1.0


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> jax.Array | None:
    """An optional parameter, which must have exactly this shape."""
    if value is None:
        return None
    result = floats(name, value)
    if result.shape != shape:
        raise ArgumentError(f"{name} must have shape {shape}, not {result.shape}")
    return result


def indices(name: str, value: Any, count: int, allow: int | None = None) -> jax.Array:
    """An integer array. Unless it is being traced, each value must be below `count` or `allow`."""
    result = array(name, value)
    if not jnp.issubdtype(result.dtype, jnp.integer):
        raise ArgumentTypeError(f"{name} must hold integers, not {result.dtype}")
    if not isinstance(value, jax.core.Tracer):
        known = np.asarray(value)
        bad = known[((known < 0) | (known >= count)) & (known != allow)]
        if bad.size:
            raise ArgumentError(f"{name} must hold indices from 0 to {count - 1}, not {bad[0]}")
    # In a narrower type, such as bytes of text, `count` and `allow` would wrap around.
    return result if result.dtype == jnp.int64 else result.astype(jnp.int32)


def broadcast(what: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that `shapes` broadcast to."""
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(map(str, shapes))
        raise ArgumentError(f"{what} must broadcast together, but are {listed}") from None


def _refuse_tracer(name: str, value: Any, wanted: str) -> None:
    if isinstance(value, jax.core.Tracer):
        raise ArgumentTypeError(
            f"{name} must be {wanted}, not a traced value: "
            "close over it, or list it in jit's static_argnames"
        )


def flag(name: str, value: Any) -> bool:
    """True or False, known while tracing."""
    _refuse_tracer(name, value, "True or False")
    if not isinstance(value, int | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite number from `low` to `high` that is known while tracing."""
    _refuse_tracer(name, value, "a Python number")
    if is_array(value) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {type(value).__name__}")
    if not math.isfinite(value):
        raise ArgumentError(f"{name} must be finite, not {value}")
    if not low <= float(value) <= high:
        span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ArgumentError(f"{name} must be {span}, not {value}")
    return float(value)


def positive(name: str, value: Any) -> float:
    """A finite number above zero."""
    result = number(name, value)
    if result <= 0:
        raise ArgumentError(f"{name} must be positive, not {value}")
    return result


def integer(name: str, value: Any, low: float = 1, high: float = math.inf) -> int:
    """A whole number from `low` to `high`."""
    number(name, value, low, high)
    if not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{name} must be an integer, not {type(value).__name__}")
    return int(value)


def choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    if not isinstance(value, str | None) or value not in choices:
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def function(name: str, value: Any) -> None:
    """Refuse a `value` that cannot be called."""
    if not callable(value):
        raise ArgumentTypeError(f"{name} must be a function, not {type(value).__name__}")


def random_key(name: str, value: Any, purpose: str) -> jax.Array:
    """One JAX random key, typed or raw."""
    if value is None:
        raise ArgumentError(f"{purpose} needs a random key: pass {name}=jax.random.key(seed)")
    if is_array(value):
        typed = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        if (typed and value.ndim == 0) or (value.dtype == np.uint32 and value.ndim == 1):
            return value
    raise ArgumentTypeError(f"{name} must be one key from jax.random.key(seed)")


def float_dtype(name: str, value: Any) -> Any:
    """A floating-point dtype."""
    try:
        if jnp.issubdtype(value, jnp.floating):
            return value
    except TypeError:
        pass
    raise ArgumentTypeError(f"{name} must be a float type, such as jnp.float32, not {value!r}")
