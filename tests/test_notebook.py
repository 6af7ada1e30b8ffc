"""What a notebook shows. `make installs` checks the same in a real kernel."""

from xml.etree import ElementTree

import numpy as np
import pytest

import triskel as tk

NAME = "<script>$x$&"
clinic, lab, helper = map(tk.host_placement, ["clinic", NAME, "helper"])
joint = tk.replicated_placement("joint", players=[clinic, lab, helper])
NUMBER = tk.fixed(13, 18)
ARGUMENTS = {"x": [1.5, 2.0], "y": [2.0, -4.0]}


@tk.computation
def product(x: tk.Argument(clinic, NUMBER), y: tk.Argument(lab, NUMBER)):
    with joint:
        z = x * y
    return {"<b>": tk.cast(z, tk.float64, placement=lab)}


def shown(value):
    """The rows of its tables, and its paragraphs."""
    page = ElementTree.fromstring(value._repr_html_())
    assert {x.tag for x in page.iter()} <= {"div", "p", "table", "thead", "tbody", "tr", "th", "td"}
    rows = [[cell.text for cell in row] for row in page.iter("tr")]
    return rows, " ".join(x.text for x in page.iter("p"))


def test_a_computation_shows_who_learns_what():
    rows, words = shown(product)
    assert "<Computation product>" in words
    assert ["joint", "replicated", f"clinic, {NAME}, helper"] in rows
    assert sum(row[1].startswith(f"{NAME} learns an array") for row in rows) == 1


def test_a_result_shows_its_outputs_and_its_report_the_links():
    result = tk.LocalRuntime().evaluate_computation(product, ARGUMENTS)
    rows, words = shown(result)
    assert rows[1:] == [["<b>", "float64, shape (2,)", "[ 3., -8.]"]]
    assert words == result.report.summary()
    rows, _ = shown(result.report)
    assert ["clinic", NAME, str(result.report.links["clinic", NAME])] in rows


def test_a_rehearsal_shows_each_lines_range():
    rows, words = shown(tk.rehearse(product, ARGUMENTS))
    assert ["fixed(13, 18)", "-8", "3"] in [row[1:4] for row in rows]
    assert "Nothing overflowed" in words


def test_a_computation_that_cannot_be_traced_yet_says_why():
    @tk.computation
    def mean(x: tk.Argument(clinic)):
        with clinic:
            return x.sum() / len(x)

    rows, words = shown(mean)
    assert rows[1:] == [["x", "clinic"]] and "shape" in words
    assert "needs an owner" in shown(tk.computation(lambda x: x))[1]


@pytest.mark.parametrize("looks", [False, True])
def test_looking_at_a_computation_changes_nothing(looks):
    rate = 1.0

    @tk.computation
    def scaled(x: tk.Argument(clinic)):
        with clinic:
            return x * rate

    if looks:
        shown(scaled)
    rate = 3.0
    assert tk.rehearse(scaled, {"x": np.float64(2)})["output_0"] == 6
