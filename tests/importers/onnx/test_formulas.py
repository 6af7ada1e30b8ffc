"""The constants that spell a private model's activations are published, and no weight is."""

import json

import numpy as np
import pytest
from importers.onnx.running import lab, made, program, reference, run, step

import triskel as tk
from triskel.files.onnx import convert, description

X = {"x": np.float32([[0.5, -1, 3], [2, 0.25, -0.1]])}
ERF = (
    [
        ("Div", "x a", "p"),
        ("Erf", "p", "q"),
        ("Add", "q b", "r"),
        ("Mul", "c r", "s"),
        ("Mul", "x s"),
    ],
    {"a": 2**0.5, "b": 1, "c": 0.5},
)
TANH = (
    [
        *[("Mul", "x a", "h"), ("Pow", "x e", "p"), ("Mul", "p b", "q"), ("Add", "x q", "r")],
        *[("Mul", "r c", "s"), ("Tanh", "s", "t"), ("Add", "t d", "u"), ("Mul", "h u")],
    ],
    {"a": 0.5, "b": 0.044715, "c": (2 / np.pi) ** 0.5, "d": 1, "e": 3},
)


def model(steps, constants, outputs=("y",), **changes):
    weights = {name: np.float32(x) for name, x in (constants | changes).items()}
    return made([step(*each) for each in steps], X, outputs, **weights).SerializeToString()


def shown(data):
    tensors = description.describe(data, "m.onnx")["tensors"]
    return sorted(x for _, kind, _, values in tensors if kind == "float64" for x in values or ())


@pytest.mark.parametrize("spelling", [ERF, TANH])
def test_a_private_models_gelu_is_one_op(spelling):
    (got,), private = run(data := model(*spelling), X, private=True)
    ops = [x.op for x in program(private, X).trace().nodes if x.secret and x.op != "identity"]
    assert ops == ["gelu"]
    np.testing.assert_allclose(got, reference(data, X)[0], atol=1e-5)


@pytest.mark.parametrize(("name", "learnt"), [("a", 1.4142), ("b", 1.0001)])
def test_a_learnt_number_spoils_the_match_and_all_stay_secret(name, learnt):
    assert shown(model(*ERF, **{name: learnt})) == []


def test_a_weight_that_is_still_at_its_first_value_stays_secret():
    swish = [("Mul", "x beta", "p"), ("Sigmoid", "p", "q"), ("Mul", "x q")]
    assert shown(model(swish, {"beta": 1})) == []


def test_a_weight_that_the_exporter_merged_with_such_a_constant_stays_secret():
    steps = [*ERF[0], ("Mul", "y c", "z")]
    merged = description.describe(model(steps, ERF[1], ["z"]), "m.onnx")
    values = {number: each for number, _, _, each in merged["tensors"]}
    assert values[merged["steps"][-1][2][1]] is None
    (got,), _ = run(model(steps, ERF[1], ["z"]), X, private=True, shares=False)
    np.testing.assert_allclose(got, reference(model(steps, ERF[1], ["z"]), X)[0], atol=1e-5)


@pytest.mark.parametrize(("scale", "published"), [(3**-0.5, True), (0.57, False)])
def test_the_scale_of_an_attention_is_published_only_if_it_is_the_usual_one(scale, published):
    steps = [("Transpose", "x", "t"), ("MatMul", "x t", "s"), ("Mul", "s scale")]
    assert bool(shown(model(steps, {"scale": scale}))) == published


def test_a_program_that_took_those_constants_for_weights_still_runs():
    data = model(*ERF)
    earlier = description._description(convert.read(data, "m.onnx", pad=True), set())
    private = tk.onnx.Model.owned_by(lab, "m.onnx", json.loads(json.dumps(earlier)))
    got = tk.rehearse(program(private, X), storage={"clinic": X, "lab": {"m.onnx": data}})
    np.testing.assert_allclose(got["y"], reference(data, X)[0], atol=1e-4)
