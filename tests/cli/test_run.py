import io
import runpy
import sys

import numpy as np
import pytest

import triskel as tk
from triskel.cli import main

SCRIPT = """
import triskel as tk

a, b, c = map(tk.host_placement, "abc")
joint = tk.replicated_placement("joint", [a, b, c])
NUMBER = tk.fixed(13, 18)

@tk.computation
def scaled(factor: tk.Argument(a, dtype=NUMBER), key: tk.Argument(b, vtype=tk.StringType())):
    x = tk.load(key, dtype=NUMBER, placement=b)
    with joint:
        y = x * factor
    with c:
        return {"[bold]y": tk.cast(y, tk.float64)}

if __name__ == "__main__":
    raise SystemExit("The script's own main block ran.")
"""


@pytest.fixture
def triskel(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder beside the script's. Gives its status, output and errors."""
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "job.py").write_text(SCRIPT)
    (tmp_path / "job" / "x.csv").write_text("dose\n1.5\n-2\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*words):
        with pytest.raises(SystemExit) as ended:
            main(list(words))
        return ended.value.code, *capsys.readouterr()

    return call


def test_a_saved_program_runs_on_workers_with_their_own_folders(triskel, tmp_path, warm):
    tk.save_program(runpy.run_path("job/job.py")["scaled"], "job.triskel")
    np.save("factor.npy", [2, 4])
    options = "--arg", "factor=factor.npy", "--arg", "key=x.csv", "--data", "b=job"
    status, out, errors = triskel("run", "job.triskel", *options, "--out", "results", "--report")
    assert (status, errors) == (0, "")
    assert np.load("results/[bold]y.npy").tolist() == [[3, 6], [-4, -8]]
    assert "[bold]y: [[ 3.  6.]" in out and "rounds" in out and "job.py:12" in out


def test_a_rehearsal_reads_the_scripts_folder_and_fails_on_an_overflow(triskel):
    command = "run", "job/job.py:scaled", "--rehearse", "--arg", "key=x.csv", "--arg"
    status, out, _ = triskel(*command, "factor=[2]")
    assert status == 0 and "[[ 3.]" in out and "Nothing overflowed" in out
    status, out, _ = triskel(*command, "factor=5e3")
    assert status == 1 and "job.py:12: Overflow" in out


GOOD = "job/job.py --arg factor=2 --arg key=x.csv"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("other.py", "no file other.py"),
        ("job", "no file job"),
        ("job/x.csv", "not a Triskel program"),
        ("job/job.py:other", "one of scaled"),
        ("job/job.py", "needs a value for"),
        ("job/job.py --arg factor", "NAME=VALUE"),
        ("job/job.py --arg facto=2", "Did you mean 'factor'"),
        ("job/job.py --arg factor=1,5", "not a number"),
        ("job/job.py --arg factor=other.npy", "no file other.npy"),
        (f"{GOOD} --arg factor=3", "twice"),
        (f"{GOOD} --data d=job", "the hosts are a, b, c"),
        (f"{GOOD} --data b=other", "not a folder"),
        (f"{GOOD} --data b=job --cluster c.toml", "keep their own files"),
        (f"{GOOD} --cluster c.toml", "c.toml"),
        (f"{GOOD} --out job/x.csv", "cannot be"),
    ],
)
def test_a_mistake_gets_one_short_message(triskel, words, message):
    status, out, errors = triskel("run", *words.split())
    assert (status, out) == (1, "")
    assert errors.startswith("Error: ") and message in errors and errors.count("\n") == 1


def test_a_script_must_say_which_computation(triskel, tmp_path):
    (tmp_path / "none.py").write_text("x = 1")
    (tmp_path / "two.py").write_text(SCRIPT + "again = scaled.with_role_map({'a': 'd'})")
    (tmp_path / "broken.py").write_text("\nx = (")
    assert "broken.py:2: This is not valid Python" in triskel("run", "broken.py")[2]
    assert "has no computation" in triskel("run", "none.py")[2]
    assert "one of scaled, again" in triskel("run", "two.py")[2]


@pytest.mark.filterwarnings("always::UserWarning")
def test_a_warning_is_one_line(triskel, tmp_path):
    dropped = SCRIPT.replace(
        "    with joint:", '    tk.save("y.npy", x, placement=b)\n    with joint:'
    )
    (tmp_path / "job" / "job.py").write_text(dropped)
    status, _, errors = triskel("inspect", "job/job.py", "--arg", "key=x.csv")
    assert status == 0
    assert errors.startswith("Warning: job/job.py:11: This `save` will not run.")
    assert errors.count("\n") == 1


def test_a_name_that_the_terminal_cannot_show_is_spelled_out(triskel, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", screen)
        assert triskel("inspect", "job/job.py", "--arg", "key=€.csv")[0] == 0
    assert b"\\u20ac.csv" in screen.buffer.getvalue()


def test_the_version(triskel):
    assert triskel("--version") == (0, f"triskel {tk.__version__}\n", "")


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("x * factor", "x * fatcor", ['job.py", line 12', "NameError"]),
        ("tk.fixed", "tk.fix", ["job.py:6: ", "no `fix`", "Did you mean 'fixed'?"]),
        ("(13, 18)", "(64, 64)", ["job.py:6: fixed(64, 64)"]),
        ("with c:", "with joint:", ["job.py:14: ", "To reveal this secret"]),
    ],
)
def test_a_mistake_in_the_script_shows_its_own_line(triskel, tmp_path, right, wrong, words):
    (tmp_path / "job" / "job.py").write_text(SCRIPT.replace(right, wrong))
    status, _, errors = triskel("inspect", "job/job.py")
    assert status == 1 and all(word in errors for word in words), errors
    assert "typer" not in errors and "cli" not in errors.replace(str(tmp_path), "")
