"""From an ONNX model to a `Network`."""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from triskel.files.onnx import nans, reading, trees
from triskel.files.onnx.functions import domain_of, inlined, opsets_of
from triskel.files.onnx.network import DamagedError, Network, Operation, Port, Tensor, kind_of
from triskel.files.onnx.scalers import Upstream
from triskel.graph.node import ModelNode

#: The attributes that say how an op works and are never learnt. All others count as weights.
SETTINGS = frozenset(
    """
    activations aggregate_function allowzero antialias approximate auto_pad axes axis batch_dims
    blocksize ceil_mode coordinate_transformation_mode count_include_pad cubic_coeff_a degree
    detect_negative detect_positive dilations direction end ends epsilon equation exclude_outside
    exclusive fmod group hidden_size input_forget inputdimensions interleaved is_causal k
    keep_aspect_ratio_policy keepdims kernel_shape kernel_type kv_num_heads largest layout
    left_window_size linear_before_reset mode momentum multi_class n_supports n_targets
    nearest_mode noop_with_empty_axes norm num_groups num_heads num_outputs one_class
    output_padding output_shape p pads perm post_transform q_num_heads qk_matmul_output_mode
    reduction reverse right_window_size rotary_embedding_dim round_mode saturate seed
    select_last_index size softmax_precision sorted spatial split start starts stash_type
    storage_order strides targets to training_mode transA transB upper vectors_per_class zeros
    """.split()  # noqa: SIM905
)
_DOMAINS = ("", "ai.onnx.ml")
_NUMBERS = (AttributeProto.FLOAT, AttributeProto.FLOATS, AttributeProto.INT, AttributeProto.INTS)
_LABELS = ("classlabels_ints", "classlabels_int64s", "classlabels_strings")


def read(
    source: Path | bytes | ModelProto, label: str, *, pad: bool = False, as_written: bool = False
) -> Network:
    """Read and check a model.

    Args:
        pad: Whether the shapes of its trees' tables must hide the trees' own.
        as_written: For a caller that builds its own trees and checks its own ops. Tree ensembles
            keep their attributes (see `trees.from_ids`), and no node is held to ONNX's schema.

    Raises:
        StorageError: The model is damaged, or its external data lies outside its folder.
    """
    with reading.refusals(label):
        folder = source.parent if isinstance(source, Path) else None
        return _Converter(reading.parse(source), folder, pad, as_written).network()


class _Converter:
    def __init__(self, model: ModelProto, folder: Path | None, pad: bool, as_written: bool) -> None:
        self.graph, self.folder, self.pad, self.as_written = model.graph, folder, pad, as_written
        self.nodes, self.opsets = inlined(model), opsets_of(model)
        if self.opsets.get("", 0) > (newest := onnx.defs.onnx_opset_version()):
            raise DamagedError(f"its opset is above {newest}; upgrade the `onnx` package")
        self.context = onnx.checker.C.CheckerContext()
        self.context.ir_version = min(model.ir_version, onnx.IR_VERSION)
        self.context.opset_imports = self.opsets
        self.names = _feature_names(model)
        self.counter = itertools.count()
        self.numbers: dict[str, int] = {}
        self.tensors: dict[Any, Tensor] = {}
        self.strings: dict[int, list[str]] = {}
        #: The labels that are strings, each with the integer that stands for it.
        self.words: dict[str, int] = {}
        #: Other labels, as the last classifier has them, and as a ZipMap does.
        self.classes: list[int] = []
        self.zipped: list[int] = []

    def network(self) -> Network:
        for proto in self.graph.initializer:
            self._constant(proto.name, proto)
        inputs = {
            info.name: _port(info, self._define(info.name))
            for info in self.graph.input
            if self.numbers.get(info.name) not in self.tensors
        }
        if words := [name for name, port in inputs.items() if port.dtype == "object"]:
            raise DamagedError(
                f"its input {words[0]!r} is text or no tensor; export the part of the pipeline "
                "that starts from numbers"
            )
        self.upstream = Upstream.of(inputs, self.tensors)
        steps, nodes = [], dict[int | None, ModelNode]()
        for place, node in self.nodes:
            if step := self._step(node):
                steps.append(step)
                nodes |= dict.fromkeys(step.outputs, place)
        outputs = {info.name: _port(info, self._find(info.name)) for info in self.graph.output}
        steps, used = _needed(steps, {port.value for port in outputs.values()})
        tensors = {number: self.tensors[number] for number in sorted(used & self.tensors.keys())}
        nans.check(steps, tensors)
        # The members of an ensemble have labels of their own, which are only positions.
        classes: tuple[int | str, ...] = tuple(self.zipped or self.classes)
        if self.words:
            classes = tuple(self.words)
        places = tuple(nodes[next(x for x in step.outputs if x is not None)] for step in steps)
        names = {self.numbers[proto.name]: proto.name for proto in self.graph.initializer}
        return Network(inputs, outputs, tuple(steps), tensors, classes, self.names, places, names)

    def _define(self, name: str) -> int:
        if name in self.numbers or not isinstance(name, str):
            raise ValueError(f"the value {name} is defined twice, or its name is no text")
        return self.numbers.setdefault(name, next(self.counter))

    def _find(self, name: str) -> int:
        if name not in self.numbers:
            raise ValueError(f"the value {name} is used before it is defined")
        return self.numbers[name]

    def _constant(self, name: str, value: Any) -> None:
        number = self._define(name)
        if not isinstance(value, TensorProto):
            self.tensors[number] = Tensor.of(value)
        elif value.data_type == TensorProto.STRING:
            self.strings[number] = [text.decode() for text in value.string_data]
        else:
            self.tensors[number] = reading.tensor(value, self.folder)

    def _codes(self, labels: list[Any]) -> list[int]:
        """The integers that stand for a classifier's labels."""
        words = self.words
        return [words.setdefault(x, len(words)) if isinstance(x, str) else x for x in labels]

    def _step(self, node: NodeProto) -> Operation | None:
        domain, op = domain_of(node.domain), node.op_type
        inputs = tuple(self._find(name) if name else None for name in node.input)
        if self.as_written and not domain and onnx.defs.has(op, _DOMAINS[1]):
            domain = _DOMAINS[1]
        opset, found = self.opsets.get(domain, 1), dict[str, Any]()
        if domain in _DOMAINS and onnx.defs.has(op, opset, domain):
            found = self._attributes(node, onnx.defs.get_schema(op, opset, domain))
        else:
            op = f"{domain or 'ai.onnx'}.{op}"
        if op == "Constant" and len(found) == 1 and (value := found.popitem()[1]) is not None:
            self._constant(node.output[0], value)
            return None
        for number in self.strings.keys() & inputs:
            if op == "ArrayFeatureExtractor":
                self.tensors[number] = Tensor.of(self._codes(self.strings[number]))
            else:
                found["strings"] = None
        for name in found.keys() & _LABELS:
            found["labels"] = self.classes = self._codes(found.pop(name))
        if op == "ArrayFeatureExtractor" and (table := self.tensors.get(inputs[0])):
            # The final labels may be looked up in what must be treated as weights.
            self.classes = [] if table.dtype == "int64" else self.classes
        if op == "ZipMap":
            self.zipped = self.classes
        if op == "ZipMap" or (op == "Identity" and not found):
            self._define(node.output[0])
            self.numbers[node.output[0]] = self._find(node.input[0])
            return None
        outputs = tuple(self._define(name) if name else None for name in node.output)
        cast_to = reading.numpy_dtype(found["to"]) if "to" in found else None
        settings = self._settings(op, found)
        if op in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
            found["nodes_modes"] = [trees.MODES.index(mode) for mode in found["nodes_modes"]]
        if op in trees.OPS and not self.as_written:
            width = self.upstream.widths.get(inputs[0])
            inputs, scalings = self.upstream.unscaled(inputs[0])
            settings, found = trees.tables(op, settings, found, width, scalings, self.pad)
        weights = {name: self._weight(found[name]) for name in sorted(found)}
        step = Operation(op, opset, inputs, outputs, settings, weights)
        self.upstream.add(step, cast_to)
        return step

    def _attributes(self, node: NodeProto, schema: onnx.defs.OpSchema) -> dict[str, Any]:
        """The attributes that differ from their defaults; None for one of an unusable type."""
        # The checker would look for external data in the working folder, and at subgraphs alone.
        apart = any(item.t.external_data or item.HasField("g") for item in node.attribute)
        if not (apart or self.as_written):
            onnx.checker.check_node(node, self.context)
        found: dict[str, Any] = {}
        for item in node.attribute:
            value = onnx.helper.get_attribute_value(item)
            default = schema.attributes[item.name].default_value
            if default.type and value == onnx.helper.get_attribute_value(default):
                continue
            if item.type == AttributeProto.STRING:
                value = value.decode()
            elif item.type == AttributeProto.STRINGS:
                value = [text.decode() for text in value]
            elif item.type not in (*_NUMBERS, AttributeProto.TENSOR):
                value = None
            if value != []:
                found[item.name] = value
        return found

    def _settings(self, op: str, found: dict[str, Any]) -> dict[str, Any]:
        """Take an op's settings out of its attributes, which leaves its weights."""
        for name, value in found.items():
            if isinstance(value, TensorProto) and value.data_type != TensorProto.STRING:
                found[name] = reading.tensor(value, self.folder)
        settings = {name: found.pop(name) for name in sorted(found.keys() & SETTINGS)}
        if "to" in settings:
            settings["to"] = kind_of(reading.numpy_dtype(settings["to"]))
        if "kernel_params" in found:
            gamma, offset, settings["degree"] = found.pop("kernel_params")
            found["kernel_params"] = [gamma, offset]
        if op == "Imputer" and np.isnan(found.get("replaced_value_float", 0)):
            settings["fills_gaps"] = bool(found.pop("replaced_value_float"))
        if op == "LabelEncoder":
            _sort_keys(found)
        return settings

    def _weight(self, value: Any) -> int | None:
        if not isinstance(value, Tensor):
            if np.asarray(value).dtype.kind not in "biuf":
                return None
            value = Tensor.of(value)
        self.tensors[number := next(self.counter)] = value
        return number


def _sort_keys(found: dict[str, Any]) -> None:
    """Put a LabelEncoder's table in order, without the key NaN, which no secret is."""
    names = sorted(name for name in found if name.startswith(("keys_", "values_")))
    table = [found[name] for name in names]
    keys, values = (
        x.read(None) if isinstance(x, Tensor) and x.read else np.array(x) for x in table
    )
    if keys.dtype.kind not in "if" or values.dtype.kind not in "if":
        return
    if keys.shape != values.shape or keys.ndim != 1:
        raise ValueError("a LabelEncoder needs one value for each key")
    order = np.argsort(keys)[: np.count_nonzero(keys == keys)]
    if len(np.unique(keys[order])) < len(order):
        raise DamagedError(
            "a LabelEncoder repeats a key, for which ONNX takes the last value and onnxruntime "
            "the first; list each key once"
        )
    found.update(zip(names, (keys[order], values[order]), strict=True))


def _feature_names(model: ModelProto) -> tuple[str, ...]:
    stated = {entry.key: entry.value for entry in model.metadata_props}
    try:
        names = json.loads(stated.get("feature_names", "[]"))
    except (ValueError, RecursionError):
        return ()  # The property is free text, which another tool may use in its own way.
    return tuple(names) if isinstance(names, list) and set(map(type, names)) == {str} else ()


def _port(info: ValueInfoProto, value: int) -> Port:
    if info.type.sequence_type.elem_type.HasField("map_type"):  # What a ZipMap would give.
        return Port("float32", (None, None), value)
    stated = info.type.tensor_type
    dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in stated.shape.dim)
    dtype = reading.numpy_dtype(stated.elem_type).name if stated.elem_type else "object"
    return Port(dtype, dims if stated.HasField("shape") else None, value)


def _needed(steps: list[Operation], wanted: set[Any]) -> tuple[list[Operation], set[Any]]:
    """The steps and the values that the wanted values depend on, with unused outputs left out."""
    kept = []
    for step in reversed(steps):
        outputs = tuple(number if number in wanted else None for number in step.outputs)
        if any(number is not None for number in outputs):
            kept.append(step._replace(outputs=outputs))
            wanted |= {*step.inputs, *step.weights.values()} - {None}
    return kept[::-1], wanted
