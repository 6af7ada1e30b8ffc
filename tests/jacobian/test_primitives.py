"""Each rule, and the fallback, against `jax.jacrev`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from triskel.errors import ArgumentError
from triskel.jacobian import jacrev, jacve
from triskel.scaling import FPFormat

X = np.array([[0.3, -0.7, 0.5], [0.9, 0.2, -0.4]], np.float32)


def with_backward_rule(rule):
    @jax.custom_vjp
    def fun(x):
        return x

    fun.defvjp(lambda x: (x, x), lambda x, cotangent: (rule(x, cotangent),))
    return fun


def recurrence(x):
    return lax.scan(lambda carry, row: (jnp.sin(carry) * row, carry.sum()), x[0], x)


SCALAR_RULES = [
    *(jnp.negative, jnp.abs, jnp.square, jnp.sqrt, jnp.exp, jnp.log, jnp.log1p, lax.logistic),
    *(jnp.sin, jnp.cos, jnp.tan, jnp.sinh, jnp.cosh, jnp.tanh, lax.erf, lax.erfc),
    *(jnp.arcsin, jnp.arccos, jnp.arctan, jnp.arcsinh, jnp.arctanh, lambda x: jnp.arccosh(1 + x)),
    *(lambda x, n=n: lax.integer_pow(x, n) for n in (-2, -1, 0, 1, 2, 3)),
    *(lambda x: x**x, lambda x: 2.0**x, lambda x: jnp.arctan2(x, 1 - x), lambda x: lax.rem(1.0, x)),
    *(lambda x: x * x, lambda x: x + x, lambda x: x - x, lambda x: x / x, lambda x: x),
    *(jax.device_put, jnp.copy, lax.stop_gradient, jnp.floor, lambda x: x * (x >= 0)),
    *(lax.rsqrt, jnp.expm1, jax.nn.silu, jax.checkpoint(jnp.sin)),
]

ARRAY_CASES = {
    "dot with itself": lambda x: jnp.dot(x[0], x[0]),
    "batched dot": lambda x: jnp.einsum("bij,kbi->kjb", x[:, :, None] * x[0], jnp.stack([x, x])),
    "elements": lambda x: jnp.stack([x[0, 0] * x[0, 2], x[1, 1]], axis=-1),
    "strides": lambda x: x[::-1, ::2],
    "reshapes": lambda x: (x.reshape(3, 2), x.T, x[None], lax.reshape(x, (6,), (1, 0))),
    "concatenate": lambda x: (
        jnp.concatenate([x, 2 * x[:, :1], x], 1) + jnp.hstack([x, x.T[:2]])[0, 0]
    ),
    "extremes": lambda x: (x.min(-1), x.max(0), jnp.maximum(x[:, :1], x[0])),
    "constants": lambda x: x * np.arange(3.0) / jnp.arange(1.0, 4.0) + jnp.tril(x),
    "select": lambda x: lax.select_n(jnp.array([[0, 1, 2]] * 2), x, 2 * x, x * x),
    "nested jit": lambda x: (jnp.clip(x, -0.5, 0.6), jnp.var(x, 1)),
    "gather and sort": lambda x: (x[jnp.array([1, 1]), jnp.array([0, 2])], jnp.sort(x)),
    "split": lambda x: jnp.multiply(*jnp.split(x, 2)),
    "convolution": lambda x: jnp.convolve(x[0], x[1]),
    "scan": recurrence,
    "cond": lambda x: lax.cond(x.sum() > 0, lambda: x @ x.T, lambda: x[:, :2]),
    "solve": lambda x: jnp.linalg.solve(x @ x.T, x[:, 0]),
    "custom_vjp": lambda x: with_backward_rule(lambda x, g: g[::-1] * x)(x),
    "empty": lambda x: (x[:0], x[:0].sum() + x[0]),
}


def test_scalar_rules(assert_same, run):
    def slopes(x):
        return [(jacve(f, "rev", count_ops=True)(x)[0][0], jax.grad(f)(x)) for f in SCALAR_RULES]

    for got, want in run(slopes, np.float32(0.3)):
        assert_same(got, want, tolerance=1e-6)


@pytest.mark.parametrize("name", ARRAY_CASES)
def test_array_primitives(name, assert_same, run):
    def fun(x):  # The steps around a case make each order pass values through it.
        return jax.tree.map(jnp.sin, ARRAY_CASES[name](x * x.sum()))

    # Counting would fail if the whole function were handed to JAX.
    methods = [jacve(fun, order, count_ops=True) for order in ("fwd", "rev")]
    want, results = run(lambda x: (jax.jacrev(fun)(x), [m(x)[0] for m in methods]), X)
    for got in results:
        assert_same(got, want if isinstance(want, tuple) else (want,))


@pytest.mark.parametrize("order", ["fwd", "rev"])
def test_kinks_and_ties_go_as_in_jax(order, assert_same, run):
    def fun(x, y):
        return jnp.abs(x), jnp.maximum(x, y), jnp.minimum(x, y), jnp.stack([x, y]).max()

    got, want = (
        run(m, 0.0, 0.0) for m in (jacrev(fun, (0, 1), order=order), jax.jacrev(fun, (0, 1)))
    )
    assert_same(got, want)


@pytest.mark.parametrize("guard", [jax.nn.relu, lambda x: jnp.where(x > 0, x, 0)])
def test_a_branch_not_taken_hides_an_infinite_slope(guard):
    assert jacrev(lambda x: jnp.sqrt(guard(x)))(-1.0) == 0


def test_mixed_precision_gives_the_arguments_dtypes(assert_same, run):
    def fun(x, y):
        return (x.astype(jnp.float32) * y).astype(jnp.float16) * 3

    args = jnp.bfloat16(1.5), jnp.float32(2.25)
    assert_same(run(jacrev(fun, (0, 1), order="fwd"), *args), run(jax.jacrev(fun, (0, 1)), *args))


def test_double_precision():
    with jax.enable_x64(True):
        got = jacrev(lambda x: 0.1 * jnp.sin(x / 3), order="fwd")(np.float64(2))
        assert got.dtype == np.float64
        assert float(got) == pytest.approx(0.1 * np.cos(2 / 3) / 3, rel=1e-15)


def test_a_loop_that_is_not_differentiated_is_only_run():
    def fun(x):
        return x * lax.stop_gradient(lax.while_loop(lambda y: y < 10, lambda y: 2 * y, x))

    assert jacve(fun, "fwd", count_ops=True)(3.0)[0] == (12,)


def test_an_effect_happens_once():
    seen = []

    def body(_, x):
        jax.debug.callback(seen.append, x)
        return x * x

    assert jacrev(lambda x: lax.fori_loop(0, 1, body, x), order="fwd")(3.0) == 6
    jax.effects_barrier()
    assert seen == [3]


def through_a_ref(x):
    ref = jax.new_ref(x)
    ref[...] = ref[...] * x
    return ref[...]


clipped = with_backward_rule(lambda x, g: jnp.clip(g, -1, 1))
shifted = with_backward_rule(lambda x, g: g + x)
rounded = FPFormat(5, 2, "nearest").quantise_bwd

NO_GRAPH = {
    "clipped cotangent": lambda x: 5 * clipped(x * x),
    "shifted cotangent": lambda x: 5 * shifted(x * x),
    "shifted in a loop": lambda x: 5 * lax.fori_loop(0, 2, lambda _, y: shifted(y), x),
    "rounded cotangent": lambda x: 1.1 * rounded(x * x),
    "rounded in a loop": lambda x: 1.1 * lax.fori_loop(0, 2, lambda _, y: rounded(y * y), x),
    "complex inside": lambda x: jnp.abs(lax.complex(x, x * x)),
    "Python branch": lambda x: x * x if x > 0 else -x,
    "slice by a value": lambda x: jnp.stack([x * x, x])[: (x > 0).astype(int)].sum(),
    "mutable array": through_a_ref,
}


@pytest.mark.parametrize("name", NO_GRAPH)
def test_functions_with_no_graph_are_left_to_jax(name, assert_same):
    fun, x = NO_GRAPH[name], jnp.float32(3)
    assert_same(jacrev(fun, order="fwd")(x), jax.grad(fun)(x))
    with pytest.raises(ArgumentError, match=r"no graph to eliminate.*count_ops=False"):
        jacve(fun, "fwd", count_ops=True)(x)


@pytest.mark.parametrize("order", ["rev", "search"])
def test_large_irregular_edges_are_never_written_out(order):
    def loss(kernel, images):
        hidden = jax.nn.relu(lax.conv(images, kernel, (1, 1), "SAME"))
        return jnp.tanh(hidden.reshape(16, -1)[:, ::2]).sum()

    args = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [(8, 3, 3, 3), (16, 3, 32, 32)]]
    eqns = jax.make_jaxpr(jacrev(loss, (0, 1), order=order))(*args).eqns
    assert max(var.aval.size for eqn in eqns for var in eqn.outvars) == 16 * 8 * 32 * 32
