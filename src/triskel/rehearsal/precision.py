"""Finding the results that are far from float64, and the line whose rounding put them there.

The line where an error is largest is seldom the line where it came in: a variance that is one unit
out looks fine until its root divides something. So the program is run again with only some lines
rounding, and the others exact. Halving those lines finds the one that does the most harm.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from triskel.dtypes import Fixed
from triskel.errors import TriskelError
from triskel.graph.epsilon import meant
from triskel.graph.node import Graph, ModelNode, Node, Origin
from triskel.graph.ops import OPS, RESULTS
from triskel.rehearsal.interpreter import Cell
from triskel.rehearsal.overflow import Fault, OverflowTracker
from triskel.storage.backends import Storage

#: An error of a few last-place units is what any type gives. It counts only if it is this share of
#: the result, and then only if the result is more than float64's own noise beside one unit.
_FEW_UNITS, _GLARING, _NOISE = 16, 0.05, 2.0**-10


def line_of(node: Node) -> Origin:
    return node.origin.shortened()


def rounds_on_purpose(node: Node) -> bool:
    """Whether it casts fixed-point numbers to whole ones, which exact arithmetic would do too."""
    whole = node.op == "cast" and node.dtype.fractional_precision == 0
    return whole and node.args[0].dtype.is_fixedpoint


@dataclass(frozen=True)
class Loss:
    """How far a result is from the same program's in float64."""

    #: The largest difference. For integers and booleans, how many elements differ.
    error: float
    #: The size of float64's largest value. For integers and booleans, how many elements there are.
    size: float
    #: The (file name, line number) whose rounding does the most harm.
    line: Origin
    #: If that line calls a model, which of its nodes does.
    node: ModelNode | None = None


class Ending(NamedTuple):
    """An output or a saved value, in fixed point and in float64."""

    value: np.ndarray
    exact: np.ndarray
    #: The elements that neither an overflow nor a missing result has spoiled.
    sound: np.ndarray

    @property
    def counts(self) -> bool:
        return self.exact.dtype.kind != "f"

    @property
    def size(self) -> float:
        sizes = self.exact[self.sound]
        return float(
            sizes.size if self.counts else np.abs(sizes[np.isfinite(sizes)]).max(initial=0)
        )

    def error(self, value: np.ndarray | None) -> float:
        if value is None or value.shape != self.exact.shape:
            return np.inf
        ours, exact = value[self.sound], self.exact[self.sound]
        if self.counts:
            return float(np.count_nonzero(ours != exact))
        differs = ours != exact  # Two infinities may be equal.
        return float(np.fmax.reduce(np.abs(ours[differs] - exact[differs]), initial=0))

    def allowed(self, tolerance: float, unit: float) -> float:
        """The largest error that is not worth a report."""
        if self.counts:
            return tolerance * self.size
        if self.size < _NOISE * unit:
            return _FEW_UNITS * unit
        return max(tolerance * self.size, min(_FEW_UNITS * unit, _GLARING * self.size))


@dataclass
class Recording:
    """What a rehearsal read and drew, so that it can be run again in the same way."""

    graph: Graph
    arguments: Mapping[str, Any]
    storages: Mapping[str, Storage]
    given: dict[Node, Any] = field(default_factory=dict)
    #: The hosts' random numbers, by node and turn.
    drawn: dict[tuple[Any, ...], Any] = field(default_factory=dict)


class RepeatableRun(OverflowTracker):
    """A run in the clear that goes on after a fault, and that draws the same numbers each time."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording.arguments, recording.storages)
        self.recording = recording
        self.ends: dict[Node, Cell] = {}
        self._orders = np.random.default_rng(0)

    def _visit(self, node: Node, args: list[Cell]) -> Cell:
        if node.op in RESULTS:
            self.ends[node] = args[-1]
        if node.op == "constant" and isinstance(node.dtype, Fixed) and node.size == 1:
            epsilon = meant(node.value.item(), 2.0**-node.dtype.frac)
            return Cell(node.value, None, epsilon and np.full(node.dims, epsilon))
        return super()._visit(node, args)

    def _compute(self, node: Node, args: list[Cell]) -> Cell:
        if node.op != "shuffle" or not args[0].value.ndim:
            return super()._compute(node, args)
        order = self._orders.permutation(len(args[0].value))
        return Cell(*(None if part is None else part[order] for part in args[0]))

    def _ideal(self, node: Node, values: list[Any]) -> Any:
        if not OPS[node.op].random or OPS[node.op].secret:
            return super()._ideal(node, values)
        turn = node, *map(int, values)
        return self.recording.drawn.setdefault(turn, super()._ideal(node, values))

    def _input(self, node: Node) -> Any:
        if node not in self.recording.given:
            self.recording.given[node] = super()._input(node)
        return self.recording.given[node]


class _Replay(RepeatableRun):
    """The rehearsal again, in which only some lines round, and perhaps to more fraction bits."""

    def __init__(self, recording: Recording, lines: Collection[Origin] | None, extra: int) -> None:
        super().__init__(recording)
        self._exact = {x for x in recording.graph.nodes if lines and line_of(x) not in lines}
        self._extra = extra

    def _compute(self, node: Node, args: list[Cell]) -> Cell:
        # Only a stand-in for an epsilon has an exact value here. It is raised as a line rounds.
        least = 0.0 if node in self._exact else 2.0**-self._extra
        args = [x if x.exact is None else Cell(np.maximum(x.exact, least * x.value)) for x in args]
        return super()._compute(node, args)

    def _round(self, node: Node, dtype: Fixed, ideal: np.ndarray) -> np.ndarray:
        if rounds_on_purpose(node):
            return super()._round(node, dtype, ideal)
        if node in self._exact:
            return ideal
        return super()._round(node, replace(dtype, frac=dtype.frac + self._extra), ideal)

    def _encode(self, node: Node, value: np.ndarray, marks: np.ndarray | None) -> None:
        pass

    def _report(self, fault: Fault, reached: Node) -> None:
        pass


def _unit(end: Node) -> float:
    """The last place of the fixed-point number that a result comes from; 0 if none is found."""
    node = end.args[-1]
    while not isinstance(node.dtype, Fixed) and node.args:
        node = max(node.args, key=lambda x: not x.public)
    return 2.0**-node.dtype.frac if isinstance(node.dtype, Fixed) else 0.0


class Precision:
    """The results of one rehearsal that are further from float64 than a tolerance allows."""

    def __init__(self, run: RepeatableRun, tolerance: float) -> None:
        self._recording = run.recording
        self._replays: dict[Any, dict[Node, Cell]] = {}
        #: Each such output or save, and the error that it was allowed.
        self.far: dict[Node, tuple[Ending, float]] = {}
        for node, (value, marks, exact) in run.ends.items():
            if exact is None or isinstance(value, str) or np.shape(exact) != np.shape(value):
                continue
            sound = ~np.isnan(exact) & (True if marks is None else marks == 0)
            ending = Ending(np.array(value), np.array(exact), np.asarray(sound))
            if ending.error(ending.value) > (allowed := ending.allowed(tolerance, _unit(node))):
                self.far[node] = ending, allowed

    def loss(self, end: Node, lines: list[Origin]) -> Loss:
        """The loss at an output or a save, blamed on one of the lines that round."""
        ending, _ = self.far[end]
        error = ending.error(ending.value)
        while len(lines) > 1:
            halves = lines[: len(lines) // 2], lines[len(lines) // 2 :]
            lines = max(halves, key=lambda half: self._error(end, tuple(half), 0))
        return Loss(error, ending.size, lines[0].outer, lines[0].node)

    def missing_bits(self, most: int) -> int:
        """How many more fraction bits bring every result close, up to `most`."""
        ratios = [x.error(x.value) / allowed for x, allowed in self.far.values() if allowed]
        # Errors halve with each bit, once the values that vanished have come back.
        first = min(int(np.ceil(np.log2(max(filter(np.isfinite, ratios), default=1)))) + 1, most)
        for extra in range(first, most + 1, 4)[:4] if self.far else [0]:
            if all(self._error(x, None, extra) <= bound for x, (_, bound) in self.far.items()):
                return extra
        return first

    def _error(self, end: Node, lines: tuple[Origin, ...] | None, extra: int) -> float:
        if (lines, extra) not in self._replays:
            replay = _Replay(self._recording, lines and set(lines), extra)
            # Other roundings may fail one of the program's own checks; its results are then absent.
            with suppress(TriskelError):
                replay.run(self._recording.graph)
            self._replays[lines, extra] = {x: replay.ends[x] for x in self.far.keys() & replay.ends}
        cell = self._replays[lines, extra].get(end)
        return self.far[end][0].error(cell and np.asarray(cell.value))
