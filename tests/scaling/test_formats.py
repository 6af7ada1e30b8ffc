import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.scaling import FPFormat

KEY = jax.random.key(0)


def grid(exponent_bits, mantissa_bits):
    """Every non-negative value of a format, in order."""
    field, mantissa = np.divmod(np.arange(2 ** (exponent_bits + mantissa_bits)), 2**mantissa_bits)
    exponent = np.maximum(field, 1) - 2 ** (exponent_bits - 1)
    return np.ldexp((field > 0) + mantissa / 2**mantissa_bits, exponent)


def nearest(x, values):
    """By search, with ties toward zero."""
    return np.copysign(values[np.searchsorted((values[1:] + values[:-1]) / 2, abs(x))], x)


@pytest.mark.parametrize(
    ("bits", "dtype"),
    [
        ((2, 0), np.float32),
        ((4, 3), np.float32),
        ((8, 7), np.float32),
        ((9, 2), np.float32),
        ((5, 2), np.float64),
        ((4, 3), jnp.bfloat16),
        ((4, 10), jnp.bfloat16),
        ((6, 2), np.float16),
    ],
)
def test_nearest_against_a_list_of_all_values(bits, dtype):
    values = grid(*bits)
    values = values[values <= float(jnp.finfo(dtype).max)]
    ties = (values[1:] + values[:-1]) / 2
    noise = np.random.default_rng(0).integers(2**32, size=2000).astype(np.uint32).view(np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        hair = 2 * float(jnp.finfo(dtype).eps)
        x = [values, ties, -ties * (1 + hair), ties * (1 - hair), noise[noise == noise]]
        x = np.concatenate([*x, [np.inf, -np.inf, -0.0]]).astype(dtype)
    with jax.enable_x64(dtype == np.float64):
        got = np.asarray(FPFormat(*bits, "nearest").quantise(np.append(x, dtype(np.nan))))
    assert got.dtype == dtype
    assert np.isnan(got[-1])
    # What saturates has to stop at a value that the dtype holds too.
    ceiling = values[values.astype(dtype).astype(float) == values][-1]
    want = np.clip(nearest(x.astype(float), values), -ceiling, ceiling)
    assert got[:-1].tobytes() == want.astype(dtype).tobytes()


@pytest.mark.parametrize("srbits", [0, 2])
def test_stochastic_rounding_goes_up_with_the_right_chance(srbits):
    values, draws = grid(4, 3), 20_000
    x = np.float32([1.0, 1.01, -1.06, 1.99, 0.003, 0.0007, -0.0002, 1e-30, 230])
    got = FPFormat(4, 3, srbits=srbits).quantise(np.tile(x, (draws, 1)), key=KEY)
    for value, results in zip(x, np.asarray(got).T * np.sign(x)[:, None], strict=True):
        low, high = values[np.searchsorted(values, abs(value), "right") - 1 :][:2]
        assert set(results) <= {low, high}
        chance = (abs(value) - low) / (high - low)
        if srbits:
            chance = np.mean([chance + Fraction(2 * r + 1, 8) >= 1 for r in range(4)])
        spread = math.sqrt(chance * (1 - chance) / draws)
        assert abs(np.mean(results == high) - chance) <= 4 * spread


def test_neighbouring_keys_and_elements_round_independently():
    fmt, halfway = FPFormat(4, 3), np.full(40_001, 1.0625, np.float32)
    keys = np.uint32([[0, 0], [0, 1], [1, 0]])
    ups = np.asarray(jax.vmap(lambda key: fmt.quantise(halfway, key=key))(keys)) > 1
    correlations = np.corrcoef([*ups[:, 1:], *ups[:, :-1]]) - np.eye(6)
    assert abs(correlations).max() < 4 / math.sqrt(40_000)


def test_each_direction_rounds_alone():
    fmt, x = FPFormat(4, 3, "nearest"), jnp.float32([1.1, 500])

    def probe(f):
        value, pullback = jax.vjp(f, x)
        return value, pullback(x)[0], jax.jvp(f, (x,), (x,))[1]

    run = jax.jit(lambda: [probe(jax.vmap(f)) for f in (fmt.quantise_fwd, fmt.quantise_bwd)])
    rounded = [1.125, 240]
    np.testing.assert_array_equal(run(), [[rounded, x, x], [x, rounded, x]])


def test_cotangents_follow_their_own_keys_under_vmap():
    fmt, keys = FPFormat(5, 2), jax.random.split(jax.random.key(0), 2)
    cotangent = np.full(64, 1.1, np.float32)

    def both(key):
        _, pullback = jax.vjp(lambda x: fmt.quantise_bwd(x, key=key), cotangent)
        return pullback(cotangent)[0], fmt.quantise(cotangent, key=key)

    got, want = jax.device_get(jax.jit(jax.vmap(both))(keys))
    np.testing.assert_array_equal(got, want)
    assert (got[0] != got[1]).any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: FPFormat(1, 3), ArgumentError, "exponent_bits must be from 2 to 11"),
        (lambda: FPFormat(4, 2.5), ArgumentTypeError, "mantissa_bits must be an integer"),
        (lambda: FPFormat(4, 3, "up"), ArgumentError, "'stochastic', 'nearest'"),
        (lambda: FPFormat(4, 3, srbits=21), ArgumentError, "srbits must be from 0 to 20"),
        (lambda: FPFormat(4, 3, "nearest", 2), ArgumentError, "srbits must be 0"),
        (lambda: FPFormat(4, 3).quantise(1.0), ArgumentError, "pass key="),
        (lambda: FPFormat(4, 3).quantise(1, key=KEY), ArgumentTypeError, "real floats"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
