"""The forms that a secret takes among three parties, and the local arithmetic on them.

| Form | Left | Right | Dealer | The secret is |
|---|---|---|---|---|
| `Share` | a, c | b, c | a, b | a + b + c |
| `Masked` | c | c | e | c + e |
| `Additive` | u | v | w | u + v + w |

A `Share` can be viewed as either of the others for nothing. `reshare` leads back, with messages.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from triskel.plan.steps import Message, Ring, Script, Shape, Step

_LARGE_MESSAGE = 1 << 15


@dataclass(slots=True)
class Both:
    """One array with left and one with right. An operator acts on each.

    They are either two copies of a value that both know, or two *halves* that add up to a value.
    """

    left: Step
    right: Step

    def map(self, function: Callable[..., Step], other: Both | int | None = None) -> Both:
        if other is None:
            return Both(function(self.left), function(self.right))
        if isinstance(other, int):
            return Both(function(self.left, other), function(self.right, other))
        return Both(function(self.left, other.left), function(self.right, other.right))

    def __add__(self, other: Both | int) -> Both:
        return self.map(Step.__add__, other)

    def __sub__(self, other: Both | int) -> Both:
        return self.map(Step.__sub__, other)

    def __rsub__(self, number: int) -> Both:
        return self.map(Step.__rsub__, number)

    def __mul__(self, other: Both | int) -> Both:
        return self.map(Step.__mul__, other)

    def __lshift__(self, count: int) -> Both:
        return self.map(Step.__lshift__, count)

    def to(self, ring: Ring) -> Both:
        return self.map(lambda x: x.to(ring))

    def field(self, start: int, bits: int) -> Both:
        return self.map(lambda x: x.field(start, bits))

    def plus_common(self, common: Both) -> Both:
        """Halves plus a value of which both hold a copy. Only left adds it, so it counts once."""
        left = self.left + common.left
        return Both(left, self.right.broadcast(left.shape))


class Dealt(NamedTuple):
    """A value of the dealer's as a + b. Left has a and right has b; the dealer keeps both."""

    halves: Both
    a: Step
    b: Step


@dataclass(frozen=True)
class Trio:
    """Three players in their roles, and the two kinds of message that most protocols need."""

    script: Script
    left: str
    right: str
    dealer: str

    def pads(self, ring: Ring, shape: Shape) -> Dealt:
        """Two fresh masks: one that left draws with the dealer, and one that right does. Free."""
        left, a = self.script.draw((self.left, self.dealer), ring, shape)
        right, b = self.script.draw((self.right, self.dealer), ring, shape)
        return Dealt(Both(left, right), a, b)

    def deal(self, value: Step, beside: Step | None = None) -> Dealt:
        """Give left and right halves of a value that the dealer knows. Cost: k bits.

        Left's half is a draw, and right is sent the value less that. The message waits until right
        needs it, or until `beside` is ready if that is sooner. If right never does, none is sent.
        """
        if value.is_zero:
            halves = (self.script.fill(h, value.ring, value.shape, 0) for h in self.others)
            return Dealt(Both(*halves), value, value)
        left, a = self.script.draw((self.left, self.dealer), value.ring, value.shape)
        b = value - a
        when = Message(lazy=True, beside=beside, optional=True)
        return Dealt(Both(left, self.script.send(b, self.right, when)), a, b)

    def open_masked(self, halves: Both, *, cross: bool = False) -> tuple[Both, Dealt]:
        """Open u + v under a mask: left and right both learn m = u + v - p - q.

        Returns m, and the fresh pads p and q, whose sum only the dealer knows. With `cross`,
        neither message goes before the other is ready.
        Cost: 2k bits; 1 round.
        """
        pads = self.pads(halves.left.ring, halves.left.shape)
        masked = halves - pads.halves
        # If one large message went ahead, each link would stand idle in every second round.
        cross |= masked.left.payload > _LARGE_MESSAGE and not self.script.slicing
        send = self.script.send
        to_left = send(masked.right, self.left, Message(beside=masked.left if cross else None))
        to_right = send(masked.left, self.right, Message(beside=masked.right if cross else None))
        return masked + Both(to_left, to_right), pads

    @property
    def others(self) -> tuple[str, str]:
        return self.left, self.right


class _Linear:
    """Arithmetic that each party does on its own arrays."""

    def arrays(self) -> tuple[Step, ...]:
        raise NotImplementedError

    @classmethod
    def of(cls, arrays: Sequence[Step]) -> Self:
        raise NotImplementedError

    @property
    def ring(self) -> Ring:
        return self.arrays()[0].ring

    @property
    def shape(self) -> Shape:
        return self.arrays()[0].shape

    @property
    def is_zero(self) -> bool:
        """Whether it is a public zero."""
        return all(x.is_zero for x in self.arrays())

    @property
    def trio(self) -> Trio:
        arrays = self.arrays()
        return Trio(arrays[0].script, arrays[0].host, arrays[1].host, arrays[-1].host)

    def map(self, function: Callable[..., Step], *others: Self) -> Self:
        """Apply a linear function to each array, and to those of the `others` beside it."""
        return self.of([*map(function, self.arrays(), *[x.arrays() for x in others])])

    def __add__(self, other: Self) -> Self:
        return self.map(Step.__add__, other)

    def __sub__(self, other: Self) -> Self:
        return self.map(Step.__sub__, other)

    def __neg__(self) -> Self:
        return self.map(Step.__neg__)

    def __mul__(self, number: int) -> Self:
        return self.map(lambda x: x * number)

    def __lshift__(self, count: int) -> Self:
        return self.map(lambda x: x << count)

    def __getitem__(self, row: int) -> Self:
        return self.map(lambda x: x[row])

    def rows(self, start: int, count: int) -> Self:
        return self.map(lambda x: x.rows(start, count))

    def narrow(self, ring: Ring) -> Self:
        """The secret mod a ring that is no wider."""
        assert ring.bits <= self.ring.bits
        return self.map(lambda x: x.to(ring))

    def reshape(self, shape: Shape) -> Self:
        return self if shape == self.shape else self.map(lambda x: x.reshape(shape))

    def broadcast(self, shape: Shape) -> Self:
        return self if shape == self.shape else self.map(lambda x: x.broadcast(shape))


@dataclass(frozen=True)
class Additive(_Linear):
    """A secret as the sum of one term for each party. A term is unmasked: never send one."""

    halves: Both
    dealer: Step

    def arrays(self) -> tuple[Step, ...]:
        return self.halves.left, self.halves.right, self.dealer

    @classmethod
    def of(cls, arrays: Sequence[Step]) -> Additive:
        return cls(Both(*arrays[:2]), arrays[2])

    @classmethod
    def between(cls, trio: Trio, halves: Both) -> Additive:
        """The sum of left's and right's halves."""
        return cls(halves, trio.script.fill(trio.dealer, halves.left.ring, halves.left.shape, 0))

    def cast_as(self, trio: Trio) -> Additive:
        """The same three terms, with the same players in other roles. Cost: nothing."""
        terms = {term.host: term for term in self.arrays()}
        return Additive(Both(terms[trio.left], terms[trio.right]), terms[trio.dealer])

    def plus(self, number: int) -> Additive:
        return Additive(Both(self.halves.left + number, self.halves.right), self.dealer)


@dataclass(frozen=True)
class Masked(_Linear):
    """A secret as c + e, where left and right know c and the dealer knows e."""

    c: Both
    e: Step

    def arrays(self) -> tuple[Step, ...]:
        return self.c.left, self.c.right, self.e

    @classmethod
    def of(cls, arrays: Sequence[Step]) -> Masked:
        return cls(Both(*arrays[:2]), arrays[2])

    def plus(self, number: int) -> Masked:
        return Masked(self.c + number, self.e)


@dataclass(frozen=True, eq=False)
class Share(_Linear):
    """A replicated secret, a + b + c, in which each party holds two of the three shares."""

    c: Both
    dealt: Dealt
    #: What the dealer has already dealt about this secret, so that a second use sends nothing.
    memo: dict[Any, Both] = field(default_factory=dict)
    #: The same secret in slices with rotated roles, once `rotation` has cut it or has made it so.
    slices: list[Share] = field(default_factory=list)

    def arrays(self) -> tuple[Step, ...]:
        halves, a, b = self.dealt
        return self.c.left, self.c.right, halves.left, halves.right, a, b

    @classmethod
    def of(cls, arrays: Sequence[Step]) -> Share:
        return cls(Both(*arrays[:2]), Dealt(Both(*arrays[2:4]), *arrays[4:]))

    @classmethod
    def common(cls, trio: Trio, c: Both) -> Share:
        """A value that left and right both know, as a secret. Cost: nothing."""
        return cls(c, trio.deal(trio.script.fill(trio.dealer, c.left.ring, c.left.shape, 0)))

    @classmethod
    def filled(cls, trio: Trio, ring: Ring, shape: Shape, number: int) -> Share:
        """A public number, as a secret."""
        return cls.common(
            trio, Both(*(trio.script.fill(h, ring, shape, number) for h in trio.others))
        )

    @classmethod
    def held(cls, holdings: Mapping[str, tuple[Step, Step]]) -> Share:
        """The inverse of `holdings`."""
        (left_a, left_c), (right_b, right_c), (a, b) = holdings.values()
        return cls(Both(left_c, right_c), Dealt(Both(left_a, right_b), a, b))

    def holdings(self) -> dict[str, tuple[Step, Step]]:
        """What left, right and the dealer hold: (a, c), (b, c) and (a, b)."""
        halves, a, b = self.dealt
        pairs = (halves.left, self.c.left), (halves.right, self.c.right), (a, b)
        return {pair[0].host: pair for pair in pairs}

    def cast_as(self, trio: Trio) -> Share:
        """The same three shares, with the same players in other roles. Cost: nothing."""
        if trio == self.trio:
            return self
        (left, right, dealer), (halves, a, b) = self.holdings(), self.dealt
        # By its holder, and the other player that holds it.
        held = {(left, right): self.c.left, (left, dealer): halves.left, (dealer, left): a}
        held |= {(right, left): self.c.right, (right, dealer): halves.right, (dealer, right): b}
        left, right, dealer = trio.left, trio.right, trio.dealer
        halves = Both(held[left, dealer], held[right, dealer])
        dealt = Dealt(halves, held[dealer, left], held[dealer, right])
        return Share(Both(held[left, right], held[right, left]), dealt)

    @cached_property
    def e(self) -> Step:
        return self.dealt.a + self.dealt.b

    @property
    def masked(self) -> Masked:
        return Masked(self.c, self.e)

    @property
    def additive(self) -> Additive:
        return Additive.between(self.trio, self.dealt.halves.plus_common(self.c))

    def plus(self, number: int) -> Share:
        slices = [x.plus(number) for x in self.slices]
        return Share(self.c + number, self.dealt, slices=slices)


def reshare(x: Additive) -> Share:
    """Turn an additive secret into a replicated one: open it masked for c, and deal the new e.

    Cost: 3k bits, or 2k if the dealer has no term; 1 round.
    """
    c, pads = x.trio.open_masked(x.halves)
    if x.dealer.is_zero:
        return Share(c, pads)
    return Share(c, x.trio.deal(x.dealer + pads.a + pads.b, beside=c.left))
