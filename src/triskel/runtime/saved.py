"""Secrets that stay with their players between runs.

Each player keeps `<key>.<host>.share`: a msgpack map with the format's version, the save in force,
and one that is staged. A save is staged during its run and comes into force once every host has
succeeded. So if a player stops between the two, the others' files show which save to use.
"""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import msgpack
import numpy as np

from triskel.compiler.plaintext import decode
from triskel.errors import MissingKeyError, RefusedError, StorageError, TriskelError
from triskel.graph.node import Graph, Node, Shape, ancestors
from triskel.kernels.words import DTYPES, summed
from triskel.protocols.script import Ring
from triskel.runtime import notices
from triskel.runtime.storage import Storage

VERSION = 1
_FORMAT = "triskel shares"


class SharesError(StorageError):
    """Saved shares cannot be used. The message holds nothing private."""

    public = True


class Save(NamedTuple):
    """One player's part of one save. A name's certificate is "" on a local run."""

    id: bytes
    #: Each player's certificate by name, in the order left, right, dealer.
    players: dict[str, str]
    role: int
    #: The same for the hosts whose data the secret depends on.
    owners: dict[str, str]
    #: The kind, the ring, and the integer and fraction bits.
    dtype: list[Any]
    shape: list[int]
    #: The player's two arrays of little-endian words.
    words: list[bytes]

    def checksum(self) -> bytes:
        """Shares look like noise, so nothing else would show that a byte of one had changed."""
        return hashlib.sha256(msgpack.packb(self)).digest()


def _file(key: str, host: str) -> str:
    return f"{key}.{host}.share"


def _type(node: Node) -> list[Any]:
    dtype = node.dtype
    return [dtype.kind, dtype.ring, dtype.integral_precision, dtype.fractional_precision]


def _read(storage: Storage, key: str, host: str) -> list[Save | None]:
    """The save in force and the staged one."""
    name = _file(key, host)
    try:
        data = storage.load_bytes(name)
    except MissingKeyError:
        return [None, None]
    try:
        match msgpack.unpackb(data):
            case {"format": "triskel shares", "version": int(version)} if version > VERSION:
                raise SharesError(f"{name!r} is from a newer release. Upgrade Triskel on {host!r}.")
            case {"format": "triskel shares", "version": 1, "saves": [current, staged]}:
                return [None if save is None else _parse(save) for save in (current, staged)]
    except TriskelError:
        raise
    except (ValueError, TypeError, KeyError, msgpack.UnpackException):
        pass
    raise SharesError(f"{name!r} on {host!r} is damaged. Restore it from a backup, or remove it.")


def _parse(fields: dict[str, Any]) -> Save:
    save = Save(*(fields[name] for name in Save._fields))
    if fields["sha256"] != save.checksum():
        raise ValueError
    size = math.prod(save.shape) * Ring(save.dtype[1]).word // 8 if len(save.dtype) == 4 else -1
    if list(map(type, save)) != [bytes, dict, int, dict, list, list, list]:
        raise ValueError
    if [type(x) is bytes and len(x) for x in save.words] != [size, size]:
        raise ValueError
    return save


def _write(storage: Storage, key: str, host: str, *saves: Save | None) -> None:
    stored = [save and {**save._asdict(), "sha256": save.checksum()} for save in saves]
    data = msgpack.packb({"format": _FORMAT, "version": VERSION, "saves": stored})
    storage.save_bytes(_file(key, host), data)


def _choose(ids: list[list[bytes | None]]) -> bytes | None:
    """The save that some player has in force and all have, given each one's two ids."""
    usable = [current for current, _ in ids if current and all(current in pair for pair in ids)]
    # If two qualify, the newer is the one that some player still has staged.
    return max(usable, key=lambda id: any(id == staged for _, staged in ids), default=None)


def _arrays(save: Save) -> tuple[np.ndarray, ...]:
    dtype = DTYPES[Ring(save.dtype[1]).word]
    return tuple(np.frombuffer(words, dtype).reshape(save.shape) for words in save.words)


def _unusable(node: Node, ids: list[list[bytes | None]]) -> SharesError:
    key, players = node.args[0].value, node.placement.hosts
    if lacking := [repr(host) for host, pair in zip(players, ids, strict=True) if not any(pair)]:
        return SharesError(
            f"{node.origin}: No shares are saved under {key!r} on {', '.join(lacking)}. "
            "Save them first, or restore the missing files."
        )
    return SharesError(
        f"{node.origin}: The players' shares of {key!r} are not all from one finished save. "
        "Restore the files of one save on all three, or save again."
    )


def reconstruct(storages: Mapping[str, Storage], node: Node) -> np.ndarray:
    """The value of a replicated `load`, for a process that has all the players' storage."""
    files = [_read(storages[host], node.args[0].value, host) for host in node.placement.hosts]
    ids = [[save and save.id for save in saves] for saves in files]
    if (chosen := _choose(ids)) is None:
        raise _unusable(node, ids)
    left, right, _ = (next(s for s in saves if s and s.id == chosen) for saves in files)
    _check_type(node, left)
    with np.errstate(over="ignore"):
        total = summed(lambda a, c, b: a + b + c, *_arrays(left), _arrays(right)[0])
    return decode(np.asarray(total), node.dtype)


def _check_type(node: Node, save: Save) -> None:
    where = f"{node.origin}: The shares of {node.args[0].value!r}"
    if save.dtype != _type(node):
        kind, ring, whole, frac = save.dtype
        held = f"fixed({whole}, {frac}, ring={ring})" if kind == "fixed" else f"{kind}{ring}"
        raise SharesError(f"{where} hold {held!r}. Load them with that type, and `cast` them.")
    if node.shape not in (None, tuple(save.shape)):
        raise SharesError(f"{where} have the shape {tuple(save.shape)}. Change `shape=`.")


class SavedShares:
    """One host's side of the replicated loads and saves of one run."""

    def __init__(
        self, name: str, graph: Graph, storage: Storage, identities: Mapping[str, str]
    ) -> None:
        self._name, self._storage = name, storage
        self._identities = {host: identities.get(host, "") for host in graph.hosts}
        self._nodes = [x for x in graph.nodes if x.op in ("load", "save") and x.secret]
        #: By key: the save in force, and the id and owners of the one that this run makes.
        self._current: dict[str, Save | None] = {}
        self._new: dict[str, tuple[bytes, dict[str, str]]] = {}
        self._staged: dict[str, Save] = {}

    def agree(self, peers: tuple[str, ...]) -> Generator[Any, Any, tuple[tuple[Node, Shape], ...]]:
        """Settle with all hosts which saves are in force. Returns the shapes that loads lacked."""
        if not self._nodes:
            return ()
        files = {
            node: _read(self._storage, _key(node), self._name)
            for node in self._nodes
            if self._name in node.placement.hosts
        }
        mine = [
            [secrets.token_bytes(16), [save and [save.id, save.shape] for save in files.get(x, [])]]
            for x in self._nodes
        ]
        heard = {self._name: mine, **(yield from notices.swap(dict.fromkeys(peers, mine)))}
        shapes = []
        for position, node in enumerate(self._nodes):
            told = [_summary(heard[host], position, host) for host in node.placement.hosts]
            ids = [list(pair) for _, pair, _ in told]
            chosen = _choose(ids)
            own = next((s for s in files.get(node, []) if s and s.id == chosen), None)
            if node in files:
                self._current[_key(node)] = own or files[node][0]
            if node.op == "save":
                if _key(node) in self._new:
                    raise SharesError(f"{node.origin}: {_key(node)!r} is saved twice. Rename one.")
                self._new[_key(node)] = told[0][0], self._owners(node)
            elif chosen is None:
                raise _unusable(node, ids)
            else:
                if own:
                    self._check(node, own)
                if node.shape is None:
                    shapes.append((node, told[0][2][chosen]))
        return tuple(shapes)

    def load(self, node: Node) -> tuple[np.ndarray, ...]:
        save = self._current[_key(node)]
        assert save is not None
        return _arrays(save)

    def stage(self, node: Node, pair: tuple[np.ndarray, ...]) -> None:
        key, value, players = _key(node), node.args[1], self._players(node)
        (id, owners), role = self._new[key], node.placement.hosts.index(self._name)
        words = [array.tobytes() for array in pair]
        save = self._staged[key] = Save(
            id, players, role, owners, _type(value), [*value.dims], words
        )
        _write(self._storage, key, self._name, self._current[key], save)

    def commit(self) -> None:
        for key, save in self._staged.items():
            _write(self._storage, key, self._name, save, None)

    def _players(self, node: Node) -> dict[str, str]:
        return {host: self._identities[host] for host in node.placement.hosts}

    def _owners(self, node: Node) -> dict[str, str]:
        owners: dict[str, str] = {}
        for source in ancestors([node]):
            if source.op == "load" and source.secret:
                # Only a load's own players know its owners, so any other counts every host.
                plays = self._name in source.placement.hosts
                save = self._current[_key(source)] if plays else None
                owners |= save.owners if save else self._identities
            elif source.op in ("load", "argument"):
                owners[source.placement.name] = self._identities[source.placement.name]
        return dict(sorted(owners.items()))

    def _check(self, node: Node, save: Save) -> None:
        _check_type(node, save)
        where = f"{node.origin}: The shares of {_key(node)!r}"
        role = node.placement.hosts.index(self._name)
        if list(save.players.items()) != list(self._players(node).items()) or save.role != role:
            raise RefusedError(
                f"{where} were saved by the players {list(save.players)}. Load them on a "
                "placement of those players, in that order and with the same certificates."
            )
        if absent := [x for x, known in save.owners.items() if self._identities.get(x) != known]:
            raise RefusedError(
                f"{where} depend on the data of {absent}, who must approve their use. "
                "Give each a part in the program, such as an output, with the same certificate."
            )


def _key(node: Node) -> str:
    return str(node.args[0].value)


def _summary(told: Any, position: int, host: str) -> tuple[bytes, list[Any], dict[bytes, Shape]]:
    """A player's fresh id, the ids of its two saves, and their shapes."""
    match told[position] if isinstance(told, list) and position < len(told) else None:
        case [bytes(fresh), [None | [bytes(), _], None | [bytes(), _]] as saves]:
            shapes = {save[0]: notices.shape(save[1], host) for save in saves if save}
            return fresh, [save and save[0] for save in saves], shapes
    raise notices.malformed(host)
