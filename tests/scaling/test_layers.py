import math

import jax
import numpy as np
import pytest
from scipy import special

from triskel import scaling as U
from triskel.errors import ArgumentError

KEY = jax.random.key(0, impl="rbg")  # The default kind is slow to compile.
X = np.random.default_rng(0).standard_normal((4, 8), np.float32)


def random_params(layer):
    rng = np.random.default_rng(1)
    shapes = jax.eval_shape(layer.init, KEY)
    return jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), shapes)


@pytest.mark.parametrize(
    ("layer", "op", "types"),
    [
        (U.Linear(8, 3), lambda p: U.linear(X, **p), {"weight": "weight"}),
        (
            U.LinearReadout(8, 3, bias=True),
            lambda p: U.linear_readout(X, **p),
            {"weight": "output", "bias": "bias"},
        ),
        (
            U.Conv1d(4, 6, 3, stride=3, padding=1, groups=2),
            lambda p: U.conv1d(X, **p, stride=3, padding=1, groups=2),
            {"weight": "weight"},
        ),
        (U.RMSNorm([8], eps=0.5), lambda p: U.rms_norm(X, 8, eps=0.5), {}),
        (
            U.LayerNorm(8, elementwise_affine=True),
            lambda p: U.layer_norm(X, 8, **p),
            {"weight": "norm", "bias": "bias"},
        ),
    ],
)
def test_a_layer_is_its_op_with_tagged_parameters(layer, op, types):
    params = random_params(layer)
    assert {name: tag.mup_type for name, tag in layer.tags().items()} == types
    hash(layer)
    np.testing.assert_array_equal(*jax.jit(lambda p: (layer(p, X), op(p)))(params))


def test_starting_values():
    layers = U.Embedding(100, 100, padding_idx=-1), U.LayerNorm(3, elementwise_affine=True)
    table, norm = jax.device_get(jax.jit(lambda key: [x.init(key) for x in layers])(KEY))
    assert table["weight"][:-1].std() == pytest.approx(1, abs=4 / math.sqrt(2 * 9900))
    assert not table["weight"][-1].any()
    assert (norm["weight"].tolist(), norm["bias"].tolist()) == ([1] * 3, [0] * 3)


def test_narrow_weights_are_the_wide_ones_rounded():
    layer, narrow = U.Linear(8, 3), jax.numpy.bfloat16
    got, wide = jax.jit(lambda: [layer.init(KEY, dtype)["weight"] for dtype in (narrow, "f4")])()
    np.testing.assert_array_equal(got, np.asarray(wide).astype(narrow), strict=True)


def numpy_decoder(params, ids):
    """Two blocks of width 8 with two heads and rotary positions, from the formulas."""

    def dense(layer, x):
        return x @ layer["weight"].T / math.sqrt(x.shape[-1])

    def norm(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5)

    def rotate(x):
        turned = (x[:, :2] + 1j * x[:, 2:]) * np.exp(1j * np.outer(range(n), [1, 0.01]))
        return np.hstack([turned.real, turned.imag])

    def attend(q, k, v):
        logits = np.where(np.tri(n), rotate(q) @ rotate(k).T / 4, -np.inf)
        return special.softmax(logits, axis=1) @ v / math.sqrt(math.log(n) / n) ** (16 / 17)

    x, n, taus = params["embedding"]["weight"][ids], len(ids), iter(np.arange(2, 6) ** -0.5)
    for block in params["layers"].values():
        mhsa, mlp, tau = block["mhsa"], block["mlp"], next(taus)
        parts = np.split(dense(mhsa["linear_qkv"], norm(x)), 6, axis=1)
        y = dense(mhsa["linear_o"], np.hstack([attend(*parts[head::2]) for head in (0, 1)]))
        x, tau = (tau * y + x) / math.hypot(1, tau), next(taus)
        gate = dense(mlp["linear_gate"], norm(x))
        y = dense(mlp["linear_1"], norm(x)) * gate * special.expit(gate) * 2**0.75
        x = (tau * dense(mlp["linear_2"], y) + x) / math.hypot(1, tau)
    return dense(params["projection"], norm(x)) / math.sqrt(8)


def test_decoder_matches_the_formulas():
    model = U.TransformerDecoder(8, 11, layers=2, heads=2, rotary=True)
    params, ids = random_params(model), np.array([3, 1, 4, 1, 5, 9])
    log_p = special.log_softmax(numpy_decoder(params, ids[:-1]), axis=1)
    want = -log_p[np.arange(5), ids[1:]].mean()
    assert jax.jit(model.loss)(params, ids) == pytest.approx(want, rel=1e-5)


def test_decoder_tags_carry_the_depth():
    model = U.TransformerDecoder(8, 11, layers=3, heads=2)
    tags = model.tags()
    assert jax.tree.structure(tags) == jax.tree.structure(jax.eval_shape(model.init, KEY))
    assert set(jax.tree.leaves(tags["layers"])) == {U.Tag("weight", 3)}
    assert tags["embedding"]["weight"] == U.Tag("weight")
    assert tags["projection"]["weight"] == U.Tag("output")


def test_decoders_with_equal_options_are_equal():
    rules = map(U.transformer_residual_scaling_rule, (1, 1.0, 2))
    assert len({U.TransformerDecoder(8, 11, 1, 2, residual_scaling=rule) for rule in rules}) == 2


def test_dropout_keeps_the_mean_output():
    layer = U.MHSA(8, 2, is_causal=False, dropout_p=0.5)
    params = random_params(layer)

    @jax.jit
    def run(key):
        samples = jax.vmap(lambda key: layer(params, X, key=key))(jax.random.split(key, 1000))
        return samples, layer(params, X, training=False)

    samples, mean = jax.device_get(run(KEY))
    assert (abs(samples.mean(0) - mean) < 5 * samples.std(0) / math.sqrt(1000)).all()


def test_a_decoder_with_dropout_needs_a_key_only_in_training():
    model = U.TransformerDecoder(8, 11, layers=1, heads=2, dropout_p=0.1)
    params, ids = random_params(model), np.zeros((2, 3), int)
    for options in ({"key": KEY}, {"training": False}):
        assert jax.eval_shape(lambda o=options: model(params, ids, **o)).shape == (2, 3, 11)
    with pytest.raises(ArgumentError, match="pass key="):
        jax.eval_shape(model, params, ids)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: U.Linear(0, 3), "in_features must be at least 1"),
        (lambda: U.Linear(3, 3, constraint="mean"), "'gmean'"),
        (lambda: U.Linear(8, 3, bias=True)({"weight": X}, X), r"keys \['bias', 'weight'\]"),
        (lambda: U.Conv1d(4, 3, 1, groups=2), "groups must divide"),
        (lambda: U.TransformerDecoder(8, 11, 1, heads=3), "multiple of heads"),
        (lambda: U.MHSA(6, 2, True, rotary=True), "twice heads"),
        (lambda: U.TransformerDecoder(8, 11, 1, 2).loss({}, np.array([1])), "input_ids"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()
