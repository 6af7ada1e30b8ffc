"""The manual and the README: their code runs as it is written."""

import os
import re
import shlex
import sysconfig
import tomllib

import numpy as np
import onnx
import pages
import pytest
import reference
import surface
import yaml
from onnx import TensorProto, helper
from pages import FENCE, ROOT

import triskel as tk
from triskel.cli import examples

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NAV = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
#: What a reader follows in one sitting: the README, or the installation and then a path.
ROUTES = {"README": [ROOT / "README.md"]} | {
    name: [ROOT / "docs" / page for page in ("index.md", *listed)]
    for section in NAV
    if isinstance(section, dict)
    for name, listed in section.items()
    if name in ("Analyst", "Owner", "Engineer")
}


def blocks(page, language):
    """The blocks that are not named files, each padded to keep the page's line numbers."""
    found = pages.blocks(page)
    return ["\n" * x.line + x.text for x in found if x.language == language and not x.title]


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
def test_a_pages_python_code_runs(page, reader, warm, unoptimised):
    """A page's blocks run in order, as one program."""
    names = {"__name__": "__main__"}
    for code in blocks(page, "python"):
        exec(compile(code, page, "exec"), names)


def test_every_block_names_a_language_that_is_known_here():
    """So that no block of Python or of commands escapes by another spelling."""
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        found = [x[2] for x in FENCE.finditer(text)]
        assert 2 * len(found) == text.count("```"), page.name
        assert set(found) <= {"python", "sh", "text", "json", "ini", "toml"}, page.name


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


@pytest.fixture(scope="module")
def path(warm_folder):
    """A PATH whose `triskel` starts at once."""
    return os.pathsep.join([str(warm_folder), sysconfig.get_path("scripts"), os.environ["PATH"]])


@pytest.mark.parametrize("name", ROUTES)
def test_commands_run_and_print_what_is_shown(name, path, tmp_path):
    for call in pages.follow(ROUTES[name], tmp_path, path):
        check_stand_in(*call.split())


def check_stand_in(command, *arguments):
    if command == "make":
        targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
        assert {x for x in arguments if "=" not in x} <= set(targets)
    elif command == "pip":
        assert arguments[0] == "install"
        assert re.fullmatch(r"(\.|triskel)(\[[\w,]+\])?", arguments[-1])
    elif command == "python":
        assert (ROOT / arguments[0]).is_file()


def test_no_command_stands_where_it_would_not_be_run():
    followed = {page for route in ROUTES.values() for page in route}
    for page in PAGES:
        for block in pages.blocks(page):
            where = f"{page.name}:{block.line}"
            if block.language == "sh" or block.title:
                assert page in followed, f"{where}: put the page in a path, in mkdocs.yml"
            elif block.language == "text":
                assert not re.search(r"(?m)^(\$|triskel) ", block.text), f"{where}: make it `sh`"


def test_the_examples_in_help_have_the_commands_own_options():
    commands = surface.commands().values()
    shown = [(x, line) for x in commands for line in re.findall("Example: (.*)", x.help)]
    assert shown
    for command, line in shown:
        _, name, *arguments = shlex.split(line)
        assert name == command.name
        command.make_context(name, arguments)


def test_each_extra_that_is_named_exists():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    named = re.findall(r"(?:triskel|\.)\[([\w,]+)\]", text)
    assert named and set(",".join(named).split(",")) <= set(project["optional-dependencies"])


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\nfalse\necho\n```", "page.md:1 failed"),
        ("```sh\necho 1 2\n```\n```text\n1 ... 3\n```", "did not print"),
        ("```sh\necho a 1\n```\n<!-- varies -->\n```text\nb 2\n```", "did not print"),
    ],
)
def test_a_wrong_page_is_caught(text, fault, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError, match=fault):
        pages.follow([tmp_path / "page.md"], tmp_path, os.environ["PATH"])


@pytest.mark.parametrize(
    ("page", "prefix"), [("language.md", "triskel.language"), ("scaling.md", "triskel.scaling")]
)
def test_a_page_names_all_that_its_package_exports(page, prefix):
    module = tk.scaling if page == "scaling.md" else tk
    words = set(re.findall(r"`(\w+)", (ROOT / "docs" / page).read_text(encoding="utf-8")))
    names = {x for x in module.__all__ if getattr(module, x).__module__.startswith(prefix)}
    assert names and names - words <= {"Computation", "Expression"}
