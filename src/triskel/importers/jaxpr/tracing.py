"""Getting a jaxpr from the user's function."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxprs_in_params

from triskel.errors import TraceError
from triskel.graph.node import Origin, Shape
from triskel.importers.jaxpr.lines import is_users

_REMEDIES: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: (
        "Python branches on an array, whose value is not known until the run. "
        "Use `jnp.where` or `lax.cond`."
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "Indexing by a mask gives a shape that depends on the data. Use `jnp.where(mask, x, 0)`, "
        "or a reduction's `where=`."
    ),
    jax.errors.TracerArrayConversionError: (
        "NumPy is given an array whose value is not known until the run. Use `jax.numpy`."
    ),
    jax.errors.TracerIntegerConversionError: (
        "Python needs a number that is not known until the run. Use `lax.fori_loop` for a loop, "
        "and index a JAX array, not a list."
    ),
    jax.errors.ConcretizationTypeError: (
        "This needs a value that is not known until the run. Make it a Python number, or give a "
        "fixed `size=`."
    ),
}


class Operand(NamedTuple):
    """An array that the function is given."""

    shape: Shape
    dtype: Any


@contextlib.contextmanager
def traced(
    fn: Callable[..., Any], operands: Sequence[Operand], origin: Origin
) -> Iterator[ClosedJaxpr]:
    """The function's jaxpr. Inside the block, this thread has the settings it was traced under.

    It is traced with 64-bit types, so that constants keep their precision. But the numbers that
    `jax.random` draws depend on that setting, and some programs type-check only without it, so
    those are traced again under the user's own.
    """
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        with jax.enable_x64(True):
            try:
                program = _trace(fn, operands, origin)
            except (TypeError, ValueError):
                program = None
            if program is not None and not _draws(program.jaxpr):
                yield program
                return
    yield _trace(fn, operands, origin)


def _trace(fn: Callable[..., Any], operands: Sequence[Operand], origin: Origin) -> ClosedJaxpr:
    arrays = [
        jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype, allow_extended_dtype=True))
        for shape, dtype in operands
    ]
    try:
        # With this, softmax's gradient is written in terms of its result, which has a protocol.
        with jax.softmax_custom_jvp(True):
            return jax.make_jaxpr(lambda *args: fn(*args))(*arrays)
    except tuple(_REMEDIES) as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if is_users(x.filename)]
        where = Origin(frames[-1].filename, frames[-1].lineno or 0) if frames else origin
        remedy = next(text for kind, text in _REMEDIES.items() if isinstance(error, kind))
        raise TraceError(f"{where}: {remedy}") from error


def _draws(jaxpr: Jaxpr) -> bool:
    pending, seen = [jaxpr], {id(jaxpr)}
    while pending:
        for eqn in pending.pop().eqns:
            if eqn.primitive.name.startswith(("random_", "threefry")):
                return True
            inner = [x for x in jaxprs_in_params(eqn.params) if id(x) not in seen]
            seen.update(map(id, inner))
            pending += inner
    return False


def is_array(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return leaf.dtype.kind in "biufc" or jax.dtypes.issubdtype(leaf.dtype, np.floating)
    return isinstance(leaf, jax.Array)
