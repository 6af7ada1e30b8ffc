"""The calling conventions of `jacve` and `jacrev`, and their errors."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.jacobian import Search, jacrev, jacve


def example(x, y):
    z = x * y
    w = jnp.sin(z)
    return w + z, jnp.log(w)


def test_levels_of_the_result():
    assert jacve(lambda x, y: (x * y, x), "fwd", (0, 1))(2.0, 3.0) == ((3, 2), (1, 0))
    assert jacve(lambda x, y: (x * y, x), "fwd", (1, 0))(2.0, 3.0) == ((2, 3), (0, 1))
    assert jacve(lambda x, y: (x * y, x), "forward", 1)(2.0, 3.0) == (2, 0)
    assert jacve(lambda x, y: x * y, "reverse", (0, -1))(2.0, 3.0) == (3, 2)
    assert jacve(lambda x, y: (x * y,), "rev")(2.0, 3.0) == 3
    assert jacve(lambda x: x * x, "rev")(3.0) == (6,)


def test_pytrees_keywords_and_static_arguments():
    def fun(params, power, *, label):
        return {label: params["a"] ** power * params["b"], "count": jnp.int32(1)}

    got = jacve(fun, "rev")({"a": 2.0, "b": np.float32(5)}, 3, label="y")
    assert got == {"y": {"a": 60, "b": 8}, "count": {"a": 0, "b": 0}}


def test_numpy_integers_and_strings_are_static_too():
    counted = jacve(lambda x, n, mode: x * len(mode[:n]), "rev", count_ops=True)
    assert counted(2.0, np.int64(3), np.str_("product"))[0] == 3


def test_a_fault_in_the_function_is_reported_as_its_own():
    with pytest.raises(TypeError, match="has no len"):
        jacve(lambda x: x * len(None), "rev", count_ops=True)(1.0)


def test_has_aux_gives_the_outputs_unless_counting():
    assert jacve(lambda x, y: x * y, "rev", has_aux=True)(2.0, 3.0) == (6, 3)
    jacobian, counts = jacve(lambda x, y: x * y, "rev", has_aux=True, count_ops=True)(2.0, 3.0)
    assert (jacobian, counts["num_muls"]) == (3, 0)


def test_an_output_that_is_used_later_is_eliminated_and_kept():
    def fun(x):
        y = 2 * x * x
        return y, y * x

    for order in ([1, 2], [2, 1]):
        assert jacve(fun, order)(3.0) == (12, 54)


def test_nested_jit_is_numbered_in_place(assert_same, run):
    got = jacve(jax.jit(example), np.array([2, 1]), (0, 1))(0.5, 2.0)
    assert_same(got, run(jax.jacrev(example, (0, 1)), 0.5, 2.0))


def test_composes_with_jit_vmap_and_both_derivatives(assert_same, run):
    def transforms(jacobian):
        def first(x):
            return jacobian(x, 0.7)[1][0]

        return lambda xs: (
            jax.vmap(jacobian)(xs, xs + 1),
            jax.grad(first)(xs[0]),
            jax.jvp(first, (xs[0],), (xs[1],)),
        )

    xs = np.array([0.5, 0.8], np.float32)
    got = run(transforms(jacve(example, "search", (0, 1))), xs)
    assert_same(got, run(transforms(jax.jacrev(example, (0, 1))), xs))


def test_closed_over_tracers_and_mapped_axes():
    def slope(scale):
        return jacrev(lambda x: x * scale * jax.lax.axis_index("i"))(1.0)

    assert jax.vmap(slope, axis_name="i")(jnp.array([5.0, 7.0])).tolist() == [0, 7]


def test_a_collective_mixes_cotangents_as_in_jax(assert_same, run):
    def slopes(method):
        return jax.vmap(method(lambda x, y: jax.lax.psum(x * x, "i") * y), axis_name="i")

    args = np.float32([1, 2]), np.float32([3, 5])
    assert_same(run(slopes(jacrev), *args), run(slopes(jax.jacrev), *args))


@pytest.mark.parametrize("argnums", [0, (0,), (2, 0), -1])
def test_jacrev_has_jaxs_conventions(argnums, assert_same):
    def fun(params, mode, x):
        y = params["w"] * x if mode == "product" else x
        return {"y": y, "both": [y, x]}, {"note": "text", "y": y}

    args = {"w": 2.0}, "product", jnp.float32(3)
    got, aux = jacrev(fun, argnums, has_aux=True, order="markowitz")(*args)
    assert_same(got, jax.jacrev(lambda *a: fun(*a)[0], argnums)(*args))
    assert aux == {"note": "text", "y": 6}


def test_jacrev_takes_complex_and_integer_arguments(assert_same):
    assert jacrev(lambda z: z * z, holomorphic=True)(1 + 2j) == 2 + 4j
    got, want = (j(jnp.multiply, (0, 1), allow_int=True)(2.0, 3) for j in (jacrev, jax.jacrev))
    assert_same(got, want)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jacve(example, "best"), ArgumentError, "order must be one of 'fwd'.*'search'"),
        (lambda: jacve(example, 3), ArgumentTypeError, "order must be"),
        (lambda: jacve(example, [1.0, 2.0]), ArgumentTypeError, "order must be"),
        (lambda: jacve(example, {1, 2}), ArgumentTypeError, "order must be"),
        (lambda: jacve(example, [1, 2, 1]), ArgumentError, r"repeats \[1\]"),
        (lambda: jacve(example, [1])(1.0, 2.0), ArgumentError, r"lacks \[2\]"),
        (lambda: jacve(example, [0, 1, 2])(1.0, 2.0), ArgumentError, r"may not hold \[0\]"),
        (lambda: jacve(example, [1, 2, 3])(1.0, 2.0), ArgumentError, r"may not hold \[3\]"),
        (lambda: jacve(None, "fwd"), ArgumentTypeError, "fun must be"),
        (lambda: jacve(example, "fwd", "x"), ArgumentTypeError, "argnums must be"),
        (lambda: jacve(example, "fwd", ()), ArgumentError, "argnums must name"),
        (lambda: jacve(example, "fwd", (0, -2))(1.0, 2.0), ArgumentError, "each argument once"),
        (lambda: jacve(example, "fwd", 2)(1.0, 2.0), ArgumentTypeError, "out of range"),
        (lambda: jacve(example, "fwd")(1, 2.0), ArgumentTypeError, "argument 0.*not int"),
        (lambda: jacve(lambda x: "y", "fwd")(1.0), ArgumentTypeError, "fun must return"),
        (lambda: jacrev(lambda x: x > 0)(1.0), ArgumentTypeError, "fun must return"),
        (lambda: jacrev(jnp.sin, has_aux=True)(1.0), ArgumentTypeError, "has_aux"),
        (lambda: jacrev(jnp.sin, holomorphic=True)(1.0), ArgumentTypeError, "holomorphic"),
        (lambda: Search(cost="muls"), ArgumentTypeError, "cost must be.*secret_products"),
        (lambda: Search(seed=0.5), ArgumentTypeError, "seed must be"),
        (lambda: Search(steps=-1), ArgumentError, "steps must be"),
        (lambda: jacve(example, Search(cost=str))(1.0, 2.0), ArgumentError, "cost must return"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_import_loads_no_numba_and_changes_no_setting():
    code = (
        "import sys, jax; before = dict(jax.config.values); import triskel.jacobian;"
        "assert 'numba' not in sys.modules;"
        "assert before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
