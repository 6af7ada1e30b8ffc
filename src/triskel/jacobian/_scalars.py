"""A program on a few short vectors, written out as one on their elements.

Code such as `x, y, z = state` has a sparse Jacobian, but a vector's edge is dense, so elimination
would multiply its zeros. With a vertex for each element, the zeros are no edges at all.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.jacobian._program import Equation, FlatJaxpr
from triskel.jacobian._rules import ONE_FOR_ONE

#: Past these, loops over arrays beat the elements' own code, or the search takes too long.
_MOST_ELEMENTS, _MOST_VERTICES = 16, 2000
_PICKS = {"slice", "split", "unstack"}
_MOVES = _PICKS | {"broadcast_in_dim", "concatenate", "reshape", "rev", "squeeze", "stack"}
_MOVES |= {"transpose"}


def suits(program: FlatJaxpr) -> bool:
    """Whether it takes short arrays apart, and otherwise only moves, combines or sums elements."""
    if not any(step.name in _PICKS for step in program.steps):
        return False
    sizes = [program.size(slot) for slot in range(len(program.avals))]
    work = [step for step in program.steps if step.name not in _MOVES]
    return (
        all(0 < size <= _MOST_ELEMENTS for size in sizes)
        and all(map(_is_plain, program.avals))
        and sum(sizes[slot] for step in work for slot in step.outputs) <= _MOST_VERTICES
        and all(
            step.name in (*ONE_FOR_ONE, "reduce_sum") or _on_scalars(program, step) for step in work
        )
    )


def run(program: FlatJaxpr, args: Sequence[list[Any]]) -> list[list[Any]]:
    """The elements of each output, from those of each input."""
    given = {slot: elements(value) for slot, value in program.given.items()}
    given.update(zip(program.inputs, args, strict=True))
    values = {slot: _boxed(items, program.avals[slot].shape) for slot, items in given.items()}
    for step in program.steps:
        operands = [values[slot] for slot in step.inputs]
        shapes = [program.avals[slot].shape for slot in step.outputs]
        with step.at_source():
            if step.name in _MOVES:
                results = _moved(step, operands)
            elif step.name == "reduce_sum":
                results = [np.sum(operands[0], step.eqn.params["axes"], keepdims=True).flat]
            else:
                each = [np.broadcast_to(x, shapes[0]).flat for x in operands]
                rows = zip(*each, strict=True) if each else [()]
                results = list(zip(*(step.run(*row) for row in rows), strict=True))
        values.update(zip(step.outputs, map(_boxed, results, shapes), strict=True))
    return [list(values[slot].flat) for slot in program.outputs]


def elements(array: Any) -> list[Any]:
    """Known values stay known, so that their products are still counted as free."""
    if np.ndim(array) == 0:
        return [array]
    return list(jnp.ravel(array) if isinstance(array, jax.core.Tracer) else np.ravel(array))


def _is_plain(aval: Any) -> bool:
    return isinstance(aval, jax.core.ShapedArray) and isinstance(aval.dtype, np.dtype)


def _on_scalars(program: FlatJaxpr, step: Equation) -> bool:
    slots = (*step.inputs, *step.outputs)
    return bool(step.outputs) and all(program.avals[slot].shape == () for slot in slots)


def _boxed(items: Any, shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object).reshape(shape)


def _moved(step: Equation, operands: list[np.ndarray]) -> list[Any]:
    """The step, run on the elements' numbers, says where each goes."""
    pool = np.concatenate([x.ravel() for x in operands])
    starts = np.cumsum([0, *(x.size for x in operands)])
    numbers = [
        np.arange(start, start + x.size, dtype=np.int32).reshape(x.shape)
        for start, x in zip(starts, operands, strict=False)
    ]
    with jax.core.eval_context():
        return [pool[np.ravel(places)] for places in step.run(*numbers)]
