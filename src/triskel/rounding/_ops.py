"""Stochastic sums and casts of arrays, and their derivatives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.rounding import _softfloat
from triskel.rounding._checks import as_array, as_coin, as_float, as_key, check_broadcast
from triskel.rounding._formats import NAMES, format_of, narrower
from triskel.rounding._noise import random_words


def add(prngKey: ArrayLike, x: ArrayLike, y: ArrayLike, is_biased: bool = True) -> jax.Array:
    """`x + y`, rounded at random to one of the two floats around the exact sum.

    Exact sums, infinities and NaN are what IEEE arithmetic gives. The derivative is that of the
    exact sum.

    Args:
        prngKey: a JAX random key. Use a fresh one for each call.
        x, y: floats that broadcast together. If their dtypes differ, the result has the narrower.
            A Python number counts as JAX's default float.
        is_biased: describes the coin, and is static under `jit`. True weights it by the distance
            to each neighbour, which makes the *sum* unbiased, to within 2**-31 of a step. False
            tosses a fair coin.
    """
    x, y = as_float("x", x), as_float("y", y)
    check_broadcast("x", x, "y", y)
    return rounded_sum(as_key(prngKey), (x, y), narrower(x.dtype, y.dtype), as_coin(is_biased))


def add_mixed_precision(
    prngKey: ArrayLike, x: ArrayLike, y: ArrayLike, is_biased: bool = True
) -> jax.Array:
    """`add`, under the name that says that the dtypes may differ.

    The exact sum is rounded once, to the narrower dtype. Of two dtypes of one width, that is the
    one with the greater range: bfloat16 with float16 gives bfloat16, in either order.
    """
    return add(prngKey, x, y, is_biased)


def cast(prngKey: ArrayLike, x: ArrayLike, dtype: DTypeLike, is_biased: bool = True) -> jax.Array:
    """`x.astype(dtype)`, rounded at random to one of the two floats around `x`.

    Values that `dtype` holds come back unchanged. Beyond its largest finite value, the result is
    that of `astype`. The derivative is 1. `prngKey` and `is_biased` are as in `add`.
    """
    try:
        known = dtype is not None and jnp.dtype(dtype).name in NAMES
    except (TypeError, ValueError):
        known = False
    if not known:
        raise ArgumentError(f"dtype must be one of {', '.join(NAMES)}; got {dtype!r}")
    available = jnp.empty(0, dtype).dtype  # If float64 is off, JAX warns and picks float32.
    return rounded_sum(as_key(prngKey), (as_float("x", x),), available, as_coin(is_biased))


def drop_bits(prngKey: ArrayLike, x: ArrayLike, bits: int) -> jax.Array:
    """The integers `x / 2**bits`, rounded at random and with no bias: the fixed-point `cast`.

    The result is floor((x + r) / 2**bits) for r uniform on 0 ... 2**bits - 1, in the dtype of `x`.
    It never overflows. `bits` is static under `jit`, and less than the dtype's width.
    """
    x = as_array("x", x)
    if not jnp.issubdtype(x.dtype, jnp.integer):
        raise ArgumentTypeError(f"x must have an integer dtype, not {x.dtype}; floats take cast")
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer):
        raise ArgumentTypeError(f"bits must be an int, static under jit; got {bits!r}")
    width = jnp.iinfo(x.dtype).bits
    if not 0 <= bits < width:
        raise ArgumentError(f"bits must be from 0 to {width - 1} for {x.dtype}; got {bits}")
    return _drop_bits(as_key(prngKey), x, int(bits))


@partial(jax.jit, static_argnums=2)
def _drop_bits(key: jax.Array, x: jax.Array, bits: int) -> jax.Array:
    if bits <= 32:
        noise = random_words(key, x.shape)
    else:
        upper, lower = (random_words(k, x.shape).astype(jnp.uint64) for k in jax.random.split(key))
        noise = (upper << 32) | lower
    mask = (1 << bits) - 1
    # x + r could overflow, so find only whether its low bits would carry.
    carries = (x & mask) > mask - (noise.astype(x.dtype) & mask)
    return (x >> bits) + carries.astype(x.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
@partial(jax.jit, static_argnums=(2, 3))
def rounded_sum(
    key: jax.Array, terms: tuple[jax.Array, ...], dtype: np.dtype, weighted: bool
) -> jax.Array:
    """Round one float array, or the exact sum of two, to `dtype`. Nothing is checked."""
    word = np.dtype(f"uint{_working_bits(terms, dtype)}")
    total = _softfloat.exact_sum(jnp.broadcast_arrays(*terms), word)
    noise = random_words(key, total.high.shape)
    return _softfloat.round_to(total, format_of(dtype), noise, weighted)


@rounded_sum.defjvp
def _rounded_sum_jvp(
    dtype: np.dtype, weighted: bool, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[jax.Array, jax.Array]:
    """Differentiate the expected result, which is the exact sum."""
    key, terms = primals
    # Going backwards, a broadcast becomes a long sum, which would stall in 16 bits.
    wide = np.dtype(f"float{_working_bits(terms, dtype)}")
    first, *rest = jnp.broadcast_arrays(*(jnp.asarray(tangent, wide) for tangent in tangents[1]))
    return rounded_sum(key, terms, dtype, weighted), sum(rest, first).astype(dtype)


def _working_bits(terms: tuple[jax.Array, ...], dtype: np.dtype) -> int:
    return 8 * max(4, dtype.itemsize, *(term.dtype.itemsize for term in terms))
