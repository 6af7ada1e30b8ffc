"""bfloat16 weights stall under rounding to nearest, and train under stochastic rounding.

    python examples/bfloat16_training.py

A linear model starts with weights of 1 and should end with weights between 2 and 3. Adam moves each
by about its learning rate, 0.001, but bfloat16's step above 1 is 0.008. Rounding to nearest throws
every update away. Stochastic rounding takes a whole step about one time in eight.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from triskel import rounding

STEPS, ROWS, FEATURES = 6000, 128, 16


def round_to_nearest(key, params, updates):
    return optax.apply_updates(params, updates)


def train(dtype, apply_updates):
    """The loss before each step, with weights stored in `dtype`. All else is float32."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, FEATURES))
    y = x @ rng.uniform(2, 3, FEATURES) + rng.normal(scale=0.5, size=ROWS)
    optimizer = optax.adam(1e-3)

    def loss(weights):
        return jnp.mean((x @ weights - y) ** 2)

    def step(carry, key):
        weights, state = carry
        value, gradient = jax.value_and_grad(loss)(weights.astype(jnp.float32))
        updates, state = optimizer.update(gradient, state)
        return (apply_updates(key, weights, updates), state), value

    @jax.jit
    def run(key):
        start = jnp.ones(FEATURES, dtype), optimizer.init(jnp.ones(FEATURES))
        return jax.lax.scan(step, start, jax.random.split(key, STEPS))[1]

    return np.asarray(run(jax.random.key(0)))


def main():
    runs = {
        "float32": train(jnp.float32, round_to_nearest),
        "bfloat16, nearest": train(jnp.bfloat16, round_to_nearest),
        "bfloat16, stochastic": train(jnp.bfloat16, rounding.apply_updates),
    }
    shown = [1, 1000, 2000, 4000, STEPS]
    print(f"{'loss at step':<22}" + "".join(f"{step:>9}" for step in shown))
    for name, losses in runs.items():
        print(f"{name:<22}" + "".join(f"{losses[step - 1]:9.3f}" for step in shown))
    return runs


if __name__ == "__main__":
    main()
