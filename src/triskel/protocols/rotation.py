"""Sharing a large job's traffic equally among the six links.

A protocol loads three links: left and right send to each other, and the dealer sends to right. But
any player can take any role, since each holds two of three shares. So a large array is cut into six
slices, one for each way to give out the roles. A slow network then has all its links at work.

Each slice runs the same protocol under masks of its own, so no party learns anything more. The
bytes are the same too. It may cost a round, as no player is free to deal ahead of time.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from triskel.plan.arrays import chain
from triskel.plan.steps import Shape, Step
from triskel.protocols.shares import Additive, Share, Trio

#: The elements from which a protocol of about 200 bits each gains more than that round costs, at
#: 20 ms and 100 Mbit/s. Six slices also take six times as long to plan.
LARGE = 1 << 17
_Form = TypeVar("_Form", Share, Additive)


def rotated(
    protocol: Callable[..., Sequence[_Form]], *operands: Share | Additive, least: int | None = None
) -> Sequence[_Form]:
    """`protocol(*operands)`, which must work element by element; in slices if that pays."""
    secrets = [x for x in operands if not _is_constant(x)]
    if not secrets or not all(_gains(x, secrets[0].shape, least or LARGE) for x in secrets):
        return protocol(*operands)
    shape, home = secrets[0].shape, secrets[0].trio
    script, hosts = home.script, (home.left, home.right, home.dealer)
    if script.slicing or any(x.shape != shape and math.prod(x.shape) > 1 for x in operands):
        return protocol(*operands)

    trios = [Trio(script, *roles) for roles in itertools.permutations(hosts)]
    pieces = zip(*(_slices(x, trios, math.prod(shape)) for x in operands), strict=True)
    script.slicing = True
    try:
        results = [protocol(*piece) for piece in pieces]
    finally:
        script.slicing = False
    return [_joined(slices, home, shape) for slices in zip(*results, strict=True)]


def _is_constant(x: Share | Additive) -> bool:
    return isinstance(x, Share) and x.c.left.op == "fill" and x.e.is_zero


def _gains(x: Share | Additive, shape: Shape, least: int) -> bool:
    """Protocols send less if the dealer's part is zero, or if an operand is yet to be broadcast."""
    dealers = x.e if isinstance(x, Share) else x.dealer
    return x.shape == shape and dealers.size >= least and not dealers.is_zero


def _slices(x: Any, trios: Sequence[Trio], size: int) -> list[Any]:
    # Whole planes, so that comparisons send no more padding.
    length = -(-size // (64 * len(trios))) * 64
    cuts = [(min(i * length, size), min((i + 1) * length, size)) for i in range(len(trios))]
    if _is_constant(x):
        number = x.c.left.detail
        return [
            Share.filled(trio, x.ring, (stop - start,), number)
            for trio, (start, stop) in zip(trios, cuts, strict=True)
        ]
    if isinstance(x, Share) and x.slices:
        return x.slices
    pieces: list[Any]
    if isinstance(x, Additive) and all(_has_pieces(y, cuts) for y in x.arrays()):
        pieces = [Additive.of(terms) for terms in zip(*(y.args for y in x.arrays()), strict=True)]
    else:
        flat = x.reshape((size,))
        pieces = [flat.rows(start, stop - start) for start, stop in cuts]
    slices = [piece.cast_as(trio) for piece, trio in zip(pieces, trios, strict=True)]
    if isinstance(x, Share):
        x.slices.extend(slices)
    return slices


def _has_pieces(x: Step, cuts: Sequence[tuple[int, int]]) -> bool:
    return x.op == "gather" and [y.shape for y in x.args] == [(b - a,) for a, b in cuts]


def _joined(slices: Sequence[Any], home: Trio, shape: Shape) -> Any:
    first, *others = (x.cast_as(home) for x in slices)
    whole = first.map(lambda *arrays: chain(arrays, shape), *others)
    if isinstance(whole, Share):
        whole.slices.extend(slices)
        # Whoever uses the whole may need any share. Sent later, it would cost a round.
        block, due = home.script.block, {x.dealt.halves.right: x.c.left for x in slices}
        block.notes |= {half: c for half, c in due.items() if half.block is block}
    return whole
