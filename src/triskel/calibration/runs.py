"""Runs in the clear over the samples: one with no rounding, and trials that round as shares do."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.calibration.roles import Role, Roles
from triskel.dtypes import Fixed
from triskel.errors import RangeError
from triskel.graph import build
from triskel.graph.node import Node
from triskel.graph.ops import OPS, RESULTS
from triskel.graph.rows import Kind
from triskel.rehearsal.interpreter import Cell
from triskel.rehearsal.overflow import OverflowTracker
from triskel.storage.backends import Storage

#: A function's own error on shares, before its result is rounded, is up to about so many units.
_TABLE_ERROR = 0.75


@dataclass
class Sample:
    """Some arguments, and what their later runs must know of the first."""

    arguments: Mapping[str, Any]
    #: The random values, which every run draws alike.
    draws: dict[Any, Any] = field(default_factory=dict)
    #: The turns of all loops that have no count.
    turns: float = math.inf


class Run(OverflowTracker):
    """Runs one graph on one sample after another. What no argument changes is worked out once."""

    def __init__(self, roles: Roles, storages: Mapping[str, Storage]) -> None:
        super().__init__({}, storages)
        self.roles, graph = roles, roles.graph
        #: The last sample's outputs and saved values, in the order of the graph's roots.
        self._ends: dict[Node, Any] = {}
        self._steady: set[Node] = set()
        for node in graph.nodes:
            row = OPS[node.op]
            varies = row.random or row.kind in (Kind.LOOP, Kind.SINK) or node.op == "argument"
            if not (varies or (node.secret and node.op != "load")):
                self._steady.update([node] if self._steady.issuperset(node.args) else [])
        endless = (x for x in graph.loops.values() if x.attrs["steps"] is None)
        self._conditions = {x.args[1 + x.attrs["carries"]] for x in endless}
        self._kept: dict[Node, Cell] = {}

    def results(self, sample: Sample) -> list[Any]:
        self._arguments, self._sample = sample.arguments, sample
        self._drawn, self._turns = Counter[Any](), 0
        self.run(self.roles.graph)
        sample.turns = self._turns if sample.turns == math.inf else sample.turns
        return [self._ends[root] for root in self.roles.graph.roots]

    def _visit(self, node: Node, args: list[Cell]) -> Cell:
        if node.op in RESULTS:
            self._ends[node] = args[-1].value
        self._turns += node in self._conditions
        if self._turns > 4 * self._sample.turns + 16:
            raise RangeError(
                f"{node.origin}: With rounding, this loop does not end. Loosen its condition."
            )
        if node not in self._steady:
            return super()._visit(node, args)
        if node in self._kept:
            return self._kept[node]
        cell = super()._visit(node, args)
        needed = not self._steady.issuperset(self.roles.graph.users[node])
        self._kept[node] = cell if needed else Cell(None)
        return cell

    def _input(self, node: Node) -> Any:
        if node.dtype == dtypes.string and node.op == "argument":
            return self._arguments[node.attrs["name"]]
        return super()._input(build.remake(node, [self._text(x) for x in node.args]))

    def _text(self, node: Node) -> Node:
        if node.op != "argument":
            return node
        text = self._arguments[node.attrs["name"]]
        return build.constant(text, dtypes.string, node.placement, node.origin)

    def _ideal(self, node: Node, values: list[Any]) -> Any:
        if not OPS[node.op].random:
            return super()._ideal(node, values)
        self._drawn[key := (node.op, node.attrs.get("draw", node))] += 1
        rows = [np.arange(len(values[0]))] if node.op == "shuffle" else values
        drawn = self._sample.draws.setdefault((key, self._drawn[key]), super()._ideal(node, rows))
        return values[0][drawn.astype(np.intp)] if node.op == "shuffle" else drawn

    def _nearest(self, dtype: Fixed, ideal: np.ndarray) -> np.ndarray:
        return np.asarray(np.rint(ideal * 2.0**dtype.frac) * 2.0**-dtype.frac)


class Trial(Run):
    """Rounds as the types say, and adds the errors of the functions' tables."""

    def _round(self, node: Node, dtype: Fixed, ideal: np.ndarray) -> np.ndarray:
        if node.secret and node.op == "cast" and not dtype.frac:
            return self._nearest(dtype, ideal)
        if self.roles.get(node) is Role.FUNCTION:
            size = np.abs(ideal)
            error = 2.0**-dtype.frac * (1 if "into" in node.attrs else np.maximum(size, 1))
            noise = self._random.uniform(-_TABLE_ERROR, _TABLE_ERROR, ideal.shape)
            ideal = np.where(np.isfinite(ideal), ideal + noise * np.minimum(error, size), ideal)
        return super()._round(node, dtype, ideal)
