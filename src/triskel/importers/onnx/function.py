"""A model as a function of plain JAX, whose weights are an argument and so can be trained."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from triskel.errors import ArgumentError, ShapeError, TraceError
from triskel.files.onnx import description, trees
from triskel.files.onnx.network import Network, kind_of
from triskel.importers.onnx.interpreter import Value, evaluate

#: No float32 has a finer unit, so nothing is rounded to it.
_UNIT = 2.0**-149


class Layer(NamedTuple):
    """A node of a model that has parameters."""

    #: Its position in the file's `graph.node`.
    number: int
    op: str
    #: Empty if it has none, or if the model's owner withholds it.
    name: str
    #: The shape of each of its parameters, by name.
    parameters: dict[str, tuple[int, ...]]


def parameter_names(network: Network, *, owned: bool) -> dict[int, str]:
    """The tensors that count as parameters, by their numbers, each with its name."""
    tensors = network.tensors
    if owned:
        chosen = {number for number, x in tensors.items() if x.read is None}
    else:
        # Single numbers stay in sight, since they spell functions such as GELU.
        learnt = {*network.names, *(x for step in network.steps for x in step.weights.values())}
        real = {n for n, x in tensors.items() if n in learnt and x.dtype == "float64" and x.shape}
        chosen = real - description.structure(network, set()).keys()
    names: dict[int, str] = {}
    taken = set(network.names.values())
    for node, step in zip(network.nodes, network.steps, strict=True):
        for slot, number in (*enumerate(step.inputs), *step.weights.items()):
            if number is not None and number in chosen and number not in names:
                name = f"{node.op}_{node.number}.{slot}"
                while name in taken:  # The ops of one function's body have the same number.
                    name += "'"
                taken.add(name)
                names[number] = network.names.get(number, name)
    outputs = [port.value for port in network.outputs.values() if port.value in chosen]
    return {number: network.names.get(number, f"output.{number}") for number in outputs} | names


def layers(network: Network, names: Mapping[int, str]) -> tuple[Layer, ...]:
    found = []
    for node, step in zip(network.nodes, network.steps, strict=True):
        numbers = [x for x in (*step.inputs, *step.weights.values()) if x is not None]
        if own := {names[x]: network.tensors[x].shape for x in numbers if x in names}:
            found.append(Layer(*node, own))
    return tuple(found)


def arrays(network: Network, names: Mapping[int, str]) -> dict[str, np.ndarray]:
    """A public model's parameters: in float32, unless that would change them."""
    found = {}
    for number, name in names.items():
        read = network.tensors[number].read
        assert read is not None
        with np.errstate(over="ignore"):
            narrow = (wide := read(None)).astype(np.float32)
        found[name] = narrow if np.array_equal(narrow, wide) else wide.copy()
    return found


def function(network: Network, names: Mapping[int, str]) -> Callable[..., dict[str, jax.Array]]:
    if any(step.op in trees.OPS for step in network.steps):
        raise TraceError("Trees have no gradients, and so no JAX function. Call the model itself.")
    constants = {
        number: Value(x.read(None))
        for number, x in network.tensors.items()
        if number not in names and x.read
    }

    def forward(parameters: Mapping[str, Any], *inputs: Any) -> dict[str, jax.Array]:
        """The model's outputs by name. Its inputs come in order, or as one dictionary."""
        given = by_name(list(network.inputs), inputs)
        values = {x.value: _value(given[name], x.dtype) for name, x in network.inputs.items()}
        if unknown := parameters.keys() - names.values():
            raise ArgumentError(
                f"The model has no parameter {min(unknown, key=str)!r}; `model.layers` lists them. "
                "Keep parameters of your own in another dictionary."
            )
        for number, name in names.items():
            if name not in parameters:
                raise ArgumentError(f"The parameter {name!r} is missing. Pass them all.")
            values[number] = _value(parameters[name], network.tensors[number].dtype)
            if (shape := values[number].array.shape) != (wanted := network.tensors[number].shape):
                raise ShapeError(f"The parameter {name!r} has the shape {shape}, not {wanted}.")
        with warnings.catch_warnings():
            # Ops ask for 64 bits, which JAX gives only if its user has turned them on.
            warnings.filterwarnings("ignore", "Explicitly requested dtype")
            results = evaluate(network, constants | values, None, _UNIT)
        return dict(zip(network.outputs, map(jnp.asarray, results), strict=True))

    return forward


def _value(array: Any, dtype: str) -> Value:
    return Value(jnp.asarray(array).astype(jax.dtypes.canonicalize_dtype(kind_of(dtype))))


def by_name(names: list[str], inputs: tuple[Any, ...], where: str = "") -> dict[str, Any]:
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        if set(inputs[0]) == set(names):
            return {name: inputs[0][name] for name in names}
    elif len(inputs) == len(names):
        return dict(zip(names, inputs, strict=True))
    raise ArgumentError(
        f"{where}The model's inputs are {names}. "
        "Give them in this order, or as one dictionary with these keys."
    )
