"""Evaluating a table of polynomial pieces at a secret, in three rounds whatever the degree.

The high bits of x choose a piece, and its low bits are the remainder u at which to evaluate it.
With x = c + e, each party splits its own number at the same bit. The high halves add up to the
piece's index, but for a carry, so pieces overlap. The low halves give u = m + r, of which left and
right know m and the dealer knows r.

Left and right look up halves of the piece's coefficients. They rewrite its polynomial p(m + r) in
powers of r, which is linear in those halves. The dealer deals the powers of r.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from triskel.dtypes import RINGS, Fixed
from triskel.fixedmath.formats import ROOM, Real, Untruncated, ring_for, snug, times, to_ring
from triskel.fixedmath.tables import Pieces
from triskel.plan.steps import Ring, Step
from triskel.protocols.compare import negative
from triskel.protocols.lookup import SIZES, lookup, lookup_signed
from triskel.protocols.multiply import bit_to_number, times_bit, times_dealers
from triskel.protocols.shares import Additive, Masked, Share, reshare
from triskel.protocols.truncate import truncate

#: Rounding every coefficient then costs half a unit in all.
_GUARD = 2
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
        self._rest: Share | None = None
        if self.exact:
            self.truncate()
        else:
            self.index = share.masked.map(lambda y: y.field(self.frac, self._width)).plus(1)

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

        return self._x.masked.map(remainder)

    def below(self, piece: int) -> Share:
        """Whether the index is less than this."""
        return negative(self.index.plus(-piece), self._width)

    def clamp(self, pieces: range, middle: Share, low: Share | None, high: Share | None) -> Share:
        """`middle` where the index is among `pieces`, `low` below them and `high` above.

        Give None for a side that x never reaches, which saves a comparison.
        """
        reach = 1 << max(self._whole, 0)
        tails = []
        if low and pieces.start > -reach:
            tails.append((self.below(pieces.start), low))
        if high and pieces.stop <= reach:
            tails.append((self.below(pieces.stop).plus(1), high))
        if not tails:
            return middle
        inside = sum((bit for bit, _ in tails[1:]), tails[0][0]).plus(1)
        terms = times_bit(inside, middle)
        for bit, value in tails:
            if not value.is_zero:
                terms += times_bit(bit, value)
        return reshare(terms)


def evaluate(cut: Cut, table: Pieces, out: Fixed) -> Share:
    """The table's function, to 2 units of `out`.

    Cost: a bit for each piece, 3k bits for each coefficient, and a truncation; 3 rounds.
    """
    fine = out.frac + _GUARD
    frac = _remainder_bits(table, fine)
    bound = max(table.size_bits(), 0) + fine + 2 * frac
    if cut.exact or bound > ROOM:
        u = cut.truncate()
        ring = ring_for(min(ROOM, bound - 2 * frac + cut.frac + 1))
        coefficients = lookup(cut.index, table.rounded(fine), ring)
        working = replace(out, ring=ring.bits, whole=max(table.size_bits(), 0), frac=fine)
        return (
            Real(horner(coefficients, u, cut.frac, working), working)
            .untruncated(out.frac)
            .truncate(out)
        )

    # The widest ring would nearly double the traffic of a polynomial that just misses the next.
    ring = min(ring_for(bound), max(snug(bound), Ring(RINGS[1])))
    terms = _polynomial(cut, cut.index, table.rounded(fine), ring, frac, 2 * frac)
    return Untruncated(terms, _GUARD + 2 * frac, bound).truncate(out)


def evaluate_clamped(x: Real, table: Pieces, pieces: range, out: Fixed, *, rises: bool) -> Share:
    """As `evaluate`, where the first and last of `pieces` are constants that hold beyond them too.

    If the function `rises`, x itself is added from the last piece on. The index is clamped before
    the look-up, in a ring of a few bits. That sends less than `Cut.clamp`, in 3 more rounds.
    """
    cut, trio, slots = Cut(x, table.fineness), x.share.trio, Ring(len(pieces).bit_length() - 1)
    low, high = (cut.below(edge) for edge in (pieces.start + 1, pieces.stop - 1))
    high, index = high.plus(1), cut.index.narrow(slots).plus(-pieces.start)
    # Counted from the first piece, the last is -1.
    slot = times_bit((low + high).plus(1), Share(index.c, trio.deal(index.e)))
    slot = reshare(slot - bit_to_number(high, slots)).plus(pieces.start)

    fine = out.frac + _GUARD
    frac = max(_remainder_bits(table, fine), x.type.frac - fine if rises else 1)
    extra = frac * min(len(table.columns) - 1, 2) or frac
    bound = max(table.size_bits(), x.type.whole if rises else 0) + fine + extra
    ring = snug(bound)
    terms = _polynomial(cut, slot.masked, table.rounded(fine), ring, frac, extra)
    if rises:
        shift = fine + extra - x.type.frac
        tail = times_bit(high, to_ring(x.share, Ring(ring.bits - shift)))
        terms += tail.map(lambda y: y.to(ring) << shift)
    return Untruncated(terms, _GUARD + extra, bound).truncate(out)


def _remainder_bits(table: Pieces, fine: int) -> int:
    """The fraction bits of m and r, for a polynomial with `fine` of its own."""
    return max(1, fine + (table.size_bits(1) if len(table.columns) > 1 else -fine))


def _polynomial(
    cut: Cut, index: Masked, columns: list[list[int]], ring: Ring, frac: int, extra: int
) -> Additive:
    """The piece at `index`, at the cut's remainder, times 2^extra.

    m and r have `frac` fraction bits. `extra` is twice that, or for a straight line may equal it.
    """
    signed, sign = lookup_signed(index, columns, ring)
    rests = cut.remainders(Ring(ring.word), frac)
    m = [rests.c.map(lambda y: y.filled(1 << frac)), rests.c]
    r = [rests.e.filled(1 << frac), rests.e]
    while len(m) < len(signed):
        m.append((m[-1] * m[1]).map(lambda y: y.shift_signed(frac)))
        r.append((r[-1] * r[1]).shift_signed(frac))
    m, r, terms = [y.to(ring) for y in m], [y.to(ring) for y in r], []
    for power in range(len(signed)):
        products = [a.halves * m[n] * math.comb(power + n, n) for n, a in enumerate(signed[power:])]
        halves, factor = sum(products[1:], products[0]), sign * r[power]
        if extra == frac:  # Each term of a line has only one of m and r.
            halves, factor = (signed[1].halves, factor) if power else (halves, sign)
        terms.append(times_dealers(reshare(Additive.between(index.trio, halves)), factor))
    return sum(terms[1:], terms[0])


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
