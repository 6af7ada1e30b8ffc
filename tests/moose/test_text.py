"""The `.moose` text format, and our bytes."""

import random
import sys
from pathlib import Path

import numpy as np
import pytest

import triskel as tk
import triskel.moose as pm
from triskel.graph.encoding import digest
from triskel.moose._lower import Lowered
from triskel.moose._reader import MAX_BYTES, parse
from triskel.moose._writer import write
from triskel.moose.computation import utils
from triskel.moose.computation.utils import MAGIC, deserialize_computation

DATA = Path(__file__).with_name("data")
SCORES, FORMS = ((DATA / f"{name}.moose").read_text() for name in ("scores", "forms"))
INPUT = 'x = Input{arg_name = "x"}: () -> Tensor<Float64> () @Host(a)\n'


def score(compiled):
    runtime = pm.LocalMooseRuntime(["ann-1", "ben_2", "cat"])
    return runtime.evaluate_compiled(compiled, {"x": np.array([3.0, -1.0])})["total"]


@pytest.mark.parametrize("ending", ["\n", " \r\n", "\r"], ids=repr)
def test_a_file_in_no_order_runs_as_any_editor_saves_it(tmp_path, ending):
    (tmp_path / "s.moose").write_bytes(SCORES.replace("\n", ending).encode("utf-8-sig"))
    assert score(pm.MooseComputation.from_disk(tmp_path / "s.moose")) == -0.5


def test_bytes_of_version_1_still_run():
    data = (DATA / "scores_v1.bin").read_bytes()
    assert score(pm.MooseComputation.from_bytes(data)) == -0.5
    assert pm.MooseComputation.from_textual(SCORES).to_bytes() == data
    # Operators approve this digest, so replaying the operations must go on giving it.
    assert (
        digest(Lowered(deserialize_computation(data)).trace())
        == "f9115a17742b62739da30b85d17bd79f82c1dac05958c2b2a4b7d41f0ec8e9c2"
    )


def test_old_and_rare_forms():
    runtime = pm.LocalMooseRuntime("abc")
    result = runtime.evaluate_compiled(pm.MooseComputation.from_textual(FORMS))
    assert {name: x.tolist() for name, x in result.items()} == {"old": [4, 6], "six": 6}
    want = np.array([0.1, 3.5, 0.1, -2, 3.5], np.float32)[None, :, None]
    np.testing.assert_array_equal(
        runtime.read_value_from_storage("b", 'café "1"\n'), want, strict=True
    )


def test_what_is_written_is_mooses_syntax():
    ann, ben = pm.host_placement("ann"), pm.host_placement("ben")

    @pm.computation
    def total(p: pm.Argument(ann, pm.float64)):
        with ben:
            return pm.output("total", pm.add_n([pm.sum(p[:4:2], 0)]))

    assert pm.trace_and_compile(total).to_textual().replace(
        "Tensor<Float64>", "T"
    ).splitlines() == [
        'p = Input{arg_name = "p"}: () -> T () @Host(ann)',
        "slice_0 = Slice{slice = {start = 0, end = 4, step = 2}}: (T) -> T (p) @Host(ben)",
        "sum_0 = Sum{axis = 0}: (T) -> T (slice_0) @Host(ben)",
        "add_n_0 = AddN: [T] -> T (sum_0) @Host(ben)",
        'output_0 = Output{tag = "total"}: (T) -> T (add_n_0) @Host(ben)',
    ]


def test_the_widest_slice_is_read_back():
    with pm.host_placement("ann"):
        sliced = pm.constant([1.0])[: sys.maxsize]
    program = pm.trace(pm.computation(lambda: sliced))
    assert parse(write(program)) == program


def test_bytes_that_could_not_be_read_back_are_not_written(monkeypatch):
    monkeypatch.setattr(utils, "MAX_BYTES", 100)
    with pytest.raises(tk.FormatError, match="over the limit"):
        pm.MooseComputation.from_textual(SCORES).to_bytes()


def test_any_text_survives_in_strings_and_roles():
    text, odd = 'a"\\\n\x1b[0m\u2028😀 // ) }', pm.host_placement("St. Mary's (north), 2")
    program = pm.trace(pm.computation(lambda: pm.constant(text, placement=odd)))
    assert write(program).replace("\n", "").isprintable()
    assert parse(write(program)) == program
    assert parse(write(program)).operation("constant_0").attrs["value"] == text


def test_a_constant_is_written_as_it_is_whatever_its_signature_says():
    line = "y = Constant{value = HostFloat64Tensor([[0.5]])}: () -> Shape<Host> () @Host(a)\n"
    assert write(parse(line)) == line


def constant(value):
    return f"y = Constant{{value = {value}}}: () -> Tensor<Float64> () @Host(a)"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = Send: () -> Unit (x) @Host(a)", "lowered by"),
        ("y = Abs: () -> Unknown (z) @Host(a)", "'z' is not defined"),
        ("y = Abs: () -> Unknown (y) @Host(a)", "depends on itself"),
        ("x = Abs: () -> Unknown (x) @Host(a)", "already taken"),
        ("y = Add: () -> Unknown (x) @Host(a)", "cannot take 1 inputs"),
        ("y = Concat: [Unknown] -> Unknown (x) @Host(a)", "`axis` of Concat is missing"),
        ("y = Abs{axis = 0}: () -> Unknown (x) @Host(a)", "no attribute 'axis'"),
        ("y = Abs: () -> Tensor<Float16> (x) @Host(a)", "'Float16' is not"),
        ("y = Abs: () -> Tensor<Fixed128(99, 99)> (x) @Host(a)", "must fit 128"),
        ("y = Abs: () -> Unknown (x) @Replicated(a, b, a)", "three different hosts"),
        ("y = Abs: () -> Unknown (x)", "Expected `@` at column 27"),
        ("y = Abs: () -> Unknown (x) @Host(a) z", "the end of the line"),
        ("y = Constant: () -> Unknown () @Host(a)", "`value` of Constant is missing"),
        (constant("HostFloat64Tensor([[1], [2, 3]])"), "equal length"),
        (constant("HostUint64Tensor([-1])"), "numbers of uint64"),
        (constant("HostFloat64Tensor(" + "[" * 100_000 + ")"), "at most 32 deep"),
        (constant('"\\q"'), "not an escape"),
    ],
    ids=lambda text: text[:40],
)
def test_a_wrong_line_is_named(line, message):
    with pytest.raises(tk.FormatError, match=rf"^job\.moose:2: .*{message}"):
        parse(INPUT + line, "job.moose")


def test_limits_and_foreign_bytes():
    with pytest.raises(tk.FormatError, match="over the limit"):
        parse(" " * (MAX_BYTES + 1))
    for data, message in [
        (b"\x81\xa1a\x01", "Moose's own binary"),
        (MAGIC + b"\x91\x02", "newer release"),
        (MAGIC + b"\x93\x01", "damaged"),
    ]:
        with pytest.raises(tk.FormatError, match=message):
            deserialize_computation(data)


def test_damaged_text_raises_only_our_errors():
    rng, read = random.Random(0), 0
    for _ in range(500):
        text = rng.choice([SCORES, FORMS])
        start, source = rng.randrange(len(text)), rng.randrange(len(text))
        text = (
            text[:start]
            + text[source : source + rng.randrange(3)]
            + text[start + rng.randrange(3) :]
        )
        try:
            program = parse(text)
            assert parse(write(program)) == program
            Lowered(program).check()
            read += 1
        except tk.TriskelError:
            pass
    assert 30 < read < 300
