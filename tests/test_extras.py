"""A feature whose libraries are missing says how to install them, and the rest still works."""

import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(["formulaic", "matplotlib", "opendp", "pandas", "ray"]))
import triskel as tk
from triskel import cli, pictures
from triskel.cluster.shards.crew import Sharding
from triskel.graph import noise

tk.learn, tk.sql
for feature in (lambda: tk.stats, pictures.check, noise.opendp, lambda: Sharding(2, "auto")):
    try:
        feature()
    except tk.TriskelError as error:
        print(str(error).split("pip install ")[1])
"""


def test_each_names_an_extra_that_exists():
    done = subprocess.run([sys.executable, "-c", WITHOUT], capture_output=True, text=True)
    extras = ["stats", "plot", "dp", "ray"]
    assert done.stdout.split() == [f"'triskel[{name}]'" for name in extras], done.stderr
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(extras) <= set(project["optional-dependencies"])
