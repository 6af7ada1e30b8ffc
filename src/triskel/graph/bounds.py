"""Bounds on every value of a program, which hold for any data that its owners accept.

They start from constants, declared `bounds` and the checks that hosts make as they encode. They
include the errors of rounding. A secret that is not proved to fit its type is taken to fit from
there on, so each claim reads: "unless an earlier value has overflowed, this one lies here".
"""

import math
from functools import partial
from typing import Any

import numpy as np

from triskel.dtypes import DType, Fixed
from triskel.graph import dataflow
from triskel.graph.intervals import UNBOUNDED, ZERO, Bounds, terms
from triskel.graph.node import Graph, Node
from triskel.graph.ops import ENCODERS, OPS, ORDERINGS, PRODUCTS, roles

#: After this many passes over a loop, nothing is claimed of the values that it carries.
_MOST_PASSES = 24
#: A product with a public factor keeps its sign if the type has at most this many bits. A wider
#: one may be put together from several rounded parts.
_ONE_PART = 64


class Analysis:
    """The bounds of a graph's values.

    Args:
        slack: A secret that is not proved to fit is taken to be under so many times its limit.
    """

    def __init__(self, graph: Graph, slack: float = 1.0) -> None:
        self._graph, self._slack = graph, slack
        #: For each node, the bounds of its result as computed, and as later ops may rely on them.
        self._facts: dict[Node, tuple[Bounds, Bounds]] = {}
        dataflow.forward(graph, self._transfer, self._widen, self._facts)

    def __getitem__(self, node: Node) -> Bounds:
        return self._facts[node][1]

    def unchecked(self, node: Node) -> Bounds:
        """The bounds of the node's result before it is held to its type."""
        return self._facts[node][0]

    def fits(self, node: Node) -> bool:
        """Whether the result cannot leave its fixed-point type. An integer wraps, and so fits."""
        return not isinstance(node.dtype, Fixed) or self.unchecked(node).size < node.dtype.limit

    def in_domain(self, node: Node) -> bool:
        """Whether every operand is proved to lie in the op's domain."""
        domain = OPS[node.op].domain
        if domain.test == "count":
            return node.attrs.get("ddof", 0) < terms(node) < math.inf
        if not domain.test:
            return not domain.problem
        x = self[node.args[domain.operand]]
        if domain.test == "not_equal":
            return not x.low <= domain.edge <= x.high
        return x.low > domain.edge or (domain.test == "less_equal" and x.low == domain.edge)

    def _transfer(self, node: Node, given: list[Any]) -> tuple[Bounds, Bounds]:
        if node.dtype.kind in ("bool", "string", "unit"):
            result = Bounds(0.0, 1.0, 1.0)
        elif node.value is not None:
            result = Bounds.of(node.value)
            if node.dtype.is_integer and result.size >= 2.0**53:
                result = _rounded(result, 0.0, 2.0**-50)
            return result, result
        elif node.op in ("counter", "carry", "result"):
            result = self._in_loop(node, [fact[1] for fact in given[1:] if fact])
        else:
            result = self._computed(node, [fact[1] for fact in given])
        return result, self._held(node, result)

    def _computed(self, node: Node, given: list[Bounds]) -> Bounds:
        row, dtype, unit = OPS[node.op], node.dtype, _unit(node)
        data = [i for i, role in enumerate(roles(row, len(given))) if role == "x"]
        operands, public = [given[i] for i in data], [i for i in data if node.args[i].public]
        if node.public and (node.op == "publish" or any(x.size == math.inf for x in operands)):
            return UNBOUNDED  # It may be NaN, which a secret takes for 0.
        if public and not row.rounds:
            operands = [_rounded(x, unit) for x in operands]
        inside = not row.domain.problem or self.in_domain(node)
        if not (inside or node.secret):
            return UNBOUNDED
        if not inside and row.domain.test in ORDERINGS:
            edge = row.domain.edge + (unit / 2 if row.domain.test == "less" else 0)
            operands = [operands[0].within(edge, math.inf)]
        result = row.bounds.function(node, row.clear, *operands)
        result = result if inside else result | ZERO
        if dtype.is_integer:
            return result if result.size < 2.0**53 else _rounded(result, 0.0, 2.0**-50)
        if not (row.rounds or row.overflows):
            # A comparison with a public number beyond the type may go either way.
            beyond = [given[i] for i in public if node.secret and given[i].size >= _limit(dtype)]
            for operand in beyond:
                result |= _rounded(operand, unit)
            return _rounded(result, unit)
        return self._with_errors(node, result, bool(public))

    def _with_errors(self, node: Node, exact: Bounds, scaled: bool) -> Bounds:
        rule, dtype, unit = OPS[node.op].bounds, node.dtype, _unit(node)
        count = terms(node) if rule.sums else 1
        if not node.secret:
            ulp = 2.0**-22 if dtype.storage == np.float32 else 2.0**-51
            return _rounded(exact, unit, ulp * (count + 1 + (rule.error or 0)))
        units, relative = rule.error or 0.0, (rule.error or 0.0) * unit
        if node.op == "mean" or (scaled and node.op in PRODUCTS):
            units = 1 + self._slack * (count if node.op == "matmul" else 1) / 2
        elif node.op == "div" and node.args[1].public:
            units, relative = 1 + self._slack / 2, 0.0
        if not units:  # The analysis itself works in float64.
            return _rounded(exact, unit, 2.0**-50 * (exact.size > 2.0**53 * unit))
        result = _rounded(exact, unit, relative + 2.0**-50, units * unit)
        if not relative and isinstance(dtype, Fixed) and dtype.width <= _ONE_PART:
            return result.within(*_signs(exact))
        return result

    def _in_loop(self, node: Node, sources: list[Bounds]) -> Bounds:
        if node.op == "result":
            result = sources[0] | sources[-1]
            return _rounded(result, _unit(node))
        loop = self._graph.loops.get(node if node.op == "counter" else node.args[0])
        turns = loop.attrs["steps"] if loop else None
        if loop is None or (node.op == "counter" and turns is None):
            return UNBOUNDED
        if node.op == "counter":
            return Bounds(0.0, max((turns or 0) - 1, 0), 1.0)
        sources = [_rounded(x, _unit(node)) for x in sources]
        after = self._graph.following[node]
        if turns is None or len(sources) == 1 or after.op not in ("add", "sub"):
            return sources[0] | sources[-1]
        # A running total gains one term in each turn before the last.
        first, second = after.args
        if not (first is node or (second is node and after.op == "add")):
            return sources[0] | sources[1]
        term = _rounded(self[second if first is node else first], _unit(node))
        gain = (term if after.op == "add" else -term).summed(max(turns - 1, 0))
        total = sources[0].plus(gain | ZERO)
        if node.dtype.is_integer:
            return total if total.size < 2.0**53 else UNBOUNDED
        ulp = 2.0**-22 if node.dtype.storage == np.float32 else 2.0**-51
        return _rounded(total, _unit(node), math.expm1(min(ulp * (turns + 2), 700)))

    def _widen(self, carry: Node, old: Any, new: Any, passes: int) -> tuple[Bounds, Bounds]:
        """An end that keeps moving jumps to a power of two, and further with each pass."""
        before, now = old[0], old[0] | new[0]
        if passes > _MOST_PASSES:
            now = UNBOUNDED
        elif passes > 2:
            further = partial(_beyond, bits=2 ** (passes - 12) if passes > 11 else 0)
            now = Bounds(
                now.low if now.low == before.low else -further(-now.low),
                now.high if now.high == before.high else further(now.high),
                now.resolution if now.resolution == before.resolution else 0.0,
            )
        return now, self._held(carry, now)

    def _held(self, node: Node, result: Bounds) -> Bounds:
        """What later ops may rely on."""
        dtype = node.dtype
        if dtype.is_integer:
            low = -(2.0 ** (dtype.ring - 1)) if dtype.is_signed else 0.0
            high = low + 2.0**dtype.ring
            wraps = result.low < low or result.high >= high
            return Bounds(low, high, 1.0) if wraps else result._replace(resolution=1.0)
        if dtype.is_float and result.size > 2.0**127 and dtype.storage == np.float32:
            return UNBOUNDED
        if not isinstance(dtype, Fixed) or node.public:
            row = OPS[node.op]
            return result._replace(resolution=0.0) if row.rounds or row.overflows else result
        top, unit = dtype.limit, _unit(node)
        result = result._replace(resolution=unit)
        if result.size < top:
            return result
        if not dtype.checked:  # Moose's numbers wrap round their ring.
            return Bounds(-top, top, unit) if node.secret else UNBOUNDED._replace(resolution=unit)
        shared = node.op == "identity" and node.secret and not node.args[0].secret
        if shared or is_saved_in_range(node) or (not node.secret and node.op in ENCODERS):
            top = min(top - unit, math.nextafter(top, 0))
        elif node.secret:
            top *= self._slack
        else:
            return result
        return result.within(-top, top)


def is_saved_in_range(node: Node) -> bool:
    """Whether it loads an array of a saved tree. Players refuse one that no guard has passed."""
    return node.op == "load" and bool(node.attrs["part"])


def _unit(node: Node) -> float:
    """The gap between the node's values, if it is a private or secret fixed-point number."""
    return 2.0**-node.dtype.frac if isinstance(node.dtype, Fixed) and not node.public else 0.0


def _limit(dtype: DType) -> float:
    return dtype.limit if isinstance(dtype, Fixed) else math.inf


def _signs(x: Bounds) -> tuple[float, float]:
    return 0.0 if x.low >= 0 else -math.inf, 0.0 if x.high <= 0 else math.inf


def _rounded(x: Bounds, unit: float, relative: float = 0.0, absolute: float = 0.0) -> Bounds:
    """With each end moved outward by an error, and then to a multiple of `unit`.

    The error of a sum is relative to its terms, so it is to the larger end if signs differ.
    """
    low, high = x.low - absolute, x.high + absolute
    if relative and x.size:
        low -= relative * (x.low if 0 <= x.low < math.inf else x.size)
        high += relative * (-x.high if -math.inf < x.high <= 0 else x.size)
        if not low <= high:
            return UNBOUNDED
    if unit:
        low = math.floor(low / unit) * unit if abs(low) < 2.0**53 * unit else low
        high = math.ceil(high / unit) * unit if abs(high) < 2.0**53 * unit else high
    return Bounds(low, high, x.resolution)


def _beyond(end: float, bits: int) -> float:
    """A round number above this upper end."""
    if end <= 0:
        return 0.0
    exponent = math.frexp(end)[1] + bits
    return 2.0**exponent if end < math.inf and exponent < 1000 else math.inf
