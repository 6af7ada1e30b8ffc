"""Local rules that give a node a cheaper form with the same value. Every worker applies them."""

import numpy as np

from triskel.dtypes import Fixed
from triskel.graph import build
from triskel.graph.builder import Builder
from triskel.graph.node import Graph, Node
from triskel.graph.ops import SCALINGS, names
from triskel.graph.patterns import Rules, constant_factor, equals

# A rule would lose the type that `into` gives to a result.
SIMPLER = Rules(lambda node: "into" not in node.attrs)
_rule = SIMPLER.rule
_BIT = ("cast", (lambda x: x.dtype.is_boolean, "bit"))


def _alone(x: Node, node: Node, *others: Node) -> Node | None:
    """`x`, if broadcasting it against the others leaves its shape as it is."""
    same = x.shape is not None and x.shape == node.shape
    return x if same or all(other.shape == () for other in others) else None


@_rule(names(lambda row: row.elementwise))
def late_broadcast(b: Builder, node: Node) -> Node | None:
    """Leave the broadcasting of a public operand to the op, so that constants stay in sight."""
    args = [x.args[0] if x.op == "broadcast_to" and x.public else x for x in node.args]
    if tuple(args) == node.args or node.shape is None:
        return None
    if not node.public and np.broadcast_shapes(*(x.dims for x in args)) != node.shape:
        return None
    return b.spread(b.op(node.op, *args, **node.attrs), node)


@_rule("identity", "x")
def already_here(_: Builder, node: Node, x: Node) -> Node | None:
    return x if x.public or x.placement == node.placement else None


@_rule("cast", "x")
def same_type(_: Builder, node: Node, x: Node) -> Node | None:
    return x if x.dtype == node.dtype else None


@_rule(("reshape", "broadcast_to", "squeeze", "atleast_2d", "concatenate"), "x")
def same_shape(_: Builder, node: Node, x: Node) -> Node | None:
    joins = node.op == "concatenate" and len(node.args) > 1
    return x if x.shape is not None and x.shape == node.shape and not joins else None


@_rule("reshape", ("reshape", "x"), "lengths")
def reshaped_twice(b: Builder, node: Node, x: Node, lengths: Node) -> Node | None:
    return None if node.args[0].shape is None else b.op("reshape", x, lengths)


@_rule("transpose", (lambda x: x.shape is not None, "x"))
def not_transposed(_: Builder, node: Node, x: Node) -> Node | None:
    axes = node.attrs["axes"]
    if len(x.dims) < 2 or axes == tuple(range(len(x.dims))):
        return x
    return x.args[0] if x.op == "transpose" and axes is x.attrs["axes"] is None else None


@_rule("sub", (lambda x: equals(x, 1), "one"), _BIT)
def one_minus_a_bit(b: Builder, node: Node, one: Node, bit: Node) -> Node | None:
    return _alone(bit, node, one) and b.op("cast", b.op("not", bit), dtype=node.dtype)


@_rule(("add", "sub"), "x", (lambda x: equals(x, 0), "other"))
@_rule(SCALINGS, "x", (lambda x: equals(x, 1), "other"))
@_rule("and", "x", (lambda x: x.dtype.is_boolean and equals(x, True), "other"))
@_rule("or", "x", (lambda x: x.dtype.is_boolean and equals(x, False), "other"))
def neutral(_: Builder, node: Node, x: Node, other: Node) -> Node | None:
    """Floats keep their zeros' signs and their NaNs."""
    return None if node.dtype.is_float else _alone(x, node, other)


@_rule("mul", _BIT, "x")
def times_a_bit(b: Builder, node: Node, bit: Node, x: Node) -> Node | None:
    plain = x.value is None if node.public else node.dtype.is_float
    return None if plain else b.op("where", bit, x, 0)


@_rule("where", ("not", "bit"), "yes", "no")
def opposite_choice(b: Builder, _: Node, bit: Node, yes: Node, no: Node) -> Node:
    return b.op("where", bit, no, yes)


@_rule("where", "bit", "yes", "no")
def no_choice(_: Builder, node: Node, bit: Node, yes: Node, no: Node) -> Node | None:
    for x, other, choice in ((yes, no, True), (no, yes, False)):
        if (equals(bit, choice) or x is other) and _alone(x, node, bit, other):
            return x
    return None


@_rule("where", "bit", (lambda x: x.dtype.is_boolean, "yes"), "no")
def choice_of_truths(b: Builder, _: Node, bit: Node, yes: Node, no: Node) -> Node | None:
    for fixed, x, flipped in ((yes, no, False), (no, yes, True)):
        for truth, op in ((True, "or"), (False, "and")):
            if fixed.shape == () and equals(fixed, truth):
                return b.op(op, b.op("not", bit) if truth == flipped else bit, x)
    return None


@_rule("not", ("not", "x"))
@_rule("negative", ("negative", "x"))
def undone(_: Builder, __: Node, x: Node) -> Node:
    return x


def simplify(graph: Graph) -> Graph:
    """Apply every rule once, to each node after its arguments."""
    b = Builder(SIMPLER)

    def rule(old: Node, args: list[Node]) -> Node:
        node = b.add_node(build.remake(old, args))
        alone = old.op in SCALINGS and all(
            arg.public or len(graph.users[arg]) == 1 for arg in old.args
        )
        return _one_scaling(b.at(node), node) if alone else node

    return build.rewrite(graph, rule)


def _one_scaling(b: Builder, node: Node) -> Node:
    """(x * a) * c as x * (a * c), unless the type promises each rounding."""
    if not (outer := constant_factor(node)) or not (inner := constant_factor(outer[0])):
        return node
    if "into" in node.attrs or "into" in outer[0].attrs:
        return node
    (x, a), c = inner, outer[1]
    assert isinstance(node.dtype, Fixed)
    if node.dtype.exact or not (a.ndim == 0 or c.ndim == 0 or a.shape == c.shape):
        return node
    with np.errstate(all="ignore"):
        factor = a * c
    return b.op("mul", x, factor) if np.isfinite(factor).all() else node
