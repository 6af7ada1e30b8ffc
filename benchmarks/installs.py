"""Install Triskel as a stranger would, and use it with no checkout in sight.

    python benchmarks/installs.py [--python PATH ...] [--only NAME ...] [--keep FOLDER]

It installs the last commit, from a wheel and from a git URL, on each Python, with the oldest and
the newest dependencies that pyproject.toml allows. It needs `uv` beside this Python, and a network.
"""

import argparse
import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv", "--quiet"]
RESOLUTIONS = {"oldest": "lowest-direct", "newest": "highest"}
SHOWN = ("numpy", "numba", "jax", "onnx", "duckdb", "cryptography", "typer")
TABLES = "--data clinic=clinic.csv --data lab=lab.csv --id patient"

NOTEBOOK = """
import nbclient, nbformat
cells = [
    "import triskel as tk; from joint_diagnosis import joint_diagnosis as job",
    "folders = {'clinic': '.', 'lab': '.'}",
    "job",
    "tk.rehearse(job, storage=folders)",
    "with tk.local_cluster(['clinic', 'lab', 'helper'], storage=folders) as runtime:"
    "    result = runtime.evaluate_computation(job)",
    "result",
    "result.report",
]
book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
nbclient.NotebookClient(book, timeout=600).execute()
pages = [out.get("data", {}).get("text/html", "") for cell in book.cells for out in cell.outputs]
assert len(pages) == 4 and all("<table>" in page for page in pages), book.cells
"""


def call(*command, cwd=None, **env):
    """What a command printed. A failure raises, with that."""
    done = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}")
    return done.stdout


def expect(pattern, printed):
    if not re.search(pattern, printed):
        raise RuntimeError(f"Expected {pattern!r} in:\n{printed}")


def build(clone, folder):
    """The wheel, made by way of the source distribution, as an index would get them."""
    call(*UV, "build", clone, "--out-dir", folder, "--python", sys.executable)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
        (metadata,) = (name for name in archive.namelist() if name.endswith("/METADATA"))
        expect("License-Expression: Apache-2.0", archive.read(metadata).decode())
    for name in ("triskel/py.typed", "licenses/LICENSE", "_examples/data/README.md"):
        expect(name, names)
    return wheel


def install(python, source, age, clone, folder):
    """Make an environment, and return its Python."""
    call(*UV, "venv", "--clear", folder, "--python", python)
    inside = folder / "bin" / "python"
    pip = (*UV, "pip", "install", "--python", inside)
    # The resolution applies only to what is asked for by name.
    ages = ("--resolution", RESOLUTIONS[age], "--only-binary", ":all:")
    call(*pip, *ages, "--requirement", clone / "pyproject.toml")
    call(*pip, source)
    return inside


def use(python, folder):
    """The commands, with nothing but Triskel's own dependencies installed."""
    triskel = python.with_name("triskel")
    expect("triskel 0.", call(triskel, "--version"))
    typed = {"_TRISKEL_COMPLETE": "complete_bash", "COMP_WORDS": "triskel tr", "COMP_CWORD": "1"}
    expect("train", call(triskel, **typed))
    expect("--holdout", call(triskel, "train", "--help"))
    call(triskel, "examples", folder)
    expect("held-out accuracy: 0.9", call(triskel, "run", "joint_diagnosis.py", cwd=folder))
    tables = folder / "data" / "tables"
    train = f"train {TABLES} --target outcome --model logistic --holdout 0.2 --to clinic"
    expect(r"AUC (0\.9|1\.0)", call(triskel, *train.split(), "--out", "model.onnx", cwd=tables))
    fit = [triskel, "fit", "radius ~ texture", *TABLES.split(), "--to", "clinic"]
    refused = subprocess.run(fit, cwd=tables, capture_output=True, text=True, check=False)
    expect(r"pip install 'triskel\[stats\]'", refused.stderr)
    for name in ("scores.xlsx", "scores.parquet"):
        predict = f"predict {TABLES} --model clinic=model.onnx --to clinic --out {name}"
        call(triskel, *predict.split(), cwd=tables)
        describe = f"describe --data clinic={name} --to clinic"
        expect("probability_", call(triskel, *describe.split(), cwd=tables, COLUMNS="200"))


def use_from_python(python, clone, folder):
    """The manual's code, and then a notebook in a real kernel."""
    tools = ("pytest", "equinox", "flax", "nbclient", "ipykernel")
    tools += ("--extra", "dp", "--extra", "plot", "--extra", "stats")
    # With our own bounds again, or these may bring in a JAX that we rule out.
    call(*UV, "pip", "install", "--python", python, "-r", clone / "pyproject.toml", *tools)
    call(python, "-m", "pytest", "-q", clone / "tests" / "test_manual.py", "-k", "code", cwd=folder)
    call(python, "-c", NOTEBOOK, cwd=folder)


def versions(python):
    code = f"import importlib.metadata as m; print(*(x + ' ' + m.version(x) for x in {SHOWN}))"
    return call(python, "-c", code).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", nargs="+", default=["3.11", "3.13"], help="versions or paths")
    parser.add_argument("--only", nargs="+", help="such as 3.13-newest-wheel")
    parser.add_argument("--keep", type=Path, help="work in this folder, and leave it")
    options = parser.parse_args()
    failed = False
    with contextlib.ExitStack() as stack:
        work = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).absolute()
        clone = Path(tempfile.mkdtemp(dir=work))
        call("git", "clone", "--quiet", ROOT, clone)
        sources = [("wheel", build(clone, clone / "dist")), ("git", f"git+{clone.as_uri()}")]
        for python in options.python:
            release = call(*UV, "run", "--no-project", "--python", python, "python", "-V", cwd=work)
            release = re.search(r"3\.\d+", release)[0]
            # Each Python meets both sources, and so does each age of the dependencies.
            for age, (kind, source) in zip(RESOLUTIONS, sources, strict=True):
                name = f"{release}-{age}-{kind}"
                if options.only and name not in options.only:
                    continue
                start = time.monotonic()
                shutil.rmtree(work / name, ignore_errors=True)
                try:
                    inside = install(python, source, age, clone, work / name / "venv")
                    use(inside, work / name / "examples")
                    if kind == "wheel":
                        use_from_python(inside, clone, work / name / "examples")
                    print(f"{name}: passed in {time.monotonic() - start:.0f} s")
                    print(f"  {versions(inside)}", flush=True)
                except RuntimeError as error:
                    print(f"{name}: FAILED. {error}", flush=True)
                    failed = True
            sources.reverse()
    sys.exit(failed)


if __name__ == "__main__":
    main()
