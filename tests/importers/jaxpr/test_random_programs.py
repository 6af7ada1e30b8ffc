"""Random mixtures of the pieces that idioms are made of, so that no rewrite fires wrongly.

Every axis has the same length, so a reduction may line up with the wrong one and still broadcast.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from importers.jaxpr.harness import assert_same, in_jax, on_grid, rehearsed

import triskel as tk

CUBE = on_grid(np.random.default_rng(3).normal(size=(2, 2, 2)))


def random_program(seed):
    def program(cube):
        draw = random.Random(seed)

        def reduced(f, x):
            axes = [None, *range(x.ndim), tuple(range(x.ndim)[1:])]
            return f(x, axis=draw.choice(axes), keepdims=draw.random() < 0.6)

        def normalised(x, y):
            powers = jnp.exp(x - draw.choice([0, reduced(jnp.max, x)]))
            total = reduced(jnp.sum, powers)
            return draw.choice([powers / total, y / total * powers, x - jnp.log(total)])

        steps = [
            normalised,
            normalised,
            lambda x, y: x - reduced(jax.nn.logsumexp, x),
            lambda x, y: reduced(jnp.mean, (x - reduced(jnp.mean, x)) ** 2),
            lambda x, y: reduced(jnp.sum, x) / draw.choice([1, 2, 3, 4]),
            lambda x, y: x / jnp.sqrt(reduced(jnp.var, y) + 0.5),
            lambda x, y: x * (1 + y * y) ** -2,
            lambda x, y: x * (y > 0.01).astype(x.dtype).T,
            lambda x, y: jnp.where(y < 0.01, -1.0, 0.0) * x + y,
            lambda x, y: x / jnp.where(y < 0.01, 2.0, 1.0),
            lambda x, y: jnp.broadcast_to(x, (2, 2, 2)).T,
            lambda x, y: jnp.broadcast_to(x, (2, 2, 2)).reshape(4, 2)[1:3],
            lambda x, y: draw.choice([jax.nn.silu, jax.nn.softplus, jax.nn.gelu])(x) * 0.5,
            lambda x, y: x / jnp.sqrt(0.1 * y * y + 0.5),
        ]
        made = [cube, cube[0], cube[:, :1]]
        for _ in range(6):
            made.append(jnp.clip(draw.choice(steps)(*draw.choices(made[-4:], k=2)), -3.1, 3.1))
        return made[3:]

    def with_gradient(cube):
        return program(cube), jax.grad(lambda c: sum(jnp.sin(x).sum() for x in program(c)))(cube)

    return with_gradient


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_jax(seed):
    fn = random_program(seed)
    # Steps of 1e-12, magnified by six layers and a gradient; a wrong rewrite is wrong by about 1.
    assert_same(rehearsed(fn, CUBE, dtype=tk.fixed(20, 40)), in_jax(fn, CUBE), 1e-7)
