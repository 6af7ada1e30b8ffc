"""The gradients that calibration rests on, and the ops whose result has a type of its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from protocols.masking import unmasked
from protocols.parties import Unwatched
from scipy import special

import triskel as tk
from triskel.calibration.gradients import rule_for, shaped_like
from triskel.compiler.lower import lower
from triskel.compiler.proofs import with_guards
from triskel.dtypes import Fixed
from triskel.graph import build
from triskel.graph.evaluate import unrounded
from triskel.graph.node import Graph, Origin, Placement

HOST, TRIO = Placement.host("a"), Placement("replicated", "joint", ("a", "b", "c"))
HERE, RNG = Origin("test.py", 1), np.random.default_rng(0)
ALONG = {"axis": 1, "keepdims": False}


def argument(name, x, dtype):
    return build.make("argument", [], HOST, HERE, name=name, dtype=dtype, shape=x.shape)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "oracle"),
    [
        ("sub", [(3, 1), (4,)], {}, jnp.subtract),
        ("div", [(3, 4), (4,)], {}, jnp.divide),
        ("maximum", [(3, 4), (3, 4)], {}, jnp.maximum),
        ("rsqrt", [(5,)], {}, jax.lax.rsqrt),
        ("matmul", [(2, 3, 4), (4, 5)], {}, jnp.matmul),
        ("matmul", [(4,), (2, 4, 5)], {}, jnp.matmul),
        ("matmul", [(3, 4), (4,)], {}, jnp.matmul),
        ("transpose", [(2, 3, 4)], {"axes": (1, -1, 0)}, lambda x: x.transpose(1, 2, 0)),
        ("concatenate", [(2, 3), (1, 3)], {"axis": 0}, lambda *x: jnp.concatenate(x)),
        ("index", [(4, 3)], {"key": (slice(None, None, -2), 1)}, lambda x: x[::-2, 1]),
        ("mean", [(2, 3)], ALONG, lambda x: x.mean(1)),
        ("prod", [(2, 3)], ALONG, lambda x: x.prod(1)),
        ("max", [(2, 3)], ALONG, lambda x: x.max(1)),
        ("std", [(2, 5)], {**ALONG, "ddof": 1}, lambda x: x.std(1, ddof=1)),
        ("softmax", [(2, 5)], {"axis": -1}, jax.nn.softmax),
        ("log_softmax", [(2, 5)], {"axis": -1}, jax.nn.log_softmax),
        ("cumsum", [(5,)], {"axis": 0}, jnp.cumsum),
        (
            "inverse",
            [(2, 2)],
            {},
            lambda x: x[::-1, ::-1].T * np.array([[1, -1], [-1, 1]]) / det(x),
        ),
    ],
)
def test_a_gradient_is_that_of_jax(op, shapes, attrs, oracle, unoptimised):
    values = [RNG.uniform(0.5, 2, shape) for shape in shapes]
    args = [argument(str(i), x, tk.float64) for i, x in enumerate(values)]
    node = build.make(op, args, HOST, HERE, **attrs)
    y = unrounded(node, *values)
    g = RNG.normal(size=y.shape)
    wanted = jax.jit(lambda g, *x: jax.vjp(oracle, *x)[1](g))(g, *values)
    for i, want in enumerate(wanted):
        got = shaped_like(rule_for(node)(node, g, y, values, i), values[i])
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-5)


def det(x):
    return x[0, 0] * x[1, 1] - x[0, 1] * x[1, 0]


def with_own_type(op, into, *given, **attrs):
    """An op on shares of (array, type) pairs."""
    args = [
        build.make("identity", [argument(str(i), *each)], TRIO, HERE)
        for i, each in enumerate(given)
    ]
    attrs |= {"into": into} if into else {}
    opened = build.make("identity", [build.make(op, args, TRIO, HERE, **attrs)], HOST, HERE)
    graph = with_guards(Graph([build.make("output", [opened], HOST, HERE, name="y")]))
    assert [x.host for x in unmasked(lower(graph))] == ["a"]  # The reveal.
    arguments = {str(i): x for i, (x, _) in enumerate(given)}
    return Unwatched().evaluate_computation(graph, arguments)["y"]


def narrow(whole, frac):
    return Fixed(whole + frac + 10, whole, frac)


CURVES = {
    "gelu": (lambda x: x * special.ndtr(x), {"approximate": False}),
    "sigmoid": (special.expit, {}),
    "tanh": (np.tanh, {}),
    "softplus": (lambda x: np.logaddexp(x, 0), {}),
}


@pytest.mark.parametrize("op", CURVES)
@pytest.mark.parametrize(
    ("whole", "given", "frac"), [(8, 8, 8), (2, 20, 3), (12, 2, 13), (7, 18, 22)]
)
def test_an_activation_is_within_3_units_of_its_own_type(op, whole, given, frac):
    x = np.concatenate(
        [RNG.uniform(-1, 1, 600) * size for size in (min(2**whole - 1, 20), 2**whole - 1)]
    )
    x, (oracle, attrs) = np.round(x * 2**given) / 2**given, CURVES[op]
    got = with_own_type(op, Fixed(47, whole + 1, frac), (x, narrow(whole, given)), **attrs)
    assert (np.abs(got - oracle(x)) <= 3 * 2.0**-frac * np.clip(oracle(x), 1, 4)).all()


@pytest.mark.parametrize(
    ("whole", "given", "frac", "n"), [(7, 7, 11, 128), (1, 2, 3, 3), (15, 20, 24, 9)]
)
def test_a_softmax_is_within_3_units_of_its_own_type(whole, given, frac, n):
    x = RNG.uniform(-1, 1, (30, n)) * np.geomspace(0.1, 2**whole - 0.5, 30)[:, None]
    x = np.round(x * 2**given) / 2**given
    got = with_own_type("softmax", narrow(1, frac), (x, narrow(whole, given)), axis=-1)
    assert np.abs(got - special.softmax(x, -1)).max() <= 3 * 2.0**-frac


def test_a_sine_is_right_in_a_ring_with_no_room_for_a_product():
    x = np.arange(-120, 120, 1.25)
    assert np.abs(with_own_type("sin", None, (x, narrow(7, 18))) - np.sin(x)).max() < 3 * 2.0**-18


def test_a_product_of_two_types_is_rounded_once_and_guarded():
    x, y = RNG.integers(-999, 999, (4, 9)) / 8, RNG.integers(-99, 99, (9, 3)) / 2**13
    given = (x, Fixed(35, 9, 3)), (y, Fixed(64, 20, 13))
    assert np.abs(with_own_type("matmul", narrow(4, 6), *given) - x @ y).max() < 2.0**-6
    with pytest.raises(tk.RangeError, match="Overflow"):
        with_own_type("matmul", narrow(4, 6), given[0], (y * 977, given[1][1]))


@pytest.mark.parametrize("into", [tk.int64, "fixed", tk.fixed(3, 8, rounding="nearest")])
def test_a_result_type_that_shares_cannot_give_is_refused(into):
    with pytest.raises(tk.DTypeError, match="into"):
        with_own_type("tanh", into, (np.zeros(2), narrow(3, 8)))
