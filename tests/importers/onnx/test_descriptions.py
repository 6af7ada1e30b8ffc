"""What an owner publishes of a model, and what a program may ask it for."""

import json
from pathlib import Path

import msgpack
import numpy as np
import onnx
import pytest
from importers.onnx import zoo
from importers.onnx.running import lab, made, program, reference, run, step
from importers.onnx.test_trees import forest
from onnx.numpy_helper import from_array

import triskel as tk
from triskel.files.onnx.description import describe
from triskel.graph.encoding import dumps

X = {"x": np.float32([[0.5, -1], [2, 0.25]])}


def marked(m):
    """A model with a weight made from `m` in each place where ONNX can keep one."""
    pair, whole = np.float32([m, m + 1]), int(m)
    nodes = [
        step("Constant", "", "a", value=from_array(pair)),
        step("Constant", "", "b", value_float=m),
        step("Constant", "", "c", value_floats=pair),
        step("Constant", "", "d", value_int=whole),
        step("Constant", "", "e", value_ints=[whole % 2, whole % 2]),
        step("Shape", "x", "shape"),
        step("ConstantOfShape", "shape", "f", value=from_array(pair[:1])),
        step("Expand", "counts shape", "g"),
        step("Add", "d g", "h"),
        step("Cast", "h", "i", to=onnx.TensorProto.FLOAT),
        step("Gather", "x e", "j", axis=1),
        step("Scaler", "x", "k", offset=pair, scale=1 / pair),
        step("Imputer", "x", "l", imputed_value_floats=pair, replaced_value_float=m),
        step("LinearRegressor", "x", "m", coefficients=pair, intercepts=[m]),
        step("LeakyRelu", "x", "n", alpha=m),
        step("Gemm", "x x", "o", alpha=m),
        step("Binarizer", "x", "p", threshold=m),
        step("LabelEncoder", "x", "q", keys_floats=pair, values_floats=pair, default_float=m),
        step("Clip", "x b", f"named {m}".replace(" ", "_"), name=str(m), doc_string=str(m)),
        forest([("BRANCH_LEQ", whole % 2, m, m, -m)], base_values=[m]),
        step("Sum", f"a b c f i j k l m n o p q y weight named_{m}", "total"),
    ]
    model = made(nodes, X, ["total"], weight=pair, counts=np.array([whole, whole]))
    model.doc_string = model.producer_name = model.graph.name = str(m)
    onnx.helper.set_model_props(model, {"note": str(m)})
    return model.SerializeToString()


def test_no_weight_reaches_a_description_or_a_program():
    first, second = (describe(marked(m), "m.onnx") for m in (31337.25, 27182.5))
    assert first == second
    assert "31337" not in json.dumps(first)
    graph = dumps(program(tk.onnx.Model.owned_by(lab, "m.onnx", first), X).trace())
    public = dumps(program(tk.onnx.Model(marked(31337.25)), X).trace())
    assert np.float64(31337.25).tobytes() in public
    assert np.float64(31337.25).tobytes() not in graph


def test_the_owner_supplies_every_weight_that_it_withheld():
    (got,), _ = run(marked(37.25), X, private=True)
    np.testing.assert_allclose(got, reference(marked(37.25), X)[0], atol=1e-3)


@pytest.mark.parametrize("name", zoo.NAMES)
def test_the_only_reals_in_a_description_are_settings_exponents_formulas_and_masks(name):
    described = describe(zoo.model(name)[0], name)
    assert msgpack.unpackb(msgpack.packb(described)) == described
    reals = {
        x for _, kind, _, shown in described["tensors"] if kind == "float64" for x in shown or ()
    }
    in_formulas = np.float32([-1, 0.5, 2**0.5, 2**-0.5]).tolist()
    assert all(x in (0, 1, 2, *in_formulas) or x < -1e30 for x in reals)
    settings = {
        k for *_, given, _ in described["steps"] for k, v in given.items() if type(v) is float
    }
    assert settings <= {"epsilon", "degree", "momentum"}


@pytest.mark.parametrize(
    ("source", "constants", "message"),
    [("w", {"w": np.ones(100)}, "depends on its weights"), ("x", {}, "values of its input")],
)
def test_a_shape_that_depends_on_secrets_is_not_published(source, constants, message):
    nodes = [step("ArgMax", source, "n"), step("Tile", "x n")]
    with pytest.raises(tk.StorageError, match=message):
        describe(made(nodes, X, **constants).SerializeToString(), "m.onnx")


def test_an_exponent_that_may_have_been_learnt_is_withheld():
    x = {"x": abs(X["x"])}
    first, second = (made([step("Pow", "x p")], x, p=np.float32(p)) for p in (2.71, 1.37))
    assert describe(first.SerializeToString(), "a") == describe(second.SerializeToString(), "b")
    (got,), _ = run(first, x, private=True, shares=False)
    np.testing.assert_allclose(got, reference(first, x)[0], atol=1e-4)


def test_a_model_whose_columns_have_moved_stops_the_run():
    def saved(*names):
        model = made([step("Mul", "x w")], X, w=np.float32([1, 2]))
        onnx.helper.set_model_props(model, {"feature_names": json.dumps(names)})
        return model.SerializeToString()

    model = tk.onnx.Model.owned_by(lab, "m.onnx", describe(saved("age", "dose"), "m.onnx"))
    storage = {"clinic": X, "lab": {"m.onnx": saved("dose", "age")}}
    with pytest.raises(tk.StorageError, match="changed since it was described"):
        tk.rehearse(program(model, X), storage=storage)


def test_a_description_of_version_1_still_runs():
    described = json.loads(Path(__file__).with_name("description_v1.json").read_text())
    assert described.items() <= describe(marked(37.25), "m.onnx").items()
    assert tk.onnx.Model.owned_by(lab, "m.onnx", described).inputs


def test_new_weights_keep_a_program_and_a_new_structure_does_not(tmp_path):
    def save(op, weight):
        onnx.save(made([step(op, "x w")], X, w=np.float32(weight)), tmp_path / "m.onnx")

    save("Add", 1)
    runtime = tk.LocalRuntime(storage={"clinic": X, "lab": tmp_path})
    predict = program(tk.onnx.Model.owned_by(lab, "m.onnx", runtime.describe("lab", "m.onnx")), X)
    for weight in (1, 5):
        save("Add", weight)
        assert runtime.evaluate_computation(predict)["y"].tolist() == (X["x"] + weight).tolist()
    save("Sub", 5)
    with pytest.raises(tk.StorageError, match="changed since it was described"):
        runtime.evaluate_computation(predict)


@pytest.mark.parametrize("query", ["", "[", "{}", '{"tensor": []}', "[" * 100_000], ids=len)
def test_other_queries_are_refused(query, tmp_path):
    (tmp_path / "m.onnx").write_bytes(marked(3.0))
    with pytest.raises(tk.StorageError, match="owned_by"):
        tk.LocalRuntime(storage={"lab": tmp_path}).storage["lab"].load("m.onnx", query=query)


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "table"},
        {"version": 2},
        {"steps": []},
        {"steps": [[1]]},
        {"tensors": []},
        {"tensors": [[0, "object", [], None]]},
        {"inputs": None},
        {"classes": [b"x"]},
    ],
    ids=str,
)
def test_a_damaged_description_is_refused(changes):
    with pytest.raises(tk.FormatError):
        tk.onnx.Model.owned_by(lab, "m.onnx", describe(marked(3.0), "m.onnx") | changes)
