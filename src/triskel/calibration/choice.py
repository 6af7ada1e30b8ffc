"""A type for each secret, from what the samples showed.

An op that rounds gets the bits that `needs` gives it. Those flow forward through the ops that round
nothing, such as sums and moves.

Rings flow backward. Shares move to a narrower ring for nothing, and to a wider one only with
messages, so each value is made in the widest ring that any of its users needs.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from triskel.calibration.needs import MOST_FRAC, Needs
from triskel.calibration.roles import Role, fixed_type
from triskel.compiler.deferring import defers
from triskel.compiler.operands import compact
from triskel.compiler.proofs import SPARE
from triskel.dtypes import RINGS, Fixed, smallest_ring
from triskel.fixedmath.formats import Public
from triskel.fixedmath.scaling import exact_bits
from triskel.graph import dataflow
from triskel.graph.node import Node
from triskel.graph.ops import OPS, operands
from triskel.plan.steps import Script

WORD = RINGS[1]
#: With more fraction bits, a function is better off in one type for its operand and its result.
_MOST_TABLE_FRAC = 24
#: Beside its integer and fraction bits, a ring needs these for a sum's guard, and for a product's.
_SUM_BITS, _PRODUCT_BITS = 2 + SPARE, 3 + SPARE


class Bits(NamedTuple):
    whole: int
    frac: int


def _ring(bits: int) -> int:
    """Any width up to a machine word is as fast as the word."""
    return bits if bits <= WORD else RINGS[-1]


class Choice:
    """The type of each secret, and the types in which each op takes its operands."""

    def __init__(self, needs: Needs, extra: float) -> None:
        self._needs, self._extra = needs, extra
        self.roles, self._graph = needs.roles, needs.roles.graph
        self._bits: dict[Node, Any] = {}
        self._exact_bits: dict[Node, float] = {}
        dataflow.forward(self._graph, lambda node, _: self._forward(node), facts=self._bits)
        #: For each product, the fraction bits of its two operands.
        self._factors: dict[Node, list[int]] = {}
        #: For each product that waits for its truncation, and each op that takes it on meanwhile,
        #: the fraction bits that it then has, and the ring that holds it to the end.
        self._waiting: dict[Node, int] = {}
        self._product_rings: dict[Node, int] = {}
        #: The products that their users could take on, but that are better truncated first.
        self._truncated: set[Node] = set()
        self._follow_products()
        asked = dict.fromkeys(self._graph.nodes, 0)
        self._asked = dataflow.backward(self._graph, asked, self._backward, max)

    def wanted(self, node: Node) -> int:
        return self._needs.frac(node, self._extra)

    def type(self, node: Node) -> Fixed:
        old, role = fixed_type(node), self.roles[node]
        if role is Role.PINNED:
            return old
        bits, asked = self._bits[node], self._asked[node]
        if role is Role.FUNCTION and not self.retypes(node):
            ring = smallest_ring(max(bits.whole + 2 * bits.frac + _PRODUCT_BITS, min(asked, WORD)))
            return replace(old, ring=ring or RINGS[-1], whole=bits.whole, frac=bits.frac)
        return self._holding(old, bits, self._own_ring(node, asked))

    def retypes(self, node: Node) -> bool:
        """Whether the op gives its result a type of its own, with `into`."""
        if self.roles[node] is Role.PRODUCT:
            return True
        plain = fixed_type(node).exact or self.wanted(node) > _MOST_TABLE_FRAC
        return OPS[node.op].retypes and not plain

    def factor(self, node: Node, side: int) -> tuple[int, int]:
        """The fraction bits of an operand of a product, and the ring that it must have."""
        taken_on = self._taken_on(node.args[side])
        return self._factors[node][side], 0 if taken_on else self._product_rings[node]

    def common(self, node: Node) -> Fixed:
        """The type in which an op that gives no real number takes its operands."""
        taken = operands(node)
        return self._holding(fixed_type(taken[0]), self._joined(node, taken), 0)

    def _holding(self, old: Fixed, bits: Bits, ring: int) -> Fixed:
        whole = max(bits.whole, 0 if bits.frac else 1)
        frac = min(bits.frac, (RINGS[-1] - 3 - whole) // 2)
        return replace(old, ring=_ring(max(whole + frac + _SUM_BITS, ring)), whole=whole, frac=frac)

    def _public_frac(self, node: Node, wanted: int) -> int:
        """A constant may be exact with fewer fraction bits than are wanted."""
        if node not in self._exact_bits:
            value = compact(node).value
            known = isinstance(value, np.ndarray)
            self._exact_bits[node] = exact_bits(Public.of(Script(), value)) if known else math.inf
        return int(max(min(wanted, self._exact_bits[node]), 0))

    def _of(self, node: Node) -> Bits:
        if node.public:
            return Bits(self._needs.whole(node), self._public_frac(node, self.wanted(node)))
        return self._bits.get(node) or Bits(0, 0)

    def _forward(self, node: Node) -> Bits | None:
        if (role := self.roles.get(node)) is None:
            return None
        old, needs, row = fixed_type(node), self._needs, OPS[node.op]
        if role is Role.EXACT:
            taken = dataflow.inputs(self._graph, node) if row.clear is None else operands(node)
            joined = self._joined(node, [x for x in taken if x.dtype.is_fixedpoint])
            grows = row.overflows and node.op != "cast"
            whole = needs.whole(node, joined.whole) if grows else 0
            return Bits(max(joined.whole, whole), joined.frac)
        whole, frac = needs.whole(node), self.wanted(node)
        if role is Role.PINNED:
            return Bits(min(whole, old.whole), old.frac)
        if role is Role.WHOLE:
            return Bits(whole, 0)
        if role is Role.ENTRY:
            return Bits(whole, frac if self.roles.encoder(node) else min(frac, old.frac))
        if role is Role.PRODUCT:
            return Bits(whole, min(frac, sum(self._factor_frac(node, x) for x in node.args)))
        if self.retypes(node):
            return Bits(whole, frac)
        secrets = [x for x in operands(node) if not x.public]
        whole = max(whole, *(self._of(x).whole for x in secrets))
        frac = max(frac, *(min(self._of(x).frac, self.wanted(x) + 2) for x in secrets))
        if row.bounds.sums or not row.elementwise:  # It has sums and products on the way.
            whole, frac = max(whole, old.whole if node.op in ("prod", "inverse") else 0), frac + 2
        return Bits(whole, min(frac, MOST_FRAC, (RINGS[-1] - _PRODUCT_BITS - whole) // 2))

    def _joined(self, node: Node, taken: list[Node]) -> Bits:
        """Bits that hold all of an op's operands. One that is spread over many is rounded first."""
        seen, each = self._needs.seen, []
        for x in taken:
            whole, frac = self._of(x)
            if not x.public and 0 < 8 * seen[x].count <= seen[node].count and not node.scope:
                frac = min(frac, self.wanted(x) + 2)
            each.append((whole, frac))
        return Bits(*map(max, zip(*each, strict=True)))

    def _factor_frac(self, node: Node, x: Node) -> int:
        """The fraction bits of an operand of a product."""
        if not x.public:
            return self._of(x).frac
        if compact(x).value is not None and node not in self.roles.delicate:
            return self._public_frac(x, self.wanted(x))
        # A factor that is left as it is costs half a unit, as in any other product.
        secret = next(arg for arg in node.args if not arg.public)
        return self._public_frac(x, self._of(secret).whole + 2 + self.wanted(node))

    def _taken_on(self, node: Node) -> bool:
        """Whether the node's user takes it on before it is truncated."""
        return node in self._waiting and defers(self._graph, node) and node not in self._truncated

    def _follow_products(self) -> None:
        for node, role in self.roles.items():
            secrets = [x for x in operands(node) if not x.public]
            if role is Role.PRODUCT:
                fracs = self._factors[node] = self._fitted(node)
                self._waiting[node] = sum(fracs)
                # A sum is truncated first, since it has few elements and its terms have many.
                if len(secrets) == 1 and self._taken_on(x := secrets[0]) and x.op != "sum":
                    longer = sum(fracs) - self._of(x).frac + self._waiting[x]
                    if self._of(node).whole + longer + _PRODUCT_BITS <= WORD:
                        self._waiting[node] = longer
                        continue
            elif role is Role.EXACT and secrets and all(map(self._taken_on, operands(node))):
                self._waiting[node] = max(self._waiting[x] for x in secrets)
                continue
            self._truncated.update(secrets)
        for node in reversed(self._waiting):
            ring = self._of(node).whole + self._waiting[node] + _PRODUCT_BITS
            if self._taken_on(node):
                (user,) = self._graph.users[node]
                ring = max(ring, self._product_rings[user])
                if self.roles[user] is Role.EXACT:  # A cast between the two would truncate.
                    self._bits[node] = self._bits[user]
            self._product_rings[node] = _ring(ring)

    def _fitted(self, node: Node) -> list[int]:
        """A product's operands are rounded first, if that spares it the widest ring."""
        given = [self._factor_frac(node, x) for x in node.args]
        sides = [i for i, x in enumerate(node.args) if not x.public]
        sides.sort(key=lambda i: self._needs.seen[node.args[i]].count)
        for ring in RINGS[1:]:
            fracs = list(given)
            for i in sides:
                excess = self._of(node).whole + sum(fracs) + _PRODUCT_BITS - ring
                least = self.wanted(node.args[i]) if ring == WORD else given[i] // 2
                fracs[i] = min(fracs[i], max(fracs[i] - excess, least))
            if self._of(node).whole + sum(fracs) + _PRODUCT_BITS <= ring:
                break
        return fracs

    def _own_ring(self, node: Node, asked: int) -> int:
        """The ring to make a node in. It is widened afterwards if its operands would cost more."""
        if self.roles[node] is not Role.EXACT:
            return asked
        seen = self._needs.seen
        shrinks = any(seen[x].count > 4 * seen[node].count > 0 for x in operands(node) if x.secret)
        return 0 if shrinks and node not in self._waiting else asked

    def _backward(self, node: Node, asked: int, sources: Any) -> Iterator[tuple[Node, int]]:
        """The ring that a node needs of each source.

        A sum does not pass the widest ring on to all its terms: it is widened where it is used.
        """
        for source, ring in self._rings(node, asked, sources):
            if ring <= WORD or self.roles[source] is not Role.EXACT:
                yield source, ring

    def _rings(self, node: Node, asked: int, sources: Any) -> Iterator[tuple[Node, int]]:
        role = self.roles.get(node)
        if not (taken := [x for x in sources if x in self.roles]):
            return
        if role is Role.PRODUCT:
            ring = self._product_rings[node]
            if any(x.public for x in node.args) and self._of(node).frac >= self._waiting[node]:
                ring = max(ring, min(asked, WORD))  # It has no truncation to change its ring.
            yield from ((x, ring) for x in taken if not self._taken_on(x))
            return
        if role is Role.EXACT:
            ring = self._holding(fixed_type(node), self._of(node), self._own_ring(node, asked)).ring
            if node in self._waiting:
                ring = max(ring, asked)
        elif role is Role.FUNCTION and not self.retypes(node):
            whole, frac = self._of(node)
            ring = smallest_ring(max(whole + 2 * frac + _PRODUCT_BITS, min(asked, WORD))) or 0
        elif role is Role.PINNED or node.op == "save":
            ring = taken[0].dtype.ring
        else:
            ring = self.common(node).ring if is_reader(node) else 0
        yield from ((x, ring) for x in taken)


def is_reader(node: Node) -> bool:
    """Whether it compares fixed-point secrets, and so takes them in any one type."""
    return node.secret and node.dtype.is_boolean and len(operands(node)) == 2
