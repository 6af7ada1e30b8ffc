"""The training example."""

import runpy
from pathlib import Path

import jax
import pytest

pytestmark = pytest.mark.usefixtures("unoptimised")

ROOT = Path(__file__).parents[2]


def test_bfloat16_weights_stall_to_nearest_and_train_stochastically():
    with jax.default_prng_impl("rbg"):  # It compiles faster than the default.
        losses = runpy.run_path(str(ROOT / "examples" / "bfloat16_training.py"))["main"]()
    assert losses["bfloat16, nearest"][-1] == losses["bfloat16, nearest"][0]
    assert losses["float32"][-1] < losses["float32"][0] / 100
    assert losses["bfloat16, stochastic"][-1] == pytest.approx(losses["float32"][-1], rel=0.05)
