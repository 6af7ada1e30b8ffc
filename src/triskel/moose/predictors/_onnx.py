"""Reading the few forms of ONNX graph that Moose's predictors stand for."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from triskel.errors import ArgumentError

#: Ops that leave the numbers as they are.
_PASSIVE = ("Identity", "Cast", "Dropout", "Flatten")
#: What converters add after a classifier's scores, to give labels or both classes' columns.
_TRAILING = ("ArgMax", "ArrayFeatureExtractor", "ZipMap", "Reshape", "Cast", "Identity")
_ACTIVATIONS = ("Sigmoid", "Relu", "Softmax")


class Layer(NamedTuple):
    weights: np.ndarray
    bias: np.ndarray
    activation: str | None = None


def refuse(problem: str) -> ArgumentError:
    return ArgumentError(f"{problem} For any other model, use triskel.onnx.")


def graph_of(model: Any) -> Any:
    if not hasattr(getattr(model, "graph", None), "node"):
        raise ArgumentError(f"This takes what `onnx.load` gives, not a {type(model).__name__}.")
    return model.graph


def attributes(node: Any) -> dict[str, Any]:
    """Each as a string, a number or an array. `x_as_tensor` goes under `x`."""
    import onnx

    found = {}
    for attribute in node.attribute:
        value = onnx.helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto):
            value = _array(value)
        elif isinstance(value, list):
            value = np.array([x.decode() if isinstance(x, bytes) else x for x in value])
        found[attribute.name.removesuffix("_as_tensor")] = (
            value.decode() if isinstance(value, bytes) else value
        )
    return found


def _array(tensor: Any) -> np.ndarray:
    import onnx

    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ArgumentError("The model's weights are in another file. Read it with `onnx.load`.")
    return onnx.numpy_helper.to_array(tensor)


def _input(model: Any) -> Any:
    graph = graph_of(model)
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if len(inputs) != 1:
        raise refuse(f"A predictor takes one input, and this model has {len(inputs)}.")
    return inputs[0]


def features(model: Any) -> int:
    dims = _input(model).type.tensor_type.shape.dim
    if len(dims) != 2 or not dims[1].dim_value:
        raise refuse("The model's input must be (rows, features), with the features counted.")
    return dims[1].dim_value


def input_dtype(model: Any) -> type[np.floating[Any]]:
    import onnx

    double = _input(model).type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
    return np.float64 if double else np.float32


def check_features(model: Any, count: int) -> None:
    if features(model) != count:
        raise ArgumentError(
            f"The model's input has {features(model)} features, and its weights are for {count}. "
            "Export it again with the right input shape."
        )


def _is_passive(node: Any) -> bool:
    import onnx

    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    return node.op_type in _PASSIVE and (node.op_type != "Cast" or attributes(node)["to"] in floats)


def _check_rest(nodes: Any, allowed: Collection[str]) -> None:
    for node in nodes:
        if node.op_type not in allowed:
            raise refuse(f"Moose's predictors have no place for this model's {node.op_type} node.")


def only(model: Any, op: str, required: Collection[str], after: Collection[str] = ()) -> Any:
    """The attributes of the one node of that op, which must take the input as it is."""
    nodes = list(graph_of(model).node)
    found = [at for at, node in enumerate(nodes) if node.op_type == op]
    if len(found) != 1:
        raise refuse(f"This needs one {op} node, and the model has {len(found)}.")
    at = found[0]
    _check_rest((node for node in nodes[:at] if not _is_passive(node)), ())
    # LightGBM's converter multiplies the probabilities by one.
    ones = {x.name for x in model.graph.initializer if np.all(_array(x) == 1)}
    rest = (x for x in nodes[at + 1 :] if not (x.op_type == "Mul" and ones & set(x.input)))
    _check_rest(rest, (*_TRAILING, *after))
    attrs = attributes(nodes[at])
    if missing := [name for name in required if name not in attrs]:
        raise ArgumentError(f"The model's {op} node has no {missing[0]!r}. Export it again.")
    return attrs


def layers(model: Any, after: Collection[str] = ()) -> list[Layer]:
    """The chain of dense layers from the input. Only ops of `after` may follow it."""
    graph = graph_of(model)
    weights = {tensor.name: _array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "Constant":
            weights[node.output[0]] = np.asarray(next(iter(attributes(node).values())))
        else:
            nodes.append(node)
    value, chain = _input(model).name, list[Layer]()
    while nodes and value in nodes[0].input and _extend(chain, nodes[0], value, weights):
        value = nodes.pop(0).output[0]
    _check_rest(nodes, after)
    if not chain:
        raise refuse("The model has no dense layer.")
    check_features(model, len(chain[0].weights))
    return chain


def _extend(chain: list[Layer], node: Any, value: str, weights: dict[str, np.ndarray]) -> bool:
    """Add a node to the chain, if it is part of a dense layer."""
    op, attrs = node.op_type, attributes(node)
    others = [name for name in node.input if name and name != value]
    if _is_passive(node):
        return True
    if not all(name in weights for name in others):
        return False
    given = [weights[name].astype(np.float64) for name in others if op in ("Gemm", "MatMul", "Add")]
    open_ended = bool(chain) and chain[-1].activation is None
    if op in ("Gemm", "MatMul") and given and node.input[0] == value and not attrs.get("transA"):
        if given[0].ndim != 2:
            raise refuse(f"A layer's weights are a matrix, and not of shape {given[0].shape}.")
        matrix = (given[0].T if attrs.get("transB") else given[0]) * attrs.get("alpha", 1.0)
        bias = given[1].ravel() * attrs.get("beta", 1.0) if given[1:] else 0.0
        chain.append(Layer(matrix, np.zeros(matrix.shape[-1]) + bias))
    elif op == "Add" and given and open_ended:
        chain[-1] = chain[-1]._replace(bias=chain[-1].bias + given[0].ravel())
    elif op in _ACTIVATIONS and open_ended and attrs.get("axis", 1) in (1, -1):
        chain[-1] = chain[-1]._replace(activation=op)
    else:
        return False
    return True
