"""Softmax and its logarithm.

Both take each row's maximum from it first. But a softmax needs that maximum only roughly, since any
number may be taken from a row. So the maximum is found among the high bits alone, in a ring of a
few bits, and those same bits then choose the entry of the exponential's table.
"""

import functools
import math
from dataclasses import replace
from typing import Any

from triskel.dtypes import Fixed
from triskel.fixedmath import curves, order, powers
from triskel.fixedmath.arrays import axes_of, count, leading, total
from triskel.fixedmath.formats import ROOM, Real, Untruncated, ring_for, snug, times
from triskel.fixedmath.piecewise import Cut
from triskel.fixedmath.tables import mp, whole
from triskel.plan.steps import Ring
from triskel.protocols.compare import negative
from triskel.protocols.lookup import SIZES, lookup_signed
from triskel.protocols.multiply import times_dealers
from triskel.protocols.shares import Additive, Share, reshare

_LEAST_FRAC = 6


def softmax(x: Real, keep: Share | None, axis: Any, out: Fixed) -> Share:
    """Entries that are not kept count for nothing, and give 0."""
    n = count(axis, x.share.shape)
    digits = max(out.frac, _LEAST_FRAC)
    fine = digits + _guard(n)
    # Differences of indices, less the table's length, must not wrap.
    width = max(x.type.whole, 7) + 4
    roomy = x.type.frac > 1 and x.type.frac - 1 + width <= x.share.ring.bits
    if x.type.exact or out.exact or not roomy or fine + 2 * digits + 2 > ROOM:
        terms, summed = _exact_terms(x, keep, axis, out.frac)[1:]
        inverse, most = replace(summed.type, whole=1, frac=out.frac + 1), n
    else:
        # 1 / sum is as small as 1 / n, and an error in it is common to the whole row.
        frac = max(digits + 2, min(fine + 2, 60 - fine))
        most = math.ceil(n * math.e) + 1
        ring = snug(fine + max(frac + 2, most.bit_length() + 1))
        term = replace(out, ring=ring.bits, whole=most.bit_length(), frac=fine)
        terms = _rough_terms(x, keep, axis, width, digits).truncate(term)
        summed, inverse = Real(total(terms, axis), term), replace(term, whole=1, frac=frac)
    factor = powers.reciprocal_of_count(summed, most, inverse)
    bits = summed.type.frac + inverse.frac
    return times(terms, factor, bits - out.frac, bits + 1).truncate(out)


def log_softmax(x: Real, keep: Share | None, axis: Any) -> Share:
    """Entries that are not kept count for nothing, and give 0."""
    shifted, _, summed = _exact_terms(x, keep, axis, x.type.frac)
    result = shifted - powers.log(summed, x.type).narrow(Ring(x.type.ring))
    return order.kept(keep, result) if keep else result


def _guard(n: int) -> int:
    """A term's extra fraction bits. Terms too small to show must not add up to one that does."""
    return max(2, n.bit_length() - 2)


def _maxima(x: Share, axis: Any, dtype: Fixed) -> Share:
    kept = tuple(1 if i in axes_of(axis, x.shape) else size for i, size in enumerate(x.shape))
    return order.extreme(leading(x, axis), dtype, largest=True).reshape(kept)


def _exact_terms(x: Real, keep: Share | None, axis: Any, frac: int) -> tuple[Share, Share, Real]:
    """x less its maximum, the exponentials of that, and their sum."""
    share, n = x.share, count(axis, x.share.shape)
    if keep:
        lowest = Share.filled(share.trio, share.ring, share.shape, 1 - (1 << x.bound))
        share = order.where(keep, share, lowest)
    share -= _maxima(share, axis, x.type)
    fine = frac + _guard(n)
    term = replace(x.type, ring=ring_for(2 * fine + 4).bits, whole=1, frac=fine)
    wider = replace(x.type, whole=x.type.whole + 1)
    terms = curves.exp(Real(share, wider), term, at_most_zero=True)
    terms = order.kept(keep, terms) if keep else terms
    return share, terms, Real(total(terms, axis), replace(term, whole=n.bit_length()))


def _rough_terms(x: Real, keep: Share | None, axis: Any, width: int, frac: int) -> Untruncated:
    """e^(x - M), for an M that puts each row's largest term between 1 and e.

    With x = (index + m + r) / 2 as in `Cut`, a term is an entry of a table times e^(m / 2), which
    left and right know, times e^(r / 2), which the dealer knows. Those two have `frac` fraction
    bits. An entry that is masked, or too small to show, is sent to a slot that holds 0.
    """
    trio, cut = x.share.trio, Cut(x, 1)
    fine = frac + _guard(count(axis, x.share.shape))
    high = x.share.masked.map(lambda y: y.field(cut.frac, width))
    index = counted = Share(high.c, trio.deal(high.e))
    if keep:
        lowest = Share.filled(trio, index.ring, index.shape, -(2 << x.type.whole) - 1)
        counted = order.where(keep, index, lowest)
    table = _exp_table(fine)
    slots = Ring(len(table).bit_length() - 1)
    # The row's largest gets the last slot.
    slot = (index - _maxima(counted, axis, Fixed(width, width - 2, 0))).plus(len(table) - 1)
    shows = negative(slot.masked, width).plus(1)
    slot = order.kept(keep, slot.narrow(slots)) if keep else slot.narrow(slots)
    slot = order.kept(shows, slot)

    bound = fine + 2 * frac + 2
    ring = snug(bound)
    (entry,), sign = lookup_signed(slot.masked, [table], ring)
    factors = curves.exp_of_remainders(cut, frac, ring)
    known = reshare(Additive.between(trio, entry.halves * factors.c))
    return Untruncated(times_dealers(known, sign * factors.e), 2 * frac, bound)


@functools.cache
def _exp_table(frac: int) -> list[int]:
    """e^(1/2) in the last slot, and e^(1/2) times less in each before it. The first holds 0."""
    length = next(size for size in SIZES if size > 2 * (frac + 2) * mp.ln2 + 2)
    return [whole(mp.exp(mp.mpf(slot + 2 - length) / 2), frac) for slot in range(length)]
