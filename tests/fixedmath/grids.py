"""The types that the sweeps cover, points across their ranges, and errors in last-place units."""

import numpy as np

from triskel.compiler.ranges import largest
from triskel.dtypes import Fixed, fixed

MAIN = [fixed(9, 10), fixed(13, 18), fixed(8, 27), fixed(24, 40)]
NEAREST = fixed(13, 18, rounding="nearest")
ODD = [
    fixed(44, 40),
    fixed(21, 20),
    fixed(29, 0),
    fixed(3, 4),
    fixed(2, 50),
    fixed(80, 20),
    fixed(13, 18, ring=128),
    NEAREST,
    Fixed(128, 14, 23, "stochastic", False),
]


def name(dtype):
    return repr(dtype).replace(" ", "") + "unchecked" * (not dtype.checked)


def top(dtype):
    """The largest value that the type's integer bits promise."""
    return largest(Fixed(128, dtype.whole, dtype.frac))


def on_grid(x, dtype):
    return np.clip(np.rint(np.ldexp(x, dtype.frac)) * 2.0**-dtype.frac, -top(dtype), top(dtype))


def spread(rng, dtype, shape):
    """Numbers of either sign whose sizes are log-uniform over the whole type."""
    sizes = 2.0 ** rng.uniform(-dtype.frac, dtype.whole, shape)
    return on_grid(sizes * rng.choice([-1, 1], shape), dtype)


def sweep(dtype, count=1500):
    """Points of all sizes, with both ends, and the borders of the tables' pieces to the step."""
    rng = np.random.default_rng(0)
    powers = 2.0 ** np.arange(-dtype.frac, dtype.whole + 1)
    borders = np.concatenate(
        [powers, 1.5 * powers, np.arange(0, 4, 1 / 64), np.arange(4, 64, 0.25)]
    )
    beside = borders[:, None] + np.array([-1, 0, 1]) * 2.0**-dtype.frac
    x = np.concatenate([beside.ravel(), rng.uniform(0, 8, count), spread(rng, dtype, count)])
    return np.unique(on_grid(np.concatenate([x, -x]), dtype))


def units(got, want, dtype, *, relative=False):
    """The worst error. float64 rounds the oracle and the output, so its own step is allowed."""
    assert np.shape(got) == np.shape(want)
    error = np.maximum(np.abs(got - want) - np.abs(want) * 2.0**-52, 0)
    return np.max(error / np.maximum(1, np.abs(want) * relative), initial=0) * 2.0**dtype.frac
