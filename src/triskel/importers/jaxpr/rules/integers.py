"""Integer division, shifts and bitwise logic."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from triskel import dtypes
from triskel.graph.node import Node
from triskel.importers.jaxpr.builder import Unsupported, known
from triskel.importers.jaxpr.interpreter import Equation, Interpreter, rule

# Below 2^36, the error of a quotient in this type is less than the margin that `quotient` leaves.
_QUOTIENTS = dtypes.fixed(36, 44)


def wrapped(b: Interpreter, x: Node, dtype: Any) -> Node:
    """An integer of 8 or 16 bits is held in 32, and must be wrapped round."""
    if not jnp.issubdtype(dtype, jnp.integer) or dtype.itemsize >= 4:
        return x
    if x.op == "cast" and x.args[0].dtype.is_boolean:
        return x
    info = np.iinfo(dtype)
    low = _bitwise(b, "and", b.op("sub", x, info.min), b.constant(2**info.bits - 1, x.dtype))
    return b.op("add", low, info.min)


def quotient(b: Interpreter, x: Node, y: Node) -> Node:
    """x / y, rounded toward zero."""
    signed = x.dtype.is_signed
    top, bottom = (b.op("abs", n) if signed else n for n in (x, y))
    if x.secret or y.secret:
        # The half keeps an exact quotient from being rounded to just below itself.
        top = b.op("add", b.cast(top, _QUOTIENTS), 0.5)
        size = b.cast(b.op("floor", b.op("div", top, b.cast(bottom, _QUOTIENTS))), x.dtype)
    else:
        size = b.op("floor_divide", top, bottom)
    if not signed:
        return size
    negative = b.op("xor", b.op("less", x, 0), b.op("less", y, 0))
    return b.where(negative, b.op("negative", size), size)


def _bitwise(b: Interpreter, op: str, x: Node, y: Node) -> Node:
    if x.dtype.is_boolean or not (x.secret or y.secret):
        return b.logic(op, x, y)
    rank = max(len(x.dims), len(y.dims))
    bits = b.op(op, *(b.op("to_bits", b.ranked(n, rank)) for n in (x, y)))
    return b.op("from_bits", bits, dtype=x.dtype)


@rule("and", "or", "xor", lazy=True)
def _logic(b: Interpreter, e: Equation, x: Node, y: Node) -> Node:
    return _bitwise(b, e.name, x, y)


@rule("not", lazy=True)
def _not(b: Interpreter, e: Equation, x: Node) -> Node:
    if x.dtype.is_boolean:
        return b.op("not", x)
    return wrapped(b, b.op("sub", np.array(-1).astype(x.dtype.storage), x), e.dtype)


@rule("shift_left", "shift_right_logical", "shift_right_arithmetic", lazy=True)
def _shift(b: Interpreter, e: Equation, x: Node, by: Node) -> Node:
    if e.name == "shift_left" and not by.secret:
        return wrapped(b, b.mul(x, b.op("shift_left", b.constant(1, x.dtype), by)), e.dtype)
    arithmetic, width = e.name == "shift_right_arithmetic", 8 * e.dtype.itemsize
    if not x.secret and not by.secret:
        narrow = np.dtype(f"{'i' if arithmetic else 'u'}{e.dtype.itemsize}")
        held = dtypes.from_numpy(narrow)
        shifted = b.op("shift_right", wrapped(b, b.cast(x, held), narrow), b.cast(by, held))
        return wrapped(b, b.cast(shifted, x.dtype), e.dtype)
    places = known(by)
    if places is None or places.size != 1:
        raise Unsupported("shifts a secret only by one constant. Multiply or divide instead.")
    ring = x.dtype.ring
    source = np.arange(ring) - min(places.item() % 2**width, width)
    source = np.where(source < ring - width, ring - width if arithmetic else ring, source)
    bits = b.take(b.op("to_bits", x), source, 0, fill=False)
    return wrapped(b, b.op("from_bits", bits, dtype=x.dtype), e.dtype)


@rule("population_count", "clz", lazy=True)
def _count_bits(b: Interpreter, e: Equation, x: Node) -> Node:
    bits = b.slice(b.op("to_bits", x), 0, -8 * e.dtype.itemsize, None)
    ones = b.cast(bits, x.dtype)
    if e.name == "clz":
        ones = b.cast(b.op("equal", b.op("cumsum", ones, axis=0), 0), x.dtype)
    return b.reshape(b.reduce("sum", ones, [0]), x.dims)
