"""The counts, worked out by hand and read off the traced program, and the search that uses them."""

import functools
import itertools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jacobian_tasks import TASKS
from jax.extend.core import Literal

from triskel.jacobian import Search, jacve, secret_products


def counts_of(fun, order, *args, argnums=None):
    counted = jacve(fun, order, argnums or range(len(args)), count_ops=True)
    found = {}
    jax.eval_shape(lambda *a: found.update(counted(*a)[1]), *args)
    return found


def order_of(counts):
    return [vertex for vertex, _ in counts["order_counts"]]


def primitives(fun, *args):
    return Counter(eqn.primitive.name for eqn in jax.make_jaxpr(fun)(*args).eqns)


def test_the_worked_example():
    def fun(x, y):
        z = x * y
        w = jnp.sin(z)
        return w + z, jnp.log(w)

    forward, reverse = (counts_of(fun, order, 1.0, 2.0) for order in ("fwd", "rev"))
    assert (forward["num_muls"], forward["num_adds"]) == (8, 2)
    assert (reverse["num_muls"], reverse["num_adds"]) == (6, 1)
    assert reverse["order_counts"] == [(2, 2), (1, 4)]
    assert (forward["num_secret_muls"], reverse["num_secret_muls"]) == (4, 5)
    assert counts_of(fun, "fwd", 1.0, 2.0, argnums=(1,))["num_muls"] == 4


def test_signs_count_as_published_but_are_never_multiplied():
    assert counts_of(lambda x, y, z: (x + y) - z, "fwd", 1.0, 2.0, 3.0)["num_muls"] == 2
    for order in ("fwd", "rev"):
        jacobian = jacve(lambda x, y: y - (-jnp.sin(x - y) + x), order, (0, 1))
        assert "mul" not in primitives(jacobian, 1.0, 2.0)


def test_constants_are_folded():
    def fun(x):
        return jnp.sin(x) / 4 * np.float32(3) * jnp.sqrt(4.0)

    # Two of the three products are the function's own.
    assert primitives(jacve(fun, "rev"), 1.0)["mul"] == 3
    assert counts_of(fun, "rev", 1.0)["num_truncations"] == 1
    assert counts_of(lambda x: jnp.sin(x) * 0.5 * 6, "rev", 1.0)["num_truncations"] == 0


def test_a_sum_of_products_is_truncated_once():
    def fun(x):
        y = jnp.exp(x)
        return jnp.sin(y) * x - jnp.log(jnp.sin(x)) + jnp.cos(jnp.cos(x))

    # x cos(y) is truncated before it meets exp(x); the last products of three paths share one.
    counts = counts_of(fun, "rev", 1.0)
    assert (counts["num_secret_muls"], counts["num_truncations"]) == (4, 2)


def test_a_product_with_two_uses_is_truncated_alone():
    def fun(x):
        shared = jnp.sin(jnp.sin(x))
        return shared + jnp.exp(jnp.exp(x)), shared - jnp.cos(jnp.cos(x))

    assert counts_of(fun, "fwd", 1.0)["num_truncations"] == 3


def test_array_edges_cost_their_stored_and_contracted_axes():
    def layer(x, w):
        return jnp.tanh(w @ jnp.sin(x))

    x, w = jnp.ones(3), jnp.ones((5, 3))
    assert counts_of(layer, "fwd", x, w, argnums=(0,))["order_counts"] == [(1, 15), (2, 15)]
    chain = counts_of(lambda x, w: w.T @ (w @ x), "fwd", x, w, argnums=(0,))
    assert (chain["num_secret_muls"], chain["num_truncations"]) == (45, 9)
    assert counts_of(lambda w: jnp.sin(w).T.reshape(-1)[::2], "rev", w)["num_muls"] == 0


def test_secret_products_are_those_of_the_traced_program():
    fun, point = TASKS["RoeFlux_1d"]

    def unexplained(order):
        eqns = jax.make_jaxpr(jacve(fun, order, range(6)))(*point).eqns
        products = [eqn.invars for eqn in eqns if eqn.primitive.name == "mul"]
        constants = [v.val for pair in products for v in pair if isinstance(v, Literal)]
        assert not {1, -1} & set(map(float, constants))
        return len(products) - len(constants) - counts_of(fun, order, *point)["num_secret_muls"]

    # What is left is the function and its local derivatives, the same in any order.
    assert unexplained("fwd") == unexplained("rev") == unexplained("markowitz")


def sines(x, y):
    return [jnp.sin(x) * jnp.cos(y) * scale for scale in (x, y, x + y)]


def test_each_sine_is_compiled_once_and_keeps_its_bits():
    x = np.float32([0.3, -0.0, 1e30, np.inf, np.nan])
    text = jax.jit(jax.vmap(jacve(sines, "rev", (0, 1)))).lower(x, x).compile().as_text()
    assert (text.count(" sine("), text.count(" cosine(")) == (2, 2)
    got, want = jax.jit(lambda x: (jax.vmap(jacve(jnp.cos, "rev"))(x)[0], -jnp.sin(x)))(x)
    np.testing.assert_array_equal(got, want)
    assert np.signbit(got[1]) == np.signbit(want[1])


def test_a_second_derivative_counts_no_vertex_for_a_stored_sine():
    slopes = jax.vmap(jacve(jnp.sin, "rev"))
    # Only exp's edge and the cosine's meet, at each of three elements.
    assert counts_of(lambda x: jnp.exp(slopes(x)[0]), "fwd", np.ones(3))["num_muls"] == 3


def small(x, y, z):
    a = jnp.sin(x * y + z)
    b = a * 0.3
    return b * x, jnp.exp(b + y), a * z


@pytest.mark.parametrize(
    ("search", "field"),
    [
        (Search(), "num_muls"),
        (Search(cost=secret_products), "num_truncations"),
        (Search(cost=lambda counts: counts.num_secret_muls), "num_secret_muls"),
    ],
)
def test_search_finds_the_best_of_all_orders(search, field, all_orders):
    assert counts_of(small, search, 1.0, 2.0, 3.0)[field] == min(c[field] for c in all_orders)


@pytest.fixture
@functools.cache  # Not a module's fixture, which would be made before compilation is sped up.
def all_orders():
    orders = itertools.permutations([1, 2, 3, 4, 6])
    return [jacve(small, order, (0, 1, 2), count_ops=True)(1.0, 2.0, 3.0)[1] for order in orders]


def test_search_saves_secret_products():
    fun, point = TASKS["RoeFlux_1d"]
    named = [counts_of(fun, order, *point) for order in ("fwd", "rev", "markowitz")]
    found = counts_of(fun, Search(cost=secret_products, steps=2000), *point)
    assert found["num_truncations"] < min(counts["num_truncations"] for counts in named)


def test_the_seed_fixes_the_order():
    fun, point = TASKS["RoeFlux_1d"]
    # A new cost function each time keeps an earlier answer from being reused.
    searches = [Search(cost=lambda c: c.num_muls, seed=seed, steps=400) for seed in (1, 1, 2)]
    first, again, other = (order_of(counts_of(fun, search, *point)) for search in searches)
    assert first == again != other


def test_markowitz_takes_the_cheapest_vertex_first():
    # Four vertices have degree 2 when their turn comes. By then the sine has three edges each way.
    counts = counts_of(small, "markowitz", 1.0, 2.0, 3.0)
    assert counts["order_counts"] == [(6, 2), (4, 2), (2, 2), (1, 2), (3, 9)]
