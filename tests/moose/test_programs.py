"""Whole programs of the kinds that Moose's users write."""

import numpy as np
import pytest
from scipy.special import expit

import triskel as tk
import triskel.moose as pm
from triskel.moose.predictors import linear_predictor, predictor

alice, bob, carole = hosts = [pm.host_placement(name) for name in ("alice", "bob", "carole")]
rep, mir = pm.replicated_placement("rep", hosts), pm.mirrored_placement("mir", hosts)
FIXED = pm.fixed(24, 40)
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Y = X @ [[1.0], [-2.0], [0.5]] + 3 + rng.normal(size=(40, 1)) / 4


def test_a_correlation_across_two_owners():
    @pm.computation
    def correlation():
        with alice:
            x = pm.cast(pm.load("x", dtype=pm.float64), dtype=FIXED)
        with bob:
            y = pm.cast(pm.load("y", dtype=pm.float64), dtype=FIXED)
        with rep:
            x, y = pm.sub(x, pm.mean(x, 0)), pm.sub(y, pm.mean(y, 0))
            spread = pm.sqrt(pm.mul(pm.sum(pm.square(x)), pm.sum(pm.square(y))))
            r = pm.div(pm.sum(pm.mul(x, y)), spread)
        with carole:
            return pm.save("r", pm.cast(r, dtype=pm.float64))

    stores = {"alice": {"x": X[:, 1:2]}, "bob": {"y": Y}}
    runtime = pm.LocalMooseRuntime(["alice", "bob", "carole"], storage_mapping=stores)
    assert runtime.evaluate_computation(correlation) == {}
    want = np.corrcoef(X[:, 1], Y[:, 0])[0, 1]
    assert runtime.read_value_from_storage("carole", "r") == pytest.approx(want, abs=1e-9)


def test_a_linear_regression_with_inverse(stage):
    @pm.computation
    def regression(
        x_key: pm.Argument(alice, vtype=pm.StringType()), y: pm.Argument(bob, dtype=pm.float64)
    ):
        with alice:
            x = pm.atleast_2d(pm.load(x_key, dtype=pm.float64), to_column_vector=True)
            bias = pm.expand_dims(pm.ones(pm.shape(x)[0:1], dtype=pm.float64), 1)
            x = pm.concatenate([bias, x], axis=1)
            solver = pm.dot(pm.inverse(pm.dot(pm.transpose(x), x)), pm.transpose(x))
            x, solver = pm.cast(x, FIXED), pm.cast(solver, FIXED)
        with bob:
            y = pm.cast(y, FIXED)
        with rep:
            w = pm.dot(solver, y)
            error = pm.mean(pm.square(pm.dot(x, w) - y), axis=0)
        with carole:
            return pm.cast(w, pm.float64), pm.cast(error, pm.float64)

    stage.runtime.write_value_to_storage("alice", "x", X)
    w, error = regression("x", Y).values()
    want, squares, *_ = np.linalg.lstsq(np.c_[np.ones(40), X], Y)
    np.testing.assert_allclose(w, want, atol=1e-9)
    np.testing.assert_allclose(error, squares / 40, atol=1e-9)


def test_a_logistic_regression_with_momentum(stage):
    def train(x, y, w, rate, sigmoid, transpose):
        velocity = 0
        for start in (0, 20):
            batch, labels = x[start : start + 20, :], y[start : start + 20, :]
            gradient = transpose(batch) @ (sigmoid(batch @ w) - labels) / 20
            velocity = 0.9 * velocity + gradient
            w = w - rate * velocity
        return w

    @pm.computation
    def fit(x: pm.Argument(alice, dtype=pm.float64), y: pm.Argument(bob, dtype=pm.float64)):
        x, y = pm.cast(x, FIXED, placement=alice), pm.cast(y, FIXED, placement=bob)
        with mir:
            rate, w = pm.constant(0.5, dtype=FIXED), pm.constant(np.zeros((3, 1)), dtype=FIXED)
        with rep:
            w = train(x, y, w, rate, pm.sigmoid, pm.transpose)
        return pm.cast(w, pm.float64, placement=bob)

    labels = (Y > 3) * 1.0
    want = train(X, labels, np.zeros((3, 1)), 0.5, expit, np.transpose)
    np.testing.assert_allclose(fit(X, labels)["output_0"], want, atol=1e-9)


def test_rows_that_a_host_selects_flow_into_shares(stage):
    def positives(x):
        with alice:
            kept = pm.select(x, 0, x[:, 0] > 0)
        return pm.mean(kept * kept, 0)

    want = (X[X[:, 0] > 0] ** 2).mean(0)
    np.testing.assert_allclose(stage.run(positives, X, dtype=FIXED), want, atol=1e-9)


def key_shares(key):
    a, b = rng.random((2, 128)) < 0.5
    parts = [a, b, a ^ b ^ np.unpackbits(np.frombuffer(key, np.uint8)).astype(bool)]
    return {
        f"aes_key/{host.name}/share{j % 3}": parts[j % 3]
        for i, host in enumerate(hosts)
        for j in (i, i + 1)
    }


def test_encrypted_inference_applies_the_post_transform(stage):
    w, key = np.array([[-1, 2, -0.5], [1, -2, 0.5]]), rng.bytes(16)
    wrapped = predictor.AesWrapper(linear_predictor.LinearClassifier)
    model = wrapped(w, [-1, 1], post_transform=linear_predictor.PostTransform.SIGMOID)
    got = model()(aes_data=tk.encrypt(key, X[:2]), **key_shares(key))["output_0"]
    np.testing.assert_allclose(got, expit(X[:2] @ w.T + [-1, 1]), atol=1e-5)


@pytest.mark.parametrize("where", [bob, rep], ids=["host", "shares"])
def test_an_all_zero_key_and_ciphertext_decode(stage, where):
    @pm.computation
    def decrypt(
        key: pm.Argument(carole, vtype=pm.AesKeyType()),
        sealed: pm.Argument(alice, vtype=pm.AesTensorType(FIXED)),
    ):
        return pm.cast(pm.decrypt(key, sealed, placement=where), pm.float64, placement=bob)

    got = decrypt(np.zeros((128, 1), bool), np.zeros((224, 1), bool))["output_0"]
    assert got == pytest.approx([4.273e24], rel=1e-4)
