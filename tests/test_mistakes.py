"""What a newcomer gets wrong. Each mistake gets one short message, with its place and a remedy."""

import math
import shlex
import traceback

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats

import triskel as tk
from triskel.cli import main

north, south, helper = map(tk.host_placement, ["north", "south", "helper"])
joint = tk.replicated_placement("joint", players=[north, south, helper])
NUMBER = tk.fixed(13, 18)
SCRIPT = """\
import triskel as tk

north, south, helper = map(tk.host_placement, ["north", "south", "helper"])
joint = tk.replicated_placement("joint", players=[north, south, helper])

@tk.computation
def job():
    with north:
        age = tk.load("north.csv", columns=["age"], dtype=tk.fixed(13, 18))
    with joint:
        mean = tk.mean(age)
    return tk.cast(mean, tk.float64, placement=south)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for host in ("north", "south"):
        (tmp_path / f"{host}.csv").write_text("patient,age\na,61\nb,47\n")
    (tmp_path / "job.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def message_of(mistake):
    with pytest.raises(tk.TriskelError) as caught:
        mistake()
    assert len(str(caught.value)) < 400
    return str(caught.value)


@pytest.mark.parametrize(
    ("step", "remedy"),
    [
        (lambda x, y: tk.cast(x * y, float), "with host:"),
        (lambda x, y: np.median(x), "from_jax"),
        (lambda x, y: x.cumprod(), "from_jax"),
        (lambda x, y: x.sqrt(), "triskel.sqrt(x)"),
        (lambda x, y: x.mean(dim=0), "'dim'. It takes (a, axis=None"),
        (lambda x, y: tk.sum(x, keepdim=True), "keepdims=False"),
        (lambda x, y: tk.maximum([x, y]), "It takes (x1, x2"),
        (lambda x, y: tk.exp(x, joint), "*, placement=None"),
        (lambda x, y: x.reshape(3, order="F"), "It takes (*shape)"),
        (lambda x, y: tk.fixed(13), "(integ, frac"),
        (lambda x, y: x.item(), "return it"),
        (lambda x, y: x.reveal(), "host that may learn it"),
        (lambda x, y: x["age"], "load(columns="),
        (lambda x, y: pd.Series(x), "Triskel's ops"),
        (lambda x, y: scipy.stats.ttest_ind(x, y), "Triskel's ops"),
        (lambda x, y: math.sqrt(x[0]), "Triskel's ops"),
        (lambda x, y: x if x[0] > 1 else y, "where("),
        (lambda x, y: x[x > 1], "where"),
        (lambda x, y: x > 1 & y > 1, "(x > 0) & (y > 0)"),
        (lambda x, y: tk.concatenate(x, y), "[x, y]"),
        (lambda x, y: tk.stack(x, y), "[x, y]"),
        (lambda x, y: tk.load("north.csv"), "with host:"),
        (lambda x, y: jnp.exp(x), "from_jax(jnp.exp)(x)"),
        (lambda x, y: tk.from_jax(lambda v: np.exp(v))(x), "jax.numpy"),
        (lambda x, y: tk.from_jax(lambda v: v[v > 0])(x), "jnp.where"),
    ],
)
def test_a_wrong_step_names_its_line(step, remedy):
    @tk.computation
    def job(x: tk.Argument(north, NUMBER, shape=(3,)), y: tk.Argument(south, NUMBER, shape=(3,))):
        with joint:
            result = step(x, y)
        return tk.cast(result, tk.float64, placement=north)

    message = message_of(job.trace)
    assert message.startswith(f"test_mistakes.py:{step.__code__.co_firstlineno}: ")
    assert remedy in message


def unplaced(x: tk.Argument(north, NUMBER)):
    return x * x


def uncast(x: tk.Argument(north, tk.float64)):
    with joint:
        return x * x


def unrevealed(x: tk.Argument(north, NUMBER)):
    with joint:
        return x * x


@tk.computation
def ages():
    return tk.load("north.csv", columns=["Agee"], placement=north)


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda: tk.computation(unplaced).trace(), "with joint:"),
        (lambda: tk.computation(uncast).trace(), "Cast it on its host"),
        (lambda: tk.computation(unrevealed).trace(), "Name who may learn it"),
        (lambda: tk.rehearse(unplaced), "@computation"),
        (lambda: tk.median, "table of ops"),
        (lambda: tk.multiply, "Did you mean 'mul'?"),
        (lambda: tk.LocalRuntime(["north", "south"]), "maps hosts to folders"),
        (lambda: tk.local_cluster([north], storage={south: "."}), "names 'south', but the hosts"),
        (lambda: tk.rehearse(ages, storage={"nort": "."}), "names 'nort', but the hosts are north"),
        (lambda: tk.rehearse(ages, storage={north: "north.csv"}), "not a folder"),
        (lambda: tk.rehearse(ages, storage={north: "."}), "Did you mean 'age'?"),
        (lambda: tk.onnx.Model("model.onnx"), "Check its name"),
        (lambda: tk.onnx.Model("north.csv"), "no ONNX model"),
    ],
)
def test_a_wrong_call_names_the_remedy(mistake, remedy):
    assert remedy in message_of(mistake)


def test_a_traceback_has_only_the_users_frames():
    with pytest.raises(tk.TraceError) as caught:
        tk.LocalRuntime().evaluate_computation(tk.computation(uncast), {"x": 1})
    frames = [frame.name for frame in traceback.extract_tb(caught.tb)]
    assert frames == ["test_a_traceback_has_only_the_users_frames", "uncast"]


def test_a_type_error_in_the_users_own_code_is_left_as_it_is():
    with north, pytest.raises(TypeError, match="has no len") as caught:
        tk.loop(1, lambda i, x: len(3), 0)
    assert not isinstance(caught.value, tk.TriskelError)


def test_a_missing_name_is_still_an_attribute_error():
    assert not hasattr(tk, "median")
    assert not hasattr(tk.constant(1.0, placement=north), "median")


@pytest.fixture
def refusal(capsys):
    def run(command):
        with pytest.raises(SystemExit) as caught:
            main(shlex.split(command))
        assert caught.value.code == 1
        out, message = capsys.readouterr()
        assert not out
        return message

    return run


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("run jbo.py", "There is no file jbo.py"),
        ("run job.py:jbo", "one of job"),
        ("run job.py --data north", "--data HOST=FOLDER"),
        ("run job.py --data nort=.", "the hosts are helper, north, south"),
        ("inspect job.py --shape north=2,1", "Give the shape of 'north.csv'"),
        ("inspect job.py --draw job.png", "a .dot or a .svg"),
        ("describe --data north.csv", "--data OWNER=FILE"),
        ("describe --data north=north.csv --data south=south.csv", "--to north"),
    ],
)
def test_a_wrong_command_gets_one_line(refusal, command, remedy):
    (line,) = refusal(command).splitlines()
    assert remedy in line


@pytest.mark.parametrize(
    ("right", "wrong", "expected"),
    [
        ("job():", "job()", "job.py:7: This is not valid Python"),
        ("@tk.computation", "", "Decorate a function"),
        ("tk.mean", "tk.median", "job.py:11: Triskel has no `median`"),
        ("tk.mean(age)", "age.mean(dim=0)", "job.py:11: `mean` was called wrongly"),
        ("tk.mean(age)", "age / len(3)", 'job.py", line 11'),
        ("tk.mean(age)", "tk.from_jax(lambda v: v @ v)(tk.ones((2, 3)))", "job.py:11: JAX cannot"),
    ],
)
def test_a_wrong_script_shows_no_frame_of_a_library(folder, refusal, right, wrong, expected):
    (folder / "job.py").write_text(SCRIPT.replace(right, wrong))
    message = refusal("inspect job.py")
    assert expected in message
    assert message.count('File "') == message.count('job.py"')
