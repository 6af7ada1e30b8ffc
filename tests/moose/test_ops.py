"""Moose's ops: their results, their accuracy, and the faults that are not reproduced."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import triskel.moose as pm

rng = np.random.default_rng(0)
X = np.array([[1.5, -2.0, 3.0], [0.25, 5.0, -6.0]])
Y = np.array([[2.0, -4.0, 3.0], [-1.0, 0.5, 8.0]])


@pytest.mark.parametrize(
    ("ours", "theirs", "low", "high"),
    [
        (pm.exp, np.exp, -4.2, 3),
        (pm.sigmoid, expit, -4.2, 3),
        (pm.log, np.log, 1, 43),
        (pm.log2, np.log2, 1, 43),
        (pm.sqrt, np.sqrt, 1, 8),
        (pm.relu, lambda x: np.maximum(x, 0), -3, 10),
    ],
)
def test_accuracy_of_functions(stage, ours, theirs, low, high):
    x = np.linspace(low, high, 200)
    assert np.abs(stage.run(ours, x) - theirs(x)).max() < 1.5e-5


def test_accuracy_of_a_logistic_score(stage):
    x, w = np.array([2.0, 1.0, -0.7]), np.array([0.5, 0.1, 0.2])
    assert abs(stage.run(lambda x, w: pm.sigmoid(pm.dot(x, w)), x, w) - expit(x @ w)) < 1.5e-7


def test_sigmoid_saturates(stage):
    assert stage.run(pm.sigmoid, [-100.0, 100.0, 1000.0]).tolist() == [0, 1, 1]


@pytest.mark.parametrize(("shape", "axis"), [((3, 5), 0), ((2, 3, 4), 2)])
def test_accuracy_of_softmax(stage, shape, axis):
    x = rng.uniform(-3, 12, shape)
    got = stage.run(lambda x: pm.softmax(x, axis=axis, upmost_index=shape[axis]), x)
    assert np.abs(got - softmax(x, axis)).max() < 1.5e-2


def test_integer_bits_are_not_enforced(stage):
    x, y = np.array([521.3, -400.1, 2.2]), np.array([-521.0, 300.7, 2.1])

    def mirrored(_):
        with stage.mir:
            encoded = pm.cast(pm.constant(x), pm.fixed(8, 27))
        return pm.identity(encoded)

    both = stage.run(lambda x, y: pm.concatenate([pm.maximum([x, y]), pm.mux(x < y, y, x)]), x, y)
    assert np.abs(both.reshape(2, 3) - np.maximum(x, y)).max() < 1.5e-7
    assert np.abs(stage.run(mirrored, x) - x).max() < 1.5e-7


@pytest.mark.parametrize("dtype", [pm.fixed(14, 23), pm.fixed(8, 27)], ids=str)
def test_integers_stay_exact(stage, dtype):
    arrays = list(rng.integers(-521, 521, (12, 2, 3)).astype(float))

    def everything(*xs):
        return pm.concatenate([pm.add_n(xs), pm.maximum(xs[:3]), *xs])[1:, ::2]

    want = np.concatenate([np.sum(arrays, 0), np.max(arrays[:3], 0), *arrays])[1:, ::2]
    np.testing.assert_array_equal(stage.run(everything, *arrays, dtype=dtype), want)


@pytest.mark.parametrize("dtype", [pm.float32, pm.float64], ids=str)
def test_host_functions_are_numpys_in_that_dtype(stage, dtype):
    x = np.linspace(-4.2, 3, 50).astype(dtype.numpy_dtype)
    assert np.abs(stage.on_host(pm.exp, x, dtype=dtype) - np.exp(x)).max() < 1.5e-8
    assert np.abs(stage.on_host(pm.sigmoid, x, dtype=dtype) - 1 / (1 + np.exp(-x))).max() < 1.5e-8


@pytest.mark.parametrize("dtype", [pm.fixed(14, 23), pm.fixed(24, 40)], ids=str)
def test_division(stage, dtype):
    unit = 8 * 2.0**-dtype.fractional_precision
    for x, y in [(X, Y[0]), (-7.0, 2.0)]:
        np.testing.assert_allclose(
            stage.run(pm.div, x, y, dtype=dtype), np.divide(x, y), unit, unit
        )
    got = stage.run(lambda x, y: x / pm.sqrt(y), 300.0, 1.2e5, dtype=pm.fixed(24, 40))
    assert abs(got - 300 / 1.2e5**0.5) < 1e-10


CASES = [
    (lambda x, y: x + y - x * y, X + Y - X * Y),
    (lambda x, y: -x + abs(y), -X + abs(Y)),
    (lambda x, y: 2.0 * x + 1 - Y * y / 4, 2 * X + 1 - Y * Y / 4),
    (lambda x, y: x @ pm.transpose(y), X @ Y.T),
    (lambda x, y: pm.square(x), X**2),
    (lambda x, y: pm.sum(x), X.sum()),
    (lambda x, y: pm.mean(x, axis=0), X.mean(0)),
    (lambda x, y: pm.sum(x, -1), X.sum(-1)),
    (lambda x, y: pm.maximum([x, y]), np.maximum(X, Y)),
    (lambda x, y: pm.mux(pm.greater(x, y), x, 0), np.where(X > Y, X, 0)),
    (lambda x, y: (x <= y) & ~(x == y) | (x >= 5), (X < Y) | (X >= 5)),
    (lambda x, y: pm.logical_or(x < 0, x != y) ^ (y > 0), ((X < 0) | (X != Y)) ^ (Y > 0)),
    (lambda x, y: pm.argmax(x, axis=1, upmost_index=3), X.argmax(1).astype(np.uint64)),
    (lambda x, y: pm.expand_dims(x, [0, 2]), X[None, :, None]),
    (lambda x, y: pm.squeeze(pm.expand_dims(x, -1)), X),
    (lambda x, y: pm.index_axis(x, axis=-1, index=1), X[:, 1]),
    (lambda x, y: pm.reshape(x, [3, 2]), X.reshape(3, 2)),
    (lambda x, y: pm.reshape(x, pm.shape(pm.transpose(y))), X.reshape(3, 2)),
    (lambda x, y: pm.atleast_2d(x[0], to_column_vector=True), X[0, :, None]),
    (lambda x, y: pm.atleast_2d(x[0, 0]), X[:1, :1]),
    (lambda x, y: pm.strided_slice(x, [slice(None, None, -1)]), X[::-1]),
    (lambda x, y: pm.expand_dims(x, 0)[..., 1:], X[None, :, 1:]),
    (lambda x, y: x[None, :, [2, 0]], X[None, :, [2, 0]]),
    (lambda x, y: pm.sliced(x[1], 1, 3), X[1, 1:3]),
    (lambda x, y: pm.shape(x)[1:], np.array([3])),
    (lambda x, y: pm.shape(x)[0], np.array(2)),
    (lambda x, y: x + pm.ones([2, 1], x.vtype.dtype), X + 1),
    (lambda x, y: pm.zeros((pm.shape(x)[1], 1), x.vtype.dtype), np.zeros((3, 1))),
    (lambda x, y: pm.select(x, 1, pm.constant([True, False, True])), X[:, ::2]),
]


@pytest.mark.parametrize(("function", "want"), CASES, ids=range(len(CASES)))
def test_ops_on_hosts_and_on_shares(stage, function, want):
    results = [
        stage.on_host(function, X, Y),
        stage.on_host(function, X, Y, dtype=pm.fixed(8, 27)),
        stage.run(function, X, Y),
    ]
    for got in results:
        assert (type(got), got.shape, got.dtype) == (np.ndarray, want.shape, want.dtype)
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=2.0**-26)


def test_encoding_goes_toward_zero(stage):
    x, coarse = np.array([0.99, -0.99]), pm.fixed(8, 2)
    assert stage.run(pm.identity, x, dtype=coarse).tolist() == [0.75, -0.75]
    public = stage.run(lambda: pm.constant(x, dtype=coarse, placement=stage.mir))
    assert public.tolist() == [0.75, -0.75]


def test_argmax_goes_past_255_and_heeds_upmost_index_on_shares(stage):
    x = np.zeros(300)
    x[[1, 280, 290]] = 1, 2, 2
    assert stage.run(lambda x: pm.argmax(x, 0, 300), x) == 280
    assert stage.run(lambda x: pm.argmax(x, 0, 2), x) == 1
    assert stage.on_host(lambda x: pm.argmax(x, 0, 2), x, dtype=pm.fixed(8, 27)) == 280


def test_casts_on_a_host(stage):
    x = np.array([2.7, 0.0])
    assert stage.on_host(lambda x: pm.cast(x, np.uint64), x).tolist() == [2, 0]
    assert stage.on_host(lambda x: pm.cast(x, pm.bool_), x).tolist() == [True, False]
    with pytest.raises(RuntimeError, match="does not fit"):
        stage.on_host(lambda x: pm.cast(x, pm.uint64), -x)


def test_atleast_2d_refuses_three_axes(stage):
    with pytest.raises(RuntimeError):
        stage.on_host(pm.atleast_2d, np.ones((1, 2, 3)))


def test_mirrored_values_join_lists_and_host_ops(stage):
    def join(x):
        c = pm.constant(Y, dtype=x.vtype.dtype, placement=stage.mir)
        return pm.concatenate([pm.add_n([x, c]), c * x])

    for got in (stage.run(join, X), stage.on_host(join, X)):
        np.testing.assert_array_equal(got, np.concatenate([X + Y, X * Y]))


def test_a_secret_moves_between_trios(stage):
    other = pm.replicated_placement("other", [stage.bob, pm.host_placement("dave"), stage.alice])
    got = stage.run(lambda x: pm.mul(x + 1, x, placement=other), X)
    np.testing.assert_array_equal(got, (X + 1) * X)


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        (True, None, np.array(True)),
        ([1, 2], np.float32, np.array([1, 2], np.float32)),
        (np.float32(1.5), None, np.array(1.5, np.float32)),
        (3, pm.uint64, np.array(3, np.uint64)),
        (np.array([1.5]), pm.fixed(14, 23), np.array([1.5])),
        (np.array([-np.inf, np.nan, 1e-300]), None, np.array([-np.inf, np.nan, 1e-300])),
        (np.zeros((0, 3, 2)), None, np.zeros((0, 3, 2))),
        (1.5, None, np.array(1.5)),
    ],
    ids=str,
)
def test_constants(stage, value, dtype, want):
    got = stage.on_host(lambda: pm.constant(value, dtype))
    np.testing.assert_array_equal(got, want, strict=True)


def test_a_long_chain(stage):
    assert stage.on_host(lambda x: sum([x] * 1200), 0.125) == 150
