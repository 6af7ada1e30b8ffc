"""The parties' set-up messages, as plain data. What a peer sends is checked by its reader."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, TypeVar

import msgpack

from triskel.compiler.sharding import Shards
from triskel.errors import PeerError
from triskel.graph.node import Shape
from triskel.machine.exchange import Notice

Key = TypeVar("Key")


def swap(told: Mapping[str, Any]) -> Generator[Notice, Any, dict[str, Any]]:
    """Tell each of some peers something, and return what each told us."""
    sends = {peer: msgpack.packb(message) for peer, message in told.items()}
    answers = yield Notice(sends, tuple(told))
    heard = {}
    for peer in told:
        try:
            heard[peer] = msgpack.unpackb(answers[peer])
        except (ValueError, msgpack.UnpackException):
            raise malformed(peer) from None
    return heard


def swap_shapes(
    peers: tuple[str, ...], tellers: Mapping[Key, str], mine: Mapping[Key, Shape]
) -> Generator[Notice, Any, dict[Key, Shape]]:
    """Return the shape of each array in `tellers`, which maps it to the host that knows it."""
    shapes = dict(mine)
    for peer, told in (yield from swap(dict.fromkeys(peers, tuple(mine.values())))).items():
        theirs = [key for key, teller in tellers.items() if teller == peer]
        if not isinstance(told, list) or len(told) != len(theirs):
            raise malformed(peer)
        shapes |= {key: _shape(x, peer) for key, x in zip(theirs, told, strict=True)}
    return {key: shapes[key] for key in tellers}


def pass_down(
    name: str,
    shards: Shards,
    parties: Sequence[str],
    keys: Sequence[Key],
    shapes: dict[Key, Shape],
) -> Generator[Notice, Any, dict[Key, Shape]]:
    """Return the shapes that a worker has of some of these keys, to it and to its shards."""
    if not shards:
        return shapes
    told = [(i, shapes[key]) for i, key in enumerate(keys) if key in shapes]
    heard = yield from swap(dict.fromkeys(shards.kin(name, parties), told))
    if name in parties:
        return shapes
    return {keys[i]: tuple(shape) for told in heard.values() for i, shape in told}


def _shape(message: Any, peer: str) -> Shape:
    if not isinstance(message, list) or not all(type(length) is int for length in message):
        raise malformed(peer)
    return tuple(message)


def malformed(peer: str) -> PeerError:
    return PeerError(f"{peer!r} sent a malformed set-up message.")
