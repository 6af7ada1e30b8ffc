import random
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import pytest

import triskel as tk
from triskel import dtypes
from triskel.graph import build, encoding
from triskel.graph.encoding import digest, dumps, loads
from triskel.graph.node import Graph, Origin, Placement
from triskel.graph.ops import OPS

GOLDEN = Path(__file__).with_name("data") / "version_1.triskel"
A, TRIO = Placement.host("a"), Placement("replicated", "trio", ("a", "b", "c"))
SECTIONS = "magic", "version", "places", "nodes", "roots", "origins"
NUMBER = tk.fixed(13, 18, rounding="nearest")


def example(origin=Origin("/home/someone/job.py", 3), factor=2.0):  # noqa: B008
    """Doubles a table three times on shares. It has an attribute of every kind."""

    def make(op, *args, on=A, **attrs):
        return build.make(op, args, on, origin, **attrs)

    def constant(value, dtype):
        return build.constant(value, dtype, A, origin)

    key, query = constant("größe.csv", dtypes.string), constant("", dtypes.string)
    table = make("load", key, query, columns=("b", "a"), dtype=tk.float64, shape=(2, 2))
    shared = make("identity", make("cast", table, dtype=NUMBER), on=TRIO)
    counter = make("counter", on=TRIO, depth=1)
    carry = make("carry", counter, shared, on=TRIO, public=False)
    doubled = make("mul", carry, constant(factor, NUMBER), on=TRIO)
    loop = make("loop", counter, carry, doubled, on=TRIO, steps=3, carries=1)
    opened = make("identity", make("result", loop, on=TRIO, index=0))
    picked = make("index", opened, key=(None, ..., slice(None, None, -1), 0))
    x = make("argument", name="x", dtype=tk.int32, shape=None)
    loose = make("cast", x, dtype=dtypes.Fixed(128, 24, 40, checked=False))
    flags = constant([True, False], tk.bool_)
    results = {"picked": picked, "loose": loose, "flags": flags}
    return Graph(make("output", node, name=name) for name, node in results.items())


def rows(data):
    unpacker = msgpack.Unpacker()
    unpacker.feed(data)
    return list(unpacker)


def edited(edit):
    parts = dict(zip(SECTIONS, rows(dumps(example())), strict=True))
    edit(parts)
    return b"".join(map(msgpack.packb, parts.values()))


def test_the_golden_file_still_runs_and_keeps_its_digest(tmp_path):
    assert dumps(example()) == GOLDEN.read_bytes()
    program = tk.load_program(GOLDEN)
    assert digest(program) == "bc0063c9d42961a79b1f347ead6187d41cc8b5985acb450d38a02e27143517b9"
    (tmp_path / "größe.csv").write_text("a,b\n1,2\n3,4\n")
    got = tk.rehearse(program, {"x": 7}, storage={"a": tmp_path})
    assert [value.tolist() for value in got.values()] == [[[32, 16]], 7, [True, False]]


def test_a_later_release_keeps_a_files_bytes_and_digest(monkeypatch):
    data, before = GOLDEN.read_bytes(), digest(example())
    grown = replace(OPS["mul"], attrs={"saturate": bool}, implied={"saturate": False})
    monkeypatch.setitem(OPS, "mul", grown)
    monkeypatch.setitem(OPS, "another", grown)
    graph = loads(data)
    assert [x.attrs for x in graph.nodes if x.op == "mul"] == [{"saturate": False}]
    assert dumps(graph) == data
    monkeypatch.setattr(encoding, "VERSION", 3)
    assert digest(loads(data)) == digest(loads(dumps(graph))) == before

    def saturating(x, args):
        attrs = {"saturate": True} if x.op == "mul" else x.attrs
        return build.make(x.op, args, x.placement, x.origin, **attrs)

    assert digest(loads(dumps(build.rewrite(graph, saturating)))) != before


def test_the_digest_covers_the_ops_and_not_the_lines():
    assert digest(example()) == digest(example(Origin("other.py", 99)))
    assert digest(example()) != digest(example(factor=np.nextafter(2, 3)))


def test_only_base_names_are_stored():
    assert b"someone" not in dumps(example()) + dumps(example(Origin(r"C:\someone\job.py", 1)))
    assert loads(dumps(example())).nodes[0].origin == ("job.py", 3)


def node(parts, op):
    return next(row for row in parts["nodes"] if row[0] == op)


def add_node(parts, row):
    parts["nodes"].append(row)
    parts["origins"].append(["", 0])
    return np.uint32(len(parts["nodes"]) - 1).tobytes()


def second_loop(parts):
    loop = add_node(parts, node(parts, "loop"))
    opened = add_node(parts, ["identity", 1, add_node(parts, ["result", 0, loop, "index", 0])])
    add_node(parts, ["output", 1, opened, "name", "again"])
    parts["roots"].append(len(parts["nodes"]) - 1)


def unlisted_carry(parts):
    loop = node(parts, "loop")
    loop[2:] = loop[2][:4] + loop[2][8:], "carries", 0, "steps", 3


def nested(depth):
    return ["tuple", nested(depth - 1)] if depth else 0


def setting(op, position, value):
    return lambda parts: node(parts, op).__setitem__(position, value)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda parts: parts.update(magic="PK"), "not a Triskel program"),
        (lambda parts: parts.update(version=3), "Upgrade"),
        (lambda parts: parts.update(extra=0), "damaged"),
        (lambda parts: parts.update(roots=[]), "must end in outputs"),
        (lambda parts: parts.update(roots=[1]), "must end in outputs"),
        (lambda parts: parts.update(roots=[-1]), "damaged"),
        (lambda parts: parts["places"][1].__setitem__(2, "b"), "damaged"),
        (lambda parts: parts["places"][0].__setitem__(4, "a"), "three different hosts"),
        (setting("mul", 0, "kept"), "does not run"),
        (setting("mul", 0, "exec"), "does not run"),
        (lambda parts: node(parts, "mul").extend(["saturate", 0.5]), "'saturate'.*one release"),
        (setting("cast", 4, ["dtype", "float16"]), "newer release"),
        (setting("mul", 1, 1), "is not on 'a'"),
        (setting("mul", 2, b"\xff\0\0\0" * 2), "damaged"),
        (setting("output", 4, "n" * 2000), "1,024 characters"),
        (setting("load", 8, ["tuple", 1 << 40]), "over the limit"),
        (setting("load", 4, ["tuple", 1]), "damaged"),
        (setting("index", 4, nested(400)), "nested lists"),
        (setting("cast", 4, ["fixed", 64, 60, 60, "nearest", True]), "needs a ring"),
        (setting("counter", 4, 17), "nest at most"),
        (second_loop, "one loop"),
        (unlisted_carry, "lists all its carries"),
    ],
)
def test_malformed_programs_are_refused(edit, message):
    with pytest.raises(tk.FormatError, match=message):
        loads(edited(edit))


def test_counts_and_sizes_are_checked_before_any_work(monkeypatch):
    head = b"".join(map(msgpack.packb, ["triskel program", 1, []]))
    with pytest.raises(tk.FormatError, match="1,000,000 ops"):
        loads(head + b"\xdd\xff\xff\xff\xff")
    with pytest.raises(tk.FormatError, match="damaged"):
        loads(head + b"\x91" * 100_000)
    monkeypatch.setattr(encoding, "MAX_BYTES", 100)
    for refused in (lambda: dumps(example()), lambda: tk.load_program(GOLDEN)):
        with pytest.raises(tk.FormatError, match="over the limit"):
            refused()


def test_a_small_file_cannot_ask_for_much_work():
    def huge_select(parts):
        flags = ["dtype", ["dtype", "bool_"], "name", "f", "shape", ["tuple", 1 << 31]]
        add_node(parts, ["select", 1, add_node(parts, ["argument", 1, b"", *flags]) * 2, "axis", 0])

    with pytest.raises(tk.FormatError, match="decide its shapes"):
        loads(edited(huge_select))


def test_damage_is_always_a_format_error():
    data, chance = dumps(example()), random.Random(0)
    for length in range(0, len(data), 7):
        with pytest.raises(tk.FormatError):
            loads(data[:length])
    refused = 0
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[chance.randrange(len(data))] = chance.choice(
            [0, 1, 0xC0, 0xC3, chance.randrange(256)]
        )
        try:
            graph = loads(bytes(damaged))
        except tk.FormatError:
            refused += 1
        else:
            assert digest(loads(dumps(graph))) == digest(graph)
    assert refused > 750


def test_a_saved_program_runs_without_its_source(tmp_path):
    owner = tk.host_placement("a")

    @tk.computation
    def rows_of(
        x: tk.Argument(owner, dtype=tk.float64), key: tk.Argument(owner, vtype=tk.StringType())
    ):
        with owner:
            return x * len(x) + tk.load(key)

    tk.save_program(rows_of, tmp_path / "job.triskel", shapes={"x": (2,)})
    program = tk.load_program(tmp_path / "job.triskel")
    got = tk.rehearse(program, {"x": [1, 2], "key": "k"}, storage={"a": {"k": 0.5}})
    assert got["output_0"].tolist() == [2.5, 4.5]
    with pytest.raises(tk.StorageError, match="cannot be read"):
        tk.load_program(tmp_path / "other.triskel")


@pytest.mark.parametrize("before, after", [(tk.int32, tk.int64), (tk.int64, tk.bool_)])
def test_a_bitcast_keeps_its_shape(before, after):
    x = build.constant([2, 3], before, A, Origin())
    with pytest.raises(tk.TriskelError, match="do not make"):
        build.make("bitcast", [x], A, Origin(), dtype=after)


def test_a_hosts_op_with_no_operands_is_refused_on_shares():
    noise = build.make("random_bits", [], TRIO, Origin(), shape=(2,), draw=0)
    with pytest.raises(tk.TriskelError, match="does not run on secrets"):
        build.check_runnable(noise)


def test_no_host_takes_its_own_shuffle_for_a_constant():
    x = build.constant(np.arange(8), tk.int64, A, Origin())
    assert build.make("shuffle", [x], A, Origin(), draw=0).value is None
