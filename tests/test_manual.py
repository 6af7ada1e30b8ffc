"""The manual and the README: their code runs as it is written."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
import reference
from onnx import TensorProto, helper

import triskel as tk
from triskel.cli import examples

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r'^( *)```(\w*)(?: title="(.*?)")?\n(.*?)^\1```', re.DOTALL | re.MULTILINE)


def blocks(page, language):
    """The blocks that are not named files, each padded to keep the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, x.start(4)) + re.sub(f"(?m)^{x[1]}", "", x[4])
        for x in FENCE.finditer(text)
        if x[2] == language and not x[3]
    ]


def stump():
    """A forest of one tree that tests one of 30 columns."""
    tree = helper.make_node(
        "TreeEnsembleClassifier", ["x"], ["label", "probabilities"], domain="ai.onnx.ml",
        nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values=[0.5, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0], classlabels_int64s=[0, 1],
        class_treeids=[0, 0], class_nodeids=[1, 2], class_ids=[0, 1], class_weights=[1.0, 1.0],
    )  # fmt: skip
    port = helper.make_tensor_value_info
    inputs = [port("x", TensorProto.FLOAT, [None, 30])]
    outputs = [port("label", TensorProto.INT64, [None]), port("probabilities", 1, [None, 2])]
    sets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([tree], "", inputs, outputs), opset_imports=sets)


def network():
    """One layer from 30 columns to 2."""
    weight = onnx.numpy_helper.from_array(np.full((30, 2), 0.01, np.float32), "w")
    x, y = (helper.make_tensor_value_info(name, 1, [None, n]) for name, n in (("x", 30), ("y", 2)))
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    return helper.make_model(helper.make_graph([product], "", [x], [y], [weight]))


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """A working folder with the files that the pages speak of."""
    examples.command(tmp_path / "examples")
    folder = tmp_path / "examples" / "data" / "tables"
    (folder / "models").mkdir()
    onnx.save(stump(), folder / "models" / "forest.onnx")
    onnx.save(network(), folder / "models" / "network.onnx")
    monkeypatch.chdir(folder)
    yield
    tk.set_current_runtime(None)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_a_pages_python_code_runs(page, reader):
    """A page's blocks run in order, as one program."""
    names = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), names)


def test_every_block_names_a_language_that_is_known_here():
    """So that no block of Python escapes by another spelling."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        found = [x[2] for x in FENCE.finditer(text)]
        assert page.name == "tutorial.md" or not any(x[3] for x in FENCE.finditer(text))
        assert 2 * len(found) == text.count("```"), page.name
        assert set(found) <= {"python", "sh", "console", "text", "json", "ini", "toml"}, page.name


def test_each_row_of_the_protocol_tables_links_to_code_and_all_code_that_sends_is_linked():
    text = (ROOT / "docs" / "security.md").read_text(encoding="utf-8")
    tables = re.findall(r"(?m)^\| Protocol \|.*\n\|-.*\n((?:\|.*\n)+)", text)
    assert len(tables) >= 2
    for row in "".join(tables).splitlines():
        assert reference.linked(row.split("|")[1]), row
    linked = {code.__module__ for code in reference.linked(text).values()}
    for package in ("protocols", "fixedmath"):
        for path in (ROOT / "src" / "triskel" / package).glob("*.py"):
            if re.search(r"\b(send|deal|open_masked|times_dealers)\(", path.read_text("utf-8")):
                assert f"triskel.{package}.{path.stem}" in linked


def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    page = ROOT / "docs" / "tutorial.md"
    steps = [
        f"cat > {x[3]} <<'END'\n{x[4]}END\n" if x[3] else x[4]
        for x in FENCE.finditer(page.read_text(encoding="utf-8"))
        if x[3] or x[2] == "sh"
    ]
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    done = subprocess.run(
        ["bash", "-ec", "".join(steps)],
        cwd=tmp_path,
        env={**os.environ, "PATH": path, "COLUMNS": "200"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    printed = " ".join(done.stdout.split())
    shown = [line for text in blocks(page, "text") for line in text.splitlines() if line]
    assert shown
    for line in shown:
        for piece in " ".join(line.split()).split("..."):
            assert piece.strip() in printed


@pytest.mark.parametrize(
    ("page", "prefix"), [("language.md", "triskel.language"), ("scaling.md", "triskel.scaling")]
)
def test_a_page_names_all_that_its_package_exports(page, prefix):
    module = tk.scaling if page == "scaling.md" else tk
    words = set(re.findall(r"`(\w+)", (ROOT / "docs" / page).read_text(encoding="utf-8")))
    names = {x for x in module.__all__ if getattr(module, x).__module__.startswith(prefix)}
    assert names and names - words <= {"Computation", "Expression"}
