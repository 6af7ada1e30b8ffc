"""Train the joint diagnosis by DP-SGD, with noise that none of the three parties knows.

    triskel run examples/dp_sgd.py

Secret sharing hides the records during training, but the model that comes out can still tell of
them. DP-SGD clips each patient's gradient and adds noise to the sum, which limits what any one
patient changes. `tk.random` approximates normal noise, so no formal guarantee is claimed.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import triskel as tk

clinic, lab, helper = map(tk.host_placement, ["clinic", "lab", "helper"])
joint = tk.replicated_placement("joint", players=[clinic, lab, helper])

NUMBER = tk.fixed(13, 18)
PATIENTS, STEPS, RATE = 569, 30, 2.0
#: The most that a patient's gradient may measure, and the noise's deviation in such units.
CLIP, NOISE = 1.0, 8.0
HELD_OUT = np.arange(0, PATIENTS, 5)
TRAINING = np.setdiff1d(np.arange(PATIENTS), HELD_OUT)


def loss(weights, x, y):
    return optax.sigmoid_binary_cross_entropy(x @ weights, y)


def train(x, y):
    """This runs under `jax.jit` too, in floats."""

    def step(_, weights):
        each = jax.vmap(jax.grad(loss), (None, 0, 0))(weights, x, y)
        total = CLIP * jax.lax.rsqrt(jnp.maximum(jnp.sum(each**2, axis=1), CLIP**2)) @ each
        noisy = total + CLIP * NOISE * tk.random.normal(weights.shape)
        return weights - RATE / len(x) * noisy

    return jax.lax.fori_loop(0, STEPS, step, jnp.zeros(x.shape[1]))


def scaled(columns):
    """A formal guarantee would also need scales that do not come from the data."""
    return tk.cast((columns - tk.mean(columns, axis=0)) / tk.std(columns, axis=0) / 4, NUMBER)


@tk.computation
def dp_sgd():
    with clinic:
        records = tk.load("data/clinic.csv", shape=(PATIENTS, 11))
        findings, malignant = scaled(records[:, :10]), tk.cast(records[:, 10], NUMBER)
    with lab:
        measurements = scaled(tk.load("data/lab.csv", shape=(PATIENTS, 20)))
    with joint:
        x = tk.concatenate([findings, measurements, np.full((PATIENTS, 1), 0.25)], axis=1)
        weights = tk.from_jax(train)(x[TRAINING], malignant[TRAINING])
        right = (x[HELD_OUT] @ weights > 0) == (malignant[HELD_OUT] > 0.5)
        accuracy = tk.mean(tk.cast(right, NUMBER))
    with clinic:
        return {
            "weights": tk.cast(weights, tk.float64),
            "held-out accuracy": tk.cast(accuracy, tk.float64),
        }
