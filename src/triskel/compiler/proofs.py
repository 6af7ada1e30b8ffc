"""What the bounds of a graph prove about its secrets, and so which of them need a guard.

A guard always passes a value that fits its type, and always fails one of `SLACK` times the limit
or more. So a guarded value is known only to be under `SLACK` times its limit, and the ops that take
it work in a type with two more integer bits. For the same reason, a value that is proved to stay
under that needs no guard: it is computed rightly, and its recipient checks its range exactly.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard

from triskel.compiler.deferring import defers, spreads, terms_of, total_of
from triskel.compiler.ranges import largest
from triskel.compiler.reach import certain
from triskel.dtypes import RINGS, DType, Fixed
from triskel.graph.bounds import Analysis, is_saved_in_range
from triskel.graph.build import make
from triskel.graph.dataflow import inputs
from triskel.graph.intervals import RUNNING_SUM, SUM, Bounds
from triskel.graph.node import Graph, Node
from triskel.graph.ops import ADDITIVE, OPS, PRODUCTS, names, operands

SLACK = 3
#: A result that wraps round its ring lands back in range with probability 2^-(spare bits). Ops
#: keep this many spare where they have the choice, and a type with fewer counts as unguarded.
SPARE = 8
#: Besides the moves, the ops that are right mod 2^k whatever the size of their operands.
_LINEAR = ADDITIVE | names(lambda row: row.bounds in (SUM, RUNNING_SUM)) | {"where"}


def is_guarded(graph: Graph) -> bool:
    """Whether the program asks for guards. Those that were stored before guards existed do not."""
    return any(root.attrs.get("guards") for root in graph.roots)


def with_guards(graph: Graph, guards: bool = True) -> Graph:
    """The program, marked under its digest as guarded or not, if it has a secret that could be."""
    # A tree of public numbers is saved as secrets, which later programs take to fit their types.
    trees = [x.args[-1] for x in graph.roots if x.attrs.get("part")]
    if not any(is_checked(x.dtype) for x in (*trees, *(y for y in graph.nodes if y.secret))):
        return graph
    return Graph(
        make(x.op, x.args, x.placement, x.origin, **{**x.attrs, "guards": guards})
        for x in graph.roots
    )


def is_checked(dtype: DType) -> TypeGuard[Fixed]:
    return isinstance(dtype, Fixed) and dtype.checked


def is_linear(node: Node) -> bool:
    return node.op in _LINEAR or OPS[node.op].moves


def is_product(node: Node) -> bool:
    """Whether it multiplies secrets, in a ring that must hold twice their fraction bits."""
    return node.op in (*PRODUCTS, "prod") and not any(x.public for x in node.args)


def creditors(node: Node) -> Sequence[Node]:
    """The nodes whose guards it may take over."""
    return terms_of(node) if node.op == "total" else node.args


def is_reveal(node: Node) -> bool:
    return node.op == "identity" and node.args[0].secret and not node.secret


def spare_bits(dtype: Fixed) -> int:
    """The bits of the type's ring that a product of two secrets leaves unused."""
    return dtype.ring - (dtype.whole + 2 * dtype.frac + 3)


def product_ring(node: Node) -> int:
    """The ring in which a product of secrets is worked out."""
    return node.dtype.ring if "into" not in node.attrs else min(x.dtype.ring for x in node.args)


def product_spare(node: Node) -> int:
    """The bits of that ring that it leaves unused."""
    assert isinstance(node.dtype, Fixed)
    if "into" not in node.attrs:
        return spare_bits(node.dtype)
    fracs = sum(x.dtype.fractional_precision or 0 for x in node.args)
    return product_ring(node) - (node.dtype.whole + fracs + 3)


def is_tight(dtype: Fixed) -> bool:
    """Whether there is no room to work on two more integer bits, so its guards must be exact."""
    # A narrower ring can borrow a wider one for its work.
    return dtype.ring - dtype.width < (13 if dtype.ring == RINGS[-1] else 5)


def most(dtype: Fixed) -> float:
    """No value that has passed its guard is larger in size."""
    return largest(dtype) if is_tight(dtype) else SLACK * dtype.limit


def ceiling(dtype: Fixed) -> float:
    """Public operands are cut down to this size, from which no sum comes back into range."""
    return dtype.limit * (2 if is_tight(dtype) else 8)


class Proofs(Analysis):
    """The bounds of a prepared graph, given that its guards pass.

    Args:
        needed: The slots of the kept values that are sure to reach a result in a later stage.
    """

    def __init__(self, graph: Graph, needed: Collection[int] = ()) -> None:
        self.graph = graph
        ends = [x for x in graph.nodes if is_reveal(x) or (x.op == "save" and x.secret)]
        ends += [x for x in graph.roots if x.op == "keep" and x.attrs["slot"] in needed]
        #: The nodes in which an overflow is an error. In the others it may be dropped.
        self.certain = certain(graph, ends)
        #: The nodes whose own results may be too large.
        self.risky: set[Node] = set()
        #: Those, and the nodes that may take over the guard of an operand.
        self.owing: set[Node] = set()
        super().__init__(graph, SLACK)

    def passes_on(self, node: Node) -> bool:
        """Whether the node's only user may take over its guard.

        It must if the two are truncated as one. And it is better that it does if it may drop the
        value: in `where(c, x * x, 0)`, a guard on the result tests only the chosen elements.
        """
        if total_of(self.graph, node):
            return True
        user, *others = self.graph.users[node]
        if others or not user.secret or user.home is not node.home:
            return False
        drops = node not in self.certain and is_linear(user)
        return (drops and not spreads(node, user)) or defers(self.graph, node)

    def type(self, node: Node) -> DType:
        """The node's dtype, with as many more integer bits as its values may need."""
        if not is_checked(dtype := node.dtype):
            return dtype
        size = min(self[node].size, ceiling(dtype))
        return replace(dtype, whole=max(dtype.whole, math.frexp(size)[1]))

    def leaves_integers(self, node: Node) -> bool:
        """Whether it casts a fixed-point secret to an integer type that may not hold it."""
        if not (node.op == "cast" and node.dtype.is_integer and is_checked(node.args[0].dtype)):
            return False
        x, span = self[node.args[0]], 2.0**node.dtype.ring
        low = -span / 2 if node.dtype.is_signed else 0
        return not (low - 1 < x.low and x.high < low + span)

    def saves_too_much(self, node: Node) -> bool:
        """Whether it saves shares of a value that may lie outside its type."""
        if not (node.op == "save" and is_checked(dtype := node.args[-1].dtype)):
            return False
        return self[node.args[-1]].size >= dtype.limit

    def leaves_domain(self, node: Node) -> bool:
        if not is_checked(node.dtype) or self.in_domain(node):
            return False
        divisor = node.args[-1].value if node.op == "div" else None
        return divisor is None or not divisor.all()

    @cached_property
    def range_checks(self) -> list[Node]:
        """The secret nodes at which a value's range may be tested."""
        tests = self.owing.__contains__, self.leaves_integers, self.saves_too_much
        return [x for x in self.graph.nodes if x.secret and any(test(x) for test in tests)]

    @cached_property
    def domain_checks(self) -> list[Node]:
        """The secret nodes whose operands may lie outside their domains."""
        return [x for x in self.graph.nodes if x.secret and self.leaves_domain(x)]

    def _held(self, node: Node, result: Bounds) -> Bounds:
        held = super()._held(node, result)
        if not (node.secret and is_checked(dtype := node.dtype)):
            return held
        top = most(dtype)
        # In the widest ring, there may be no room for a product of SLACK times the limit.
        cramped = is_product(node) and product_ring(node) == RINGS[-1]
        cramped = cramped and result.size >= dtype.limit * 2 ** product_spare(node)
        if cramped or (result.size > top and self._grows(node, top)):
            self.risky.add(node)
            self.owing.add(node)
        if any(x in self.owing and self.passes_on(x) for x in creditors(node)):
            self.owing.add(node)
            if not (OPS[node.op].moves or node.op == "where"):
                return Bounds(-top, top, held.resolution)
        return held.within(-top, top)

    def _grows(self, node: Node, top: float) -> bool:
        """Whether the result may be larger than any secret that the node takes."""
        if OPS[node.op].overflows or (node.op == "load" and not is_saved_in_range(node)):
            return True
        taken = inputs(self.graph, node) if node.op in ("carry", "result") else operands(node)
        return any(
            x.public and x.dtype == node.dtype and x in self._facts and self[x].size > top
            for x in taken
        )
