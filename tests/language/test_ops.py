"""Each op against NumPy: the same code runs with `n` as `numpy` and as `triskel`."""

import inspect

import numpy as np
import pandas as pd  # noqa: F401
import pytest
import scipy.special

import triskel as tk

rng = np.random.default_rng(0)
A = rng.integers(-40, 40, (3, 4)) / 8
B = rng.integers(1, 40, (3, 4)) / 8
C = rng.integers(-16, 16, (2, 4, 3)) / 8
I = rng.integers(-9, 9, (3, 4))  # noqa: E741
J = rng.integers(1, 9, (3, 4)).astype(np.int32)
P, Q = rng.random((2, 3, 4)) < 0.5

ARRAYS = {"a": A, "b": B, "c": C, "i": I, "j": J, "p": P, "q": Q}
CASES = """
a + b; a - b; a * b; a / b; -a; +a; abs(a); 1 + a; 2.5 - a; a * 3; 3 / b; a / 40; B * a; B[0] - a
a + [1, 2, 3, 4]; np.float32(2) * a; a + True; a + i; a * p; p * a; p * 2; i * p; a - p; i + j
a < b; a <= b; a > 1; a >= b; a == b; a != b; 1 < a; B >= a; i == 3; i < j; p == q; p < q
p & q; p | q; p ^ q; ~p; p & True; Q | p; p + q; p * q
n.logical_and(p, a); n.logical_or(p, q); n.logical_xor(i, q); n.logical_not(i)
n.greater(a, b); n.greater_equal(a, 0); n.less_equal(i, j); n.not_equal(p, q)
n.where(p, a, b); n.where(a > 0, a, 0); n.where(p, 1, 2); n.where(P, a, 0.5); n.where(i, p, q)
n.maximum(a, b); n.minimum(a, 0); n.maximum(p, q); n.minimum(i, j)
n.clip(a, -1, 2); a.clip(max=b); n.clip(i, 0, None); n.clip(a, -np.inf, 1)
n.floor(a); n.ceil(a); n.round(a + 1 / 64); n.round(a + 1 / 64, 1); n.sign(a); n.sign(i); n.abs(p)
n.round(1000 + a / 4 + 1 / 256, 2); n.round(a + 1 / 256, 4); n.round(a, 7); n.round(9 * a + 0.5, -1)
n.square(a); a**2; a**3; b**-2; b**0.5; b**-0.5; b**1.5; a**0; a**1; i**3; 2**a; n.power(b, -0.25)
n.sqrt(b); n.exp(a); n.expm1(a); n.log(b); n.log2(b); n.log1p(b); n.reciprocal(b)
n.sin(a); n.cos(a); n.tanh(a); a * (1 / n.sqrt(9.0))
a @ b.T; c @ a; a[0] @ b[0]; B @ c; i @ j.T; p @ q.T; n.dot(a, b.T); a.dot(b[0]); n.outer(a[0], b)
n.sum(a); a.sum(0); a.sum((0, -1), keepdims=True); p.sum(); j.sum(1); n.prod(b, 0); j.prod(1)
a.mean(); n.mean(c, axis=(0, 2)); a.var(0); n.var(a, ddof=1); a.std(-1, keepdims=True)
a.max(); n.min(c, 1); p.max(0); i.min(axis=1, keepdims=True); p.any(1); n.all(a, 0)
a.argmax(); n.argmin(c, -1); p.argmax(1); a.cumsum(); n.cumsum(j, 1); p.cumsum(0)
n.sort(a); n.sort(i, 0); n.sort(p, None); n.argsort(i, kind="stable"); a.argsort(0, "stable")
a.reshape(-1); a.reshape(2, 6); n.reshape(a, [4, -1]); a.ravel(); n.reshape(a, n.shape(b.T))
c.T; c.transpose(1, 0, 2); c.transpose((2, 0, 1)); n.transpose(c, [0, -1, 1]); c.swapaxes(0, 1)
n.expand_dims(a, -1); n.expand_dims(a, (0, 2)); a[None].squeeze(); n.squeeze(a[:1], 0)
n.atleast_2d(a[0]); n.atleast_2d(c); n.broadcast_to(a[0], (2, 4)); a + n.zeros((2, 1, 1))
n.concatenate([a, b, B]); n.concatenate((a, i), -1); n.concatenate([p, q], None)
n.concatenate([a + k for k in range(12)]); n.stack([a, b], 1); n.stack(list(a)); n.stack(a, -1)
n.take(a, [5, -1]); a.take([[0], [2]], 1); a * n.ones(n.shape(b)); a + n.full(4, 2); n.ones_like(i)
a.astype(bool); p.astype(np.int32); i.astype(np.int32); b.astype(np.int64)
a / n.shape(a)[0]; a * len(a) * a.ndim * a.size; np.exp(a); np.sum(a, axis=0); np.where(p, a, b)
np.concatenate([a, b]); np.add(1, a); np.invert(p); np.mean(a); pd.Series(B[0]) * a[0]
"""
HOST_CASES = """
i / j; i * 2.5; i // j; a % b; 7 // j; i & j; ~i; j << 2; i >> 1; b**a; n.sqrt(j); i.mean(); p.std()
a.astype(np.float32) + 1.0; a.astype(np.float32) * b; a[a > 0]; a[:, q[0]]; a[j % 3]; n.round(i, -1)
n.dot(a, c); n.dot(a, 2.0)
"""


def by_line(cases):
    lines = [line.split("; ") for line in cases.strip().splitlines()]
    return pytest.mark.parametrize("cases", lines, ids=[line[0] for line in lines])


def check(trio, cases, where, **how):
    """The cases run as one computation."""
    codes = [compile(case, case, "eval") for case in cases]
    used = [name for name in ARRAYS if any(name in (*x.co_names, "a") for x in codes)]

    def function(n, *arrays):
        names = {**globals(), "n": n, **dict(zip(used, arrays, strict=True))}
        return tuple(eval(code, names) for code in codes)

    arrays = [ARRAYS[name] for name in used]
    results = trio.run(lambda *xs: function(tk, *xs), *arrays, where=where, **how)
    wanted = map(np.asarray, function(np, *arrays))
    # On shares: 8 last-place units for each step, and no case has more than four.
    unit = 1e-12 if where == trio.ann else 32 * 2.0**-18
    for case, got, want in zip(cases, results if cases[1:] else [results], wanted, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), case
        np.testing.assert_allclose(got.astype(float), want.astype(float), unit, unit, err_msg=case)


@by_line(CASES + HOST_CASES.lstrip())
def test_on_a_host(trio, cases):
    check(trio, cases, trio.ann)


@by_line(CASES)
def test_on_shares(trio, cases):
    check(trio, cases, trio.joint, real=True)


@by_line(CASES)
def test_with_no_declared_shapes(trio, cases):
    # One at a time, since a case that needs the shapes would supply them to the others.
    for case in cases:
        check(trio, [case], trio.joint, declared=False)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (tk.sigmoid, scipy.special.expit),
        (tk.erf, scipy.special.erf),
        (tk.relu, lambda x: np.maximum(x, 0)),
        (tk.gelu, lambda x: x * scipy.special.ndtr(x)),
        (tk.softplus, lambda x: np.logaddexp(x, 0)),
        (tk.softmax, lambda x: scipy.special.softmax(x, -1)),
        (lambda x: tk.log_softmax(x, 0), lambda x: scipy.special.log_softmax(x, 0)),
        (
            lambda x: tk.softmax(x, where=[True, True, False, True]),
            lambda x: scipy.special.softmax(x - [0, 0, np.inf, 0], -1),
        ),
        (lambda x: tk.rsqrt(abs(x) + 1), lambda x: (abs(x) + 1) ** -0.5),
        (lambda x: tk.add_n([x, x, 1]), lambda x: 2 * x + 1),
        (lambda x: tk.add_n([x > 0, x > 1]), lambda x: np.sum([x > 0, x > 1], 0)),
        (lambda x: tk.mux(x < 0, x, 1), lambda x: np.where(x < 0, x, 1)),
        (lambda x: tk.index_axis(x, -1, 2), lambda x: x[:, 2]),
        (lambda x: tk.index_axis(x, 0, -1), lambda x: x[-1]),
        (lambda x: tk.sliced(x, 1, 3), lambda x: x[1:3]),
        (lambda x: tk.strided_slice(x, [slice(None, None, -2)]), lambda x: x[::-2]),
        (lambda x: tk.select(x, 0, [True, False, True]), lambda x: x[[0, 2]]),
        (lambda x: tk.atleast_2d(x[0], to_column_vector=True), lambda x: x[0, :, None]),
        (lambda x: tk.mean(x > 0, dtype=x.dtype), lambda x: np.mean(x > 0)),
    ],
)
def test_ops_that_numpy_lacks(trio, ours, theirs):
    np.testing.assert_allclose(trio.run(ours, A, where=trio.ann), theirs(A), atol=1e-12)
    np.testing.assert_allclose(trio.run(ours, A, real=True), theirs(A), 2.0**-15, 2.0**-15)


def test_inverse(trio):
    got = trio.run(tk.inverse, B[:, :3], where=trio.ann)
    np.testing.assert_allclose(got @ B[:, :3], np.eye(3), atol=1e-12)


def test_placement_is_keyword_only_on_every_op():
    functions = [getattr(tk, name) for name in tk.__all__]
    found = [
        inspect.signature(f).parameters.get("placement") for f in functions if inspect.isfunction(f)
    ]
    kinds = [parameter.kind for parameter in found if parameter]
    assert len(kinds) > 90
    assert set(kinds) == {inspect.Parameter.KEYWORD_ONLY}


def test_constants_fold_unless_they_grow(trio):
    with trio.joint:
        assert float(1 / tk.sqrt(tk.constant(16.0))) == 0.25
        assert tk.zeros((1000, 1000))._node.op == "broadcast_to"


def test_a_product_with_a_secret_boolean_is_a_choice(trio):
    ops = [node.op for node in trio.trace(lambda x, p: p * x, A, P).nodes]
    assert "where" in ops
    assert "mul" not in ops


def test_public_numbers_keep_their_precision(trio):
    got = trio.run(lambda x: (x * 1e-7, x / 1e7), np.array([8000.0]), real=True)
    np.testing.assert_allclose(got, 8e-4, atol=2 * 2.0**-18)
