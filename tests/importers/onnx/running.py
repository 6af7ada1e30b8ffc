"""Running a model in a computation: the clinic has the inputs, and the lab may own the model.

Planning a run on shares takes far longer than these small runs do, so many tests only rehearse, in
the same fixed-point arithmetic. Set ALL_ON_SHARES=1 to run every one of them on shares.
"""

import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper as helpers

import triskel as tk

clinic, lab, helper = map(tk.host_placement, ["clinic", "lab", "helper"])
joint = tk.replicated_placement("joint", players=[clinic, lab, helper])


def program(model, inputs, encode=None, **options):
    """A computation that loads each input on the clinic, and gives the clinic every output."""

    @tk.computation
    def predict():
        with clinic:
            given = {}
            for name, x in inputs.items():
                given[name] = tk.load(name, dtype=x.dtype, shape=x.shape)
                if encode:
                    given[name] = tk.cast(given[name], encode)
        with joint:
            outputs = model(given, **options)
        with clinic:
            return tuple(tk.output(name, tk.identity(y)) for name, y in outputs.items())

    return predict


def run(source, inputs, *, private, shares=True, **options):
    """The model's outputs in order, and the model. Without `shares`, the run is a rehearsal."""
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    data = source if isinstance(source, bytes) else source.SerializeToString()
    storage = {"clinic": inputs, "lab": {"m.onnx": data}}
    runtime = tk.LocalRuntime(storage=storage)
    if private:
        model = tk.onnx.Model.owned_by(lab, "m.onnx", runtime.describe("lab", "m.onnx"))
    else:
        model = tk.onnx.Model(source)
    if shares or os.environ.get("ALL_ON_SHARES"):
        result = runtime.evaluate_computation(program(model, inputs, **options))
    else:
        result = tk.rehearse(program(model, inputs, **options), storage=storage)
        result.check()
    return [result[name] for name in model.outputs], model


def made(nodes, inputs, outputs=("y",), opset=21, ml=3, **constants):
    """A model of these nodes. `inputs` has an example of each input; `constants` are weights."""
    infos = [
        helpers.make_tensor_value_info(name, helpers.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    weights = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    results = map(helpers.make_empty_tensor_value_info, outputs)
    opsets = [helpers.make_opsetid(*pair) for pair in (("", opset), ("ai.onnx.ml", ml), ("x", 1))]
    graph = helpers.make_graph(nodes, "test", infos, list(results), weights)
    return helpers.make_model(graph, opset_imports=opsets, ir_version=10)


def step(op, inputs="x", outputs="y", **attributes):
    """A node, whose inputs' and outputs' names are separated by spaces."""
    domain = "ai.onnx.ml" if onnx.defs.has(op, "ai.onnx.ml") else attributes.pop("domain", "")
    return helpers.make_node(op, inputs.split(), outputs.split(), domain=domain, **attributes)


def reference(model, inputs):
    """What onnxruntime gives."""
    data = model if isinstance(model, bytes) else model.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return onnxruntime.InferenceSession(data, options).run(None, inputs)
