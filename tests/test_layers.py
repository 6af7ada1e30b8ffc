import subprocess
import sys
from pathlib import Path

import pytest


def test_the_import_contracts_hold():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import triskel", "jax numba numpy"),
        ("import triskel as tk; tk.computation, tk.rehearse, tk.local_cluster", "jax numba"),
        ("import triskel.cli", "jax numba numpy"),
    ],
)
def test_what_an_import_leaves_unloaded(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "triskel" in loaded and not set(absent.split()) & set(loaded)
