"""`tk.random` in JAX code: a primitive that has an effect, so that JAX never merges two."""

import functools
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir, partial_eval

from triskel.errors import TraceError
from triskel.graph.node import Node, Shape
from triskel.importers.jaxpr.interpreter import Equation, Interpreter, rule
from triskel.language import draws
from triskel.language.emit import Site
from triskel.language.origin import here

_draw = Primitive("triskel_random")


def bind(distribution: str, shape: Shape) -> Any:
    dtype = jax.dtypes.canonicalize_dtype(float)
    return _draw.bind(distribution=distribution, shape=shape, dtype=dtype)


@rule(_draw.name, folds=False)
def _translate(b: Interpreter, e: Equation) -> Node:
    return draws.draw(Site(b.placement, b.origin), e.params["distribution"], e.shape, b.real)


def _in_floats(*, distribution: str, shape: Shape, dtype: Any) -> Any:
    """Outside a computation, the same function runs on ordinary random numbers."""

    def sample() -> np.ndarray:
        return np.asarray(getattr(np.random.default_rng(), distribution)(size=shape), dtype)

    return io_callback(sample, jax.ShapeDtypeStruct(shape, dtype))


@functools.cache
def _effects() -> Any:
    """Those of a callback, which JAX allows in loops and branches."""
    return jax.make_jaxpr(lambda: io_callback(tuple, ()))().effects


def _lanes(axis: Any, _: Any, __: Any, *, shape: Shape, **params: Any) -> tuple[Any, int]:
    return _draw.bind(shape=(axis.size, *shape), **params), 0


def _refuse_hoisting(*_: Any, **__: Any) -> None:
    """To differentiate a loop, JAX works out beforehand all that has no operand from the loop."""
    raise TraceError(
        f"{here()}: `tk.random` is called in a loop that is differentiated, where JAX would draw "
        "once for all turns. Draw every turn's numbers before the loop, and scan over them."
    )


_draw.def_impl(_in_floats)
_draw.def_effectful_abstract_eval(
    lambda distribution, shape, dtype: (jax.core.ShapedArray(shape, dtype), _effects())
)
mlir.register_lowering(_draw, mlir.lower_fun(_in_floats, multiple_results=False))
batching.fancy_primitive_batchers[_draw] = _lanes
partial_eval.custom_partial_eval_rules[_draw] = _refuse_hoisting
