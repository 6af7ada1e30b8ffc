"""Reading a public table at a secret index.

The index is c + e. The dealer deals, as XOR halves, a row of bits with only bit e set. Left and
right rotate their halves by c, so that the two differ only at the index. Each adds up the table's
entries that its own half selects. The difference of the two sums is then plus or minus the entry,
and the dealer knows which, since it knows whose half has the bit.
Source: Wagh, Pika, PETS 2022, with the row in place of its distributed point function.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from triskel.plan.steps import BIT, PLANES, Ring, Step
from triskel.protocols.multiply import times_dealers
from triskel.protocols.shares import Additive, Both, Masked, Share, reshare

SIZES = (64, 128, 256)
_LIMB = 52  # 256 limbs of this many bits add up within a signed 64-bit word.


def lookup_signed(
    index: Masked, columns: Sequence[Sequence[int]], ring: Ring, flip: Step | None = None
) -> tuple[list[Additive], Step]:
    """Each column's entry at `index` mod its length, times a sign; and that sign, at the dealer.

    `flip` is the sign of another look-up, by which this one's is multiplied. A product of the two
    entries then needs only one correction.

    Cost: one bit for each entry of a column, however many columns there are.
    """
    trio, script, words = index.trio, index.trio.script, len(columns[0]) // 64
    assert len(columns[0]) in SIZES and 1 << index.ring.bits >= len(columns[0])
    index = index.map(lambda x: x.field(0, 32))
    row = script.step("one_hot", trio.dealer, PLANES, (*index.shape, words), (index.e,))
    rows = trio.deal(row)
    bit = script.step("bit_at", trio.dealer, Ring(32), index.shape, (rows.a, index.e))

    limbs = [_limbs(column, ring) for column in columns]
    table = np.array([limb for column in limbs for limb in column], np.int64).T

    def select(bits: Step, by: Step) -> Step:
        shape = (table.shape[1], *index.shape)
        return script.step("select_sum", bits.host, Ring(64), shape, (bits, by), table)

    sums, entries, at = rows.halves.map(select, index.c), [], 0
    for column in limbs:
        total = sums.map(partial(_join, first=at, count=len(column), ring=ring))
        entries.append(Additive.between(trio, Both(total.left, -total.right)))
        at += len(column)
    if flip:
        bit = (bit + flip.field(1, 1).to(bit.ring)).to(BIT)
    return entries, (bit.to(ring) << 1) - 1


def lookup(
    index: Masked, columns: Sequence[Sequence[int]], ring: Ring, flip: Step | None = None
) -> list[Share]:
    """Each column's entry at `index`. Cost: a bit an entry, and 6k bits a column; 2 rounds."""
    entries, sign = lookup_signed(index, columns, ring, flip)
    return [reshare(times_dealers(reshare(entry), sign)) for entry in entries]


def _limbs(column: Sequence[int], ring: Ring) -> list[list[int]]:
    """A column as columns of machine words; only the last is signed."""
    if ring.word < 128:
        return [[(entry + (1 << 63)) % (1 << 64) - (1 << 63) for entry in column]]
    count = max(abs(entry) for entry in column).bit_length() // _LIMB + 1
    low = [[(entry >> _LIMB * i) % (1 << _LIMB) for entry in column] for i in range(count - 1)]
    return [*low, [entry >> _LIMB * (count - 1) for entry in column]]


def _join(sums: Step, first: int, count: int, ring: Ring) -> Step:
    if ring.word < 128:
        return sums[first].to(ring)
    signed = [
        ((sums[first + i] + (1 << 63)).to(ring) - (1 << 63)) << _LIMB * i for i in range(count)
    ]
    return sum(signed[1:], signed[0])
