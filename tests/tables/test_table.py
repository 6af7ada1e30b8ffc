"""The secret table, and the matrix in which an owner's columns enter it."""

import numpy as np

import triskel as tk
from triskel.files import padded
from triskel.files.codebook import Column as Field
from triskel.tables.loading import unpack
from triskel.tables.ops import from_units
from triskel.tables.table import stack

FIELDS = [
    Field("name", "text", length=9),
    Field("cost", "decimal", places=2),
    Field("dose", "number", required=True),
    Field("stage", "category", levels=(1, 2.5)),
]


def packed(rows):
    columns = [
        np.ma.array(["Zoë Lee", "x"], object, mask=[0, 1]),
        np.ma.array([10**14 + 1, -250]),
        np.array([0.25, -3.0]),
        np.ma.array([1, 1], mask=[1, 0]),
    ]
    return padded.pack(FIELDS, columns, rows, 2)


def test_words_compare_as_their_text_does():
    texts = sorted(["", "a", "ab", "abcdefg", "abcdefgh", "b", "Zoë", "李"])
    words = padded.spell(texts, 2)
    assert padded.unspell(words) == texts
    assert words.tolist() == sorted(words.tolist())


def test_owners_tables_are_padded_stacked_and_shared():
    hosts = [tk.host_placement(name) for name in "abc"]

    @tk.computation
    def program():
        parts = []
        for host, rows in zip(hosts, (3, 2), strict=False):
            with host:
                shape = rows, padded.width(FIELDS)
                parts.append(unpack(tk.load("t", dtype=tk.int64, shape=shape), FIELDS))
        assert parts[1].column("COST").owner == "b"
        with tk.replicated_placement("joint", hosts):
            table = stack(parts)
            assert table.column("cost").owner is None
            shown = {x.name: x.values for x in table.columns[1:]}
            shown["cost"] = from_units(shown["cost"], 10**18, 2)
            shown |= {"name": table.column("name").values, "null": table.column("name").null}
            shown |= {"alive": table.alive, "count": table.count()}
        with hosts[2]:
            return {name: tk.identity(value) for name, value in shown.items()}

    runtime = tk.LocalRuntime({"a": {"t": packed(3)}, "b": {"t": packed(2)}, "c": {}})
    shown = runtime.evaluate_computation(program)
    assert (shown["count"], shown["alive"].tolist()) == (4, [True, True, False, True, True])
    assert padded.unspell(shown["name"]) == ["Zoë Lee", "", "", "Zoë Lee", ""]
    assert shown["null"].tolist() == [False, True, True, False, True]
    np.testing.assert_allclose(shown["cost"], [1e12 + 0.01, -2.5, 0, 1e12 + 0.01, -2.5], atol=2e-4)
    assert shown["dose"].tolist() == [0.25, -3, 0, 0.25, -3]
    assert shown["stage"].tolist() == [0, 1, 0, 0, 1]
