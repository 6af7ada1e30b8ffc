"""Guards: tests that a secret lies in a range, for one bit an element, and their verdict.

Let x = c + e lie in [0, 2^w). Then c = -e + x, so the bits of c above w are those of -e, or one
more. Left and right know u = c >> w, the dealer knows v = -e >> w, and v is u or u - 1. One of
those is even and the other odd, so v's lowest bit tells which. The dealer deals that bit, and it is
the only message. The three then hold words whose XOR is zero exactly when v is u or u - 1.

Each party hashes its words with GMAC, which is affine over GF(2): the XOR of the three tags is the
tag of zeros if every element passed, and otherwise differs from it, except with probability under
2^-47. Every guard draws a fresh key each time that it runs. So tags can be XORed into a running
total in any order, and a fault that repeats on two turns of a loop does not cancel.

The totals are never opened, since with the key they would tell how far a value was out of range.
`scrambled_sum` tells a host only whether they cancel.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from triskel.kernels.streams import ZEROS
from triskel.plan.ops import Call
from triskel.plan.steps import BIT, PLANES, Ring, Step
from triskel.protocols.shares import Both, Masked, Share, Trio

#: The bytes that are hashed under one key. Two different inputs of 2^16 blocks have tags that agree
#: in 64 given bits for at most 2^-47 of the keys.
_PIECE = 1 << 20
#: A key hashes once, and no tag is ever sent unmasked, so the nonce need not vary.
_NONCE = bytes(12)

#: One host's running totals of tags, by the number of the flag that they decide.
Totals = defaultdict[int, int]


def outside(x: Masked, bits: int) -> Sequence[Step]:
    """A word for each party and element, whose XOR is zero if 0 <= x <= 2^bits.

    It is not zero if x <= -2^bits or x >= 2^(bits + 1), and in between it depends on the shares.
    Cost: 1 bit, from the dealer to right, masked by left's half.
    """
    high = Ring(x.ring.bits - bits)
    word = Ring(high.word)

    def as_bits(y: Step) -> Step:
        return y.to(Ring(word.bits, planes=True))  # Now + is XOR, and * is AND.

    def flipped(u: Step, half: Step) -> Step:
        """u XOR (u - 1) where this party's half of the dealer's bit is set."""
        return (as_bits(u) + as_bits(u - 1)) * as_bits(-half.to(word))

    u, v = x.c.map(lambda c: c.field(bits, high.bits)), (-x.e).field(bits, high.bits)
    flips = u.map(flipped, x.trio.deal(v.to(BIT), beside=x.c.left).halves)
    return flips.left + as_bits(u.left) * -2, flips.right, as_bits(v)


def is_set(bit: Share) -> Sequence[Step]:
    """Words whose XOR is zero where a secret bit is clear. Cost: nothing."""
    return bit.c.left.to(Ring(32)), bit.e.to(Ring(32))


def record(trio: Trio, words: Sequence[Step], flag: int, beside: Step) -> list[Step]:
    """Add each party's tag of its words to its total for a flag. Cost: nothing.

    It happens by the time that `beside` is ready, so that the words need not be kept.
    """
    script, hosts = trio.script, (trio.left, trio.right, trio.dealer)
    words = [x for x in words if x.size and not x.is_zero]
    if not words:
        return []
    pieces = -(-words[0].size * words[0].ring.word // (8 * _PIECE))
    keys = dict(zip(hosts, script.draw(hosts, Ring(64), (pieces, 2)), strict=True))
    # The tags' constant term cancels in pairs. The last of an odd number takes it out itself.
    odd = words[-1] if len(words) % 2 else None
    return [
        script.note(x.host, Call(_add_tag, flag, x is odd), [keys[x.host], x], beside)
        for x in words
    ]


def _add_tag(flag: int, odd: bool, environment: Any, keys: np.ndarray, words: np.ndarray) -> None:
    data, key, total = words.data.cast("B"), keys.tobytes(), 0
    for i, start in enumerate(range(0, len(data), _PIECE)):
        gmac, piece = AESGCM(key[16 * i : 16 * i + 16]).encrypt, data[start : start + _PIECE]
        total ^= int.from_bytes(gmac(_NONCE, b"", piece)[:8])
        if odd:
            total ^= int.from_bytes(gmac(_NONCE, b"", ZEROS[: len(piece)])[:8])
    environment.tally.totals[flag] ^= total


def scrambled_sum(trio: Trio, totals: Mapping[str, Step], to: str) -> Step:
    """Words for one host: zero where the XOR of some hosts' 64-bit words is zero, else uniform.

    Two players other than that host gather the totals as XOR halves. They draw a random linear map
    for each word, and send what it makes of their halves, under a mask that cancels.
    Cost: 64 bits a word from each host that has a total or gathers; 2 rounds.
    """
    script, shape = trio.script, next(iter(totals.values())).shape
    pair = [host for host in (trio.left, trio.right, trio.dealer) if host != to][:2]
    halves = Both(*(totals.get(host) or script.fill(host, PLANES, shape, 0) for host in pair))
    for host, words in totals.items():
        if host not in pair:
            pad, copy = script.draw((host, pair[1]), PLANES, shape)
            halves += Both(script.send(words + pad, pair[0]), copy)

    def scramble(words: Step, rows: Step) -> Step:
        return script.compute(words.host, Call(_mapped), [words, rows], PLANES, shape)

    images = halves.map(scramble, Both(*script.draw(pair, PLANES, (*shape, 64))))
    images += Both(*script.draw(pair, PLANES, shape))
    return script.send(images.left, to) + script.send(images.right, to)


def _mapped(words: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each word, the XOR of the rows that its set bits choose."""
    return np.bitwise_xor.reduce(rows * (words[..., None] >> np.arange(64, dtype="u8") & 1), -1)
