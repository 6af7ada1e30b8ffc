"""The integer arithmetic, against exact fractions, with the random word chosen by the test."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel.rounding import _softfloat
from triskel.rounding._formats import NAMES, format_of

TOP = 2**32 - 1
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


def operands(names, count=800):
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


def rounded(terms, noise, dtype, word, weighted):
    """Op by op and on one shape, so that the cases share their compilations."""
    total = _softfloat.exact_sum([jnp.asarray(term) for term in terms], word)
    return _softfloat.round_to(total, format_of(dtype), jnp.asarray(noise), weighted)


def assert_same_floats(got, want, dtype):
    got, want = np.asarray(got).astype(float), want.astype(dtype).astype(float)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize(("names", "result"), CASES, ids=str)
@np.errstate(all="ignore")
def test_each_neighbour_gets_its_exact_share_of_the_random_words(names, result):
    dtype, terms = jnp.dtype(result), operands(names)
    rows = zip(*(term.astype(float).tolist() for term in terms), strict=True)
    inner, outer, chance = zip(*(expectations(row, jnp.finfo(dtype)) for row in rows), strict=True)
    inner, outer = np.array(inner), np.array(outer)
    share = np.array([int(c * 2**32) for c in chance])

    def run(noise, weighted=True):
        noise = np.broadcast_to(np.clip(noise, 0, TOP), share.shape).astype(np.uint32)
        wide = "float64" in names
        with jax.enable_x64(wide):
            return rounded(terms, noise, dtype, np.dtype("uint64" if wide else "uint32"), weighted)

    # The switch from outer to inner lies within two words of 2**32 of its exact place.
    assert_same_floats(run(share - 2), outer, dtype)
    above = share + 2 <= TOP
    assert_same_floats(np.asarray(run(share + 2))[above], inner[above], dtype)
    # The fair coin switches half way, however small the error is.
    assert_same_floats(run(2**31 - 1, weighted=False), outer, dtype)
    assert_same_floats(run(2**31, weighted=False), inner, dtype)
