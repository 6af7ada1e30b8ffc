"""What an owner publishes of a model, and how a program asks it for one weight."""

import functools
import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.errors import FormatError, StorageError
from triskel.files.onnx import convert, reading
from triskel.files.onnx.formulas import is_huge, set_apart
from triskel.files.onnx.network import KINDS, DamagedError, Network, Operation, Port, Tensor
from triskel.files.onnx.revisions import revision
from triskel.graph.node import ModelNode
from triskel.paths import stamp
from triskel.reports.sources import REVISION

VERSION = 1
#: No constant that gives a shape, an axis or an exponent has more numbers.
MAX_STRUCTURE = 64

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()  # noqa: SIM905
#: The inputs of each op whose values decide the shape of the computation.
STRUCTURAL: dict[str, tuple[int, ...]] = {
    **{f"Reduce{name}": (1,) for name in _REDUCTIONS},
    **dict.fromkeys(("CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze"), (1,)),
    **dict.fromkeys(("Tile", "TopK", "Trilu", "Unsqueeze"), (1,)),
    "ConstantOfShape": (0,),
    "Dropout": (2,),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


def describe(source: Path | bytes, label: str) -> dict[str, Any]:
    """A model's ops, wiring, shapes, settings and class labels, as plain data."""
    return json.loads(_owned(source, label).text)


def query(digest: str, number: int, dtype: dtypes.Fixed) -> str:
    """The query with which `load` asks for a tensor of the model that has that description."""
    return json.dumps({"model": digest, "tensor": number, "fixed": [dtype.whole, dtype.frac]})


def digest(description: Mapping[str, Any]) -> str:
    """A hash of the structure, whatever else has been added to its description."""
    parts = [description[part] for part in ("inputs", "outputs", "classes", "steps", "tensors")]
    parts += description.get("feature_names", ())  # A program lines its columns up by them.
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def load(source: Path | bytes, label: str, query: str) -> np.ndarray:
    """The tensor that a query asks for, or the model's revision."""
    if query == REVISION:
        with reading.refusals(label):
            return np.array(revision(source), np.int64)
    owned = _owned(source, label)
    try:
        asked = json.loads(query)
        dtype = dtypes.fixed(*asked["fixed"])
        current = asked["model"] == owned.digest or asked["model"] == owned.earlier_digest
        read = owned.network.tensors[asked["tensor"]].read if current else None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise StorageError(
            f"{label} is a model, and this query names none of its tensors. "
            "Run it with `tk.onnx.Model.owned_by`."
        ) from None
    if read is None:
        raise StorageError(
            f"The structure of {label} has changed since it was described. "
            "Describe it again, and build the computation from the new description."
        )
    with reading.refusals(label):
        return np.array(read(dtype))


class _Owned:
    """A model as its owner has it, with the text and the digest of its description."""

    def __init__(self, network: Network) -> None:
        description = _description(*set_apart(network))
        self.network, self.text, self.digest = network, json.dumps(description), digest(description)

    @functools.cached_property
    def earlier_digest(self) -> str:
        """Stored programs may name a description that withholds the constants of formulas too."""
        return digest(_description(self.network, set()))


def _owned(source: Path | bytes, label: str) -> _Owned:
    if isinstance(source, bytes):
        return _cached(source, label, ())
    with reading.refusals(label):
        stat = source.stat()
    return _cached(source, label, stamp(stat))


@functools.lru_cache(maxsize=2)
def _cached(source: Path | bytes, label: str, _: tuple[int, ...]) -> _Owned:
    """A run asks for each tensor in turn, so the file is parsed again only once it changes."""
    network = convert.read(source, label, pad=True)
    with reading.refusals(label):
        return _Owned(network)


def _description(network: Network, in_formulas: set[int]) -> dict[str, Any]:
    shown = structure(network, in_formulas)
    return {
        "kind": "onnx",
        "version": VERSION,
        "inputs": [[name, *port] for name, port in network.inputs.items()],
        "outputs": [[name, *port] for name, port in network.outputs.items()],
        "classes": network.classes,
        "feature_names": network.feature_names,
        "steps": network.steps,
        "nodes": [node.number for node in network.nodes],
        "tensors": [
            [number, x.dtype, x.shape, shown[number].ravel().tolist() if number in shown else None]
            for number, x in network.tensors.items()
        ],
    }


def structure(network: Network, in_formulas: set[int]) -> dict[int, np.ndarray]:
    """The constants that are structure and no weights: shapes, axes, formulas and masks."""
    tensors, needed, shapes = network.tensors, set[Any](in_formulas), set[Any]()
    for step in network.steps:
        if step.op in ("Shape", "Size") or (step.op == "Slice" and step.inputs[0] in shapes):
            shapes.update(step.outputs)
    for step in reversed(network.steps):
        needed.update(x for i, x in enumerate(step.inputs) if i in STRUCTURAL.get(step.op, ()))
        if step.op not in ("Shape", "Size") and needed & {*step.outputs} - {None}:
            needed.update(step.inputs, step.weights.values())
        elif step.op in ("Gather", "Pow"):
            second = tensors.get(step.inputs[1])  # type: ignore[arg-type]
            if step.op == "Pow":
                is_wiring = second is not None and _is_plain_exponent(second)
            else:  # One index, or positions in a shape.
                is_wiring = (second is not None and not second.shape) or step.inputs[0] in shapes
            if is_wiring:
                needed.add(step.inputs[1])
    if any(port.value in needed for port in network.inputs.values()):
        raise DamagedError(
            "a shape or an axis in it depends on the values of its input, which stay secret; "
            "export it with fixed shapes"
        )
    shown = {}
    for number, tensor in tensors.items():
        assert tensor.read is not None
        if number in needed:
            if math.prod(tensor.shape) > MAX_STRUCTURE:
                raise DamagedError(
                    "a shape in it depends on its weights, which would have to be published; "
                    "export it with fixed shapes"
                )
            shown[number] = tensor.read(dtypes.fixed(13, 18))
        elif tensor.dtype == "float64" and _is_mask(value := tensor.read(dtypes.fixed(13, 18))):
            shown[number] = value
    return shown


def _is_plain_exponent(tensor: Tensor) -> bool:
    """Whether it is one multiple of a half. Any other may have been learnt."""
    assert tensor.read is not None
    return math.prod(tensor.shape) == 1 and 2 * tensor.read(None).item() % 1 == 0


def _is_mask(value: np.ndarray) -> bool:
    """Whether it holds nothing but zeros and one stand-in for infinity, which no type holds."""
    low, high = value.min(initial=0), value.max(initial=0)
    return bool(is_huge(low + high) and np.all((value == 0) | (value == low + high)))


def network(description: Mapping[str, Any]) -> Network:
    """The model that a description stands for. Another party wrote it, so it is checked."""
    if not isinstance(description, Mapping) or description.get("kind") != "onnx":
        raise FormatError("This is no model's description. Use `runtime.describe(host, key)`.")
    if description.get("version") != VERSION:
        raise FormatError("The model was described by another release of Triskel. Upgrade both.")
    try:
        inputs, outputs = (
            {
                str(name): Port(str(dtype), None if shape is None else tuple(shape), int(value))
                for name, dtype, shape, value in description[side]
            }
            for side in ("inputs", "outputs")
        )
        steps = tuple(
            Operation(
                str(op), int(opset), tuple(taken), tuple(given), dict(settings), dict(weights)
            )
            for op, opset, taken, given, settings, weights in description["steps"]
        )
        tensors = {int(number): _tensor(*rest) for number, *rest in description["tensors"]}
        digest(description)
        known = {None, *tensors, *(port.value for port in inputs.values())}
        for step in steps:
            if not known.issuperset((*step.inputs, *step.weights.values())):
                raise ValueError
            known.update(step.outputs)
        if len(steps) > reading.MAX_STEPS or any(x.value not in known for x in outputs.values()):
            raise ValueError
        numbers = zip(description.get("nodes", range(len(steps))), steps, strict=True)
        nodes = tuple(ModelNode(abs(int(number)), step.op) for number, step in numbers)
        return Network(inputs, outputs, steps, tensors, tuple(description["classes"]), (), nodes)
    except (ValueError, LookupError, TypeError, OverflowError):
        raise FormatError("The model's description is damaged. Ask its owner again.") from None


def _tensor(dtype: str, shape: list[int], values: list[Any] | None) -> Tensor:
    if dtype not in KINDS or not all(type(length) is int and length >= 0 for length in shape):
        raise ValueError
    if values is None:
        return Tensor(dtype, tuple(shape), None)
    return Tensor.of(np.array(values, dtype).reshape(shape))
