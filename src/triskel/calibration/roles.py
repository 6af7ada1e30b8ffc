"""What calibration may do with each node of a program."""

from enum import Enum

from triskel.compiler.passes import prepare
from triskel.dtypes import Fixed
from triskel.graph import build, dataflow, intervals, shapes
from triskel.graph.builder import Builder
from triskel.graph.epsilon import meant
from triskel.graph.node import Graph, Node
from triskel.graph.ops import COMPARISONS, OPS, PRODUCTS, operands
from triskel.graph.patterns import constant_factor, scalar
from triskel.rewrite.needs import is_real


class Role(Enum):
    ENTRY = "A host shares it, and may round it to any type first."
    WHOLE = "It is an integer or a bit that is cast to a fixed-point type."
    PINNED = "It keeps its type: it is loaded, or moved from a load, or is rounded on purpose."
    EXACT = "It adds, moves or picks, so it has its operands' fraction bits and rounds nothing."
    PRODUCT = "It multiplies, and rounds to a type of its own."
    FUNCTION = "It is any other op that rounds."


def is_number(node: Node) -> bool:
    """Whether it is a secret whose type calibration decides."""
    return node.secret and is_real(node)


def fixed_type(node: Node) -> Fixed:
    assert isinstance(node.dtype, Fixed)
    return node.dtype


def spelled_out(graph: Graph) -> Graph:
    """A prepared graph in which means, variances and constant divisors are sums and products.

    Each of those parts can then have its own type. An epsilon that was raised to a unit of the old
    type gets its own value back.
    """
    b = Builder()

    def mean(x: Node, axis: object, count: float) -> Node:
        axes = [i for i, n in enumerate(shapes.reduced(x, axis, True)) if n != x.dims[i]]
        return b.op("mul", b.op("sum", x, axis=tuple(axes), keepdims=True), 1 / count)

    def rule(old: Node, args: list[Node]) -> Node:
        node = b.at(old).add_node(build.remake(old, args))
        if isinstance(node.dtype, Fixed) and (number := scalar(node)):
            epsilon = meant(number, 2.0**-node.dtype.frac)
            return b.constant(node.value * 0 + epsilon, node.dtype) if epsilon else node
        if not is_number(node):
            return node
        if node.op == "div" and (scaling := constant_factor(node)) and node.args[1].value.all():
            return b.op("mul", *scaling)
        if node.op not in ("mean", "var", "std") or node.args[0].shape is None:
            return node
        (x,), axis, count = node.args, node.attrs["axis"], intervals.terms(node)
        if count <= max(node.attrs.get("ddof", 0), 0):
            return node
        result = mean(x, axis, count)
        if node.op != "mean":
            deviation = b.op("sub", x, result)
            result = mean(b.op("mul", deviation, deviation), axis, count - node.attrs["ddof"])
        result = b.op("sqrt", result) if node.op == "std" else result
        return b.op("reshape", result, b.constant(node.dims, b.constant(0).dtype))

    return prepare(build.rewrite(prepare(graph), rule))


class Roles(dict[Node, Role]):
    """The role of each secret fixed-point node of a graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        numbers = list(filter(is_number, graph.nodes))
        given = (x for x in numbers if not any(arg.secret for arg in x.args))
        self._coarsest = min(filter(None, (fixed_type(x).frac for x in given)), default=1)
        for node in numbers:
            self[node] = self._role(node)
        noisy = dataflow.forward(graph, lambda x, given: OPS[x.op].random or any(given))
        #: The nodes that keep all their fraction bits. Some lead to a whole number, which a
        #: rounding error could change by 1. The rest are noise, or lead to a value that has some:
        #: rounding could drop noise that is under the tolerance, or undo the clipping before it.
        self.delicate = dataflow.reaching(
            graph,
            (x for x in graph.nodes if self._makes_whole(x) or (noisy[x] and x in self)),
            lambda x: x in self or self._makes_whole(x),
        )
        # Data that is compared as it came must still equal what it equalled before.
        compared = [x for node in graph.nodes for x in _compared(node)]
        near = dataflow.reaching(graph, compared, self._is_exact)
        #: The entries that their hosts round as they did, with the public numbers that they meet
        #: and the products that pick from them.
        self.faithful = {x for x in near | self.delicate if x.public or self.get(x) is Role.ENTRY}
        self.faithful |= {x for x in near if self.get(x) is Role.PRODUCT and self._is_exact(x)}
        saved = [x.args[-1] for x in graph.roots if x.op == "save" and x.secret]
        #: The sums that are saved. They may grow from run to run, so they keep their integer bits.
        self.lasting = dataflow.reaching(graph, saved, lambda x: self.get(x) is Role.EXACT)

    def _role(self, node: Node) -> Role:
        row, taken = OPS[node.op], operands(node)
        if node.op == "identity" and not node.args[0].secret:
            return Role.ENTRY
        if node.op == "cast":
            if not node.args[0].dtype.is_fixedpoint:
                return Role.WHOLE
            return Role.EXACT if is_real(node.args[0]) and not self.rounds(node) else Role.PINNED
        if node.op in ("carry", "result"):
            return Role.EXACT
        if not any(map(is_number, taken)) and not (row.moves or node.op == "where"):
            return Role.PINNED
        if (row.moves or node.op == "where") and Role.PINNED in map(self.get, taken):
            return Role.PINNED
        if not row.rounds:
            return Role.EXACT
        return Role.PRODUCT if node.op in PRODUCTS else Role.FUNCTION

    def rounds(self, node: Node) -> bool:
        """Whether it casts to a type that is coarser than any input's, and so is meant to round."""
        if node.op != "cast" or not (is_real(node) and node.args[0].dtype.is_fixedpoint):
            return False
        return fixed_type(node).frac < min(self._coarsest, fixed_type(node.args[0]).frac)

    def encoder(self, entry: Node) -> list[Node]:
        """The host's nodes from the cast that made a shared number to the last move.

        It is empty unless that cast may round to another type. One that the host goes on to use may
        not: the host may work out what the rounding lost, and share that too.
        """
        chain = [entry.args[0]]
        while OPS[(node := chain[0]).op].moves and len(operands(node)) == 1:
            chain.insert(0, node.args[0])
        free = node.op == "cast" and not node.args[0].dtype.is_fixedpoint
        return chain if free and self._is_only_shared(node) else []

    def _is_only_shared(self, node: Node) -> bool:
        return all(
            x.secret or x.op == "shape" or (OPS[x.op].moves and self._is_only_shared(x))
            for x in self.graph.users[node]
        )

    def _is_exact(self, node: Node) -> bool:
        """Whether it need round nothing, as when one-hot bits pick rows from a table."""
        if self.get(node) is not Role.PRODUCT:
            return self.get(node) is Role.EXACT
        factors = list(node.args)
        for i, x in enumerate(factors):
            while OPS[x.op].moves and len(operands(x)) == 1:
                x = factors[i] = x.args[0]
        return Role.WHOLE in map(self.get, factors)

    def _makes_whole(self, node: Node) -> bool:
        if not (node.secret and node.args and node.args[0] in self):
            return False
        floors = OPS[node.op].bounds is intervals.WHOLE and node.op != "sign"
        return floors or self.rounds(node) or (node.op == "cast" and node.dtype.is_integer)


def _compared(node: Node) -> list[Node]:
    """The arguments of which only the order counts."""
    if not node.secret:
        return []
    if node.op == "sort_by":
        return list(node.args[1:])
    reads = node.op in COMPARISONS or OPS[node.op].bounds is intervals.POSITION or node.op == "sign"
    return list(node.args) if reads or (node.op == "cast" and node.dtype.is_boolean) else []
