"""Dropping low bits, and moving between rings.

Both rest on one fact. If v < 2^(k-1) and m = v + r mod 2^k, the sum wrapped exactly when the top
bit of r is set and that of m is not; and below the top bit, m - r borrows exactly when the two top
bits differ. So nothing here ever fails for a value in range, unlike shifting each share alone.
Source: Dalskov, Escudero and Keller, PETS 2020.
"""

from triskel.plan.steps import Ring, Step
from triskel.protocols.compare import negative
from triskel.protocols.multiply import bit_to_number
from triskel.protocols.shares import Additive, Both, Masked, Share, Trio, reshare


def _wrapped(trio: Trio, m: Both, r: Step, ring: Ring) -> Both:
    """Halves, in `ring`, of whether m = v + r wrapped. The dealer deals r's top bit."""
    top = r.ring.bits - 1
    return trio.deal(r.field(top, 1).to(ring)).halves * (1 - m.field(top, 1).to(ring))


def truncate(
    x: Additive, shift: int, ring: Ring, *, exact: bool = False, early: bool = False
) -> Share:
    """x / 2^shift in any ring, for |x| < 2^(k-2).

    It rounds up with probability equal to the dropped fraction or, if `exact`, to nearest with
    ties going up.

    Cost, within one ring: 3k + shift + 3 bits and 2 rounds, or k bits less if the dealer has no
    term. If k >= shift + the new ring's bits, a wrap cannot show, which leaves 1 round.
    With `early` it is 3k + 3 shift bits, but all but the top `shift` bits of the result are known
    after the first round, for `Step.low_bits` to find. `exact` adds a sign and 2 rounds to that.
    """
    assert shift > 0
    if exact or early:
        return _opened(x, shift, ring, exact)
    return reshare(shifted(x, shift, ring))


def shifted(x: Additive, shift: int, ring: Ring) -> Additive:
    """Left's and right's halves of x / 2^shift in any ring, for |x| < 2^(k-2). `shift` may be 0.

    Once the dealer has dealt its term, x = m - r, where left knows m and right knows r. Each shifts
    its own, and the XOR of their top bits corrects the result. An offset makes x positive
    meanwhile. The bits that are dropped from r are uniform, so the rounding has no bias.

    Cost: k bits if the dealer has a term; and if the result gains n > 0 bits at the top, n + 3 bits
    and 1 round.
    """
    trio, kept = x.trio, min(x.ring.bits - shift, ring.bits)
    assert kept >= min(2, ring.bits)
    x = x.narrow(Ring(shift + kept))
    halves = x.halves + trio.deal(x.dealer).halves
    if shift and x.dealer.is_zero:
        coin = Both(*trio.script.draw(trio.others, Ring(shift), x.shape)).to(x.ring)
        halves += Both(coin.left, -coin.right)
    if kept == ring.bits:
        high = Both(halves.left, -halves.right).field(shift, kept)
        return Additive.between(trio, Both(high.left, -high.right))
    offset = 1 << kept - 2
    ends = Both(halves.left + (offset << shift), -halves.right)
    differ = Share(*trio.open_masked(ends.field(shift + kept - 1, 1), cross=True))
    borrow = bit_to_number(differ, Ring(ring.bits - kept + 1)).halves.to(ring) << kept - 1
    high = ends.field(shift, kept - 1).to(ring)
    return Additive.between(trio, Both(high.left - offset, -high.right) + borrow)


def _opened(x: Additive, shift: int, ring: Ring, exact: bool) -> Share:
    """Left and right open m = x + r, where the dealer knows r. Then x / 2^shift is m's high bits
    less r's, plus a correction if m wrapped."""
    trio, kept = x.trio, min(x.ring.bits - shift, ring.bits)
    assert kept >= min(2, ring.bits)
    x = x.narrow(Ring(shift + kept))
    offset = 1 << kept - 2 if kept < ring.bits else 0
    m, pads = trio.open_masked(x.plus((offset << shift) + (exact << shift - 1)).halves)
    r = -(x.dealer + pads.a + pads.b)  # Now m = x + r, and r is uniform.
    c, e = m.field(shift, kept).to(ring) - offset, -r.field(shift, kept).to(ring)
    wrap = _wrapped(trio, m, r, Ring(ring.bits - kept)) if kept < ring.bits else None

    if exact:
        low = Masked(m, r).map(lambda y: y.field(0, shift).to(Ring(shift + 1)))
        borrow = bit_to_number(negative(Masked(low.c, -low.e), shift + 1), ring)
        halves = (0 - borrow.halves).plus_common(c)
        return reshare(Additive(halves + (wrap.to(ring) << kept) if wrap else halves, e))
    if wrap:
        # Only the top bits of the new c are missing, so only those are sent.
        high, pads = trio.open_masked(wrap)
        c, e = c + (high.to(ring) << kept), e + ((pads.a + pads.b).to(ring) << kept)
    return Share(c, trio.deal(e, beside=c.left))


def widen(x: Share, ring: Ring) -> Additive:
    """x in a wider ring, for |x| < 2^(k-2). Cost: the added bits, from the dealer."""
    bits, offset = x.ring.bits, 1 << x.ring.bits - 2
    m, r = x.c + offset, -x.e
    wrap = _wrapped(x.trio, m, r, Ring(ring.bits - bits)).to(ring) << bits
    return Additive(wrap.plus_common(m.to(ring) - offset), -r.to(ring))


def extend(x: Share, ring: Ring) -> Share:
    """x in a wider ring, for |x| < 2^(k-2). The shares keep their low bits, and only the bits that
    they gain are reshared. Cost: 4 times the added bits; 1 round."""
    bits, offset = x.ring.bits, 1 << x.ring.bits - 2
    added, raised, r = Ring(ring.bits - bits), x.plus(offset), -x.e
    low = raised.map(lambda y: y.to(ring))
    # As whole numbers, a + b + r is a multiple of 2^k, by which a + b exceeds -r.
    excess = (low.e + r.to(ring)).field(bits, added.bits)
    top = reshare(Additive(_wrapped(x.trio, raised.c, r, added), -excess))
    return low.plus(-offset) + (top.map(lambda y: y.to(ring)) << bits)


def widen_full(x: Share, ring: Ring, *, signed: bool) -> Additive:
    """Any x in a wider ring. Cost: a sign of k + 1 bits, and the added bits."""
    bits, offset = x.ring.bits, signed << x.ring.bits - 1
    c, e = (x.c + offset).to(ring), x.e.to(ring)
    carry = bit_to_number(negative(Masked(c, e), bits + 1), Ring(ring.bits - bits))
    return Additive((0 - (carry.halves.to(ring) << bits)).plus_common(c - offset), e)
