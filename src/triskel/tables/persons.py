"""Counting people over stacked tables, where one person may have rows at several owners.

Each owner tags its rows with a hash of their person. On shares the tags are sorted, and a row's
weight is 1 over the length of its run. Two people who share a tag count as one, which is safe.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import triskel as tk
from triskel.files.extract import field_of
from triskel.files.padded import WORD_BYTES
from triskel.graph.extract import Wanted
from triskel.tables.ops import WIDE, emit, share
from triskel.tables.runs import Runs
from triskel.tables.table import Table

#: Ask for this column, in the form "weight", to count people. The weights of one person's rows in
#: one group of `within` sum to at most 1, so any rows' sum is at most the people whom they are of.
PERSON = "\0person"
#: Less than any row's weight.
NOBODY = 2.0**-28
#: A larger stack is not sorted, which would cost far more than its sums. Each owner counts alone.
MOST_SORTED = 50_000
#: A tag has so many more bits than the number of rows, so one person in 2^this shares theirs.
_SPARE_BITS = 16


def _bits(rows: int) -> int:
    return min(rows.bit_length() + _SPARE_BITS, 8 * WORD_BYTES)


def tag_keys(person: str, within: Sequence[str]) -> list[tuple[str, Wanted]]:
    """The columns to ask of an owner for `tagged`."""
    return [(f"{PERSON}{i or ''}", Wanted(x, "key")) for i, x in enumerate([person, *within])]


def tagged(table: Table, rows: int) -> Table:
    """An owner's table, in which the columns of `tag_keys` have become the one column `PERSON`.

    `rows` bounds those of all owners together.
    """
    keys = [x for x in table.columns if x.name.startswith(PERSON)]
    with keys[0].placement:
        tags = tk.add_n([x.values * (2 * i + 1) for i, x in enumerate(keys)])
        tags = tags & (2 ** _bits(rows) - 1)
    others = [x for x in table.columns if x not in keys]
    return replace(table, columns=(*others, replace(keys[0], values=tags)))


def weighed(tables: Sequence[Table], rows: int) -> list[Table]:
    """Tables that lie one below the other, with weights on shares in place of their tags."""
    bits = _bits(rows)
    tags = tk.concatenate([share(table.column(PERSON).values) for table in tables])[:, 0]
    ordered = emit("sort_by", tags, tags, bits=(bits,))
    runs = Runs(tk.concatenate([tk.ones(1, tk.bool_), ordered[1:] != ordered[:-1]]))
    lengths = runs.copy(runs.sums(tk.ones(len(tags), tk.int32)))
    weights = 1 / tk.cast(emit("sort_by", lengths, tags, bits=(bits,), undo=True), WIDE)
    found, start, field = [], 0, field_of(Wanted(PERSON, "weight"))
    for table in tables:
        own = weights[start : start + table.rows]
        columns = [
            replace(x, field=field, values=own, null=None) if x.name == PERSON else x
            for x in table.columns
        ]
        found.append(replace(table, columns=tuple(columns)))
        start += table.rows
    return found
