"""Functions that a table covers: activations, the exponential, sine and cosine.

Each is right to a few units times max(1, |result|) over the whole range of its type.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from triskel.dtypes import Fixed
from triskel.fixedmath.formats import ROOM, Real, Untruncated, ring_for, rotating, times, to_ring
from triskel.fixedmath.piecewise import Cut, evaluate, evaluate_clamped, horner
from triskel.fixedmath.tables import PRECISION, Function, Pieces, fit, length_for, mp, whole
from triskel.plan.steps import Ring, Step
from triskel.protocols.lookup import SIZES, lookup, lookup_signed
from triskel.protocols.multiply import times_dealers
from triskel.protocols.shares import Additive, Masked, Share

#: About the bits that one more degree of a polynomial sends. A piece of a table sends one.
_DEGREE = 150


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + mp.exp(-x))


def _gelu(x: Any) -> Any:
    return x * mp.ncdf(x)


def _gelu_tanh(x: Any) -> Any:
    return x * _sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def _softplus(x: Any) -> Any:
    return mp.log(1 + mp.exp(x))


def _flattening(curve: Function, low: int, high: int | None) -> Callable[..., Share]:
    """A smooth function that flattens out on both sides: a table between two constant tails.

    It tends to `low` on the left, and to `high` on the right, or to x itself if `high` is None.
    It must be symmetric: f(x) + f(-x) = low + high, or f(x) - f(-x) = x if `high` is None.
    """
    left = functools.lru_cache(maxsize=4096)(curve)

    def function(x: Any) -> Any:
        # Values are slow to work out, so the right half mirrors the left.
        if x <= 0:
            return left(x)
        return x + left(-x) if high is None else low + high - left(-x)

    def layout(length: int, frac: int) -> tuple[int, range]:
        """The fineness and the pieces of a table, of which the last but one is already flat."""
        reach = 1
        while abs(function(mp.ldexp(4 - length, reach) / length) - low) > mp.ldexp(1, -frac - 1):
            reach += 1
        return length.bit_length() - 2 - reach, range(-length // 2, length // 2)

    @functools.cache
    def with_tails(frac: int) -> tuple[Pieces, range]:
        """The cheapest table whose first and last pieces are the tails' constants."""
        tables = []
        for length in SIZES:
            fineness, pieces = layout(length, frac)
            first, *others = fit(function, fineness, pieces[1:-1], length, frac).columns
            ends = {pieces[0] % length: low, pieces[-1] % length: high or 0}
            first = tuple(ends[i] << PRECISION if i in ends else a for i, a in enumerate(first))
            tables.append((Pieces(fineness, (first, *others)), pieces))
        return min(tables, key=lambda table: len(table[1]) + _DEGREE * len(table[0].columns))

    @rotating
    def run(x: Real, into: Fixed | None = None) -> Share:
        if into:
            return evaluate_clamped(x, *with_tails(into.frac), into, rises=high is None)
        out, length = x.type, length_for(x.type.frac)
        fineness, pieces = layout(length, out.frac)
        cut = Cut(x, fineness)
        middle = evaluate(cut, fit(function, fineness, pieces, length, out.frac), out)
        tail = x.share if high is None else high << out.frac
        return cut.clamp(pieces, middle, low << out.frac, tail, out)

    return run


sigmoid = _flattening(_sigmoid, 0, 1)
tanh = _flattening(mp.tanh, -1, 1)
erf = _flattening(mp.erf, -1, 1)
gelu = _flattening(_gelu, 0, None)
gelu_tanh = _flattening(_gelu_tanh, 0, None)
softplus = _flattening(_softplus, 0, None)


def _sine_of_turns(x: Any) -> Any:
    return mp.sinpi(2 * x)


@rotating
def sine(x: Real, quarter_turns: int = 0) -> Share:
    """sin(x + quarter_turns * pi / 2).

    The angle is scaled so that 2 pi is the ring's size. It then wraps round as the function does.
    """
    out, length, share = x.type, length_for(x.type.frac), x.share
    # The error of 1 / (2 pi) grows with x, so the ring needs room for a product.
    if x.bound + 2 <= share.ring.bits:
        share = to_ring(share, ring_for(min(ROOM, x.bound + out.frac - 1), share.ring.bits))
    bits = share.ring.bits
    angle = (share * whole(1 / (2 * mp.pi), bits - out.frac)).plus(quarter_turns << bits - 2)
    turns = replace(out, ring=bits, whole=0, frac=bits)
    fineness = length.bit_length() - 1
    table = fit(_sine_of_turns, fineness, range(length), length, out.frac)
    return evaluate(Cut(Real(angle, turns), fineness), table, out).truncate(out)


@rotating
def exp(x: Real, out: Fixed, *, at_most_zero: bool = False) -> Share:
    """e^x = e^(index / 2) e^(m / 2) e^(r / 2): one entry of a table, and two local factors.

    Left and right compute e^(m / 2) in the clear, and the dealer deals e^(r / 2); see `Cut`.

    Beyond the range of `out` it gives a value just outside the type, which no recipient accepts.
    """
    top = 0 if at_most_zero else out.whole
    pieces = range(int(-2 * (out.frac + 2) * mp.ln2) - 1, int(2 * top * mp.ln2) + 2)
    # The fraction bits of the table's entry and of the local factors. Their product needs them all.
    coarse = min(out.frac + 1, (ROOM - 1 - top) // 2)
    fine = min(out.frac + 2, ROOM - 1 - top - coarse)
    bound = min(ROOM - 1, top + 2 + coarse + fine)
    ring = ring_for(max(bound + 1, 2 * fine + 7))

    cut, table = Cut(x, 1), _exp_table(pieces, coarse)
    if cut.exact:
        near_one = _exp_of_rest(cut, replace(out, ring=ring.bits, whole=1, frac=fine))
        (entry,) = lookup(cut.index, [table], ring)
        middle = times(entry, near_one, coarse + fine - out.frac, bound)
    else:
        (signed,), sign = lookup_signed(cut.index, [table], ring)
        factors, near = exp_of_remainders(cut, fine, ring), Ring(bound + 3)
        halves = Additive.between(x.share.trio, signed.halves * factors.c)
        # It keeps one bit more than the entry, so that this rounding costs a quarter of a unit.
        first = Untruncated(halves, fine - 1, bound).to(near)
        second = times_dealers(first, (sign * factors.e).to(near))
        middle = Untruncated(second, coarse + 1 + fine - out.frac, bound + 1)
    beyond = None if at_most_zero else 3 << out.whole + out.frac - 1
    return cut.clamp(pieces, middle, 0, beyond, out)


def expm1(x: Real) -> Share:
    # With fewer integer bits, the table would end before e^x - 1 leaves the type.
    return exp(x, replace(x.type, whole=max(x.type.whole, 3))).plus(-(1 << x.type.frac))


@functools.cache
def _exp_table(pieces: range, frac: int) -> list[int]:
    column = [0] * next(size for size in SIZES if size >= len(pieces))
    for piece in pieces:
        column[piece % len(column)] = whole(mp.exp(mp.mpf(piece) / 2), frac)
    return column


def _exp_of_rest(cut: Cut, out: Fixed) -> Share:
    """e^(u / 2) by Taylor's series, for an exact cut, whose u is at most 1/2 in size."""
    frac, u = min(out.frac + 3, ROOM // 2 - 1), cut.truncate()
    working = replace(out, frac=frac)
    constants = [Share.filled(u.trio, Ring(out.ring), u.shape, term) for term in _series(frac)]
    total = horner(constants, u, cut.frac, working)
    return Real(total, working).untruncated(out.frac).truncate(out)


def _series(frac: int) -> list[int]:
    series = [1 << frac]
    while series[-1] >> len(series):
        series.append(whole(1 / mp.ldexp(mp.factorial(len(series)), len(series)), frac))
    return series


def exp_of_remainders(cut: Cut, frac: int, ring: Ring) -> Masked:
    """e^(m / 2) with left and right, and e^(r / 2) with the dealer, to `frac` fraction bits.

    Cost: nothing.
    """
    finer = min(frac + 3, ROOM // 2 - 1)
    series, spare = _series(finer), finer - frac

    def local(rest: Step) -> Step:
        total = rest.filled(series[-1])
        for term in reversed(series[:-1]):
            total = (total * rest).shift_signed(finer) + term
        return (total + (1 << max(spare, 0) >> 1)).shift_signed(spare).to(ring)

    return cut.remainders(ring_for(2 * finer + 1), finer).map(local)
