"""The forms that a number takes between two protocols, and the bits that they may use.

A `fixed(whole, frac)` number is an integer of whole + frac bits and a sign, which counts units of
2^-frac. A *bound* b, here and in the other modules, says that such an integer is below 2^b in size.

Truncation needs b <= k - 2 in a k-bit ring: one bit for the sign, and one that shows whether the
masked value wrapped. A product's bound is that of its result plus the bits that it will drop, and
one more, since `times` computes twice the product. So `fixed(13, 18)` multiplies at a bound of
13 + 18 + 18 + 1 = 50, which the 64-bit ring holds.

A function chooses its working precision from that budget. For example, a quotient of `fits` bits is
multiplied by a reciprocal with `fine` fraction bits, so `fine` is at most ROOM - 1 - fits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from triskel.dtypes import RINGS, Fixed
from triskel.errors import DTypeError
from triskel.kernels import words
from triskel.plan.ops import Call
from triskel.plan.steps import Ring, Script, Shape, Step
from triskel.protocols import rotation
from triskel.protocols.multiply import Bilinear, doubled_product
from triskel.protocols.shares import Additive, Both, Share, Trio, reshare
from triskel.protocols.truncate import extend, truncate

#: The largest bound that the widest ring can truncate: 126. A product must stay within ROOM - 1.
ROOM = RINGS[-1] - 2


def ring_for(bound: int, least: int = 64) -> Ring:
    """`least` or else the narrowest usual ring in which numbers below 2^bound can be truncated."""
    if bound > ROOM:
        raise DTypeError("This op needs more than 128 bits on the way. Use a type with fewer bits.")
    return Ring(next(bits for bits in (least, *RINGS) if bits >= max(bound + 2, least)))


def snug(bound: int) -> Ring:
    """A ring of any width with just room to truncate numbers below 2^bound.

    One that nearly fills its word takes all of it, since whole words need no packing.
    """
    word = ring_for(bound, RINGS[0])
    return word if 8 * (bound + 2) > 7 * word.bits else Ring(bound + 2)


def to_ring(x: Share, ring: Ring) -> Share:
    """The same number in another ring. It must leave two bits of its own ring unused."""
    return x.narrow(ring) if ring.bits <= x.ring.bits else extend(x, ring)


def bounded(dtype: Fixed) -> Fixed:
    """A type whose integer bits can be relied on. Moose's may hold more than they say."""
    if dtype.checked:
        return dtype
    whole = min(max(dtype.whole, 64 - dtype.frac), ROOM - 1 - 2 * dtype.frac)
    return replace(dtype, whole=whole, checked=True)


@dataclass
class Watch:
    """What a function and the guards on its result have to tell each other."""

    #: The spare bits to keep above any number that is only assumed to fit.
    spare: int
    #: Guards a value on the way, which must fit the result's type too.
    guard: Callable[[Share], None]
    #: The function adds a bit that is set where its operand lies outside its domain.
    undefined: list[Share] = field(default_factory=list)


class Real(NamedTuple):
    """A secret fixed-point number. Its type need not leave room for a product."""

    share: Share
    type: Fixed
    watch: Watch | None = None

    @property
    def spare(self) -> int:
        return self.watch.spare if self.watch else 0

    @property
    def bound(self) -> int:
        return self.type.whole + self.type.frac

    def untruncated(self, frac: int) -> Untruncated:
        """The same number, ready to be truncated to a type with `frac` fraction bits."""
        return Untruncated(self.share.additive, self.type.frac - frac, self.bound, self.share)


def rotating(function: Callable[..., Share]) -> Callable[..., Share]:
    """A function of each element of a `Real`, which spreads a large one over all links."""

    @functools.wraps(function)
    def run(x: Real, *args: Any, **options: Any) -> Share:
        def each(share: Share) -> list[Share]:
            watch = x.watch and replace(x.watch, undefined=[])
            result = function(Real(share, x.type, watch), *args, **options)
            return [result, *(watch.undefined if watch else ())]

        result, *undefined = rotation.rotated(each, x.share, least=rotation.LARGE // 2)
        if x.watch:
            x.watch.undefined += undefined
        return result

    return run


@dataclass(frozen=True)
class Untruncated:
    """A number that awaits its truncation: additive / 2^shift units, with |additive| < 2^bound."""

    additive: Additive
    shift: int
    bound: int
    #: The same number as a replicated secret, if it is one already.
    share: Share | None = None
    #: If not 0, the bound is only assumed, and the ring has this many more bits to spare. A number
    #: that wraps round it then lands under the bound with probability 2^-spare.
    spare: int = 0

    def truncate(self, out: Fixed, *, early: bool = False) -> Share:
        """The number in a type's ring, rounded its way. `early` is as for the protocol."""
        return self.to(Ring(out.ring), exact=out.exact, early=early)

    def to(self, ring: Ring, *, exact: bool = False, early: bool = False) -> Share:
        most = self.additive.ring.bits - 2
        if self.shift <= 0:
            return to_ring(self.share or reshare(self.additive), ring) << -self.shift

        def each(x: Additive) -> list[Share]:
            return [truncate(x, min(self.shift, most), ring, exact=exact, early=early)]

        (x,) = rotation.rotated(each, self.additive)
        if self.shift <= most:
            return x
        return Untruncated(x.additive, self.shift - most, 1).to(ring, exact=exact)


def times(x: Share, y: Share, shift: int, bound: int, how: Bilinear = Step.__mul__) -> Untruncated:
    """x * y / 2^shift, where |x * y| < 2^bound, in a ring that holds that."""
    ring = ring_for(bound + 1, min(x.ring.bits, y.ring.bits))
    factors, home = (to_ring(x, ring), to_ring(y, ring)), x.trio

    def terms(first: Share, second: Share) -> list[Additive]:
        # Slices only spare the terms a trip to memory. In its usual role the dealer is ahead.
        return [doubled_product(first.cast_as(home), second.cast_as(home))]

    if how is Step.__mul__:
        return Untruncated(rotation.rotated(terms, *factors)[0], shift + 1, bound + 1)
    return Untruncated(doubled_product(*factors, how), shift + 1, bound + 1)


@dataclass(frozen=True)
class Public:
    """A public array: a constant `value`, or what each host computes in the run.

    In the second case, `source` gives a host's step, and the `calls` are then applied to it.
    """

    script: Script
    shape: Shape
    value: np.ndarray | None
    source: Callable[[str], Step] | None = None
    calls: tuple[Call, ...] = ()
    _words: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, script: Script, value: np.ndarray | float) -> Public:
        return cls(script, np.shape(value), np.asarray(value))

    def map(self, call: Call) -> Public:
        """Apply an elementwise function that gives the same bits on every CPU."""
        if self.value is None:
            return replace(self, calls=(*self.calls, call))
        return Public.of(self.script, _applied((call,), self.value))

    def in_units(self, frac: int) -> Public:
        """The nearest whole numbers of units of 2^-frac."""
        return self.map(Call(_in_units, frac))

    def on(self, host: str) -> Step:
        """The array as a Python object on one host."""
        if self.source is None:
            return self.script.literal(host, self.value)
        return self.script.compute(host, Call(_applied, self.calls), [self.source(host)])

    def words(self, host: str, ring: Ring) -> Step:
        """These whole numbers as ring elements, on one host."""
        if self.value is None:
            assert self.source is not None
            encode = Call(_applied, (*self.calls, Call(_encode, ring=ring)))
            return self.script.compute(host, encode, [self.source(host)], ring, self.shape)
        if ring.word not in self._words:
            self._words[ring.word] = np.array(_encode(self.value, ring), order="C")
        array = self._words[ring.word]
        if (array.reshape(-1) == (first := array.reshape(-1)[:1])).all():
            return self.script.fill(host, ring, self.shape, int(sum(words.to_integers(first))))
        return self.script.constant(host, ring, array)

    def shared(self, trio: Trio, ring: Ring) -> Share:
        return Share.common(trio, Both(*(self.words(host, ring) for host in trio.others)))


def _applied(calls: tuple[Call, ...], x: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        for call in calls:
            x = np.asarray(call(x))
    return x


def _in_units(frac: int, x: np.ndarray) -> np.ndarray:
    return np.rint(np.ldexp(x, frac))


def _encode(x: np.ndarray, ring: Ring) -> np.ndarray:
    if x.dtype.kind != "f":
        return words.from_integers(x, ring.word)
    return words.from_floats(x if np.isfinite(x).all() else np.nan_to_num(x), ring.word)
