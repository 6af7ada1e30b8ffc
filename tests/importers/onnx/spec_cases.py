"""The `onnx` package's node tests, for the ops that we claim."""

import functools
import importlib
import pkgutil
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node

from triskel.files.onnx.description import STRUCTURAL
from triskel.files.onnx.network import widen
from triskel.importers.onnx import interpreter  # noqa: F401 (it fills the table)
from triskel.importers.onnx.table import OPS

CLAIMED = {*OPS, "Constant", "Identity"}
#: Its answer counts, as padding, the places that only `ceil_mode` adds.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@functools.cache
def cases():
    """Each test of one claimed op, by name. Importing a module makes its tests."""
    wanted = {name.lower() for name in CLAIMED}
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"):
        for found in pkgutil.walk_packages(node.__path__, f"{node.__name__}."):
            stem = found.name.rpartition(".")[2].replace("_", "")
            if any(stem.startswith(name) or name.startswith(stem) for name in wanted):
                importlib.import_module(found.name)
    return {
        case.name: case
        for case in node._NodeTestCases
        if "_expanded" not in case.name and op_of(case) in CLAIMED
    }


def op_of(case):
    nodes = case.model.graph.node
    return nodes[0].op_type if len(nodes) == 1 else None


def has_gaps(case):
    return op_of(case) in ("IsNaN", "TreeEnsemble")


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepared(case):
    """The model with its shapes and axes as constants, its secret inputs, and what it must give."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    (op,), (given, wanted) = model.graph.node, case.data_sets[0]
    inputs = {x.name: array(value) for x, value in zip(model.graph.input, given, strict=True)}
    for position, name in enumerate(op.input):
        mask = op.op_type == "Attention" and name and np.isinf(inputs[name]).any()
        if mask or (name and position in STRUCTURAL.get(op.op_type, ())):
            value = np.asarray(inputs.pop(name))
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    inputs = {name: widen(np.asarray(value)) for name, value in inputs.items()}
    return model, inputs, [np.asarray(array(value)) for value in wanted]


def excuse(case):
    """Why no computation on fixed-point shares could pass a test, if none could."""
    given, wanted = ([array(value) for value in side] for side in case.data_sets[0])
    if not all(
        isinstance(x, np.ndarray | np.generic) and x.dtype != object for x in given + wanted
    ):
        return "strings and sequences"
    if case.name.startswith("test_training_dropout"):
        return "dropout in training"
    if op_of(case) in ("Cast", "CastLike") and wanted[0].dtype.itemsize == 1:
        return "casts to 8 bits or fewer"
    _, inputs, wanted = prepared(case)
    secrets = [] if has_gaps(case) else list(inputs.values())
    if not all((abs(x) < 2**21).all() for x in map(widen, secrets + wanted) if x.dtype == float):
        return "infinite, NaN or huge values"
    if case.name.startswith("test_log1p_near_negative_one"):
        return "inputs within one step of a pole"
    if case.name == DISPUTED:
        return "onnxruntime gives another answer"
    return None
