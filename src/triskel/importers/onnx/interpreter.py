"""A network as a JAX function."""

from collections import Counter
from typing import Any

import numpy as np

from triskel.errors import ShapeError, TraceError, TriskelError
from triskel.files.onnx.network import Network, Step
from triskel.importers.onnx import (  # noqa: F401 (they fill the table)
    classical,
    elementwise,
    layers,
    reductions,
    resize,
    shapes,
    windows,
)
from triskel.importers.onnx.table import OPS, Array, is_known, obstacles

#: Arrays, by the numbers of the values that they belong to.
Values = dict[Any, Array]

#: Ops that rearrange their first input (Concat, all), and so take its missing values along.
_MOVES = {"ArrayFeatureExtractor", "Concat", "Flatten", "Gather", "Reshape", "Slice", "Split"}
_MOVES |= {"Squeeze", "Transpose", "Unsqueeze"}
#: Ops that leave a missing value missing, in its place.
_KEEPS = {"Add", "Cast", "Div", "Mul", "Scaler", "Sub"}


def check_supported(network: Network, label: str) -> None:
    """Refuse a network with ops that cannot run, and name them all."""
    counts = Counter(problem for step in network.steps for problem in obstacles(step))
    if counts:
        listed = ", ".join(f"{ascii(name)[1:-1]} ({n}x)" for name, n in sorted(counts.items()))
        raise TraceError(
            f"{label} has ops that do not run on shares: {listed}. "
            "Export it without them; the manual's page on ONNX lists the ops that run."
        )


def evaluate(network: Network, values: Values, gaps: Values, ranks: Values) -> dict[str, Array]:
    """The outputs by name.

    Args:
        network: The model.
        values: Its inputs and its tensors, by their numbers.
        gaps: For the inputs that may have missing values, where those are.
        ranks: For the inputs that have them, the values' ranks among all float32 numbers.
    """
    values, gaps = dict(values), dict(gaps)
    for position, step in enumerate(network.steps, 1):
        inputs = [None if number is None else values[number] for number in step.inputs]
        try:
            with np.errstate(all="ignore"):
                _advance(step, inputs, values, gaps, ranks)
        except TriskelError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            given = " and ".join(str(x.shape) for x in inputs[:4] if x is not None)
            cause = ascii(str(error).partition("\n")[0][:300])[1:-1].rstrip(".")
            raise ShapeError(
                f"Op {position} of the model, {step.op}, cannot take the shapes {given}: {cause}."
            ) from error
    if any(gaps.get(port.value) is not None for port in network.outputs.values()):
        raise _unfilled("an output")
    return {name: values[port.value] for name, port in network.outputs.items()}


def _advance(step: Step, inputs: list[Array], values: Values, gaps: Values, ranks: Values) -> None:
    row, absent = OPS[step.op], [gaps.get(number) for number in step.inputs]
    attributes = {name: values[number] for name, number in step.weights.items()} | step.settings
    supplied = {
        "opset": step.opset,
        "outputs": len(step.outputs),
        "gaps": absent[0],
        "ranks": ranks.get(step.inputs[0]),
    }
    attributes |= {name: supplied[name] for name in supplied.keys() & row.parameters}

    def run(inputs: list[Array]) -> dict[int, Array]:
        given = list(inputs)
        while given and given[-1] is None:
            given.pop()
        results = row.run(*given, **attributes)
        results = results if isinstance(results, tuple) else (results,)
        return {
            number: np.asarray(results[i]) if is_known(results[i]) else results[i]
            for i, number in enumerate(step.outputs)
            if number is not None
        }

    values.update(results := run(inputs))
    holes = [mask for mask in absent if mask is not None]
    if not holes or "gaps" in row.parameters or step.op in ("Shape", "Size"):
        return
    if step.op == "Concat":
        pairs = zip(inputs, absent, strict=True)
        gaps.update(run([np.zeros(x.shape, bool) if mask is None else mask for x, mask in pairs]))
    elif step.op in _MOVES and len(holes) == 1 and absent[0] is not None:
        gaps.update(run([absent[0], *inputs[1:]]))
    elif step.op in _KEEPS and len(holes) == 1:
        ((number, y),), (mask,) = results.items(), holes
        gaps[number] = mask if mask.shape == y.shape else mask | np.zeros(y.shape, bool)
    elif not (step.op == "Where" and len(holes) == 1 and inputs[0] is absent[2]):
        raise _unfilled(f"its op {step.op}")


def _unfilled(where: str) -> TraceError:
    return TraceError(
        f"In this model, missing values could reach {where}. Only imputers and trees take them: "
        "impute every column in the pipeline, or fill the gaps first and leave out `missing=True`."
    )
