"""Initializers inside real Flax and Equinox layers, and the manual's examples."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen

from triskel.init import Constant, Normal, Orthogonal

KEY = jax.random.key(0, impl="rbg")  # It compiles faster than the default.


def test_a_flax_convolution_keeps_unit_variance():
    layer = linen.Conv(
        128, (3, 2), padding="VALID", kernel_init=Normal().for_jax(), bias_init=Constant(2)
    )
    x = np.random.default_rng(0).normal(size=(4, 8, 8, 32))
    y, _ = jax.jit(layer.init_with_output)(KEY, x)
    assert np.mean(np.asarray(y)) == pytest.approx(2, abs=0.05)
    assert np.var(np.asarray(y)) == pytest.approx(1, abs=0.1)


def test_a_flax_nnx_layer_gets_an_orthogonal_bfloat16_kernel():
    # NNX reads JAX's internals, so it may not load beside the newest JAX.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    def kernel():
        options = {"kernel_init": Orthogonal().for_jax(), "param_dtype": jnp.bfloat16}
        return nnx.Linear(12, 6, rngs=nnx.Rngs(0), **options).kernel[...]

    weights = np.asarray(jax.jit(kernel)())
    assert (weights.shape, weights.dtype) == ((12, 6), jnp.bfloat16)
    np.testing.assert_allclose(weights.T.astype(float) @ weights, np.eye(6), atol=2**-7)


def test_an_equinox_convolution_keeps_unit_variance():
    def output(x):
        layer = eqx.nn.Conv2d(32, 128, (3, 2), use_bias=False, key=KEY)
        weight = Normal()(KEY, layer.weight.shape, layer.weight.dtype)
        return eqx.tree_at(lambda layer: layer.weight, layer, weight)(x)

    y = jax.jit(output)(np.random.default_rng(0).normal(size=(32, 16, 16)))
    assert np.var(np.asarray(y)) == pytest.approx(1, abs=0.1)
