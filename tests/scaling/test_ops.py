"""What the recorded cases leave out: unit variance, edge cases and bad arguments."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from triskel import scaling as U
from triskel.errors import ArgumentError, ArgumentTypeError


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def value_and_grads(op, *inputs):
    """The output, and the gradients for a cotangent of unit normals."""

    @jax.jit
    def run(*inputs):
        output, pullback = jax.vjp(op, *inputs)
        return output, *pullback(normal(*output.shape, seed=99))

    return [np.asarray(x) for x in run(*inputs)]


UNIT = {
    "gelu": (lambda x: U.gelu(x, constraint=None), [(8192,)]),
    "silu": (lambda x: U.silu(x, 4, constraint=None), [(8192,)]),
    "silu_glu": (U.silu_glu, [(8192,), (8192,)]),
    "dropout": (lambda x: U.dropout(x, 0.7, key=jax.random.key(0)), [(8192,)]),
    "matmul": (lambda a, b: U.matmul(a, b, None), [(64, 256), (256, 32)]),
    "linear": (lambda x, w: U.linear(x, w, constraint=None), [(4, 64, 32), (128, 32)]),
    "conv1d": (
        lambda x, w: U.conv1d(x, w, stride=2, groups=2, constraint=None),
        [(32, 200), (64, 16, 3)],
    ),
    "add": (lambda a, b: U.add(a, b, None), [(16, 1024), (1024,)]),
}


@pytest.mark.parametrize("name", UNIT)
def test_unit_inputs_give_unit_outputs_and_gradients(name):
    op, shapes = UNIT[name]
    for result in value_and_grads(op, *(normal(*s, seed=i) for i, s in enumerate(shapes))):
        # The activations' factors are fitted curves, good to about a tenth.
        assert result.std() == pytest.approx(1, abs=0.1)


def test_constrained_gradients_are_true():
    def network(x):
        y = U.residual_apply(lambda r: U.gelu(U.linear(r, normal(3, 3))), x, tau=0.4)
        return U.softmax(y, 0, constraint="gmean")

    with jax.enable_x64():
        x, h = normal(3).astype(np.float64), 1e-6
        points = np.concatenate([x + h * np.eye(3), x - h * np.eye(3)])
        run = jax.jit(lambda: (jax.vmap(network)(points), jax.jacrev(network)(x)))
        values, jacobian = map(np.asarray, run())
    np.testing.assert_allclose(jacobian.T, (values[:3] - values[3:]) / (2 * h), atol=1e-8)


def test_second_derivative_is_that_of_the_scaled_gradient():
    def f(x):
        return U.scale_fwd(U.scale_bwd(x, 5.0) ** 3, 7.0)  # Its gradient is 15 x².

    assert jax.jit(jax.hessian(f))(2.0) == 60


def test_scale_and_tau_may_be_traced():
    taus, x = np.float32([0.3, 2.0]), normal(4)

    def scanned(x):
        x = U.scale_bwd(U.scale_fwd(x, jnp.sum(taus)), jnp.sum(taus))
        return jax.lax.scan(lambda x, t: (U.residual_apply(jnp.sin, x, t), None), x, taus)[0]

    def plain(x):
        x = x * taus.sum()
        for tau in taus:
            x = (tau * jnp.sin(x) + x) / math.hypot(1, tau)
        return x

    np.testing.assert_allclose(value_and_grads(scanned, x), value_and_grads(plain, x), rtol=1e-5)


def test_scale_elementwise():
    leaky = U.scale_elementwise(jax.nn.leaky_relu, 2, 8, "gmean")
    value, grad = jax.jit(jax.value_and_grad(lambda x: leaky(x, negative_slope=0.5)))(-3.0)
    assert (value, grad) == (-6, 2)


def test_means_survive_extreme_scales():
    for mean in (U.gmean, U.hmean, U.amean):
        assert mean(1e-200, 1e-200) == 1e-200
        assert mean(1.5e308, 1.5e308) == 1.5e308
    assert U.gmean(1e-300, 1e-100, 1e-200) == pytest.approx(1e-200, rel=1e-12, abs=0)
    assert U.apply_constraint("", 2, 3) == (2, 3)


def test_matmul_takes_vectors():
    v, m = normal(4), normal(4, 9)
    output, grad_v, grad_m = value_and_grads(lambda a, b: U.matmul(a, b, None), v, m)
    cotangent = normal(9, seed=99)
    np.testing.assert_allclose(output, v @ m / 2, atol=1e-6)
    np.testing.assert_allclose(grad_v, m @ cotangent / 3, atol=1e-6)
    np.testing.assert_allclose(grad_m, np.outer(v, cotangent), atol=1e-6)
    np.testing.assert_allclose(U.matmul(v, v), v @ v / 2, rtol=1e-6)


def test_adding_a_number_is_unscaled():
    x = normal(4)
    output, grad = value_and_grads(lambda x: U.add(x, 2, "gmean"), x)
    np.testing.assert_array_equal(output, x + 2)
    np.testing.assert_array_equal(grad, normal(4, seed=99))
    assert jax.eval_shape(lambda: U.add(1, x.astype(jnp.bfloat16))).dtype == jnp.bfloat16


def test_causal_attention_on_one_token_returns_its_value():
    x = normal(1, 4)
    np.testing.assert_allclose(U.scaled_dot_product_attention(x, x, x, is_causal=True), x)


@pytest.mark.parametrize("boolean", [True, False])
def test_attention_masks(boolean):
    q, k, v = normal(3, 2), normal(5, 2), normal(5, 4)
    keep = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 0, 0, 1]], bool)
    bias = np.where(keep, 0 if boolean else normal(3, 5), -np.inf).astype(np.float32)
    output, *grads = value_and_grads(
        lambda *qkv: U.scaled_dot_product_attention(*qkv, keep if boolean else bias), q, k, v
    )
    want = special.softmax((q @ k.T / 4 + bias)[::2], axis=1) @ v * math.sqrt(5) ** (16 / 17)
    np.testing.assert_allclose(output[::2], want, atol=1e-5)
    assert not output[1].any()
    assert all(np.isfinite(grad).all() for grad in grads)


def test_attention_drops_weights():
    zeros, key = np.zeros((32, 32), np.float32), jax.random.key(0)
    weights = U.scaled_dot_product_attention(
        zeros, zeros, np.eye(32), dropout_p=0.75, dropout_key=key
    )
    kept = np.asarray(weights)[np.asarray(weights) != 0]
    assert abs(kept.size - 256) < 4 * math.sqrt(1024 * 0.25 * 0.75)
    np.testing.assert_allclose(kept, 2 / 32 * math.sqrt(32) ** (128 / 129), rtol=1e-5)


def test_embedding_max_norm_shrinks_values_only():
    weight = np.float32([[3, 4], [0.3, 0.4], [0, 0]])
    output, grad = value_and_grads(lambda w: U.embedding(np.arange(3), w, -1, max_norm=1), weight)
    np.testing.assert_allclose(output, [[0.6, 0.8], [0.3, 0.4], [0, 0]], rtol=1e-6)
    np.testing.assert_array_equal(grad, normal(3, 2, seed=99) * np.float32([[1], [1], [0]]))


def test_traced_indices_out_of_range_give_nan():
    table = normal(3, 3)
    run = jax.jit(jax.vmap(lambda i: (U.embedding(i, table)[0], U.cross_entropy(table[0], i))))
    assert np.isnan(run(np.array([-1, 2, 3]))).tolist() == [[True, False, True]] * 2


def test_cross_entropy_targets():
    logits, labels = normal(3, 256), np.uint8([156, 0, 255])  # 156 is -100 in eight bits.
    logits[:, 7] = -np.inf
    costs = -special.log_softmax(logits, axis=1)[np.arange(3), labels]

    def losses():
        return (
            U.cross_entropy(logits, labels),
            U.cross_entropy(logits, np.eye(256)[labels]),
            U.cross_entropy(logits, labels, ignore_index=0),
            U.cross_entropy(logits[0], labels[0], reduction="sum"),
        )

    want = [costs.mean(), costs.mean(), costs[::2].sum() / 3, costs[0]]
    np.testing.assert_allclose(jax.jit(losses)(), want, rtol=1e-5)


def test_float16_sums_do_not_overflow():
    x = np.full(1000, 300, np.float16)
    loss, normed = jax.jit(lambda: (U.mse_loss(x, 0 * x), U.rms_norm(x, 1000)))()
    assert loss == pytest.approx(90_000)
    np.testing.assert_array_equal(normed, 1)


def test_float16_does_not_hold_the_factors():
    half, classes = np.float16, 2**18

    @jax.jit
    def run(flat):
        return (
            U.scale_fwd(half(1024), 2.0**-30),
            jax.grad(lambda x: U.scale_bwd(x, 2.0**20) * half(2**-10))(half(1)),
            U.softmax(flat, 0)[0],
            jax.grad(U.cross_entropy)(flat.at[0].set(-4), 1)[0],
        )

    want = [2**-20, 2**10, classes**-0.1, math.exp(-4) / math.sqrt(classes)]
    np.testing.assert_allclose(run(np.zeros(classes, half)), want, rtol=2**-10)


X, SIGNAL = normal(2, 3), normal(4, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: U.apply_constraint("pow", 1, 2), "'gmean'.*not 'pow'"),
        (lambda: U.gmean(), "at least one"),
        (lambda: U.hmean(1, 0), "scales must be positive"),
        (lambda: U.amean(1, math.nan), "scales must be finite"),
        (lambda: U.gelu(X, constraint="to_left_grad_scale"), "'to_grad_input_scale', not"),
        (lambda: U.add(X, X, "to_grad_input_scale"), "'to_right_grad_scale', not"),
        (lambda: U.gelu(X, approximate="erf"), "approximate must be one of 'none', 'tanh'"),
        (lambda: U.silu(X, mult=0), "mult must be positive"),
        (lambda: U.softmax(X, 2), "dim must be from -2 to 1"),
        (lambda: U.dropout(X, 1.5), "p must be from 0 to 1"),
        (lambda: U.dropout(X), "pass key="),
        (lambda: U.add(X, X.T), "input and other must broadcast"),
        (lambda: U.matmul(X, X), "left and right must have shapes"),
        (lambda: U.linear(X, X.T), r"weight must have shape \(out, 3\)"),
        (lambda: U.linear(X, X, X[0]), r"bias must have shape \(2,\)"),
        (lambda: U.linear(X, X, scale_power=0.5), "scale_power must be three"),
        (lambda: U.conv1d(SIGNAL, normal(2, 4, 3), groups=2), "groups=2"),
        (lambda: U.conv1d(SIGNAL, normal(2, 4, 3), dilation=3), "weight spans 7"),
        (lambda: U.layer_norm(X, 2), "normalized_shape"),
        (lambda: U.embedding(np.array([2]), X), "input must hold indices from 0 to 1"),
        (lambda: U.scaled_dot_product_attention(X, X, X.T), "query, key and value"),
        (lambda: U.scaled_dot_product_attention(X, X, X, dropout_p=0.1), "dropout_key="),
        (lambda: U.scaled_dot_product_attention(X[:1], X, X, X[:, :2]), "attn_mask must"),
        (lambda: U.cross_entropy(X, np.array([0, 3])), "target must hold indices"),
        (lambda: U.cross_entropy(X, np.array([0])), r"target must be integers of shape \(2,\)"),
        (lambda: U.mse_loss(X, X, "none"), "reduction must be one of 'mean', 'sum'"),
        (lambda: U.mse_loss(X, X[0]), "target must have shape"),
        (lambda: U.residual_split(X, -1), "tau must be at least 0"),
        (lambda: U.transformer_residual_scaling_rule()(4, 4), "index must be from 0 to 3"),
    ],
)
def test_bad_values(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: U.gmean("1"), "scales must be a number"),
        (lambda: U.gelu("x"), "input must be an array"),
        (lambda: jax.jit(U.gelu)(X, 2.0), "mult must be a Python number"),
        (lambda: U.softmax(X, 0, int), "dtype must be a float type"),
        (lambda: U.dropout(X, key=0), "key must be one key"),
        (lambda: jax.jit(U.dropout, static_argnums=1)(X, 0.5, False), "training.*static_argnames"),
        (lambda: U.scaled_dot_product_attention(X, X, X, is_causal="no"), "is_causal must be"),
        (lambda: U.AdamW({"w": X}).init({"w": X}), r"not ndarray: .*layer.tags\(\)"),
        (lambda: U.embedding(X, X), "input must hold integers"),
        (lambda: U.residual_apply(X, jnp.sin), "fn must be a function"),
    ],
)
def test_bad_types(call, message):
    with pytest.raises(ArgumentTypeError, match=message):
        call()
