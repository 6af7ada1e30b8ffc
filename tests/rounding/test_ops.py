"""`add`, `cast` and `drop_bits`, as a user calls them."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel import rounding
from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.rounding._formats import NAMES, narrower
from triskel.rounding._noise import random_words

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0, impl="rbg")  # It compiles faster than the default.
N = 2**18  # Most tests share one shape, and so one compilation.
bf16, f16, f32 = jnp.bfloat16, jnp.float16, jnp.float32


def full(value, dtype):
    return np.full(N, value, dtype)


def assert_moves(result, start, to, chance):
    """`result` holds only `start` and `to`, the latter as often as is likely (4.5 sigma)."""
    result = np.asarray(result)
    bits = result.view(f"uint{8 * result.itemsize}")
    start, to = np.array([start, to], float).astype(result.dtype).view(bits.dtype)
    moved, expected = np.count_nonzero(bits == to), bits.size * chance
    assert moved + np.count_nonzero(bits == start) == bits.size
    assert abs(moved - expected) <= 4.5 * np.sqrt(expected * (1 - chance))


@pytest.mark.parametrize(
    ("x", "y", "to", "chance"),
    [
        (1.5, 2**-9, 1.5 + 2**-7, 1 / 4),
        (-1.5, 2**-17, -1.5 + 2**-7, 2**-10),
        (1.0, -(2**-10), 1 - 2**-8, 1 / 4),  # The step halves below a power of two.
        (2**-122, 2**-131, 2**-122 + 2**-129, 1 / 4),  # Both step and addend are subnormal.
    ],
)
def test_the_coin_is_weighted_or_fair(x, y, to, chance):
    assert_moves(rounding.add(KEY, full(x, bf16), full(y, bf16)), x, to, chance)
    assert_moves(rounding.add(KEY, full(x, bf16), full(y, bf16), is_biased=False), x, to, 0.5)


@pytest.mark.parametrize("is_biased", [True, False])
def test_adding_zero_changes_no_bfloat16(is_biased):
    every = np.arange(N).astype(np.uint16)
    result = np.asarray(rounding.add(KEY, every.view(bf16), full(-0.0, bf16), is_biased))
    nan = (every & 0x7FFF) > 0x7F80
    assert (result.view(np.uint16) == every)[~nan].all()
    assert np.isnan(result[nan]).all()


@pytest.mark.parametrize("is_biased", [True, False])
def test_cancellation_gives_zero_and_overflow_gives_infinity(is_biased):
    largest = float(jnp.finfo(bf16).max)
    for x, y, want in [(1, -1, 0.0), (largest, largest, np.inf), (largest, 1e35, largest)]:
        assert_moves(rounding.add(KEY, full(x, bf16), full(y, bf16), is_biased), want, np.nan, 0)


def test_float16_with_bfloat16_gives_bfloat16_in_either_order():
    x, y = full(1.5, f16), full(2**-12, bf16)
    result = rounding.add(KEY, x, y)
    assert result.dtype == jax.eval_shape(rounding.add, KEY, y, x).dtype == bf16
    assert_moves(result, 1.5, 1.5 + 2**-7, 2**-5)
    result = rounding.add_mixed_precision(KEY, full(1, f16), full(999_424, bf16))
    assert_moves(result, 999_424, 999_424 + 4096, 2**-12)


def test_the_result_is_the_narrower_dtype_whatever_the_order():
    for first, second in itertools.combinations(map(jnp.dtype, NAMES), 2):
        assert narrower(first, second) == narrower(second, first)
        assert narrower(first, second).itemsize == min(first.itemsize, second.itemsize)


def test_a_python_number_is_not_first_rounded_to_the_arrays_dtype():
    x = full(0, bf16)
    assert_moves(rounding.add(KEY, x, 1 + 2**-9), 1, 1 + 2**-7, 1 / 4)
    eager = rounding.add(KEY, x, 257)
    assert_moves(eager, 256, 258, 1 / 2)
    np.testing.assert_array_equal(jax.jit(rounding.add)(KEY, x, 257), eager)


def test_jit_agrees_with_eager_when_an_operand_is_a_constant():
    y = full(2**-25, f32)
    jitted = jax.jit(lambda key, y: rounding.add(key, f32(1.5), y))(KEY, y)
    assert_moves(jitted, 1.5, 1.5 + 2**-23, 1 / 4)
    np.testing.assert_array_equal(jitted, rounding.add(KEY, full(1.5, f32), y))


def test_jit_agrees_with_eager_when_an_operand_is_computed():
    def step(x, y):
        return rounding.add(KEY, x, (y * 0.01).astype(bf16))

    x, y = np.random.default_rng(0).normal(size=(2, N)).astype(f32)
    np.testing.assert_array_equal(jax.jit(step)(x.astype(bf16), y), step(x.astype(bf16), y))


def test_vmap_agrees_with_a_loop_and_both_kinds_of_key_agree():
    x, y = full(1, bf16), full(2**-8, bf16)
    raw_keys = np.array([jax.random.PRNGKey(seed) for seed in (0, 1)])
    batch = jax.jit(jax.vmap(rounding.add, (0, None, None)))(raw_keys, x, y)
    np.testing.assert_array_equal(batch, [rounding.add(jax.random.key(s), x, y) for s in (0, 1)])


def test_derivatives_are_those_of_the_exact_sum():
    def total(x, y):
        return (3 * rounding.add(KEY, x, y).astype(f32)).sum()

    dx, dy = jax.jit(jax.grad(total, (0, 1)))(full(1, f32), bf16(0.1))
    assert (dx.dtype, dy.dtype) == (f32, bf16)
    assert (np.asarray(dx) == 3).all()
    assert float(dy) == 3 * N  # Summed in bfloat16, this would stall.

    def square(x):
        return rounding.cast(KEY, x, f16).astype(f32) ** 2

    slope, curvature = jax.jit(lambda x: jax.jvp(jax.grad(square), (x,), (1.0,)))(3.0)
    assert (float(slope), float(curvature)) == (6, 2)


@pytest.mark.parametrize("dtype", [bf16, f16, jnp.float8_e4m3fn])
def test_cast_is_unbiased_among_normals_and_subnormals(dtype):
    info = jnp.finfo(dtype)
    for start, step in [(-1, -float(info.eps)), (0, float(info.smallest_subnormal))]:
        result = rounding.cast(KEY, full(start + step / 8, f32), dtype)
        assert result.dtype == dtype
        assert_moves(result, start, start + step, 1 / 8)


def test_random_words_are_uniform_and_independent_across_positions_and_keys():
    draw = jax.jit(random_words, static_argnums=1)
    words = np.array([draw(jax.random.key(seed, impl="rbg"), (256, 256)) for seed in range(4)])
    assert all(len(np.unique(stream)) == stream.size for stream in words)
    assert len(np.intersect1d(words[0], words[1])) < 10  # Not one stream, shifted.
    for shift in (0, 14, 28):
        digits = (words >> shift & 15).astype(int)
        for axis in range(3):
            pairs = (16 * digits + np.roll(digits, 1, axis)).ravel()
            counts, expected = np.bincount(pairs, minlength=256), pairs.size / 256
            chi_squared = ((counts - expected) ** 2 / expected).sum()
            assert abs(chi_squared - 255) < 4.5 * np.sqrt(2 * 255)


@pytest.mark.parametrize(("dtype", "bits"), [("int8", 7), ("uint32", 0), ("int64", 40)])
def test_drop_bits_is_unbiased_and_never_overflows(dtype, bits):
    info = np.iinfo(dtype)
    for x in [info.min, info.max, info.min + (1 << bits) // 4, info.max // 3]:
        with jax.enable_x64(info.bits == 64):
            result = rounding.drop_bits(KEY, full(x, dtype), bits)
        assert result.dtype == dtype
        floor, rest = divmod(x, 2**bits)
        assert_moves(np.asarray(result).astype(float), floor, floor + 1, rest / 2**bits)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rounding.add(0, 1.0, 1.0), ArgumentTypeError, "prngKey.*jax.random.key"),
        (lambda: rounding.add(None, 1.0, 1.0), ArgumentTypeError, "prngKey"),
        (lambda: rounding.add(np.ones(2), 1.0, 1.0), ArgumentTypeError, "prngKey"),
        (lambda: rounding.add(np.ones((3, 2), "u4"), 1.0, 1.0), ArgumentError, "prngKey.*vmap"),
        (lambda: rounding.add(KEY, np.arange(2), 1.0), ArgumentTypeError, "x must.*bfloat16"),
        (lambda: rounding.add(KEY, 1.0, 10**400), ArgumentTypeError, "y must.*hold"),
        (lambda: rounding.add(KEY, 1.0, 1j), ArgumentTypeError, "y must.*complex64"),
        (lambda: rounding.add(KEY, 1.0, [1.0]), ArgumentTypeError, "y must.*list"),
        (lambda: rounding.add(KEY, np.ones(2), np.ones(3)), ArgumentError, "x and y"),
        (lambda: rounding.add(KEY, 1.0, 1.0, "no"), ArgumentTypeError, "is_biased.*True or False"),
        (lambda: jax.jit(rounding.add)(KEY, 1.0, 1.0, True), ArgumentTypeError, "static"),
        (lambda: rounding.cast(KEY, 1.0, "int8"), ArgumentError, "dtype.*float8_e5m2"),
        (lambda: rounding.cast(KEY, 1.0, "fp8"), ArgumentError, "dtype.*'fp8'"),
        (lambda: rounding.cast(KEY, 1.0, None), ArgumentError, "dtype"),
        (lambda: rounding.cast(KEY, 1.0, jnp.float8_e8m0fnu), ArgumentError, "dtype"),
        (lambda: rounding.drop_bits(KEY, 1.0, 1), ArgumentTypeError, "x must.*integer"),
        (lambda: rounding.drop_bits(KEY, 1, 32), ArgumentError, "bits.*0 to 31"),
        (lambda: rounding.drop_bits(KEY, 1, 1.5), ArgumentTypeError, "bits"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
