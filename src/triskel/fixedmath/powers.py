"""Division, roots and logarithms, which first scale x by a power of two to lie near 1.

With |x| = m 2^p, 1/x = (1/m) 2^-p, sqrt(x) = sqrt(m) 2^(p/2) and log(x) = log(m) + p log(2). One
table gives the function of m, and another the factor or term for the secret p. Throughout, `fine`
is the fraction bits of the function of m: `_GUARD` more than the result's, if `ROOM` allows.

Outside their domains they give fixed values: 1/0 = 0, the roots of x <= 0 are 0, and the logarithm
of x <= 0 is that of half a unit.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from triskel.dtypes import Fixed
from triskel.fixedmath.formats import ROOM, Public, Real, Untruncated, ring_for, rotating, times
from triskel.fixedmath.order import is_negative, kept
from triskel.fixedmath.piecewise import Cut, evaluate, raised
from triskel.fixedmath.scaling import scale
from triskel.fixedmath.tables import PRECISION, Function, fit, length_for, mp, whole
from triskel.plan.steps import Ring, Step
from triskel.protocols.compare import leading_bit, negative
from triskel.protocols.lookup import SIZES, lookup, lookup_signed
from triskel.protocols.multiply import bit_to_number, product, times_dealers
from triskel.protocols.shares import Share, reshare

_GUARD = 2
#: A table's entry for an exponent p, and for the sign of x.
Entry = Callable[[int, int], int]


def _inverse(x: Any) -> Any:
    return 1 / x


def _inverse_root(x: Any) -> Any:
    return 1 / mp.sqrt(x)


def _log2(x: Any) -> Any:
    return mp.log(x) / mp.ln2


class _Normal(NamedTuple):
    """|x| = m 2^p, and some entries for p."""

    m: Real
    entries: list[Share]
    #: If there is one, each entry is still multiplied by this sign, which the dealer knows. Taking
    #: it out costs 4k bits, and putting it into the function of m as well costs nothing.
    flip: Step | None


def _normalize(
    x: Real, entries: list[Entry], ring: Ring, *, signed: bool, takes_zero: bool = False
) -> _Normal:
    """An m in [1/2, 2) with |x| = m 2^p, and the entries for p.

    m is 0 if x is 0, or if x is negative and not `signed`; p is then that of one unit. The watch is
    told of those as outside the domain, but not of 0 if the function `takes_zero`.
    """
    bound, frac, sign = x.bound, x.type.frac, is_negative(x.share, x.type)
    size = x.share.narrow(Ring(bound + 1))
    if signed:
        size -= kept(sign, size) << 1
    digits, nonzero = leading_bit(size.masked, bound + 1)
    if x.watch:
        zero = nonzero.plus(1)
        x.watch.undefined.append(zero if signed else sign if takes_zero else sign + zero)
    length = max(SIZES[0], 2 << len(digits))
    index_ring = Ring(length.bit_length() - 1)
    terms = [bit_to_number(bit, index_ring) << i for i, bit in enumerate([*digits, sign])]
    index = reshare(sum(terms[1:], terms[0]))

    def column(entry: Entry) -> tuple[int, ...]:
        half = range(1 << len(digits))
        above = [entry(min(j, bound) - frac, 1) for j in half]
        below = [entry(min(j, bound) - frac, -1) if signed else entry(-frac, 0) for j in half]
        return (*above, *below, *[0] * (length - 2 * len(half)))

    columns = [column(entry) for entry in (lambda p, s: s << x.type.whole - p, *entries)]
    distinct = list(dict.fromkeys(columns))
    if not x.type.exact:
        near = Ring(min(bound + 3, x.share.ring.bits))
        halves, flip = lookup_signed(index.masked, distinct, max(ring, near))
        rings = [max(near, ring) if columns[0] in columns[1:] else near] + [ring] * len(entries)
        found = {each: reshare(halves[i].narrow(rings[i])) for i, each in enumerate(distinct)}
        flipped = reshare(times_dealers(x.share.narrow(near), flip.to(near)))
        m = reshare(product(flipped, found[columns[0]].narrow(near)))
        unit = replace(x.type, ring=near.bits, whole=1, frac=bound)
        return _Normal(Real(m, unit), [found[each].narrow(ring) for each in columns[1:]], flip)

    ring = Ring(max(ring.bits, ring_for(bound + 1, 32).bits))

    def scaled(factor: Share) -> Share:
        factor = factor.narrow(Ring(min(ring.bits, x.share.ring.bits)))
        return reshare(product(x.share.narrow(factor.ring), factor))

    # Which of its two answers `leading_bit` gives depends on the shares. Take the larger.
    trial = scaled(*lookup(index.masked, columns[:1], ring))
    index += reshare(bit_to_number(negative(trial.masked, bound + 1), index_ring))
    found = dict(zip(distinct, lookup(index.masked, distinct, ring), strict=True))
    m = scaled(found[columns[0]])
    unit = replace(x.type, ring=m.ring.bits, whole=1, frac=bound)
    return _Normal(Real(m, unit), [found[each] for each in columns[1:]], None)


def _near_one(
    m: Real, function: Function, out: Fixed, flip: Step | None, at_zero: Any = 0, top: int = 0
) -> Untruncated:
    length = length_for(out.frac)
    fineness, pieces = length.bit_length() - 3, range(length // 8, length // 2 + 1)
    table = fit(function, fineness, pieces, length, out.frac, whole(at_zero, PRECISION))
    return evaluate(Cut(m, fineness), table, out, flip=flip, whole=top)


def _power_of_two(p: int) -> int:
    return 1 << p if p >= 0 else 0


@rotating
def reciprocal(x: Real, out: Fixed, numerator: float = 1, *, signed: bool = True) -> Share:
    """numerator / x. A public numerator keeps its precision, however large or small it is."""
    mantissa, exponent = math.frexp(numerator)
    mantissa, exponent = 2 * mantissa, exponent - 1
    fine = max(1, min(out.frac + _GUARD, ROOM - 1 - out.whole - out.frac))
    # With all of x's integer bits, the factor that scaled x serves again.
    frac = x.type.whole if fine + x.bound + 4 <= ROOM else min(x.type.whole, out.frac + exponent)
    bound = min(ROOM - 1, fine + frac + x.type.frac + 3)
    ring = ring_for(bound + 1)
    entries: list[Entry] = [lambda p, s: s * _power_of_two(frac - p)]
    m, (factor,), flip = _normalize(x, entries, ring, signed=signed)
    working = replace(out, ring=ring.bits, whole=3, frac=fine)
    y = Real(_near_one(m, _inverse, working, flip).truncate(working), working).untruncated(fine)
    if mantissa != 1:
        y = scale(y, Public.of(m.share.trio.script, mantissa), working)
    return times(y.truncate(working), factor, fine + frac - exponent - out.frac, bound).truncate(
        out
    )


def reciprocal_of_count(x: Real, most: int, out: Fixed) -> Share:
    """1 / x for x from 1 to `most`, and 0 for 0. A short range needs no scaling."""
    fineness = SIZES[-1].bit_length() - 1 - (most + 1).bit_length()
    if fineness < 3:
        return reciprocal(x, out, signed=False)
    pieces = range((1 << fineness) - 1, (most << fineness) + 2)
    table = fit(_inverse, fineness, pieces, SIZES[-1], out.frac)
    return evaluate(Cut(x, fineness), table, out).truncate(out)


def divider(y: Real) -> Callable[[Real], Share]:
    """A function that divides a number of y's type by y, for the cost of two products.

    x / y = (x / 2^p) (1 / m), where neither factor loses bits or outgrows the result.
    """
    out, fits = y.type, y.bound
    fine, stride = min(out.frac + _GUARD, ROOM - 1 - fits), max(1, min(out.whole, ROOM - 2 - fits))

    def entry(done: int) -> Entry:
        """One factor shifts right by at most `stride` bits, so a wide type takes several."""
        if done:
            return lambda p, _: 1 << stride - int(np.clip(p - done, 0, stride))
        return lambda p, s: s << stride - min(p, stride)

    # These bounds hold only if the quotient fits. A guard's two more bits count as spare.
    spare = max(y.spare - 2, 0)
    shifted, final = (min(ROOM - 1, fits + bits + spare) for bits in (stride + 1, fine))
    shifted = max(shifted, fits + stride + 1)
    ring = ring_for(max(shifted, final) + 1)
    entries = [entry(done) for done in range(0, max(out.whole, 1), stride)]
    m, factors, flip = _normalize(y, entries, ring, signed=True)
    working, finer = replace(out, ring=ring.bits), replace(out, ring=ring.bits, frac=fine)
    inverse = _near_one(m, _inverse, finer, flip if len(factors) % 2 else None).truncate(finer)

    def divide(x: Real) -> Share:
        share = x.share
        for factor in factors:
            share = times(share, factor, stride, shifted).truncate(working)
        return times(share, inverse, fine, final).truncate(out)

    return divide


def public_over(x: Public, y: Real) -> Share:
    """x / y as `divider` has it, for any public x: that is neither rounded nor held to a range."""
    out, fits = y.type, y.bound
    fine = min(out.frac + _GUARD, ROOM - 1 - fits)
    spare = max(0, min(y.spare - 2, ROOM - 1 - fits - fine))
    ring = ring_for(fits + max(fine + spare, 1) + 1)
    m, (factor,), flip = _normalize(y, [lambda p, s: s << out.whole - p], ring, signed=True)
    working = replace(out, ring=ring.bits, whole=out.whole + 1)
    inverse = _near_one(m, _inverse, replace(working, frac=fine), flip).truncate(working)
    power = Real(factor, replace(working, whole=out.frac + 1, frac=out.whole))
    scaled = scale(power.untruncated(out.frac), x, working, spare=spare).truncate(working)
    return times(scaled, inverse, fine, fits + fine + spare).truncate(out)


@rotating
def root(x: Real, out: Fixed, *, inverse: bool = False) -> Share:
    """The square root of x, or one over that."""
    top = min(out.whole + x.spare, (x.type.frac if inverse else x.type.whole) // 2 + 1) + 1
    fine = min(out.frac + _GUARD, (ROOM - 1 - top) // 2)
    ring = ring_for(top + 2 * fine + 1)

    def entry(p: int, _: int) -> int:
        return whole(mp.sqrt(mp.ldexp(1, -p if inverse else p)), fine)

    m, (factor,), flip = _normalize(x, [entry], ring, signed=False, takes_zero=not inverse)
    finer = replace(out, ring=ring.bits, frac=fine)
    y = _near_one(m, _inverse_root if inverse else mp.sqrt, finer, flip).truncate(finer)
    return times(y, factor, 2 * fine - out.frac, top + 2 * fine).truncate(out)


@rotating
def log(x: Real, out: Fixed, *, base_two: bool = False) -> Share:
    function, unit = (_log2, mp.mpf(1)) if base_two else (mp.log, +mp.ln2)
    top = (max(x.type.whole, x.type.frac) + 2).bit_length()
    ring = Ring(out.ring if x.type.exact else top + out.frac + 2)
    m, (offset,), flip = _normalize(x, [lambda p, _: whole(p * unit, out.frac)], ring, signed=False)
    if not flip:
        return _near_one(m, function, out, None, -unit).truncate(out) + offset.narrow(ring)
    y = _near_one(m, function, out, None, -unit, top)
    wide = Ring(ring.bits + y.shift)
    total = y.additive.narrow(wide) + raised(times_dealers(offset, flip.to(ring)), wide)
    return Untruncated(total, y.shift, y.bound).truncate(out)
