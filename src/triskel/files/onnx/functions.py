"""A model's own functions, replaced by their bodies.

`onnx.inliner` drops the defaults of a function's attributes, and puts no bound on its work.
"""

from collections.abc import Iterator

import onnx
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto

from triskel.files.onnx.network import DamagedError
from triskel.files.onnx.reading import MAX_BYTES, MAX_STEPS
from triskel.graph.node import ModelNode

#: How deeply functions may call each other.
MAX_DEPTH = 64
_LONGEST_NAME = 200


def opsets_of(model: ModelProto) -> dict[str, int]:
    """Each domain's version. A function may use a domain that the graph does not."""
    imports = [x for owner in (*model.functions, model) for x in owner.opset_import]
    return {domain_of(entry.domain): entry.version for entry in imports}


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def inlined(model: ModelProto) -> list[tuple[ModelNode, NodeProto]]:
    """The graph's nodes with no calls among them, each with the place that it came from.

    An op of a function's body has the position and the name of the graph's node that called it.
    """
    inliner = _Inliner(model)
    return [
        (ModelNode(number, _short(inner.op_type), _short(node.name)), inner)
        for number, node in enumerate(model.graph.node)
        for inner in inliner.expanded(node, 0)
    ]


def _short(name: str | bytes) -> str:
    """Protocol Buffers give bytes for text that is not Unicode."""
    return (name if isinstance(name, str) else name.decode(errors="replace"))[-_LONGEST_NAME:]


class _Inliner:
    def __init__(self, model: ModelProto) -> None:
        self._functions = {(x.domain, x.name, x.overload): x for x in model.functions}
        self._opsets = opsets_of(model)
        self._nodes = self._bytes = 0

    def expanded(self, call: NodeProto, depth: int) -> Iterator[NodeProto]:
        function = self._functions.get((call.domain, call.op_type, call.overload))
        if function is None:
            yield call
            return
        if depth == MAX_DEPTH:
            raise DamagedError(f"its functions nest over {MAX_DEPTH} deep, or one calls itself")
        # Inputs that the call leaves out are empty. Outputs that it leaves out are the body's own.
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, call.input))  # noqa: B905
        names |= {inner: outer for inner, outer in zip(function.output, call.output) if outer}  # noqa: B905
        prefix = f"call {self._nodes}: "
        given = {item.name: item for item in (*function.attribute_proto, *call.attribute)}
        for node in function.node:
            self._check_opset(node, function)
            yield from self.expanded(self._bound(node, names, prefix, given), depth + 1)

    def _bound(
        self, node: NodeProto, names: dict[str, str], prefix: str, given: dict[str, AttributeProto]
    ) -> NodeProto:
        """A node of a body, with the values and the attributes of one call."""
        bound = NodeProto(op_type=node.op_type, domain=node.domain, overload=node.overload)
        bound.input.extend(names.get(name, prefix + name) for name in node.input)
        bound.output.extend(names.get(name, prefix + name) for name in node.output)
        self._count(bound.ByteSize() + len(names) + len(given), nodes=1)
        for item in node.attribute:
            if (value := given.get(item.ref_attr_name) if item.ref_attr_name else item) is not None:
                self._count(value.ByteSize())
                bound.attribute.append(value)
                bound.attribute[-1].name = item.name
        return bound

    def _count(self, size: int, nodes: int = 0) -> None:
        """Twenty functions that each call the next one twice make a million ops."""
        self._nodes, self._bytes = self._nodes + nodes, self._bytes + size
        if self._nodes > MAX_STEPS or self._bytes > MAX_BYTES:
            raise DamagedError(f"its functions expand to over {MAX_STEPS:,} ops or 2 GiB")

    def _check_opset(self, node: NodeProto, function: FunctionProto) -> None:
        """A function may name another opset than its model only for ops that are alike in both."""
        domain, op = domain_of(node.domain), node.op_type
        own = [x.version for x in function.opset_import if domain_of(x.domain) == domain]
        meanings = {
            onnx.defs.has(op, version, domain)
            and onnx.defs.get_schema(op, version, domain).since_version
            for version in (*own, self._opsets.get(domain, 1))
        }
        if len(meanings) > 1:
            raise DamagedError(
                f"its function {function.name!a} has another opset than the model; export it "
                "with one opset"
            )
