"""Signs, zero tests and the leading bit, from the bits of c and e."""

import functools
from collections.abc import Sequence
from typing import Any

from triskel.protocols.formulas import Circuit, Formula, from_plane, known, stacked, to_planes
from triskel.protocols.shares import Share, Split

# Three bits to a block and three blocks to a node send the fewest bits for each bit of input. The
# last node takes four, which sends a few more and saves a round.
_FAN_IN = 3
_LAST_FAN_IN = 4


def _fan_in(count: int) -> int:
    return count if count <= _LAST_FAN_IN else _FAN_IN


def _columns(rows: Sequence, fan_in: int, padding: Any) -> list:
    """Group rows, lowest first, and stack the first of each group, the second, and so on."""
    rows = [padding] * (-len(rows) % fan_in) + list(rows)
    return [stacked(rows[position::fan_in]) for position in range(fan_in)]


def _rows(x: Share) -> list[Share]:
    return [x[row] for row in range(x.shape[0])]


def negative(x: Split, width: int) -> Share:
    """The top bit of x mod 2^width: whether a signed number of that width is below zero.

    A carry tree over c + e. Cost: about 5.5 bits for each bit of width (180 at 33), and 3 rounds
    for widths from 14 to 37.
    """
    *low, top = to_planes(x, width)
    low = low or [top * 0]
    circuit, fan_in = Circuit(x.trio), min(len(low), _FAN_IN)
    bits = [(known(y.c), circuit.hidden(y.e)) for y in _columns(low, fan_in, top * 0)]
    level, count = [(c * e, c + e) for c, e in bits], -(-len(low) // fan_in)
    while True:
        generate, propagate = level[0]
        for made, passed in level[1:]:
            generate = made + passed * generate
        if count == 1:
            top = top.reshape((1, *top.shape))
            (sign,) = circuit.evaluate(generate + known(top.c) + circuit.hidden(top.e))
            return from_plane(sign, x.shape)
        propagate = functools.reduce(Formula.__mul__, [passed for _, passed in level])
        shared = [_rows(y) for y in circuit.evaluate(generate, propagate)]
        circuit, fan_in = Circuit(x.trio), _fan_in(count)
        columns = [_columns(rows, fan_in, rows[0] * 0) for rows in shared]
        level = [(circuit.secret(g), circuit.secret(p)) for g, p in zip(*columns, strict=True)]
        count = -(-count // fan_in)


def is_zero(x: Split, width: int) -> Share:
    """Whether x is 0 mod 2^width, that is, whether c and -e agree in every bit.

    Cost: about 4 bits for each bit of width, and 3 rounds for widths from 13 to 36.
    """
    agree = [plane.plus(-1) for plane in to_planes(Split(x.c, -x.e), width)]
    circuit, fan_in = Circuit(x.trio), min(width, _FAN_IN)
    columns = _columns(agree, fan_in, (agree[0] * 0).plus(-1))
    factors = [known(y.c) + circuit.hidden(y.e) for y in columns]
    while True:
        (every,) = circuit.evaluate(functools.reduce(Formula.__mul__, factors))
        if every.shape[0] == 1:
            return from_plane(every, x.shape)
        circuit = Circuit(x.trio)
        columns = _columns(_rows(every), _fan_in(every.shape[0]), (every[0] * 0).plus(-1))
        factors = [circuit.secret(y) for y in columns]


def leading_bit(x: Split, width: int) -> list[Share]:
    """The binary digits, lowest first, of a j with 2^(j-1) <= x < 2^(j+1), or of 0 if x is 0.

    x must lie in [0, 2^(width-1)). Allowing two answers spares the carries: the top bit set in
    c xor e xor 2(c or e) will do. Source: leading-zero anticipation in floating-point adders.
    Cost: about 8 bits for each bit of width, and 1 + log2(width) rounds.
    """
    planes = to_planes(x, width)
    here, below = stacked(planes), stacked([planes[0] * 0, *planes[:-1]])
    circuit = Circuit(x.trio)
    total = known(here.c) + circuit.hidden(here.e)
    (found,) = circuit.evaluate(total + (known(below.c) | circuit.hidden(below.e)))
    digits: list[Share] = []
    while found.shape[0] > 1:
        circuit = Circuit(x.trio)
        pairs = [_lower_and_upper(y) for y in (found, *digits)]
        lower, upper = map(circuit.secret, pairs[0])
        chosen = [circuit.secret(a) + upper * circuit.secret(a + b) for a, b in pairs[1:]]
        found, *digits = *circuit.evaluate(lower | upper, *chosen), pairs[0][1]
    return [from_plane(digit, x.shape) for digit in digits]


def _lower_and_upper(x: Share) -> tuple[Share, Share]:
    rows = _rows(x) + [x[0] * 0] * (x.shape[0] % 2)
    return stacked(rows[::2]), stacked(rows[1::2])
