"""How many bits each value needs for its own sake.

Integer bits follow from its size. Fraction bits are shared out: a value whose errors do harm h, and
of which one more bit costs c, gets level + log2(h / c) / 2. That gives the least error for the
bytes, and the level follows from the tolerance.
"""

import math
import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from triskel.calibration.roles import Role, Roles, fixed_type
from triskel.calibration.survey import Seen
from triskel.dtypes import RINGS
from triskel.graph import dataflow
from triskel.graph.bounds import Analysis
from triskel.graph.node import Node
from triskel.graph.ops import ADDITIVE, OPS

MOST_FRAC = 48
_MOST_WHOLE = 60
#: What one more fraction bit costs for each element, where that of a truncation costs 1.
_COSTS: dict[Role | None, float] = {Role.ENTRY: 1 / 3, Role.PRODUCT: 1.0, Role.FUNCTION: 4.0}


def _bits(size: float) -> int:
    """The fewest integer bits that hold this size."""
    return max(math.frexp(size)[1], 0) if size < math.inf else RINGS[-1]


class Needs:
    def __init__(self, roles: Roles, seen: Mapping[Node, Seen], tolerance: float) -> None:
        self.roles, self.seen, self._tolerance = roles, seen, tolerance
        self._proved, graph = Analysis(roles.graph), roles.graph

        def passed(node: Node, fact: tuple[float, float], sources: Any) -> Iterator[Any]:
            """The most elements that a source's bits bear on, and the size of what it joins."""
            exact, own = roles.get(node) is Role.EXACT or OPS[node.op].moves, seen[node]
            reach = max(own.count, fact[0] if exact else 0)
            beside = fact[1] if exact and not OPS[node.op].overflows else 0.0
            beside = max(own.peak, fact[1]) if node.op in ADDITIVE else beside
            return ((x, (reach, beside)) for x in sources)

        self._uses = dataflow.backward(
            graph,
            dict.fromkeys(graph.roots, (0.0, 0.0)),
            passed,
            lambda a, b: (max(a[0], b[0]), min(a[1], b[1])),
        )
        # An error of one rounding has a variance of a sixth of a squared unit, and whole bits halve
        # that. The largest of many errors is about 5 deviations.
        total = sum(self._cost(x) for x, role in roles.items() if role in _COSTS)
        self._level = math.log2(max(total, 1) / 12) / 2 - math.log2(tolerance / 12)

    def _cost(self, node: Node) -> float:
        reach = self._uses.get(node, (0.0,))[0]
        return max(_COSTS.get(self.roles.get(node), 0.0) * self.seen[node].count + reach, 1)

    def _size(self, node: Node) -> float:
        """The size of its largest value or, if it is only added, of the smallest sum."""
        return max(self.seen[node].peak, self._uses.get(node, (0.0, 0.0))[1])

    def whole(self, node: Node, least: int = 0) -> int:
        """Room for 4 times the samples' largest value, and more if they say little about it.

        A proved bound is taken instead if it costs at most a bit more than that, or than `least`.
        """
        seen, old = self.seen[node], fixed_type(node).whole
        if node.public:
            return min(_bits(seen.peak * 2 if node.value is None else seen.peak), _MOST_WHOLE)
        count = seen.count * len(seen.peaks)
        room: float = 4 if count >= 1 << 16 else 16 if count >= 64 else 64
        typical = statistics.median(seen.peaks or [0])
        room *= min(seen.peak / typical, 16) if typical else 16
        whole = _bits(size * room) if (size := seen.peak or self._size(node)) else old
        if whole > _MOST_WHOLE:  # No type holds it, so it had better be dropped.
            whole = old
        proved = self._proved.unchecked(node).size
        declared = self.roles.get(node) is Role.ENTRY and proved < fixed_type(node).limit / 2
        if seen.peak <= proved and (declared or _bits(proved) <= max(whole, least) + 1):
            whole = _bits(proved)
        lasting = node in self.roles.lasting and self.roles.get(node) is Role.EXACT
        return max(whole, old) if lasting else whole

    def frac(self, node: Node, extra: float) -> int:
        """The fraction bits to which the node may be rounded, with `extra` more for every node."""
        seen, old = self.seen[node], fixed_type(node).frac
        if node in self.roles.faithful or not (seen.harm and self._size(node)):
            return old
        bits = self._level + math.log2(seen.harm / self._cost(node)) / 2
        # What mattered little in the samples may matter in other data.
        bits = max(bits, -math.log2(self._tolerance * self._size(node))) + extra
        return min(max(math.ceil(bits), old if node in self.roles.delicate else 0), MOST_FRAC)
