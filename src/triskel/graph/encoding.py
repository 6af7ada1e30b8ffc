"""A graph as bytes, and the digest by which it is approved.

Version 1 is a run of msgpack values: the text "triskel program", the version, and four arrays.

    placements  [kind, name, host, ...]
    nodes       [op, placement, arguments, name, attribute, name, attribute, ...]
    roots       node
    origins     [file, line], one for each node

In version 2, an origin within an ONNX model is [file, line, position, op, name]. A program that
has none is written as version 1.

A node's arguments are little-endian 32-bit positions of earlier nodes. An attribute that msgpack
lacks is an array that starts with a tag. The digest covers everything before the origins.

Approvals rest on digests, so a stored program keeps its digest for ever. New ops, dtypes and tags
need no new version, and nor does a new attribute that has an entry in its op's `implied`. An op
never changes its meaning, and `ancestors` never changes its order.
"""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

import msgpack
import numpy as np

from triskel import dtypes
from triskel.dtypes import DType, Fixed
from triskel.errors import FormatError, TriskelError
from triskel.graph import build
from triskel.graph.node import (
    MAX_NODES,
    MAX_RANK,
    Graph,
    LoopParts,
    ModelNode,
    Node,
    Origin,
    Placement,
)
from triskel.graph.ops import OPS, RESULTS, SOURCES, STAGING

VERSION = 2
MAX_BYTES = 1 << 28
#: The characters in the name of a host, an argument, an output, a column or a file.
MAX_NAME = 1024
#: The characters in any other string, such as a query.
MAX_TEXT = 1 << 22
MAX_COLUMNS = 1 << 16
MAX_PLACEMENTS = 4096
#: Arguments and loads.
MAX_INPUTS = 10_000
MAX_EDGES = 8 * MAX_NODES
#: The elements that may be read to work out shapes.
MAX_WORK = 1 << 30

_MAGIC = msgpack.packb("triskel program")
#: What a digest starts with, whatever `VERSION` becomes.
_DIGESTED = _MAGIC + msgpack.packb(1)
_STORED = {dtype.storage.name for dtype in dtypes.NAMED.values()}
_ARRAYS_IN_A_ROW = 4 * MAX_RANK


def dumps(graph: Graph) -> bytes:
    """The graph's bytes. They hold only the base names of its source files."""
    files = {file: _base_name(file) for file in {node.origin.file for node in graph.nodes}}
    origins = [(files[x.origin.file], x.origin.line, *(x.origin.node or ())) for x in graph.nodes]
    version = 2 if any(node.origin.node for node in graph.nodes) else 1
    data = b"".join([_MAGIC, msgpack.packb(version), *_canonical(graph), msgpack.packb(origins)])
    _check_length(data)
    return data


def digest(graph: Graph) -> str:
    """A hash of everything that the graph does, wherever its source lines are."""
    state = hashlib.sha256(_DIGESTED)
    for piece in _canonical(graph):
        state.update(piece)
    return state.hexdigest()


def loads(data: bytes) -> Graph:
    """The graph in `data`, which may come from anyone.

    Raises:
        FormatError: It is not a well-formed program within the limits.
    """
    _check_length(data)
    if data[: len(_MAGIC)] != _MAGIC:
        raise FormatError("This is not a Triskel program. Write one with `save_program`.")
    try:
        return _Reader(data).graph()
    except FormatError:
        raise
    except TriskelError as error:
        raise FormatError(f"The program is not valid: {error}") from None
    except (ValueError, TypeError, LookupError, OverflowError, msgpack.UnpackException):
        raise FormatError(
            "The program is damaged, cut short or from a newer release. "
            "Save it again, or upgrade Triskel."
        ) from None


def _check_length(data: bytes) -> None:
    if len(data) > MAX_BYTES:
        raise FormatError(
            f"The program is over the limit of {MAX_BYTES >> 20} MiB. "
            "Bring large arrays in with `load`, and not as constants."
        )


def _base_name(file: str) -> str:
    return PureWindowsPath(file).name.encode(errors="replace").decode()[:MAX_NAME]


def _canonical(graph: Graph) -> Iterator[bytes]:
    packer = msgpack.Packer(default=_tagged, strict_types=True)
    placements = {p: i for i, p in enumerate(dict.fromkeys(x.placement for x in graph.nodes))}
    position = {node: i for i, node in enumerate(graph.nodes)}
    yield packer.pack([[kind, name, *hosts] for kind, name, hosts in placements])
    yield packer.pack_array_header(len(graph.nodes))
    for node in graph.nodes:
        args = np.array([position[arg] for arg in node.args], "<u4").tobytes()
        implied = OPS[node.op].implied
        attrs = [
            item
            for name, value in sorted(node.attrs.items())
            if name not in implied or value != implied[name]
            for item in (name, value)
        ]
        try:
            yield packer.pack([node.op, placements[node.placement], args, *attrs])
        except (ValueError, OverflowError, TypeError):
            raise FormatError(
                f"{node.origin}: This `{node.op}` cannot be stored. "
                "Its numbers must fit 64 bits, and its text must be valid Unicode."
            ) from None
    yield packer.pack([position[root] for root in graph.roots])


def _tagged(value: object) -> object:
    match value:
        case tuple():
            return ["tuple", *value]
        case slice():
            return ["slice", value.start, value.stop, value.step]
        case Fixed():
            return ["fixed", value.ring, value.whole, value.frac, value.rounding, value.checked]
        case DType():
            return ["dtype", value.name]
        case np.ndarray():
            little = value.astype(value.dtype.newbyteorder("<"), copy=False)
            return ["array", value.dtype.name, little.tobytes(), *value.shape]
        case np.integer():
            return int(value)
        case str():
            return str(value)
    if value is ...:
        return ["..."]
    raise TypeError


def _untagged(value: Any) -> Any:
    match value:
        case None | int() | str():
            return value
        case ["tuple", *items]:
            return tuple(map(_untagged, items))
        case ["slice", int() | None as start, int() | None as stop, int() | None as step]:
            return slice(start, stop, step)
        case ["..."]:
            return ...
        case ["dtype", str(name)] if name != "unit":
            return dtypes.NAMED[name]
        case ["fixed", int(ring), int(whole), int(frac), str(rounding), True]:
            dtype = dtypes.fixed(whole, frac, rounding=rounding)
            # The type of a widened sum may leave its ring no room for a product. A calibrated one
            # may have a ring of any width that fits a word, and that has room for a table's index.
            calibrated = whole + frac + 7 <= ring < dtypes.RINGS[1]
            if (ring in dtypes.RINGS or calibrated) and ring >= whole + frac + 3:
                return replace(dtype, ring=ring)
        case ["fixed", int(ring), int(whole), int(frac), str(rounding), False]:
            known = ring in dtypes.RINGS and rounding in dtypes.ROUNDINGS
            if known and 0 <= frac < ring and 0 <= whole <= MAX_NAME:
                return Fixed(ring, whole, frac, rounding, False)
        case ["array", str(name), bytes(raw), *shape] if name in _STORED:
            return _array(np.dtype(name), raw, shape)
    raise ValueError


def _array(dtype: np.dtype[Any], raw: bytes, shape: list[Any]) -> np.ndarray:
    if len(shape) > MAX_RANK or not all(type(n) is int and n >= 0 for n in shape):
        raise ValueError
    if dtype.kind == "b" and np.frombuffer(raw, np.uint8).max(initial=0) > 1:
        raise ValueError
    return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)


def _within(count: int, limit: int, what: str) -> int:
    if count > limit:
        raise FormatError(f"The program is over the limit of {limit:,} {what}.")
    return count


def _name(text: Any) -> str:
    if type(text) is not str:
        raise TypeError
    _within(len(text), MAX_NAME, "characters in a name")
    return text


def _attribute(name: str, stored: Any) -> Any:
    """`build.make` checks an attribute's type, but not what a tuple holds."""
    match name, stored:
        case "bounds", ["tuple", float(low), float(high)]:
            return low, high
    value = _untagged(stored)
    if isinstance(value, str) and name in ("name", "label"):
        _name(value)
    elif isinstance(value, str):
        _within(len(value), MAX_TEXT, "characters in a string")
    elif isinstance(value, tuple) and name == "columns":
        return tuple(map(_name, value))
    elif isinstance(value, tuple):
        _within(len(value), 2 * MAX_RANK, "entries in an index or a shape")
        others = {"key": (slice, type(None), type(...)), "bits": (type(None),)}
        kinds = (int, *others.get(name, ()))
        if not all(type(item) in kinds for item in value):
            raise TypeError
    return value


def _placement(row: Any) -> Placement:
    match row:
        case ["host", name, host] if name == host:
            return Placement.host(_name(name))
        case ["replicated" | "mirrored" as kind, name, *hosts] if len(hosts) == 3:
            return Placement(kind, _name(name), tuple(map(_name, hosts)))
    raise ValueError


def _origin(row: Any) -> Origin:
    match row:
        case [file, int(line)] if line >= 0:
            return Origin(_name(file), line)
        case [file, int(line), int(number), op, name] if line >= 0 and number >= 0:
            return Origin(_name(file), line).at(ModelNode(number, _name(op), _name(name)))
    raise ValueError


def _work(op: str, args: list[Node]) -> int:
    """A bound on the elements that `build.make` reads."""
    if op == "select" and len(args) == 2:
        return math.prod(args[1].shape or ())
    if OPS[op].moves and OPS[op].arity:
        # Their shapes come from arrays of empty elements, which NumPy still steps through.
        return sum(math.prod(arg.shape or ()) for arg in args) >> 7
    known = [arg for arg in args if isinstance(arg.value, np.ndarray)]
    if len(known) == len(args):
        return sum(arg.size for arg in known) * (MAX_RANK if op == "matmul" else 1)
    return sum(arg.size for arg in known if arg.dtype.is_integer)


class _Reader:
    """Reads one row at a time, so that no short input unpacks into much memory."""

    def __init__(self, data: bytes) -> None:
        self._length = len(data)
        self._arrays = self._edges = self._work = 0
        self._unpacker = msgpack.Unpacker(
            list_hook=self._count,
            object_hook=self._count,
            max_buffer_size=MAX_BYTES,
            max_str_len=4 * MAX_TEXT,
            max_array_len=MAX_COLUMNS + 1,
            max_map_len=0,
            max_ext_len=0,
        )
        self._unpacker.feed(memoryview(data)[len(_MAGIC) :])

    def graph(self) -> Graph:
        version = self._row()
        if type(version) is not int or version < 1:
            raise ValueError
        if version > VERSION:
            raise FormatError(
                f"The program has format version {version}, and this release reads up to "
                f"{VERSION}. Upgrade Triskel."
            )
        placements = self._rows(MAX_PLACEMENTS, "placements", _placement)
        rows = self._rows(MAX_NODES, "ops", self._node)
        _within(sum(row[0] in SOURCES for row in rows), MAX_INPUTS, "inputs")
        roots = self._rows(MAX_NODES, "outputs", _position)
        origins = self._rows(MAX_NODES, "ops", _origin)
        if self._unpacker.tell() + len(_MAGIC) != self._length:
            raise ValueError
        nodes: list[Node] = []
        for (op, place, positions, attrs), origin in zip(rows, origins, strict=True):
            args = [nodes[i] for i in np.frombuffer(positions, "<u4").tolist()]
            self._work += _work(op, args)
            _within(self._work, MAX_WORK, "elements that decide its shapes")
            nodes.append(build.make(op, args, placements[place], origin, **attrs))
        graph = Graph(nodes[i] for i in roots)
        _check_structure(graph)
        return graph

    def _count(self, container: Any) -> Any:
        self._arrays += 1
        _within(self._arrays, _ARRAYS_IN_A_ROW, "nested lists in one op")
        return container

    def _row(self) -> Any:
        self._arrays = 0
        return self._unpacker.unpack()

    def _rows(self, limit: int, what: str, read: Callable[[Any], Any]) -> list[Any]:
        count = _within(self._unpacker.read_array_header(), limit, what)
        return [read(self._row()) for _ in range(count)]

    def _node(self, row: Any) -> tuple[str, int, bytes, dict[str, Any]]:
        match row:
            case [str(op), place, bytes(positions), *flat]:
                if op not in OPS or op in STAGING:
                    raise _unknown(f"the op {op[:40]!r}")
                known = [*OPS[op].attrs, *["into"] * OPS[op].retypes]
                if new := [name for name in map(_name, flat[::2]) if name not in known]:
                    raise _unknown(f"`{op}` with the attribute {new[0][:40]!r}")
                self._edges = _within(self._edges + len(positions) // 4, MAX_EDGES, "operands")
                pairs = zip(flat[::2], flat[1::2], strict=True)
                attrs = {name: _attribute(name, value) for name, value in pairs}
                return op, _position(place), positions, attrs
        raise ValueError


def _unknown(what: str) -> FormatError:
    return FormatError(
        f"The program uses {what}, which this release does not run. "
        "Use one release of Triskel everywhere."
    )


def _position(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError
    return value


def _check_structure(graph: Graph) -> None:
    if not graph.roots or any(root.op not in RESULTS for root in graph.roots):
        raise FormatError("The program is not valid: it must end in outputs and saves.")
    for node in graph.nodes:
        if node.op != "counter":
            continue
        owned = {user for user in graph.users[node] if user.args[0] is node}
        loops = [user for user in owned if user.op == "loop"]
        carries = {user for user in owned if user.op == "carry"}
        if len(loops) != 1 or carries != set(
            LoopParts.of(loops[0].args, loops[0].attrs["carries"]).carries
        ):
            raise FormatError(
                "The program is not valid: each counter needs one loop that lists all its carries."
            )
