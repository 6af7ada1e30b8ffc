"""Running a model in a computation: the clinic has the inputs, and the lab may own the model."""

import numpy as np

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


def run(source, inputs, *, private, **options):
    """The model's outputs in order, from a run on shares, with the model and the run's report."""
    inputs = {name: np.asarray(x) for name, x in inputs.items()}
    data = source if isinstance(source, bytes) else source.SerializeToString()
    runtime = tk.LocalRuntime(storage={"clinic": inputs, "lab": {"m.onnx": data}})
    if private:
        model = tk.onnx.Model.owned_by(lab, "m.onnx", runtime.describe("lab", "m.onnx"))
    else:
        model = tk.onnx.Model(source)
    result = runtime.evaluate_computation(program(model, inputs, **options))
    return [result[name] for name in model.outputs], model, result.report
