"""Running averages of squares, as Adam and RMSProp keep them.

A gradient of one step has a square far below one step, and the optimiser divides by that square's
root. So when a root is taken of a chain of sums that holds a damped square, the chain is redone in
a type with over twice the fraction bits. A value in that type is handed on under a cast to the
ordinary type, and those who can use the extra bits look beneath the cast.
"""

import math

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
        #: What has been divided by the root of a moment: an optimiser's steps and rates.
        self._quotients: set[Node] = set()

    def twin(self, node: Node) -> Node | None:
        if node.op == "cast" and node.args[0].dtype == self.dtype:
            return node.args[0]
        return self._twins.get(node)

    def kept(self, x: Node) -> Node:
        """x as it leaves a function or a loop's body: in the finer type if it is a moment."""
        if x in self._quotients:
            return x
        if (twin := self.twin(x)) is not None:
            return x if twin.op == "sqrt" else twin
        # A step may be skipped, and Adadelta takes the root of its steps' average a turn later.
        chosen = x.op == "where" and any(self.kept(arg) is not arg for arg in _terms(x))
        averaged = self._averages_steps(x, 2) and self._is_moment(x, 1.0, 2)
        return self._refined(x, _LONGEST_CHAIN) if chosen or averaged else x

    def _averages_steps(self, x: Node, depth: int) -> bool:
        if root := _squared(x):
            return root in self._quotients
        return depth > 0 and any(self._averages_steps(arg, depth - 1) for arg in _terms(x))

    def product(self, x: Node, y: Node) -> Node | None:
        """x * y, if x is a moment's inverse root or a rate made of one, which may not fit alone."""
        b, fine = self._builder, self.twin(x)
        if fine is None or not (fine.op == "rsqrt" or (_is_rate(fine) and not y.public)):
            return None
        product = b.cast(b.op("mul", fine, self.twin(y) or y), b.real)
        self._quotients.add(product)
        return product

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
        if x.op == "mul":
            weight *= _weight(x)
        if _squared(x):
            return weight <= _DAMPED
        return depth > 0 and any(self._is_moment(arg, weight, depth - 1) for arg in _terms(x))

    def _refined(self, x: Node, depth: int) -> Node:
        b = self._builder
        assert self.dtype is not None
        if (twin := self.twin(x)) is not None:
            return twin
        if root := _squared(x):
            fine = b.cast(root, self.dtype)
            if x.args[0] is x.args[1]:
                return b.op("mul", fine, fine)
            (factor,) = (y.args[1] for y in x.args if y is not root)
            return self._twins.setdefault(x, b.op("mul", b.op("mul", fine, fine), factor))
        if depth == 0 or not (terms := _terms(x)):
            return b.cast(x, self.dtype)
        args = [self._refined(arg, depth - 1) if arg in terms else arg for arg in x.args]
        self._twins[x] = b.op(x.op, *args, **x.attrs)
        return self._twins[x]


def _is_multiple(x: Node) -> bool:
    return x.op == "mul" and x.args[1].public and not x.public


def _squared(x: Node) -> Node | None:
    """g, if x is g * g, or c * g * g as Python groups it."""
    for root, other in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if other is root or (_is_multiple(other) and other.args[0] is root):
            return root
    return None


def _weight(x: Node) -> float:
    """The size of a product's public factors. One that follows a schedule may be small."""
    inner = [y.args[1] for y in x.args if _is_sign(y) or (_is_multiple(y) and y.args[0] in x.args)]
    factors = [y.value for y in (*x.args, *inner) if y.public]
    return math.prod(0.0 if c is None else float(np.abs(c).max(initial=0)) for c in factors)


def _is_rate(x: Node) -> bool:
    """Whether it is an inverse root times a public number or another root."""
    if x.op != "mul" or x.args[0].op != "rsqrt":
        return False
    return x.args[1].public or x.args[1].op == "sqrt"


def _is_sign(x: Node) -> bool:
    """Whether it is a public multiple of a sign, by which Yogi weighs its squares."""
    return _is_multiple(x) and x.args[0].op == "sign"


def _terms(x: Node) -> list[Node]:
    """The private numbers of which x is a sum, a choice, a fraction or a public multiple."""
    private = [arg for arg in x.args if arg.dtype == x.dtype and not arg.public]
    if x.op in ("add", "sub", "maximum", "where", "sign", "reshape", "broadcast_to"):
        return private
    if x.op == "mul" and any(map(_is_sign, private)) and any(map(_squared, private)):
        return private
    if x.op == "div":  # A bias correction is secret if steps are skipped in secret.
        return [arg for arg in private if arg is not x.args[1]]
    return private if x.op == "mul" and len(private) == 1 else []
