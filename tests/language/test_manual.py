import re
from pathlib import Path

import pytest

import triskel as tk

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("page", ["language.md", "moose.md"])
def test_the_examples_run(trio, page):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_reference_names_every_op():
    words = set(re.findall(r"`(\w+)", (DOCS / "language.md").read_text()))
    modules = {name: getattr(getattr(tk, name), "__module__", "") for name in tk.__all__}
    language = {name for name, module in modules.items() if module.startswith("triskel.language")}
    assert language - words <= {"Computation", "Expression"}
