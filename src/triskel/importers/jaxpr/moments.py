"""Running averages of squares, as Adam and RMSProp keep them.

A gradient of one step has a square far below one step, and the optimiser divides by that square's
root. So when a root is taken of a chain of sums that holds a damped square, the chain is redone in
a type with over twice the fraction bits. A value in that type is handed on under a cast to the
ordinary type, and those who can use the extra bits look beneath the cast.
"""

import numpy as np

from triskel import dtypes
from triskel.dtypes import DType, Fixed
from triskel.graph.node import Node
from triskel.importers.jaxpr.builder import Builder

# A square counts as damped if its weight is at most this: 1 - decay is 0.001 in Adam.
_DAMPED = 0.2
# The bits beyond twice the fraction keep the damped square of one step from being mostly noise.
_SPARE_BITS = 8
_LONGEST_CHAIN = 12


def fine_type(real: DType) -> DType | None:
    """The type for second moments of numbers of type `real`, if there is room for one."""
    if not isinstance(real, Fixed):
        return None
    whole = max(min(2 * real.whole, 32), real.whole, real.frac + 1)
    frac = min(2 * real.frac + _SPARE_BITS, (dtypes.RINGS[-1] - 3 - whole) // 2)
    return dtypes.fixed(whole, frac, rounding=real.rounding) if frac > real.frac else None


class Moments:
    """The finer twins of the nodes that have been found to hold second moments."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self.dtype = fine_type(builder.real)
        self._twins: dict[Node, Node] = {}

    def twin(self, node: Node) -> Node | None:
        if node.op == "cast" and node.args[0].dtype == self.dtype:
            return node.args[0]
        return self._twins.get(node)

    def root(self, op: str, x: Node) -> Node | None:
        """`sqrt` or `rsqrt` of x in the finer type, if x is a second moment."""
        b = self._builder
        if self.dtype is None or not self._is_moment(x, 1.0, _LONGEST_CHAIN):
            return None
        fine = self._refined(x, _LONGEST_CHAIN)
        if op == "rsqrt":  # The smallest square but zero, so that the result has a bound.
            fine = b.op("add", fine, b.step**2)
        return b.cast(b.op(op, fine), b.real)

    def _is_moment(self, x: Node, weight: float, depth: int) -> bool:
        if self.twin(x) is not None:
            return True
        if x.op == "mul" and x.args[0] is x.args[1]:
            return weight <= _DAMPED
        factor = next((arg.value for arg in x.args if arg.value is not None), None)
        if x.op == "mul" and factor is not None:
            weight *= float(np.abs(factor).max(initial=0))
        return depth > 0 and any(self._is_moment(arg, weight, depth - 1) for arg in _terms(x))

    def _refined(self, x: Node, depth: int) -> Node:
        b = self._builder
        assert self.dtype is not None
        if (twin := self.twin(x)) is not None:
            return twin
        if x.op == "mul" and x.args[0] is x.args[1]:
            root = b.cast(x.args[0], self.dtype)
            return b.op("mul", root, root)
        if depth == 0 or not (terms := _terms(x)):
            return b.cast(x, self.dtype)
        args = [self._refined(arg, depth - 1) if arg in terms else arg for arg in x.args]
        self._twins[x] = b.op(x.op, *args, **x.attrs)
        return self._twins[x]


def _terms(x: Node) -> list[Node]:
    """The private numbers of which x is a sum, a choice or a public multiple."""
    private = [arg for arg in x.args if arg.dtype == x.dtype and not arg.public]
    if x.op in ("add", "sub", "maximum", "where", "reshape", "broadcast_to"):
        return private
    scaled = x.op == "mul" or (x.op == "div" and x.args[1].public)
    return private if scaled and len(private) == 1 else []
