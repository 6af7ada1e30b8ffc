"""The arithmetic in every dtype, against exact fractions."""

from fractions import Fraction
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel import rounding
from triskel.rounding import _softfloat
from triskel.rounding._formats import NAMES, format_of
from triskel.rounding._noise import random_words

TOP = 2**32 - 1
N = 2**18  # The other files use this shape too, and so share compilations.
QUICK = "rbg"  # This kind of key compiles faster than the default.
words_of = jax.jit(random_words, static_argnums=1)
CASES = [
    *(((name, name), name) for name in NAMES),
    (("bfloat16", "float32"), "bfloat16"),
    (("float32", "bfloat16"), "float32"),
    (("float16", "bfloat16"), "bfloat16"),
    (("float16", "float32"), "float16"),
    (("float8_e4m3fn", "float8_e5m2fnuz"), "float8_e5m2fnuz"),
    (("float8_e4m3fn", "float32"), "float8_e4m3fn"),
    (("float64", "float32"), "float32"),
    (("float32",), "bfloat16"),
    (("float32",), "float16"),
    (("bfloat16",), "float16"),
    (("float32",), "float8_e4m3fn"),
    (("float32",), "float8_e5m2fnuz"),
    (("float8_e5m2",), "float32"),
    (("float64",), "float32"),
]


def operands(names, count=600):
    """Every pairing of edge values, then random bits with partners that are random or close."""
    rng = np.random.default_rng(0)
    edges, draws = [], []
    for name in names:
        dtype, info = jnp.dtype(name), jnp.finfo(name)
        sizes = [0, info.smallest_subnormal, info.tiny, 1, 1.5, info.max, np.inf, np.nan]
        sizes = np.array([float(size) for size in sizes])
        edges.append(np.concatenate([sizes, -sizes]).astype(dtype))
        draws.append(np.frombuffer(rng.bytes(count * dtype.itemsize), dtype).copy())
    close = slice(None, None, 2)
    factor = rng.choice([-1, 1], count) * 2 ** -rng.exponential(rng.choice([0.05, 20], count))
    draws[-1][close] = (draws[0].astype(float) * factor)[close].astype(draws[-1].dtype)
    return [
        np.concatenate([draw[grid.size :], grid.ravel()])
        for grid, draw in zip(np.meshgrid(*edges), draws, strict=True)
    ]


def neighbours(exact, info):
    """The magnitudes on each side of `exact`, and how far along the step between them it is."""
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= Fraction(2) ** exponent > size
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    steps, rest = divmod(size, step)
    return steps * step, (steps + 1) * step, rest / step


def expectations(values, info):
    """(inner result, outer result, the outer one's chance) for the sum of `values`."""
    plain = sum(values[1:], values[0])
    if not all(np.isfinite(values)) or plain == 0:
        return plain, plain, 0
    exact = sum(map(Fraction, values))
    inner, outer, chance = neighbours(exact, info)
    sign, largest = (1 if exact > 0 else -1), Fraction(float(info.max))
    if inner < largest:
        return sign * float(inner), sign * float(outer if chance else inner), chance
    steps = round(abs(exact) / (outer - inner))  # To nearest, with ties to even.
    nearest = sign * (np.inf if steps * (outer - inner) > largest else float(largest))
    return nearest, nearest, 0


def oracle(terms, dtype):
    """The inner and outer results, and how many of the 2**32 random words should give the outer."""
    rows = zip(*(term.astype(float).tolist() for term in terms), strict=True)
    inner, outer, chance = zip(*(expectations(row, jnp.finfo(dtype)) for row in rows), strict=True)
    return np.array(inner), np.array(outer), np.array([int(c * 2**32) for c in chance])


def assert_same_floats(got, want, dtype):
    got, want = np.asarray(got).astype(float), want.astype(dtype).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.fixture
def on_numpy(monkeypatch):
    """Run the integer code on NumPy, which needs no compilation for each mix of formats."""

    def clz(words):
        width = 8 * words.itemsize
        return np.array([width - word.bit_length() for word in words.tolist()], words.dtype)

    monkeypatch.setattr(_softfloat, "jnp", np)
    monkeypatch.setattr(
        _softfloat, "lax", SimpleNamespace(clz=clz, bitcast_convert_type=np.ndarray.view)
    )


@pytest.mark.parametrize(("names", "result"), CASES, ids=str)
@np.errstate(all="ignore")
def test_each_neighbour_gets_its_exact_share_of_the_random_words(on_numpy, names, result):
    dtype, terms = jnp.dtype(result), operands(names)
    inner, outer, share = oracle(terms, dtype)
    total = _softfloat.exact_sum(terms, np.dtype("uint64" if "float64" in names else "uint32"))

    def run(noise, weighted=True):
        noise = np.clip(noise, 0, TOP).astype(np.uint32)
        return _softfloat.round_to(total, format_of(dtype), noise, weighted)

    # The switch from outer to inner lies within two words of its exact place.
    assert_same_floats(run(share - 2), outer, dtype)
    above = share + 2 <= TOP
    assert_same_floats(run(share + 2)[above], inner[above], dtype)
    # The fair coin switches half way, however small the error is.
    assert_same_floats(run(2**31 - 1, weighted=False), outer, dtype)
    assert_same_floats(run(2**31, weighted=False), inner, dtype)


@pytest.fixture(params=NAMES)
def names(request):
    """A dtype and its addend's. Most float8 types cannot hold 2**-18 of any of their own steps."""
    name = request.param
    with jax.enable_x64(name == "float64"):
        yield name, "float32" if name.startswith("float8") else name


@np.errstate(all="ignore")
def test_compiled_sums_match_exact_fractions(names):
    dtype, terms = jnp.dtype(names[0]), operands(names)
    inner, outer, share = oracle(terms, dtype)
    key = jax.random.key(0, impl=QUICK)
    got = np.asarray(rounding.add(key, *(np.resize(term, N) for term in terms)))[: len(share)]
    words = np.asarray(words_of(key, (N,)))[: len(share)]
    assert_same_floats(got, np.where(words < share, outer, inner), dtype)


def test_a_sum_is_unbiased_at_2_to_the_minus_18_of_a_step(names):
    dtype, info = jnp.dtype(names[0]), jnp.finfo(names[0])
    binade = 2.0 ** min(info.maxexp - 2, 12)
    start, step = 1.5 * binade, binade * float(info.eps)
    x, y = np.array(start, dtype), np.array(step * 2**-18, jnp.dtype(names[1]))
    add = jax.jit(lambda key, x, y: rounding.add(key, jnp.full(2**21, x), y))
    moved, unsigned = [], format_of(dtype).unsigned
    for seed in range(16):
        total = np.asarray(add(jax.random.key(seed, impl=QUICK), x, y))
        moved += total[total.view(unsigned) != x.view(unsigned)].tolist()
    assert set(moved) == {start + step}
    assert abs(len(moved) - 128) < 3 * 128**0.5
