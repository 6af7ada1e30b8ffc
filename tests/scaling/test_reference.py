"""Against values recorded from Graphcore's unit-scaling."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel import scaling

DATA = Path(__file__).parent / "data"
INDEX = json.loads((DATA / "unit_scaling_reference.json").read_text())
with np.load(DATA / "unit_scaling_reference.npz") as archive:
    ARRAYS = dict(archive)
CASES = {case["id"]: case for case in INDEX["cases"]}


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def prepare(case, monkeypatch):
    """The op as a function of the inputs that have gradients; those inputs; the cotangents."""
    inputs = {name: ARRAYS[key] for name, key in case["inputs"].items()}
    primals = {name: inputs.pop(name) for name in case["grads"]}
    kwargs = dict(case["kwargs"])
    if "fn" in kwargs:
        kwargs["fn"] = getattr(jnp, kwargs["fn"])
    if "keep_mask" in case:
        # PyTorch drew this mask. No other test uses this p, so no cached trace can see the patch.
        keep = ARRAYS[case["keep_mask"]].astype(bool)
        monkeypatch.setattr(jax.random, "bernoulli", lambda *args: keep)
        kwargs["key"] = jax.random.key(0)

    def op(primals):
        return jax.tree.leaves(getattr(scaling, case["op"])(**primals, **inputs, **kwargs))

    return op, primals, [ARRAYS[key] for key in case["cotangents"]]


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, monkeypatch):
    case = CASES[name]
    op, primals, cotangents = prepare(case, monkeypatch)
    rng = np.random.default_rng(0)
    tangents = {name: rng.standard_normal(x.shape, np.float32) for name, x in primals.items()}

    @jax.jit
    @jax.vmap
    def run(primals):
        (grads,) = jax.vjp(op, primals)[1](cotangents)
        return op(primals), grads, jax.jvp(op, (primals,), (tangents,))[1]

    # The case is the second of a batch of two: no factor may count the mapped axis.
    batch = {name: np.stack([-x, x]) for name, x in primals.items()}
    outputs, grads, pushed = jax.tree.map(lambda x: np.asarray(x)[1], run(batch))
    for got, key in zip(outputs, case["outputs"], strict=True):
        assert_close(got, ARRAYS[key])
    for input_name, key in case["grads"].items():
        assert_close(grads[input_name], ARRAYS[key])

    # Forward mode is the transpose of the recorded reverse mode: <Jt, c> = <t, J'c>.
    terms = np.concatenate([(tangents[n] * ARRAYS[k]).ravel() for n, k in case["grads"].items()])
    forward = sum(np.vdot(t, c) for t, c in zip(pushed, cotangents, strict=True))
    assert abs(forward - terms.sum()) <= 1e-5 * np.abs(terms).sum()


@pytest.mark.parametrize("name", CASES)
def test_bfloat16_stays_bfloat16(name, monkeypatch):
    op, primals, _ = prepare(CASES[name], monkeypatch)
    narrow = {name: jax.ShapeDtypeStruct(x.shape, jnp.bfloat16) for name, x in primals.items()}
    is_loss = CASES[name]["op"] in ("cross_entropy", "mse_loss")
    for output in jax.eval_shape(op, narrow):
        assert output.dtype == (jnp.float32 if is_loss else jnp.bfloat16)


def test_constraints():
    for case in INDEX["constraints"]:
        result = scaling.apply_constraint(case["name"], *case["scales"])
        assert result == pytest.approx(tuple(case["result"]), rel=1e-15)


def test_residual_rule():
    for case in INDEX["residual_rule"]:
        tau = scaling.transformer_residual_scaling_rule(
            case["residual_mult"], case["residual_attn_ratio"]
        )
        taus = [tau(i, case["layers"]) for i in range(case["layers"])]
        assert taus == pytest.approx(case["tau"], rel=1e-15)


@pytest.mark.parametrize(
    ("column", "make", "options"),
    [
        ("adam", scaling.Adam, {"betas": (0.5, 0.5)}),
        ("adam", scaling.AdamW, {"betas": (0.5, 0.5)}),
        ("sgd_readout_none", scaling.SGD, {}),
        ("sgd_readout_to_output_scale", scaling.SGD, {"readout_constraint": "to_output_scale"}),
    ],
)
def test_learning_rates(column, make, options):
    cases = INDEX["lr_scale"]
    ones = [np.ones(case["shape"], np.float32) for case in cases]
    optimiser = make([scaling.Tag(c["mup_type"], c["depth"]) for c in cases], 0.5, **options)
    updates = jax.jit(lambda g: optimiser.update(g, optimiser.init(g), g)[0])(ones)
    for update, case in zip(updates, cases, strict=True):
        np.testing.assert_allclose(update, -0.5 * case[column], rtol=1e-6)


@pytest.mark.parametrize("case", INDEX["formats"], ids=lambda case: case["input"])
def test_formats(case):
    fmt = scaling.FPFormat(case["exponent_bits"], case["mantissa_bits"], case["rounding"])
    assert fmt.bits == 8
    assert fmt.max_absolute_value == case["max"]
    assert fmt.min_absolute_normal == case["min_normal"]
    assert fmt.min_absolute_subnormal == case["min_subnormal"]
    np.testing.assert_array_equal(fmt.quantise(ARRAYS[case["input"]]), ARRAYS[case["output"]])
