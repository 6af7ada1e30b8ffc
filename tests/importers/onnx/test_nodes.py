"""The view inside a model: which node costs, overflows or fails; and a model's own functions."""

import re
from pathlib import Path

import numpy as np
import pytest
from importers.onnx.running import lab, made, program, reference, run, step
from onnx import AttributeProto, helper
from protocols.parties import Unwatched

import triskel as tk
from triskel.cli import main
from triskel.graph.encoding import digest, dumps
from triskel.storage.backends import open_storage

X = {"x": np.float32([[0.5, -1.75, 3], [2, 0, -0.25]])}
NUMBER = tk.fixed(13, 18)
GOLDEN = Path(__file__).with_name("data") / "version_2.triskel"


def layers(weight=1.0):
    nodes = [
        step("Identity", "x", "a"),
        step("MatMul", "a w", "b", name="/first/[red]MatMul"),
        step("Relu", "b", "c"),
        step("Mul", "c c", name="square"),
    ]
    return made(nodes, X, w=np.float32(weight * np.eye(3)))


def owned(weight=1.0):
    storage = {"clinic": X, "lab": {"m.onnx": layers(weight).SerializeToString()}}
    described = tk.LocalRuntime(storage).describe("lab", "m.onnx")
    return program(tk.onnx.Model.owned_by(lab, "m.onnx", described), X, dtype=NUMBER), storage


def test_a_report_shares_a_lines_bytes_among_its_nodes():
    predict, storage = owned()
    report = tk.LocalRuntime(storage).evaluate_computation(predict).report
    assert [at.node for at in report.nodes] == [(1, "MatMul", ""), (2, "Relu", ""), (3, "Mul", "")]
    assert sum(x.bytes_sent for x in report.lines.values()) == report.bytes_sent
    (line,) = {(at.file, at.line) for at in report.nodes}
    assert sum(x.bytes_sent for x in report.nodes.values()) <= report.lines[line].bytes_sent
    assert re.search(r"running.py:\d+, node 2 \(Relu\) +\d", str(report))


def test_a_rehearsal_and_a_guard_name_the_node_that_overflows():
    predict, storage = owned(1000)
    rehearsal = tk.rehearse(predict, storage=storage)
    assert re.match(r"running.py:\d+, node 3 \(Mul\): Overflow", str(rehearsal.problems[0]))
    assert {at.node.op: x.high for at, x in rehearsal.nodes.items()}["Relu"] == 3000
    assert all(len(at) == 2 for at in rehearsal.lines)
    unwatched = Unwatched({x: open_storage(storage.get(x)) for x in ("clinic", "lab", "helper")})
    with pytest.raises(tk.RangeError, match=r"node 3 \(Mul\): Overflow"):
        unwatched.evaluate_computation(predict)


def test_a_stored_program_keeps_its_nodes_outside_its_digest():
    stored = tk.load_program(GOLDEN)
    assert dumps(stored) == GOLDEN.read_bytes()
    assert (1, "MatMul", "/first/[red]MatMul") in {x.origin.node for x in stored.nodes}
    got = tk.rehearse(stored, storage={"clinic": X})["y"]
    assert got.tolist() == reference(layers(), X)[0].tolist()
    renamed = layers()
    renamed.graph.node[3].name = "other"
    first, second = (program(tk.onnx.Model(x), X).trace() for x in (layers(), renamed))
    assert digest(first) == digest(second) and dumps(first) != dumps(second)


def test_inspect_gives_a_model_one_screen_unless_asked(tmp_path, capsys, monkeypatch):
    nodes = [step("Mul", f"x{i} w{i}", f"x{i + 1}") for i in range(100)]
    weights = {f"w{i}": np.float32([1, 2, i]) for i in range(100)}
    source = made(nodes, {"x0": X["x"]}, ["x100"], **weights).SerializeToString()
    described = tk.LocalRuntime({"lab": {"m.onnx": source}}).describe("lab", "m.onnx")
    model = tk.onnx.Model.owned_by(lab, "m.onnx", described)
    tk.save_program(program(model, {"x0": X["x"]}), tmp_path / "p.triskel")
    monkeypatch.setenv("COLUMNS", "200")

    def inspect(*words):
        with pytest.raises(SystemExit):
            main(["inspect", str(tmp_path / "p.triskel"), *words])
        return capsys.readouterr().out

    out = inspect()
    summary = out.partition("\n\n")[0]
    assert summary.startswith("Summary") and summary.count("\n") < 20
    assert "lab's 'm.onnx'" in summary and "clinic learns an array" in summary
    assert re.search(r"\d+% at running.py:\d+, in 100 Mul nodes", summary)
    assert "100 arrays of the model, with 300 numbers in all" in out and out.count("\n") < 100
    assert "node 99 (Mul)" in inspect("--full")


def function(name, nodes, attributes=(), defaults=(), opset=21):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("x", 1)]
    return helper.make_function("x", name, ["a"], ["b"], nodes, opsets, attributes, defaults)


def with_functions(nodes, *functions):
    model = made(nodes, X, w=np.float32([1, 2, 3]))
    model.functions.extend(functions)
    return model


@pytest.mark.parametrize("private", [False, True])
def test_a_models_own_functions_are_inlined(private):
    leaky = step("LeakyRelu", "a", "w")  # The graph has a `w` too.
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    slope = helper.make_attribute("slope", 0.5)
    inner = function("Inner", [leaky, step("Add", "w a", "b")], defaults=[slope])
    calls = [step("Inner", "a", "t", domain="x", slope=0.25), step("Inner", "t", "b", domain="x")]
    nodes = [step("Mul", "x w", "m"), step("Outer", "m", "n", domain="x"), step("Neg", "n")]
    source = with_functions(nodes, function("Outer", calls), inner)
    (got,), model = run(source, X, private=private, shares=False)
    np.testing.assert_allclose(got, reference(source, X)[0], atol=1e-5)
    places = [x[:2] for x in model._network.nodes]
    assert places == [(0, "Mul"), *[(1, "LeakyRelu"), (1, "Add")] * 2, (2, "Neg")]


def doubling(count):
    yield function("F0", [step("Neg", "a", "b")])
    for i in range(count):
        yield function(f"F{i + 1}", [step(f"F{i}", *x, domain="x") for x in ("at", "tb")])


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (list(doubling(40)), "expand to over"),
        ([function("F40", [step("F40", "a", "b", domain="x")])], "calls itself"),
        ([function("F40", [step("Neg", "missing", "b")])], "damaged"),
        ([function("F40", [step("Softmax", "a", "b")], opset=11)], "one opset"),
    ],
)
def test_bad_functions_are_refused(functions, message):
    with pytest.raises(tk.StorageError, match=message):
        tk.onnx.Model(with_functions([step("F40", domain="x")], *functions))
