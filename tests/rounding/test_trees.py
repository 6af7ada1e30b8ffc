"""`tree_add` and `apply_updates`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from triskel import rounding
from triskel.errors import ArgumentError, ArgumentTypeError

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0, impl="rbg")  # It compiles faster than the default.
N = 2**18
ONES = np.ones(N, jnp.bfloat16)


def share_moved(result, start=1):
    return np.mean(np.asarray(result) != start)


def about(chance):
    return pytest.approx(chance, abs=4.5 * np.sqrt(chance * (1 - chance) / N))


@pytest.mark.parametrize(("is_biased", "chance"), [(True, 1 / 4), (False, 1 / 2)])
def test_tree_add_rounds_each_leaf_with_its_own_key(is_biased, chance):
    small = np.full(N, 2**-9, jnp.bfloat16)
    x = {"a": ONES, "b": [ONES, None], "count": 2**24}
    y = {"a": small, "b": [small, None], "count": 1}
    total = rounding.tree_add(KEY, x, y, is_biased)
    assert jax.tree.structure(total) == jax.tree.structure(x)
    assert total["count"].item() == 2**24 + 1
    assert share_moved(total["a"]) == about(chance)
    assert share_moved(total["a"], np.asarray(total["b"][0])) == about(2 * chance * (1 - chance))


def test_a_parameter_keeps_its_dtype_whether_its_update_is_wider_or_narrower():
    params = [ONES, np.ones(N, np.float32)]
    updates = [np.full(N, 2**-9, np.float32), np.full(N, 2**-25, jnp.bfloat16)]
    for new, old in zip(rounding.apply_updates(KEY, params, updates), params, strict=True):
        assert new.dtype == old.dtype
        assert share_moved(new) == about(1 / 4)


def test_the_parts_of_a_complex_parameter_are_rounded_apart():
    param = np.full(N, 1 + 1j, np.complex64)
    new = np.asarray(rounding.apply_updates(KEY, param, param * 2**-24))
    assert new.dtype == np.complex64
    assert share_moved(new.real) == about(1 / 2)
    assert share_moved(new.real, new.imag) == about(1 / 2)


def test_integer_and_absent_parameters_match_optax():
    params = {"step": np.int32(3), "absent": None}
    updates = {"step": np.float32(1), "absent": ONES}
    got = jax.jit(rounding.apply_updates)(KEY, params, updates)
    want = jax.jit(optax.apply_updates)(params, updates)
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), got, want)


def test_a_leaf_with_no_update_is_left_alone():
    params = {"activation": jax.nn.relu, "frozen": ONES, "index": np.arange(2)}
    updates = {"activation": None, "frozen": None, "index": np.zeros(2, jax.dtypes.float0)}
    new = rounding.apply_updates(KEY, params, updates)
    assert all(new[name] is params[name] for name in params)
    assert rounding.apply_updates(KEY, {}, {}) == {}


def test_grad_passes_through_an_update():
    def loss(rate):
        return rounding.apply_updates(KEY, {"w": jnp.bfloat16(1)}, {"w": -3 * rate})["w"]

    assert jax.jit(jax.grad(loss))(0.01) == -3


@pytest.mark.parametrize(
    ("function", "left", "right", "error", "message"),
    [
        (rounding.tree_add, {"a": 1.0}, {"b": 1.0}, ArgumentError, "tree_x and tree_y.*structure"),
        (rounding.tree_add, {"a": 1.0}, {"a": "one"}, ArgumentTypeError, r"tree_y\['a'\]"),
        (rounding.tree_add, [np.ones(2)], [np.ones(3)], ArgumentError, r"tree_x\[0\].*broadcast"),
        (rounding.apply_updates, [1.0], [1.0, 2.0], ArgumentError, "params and updates"),
        (rounding.apply_updates, [1.0], [np.ones(3)], ArgumentError, r"updates\[0\].*shape"),
        (rounding.apply_updates, [1.0], [1j], ArgumentTypeError, r"updates\[0\].*complex"),
    ],
)
def test_a_bad_leaf_is_named(function, left, right, error, message):
    with pytest.raises(error, match=message):
        function(KEY, left, right)
