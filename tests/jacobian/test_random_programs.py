"""Seeded random programs, in every order, against `jax.jacrev`."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel.jacobian import jacrev

# All are bounded or grow slowly, so that no program is ill-conditioned.
ELEMENTWISE = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a * a - 0.5 * b,
    lambda a, b: a / (1 + b**2),
    lambda a, b: -3 * a + 0.25 * (b + b),
    lambda a, b: jnp.sin(a) * jnp.cos(b),
    lambda a, b: jnp.tanh(a) / 3,
    lambda a, b: jnp.maximum(a, 0.9 * b),
    lambda a, b: jnp.where(a > 0.1, a, -b),
    lambda a, b: jax.nn.relu(a) - jax.lax.stop_gradient(b),
]
# These take 3 x 3 matrices.
STRUCTURED = [
    lambda a, b: a @ b / 3,
    lambda a, b: a.T - b,
    lambda a, b: a * b.sum(0),
    lambda a, b: a - b.mean(1, keepdims=True),
    lambda a, b: a * b[1, 2],
    lambda a, b: a + b.min(),
    lambda a, b: jnp.outer(a[0], b[:, 1]),
    lambda a, b: jnp.concatenate([a[::2], b[:1]]),
    lambda a, b: a.reshape(9)[::-1].reshape(3, 3) * b,
    lambda a, b: jnp.cumsum(a, 1) * np.array([1.0, -2.0, 0.5], np.float32),
    lambda a, b: np.array([[1, 0, 2], [0, -1, 0], [0.5, 1, 1]], np.float32) @ a + a,
]


def random_program(seed, operations, inputs, length):
    rng = random.Random(seed)
    steps = [
        (rng.choice(operations), rng.randrange(max(n - 3, 0), n), rng.randrange(n))
        for n in range(inputs, inputs + length)
    ]
    # An output may be an input, another output, or an operand of a later step.
    extra = rng.choices(range(inputs + length), k=2)

    def program(*args):
        values = list(args)
        for operation, a, b in steps:
            values.append(operation(values[a], values[b]))
        return values[-1], values[extra[0]], values[extra[1]].sum()

    return program


@pytest.mark.parametrize("seed", range(8))
def test_scalar_programs(seed, assert_same, every_order):
    fun = random_program(seed, ELEMENTWISE, inputs=3, length=9)
    args = list(jnp.asarray(np.random.default_rng(seed).uniform(-1, 1, 3)))
    want = jax.jacrev(fun, (0, 1, 2))(*args)
    for order in every_order(fun, args, seed):
        assert_same(jacrev(fun, (0, 1, 2), order=order)(*args), want)


@pytest.mark.parametrize("seed", range(5))
def test_array_programs(seed, assert_same, every_order, run):
    fun = random_program(seed, ELEMENTWISE + 2 * STRUCTURED, inputs=2, length=5)
    args = list(np.random.default_rng(seed).uniform(-1, 1, (2, 3, 3)).astype(np.float32))
    methods = [jacrev(fun, (0, 1), order=order) for order in every_order(fun, args, seed)]
    want, *results = run(lambda *a: [m(*a) for m in [jax.jacrev(fun, (0, 1)), *methods]], *args)
    for got in results:
        assert_same(got, want)
