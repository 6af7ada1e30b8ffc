"""NaN as a mark for a missing value, as in `nanmean(where(seen, x, nan))`.

A fixed-point number has no NaN, so 0 stands for it, and bits beside it say where. Those follow it
through elementwise ops and rearrangements. They cost nothing unless a comparison or a sort asks.
"""

import functools

import numpy as np

from triskel.graph.node import Node
from triskel.graph.ops import OPS, REAL, operands, roles
from triskel.importers.jaxpr.builder import Builder


class Nans:
    """Where the nodes that stand for arrays with NaNs have them."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._bits: dict[Node, Node] = {}

    def of(self, *nodes: Node) -> Node | None:
        """Bits that broadcast against the nodes, and say where any has a NaN. None if none can."""
        found = [self._bits[x] for x in dict.fromkeys(nodes) if x in self._bits]
        return functools.reduce(functools.partial(self._builder.op, "or"), found) if found else None

    def choose(self, bit: Node, x: Node, y: Node) -> Node:
        """`where`, with 0 for each NaN of a constant."""
        b, cases, bits = self._builder, [], []
        for case in (x, y):
            if case.value is not None and (missing := np.isnan(case.value)).any():
                cases.append(b.constant(np.where(missing, 0, case.value), case.dtype))
                bits.append(b.constant(missing))
            else:
                cases.append(case)
                bits.append(self.of(case) or b.constant(False))
        # A new node, to tell it from the one in which those zeros are meant as zeros.
        chosen = b.make("where", *b.op("where", bit, *cases).args)
        self._bits[chosen] = b.op("where", bit, *bits)
        return chosen

    def follow(self, node: Node) -> None:
        """Work out the bits of a new node from those of its operands."""
        if not self._bits or node.dtype.kind not in REAL or node in self._bits:
            return
        b, row, data = self._builder, OPS[node.op], operands(node)
        if not any(x in self._bits for x in data):
            return
        if row.moves or node.op in ("where", "sort_by"):
            args = [
                b.full(self.of(x) or b.constant(False), x.dims) if role == "x" else x
                for x, role in zip(node.args, roles(row, len(node.args)), strict=True)
            ]
            self._bits[node] = b.op(node.op, *args, **node.attrs)
        elif row.elementwise and (bits := self.of(*data)):
            self._bits[node] = bits
