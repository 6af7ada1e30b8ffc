import runpy
from pathlib import Path

import jax
import numpy as np

from triskel import scaling

ROOT = Path(__file__).parents[2]


def test_the_examples_models_fit_its_text():
    """Training takes minutes, so this only traces the two losses."""
    example = runpy.run_path(str(ROOT / "examples" / "fp8_transformer.py"))
    tokens, _, vocab_size = example["load_text"]()
    batch = example["sample"](tokens, np.random.default_rng(0))
    model = scaling.TransformerDecoder(example["HIDDEN"], vocab_size, 1, example["HEADS"])
    params = jax.eval_shape(model.init, jax.random.key(0))
    for loss in (model.loss, example["standard_loss"]):
        assert jax.eval_shape(loss, params, batch).shape == ()
