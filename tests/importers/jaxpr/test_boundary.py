"""What goes in and comes out of `from_jax`, and what it refuses."""

import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from importers.jaxpr.harness import (
    FIXED,
    STEP,
    assert_same,
    graph_of,
    joint,
    left,
    on_host,
    rehearsed,
    right,
)
from jax import lax

import triskel as tk

X = np.array([[2.0, 1.0], [1.0, 3.0]])


def run(body, dtypes=(FIXED, FIXED)):
    """`body` on the arrays of two owners."""

    @tk.computation
    def both(x: tk.Argument(left, dtype=dtypes[0]), y: tk.Argument(right, dtype=dtypes[1])):
        with joint:
            result = body(x, y)
        with left:
            return tk.cast(result, tk.float64)

    return tk.rehearse(both, {"x": X, "y": -X}).check()["output_0"]


def test_pytrees_keywords_and_static_leaves():
    def fn(pair, *, times, mode, offset):
        assert (times, mode) == (3, "sum")
        return {"total": pair["a"] + pair["b"][0] * times + offset, "mode": mode, "none": None}

    def body(x, y):
        result = tk.from_jax(fn)({"a": x, "b": [y]}, times=3, mode="sum", offset=np.ones(2))
        assert (result["mode"], result["none"], result["total"].dtype) == ("sum", None, FIXED)
        return result["total"]

    np.testing.assert_array_equal(run(body), 1 - 2 * X)


def test_a_constant_keeps_the_value_that_it_had_at_the_call():
    def body(x, y):
        offset = np.arange(2.0)
        result = tk.from_jax(jnp.add)(x, offset)
        offset += 100
        return result

    np.testing.assert_array_equal(run(body), X + np.arange(2))


def test_an_equinox_model_may_hold_secrets():
    model = eqx.nn.MLP(2, 2, 2, 1, use_bias=False, use_final_bias=False, key=jax.random.key(0))

    def body(x, y):
        secret = eqx.tree_at(lambda m: [layer.weight for layer in m.layers], model, [x, y])
        return tk.from_jax(lambda model, v: model(v))(secret, np.array([1.0, -1.0]))

    np.testing.assert_array_equal(run(body), [-2, -1])


def test_dtype_chooses_the_type_and_casts_floats_on_their_hosts():
    def body(x, y):
        product = tk.from_jax(jnp.matmul, dtype=tk.fixed(9, 10))(x, y)
        assert product.dtype == tk.fixed(9, 10)
        return product

    np.testing.assert_array_equal(run(body, (tk.float32, FIXED)), -X @ X)


def test_it_runs_inside_a_loop_of_the_language():
    def thrice(i, total, x):
        return lax.fori_loop(0, 3, lambda j, t: t + x * (i + j), total)

    def body(x, y):
        return tk.loop(2, lambda i, total: tk.from_jax(thrice)(i, total, x), y)

    np.testing.assert_array_equal(run(body), 8 * X)


def test_floats_on_a_host_keep_their_infinities():
    def fn(x):
        return jnp.log(x - 1), jnp.isnan(jnp.sqrt(-x)), (x / 0) * 0, jnp.nanmax(jnp.log(x - 2))

    with jax.enable_x64(True):
        assert_same(on_host(fn, X), [np.asarray(y) for y in fn(X)], 1e-15)


def test_a_program_that_needs_32_bit_types_is_traced_with_them():
    def fn(x):
        return lax.scan(lambda total, row: (total + row, None), jnp.zeros(2, jnp.float32), x)[0]

    assert_same(rehearsed(fn, X), [X.sum(axis=0)])


def test_any_primitive_runs_on_constants_or_if_it_is_unused():
    def fn(x):
        jax.debug.print("{}", x)
        jnp.linalg.eigh(x)
        return x * jnp.abs(jnp.fft.fft(jnp.linalg.svd(X, compute_uv=False)))

    assert_same(rehearsed(fn, X), [X * [5, 5**0.5]], 2 * STEP)


@jax.jit
def spectrum(x):
    return jnp.linalg.eigvalsh(x)


REFUSED = [
    (spectrum, "eigh.*power iteration"),
    (lambda x: jnp.fft.rfft(x).real, "fft.*sines and cosines"),
    (
        lambda x: lax.while_loop(lambda y: y.sum() > 1, lambda y: y / 2, x),
        "private cond.*fori_loop",
    ),
    (lambda x: jax.random.normal(jax.random.key(x.argmax())), "public key"),
    (lambda x: jax.pure_callback(np.sin, x, x), "no Python"),
    (lambda x: jnp.frexp(x), "floating-point bits"),
    (lambda x: x if x.sum() > 0 else -x, "jnp.where"),
    (lambda x: x[x > 0], "shape that depends on the data"),
    (lambda x: np.sin(x), "jax.numpy"),
    (lambda x: jnp.unique(x), "size="),
]


@pytest.mark.parametrize(("fn", "remedy"), REFUSED)
def test_a_refusal_names_the_line_and_a_way_round(fn, remedy):
    lines, first = inspect.getsourcelines(fn)
    with pytest.raises(
        tk.TraceError, match=f"^test_boundary.py:{first + len(lines) - 1}: .*{remedy}"
    ):
        graph_of(fn, X)


@pytest.mark.parametrize(
    ("fn", "error", "cause"),
    [
        (lambda x: x @ jnp.ones(3), tk.ShapeError, r"contracting dimensions.*\(2,\) and \(3,\)"),
        (lambda x: jax.grad(jnp.sin)(x), tk.ShapeError, "scalar-output"),
        (lambda x: lax.scan(lambda c, y: (c + y, y), 0.0, x), tk.ShapeError, "carry"),
        (lambda x: x[x], tk.TraceError, "integer or boolean"),
        (lambda x: x[0, 0, 0], tk.TraceError, "Too many indices"),
        (lambda x: eqx.nn.Linear(3, 1, key=jax.random.key(0))(x), tk.ShapeError, "dot_general"),
    ],
)
def test_what_jax_refuses_is_a_short_error_with_the_line(fn, error, cause):
    line = fn.__code__.co_firstlineno
    with pytest.raises(
        error, match=rf"^test_boundary.py:{line}: .*{cause}.*float32\[2, 2\]"
    ) as info:
        graph_of(fn, X)
    assert len(str(info.value)) < 600
    assert info.value.__suppress_context__


def test_the_functions_own_error_is_left_as_it_is():
    with pytest.raises(KeyError):
        graph_of(lambda x: {"w": x}["b"], X)


def test_an_overflow_names_the_line_inside_the_function():
    def fn(x):
        y = jax.nn.relu(x) + 100
        return jnp.square(y)

    with pytest.raises(tk.RangeError, match=f"test_boundary.py:{fn.__code__.co_firstlineno + 2}:"):
        rehearsed(fn, X)


def test_bad_arguments():
    add = tk.from_jax(jnp.add)
    with pytest.raises(tk.DTypeError, match=r"float cannot be shared.*dtype="):
        run(add, (tk.float64, tk.float64))
    with pytest.raises(tk.DTypeError, match=r"fixed\(13, 18\) and fixed\(9, 10\).*dtype="):
        run(add, (FIXED, tk.fixed(9, 10)))
    for closed in (lambda a, y: a * y, lambda a, y: jnp.dot(a, y), lambda a, y: y):
        with pytest.raises(tk.TraceError, match=r"test_boundary.py.*Pass it as an argument"):
            run(lambda x, y, closed=closed: tk.from_jax(lambda a: closed(a, y))(x))
    with pytest.raises(tk.ArgumentTypeError, match="takes a function"):
        tk.from_jax(3)
    with pytest.raises(tk.ArgumentTypeError, match="stands for JAX's floats"):
        tk.from_jax(jnp.add, dtype=tk.int32)
