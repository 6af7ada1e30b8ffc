"""Evaluating a table of polynomial pieces at a secret, in the same few rounds whatever the degree.

The high bits of x choose a piece, and its low bits are the remainder u at which to evaluate it.
With x = c + e, each party splits its own number at the same bit. The high halves add up to the
piece's index, but for a carry, so pieces overlap. The low halves give u = m + r, of which left and
right know m and the dealer knows r.

Left and right look up halves of the piece's coefficients. They rewrite its polynomial p(m + r) in
powers of r, which is linear in those halves. The dealer deals the powers of r. Higher powers have
smaller coefficients, so each product has a ring of its own, with just the bits that can show.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from triskel.dtypes import Fixed
from triskel.fixedmath.formats import ROOM, Real, Untruncated, ring_for, times, to_ring
from triskel.fixedmath.tables import Pieces
from triskel.plan.steps import Ring, Step
from triskel.protocols.compare import negative
from triskel.protocols.lookup import SIZES, lookup, lookup_signed
from triskel.protocols.multiply import bit_to_number, times_bit, times_dealers
from triskel.protocols.shares import Additive, Both, Masked, Share, reshare
from triskel.protocols.truncate import shifted, truncate

#: Rounding every coefficient then costs half a unit in all.
_GUARD = 2
#: From so many elements, a clamp saves more time by its bytes than it loses by one more round.
_MANY = 1 << 13
_INDEX_BITS = SIZES[-1].bit_length()


class Cut:
    """x split into a piece's index and a remainder: x = (index + u) / 2^fineness, |u| <= 1.

    Splitting c and e apart is free, but the index may then be either of two neighbours. A type that
    rounds to nearest must give the same result on every run, so it pays for an exact truncation.
    """

    def __init__(self, x: Real, fineness: int) -> None:
        self._whole = x.type.whole + fineness
        self._width = max(self._whole, _INDEX_BITS) + 2
        #: The fraction bits of u.
        self.frac = x.type.frac - fineness
        share, self.exact = x.share, x.type.exact
        if self.frac < 1:
            share = to_ring(share, ring_for(self._width + 1, x.type.ring)) << 1 - self.frac
            self.frac = 1
        self._width = min(self._width, share.ring.bits - self.frac)
        self._x = share
        self._low = share.masked.map(lambda y: y.low_bits(self.frac + self._width))
        self._rest: Share | None = None
        if self.exact:
            self.truncate()
        else:
            self.index = self._low.map(lambda y: y.field(self.frac, self._width)).plus(1)

    def truncate(self) -> Share:
        """Cut by a truncation, which gives u as a replicated secret. It sets `index` anew."""
        if self._rest is None:
            index = truncate(self._x.additive, self.frac, self._x.ring, exact=self.exact)
            self.index, self._rest = index.masked, self._x - (index << self.frac)
        return self._rest

    def remainders(self, ring: Ring, frac: int) -> Masked:
        """m and r, each in [-1/2, 1/2), with so many fraction bits."""
        bits = min(frac, self.frac)

        def remainder(y: Step) -> Step:
            return (y.field(self.frac - bits, bits).to(ring) << frac - bits) - (1 << frac - 1)

        return self._low.map(remainder)

    def below(self, piece: int) -> Share:
        """Whether the index is less than this."""
        return negative(self.index.plus(-piece), self._width)

    def clamp(
        self, pieces: range, middle: Untruncated, low: int, high: int | Share | None, out: Fixed
    ) -> Share:
        """`middle` where the index is among `pieces`, `low` units below them and `high` above.

        Give None if x is never above them, which saves a comparison.
        """
        reach, trio, ring = 1 << max(self._whole, 0), self.index.trio, Ring(out.ring)
        tails: list[tuple[Share, int | Share]] = []
        if pieces.start > -reach:
            tails.append((self.below(pieces.start), low))
        if high is not None and pieces.stop <= reach:
            tails.append((self.below(pieces.stop).plus(1), high))
        if not tails:
            return middle.truncate(out)
        constants = [(bit, value) for bit, value in tails if isinstance(value, int) and value]
        bound = max([middle.bound - middle.shift, *(value.bit_length() for _, value in constants)])
        # Many elements are chosen in a ring that just holds them, and then brought to the type's.
        narrow = self.index.e.size >= _MANY and not self.exact and 4 * (bound + 2) < 3 * ring.bits
        near = Ring(bound + 2) if narrow else ring
        inside = sum((bit for bit, _ in tails[1:]), tails[0][0]).plus(1)
        terms = times_bit(inside, middle.to(near, exact=self.exact))
        for bit, value in constants:
            terms += times_bit(bit, Share.filled(trio, near, bit.shape, value))
        terms = shifted(terms, 0, ring) if narrow else terms
        return reshare(sum((times_bit(bit, x) for bit, x in tails if isinstance(x, Share)), terms))


def evaluate(
    cut: Cut, table: Pieces, out: Fixed, *, flip: Step | None = None, whole: int = 0
) -> Untruncated:
    """The table's function, to 2 units of `out` once it is truncated.

    `flip` is as for a look-up. The ring has room for numbers below 2^whole, if those are larger.
    Cost: a bit for each piece, and about 6 bits for each bit of each coefficient; 1 round.
    """
    fine, size = out.frac + _GUARD, max(table.size_bits(), 0)
    whole = max(whole, size + 1)  # Rounding may take the largest value up to 2^size.
    if not cut.exact and whole + fine + 2 * _remainder_bits(table, fine) <= ROOM:
        return _polynomial(cut, cut.index, table, out.frac, whole, flip)
    u = cut.truncate()
    ring = ring_for(min(ROOM, max(size + fine + cut.frac + 1, whole + fine)))
    coefficients = lookup(cut.index, table.rounded(fine), ring, flip)
    working = replace(out, ring=ring.bits, whole=size, frac=fine)
    total = horner(coefficients, u, cut.frac, working)
    return Untruncated(total.additive, _GUARD, whole + fine, total)


def evaluate_clamped(x: Real, table: Pieces, pieces: range, out: Fixed, *, rises: bool) -> Share:
    """As `evaluate`, where the first and last of `pieces` are constants that hold beyond them too.

    If the function `rises`, x itself is added from the last piece on. The index is clamped before
    the look-up, in a ring of a few bits. That sends less than `Cut.clamp`, in 3 more rounds.
    """
    cut, trio, slots = Cut(x, table.fineness), x.share.trio, Ring(len(pieces).bit_length() - 1)
    low, high = (cut.below(edge) for edge in (pieces.start + 1, pieces.stop - 1))
    high, index = high.plus(1), cut.index.narrow(slots).plus(-pieces.start)
    # Counted from the first piece, the last is -1.
    inside = times_bit((low + high).plus(1), Share(index.c, trio.deal(index.e)))
    slot = reshare(inside - bit_to_number(high, slots)).plus(pieces.start)

    whole = max(table.size_bits(), x.type.whole if rises else 0, 0) + 1
    y = _polynomial(cut, slot.masked, table, out.frac, whole)
    if rises:
        more = max(0, x.type.frac - out.frac - y.shift)
        shift, ring = y.shift + more, Ring(y.additive.ring.bits + more)
        tail = times_bit(high, to_ring(x.share, Ring(whole + 2 + x.type.frac)))
        y = Untruncated(raised(y.additive, ring) + raised(tail, ring), shift, y.bound + more)
    return y.truncate(out)


def raised(x: Additive, ring: Ring) -> Additive:
    """x at the top of a wider ring, with zeros below it. Cost: nothing."""
    return x.map(lambda y: y.to(ring) << ring.bits - x.ring.bits)


def _remainder_bits(table: Pieces, fine: int) -> int:
    """The fraction bits of m and r, for a polynomial with `fine` of its own."""
    return max(1, fine + (table.size_bits(1) if len(table.columns) > 1 else -fine))


def _polynomial(
    cut: Cut, index: Masked, table: Pieces, frac: int, whole: int, flip: Step | None = None
) -> Untruncated:
    """The piece at `index`, at the cut's remainder, for a result with `frac` fraction bits.

    It is worked out mod 2^(whole + 2), which leaves the two bits that a truncation needs.
    """
    fine = frac + _GUARD
    bits, powers = _remainder_bits(table, fine), range(len(table.columns))
    # The fraction bits with which a power of m or r is wrong by at most an eighth of a unit.
    needs = [max(0, min(fine + table.size_bits(n), bits, n * cut.frac)) for n in powers] + [0]
    word = Ring(
        max(2 * bits + 1, *(whole + 2 + fine + needs[n] + needs[n + 1] for n in powers))
    ).word
    signed, sign = lookup_signed(index, table.rounded(fine), Ring(word), flip)
    rests = cut.remainders(Ring(word), bits)
    m = [rests.c.map(lambda y: y.filled(1 << bits)), rests.c]
    r = [rests.e.filled(1 << bits), rests.e]
    while len(m) < len(signed):
        m.append((m[-1] * m[1]).map(lambda y: y.shift_signed(bits)))
        r.append((r[-1] * r[1]).shift_signed(bits))
    terms = []
    for power in powers:
        ours = needs[power]
        kept = min(bits, word - (whole + 2 + fine + ours))  # Of m's powers.
        products = [
            a.halves * m[n].map(_rounded, bits - kept) * math.comb(power + n, n)
            for n, a in enumerate(signed[power:])
        ]
        # Rounding the coefficient to these costs a sixteenth of a unit, as r^power <= 2^-power.
        theirs = max(0, min(fine + 2 - power, fine + kept))
        ring, halves = Ring(whole + 2 + ours + theirs), sum(products[1:], products[0])
        high = Both(halves.left, -halves.right).field(fine + kept - theirs, ring.bits)
        coefficient = reshare(Additive.between(index.trio, Both(high.left, -high.right)))
        factor = _rounded(r[power], bits - ours)
        terms.append(times_dealers(coefficient, sign.to(ring) * factor.to(ring)))
    ring = max(term.ring for term in terms)
    first, *others = (raised(term, ring) for term in terms)
    return Untruncated(sum(others, first), ring.bits - 2 - whole - frac, ring.bits - 2)


def _rounded(x: Step, drop: int) -> Step:
    """x / 2^drop, to nearest."""
    if x.op == "fill":
        return x >> drop  # It is 1, which needs no rounding.
    return (x + (1 << drop >> 1)).shift_signed(drop)


def horner(coefficients: Sequence[Share], u: Share, frac: int, working: Fixed) -> Share:
    """A polynomial, lowest power first, at |u| <= 1 with `frac` fraction bits.

    Cost: 2 rounds a degree.
    """
    bound = working.whole + working.frac
    if (excess := bound + frac + 1 - ROOM) > 0:
        u, frac = Untruncated(u.additive, excess, frac).truncate(working), frac - excess
    u, total = to_ring(u, Ring(working.ring)), coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = times(total, u, frac, bound + frac).truncate(working) + coefficient
    return total
