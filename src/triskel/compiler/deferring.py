"""Which products may wait for their truncation, so that a whole sum of them needs only one."""

from triskel.graph.node import Graph, Node
from triskel.graph.ops import ADDITIVE, OPS, PRODUCTS, SCALINGS, VIEWS

_LOOKAHEAD = 4
#: Up to so many elements, a round takes longer than about 35 more bits for each.
_FEW = 1 << 16
_LINEAR = ADDITIVE | VIEWS | {"sum", "total", "reshape"}
#: Elementwise ops that start from all the bits of their operands.
_WHOLE = SCALINGS | {"cast", "where"}


def spreads(node: Node, user: Node) -> bool:
    """Whether the user is known to have more elements."""
    node = user.args[user.args.index(node)]  # All of it, if this is one shard's portion.
    return node.shape is not None and user.shape is not None and user.size > node.size


def terms_of(total: Node) -> list[Node]:
    """The values whose sums over the turns of their loops make a `total`."""
    return [x.args[0].args[1 + x.attrs["index"]] for x in total.args]


def total_of(graph: Graph, node: Node) -> Node | None:
    """The `total` of which the node is a term, if that is all its use."""
    loop, *others = graph.users[node]
    if others or loop.op != "loop":
        return None
    users = (user for stack in graph.users[loop] for user in graph.users[stack])
    return next((x for x in users if x.op == "total" and node in terms_of(x)), None)


def defers(graph: Graph, node: Node) -> bool:
    """Whether the node's only user can take it untruncated."""
    if total_of(graph, node):
        return True
    user, *others = graph.users[node]
    if others or not user.secret or user.home is not node.home or spreads(node, user):
        return False
    if user.op in SCALINGS:
        return any(arg.public for arg in user.args[user.op == "div" :])
    return user.op in _LINEAR


def may_gain(graph: Graph, node: Node) -> bool:
    """Whether the node leads, untruncated, to a public factor or a sum with another product."""
    for _ in range(_LOOKAHEAD):
        if not defers(graph, node):
            return False
        (user,) = graph.users[node]
        if user.op in SCALINGS or any(x.op in PRODUCTS for x in user.args):
            return True
        node = user
    return False


def hurries(graph: Graph, node: Node, depth: int = _LOOKAHEAD) -> bool:
    """Whether a truncation should send more to give its low bits a round sooner.

    Comparisons and look-ups start from those bits alone, also after a sum.
    """
    for user in graph.users[node] if depth and node.size <= _FEW else ():
        if user.op in ADDITIVE or user.op == "reshape":
            if hurries(graph, user, depth - 1):
                return True
        elif user.secret and OPS[user.op].elementwise and user.op not in _WHOLE:
            return True
    return False
