"""The examples on small data, and the traffic that the manual promises."""

import importlib
from pathlib import Path

import jax
import numpy as np
import private_jacobian
import pytest
from jacobian_tasks import TASKS
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss

import triskel as tk
from triskel.compiler.passes import prepare
from triskel.reports.cost import predict

ROOT = Path(__file__).parents[3]


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


def digits(steps, size):
    """Batches to train on, and other images to test on."""
    images, labels = load_digits(return_X_y=True)
    images = ((images - images.mean()) / images.std()).astype(np.float32)
    labels, end = labels.astype(np.int32), steps * size
    batches = images[:end].reshape(steps, size, 64), labels[:end].reshape(steps, size)
    return batches, (images[end:], labels[end:])


def bytes_sent(computation, shapes=None):
    return sum(predict(prepare(computation.trace(shapes))).links.values())


@pytest.mark.parametrize("name", ["mlp_32_bit", "convnet"])
def test_training_on_shares_matches_floats(example, name):
    module, (batches, (images, labels)) = example(name), digits(steps=12, size=32)
    trained = module.compare(tk.LocalRuntime(), *batches)[:2]
    logits = [np.asarray(jax.jit(module.predict)(params, images)) for params in trained]
    floats, shares = (log_loss(labels, softmax(x.astype(float), axis=1)) for x in logits)
    gain = np.log(10) - floats  # Over guessing.
    assert gain > 0.15
    assert abs(shares - floats) < gain / 20


def test_dp_sgd_learns_and_its_noise_differs_from_run_to_run(example):
    runtime = tk.LocalRuntime(storage=dict.fromkeys(["clinic", "lab"], ROOT / "examples"))
    first, second = (runtime.evaluate_computation(example("dp_sgd").dp_sgd) for _ in range(2))
    assert min(first["held-out accuracy"], second["held-out accuracy"]) > 0.85
    # Thirty steps each add noise of deviation 2 * 8 / 455, and the gradients pull a little back.
    assert 0.08 < np.std(first["weights"] - second["weights"]) < 0.5


def test_the_mlp_sends_at_most_six_and_a_half_megabytes_a_step(example):
    mlp = example("mlp_32_bit")
    training = mlp.private(mlp.start([784, 128, 128, 10], seed=0))
    shapes = {"images": (468, 128, 784), "labels": (468, 128)}
    assert {node.dtype.ring for node in training.trace(shapes).nodes if node.secret} <= {0, 1, 32}
    assert bytes_sent(training, shapes) <= 2 * 468 * 6.5e6


def test_the_sensitivities_match_finite_differences(example):
    module = example("sensitivity")
    given = module.made_up(20)
    result = tk.LocalRuntime().evaluate_computation(module.private("searched"), given)

    def logs(drug):
        return np.log(np.array(module.outcomes(*drug, *given["patients"].T), float)).mean(axis=1)

    moves = np.exp(np.eye(3) / 100)
    slopes = [(logs(given["drug"] * move) - logs(given["drug"] / move)) * 50 for move in moves]
    np.testing.assert_allclose(result["output_0"], np.transpose(slopes), atol=2e-3)


@pytest.mark.parametrize("name", private_jacobian.CENTRES)
def test_a_searched_order_sends_the_fewest_bytes(name):
    ways = private_jacobian.methods(TASKS[name])
    sent = {way: bytes_sent(private_jacobian.private(fn)) for way, fn in ways.items()}
    assert sent["searched"] < min(sent["jax.jacfwd"], sent["jax.jacrev"])
