"""A run in the clear that tells whether the number types suit the data."""

import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from triskel.compiler.passes import prepare
from triskel.compiler.proofs import SPARE, spare_bits
from triskel.display import Grid, Part, Printable
from triskel.dtypes import RINGS, Fixed
from triskel.errors import ArgumentError, RangeError, TriskelError
from triskel.graph.evaluate import unrounded
from triskel.graph.node import Node, Origin
from triskel.graph.ops import COMPARISONS, CURVES, OPS
from triskel.language.binding import Runnable, bind, by_host, noting_strangers
from triskel.rehearsal.interpreter import Cell
from triskel.rehearsal.overflow import Fault
from triskel.rehearsal.precision import (
    Loss,
    Precision,
    Recording,
    RepeatableRun,
    line_of,
    rounds_on_purpose,
)
from triskel.rehearsal.suggestion import Operands, chosen_types, runnable
from triskel.storage.backends import open_storage
from triskel.storage.checks import check_encoding

#: The bits that a suggested type gives to a value that vanished.
_SIGNIFICANT = 8
#: No ring has room for more fraction bits.
_MOST_FRAC = 62
_NODES_SHOWN = 10


@dataclass
class Line:
    """The fixed-point values that one source line made."""

    dtype: Fixed
    low: float = math.inf
    high: float = -math.inf
    #: The largest difference from a run in float64 with no rounding.
    error: float = 0.0
    #: Whether one of its ops rounded most of its results to zero.
    vanished: bool = False


class Rehearsal(Printable, dict[str, Any]):
    """The outputs by name, and what the numbers did on the way. Print it for the table."""

    def __init__(self, outputs: Mapping[str, Any], run: "_Rehearser", tolerance: float) -> None:
        super().__init__(outputs)
        #: Each overflow or undefined result that would spoil a real run.
        self.problems: list[RangeError] = run.problems()
        self._run = run
        self._precision = Precision(run, tolerance)
        #: By (file name, line number).
        self.lines: dict[Origin, Line] = run.lines(lambda origin: origin.outer)
        self._places = run.lines(lambda origin: origin)
        #: The same for each node of an ONNX model. A key has a `file`, a `line` and a `node`.
        self.nodes: dict[Origin, Line] = {at: x for at, x in self._places.items() if at.node}

    @cached_property
    def imprecise(self) -> dict[str, Loss]:
        """The outputs and saved values that are far from float64, by their names and keys.

        Finding the lines to blame takes a few more runs in the clear.
        """
        lines = list(dict.fromkeys(map(line_of, self._run.tallies)))
        return {_name(end): self._precision.loss(end, lines) for end in self._precision.far}

    @cached_property
    def suggested(self) -> Fixed | None:
        """The narrowest type that holds every value, with a bit to spare, and in which all ops run.

        It has the fraction bits now in use, or more if a value vanished or a result is imprecise.
        """
        return self._run.narrowest(bool(self.vanished), self._precision)

    @property
    def vanished(self) -> list[Origin]:
        """The lines where a value was too small for its type, and became zero."""
        return [origin for origin, line in self.lines.items() if line.vanished]

    def check(self) -> "Rehearsal":
        """Raise the first problem, if there is one."""
        if self.problems:
            raise self.problems[0]
        return self

    def _parts(self) -> list[Part]:
        largest = sorted(self.nodes.items(), key=lambda item: min(item[1].low, -item[1].high))
        parts: list[Part] = [
            _table("Line", self.lines),
            _table("Nodes with the largest values", dict(largest[:_NODES_SHOWN])),
        ]
        parts += map(str, self.problems)
        parts += [
            f"{origin}: Values vanished here: they are smaller than the unit of "
            f"{line.dtype!r}. Scale them up first, or use more fraction bits."
            for origin, line in self._places.items()
            if line.vanished
        ]
        for end, (name, loss) in zip(self._precision.far, self.imprecise.items(), strict=True):
            how = f"is off by up to {loss.error:.3g}, and its largest value is {loss.size:.3g}"
            if self._precision.far[end][0].counts:
                how = f"differs in {loss.error:,.0f} of its {loss.size:,.0f} values"
            parts.append(
                f"{loss.line.at(loss.node)}: Precision was lost here. Beside float64, {name!r} "
                f"{how}. Scale this line's values up first, or use more fraction bits."
            )
        if not (self.problems or self.vanished or self.imprecise):
            parts.append("Nothing overflowed or vanished.")
        if self.suggested:
            parts.append(f"The narrowest type for this data is {self.suggested!r}.")
        if self.suggested and spare_bits(self.suggested) < SPARE:
            wider = f" Add `ring={2 * self.suggested.ring}` to give them room."
            parts.append(
                "It nearly fills its ring, so a cluster's guards may miss a large overflow."
                + wider * (self.suggested.ring < RINGS[-1])
            )
        return parts


def _table(heading: str, lines: Mapping[Origin, Line]) -> Grid:
    rows = [
        (str(at), repr(line.dtype), f"{line.low:.4g}", f"{line.high:.4g}", f"{line.error:.2g}")
        for at, line in lines.items()
    ]
    return Grid((heading, "Type", "Lowest", "Highest", "Error"), rows, words=2)


def rehearse(
    computation: Runnable,
    arguments: Mapping[str, Any] | None = None,
    *,
    storage: Mapping[Any, Any] | None = None,
    tolerance: float = 1e-3,
) -> Rehearsal:
    """Run a computation in the clear, on data that you may see, to check its number types.

    It rounds as each type says, with a fixed seed, and saves nothing. Overflows are listed in the
    result; its `check()` raises them.

    Args:
        computation: As for `evaluate_computation`.
        arguments: A value for each parameter, by name.
        storage: For any host, its folder or a dictionary of values.
        tolerance: How far a result may be from float64, as a share of its largest value. For
            integers and booleans, the share of its elements that may differ.
    """
    if not (isinstance(tolerance, numbers.Real) and 0 < float(tolerance) < math.inf):
        raise ArgumentError(f"`tolerance` is a share above 0, such as 0.01, not {tolerance!r}.")
    graph, values = bind(computation, arguments)
    given = by_host(storage)
    storages = {host: open_storage(given.get(host)) for host in graph.hosts}
    with noting_strangers(given, graph):
        run = _Rehearser(Recording(prepare(graph), values, storages))
        run.run(run.recording.graph)
    outputs = {name: _copy(run.outputs[name]) for name in graph.output_names}
    return Rehearsal(outputs, run, tolerance)


@dataclass
class _Tally(Line):
    """One node's values, over all turns."""

    #: The size of its largest value, even one that does not fit.
    peak: float = 0.0
    #: How many results were not zero before rounding, and how many of those were after it.
    nonzero: int = 0
    lost: int = 0
    #: The size of the largest exact value that is zero in fixed point.
    faint: float = 0.0
    zero: bool = True


class _Rehearser(RepeatableRun):
    """Runs the program in float64 too, and keeps a tally of each fixed-point node."""

    def __init__(self, recording: Recording) -> None:
        super().__init__(recording)
        self.tallies: dict[Node, _Tally] = {}
        self._chosen = chosen_types(recording.graph.nodes)
        self._operands: dict[Node, Operands] = {}
        self._reached: dict[tuple[Node, str], tuple[Fault, Node]] = {}
        self._refused: dict[Node, RangeError] = {}

    def problems(self) -> list[RangeError]:
        faults = (pair for pair in self._reached.values() if pair[0].node not in self._refused)
        return [*self._refused.values(), *(fault.error(end) for fault, end in faults)]

    def lines(self, group: Callable[[Origin], Origin]) -> dict[Origin, Line]:
        lines: dict[Origin, Line] = {}
        for node, tally in self.tallies.items():
            if tally.low > tally.high:
                continue
            line = lines.setdefault(group(line_of(node)), Line(tally.dtype))
            line.dtype = tally.dtype if line.dtype not in self._chosen else line.dtype
            line.low, line.high = min(line.low, tally.low), max(line.high, tally.high)
            line.error = max(line.error, tally.error)
            # The compiler's own wide types may drop digits on purpose, as in integer division.
            counts = node.dtype in self._chosen or node.dtype.ring < RINGS[-1]
            line.vanished |= counts and _vanished(node, tally)
        return dict(sorted(lines.items()))

    def narrowest(self, vanished: bool, precision: Precision) -> Fixed | None:
        faults = [fault for fault, _ in self._reached.values()]
        types = self._chosen | {fault.node.dtype for fault in faults}
        counted = [tally for tally in self.tallies.values() if tally.dtype in types]
        if not (tallies := [tally for tally in counted if tally.low <= tally.high]):
            return None
        # With more fraction bits, a value may grow by as much as its error.
        sizes = [max(-tally.low, tally.high) + tally.error for tally in tallies]
        sizes += [tally.peak for tally in counted if faults or self._refused]
        peak = max([max(filter(math.isfinite, sizes), default=0.0), *(x.peak for x in faults)])
        finest = max((x.dtype for x in tallies), key=lambda x: (x in self._chosen, x.frac))
        frac = finest.frac + precision.missing_bits(_MOST_FRAC - finest.frac)
        for tally in tallies:
            if vanished and tally.faint and (tally.zero or 2 * tally.lost >= tally.nonzero):
                frac = max(frac, _SIGNIFICANT - math.frexp(tally.faint)[1])
        ops = {node: given for node, given in self._operands.items() if node.dtype in types}
        return runnable(2 * peak, frac, finest.rounding, ops)

    def _report(self, fault: Fault, reached: Node) -> None:
        self._reached.setdefault((fault.node, fault.kind), (fault, reached))

    def _encode(self, node: Node, value: np.ndarray, marks: np.ndarray | None) -> None:
        try:
            check_encoding(node, value)
        except RangeError as error:
            if marks is None and not np.isfinite(value).all():
                raise
            if marks is None:
                self._refused.setdefault(node, error)

    def _finish(
        self, node: Node, args: list[Cell], ideal: Any, value: Any, marks: np.ndarray | None
    ) -> Cell:
        exact = ideal
        if node.secret and OPS[node.op].rounds and node not in self._operands:
            pairs = zip(node.args, args, strict=True)
            self._operands[node] = [x.value if arg.public else x.value.shape for arg, x in pairs]
        if rounds_on_purpose(node):
            exact = value
        elif not node.public and any(arg.exact is not None for arg in args):
            exact = _reference(node, args, ideal)
        if isinstance(node.dtype, Fixed) and not node.public:
            self._count(node, node.dtype, ideal, value, exact, marks)
        return Cell(value, marks, None if exact is value else exact)

    def _count(
        self,
        node: Node,
        dtype: Fixed,
        ideal: np.ndarray,
        value: np.ndarray,
        exact: np.ndarray,
        marks: np.ndarray | None,
    ) -> None:
        if node.op in ("identity", "carry") and not node.args[-1].public:
            return
        tally = self.tallies.get(node) or self.tallies.setdefault(node, _Tally(dtype))
        if marks is not None:
            sizes = np.abs(ideal)
            tally.peak = max(tally.peak, float(sizes.max(initial=0, where=np.isfinite(sizes))))
            ideal, value, exact = (x[marks == 0] for x in (ideal, value, exact))
        if not value.size:
            return
        low, high = float(value.min()), float(value.max())
        tally.low, tally.high = min(tally.low, low), max(tally.high, high)
        tally.peak = max(tally.peak, -low, high)
        tally.error = max(
            tally.error, float(np.fmax.reduce(np.abs(value - exact), None, initial=0))
        )
        if ideal is value:
            return
        before, after = int(np.count_nonzero(ideal)), int(np.count_nonzero(value))
        tally.nonzero += before
        tally.lost += before - after
        tally.zero &= 2 * after <= value.size
        if after < value.size and not _fades(node):
            faint = np.fmax.reduce(np.abs(exact), None, initial=0, where=value == 0)
            tally.faint = max(tally.faint, float(faint))


def _fades(node: Node) -> bool:
    """Whether most of its results may rightly be next to nothing, as those of `exp` may."""
    if node.op not in CURVES or OPS[node.op].domain.problem:
        return node.op == "softmax"
    return bool(abs(unrounded(node, np.array(-100.0))) < 1e-30)


def _vanished(node: Node, tally: _Tally) -> bool:
    enough = tally.lost and tally.lost >= tally.nonzero / (1 if _fades(node) else 2)
    return bool(enough) and not rounds_on_purpose(node)


def _name(end: Node) -> str:
    return end.attrs["name"] if end.op == "output" else end.args[0].value + end.attrs["part"]


def _reference(node: Node, args: list[Cell], ideal: Any) -> Any:
    """The op's result on the unrounded values, or else on the real ones if that has no meaning."""
    values = [arg.value if arg.exact is None else arg.exact for arg in args]
    if node.op == "carry" or isinstance(ideal, str):
        return values[0] if node.op == "carry" else ideal
    for side, bound in enumerate(node.args if node.op in COMPARISONS else ()):
        if bound.public:  # Importers round a bound as data is rounded, so that a tie stays one.
            tie = (args[1 - side].value == values[side]) & (values[side] != 0)
            values[1 - side] = np.where(tie, values[side], values[1 - side])
    if node.op == "select":
        values[1] = args[1].value
    try:
        exact = unrounded(node, *values)
    except TriskelError:
        return ideal
    return exact if exact.shape == ideal.shape else ideal


def _copy(value: Any) -> Any:
    return value if isinstance(value, str) else np.array(value)
