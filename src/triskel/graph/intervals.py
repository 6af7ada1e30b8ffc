"""Interval arithmetic: the bounds of an op's exact result, from those of its arguments.

Each `Transfer` here is an entry for the `bounds` column of the op table. `graph/bounds.py` adds
rounding errors and the limits of types, and carries the result through a whole program.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from triskel.graph.node import Node


class Bounds(NamedTuple):
    """Every element that is not NaN lies from `low` to `high`, both included."""

    low: float
    high: float
    #: The size of the finest detail: 2^-f for data, and 2^-2f for its square. 0 if it is unknown.
    resolution: float = 0.0

    @classmethod
    def of(cls, value: Any) -> Bounds:
        """The bounds of a constant."""
        if isinstance(value, str) or not value.size:
            return cls(0.0, 0.0, math.inf)
        if value.size == 1:
            low = high = float(value.item())
            return UNBOUNDED if low != low else cls(low, high, abs(low) or math.inf)
        low, high = float(value.min()), float(value.max())
        finest = np.abs(value, dtype=np.float64).min(initial=math.inf, where=value != 0)
        return UNBOUNDED if low != low else cls(low, high, float(finest))

    @property
    def size(self) -> float:
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """No element is smaller than this in size."""
        return max(self.low, -self.high, 0.0)

    def __or__(self, other: Bounds) -> Bounds:
        finest = min(self.resolution, other.resolution)
        return Bounds(min(self.low, other.low), max(self.high, other.high), finest)

    def __neg__(self) -> Bounds:
        return Bounds(-self.high, -self.low, self.resolution)

    def plus(self, other: Bounds) -> Bounds:
        low, high = self.low + other.low, self.high + other.high
        finest = min(self.resolution, other.resolution)
        return Bounds(low, high, finest) if low <= high else UNBOUNDED  # As in inf - inf.

    def times(self, other: Bounds) -> Bounds:
        ends = [a * b if a and b else 0.0 for a in self[:2] for b in other[:2]]
        finest = self.resolution and other.resolution and self.resolution * other.resolution
        return Bounds(min(ends), max(ends), finest)

    def inverse(self) -> Bounds:
        """The bounds of 1 / x, where 1 / 0 is 0."""
        finest = 1 / self.size if self.size else math.inf
        if self.least:
            return Bounds(1 / self.high, 1 / self.low, finest)
        most = 1 / self.resolution if self.resolution else math.inf
        return Bounds(-most if self.low < 0 else 0.0, most if self.high > 0 else 0.0, finest)

    def summed(self, terms: float) -> Bounds:
        """The bounds of a sum of so many elements. Infinity stands for a count that is unknown."""
        return self.times(Bounds(0.0 if terms == math.inf else terms, terms, 1.0))

    def within(self, low: float, high: float) -> Bounds:
        return Bounds(
            min(max(self.low, low), high), max(min(self.high, high), low), self.resolution
        )


UNBOUNDED = Bounds(-math.inf, math.inf)
ZERO = Bounds(0.0, 0.0, math.inf)


def terms(node: Node) -> float:
    """The most elements of one operand that go into one element of the result."""
    if node.op == "scatter_add":
        return math.inf if node.args[1].shape is None else node.args[1].size
    if node.op == "total":
        return sum(stack.dims[0] for stack in node.args)
    if (shape := node.args[0].shape) is None:
        return math.inf
    axis = -1 if node.op == "matmul" else node.attrs["axis"]
    axes = range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape))
    return math.prod(shape[i] for i in axes)


class Transfer(NamedTuple):
    """How bounds pass through an op, and what fixed-point arithmetic does to its result."""

    #: `function(node, clear, *operands)`, where `clear` is the op's NumPy function.
    function: Callable[..., Bounds]
    #: Whether the result may be larger in size than every operand, and so may overflow.
    grows: bool
    #: None if the result is whole units whenever the operands are. Otherwise it is rounded, and
    #: this is its greatest error on shares beyond that rounding, in units times max(1, |result|).
    error: float | None
    #: Whether it adds up `terms` elements, so that the errors of floats add up too.
    sums: bool = False


def _hull(_: Node, __: Any, *operands: Bounds) -> Bounds:
    return reduce(Bounds.__or__, operands)


def _monotone(node: Node, clear: Any, *operands: Bounds) -> Bounds:
    with np.errstate(all="ignore"):
        ends = clear(*(np.array(x[:2]) for x in operands), **node.attrs).tolist()
    finest = min(x.resolution for x in operands)
    return UNBOUNDED if any(map(math.isnan, ends)) else Bounds(min(ends), max(ends), finest)


def _declared(node: Node, *_: Any) -> Bounds:
    return Bounds(*node.attrs["bounds"]) if node.attrs["bounds"] else UNBOUNDED


def _product(node: Node, _: Any, x: Bounds, y: Bounds) -> Bounds:
    product = x.times(y)
    square = node.args[0] is node.args[1] and (
        node.op == "mul" or len(node.args[0].shape or ()) == 1
    )
    product = product._replace(low=x.least * x.least) if square else product
    return product.summed(terms(node)) if node.op == "matmul" else product


def _cast(node: Node, _: Any, x: Bounds) -> Bounds:
    if node.dtype.is_integer and x.size < math.inf:
        return Bounds(math.trunc(x.low), math.trunc(x.high))
    return UNBOUNDED if node.dtype.is_boolean else x


def _prod(node: Node, _: Any, x: Bounds) -> Bounds:
    # Each partial product is rounded, and must fit as well.
    frac = node.dtype.fractional_precision
    base = max(x.size, 1.0) * (1.0 if frac is None else 1 + 2.0**-frac)
    bits = terms(node) * math.log2(base) if base > 1 else 0.0
    most = 2.0**bits * (1 + 1e-9) if bits < 1000 else math.inf
    return Bounds(-most if x.low < 0 else 0.0, most)


def _spread(node: Node, _: Any, x: Bounds) -> Bounds:
    """Popoviciu's inequality: a variance is at most the square of half the range."""
    n, ddof = terms(node), node.attrs["ddof"]
    most = 1 + max(ddof, 0) if n == math.inf else n / max(n - ddof, 1)
    # A host's floats take each deviation from a mean that is itself rounded.
    half = (x.high - x.low) / 2 + (0 if node.secret else x.size * min(n * 2.0**-22, 2))
    if not half < math.inf:
        return Bounds(0.0, math.inf)
    if node.op == "std":
        return Bounds(0.0, half * math.sqrt(most), x.resolution)
    return Bounds(0.0, half * half * most, x.resolution * x.resolution)


def _log_softmax(node: Node, _: Any, x: Bounds) -> Bounds:
    spread = x.high - x.low if x.size < math.inf else math.inf
    return Bounds(-spread - math.log(max(terms(node), 1)), 0.0)


def _from_bits(node: Node, *_: Any) -> Bounds:
    shape = node.args[0].shape
    if shape is None or shape[0] >= node.dtype.ring:
        return UNBOUNDED
    return Bounds(0.0, math.ldexp(2.0 ** shape[0] - 1, -(node.dtype.fractional_precision or 0)))


def _remainder(_: Node, __: Any, x: Bounds, y: Bounds) -> Bounds:
    return y | ZERO


def _picks(function: Callable[..., Bounds]) -> Transfer:
    return Transfer(function, grows=False, error=None)


def _adds(function: Callable[..., Bounds], sums: bool = False) -> Transfer:
    return Transfer(function, grows=True, error=None, sums=sums)


def smooth(function: Callable[..., Bounds], sums: bool = False) -> Transfer:
    """For a non-linear function, which shares give to 8 units times max(1, |result|)."""
    return Transfer(function, grows=True, error=8, sums=sums)


def between(low: float, high: float) -> Transfer:
    """For a non-linear function whose result lies in this range, whatever its operand."""
    return smooth(lambda *_: Bounds(low, high))


#: For a non-linear function that only rises, or only falls, over its domain.
MONOTONE = smooth(_monotone)
#: For a result of which nothing is known but its type.
UNKNOWN = smooth(lambda *_: UNBOUNDED)
#: For booleans, positions and bit patterns: any value of their type, which they cannot leave.
ANY_BITS = _picks(lambda *_: UNBOUNDED)
#: For a result whose elements are some of its operands'.
SAME = _picks(_hull)
FIRST = _picks(lambda _, __, x, *rest: x)
DECLARED = _picks(_declared)
CONSTANT = _picks(lambda node, _: Bounds.of(node.value))
EXTREME = _picks(_monotone)
NEGATED = _picks(lambda _, __, x: -x)
ABSOLUTE = _picks(lambda _, __, x: Bounds(x.least, x.size, x.resolution))
POSITION = _picks(lambda node, *_: Bounds(0.0, max(terms(node) - 1, 0)))
WHOLE = _adds(_monotone)
PLUS = _adds(lambda _, __, x, y: x.plus(y))
MINUS = _adds(lambda _, __, x, y: x.plus(-y))
SUM = _adds(lambda node, _, x: x.summed(terms(node)), sums=True)
TOTAL = _adds(lambda node, *given: _hull(node, *given).summed(terms(node)), sums=True)
RUNNING_SUM = _adds(lambda node, _, x: x | x.summed(terms(node)), sums=True)
SCATTERED = _adds(lambda node, _, x, y: x.plus(ZERO | y.summed(terms(node))), sums=True)
CAST = Transfer(_cast, grows=True, error=0)
TIMES = Transfer(_product, grows=True, error=0)
DOT = Transfer(_product, grows=True, error=0, sums=True)
PROD = Transfer(_prod, grows=True, error=0, sums=True)
MEAN = Transfer(_hull, grows=False, error=0, sums=True)
REMAINDER = Transfer(_remainder, grows=False, error=0)
QUOTIENT = smooth(lambda _, __, x, y: x.times(y.inverse()))
RECIPROCAL = smooth(lambda _, __, x: x.inverse())
GELU = smooth(lambda _, __, x: Bounds(-0.171, max(x.high, 0.0)))
SPREAD = smooth(_spread, sums=True)
LOG_SOFTMAX = smooth(_log_softmax, sums=True)
FROM_BITS = _adds(_from_bits)
