import random

import jax
import numpy as np
import pytest

from triskel.jacobian import Search, jacve, secret_products


@pytest.fixture(autouse=True)
def _compile_quickly(unoptimised):
    pass


def _run(fun, *args):
    return jax.jit(fun)(*args)


def _assert_same(got, want, tolerance=2e-5):
    """Equal structure, shapes and dtypes; values within some 100 roundings of the largest."""
    assert jax.tree.structure(got) == jax.tree.structure(want)
    pairs = list(zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True))
    scale = max((np.abs(np.asarray(b, float)).max(initial=0) for _, b in pairs), default=0)
    for a, b in pairs:
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b = np.asarray(a, float), np.asarray(b, float)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=False)


def _every_order(fun, args, seed=0):
    """The named orders, a search for few secret products, and a random order."""
    counted = jacve(fun, "fwd", range(len(args)), count_ops=True)
    vertices = []
    jax.eval_shape(lambda *a: vertices.extend(v for v, _ in counted(*a)[1]["order_counts"]), *args)
    random.Random(seed).shuffle(vertices)
    return ["fwd", "rev", "markowitz", "search", Search(cost=secret_products, steps=50), vertices]


@pytest.fixture
def run():
    return _run


@pytest.fixture
def assert_same():
    return _assert_same


@pytest.fixture
def every_order():
    return _every_order
