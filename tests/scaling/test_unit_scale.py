"""A converted model must equal the same model written with the library's ops."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from triskel import scaling as U
from triskel.errors import ArgumentError

RNG = np.random.default_rng(0)
IDS = RNG.integers(7, size=6)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def convert(module, params, *args):
    """The converted module, its parameters and their tags, with one compilation."""
    found = []

    def parameters(params):
        scaled, params, tags = U.unit_scale(module, params, *args)
        found.extend([scaled, tags])
        return params

    params = jax.device_get(jax.jit(parameters)(params))
    return found[0], params, found[1]


def assert_same(scaled, by_hand, params, *args):
    run = jax.jit(lambda p: [jax.value_and_grad(f)(p, *args) for f in (scaled, by_hand)])
    got, want = map(jax.tree.leaves, run(params))
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5)


def test_language_model():
    def plain(p, ids):
        x = p["table"][ids]
        y = jax.nn.standardize(x) * p["gain"]
        x = x + jax.nn.gelu(y @ p["up"] + p["bias"]) @ p["down"]
        x = jax.jit(lambda x: jax.nn.softmax(jax.nn.silu(x @ p["mix"])))(x) + x
        return optax.softmax_cross_entropy_with_integer_labels(x @ p["out"], ids).mean()

    def by_hand(p, ids):
        def mlp(x):
            y = U.linear(U.layer_norm(x, 4, p["gain"]), p["up"].T, p["bias"])
            return U.linear(U.gelu(y, approximate="tanh"), p["down"].T)

        x = U.residual_apply(mlp, U.embedding(ids, p["table"]), 1)
        x = U.residual_apply(lambda x: U.softmax(U.silu(U.linear(x, p["mix"].T)), -1), x, 0.5**0.5)
        return U.cross_entropy(U.linear(x, p["out"].T, constraint=None), ids)

    shapes = {"table": (7, 4), "gain": (4,), "up": (4, 9), "bias": (9,), "down": (9, 4)}
    shapes |= {"mix": (4, 4), "out": (4, 7), "unused": (2,)}
    params = {name: normal(*shape) for name, shape in shapes.items()}
    scaled, fresh, tags = convert(plain, jax.tree.map(lambda x: 0.02 * x, params), IDS)

    assert fresh["up"].std() == pytest.approx(1)
    assert not fresh["bias"].any()
    np.testing.assert_array_equal(fresh["gain"], 0.02 * params["gain"])
    assert [tags[name] for name in ("down", "bias", "gain", "unused")] == [
        U.Tag("weight", fan_in=9),
        U.Tag("bias"),
        U.Tag("norm"),
        None,
    ]
    assert_same(scaled, by_hand, params, IDS[:5])


def test_convolution_matmul_and_squared_error():
    def plain(p, x):
        y = jax.nn.gelu(jax.lax.conv(x, p, [1], "VALID")[0], approximate=False)
        return jnp.mean((y @ y.T - 1) ** 2)

    def by_hand(p, x):
        y = U.gelu(U.conv1d(x, p)[0])
        return U.mse_loss(U.matmul(y, y.T), np.ones((5, 5)))

    weight, x = normal(5, 2, 3), normal(1, 2, 8)
    assert_same(convert(plain, weight, x)[0], by_hand, weight, x)


def test_a_branch_used_twice_keeps_true_gradients():
    def plain(w, x):
        y = x @ w
        return jnp.sin(x + y).sum() + jnp.cos(y).sum()

    def true(x):
        y = x @ w / 2
        return jnp.sin((x + y * 2**0.5) / 3**0.5).sum() + jnp.cos(y).sum()

    w, x = normal(4, 4), normal(4)
    scaled, _, _ = convert(plain, w, x)
    # The product is the only one, and square, so its constraint makes no difference.
    assert_same(lambda x: scaled(w, x), true, x)


def test_refuses_what_it_cannot_convert():
    w = normal(2, 2)
    with pytest.raises(ArgumentError, match="inside scan"):
        U.unit_scale(lambda w: jax.lax.map(lambda x: x @ w, w), w)
    with pytest.raises(ArgumentError, match="unit-scaled already"):
        U.unit_scale(U.gelu, w)
