"""Products with public numbers, and sums that await one truncation."""

import math
from dataclasses import replace

import numpy as np

from triskel.dtypes import Fixed
from triskel.fixedmath.formats import ROOM, Known, Pending, ring_for
from triskel.protocols.multiply import Bilinear
from triskel.protocols.script import Var
from triskel.protocols.shares import Parts, Share
from triskel.protocols.truncate import widen

_GUARD = 3


def exact_bits(factor: Known) -> float:
    """The fewest fraction bits that hold the factor exactly; negative for multiples of two."""
    if factor.value is None:
        return math.inf
    mantissa, exponent = np.frexp(factor.value[np.isfinite(factor.value) & (factor.value != 0)])
    whole = np.abs(np.ldexp(mantissa, 53)).astype(np.int64)
    return int((54 - exponent - np.frexp(whole & -whole)[1]).max(initial=-ROOM))


def _size_bits(factor: Known) -> float:
    """An n with |factor| <= 2^n."""
    if factor.value is None:
        return math.inf
    mantissa, exponent = math.frexp(np.abs(factor.value).max(initial=0))
    return exponent - (mantissa == 0.5)


def _times(x: Parts, mantissa: Known, how: Bilinear) -> Parts:
    return x.map(lambda part: how(part, mantissa.words(part.host, part.ring)))


def scale(
    x: Pending, factor: Known, out: Fixed, how: Bilinear = Var.__mul__, terms: int = 1
) -> Pending:
    """x times a public factor, which keeps enough bits to cost at most half a step.

    The result must fit `out`, and so must x unless it is replicated. `how` is a product in which
    each result sums so many `terms`. Cost: nothing yet if the ring has room, and otherwise a
    truncation or a widening.
    """
    ring, fits = x.parts.ring, out.whole + out.frac
    bits = int(max(min(exact_bits(factor), x.bound - x.shift), -max(x.shift, 0)))
    mantissa, shift = factor.steps(bits), x.shift + bits
    bound = int(min(x.bound + _size_bits(mantissa) + (terms - 1).bit_length(), fits + shift))
    if max(bound, shift) <= ring.bits - 2:
        return Pending(_times(x.parts, mantissa, how), shift, bound)
    if x.share is None:
        share = x.settle(out)
        return scale(Pending(share.parts, 0, fits, share), factor, out, how, terms)
    wide = ring_for(min(ROOM, max(bound, shift)), ring.bits)
    parts = x.parts if wide == ring else widen(x.share, wide)
    if bound <= ROOM:
        return Pending(_times(parts, mantissa, how), shift, bound)
    return _in_limbs(replace(x, parts=parts), factor, out, how, terms, bits)


def _in_limbs(
    x: Pending, factor: Known, out: Fixed, how: Bilinear, terms: int, bits: int
) -> Pending:
    """Take the factor's bits a few at a time, since no ring holds the whole product."""
    fits = out.whole + out.frac
    finer, stride = replace(out, ring=128), max(1, ROOM - x.bound - (terms - 1).bit_length())
    taken, products = min(ROOM - 1 - fits - x.shift, stride), []
    # Each limb is rounded, and together they may cost half a step.
    guard = max(_GUARD, (-((taken - bits) // stride)).bit_length() + 1)
    ring_for(fits + guard + 1)  # Refuses a type that has no room for that.
    while True:
        part = _times(x.parts, factor.steps(taken), how)
        products.append(Pending(part, x.shift + taken - guard, ROOM).settle(finer))
        if taken >= bits:
            total: Share = sum(products[1:], products[0])
            return Pending(total.parts, guard, fits + guard, total)
        factor = factor.map(lambda c, t=taken: c - np.ldexp(np.rint(np.ldexp(c, t)), -t))
        taken += stride


def add(x: Pending, y: Pending, out: Fixed) -> Pending | None:
    """x + y, if one ring holds both at the finer of their steps."""
    shift, ring = max(x.shift, y.shift), x.parts.ring
    widest = max(z.bound + shift - z.shift for z in (x, y))
    bound = min(widest + 1, out.whole + out.frac + shift)
    if ring != y.parts.ring or bound > ring.bits - 2:
        return None
    return Pending((x.parts << shift - x.shift) + (y.parts << shift - y.shift), shift, bound)


def summed_bound(x: Pending, terms: int, out: Fixed) -> int | None:
    """The bound on a sum of so many of x's elements, if x's ring holds it."""
    bound = min(x.bound + (terms - 1).bit_length(), out.whole + out.frac + x.shift)
    return bound if bound <= x.parts.ring.bits - 2 else None
