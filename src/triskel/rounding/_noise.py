"""Random words from a keyed counter hash, cheap enough to fuse into the loop that uses them.

These bits guard no secret. JAX's own generator would take most of the time of a rounded sum.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def random_words(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """One uint32 for each position in `shape`.

    Each step of the hash is a bijection, so over the choice of key every word is exactly uniform.
    The second seed stops two keys from giving shifted copies of one stream.
    """
    first, second = jax.random.bits(key, (2,), jnp.uint32)
    return _mix(_mix(_positions(shape) + first) ^ second)


def _positions(shape: tuple[int, ...]) -> jax.Array:
    """Row-major indices modulo 2**32, built axis by axis so that they shard as the data does."""
    index = jnp.zeros(shape, jnp.uint32)
    for axis, length in enumerate(shape):
        index = index * np.uint32(length % 2**32) + lax.broadcasted_iota(jnp.uint32, shape, axis)
    return index


def _mix(word: jax.Array) -> jax.Array:
    """MurmurHash3's 32-bit finaliser: each input bit flips each output bit half the time."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
