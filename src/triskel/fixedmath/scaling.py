"""Products with public numbers, and sums that await one truncation.

A public factor c is rounded to an integer over 2^bits. The shares are multiplied by that integer,
and `bits` is added to the shift that the one truncation will drop. `formats` explains the bounds.
"""

import math
from dataclasses import replace

import numpy as np

from triskel.dtypes import Fixed
from triskel.fixedmath.arrays import Form
from triskel.fixedmath.formats import ROOM, Public, Untruncated, ring_for
from triskel.plan.ops import Call
from triskel.plan.steps import Step
from triskel.protocols.multiply import Bilinear
from triskel.protocols.shares import Share
from triskel.protocols.truncate import widen

#: The least extra fraction bits with which limbs are added up.
_GUARD = 3
#: The bits that a sum of limbs may need besides those of its result.
_MOST_GUARD = 10


def exact_bits(factor: Public) -> float:
    """The fewest fraction bits that hold the factor exactly; negative for multiples of two."""
    if factor.value is None:
        return math.inf
    mantissa, exponent = np.frexp(factor.value[np.isfinite(factor.value) & (factor.value != 0)])
    whole = np.abs(np.ldexp(mantissa, 53)).astype(np.int64)
    return int((54 - exponent - np.frexp(whole & -whole)[1]).max(initial=-ROOM))


def _size_bits(factor: Public) -> float:
    """An n with |factor| <= 2^n."""
    if factor.value is None:
        return math.inf
    mantissa, exponent = math.frexp(np.abs(factor.value).max(initial=0))
    return exponent - (mantissa == 0.5)


def _times(x: Form, mantissa: Public, how: Bilinear) -> Form:
    return x.map(lambda y: how(y, mantissa.words(y.host, y.ring)))


def _assuming(worst: float, fits: int, spare: int, *operands: Untruncated) -> tuple[int, int]:
    """The bound and the spare bits of a number under 2^worst, whose result must be under 2^fits."""
    if worst <= fits + spare and not any(x.spare for x in operands):
        return int(worst), 0
    return int(min(worst, fits)), spare


def _scaling(
    x: Untruncated, factor: Public, out: Fixed, terms: int, spare: int
) -> tuple[Public, Untruncated]:
    """The factor as whole numbers, and x with the shift and the bounds of the product."""
    bits = int(max(min(exact_bits(factor), x.bound - x.shift), -max(x.shift, 0)))
    mantissa, shift = factor.in_units(bits), x.shift + bits
    worst = x.bound + _size_bits(mantissa) + (terms - 1).bit_length()
    bound, spare = _assuming(worst, out.whole + out.frac + shift, spare, x)
    return mantissa, Untruncated(x.additive, shift, bound, None, spare)


def _has_room(x: Untruncated) -> bool:
    return max(x.bound + x.spare, x.shift) <= x.additive.ring.bits - 2


def has_room(x: Untruncated, factor: Public, out: Fixed, terms: int, spare: int) -> bool:
    """Whether `scale` can work in x's own ring. If not, x must be truncated first."""
    return _has_room(_scaling(x, factor, out, terms, spare)[1])


def scale(
    x: Untruncated,
    factor: Public,
    out: Fixed,
    how: Bilinear = Step.__mul__,
    terms: int = 1,
    spare: int = 0,
) -> Untruncated:
    """x times a public factor, which keeps enough bits to cost at most half a unit.

    The result must fit `out`, with `spare` bits above it for a guard. `how` is a product in which
    each result sums so many `terms`. Cost: nothing yet if the ring has room, and otherwise a
    widening, for which x must be replicated.
    """
    mantissa, product = _scaling(x, factor, out, terms, spare)
    if _has_room(product):
        # With no bits to drop, a replicated secret stays one.
        share = _times(x.share, mantissa, how) if x.share and product.shift <= 0 else None
        return replace(product, additive=_times(x.additive, mantissa, how), share=share)
    assert x.share
    ring, needed = x.additive.ring, product.bound + product.spare
    wide = ring_for(min(ROOM, max(needed, product.shift)), ring.bits)
    widened = x.additive if wide == ring else widen(x.share, wide)
    if needed <= ROOM:
        return replace(product, additive=_times(widened, mantissa, how))
    spare = max(0, min(spare, ROOM - _MOST_GUARD - out.whole - out.frac))
    roomy, bits = replace(out, whole=out.whole + spare), product.shift - x.shift
    return _in_limbs(replace(x, additive=widened), factor, roomy, how, terms, bits)


def _in_limbs(
    x: Untruncated, factor: Public, out: Fixed, how: Bilinear, terms: int, bits: int
) -> Untruncated:
    """A product that no ring holds, as a sum of products with *limbs*: runs of the factor's bits.

    The first limb's product is as large as the result, and each later one adds `stride` bits.
    """
    fits = out.whole + out.frac
    finer, stride = replace(out, ring=128), max(1, ROOM - x.bound - (terms - 1).bit_length())
    taken, products = min(ROOM - 1 - fits - x.shift, stride), []
    # Each limb is rounded, and together they may cost half a unit.
    guard = max(_GUARD, (-((taken - bits) // stride)).bit_length() + 1)
    ring_for(fits + guard + 1)  # Refuses a type that has no room for that.
    while True:
        limb = _times(x.additive, factor.in_units(taken), how)
        products.append(Untruncated(limb, x.shift + taken - guard, ROOM).truncate(finer))
        if taken >= bits:
            total: Share = sum(products[1:], products[0])
            return Untruncated(total.additive, guard, fits + guard, total)
        factor = factor.map(Call(_rest, taken))
        taken += stride


def _rest(frac: int, c: np.ndarray) -> np.ndarray:
    """What is left of c once it is rounded to so many fraction bits."""
    return c - np.ldexp(np.rint(np.ldexp(c, frac)), -frac)


def add(x: Untruncated, y: Untruncated, out: Fixed, spare: int) -> Untruncated | None:
    """x + y, if one ring holds both at the finer of their scales."""
    shift, ring = max(x.shift, y.shift), min(x.additive.ring, y.additive.ring)
    widest = max(z.bound + shift - z.shift for z in (x, y))
    bound, spare = _assuming(widest + 1, out.whole + out.frac + shift, spare, x, y)
    if bound + spare > ring.bits - 2:
        return None
    first, second = (z.additive.narrow(ring) << shift - z.shift for z in (x, y))
    return Untruncated(first + second, shift, bound, None, spare)


def summed(x: Untruncated, terms: int, out: Fixed, spare: int) -> Untruncated | None:
    """x with the bounds of a sum of so many of its elements, if its ring holds that."""
    worst = x.bound + (terms - 1).bit_length()
    bound, spare = _assuming(worst, out.whole + out.frac + x.shift, spare, x)
    if bound + spare > x.additive.ring.bits - 2:
        return None
    return Untruncated(x.additive, x.shift, bound, None, spare)
