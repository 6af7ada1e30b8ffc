"""The two main examples, as `make example` and `make example-training` run them."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer

EXAMPLE = Path(__file__).parents[1] / "examples" / "joint_diagnosis.py"


def in_numpy():
    """The same training on the source table: the weights, and each held-out row's verdict."""
    features, benign = load_breast_cancer(return_X_y=True)
    held_out, y = np.arange(len(features)) % 5 == 0, 1 - benign
    x = (features - features[~held_out].mean(0)) / features[~held_out].std(0)
    x, weights = np.column_stack([x, np.ones(len(x))]), np.zeros(31)
    for _ in range(150):
        errors = expit(x[~held_out] @ weights) - y[~held_out]
        weights -= errors @ x[~held_out] / len(errors)
    return weights, (x[held_out] @ weights > 0) == y[held_out]


def test_the_joint_model_is_as_good_as_one_trained_in_the_clear(tmp_path):
    command = [Path(sys.executable).with_name("triskel"), "run", EXAMPLE, "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    weights, right = in_numpy()
    accuracy = float(re.search(r"held-out accuracy: ([\d.]+)", done.stdout)[1])
    assert abs(round(accuracy * len(right)) - right.sum()) <= 1 and accuracy > 0.95
    assert re.search(r"[\d.]+ s, [\d.]+ MB sent, [\d,]+ rounds", done.stdout)
    np.testing.assert_allclose(np.load(tmp_path / "weights.npy"), weights, atol=1e-3)


def test_the_study_gives_the_pooled_answers(tmp_path):
    command = [sys.executable, EXAMPLE.with_name("study.py")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(re.findall(r"(?m)^\d\. ", done.stdout)) == 4
    assert float(re.search(r"largest difference is (\S+)\.", done.stdout)[1]) < 1e-6
    assert (tmp_path / "survival.png").read_bytes().startswith(b"\x89PNG")
