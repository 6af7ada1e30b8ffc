import jax
import jax.numpy as jnp
import optax
import pytest

from triskel import rounding


def averages(optimiser, dtype):
    params = {"w": jnp.ones(2000, dtype)}

    def step(_, state):
        return optimiser.update(params, state, params)[1]

    state = jax.lax.fori_loop(0, 3000, step, optimiser.init(params))
    return optax.tree_utils.tree_get(state, "nu")["w"]


def test_adams_averages_in_bfloat16_follow_those_in_float32():
    adam = optax.adamw(1e-3)
    right = float(averages(adam, "float32").mean())
    rounded = averages(rounding.round_state(jax.random.key(0), adam), "bfloat16")
    assert rounded.dtype == "bfloat16" and right == pytest.approx(0.95, abs=1e-3)
    assert float(rounded.astype("float32").mean()) == pytest.approx(right, abs=5e-3)
    assert averages(adam, "bfloat16").max() <= 0.5
