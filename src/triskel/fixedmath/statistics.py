"""Means and variances, whose sums may be far larger than their type holds."""

import math
from dataclasses import replace
from typing import Any

from triskel.dtypes import Fixed
from triskel.fixedmath import order, powers
from triskel.fixedmath.arrays import count, total
from triskel.fixedmath.formats import ROOM, Public, Real, Untruncated, ring_for, times, to_ring
from triskel.fixedmath.scaling import scale
from triskel.protocols.shares import Share

_FLOAT_BITS = 51


def _scaled(x: Real, factor: float, out: Fixed) -> Untruncated:
    return scale(x.untruncated(out.frac), Public.of(x.share.trio.script, factor), out)


def mean(x: Real, axis: Any) -> Untruncated:
    """The mean, with the axes kept."""
    n = max(count(axis, x.share.shape), 1)
    return averaged(wide_total(x, axis, n), n, x)


def wide_total(x: Real, axis: Any, n: int) -> Real:
    """The sum, with the axes kept, in a type that holds any sum of n such numbers."""
    whole = x.type.whole + (n - 1).bit_length()
    ring = ring_for(whole + x.type.frac, x.type.ring)
    return Real(total(to_ring(x.share, ring), axis), replace(x.type, ring=ring.bits, whole=whole))


def averaged(summed: Real, n: int, x: Real) -> Untruncated:
    """The `wide_total` of n numbers like x, over n."""
    result = _scaled(summed, 1 / n, x.type)
    # In a type that is finer than a float's 1 / n, divide what is left over again.
    for _ in range(x.bound // _FLOAT_BITS if n & n - 1 else 0):
        first = result.truncate(x.type)
        rest = Real(summed.share - to_ring(first, summed.share.ring) * n, summed.type)
        better = first + _scaled(rest, 1 / n, x.type).truncate(x.type)
        result = Real(better, x.type).untruncated(x.type.frac)
    return result


def spread(x: Real, axis: Any, ddof: int, *, root: bool) -> Share:
    """The variance, or with `root` the standard deviation, with the axes kept."""
    out, n = x.type, count(axis, x.share.shape)
    # The sum for a variance is sure to fit only if the result does, so its guard needs spare bits.
    spare = 0 if root else max(0, min(x.spare - 2, out.whole, ROOM - 1 - out.whole - 2 * out.frac))
    needed = (1 + root) * out.whole + spare + n.bit_length()
    whole = min(needed, ROOM - 1 - 2 * out.frac)
    ring = ring_for(whole + 2 * out.frac + 1, out.ring)
    deviation = to_ring(x.share - mean(x, axis).truncate(out), ring)
    # A root magnifies what a small variance loses, so for one the sum keeps its low bits.
    frac = max(out.frac, min(2 * out.frac, ROOM - 3 - whole)) if root else out.frac
    working = replace(out, ring=ring.bits, whole=whole, frac=frac)

    def squared(shift: int) -> Share:
        y = Untruncated(deviation.additive, shift, x.bound + 1, deviation).truncate(working)
        squares = times(y, y, 2 * out.frac - frac, whole + 2 * out.frac)
        return replace(squares, additive=total(squares.additive, axis)).truncate(working)

    # If no ring holds the largest sum, scale the deviations down, and then back up by one stride
    # at a time for as long as the sum stays small.
    stride = max(1, (whole - 2 - n.bit_length()) // 2)
    strides = (needed - whole) // (2 * stride) + 1 if needed > whole else 0
    summed, stopped = squared(strides * stride), []
    for left in reversed(range(strides)):
        small = order.is_negative(summed.plus(-(1 << whole + frac - 2 * stride - 1)), working)
        summed = order.where(small, squared(left * stride), summed)
        stopped.append(small.plus(1))

    value, factor = Real(summed, working), 1 / max(n - ddof, 1)
    if root:
        roots = replace(out, ring=ring.bits, whole=whole // 2 + 1)
        value, factor = Real(powers.root(value, roots), roots), math.sqrt(factor)
    result = _scaled(value, factor, replace(out, whole=out.whole + spare)).truncate(out)
    for bit in stopped:
        result = order.where(bit, result << (2 - root) * stride, result)
    return result
