"""Boolean formulas of any degree in one round, on bits packed 64 to a word.

Each secret bit is c + e, where + is XOR. So a formula is a polynomial in the dealer's bits e, with
coefficients that left and right know. For example, x AND y = cc' + c e' + c' e + ee'. The dealer
deals each monomial (here e, e' and ee'), and the rest is linear in what left and right hold.
Source: Patra et al., ABY2.0, USENIX Security 2021, with the dealer in place of its set-up.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from triskel.plan.arrays import gather
from triskel.plan.steps import BIT, PLANES, Ring, Shape, Step
from triskel.protocols.shares import Additive, Both, Masked, Share, Trio, reshare

#: A product of the dealer's bits, by their numbers in the circuit. () is the constant 1.
Monomial = tuple[int, ...]
_Form = TypeVar("_Form", Share, Masked)


class Circuit:
    """The inputs of some formulas. Those are evaluated together, so a monomial is dealt once."""

    def __init__(self, trio: Trio) -> None:
        self._trio = trio
        self._products: dict[Monomial, Step] = {}
        self._dealt: dict[Monomial, Both] = {}

    def hidden(self, e: Step) -> Formula:
        """Bits that the dealer knows."""
        monomial = (len(self._products),)
        self._products[monomial] = e
        return Formula({monomial: None})

    def secret(self, x: Share) -> Formula:
        """Replicated bits."""
        e = self.hidden(x.e)
        self._dealt[next(iter(e.terms))] = x.dealt.halves
        return e + common(x.c)

    def _product(self, monomial: Monomial) -> Step:
        if monomial not in self._products:
            self._products[monomial] = self._product(monomial[:-1]) * self._product(monomial[-1:])
        return self._products[monomial]

    def evaluate(self, *formulas: Formula) -> list[Share]:
        """Cost: 2 or 3 bits for a formula, and 1 for each monomial not yet dealt; 1 round."""
        for formula in formulas:
            for monomial, coefficient in formula.terms.items():
                if monomial and coefficient is not None and monomial not in self._dealt:
                    self._dealt[monomial] = self._trio.deal(self._product(monomial)).halves
        return [reshare(self._additive(formula)) for formula in formulas]

    def _additive(self, formula: Formula) -> Additive:
        dealer, fill = self._products[0,].filled(0), self._trio.script.fill
        halves = Both(*(fill(host, PLANES, dealer.shape, 0) for host in self._trio.others))
        for monomial, coefficient in formula.terms.items():
            if not monomial:
                assert coefficient is not None
                halves = halves.plus_common(coefficient)
            elif monomial in self._dealt:
                halves += _times(self._dealt[monomial], coefficient)
            else:
                dealer += self._product(monomial)
        return Additive(halves, dealer)


def _times(x: Both, coefficient: Both | None) -> Both:
    return x if coefficient is None else x * coefficient


@dataclass(frozen=True)
class Formula:
    """A coefficient for each monomial; None stands for 1. `+` is XOR and `*` is AND."""

    terms: dict[Monomial, Both | None]

    def __add__(self, other: Formula) -> Formula:
        terms = dict(self.terms)
        for monomial, coefficient in other.terms.items():
            if monomial not in terms:
                terms[monomial] = coefficient
            elif given := [x for x in (terms.pop(monomial), coefficient) if x is not None]:
                terms[monomial] = given[0] + (given[1] if len(given) == 2 else -1)
        return Formula(terms)

    def __mul__(self, other: Formula) -> Formula:
        products = (
            Formula({tuple(sorted({*m, *n})): y if x is None else _times(x, y)})
            for m, x in self.terms.items()
            for n, y in other.terms.items()
        )
        return functools.reduce(Formula.__add__, products)

    def __or__(self, other: Formula) -> Formula:
        return self + other + self * other


def common(c: Both) -> Formula:
    """Bits that left and right know."""
    return Formula({(): c})


def to_planes(x: Masked, width: int) -> list[Masked]:
    """The low bits of c and of e, lowest first. Each *plane* packs one bit of all the elements.

    These are not yet the bits of x = c + e, since the carries are missing.
    """
    words, x = -(-x.e.size // 64), x.map(lambda y: y.low_bits(width))

    def transpose(limb: Step, count: int) -> Step:
        if limb.is_zero:
            return limb.filled(0, (count, words), PLANES)
        return limb.script.step("to_planes", limb.host, PLANES, (count, words), (limb,))

    planes = []
    for start in range(0, width, 32):
        count = min(32, width - start)
        limb = x.map(lambda y, start=start, count=count: transpose(y.field(start, 32), count))
        planes += [limb[bit] for bit in range(count)]
    return planes


def from_plane(x: _Form, shape: Shape) -> _Form:
    """One plane as an array of single bits."""

    def spread(y: Step) -> Step:
        return y.script.step("from_plane", y.host, Ring(32), shape, (y,)).to(BIT)

    return x.map(spread)


def stacked(rows: Sequence[_Form]) -> _Form:
    """Secrets of one shape along a new first axis."""
    return rows[0].map(lambda *arrays: gather(arrays), *rows[1:])
