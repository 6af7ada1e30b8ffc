"""Calling a model, and the ops that the `onnx` package has no usable tests for."""

import re
from pathlib import Path

import numpy as np
import pytest
import skl2onnx
from importers.onnx import spec_cases, zoo
from importers.onnx.running import clinic, joint, lab, made, program, reference, run, step
from onnx import TensorProto
from onnx.numpy_helper import from_array
from sklearn.ensemble import BaggingClassifier
from sklearn.preprocessing import QuantileTransformer

import triskel as tk
from triskel.files.onnx.description import describe

X = {"x": np.float32([[0.5, -1.75, 3], [2, 0, -0.25], [0, 0, 0], [-1, -2, -3]])}
ROW = {"coefficients": [1.0, -2, 0.5], "intercepts": [0.25]}
TWO_ROWS = {"coefficients": [1.0, -2, 0.5, 0, 0, 0], "intercepts": [0.25, 0]}
VECTORS = {"support_vectors": [1.0, 0, 0, 0, 1, 1], "coefficients": [1.0, -2], "rho": [0.1]}
VECTORS |= {"kernel_params": [0.3, 0.2, 3], "n_supports": 2}
CASES = {
    "plain_nodes": [
        step("Identity", "x", "a"),
        step("Dropout", "a", "b"),
        step("Constant", "", "c", value=from_array(np.float64([1, 2, 3]))),
        step("Cast", "c", "d", to=TensorProto.FLOAT),
        step("Mul", "b d"),
    ],
    "cast_to_integer": [step("Cast", to=TensorProto.INT32)],
    "cast_to_bool": [step("Cast", to=TensorProto.BOOL)],
    "cast_like": [step("Shape", "x", "n"), step("CastLike", "x n")],
    "vectorizer": [step("FeatureVectorizer", "x x", inputdimensions=[2, 4])],
    "imputer": [step("Imputer", imputed_value_floats=[7.0, 8, 9], replaced_value_float=2.0)],
    "encoder": [step("LabelEncoder", keys_floats=[0.5, 2], values_int64s=[7, 8])],
    "encoder_with_odd_keys": [
        step("LabelEncoder", keys_floats=[2.0000002, np.nan, 0.5, 2], values_int64s=[5, 6, 7, 8])
    ],
    "zero_over_zero": [
        step("Div", "x x", "q"),
        step("IsNaN", "q", "undefined"),
        step("Where", "undefined x q"),
    ],
    **{
        f"nans_of_{op}_after_moves": [
            step(op, inputs, "q"),
            step("Neg", "q", "a"),
            step("Transpose", "a", "b"),
            step("IsNaN", "b"),
        ]
        for op, inputs in (("Div", "x x"), ("Log", "x"), ("Sqrt", "x"))
    },
    **{f"norm_{norm}": [step("Normalizer", norm=norm)] for norm in ("MAX", "L1", "L2")},
    **{
        f"svr_{kind}": [step("SVMRegressor", kernel_type=kind, **VECTORS)]
        for kind in ("LINEAR", "POLY", "SIGMOID")
    },
    "one_class": [step("SVMRegressor", kernel_type="RBF", one_class=1, **VECTORS)],
    **{
        f"{rows}_rows_{transform}": [
            step(
                "LinearClassifier",
                "x",
                "y z",
                classlabels_ints=[4, 7],
                post_transform=transform,
                **weights,
            )
        ]
        for rows, weights, transforms in [
            (1, ROW, ["NONE", "LOGISTIC"]),
            (2, TWO_ROWS, ["SOFTMAX", "SOFTMAX_ZERO"]),
        ]
        for transform in transforms
    },
}


@pytest.mark.parametrize("name", CASES)
def test_an_op_matches_onnxruntime(name):
    model = made(CASES[name], X, CASES[name][-1].output)
    outputs, _ = run(model, X, private=True, shares=False)
    for got, want in zip(outputs, reference(model, X), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4, strict=False)


@pytest.mark.parametrize(
    ("opset", "node", "constants"),
    [
        (11, step("Softmax"), {}),
        (9, step("Slice", starts=[1], ends=[9], axes=[2]), {}),
        (9, step("Clip", min=-1.0), {}),
        (9, step("Pad", pads=[0, 1, 0, 0, 0, 2], value=1.5), {}),
        (9, step("TopK", "x", "y z", k=2), {}),
        (10, step("Resize", "x s"), {"s": np.float32([1, 2, 0.7])}),
        (11, step("Split", "x", "y z", split=[1, 2], axis=2), {}),
        (11, step("ReduceSum", axes=[1]), {}),
    ],
    ids=lambda x: getattr(x, "op_type", ""),
)
def test_an_older_form_of_an_op(opset, node, constants):
    x = {"x": X["x"].reshape(2, 2, 3)}
    model = made([node], x, node.output, opset, **constants)
    outputs, _ = run(model, x, private=False, shares=False)
    for got, want in zip(outputs, reference(model, x), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Equal", "Binarizer"])
def test_an_input_that_equals_a_constant_still_does_once_it_is_rounded(op, private):
    x = {"x": np.float32([0.1, 0.2, 0.3, 0.4])}
    node = step(op, threshold=0.1) if op == "Binarizer" else step(op, "x c")
    model = made([node], x, c=x["x"])
    (got,), _ = run(model, x, private=private, shares=False)
    assert got.tolist() == reference(model, x)[0].tolist()


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("op", ["Add", "Clip", "Max", "Less"])
def test_an_epsilon_below_one_step_still_differs_from_zero(op, private):
    x = {"x": np.float32([0, 0.5])}
    nodes = [step(op, "x e")] if op == "Less" else [step(op, "x e", "d"), step("Div", "x d")]
    model = made(nodes, x, e=np.float32(1e-12))
    (got,), _ = run(model, x, private=private, shares=False)
    np.testing.assert_allclose(got, reference(model, x)[0], atol=1e-5)


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([step("LabelEncoder", keys_floats=[1.0, 2, 1], values_int64s=[5, 6, 7])], "repeats a key"),
        ([step("Log", "x", "a"), step("Sin", "a", "b"), step("IsNaN", "b")], "its Log may make"),
        ([step("Div", "x x", "a"), step("Sin", "a", "b"), step("IsNaN", "b")], "its Div may make"),
        ([step("Add", "x nan", "a"), step("IsNaN", "a")], "its Add may make"),
        (
            [step("Cast", "x", "a", to=TensorProto.BOOL), step("Where", "a nan x")],
            "NaN among secrets|holds nan",
        ),
    ],
)
def test_a_model_that_would_go_wrong_in_silence_is_refused(nodes, message, private):
    with pytest.raises(tk.TriskelError, match=message):
        run(made(nodes, X, nan=np.float32("nan")), X, private=private, shares=False)


def test_a_wholly_masked_row_of_pytorchs_attention_is_zeros():
    nodes = [
        step("Less", "x zero", "hidden"),
        step("Where", "hidden low x", "scores"),
        step("Softmax", "scores", "weights"),
        step("IsNaN", "weights", "undefined"),
        step("Where", "undefined zero weights"),
    ]
    model = made(nodes, X, zero=np.float32(0), low=np.float32("-inf"))
    (got,), _ = run(model, X, private=True)
    np.testing.assert_allclose(got, reference(model, X)[0], atol=1e-5)


@pytest.mark.parametrize("kind", ["RBF", "POLY"])
def test_a_private_gamma_may_be_near_one_step(kind):
    x, wide = {"x": X["x"] * 200}, {"support_vectors": [300.0, 0, 0, 0, 500, 500]}
    wide["kernel_params"] = [1.4e-6, 0.2, 3]
    model = made([step("SVMRegressor", kernel_type=kind, **VECTORS | wide)], x)
    (got,), _ = run(model, x, private=True, shares=False)
    np.testing.assert_allclose(got, reference(model, x)[0], atol=1e-4)


def test_quantiles_that_tie_with_an_input():
    x = zoo.table("iris")[0]
    model = skl2onnx.to_onnx(QuantileTransformer(n_quantiles=10).fit(x), x[:1], target_opset=21)
    (got,), _ = run(model, {"X": x[:24]}, private=False, shares=False)
    np.testing.assert_allclose(got, reference(model, {"X": x[:24]})[0], atol=1e-4)


def test_shape_arithmetic_sends_nothing():
    nodes = [
        step("Shape", "x", "shape"),
        step("Gather", "shape order", "turned"),
        step("Mul", "turned factors", "larger"),
        step("Div", "larger factors", "same"),
        step("Reshape", "x same"),
    ]
    model = tk.onnx.Model(made(nodes, X, order=[1, 0], factors=[2, 3]))
    result = tk.LocalRuntime(storage={"clinic": X}).evaluate_computation(program(model, X))
    assert result["y"].tolist() == X["x"].reshape(3, 4).tolist()
    assert result.report.bytes_sent <= 2 * 8 * 12  # One word in and one out, for each element.


def test_ports_and_classes():
    model = tk.onnx.Model(zoo.model("logistic_named_classes")[0])
    assert model.inputs == {"X": ("float32", (None, 4))}
    assert list(model.outputs) == ["output_label", "output_probability"]
    assert model.classes == ("setosa", "versicolor", "virginica")


@pytest.mark.parametrize(
    ("labels", "zipmap", "classes"),
    [
        ("cab", True, "abc"),
        ("cab", False, "abc"),
        ((3, 7, 9), True, (3, 7, 9)),
        ((3, 7, 9), False, ()),
    ],
)
def test_the_classes_of_an_ensemble_are_not_those_of_its_members(labels, zipmap, classes):
    x, y = zoo.table("iris")
    bag = BaggingClassifier(n_estimators=2, random_state=0).fit(x, np.array([*labels])[y])
    model = skl2onnx.to_onnx(bag, x[:1], options={id(bag): {"zipmap": zipmap}}, target_opset=21)
    assert tk.onnx.Model(model).classes == tuple(classes)


def test_a_secret_input_sets_the_type_and_an_argument_needs_no_shape():
    model = tk.onnx.Model(made([step("Relu")], X))

    @tk.computation
    def predict(x: tk.Argument(clinic, dtype=tk.fixed(9, 10))):
        with joint:
            y = model(x + 1)["y"]
        assert y.dtype == tk.fixed(9, 10)
        with clinic:
            return tk.cast(y, tk.float64)

    result = tk.LocalRuntime().evaluate_computation(predict, X)
    assert result["output_0"].tolist() == np.maximum(X["x"] + 1, 0).tolist()


@pytest.mark.parametrize(
    ("node", "inputs", "options", "error", "message"),
    [
        (step("Neg"), {"z": X["x"]}, {}, tk.ArgumentError, r"inputs are \['x'\]"),
        (step("Neg"), {"x": X["x"].T}, {}, tk.ShapeError, r"\(4, 3\), and got \(3, 4\)"),
        (step("Neg"), X, {"dtype": tk.float64}, tk.DTypeError, "fixed"),
        (step("MatMul", "x x"), X, {}, tk.ShapeError, r"0 \(MatMul\) cannot take the shapes \(4"),
        (step("Tile", "x x"), X, {}, tk.ShapeError, "stay secret"),
        (step("Exp"), X, {"missing": True}, tk.TraceError, "could reach its op Exp"),
        (step("Scaler", scale=[2.0]), X, {"missing": True}, tk.TraceError, "reach an output"),
        (step("Neg"), X, {"missing": True, "encode": tk.fixed(9, 9)}, tk.DTypeError, "no NaN"),
    ],
)
def test_a_bad_call_names_the_line(node, inputs, options, error, message):
    with pytest.raises(error, match=rf"^running\.py:\d+: [^:]*(: )?.*{message}") as caught:
        program(tk.onnx.Model(made([node], X)), inputs, **options).trace()
    assert str(caught.value).count("running.py") == 1


def test_private_weights_are_not_sent_to_a_host():
    data = made([step("Mul", "x w")], X, w=np.float32(3)).SerializeToString()
    model = tk.onnx.Model.owned_by(lab, "m.onnx", describe(data, "m.onnx"))

    @tk.computation
    def predict(x: tk.Argument(clinic, dtype=tk.float32, shape=(4, 3))):
        with clinic:
            return model(x)["y"]

    with pytest.raises(tk.TraceError, match="in the clear"):
        predict.trace()


def test_the_manual_lists_the_ops_and_counts_the_models():
    page = (Path(__file__).parents[3] / "docs" / "onnx.md").read_text()
    table = page.partition("## Ops")[2].partition("\n\n|")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == {*spec_cases.CLAIMED, "ZipMap"}
    assert f"{len(zoo.NAMES)} models" in page


GAPPED = {"x": np.float32([[0.5, np.nan, 3], [np.nan, 0, -0.25]]), "i": np.int64([2, 0, 1, 1])}
FILL = {"imputed_value_floats": [7.0], "replaced_value_float": np.nan}


@pytest.mark.parametrize(
    "nodes",
    [
        [step("Gather", "x i", "a", axis=1), step("Imputer", "a", **FILL)],
        [step("Mul", "x zero", "a"), step("Concat", "a x", "b", axis=0), step("IsNaN", "b")],
        [step("IsNaN", "x", "gone"), step("Add", "x x", "a"), step("Where", "gone zero a")],
    ],
)
def test_gaps_follow_their_values(nodes):
    model = made(nodes, GAPPED, zero=np.float32(0))
    (got,), _ = run(model, GAPPED, private=False, missing=True)
    np.testing.assert_allclose(got, reference(model, GAPPED)[0], atol=1e-5)


def test_a_where_that_leaves_gaps_is_refused():
    nodes = [step("IsNaN", "x", "gone"), step("Where", "gone x zero")]
    with pytest.raises(tk.TraceError, match="could reach its op Where"):
        run(made(nodes, GAPPED, zero=np.float32(0)), GAPPED, private=False, missing=True)
