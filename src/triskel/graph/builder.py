"""The builder: it folds constants, applies rules, and makes each distinct node once."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from triskel import dtypes
from triskel.dtypes import DType
from triskel.graph import build
from triskel.graph.node import Node, Origin, Placement
from triskel.graph.ops import OPS, SINKS, names, roles
from triskel.graph.patterns import Rules
from triskel.graph.rows import Kind

#: A public result is worked out now if it is this small, or at most twice its inputs.
_SMALL = 4096
#: Larger constants, such as a model's weights, are not searched for repeats.
_COMPARED = 2**20
#: Two of these are never the same node, however alike they look.
_UNIQUE = (SINKS | names(lambda row: row.kind is Kind.LOOP) | {"clock"}) - {"result"}
_UNIQUE |= names(lambda row: row.random and "draw" not in row.attrs)


class Builder:
    """Makes nodes on a placement and for a line, both of which its user moves along."""

    def __init__(self, *rules: Rules) -> None:
        self.placement, self.origin = Placement.host(""), Origin()
        #: Whether a rule has replaced any node.
        self.changed = False
        #: What rules have worked out about the nodes, under keys of their own.
        self.notes: dict[Hashable, Any] = {}
        self._rules = rules
        self._made: dict[Hashable, Node] = {}

    def at(self, node: Node) -> Self:
        """Go on with this node's placement and line."""
        self.placement, self.origin = node.placement, node.origin
        return self

    def make(self, op: str, *args: Node, **attrs: Any) -> Node:
        """A new node, exactly as described."""
        return build.make(op, args, self.placement, self.origin, **attrs)

    def constant(self, value: Any, dtype: DType | None = None) -> Node:
        """By default, floats are float64. The caller must not change the array afterwards."""
        if isinstance(value, str):
            return self.op("constant", value=value, dtype=dtypes.string)
        array = np.asarray(value)
        dtype = dtype or dtypes.from_numpy(float if array.dtype.kind == "f" else array.dtype)
        array = np.asarray(array, dtype.storage, order="C").view()
        array.flags.writeable = False
        return self.op("constant", value=array, dtype=dtype)

    def op(self, op: str, *given: Any, **attrs: Any) -> Node:
        """An op on nodes and NumPy values, in its simplest form."""
        args, attrs = self._typed(op, given), {**OPS[op].implied, **attrs}
        key = _key(op, args, self.placement, attrs)
        return self._made.get(key) or self._simplest(self.make(op, *args, **attrs), key)

    def add_node(self, node: Node) -> Node:
        """The simplest form of a node from elsewhere, given that its arguments have theirs."""
        key = _key(node.op, node.args, node.placement, node.attrs)
        return self._made.get(key) or self.at(node)._simplest(node, key)

    def cast(self, x: Any, dtype: DType) -> Node:
        if type(x) is not Node:
            return self.constant(x, dtype)
        return x if x.dtype == dtype else self.op("cast", x, dtype=dtype)

    def spread(self, x: Node, like: Node) -> Node:
        """`x`, broadcast to the shape of `like`."""
        if x.shape is not None and x.shape == like.shape:
            return x
        return self.op("broadcast_to", x, self.op("shape", like))

    def _typed(self, op: str, given: Sequence[Any]) -> tuple[Node, ...]:
        """The arguments as nodes. A plain value among the operands takes the others' type."""
        pairs = list(zip(given, roles(OPS[op], len(given)), strict=True))
        data = [x for x, role in pairs if role == "x"]
        dtype = self._common(op, data, given) if data else dtypes.unit
        return tuple(self.cast(x, dtype) if role == "x" else self._node(x) for x, role in pairs)

    def _node(self, x: Any) -> Node:
        return x if type(x) is Node else self.constant(x)

    def _common(self, op: str, data: list[Any], given: Sequence[Any]) -> DType:
        return self._node(next((x for x in data if type(x) is Node), data[0])).dtype

    def _folded(self, node: Node) -> Any:
        sizes = sum(arg.size for arg in node.args if arg.value is not None)
        return build.folded(node, max(_SMALL, 2 * sizes))

    def _simplest(self, node: Node, key: Hashable) -> Node:
        if node.op in _UNIQUE:
            return node
        result = None
        if node.public and node.op != "constant" and (value := self._folded(node)) is not None:
            result = self.constant(value, node.dtype)
        for rules in self._rules:
            if not result and (result := rules.apply(self, node)):
                self.changed = True
        return self._made.setdefault(key, result or node)


def _key(op: str, args: Any, placement: Placement, attrs: Mapping[str, Any]) -> Hashable:
    frozen = tuple(_frozen(attrs[name]) for name in sorted(attrs))
    return op, args, None if op == "constant" else placement, frozen


def _frozen(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        if value.size > _COMPARED:
            return object()
        return value.shape, hashlib.sha256(np.ascontiguousarray(value).reshape(-1).data).digest()
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return (slice, value.start, value.stop, value.step) if isinstance(value, slice) else value
