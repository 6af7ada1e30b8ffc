"""An imported model as a JAX function, and training on it."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from importers.onnx.running import clinic, joint, lab, made, reference, step

import triskel as tk

DATA = Path(__file__).with_name("data")
NUMBER = tk.fixed(15, 20)


def exported(name):
    model = tk.onnx.Model(DATA / f"{name}.onnx")
    with np.load(DATA / f"{name}.npz") as arrays:
        return model, {key: arrays[key] for key in model.inputs}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["torch_bert", "torch_residual", "torch_recurrent", "keras_dense"])
def test_the_function_gives_what_onnxruntime_does(name):
    model, inputs = exported(name)
    forward, parameters = model.to_jax()
    got = jax.jit(forward)(parameters, inputs)
    wanted = reference((DATA / f"{name}.onnx").read_bytes(), inputs)
    for output, y in zip(model.outputs, wanted, strict=True):
        np.testing.assert_allclose(got[output], y, atol=1e-4)
    shapes = {key: shape for layer in model.layers for key, shape in layer.parameters.items()}
    assert shapes == {key: x.shape for key, x in parameters.items()} != {}


def test_gradients_are_those_of_the_same_formula_in_jax():
    x, w = np.float32([[1, -2], [0.5, 3]]), np.float32([[0.5, 1], [-1, 0.25]])
    nodes = [step("Gemm", "x w b", "a", transB=1), step("Tanh", "a")]
    forward, parameters = tk.onnx.Model(made(nodes, {"x": x}, w=w, b=w[0])).to_jax()
    got = jax.grad(lambda p: forward(p, x)["y"].sum())(parameters)
    wanted = jax.grad(lambda p: jnp.tanh(x @ p["w"].T + p["b"]).sum())({"w": w, "b": w[0]})
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), got, wanted)
    with pytest.raises(tk.ArgumentError, match="'b' is missing"):
        forward({"w": w}, x)
    with pytest.raises(tk.ArgumentError, match="no parameter 'W'"):
        forward(parameters | {"W": 2 * w}, x)
    with pytest.raises(tk.ShapeError, match=r"'w' has the shape \(2,\), not \(2, 2\)"):
        forward({"w": w[0], "b": w[0]}, x)


def test_nans_are_plain_nans():
    x = np.float32([[1, np.nan]])
    imputer = step("Imputer", imputed_value_floats=[7.0, 8], replaced_value_float=np.nan)
    forward, parameters = tk.onnx.Model(made([imputer], {"x": x})).to_jax()
    assert forward(parameters, x)["y"].tolist() == [[1, 8]]


def lora_gradient(model, forward):
    """The gradient of a loss, for a change of rank 1 to the model's first matrix."""
    name, (n, m) = next(
        (name, shape)
        for layer in model.layers
        for name, shape in layer.parameters.items()
        if layer.op in ("MatMul", "Gemm") and len(shape) == 2
    )

    def loss(lora, parameters, inputs):
        tuned = parameters | {name: parameters[name] + jnp.outer(lora[:n], lora[n:])}
        return jnp.sin(next(iter(forward(tuned, inputs).values()))).sum()

    return lambda *given: jax.grad(loss)(np.linspace(-1, 1, n + m), *given)


def test_a_lora_on_a_private_transformer_has_the_gradient_of_floats():
    public, inputs = exported("torch_bert")
    forward, parameters = public.to_jax()
    wanted = jax.jit(lora_gradient(public, forward))(parameters, inputs)
    storage = {"clinic": inputs, "lab": {"m.onnx": (DATA / "torch_bert.onnx").read_bytes()}}
    model = tk.onnx.Model.owned_by(lab, "m.onnx", tk.LocalRuntime(storage).describe(lab, "m.onnx"))
    assert not any(layer.name for layer in model.layers)

    @tk.computation
    def tune():
        forward, parameters = model.to_jax(NUMBER)
        with clinic:
            given = {key: tk.load(key, dtype=x.dtype, shape=x.shape) for key, x in inputs.items()}
        with joint:
            gradient = tk.from_jax(lora_gradient(model, forward), dtype=NUMBER)(parameters, given)
        return tk.cast(gradient, tk.float64, placement=clinic)

    rehearsal = tk.rehearse(tune, storage=storage).check()
    np.testing.assert_allclose(rehearsal["output_0"], wanted, atol=1e-3 * np.abs(wanted).max())
    assert "MatMul" in {at.node.op for at in rehearsal.nodes}
