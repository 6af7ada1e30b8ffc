"""The Jacobian of a function of flat lists, by elimination where it has a graph."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import chain, islice
from typing import Any

import jax
import jax.numpy as jnp

from triskel.errors import ArgumentError
from triskel.jacobian import _scalars
from triskel.jacobian._blocks import identity
from triskel.jacobian._elimination import Eliminator, unpack
from triskel.jacobian._fallback import is_real
from triskel.jacobian._graph import linearise
from triskel.jacobian._orders import CheckedOrder, resolve_order
from triskel.jacobian._program import FlatJaxpr, NoGraph
from triskel.jacobian._search import Search
from triskel.jacobian._sparse import SparseTensor, from_block, from_dense

# From the differentiated arrays and the other traced ones, to the outputs and the auxiliary arrays.
FlatFunction = Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]]

# What JAX raises when Python code needs the value of a traced array. For a shape or a slice it is
# the bare built-in, so only a call with the values themselves tells it from a fault in the code.
_NEEDS_VALUES = (TypeError, IndexError)


@dataclass(frozen=True)
class Result:
    """A function's values, its blocks by output and then by input, and what they cost."""

    outputs: list[Any]
    aux: list[Any]
    blocks: list[list[SparseTensor | None]]
    counts: dict[str, Any]


def accumulate(
    fun: FlatFunction,
    inputs: list[Any],
    others: list[Any],
    order: CheckedOrder,
    counted: bool,
    sparse: bool = False,
) -> Result:
    # Counts and sparse blocks speak of the function's own arrays, so those then stay whole.
    by_element = (order == "search" or isinstance(order, Search)) and not (counted or sparse)
    try:
        return _by_elimination(fun, inputs, others, order, by_element)
    except NoGraph as error:
        reason = error
    result = _by_jax(fun, inputs, others)  # If `fun` is at fault, this says how.
    if counted or isinstance(order, tuple):
        needless = "count_ops=False" if counted else 'an order such as "reverse"'
        raise ArgumentError(
            f"fun has no graph to eliminate, because {reason}. "
            f"With {needless}, JAX's reverse mode is used instead."
        ) from reason
    return result


def _by_elimination(
    fun: FlatFunction, inputs: list[Any], others: list[Any], order: CheckedOrder, by_element: bool
) -> Result:
    try:
        closed, (out_types, _) = jax.make_jaxpr(fun, return_shape=True)(inputs, others)
    except _NEEDS_VALUES as error:
        raise NoGraph("its Python code depends on its arguments' values") from error
    program, n = FlatJaxpr(closed), len(out_types)
    if by_element and inputs and _scalars.suits(program):
        return _by_element(program, n, inputs, others, order)
    graph, values, dtype = linearise(
        program, inputs + others, program.inputs[: len(inputs)], program.outputs[:n]
    )

    eliminator = Eliminator(graph, dtype)
    state = eliminator.start()
    works = {v: eliminator.eliminate(state, [v]) for v in resolve_order(order, graph)}
    counts = asdict(unpack(sum(works.values()) + eliminator.finish(state)))
    counts["order_counts"] = [(vertex, unpack(work).num_muls) for vertex, work in works.items()]

    def between(start: int | None, end: int | None, x: Any) -> SparseTensor | None:
        if start is None or end is None:
            return None
        block = identity(x.shape) if start == end else eliminator.block(state, start, end)
        return None if block is None else from_block(block, x.dtype)

    blocks = [
        [between(start, end, x) for start, x in zip(graph.inputs, inputs, strict=True)]
        for end in graph.outputs
    ]
    values = [value if isinstance(value, jax.Array) else jnp.asarray(value) for value in values]
    return Result(values[:n], values[n:], blocks, counts)


def _by_element(
    program: FlatJaxpr, count: int, inputs: list[Any], others: list[Any], order: CheckedOrder
) -> Result:
    """Eliminate with a vertex for each element. The first `count` outputs are not auxiliary."""
    sizes = [program.size(slot) for slot in program.inputs]

    def fun(inputs: list[Any], others: list[Any]) -> tuple[list[Any], list[Any]]:
        outputs = _scalars.run(program, _cut(inputs + others, sizes))
        return list(chain(*outputs[:count])), list(chain(*outputs[count:]))

    flat = ([y for x in group for y in _scalars.elements(x)] for group in (inputs, others))
    found = _by_elimination(fun, list(map(jnp.asarray, next(flat))), next(flat), order, False)
    avals = [program.avals[slot] for slot in program.outputs]
    values = [
        jnp.stack(items).reshape(aval.shape)
        for items, aval in zip(
            _cut(found.outputs + found.aux, [x.size for x in avals]), avals, strict=True
        )
    ]

    def block(rows: list[Any], y: Any, x: Any) -> SparseTensor:
        zero = jnp.zeros((), x.dtype)
        entries = [zero if entry is None else entry.dense() for entry in chain(*rows)]
        return from_dense(jnp.stack(entries).reshape(y.shape + x.shape), y.ndim)

    rows = [_cut(row, sizes[: len(inputs)]) for row in found.blocks]
    blocks: list[list[SparseTensor | None]] = [
        [block([row[k] for row in own], y, x) for k, x in enumerate(inputs)]
        for own, y in zip(_cut(rows, [y.size for y in values[:count]]), values, strict=False)
    ]
    return Result(values[:count], values[count:], blocks, {})


def _cut(items: list[Any], sizes: list[int]) -> list[list[Any]]:
    supply = iter(items)
    return [list(islice(supply, size)) for size in sizes]


def _by_jax(fun: FlatFunction, inputs: list[Any], others: list[Any]) -> Result:
    def real_outputs(inputs: list[Any]) -> tuple[list[Any], Any]:
        outputs, aux = fun(inputs, others)
        return [y if is_real(jax.typeof(y)) else None for y in outputs], (outputs, aux)

    rows, (outputs, aux) = jax.jacrev(real_outputs, has_aux=True)(inputs)
    blocks: list[list[SparseTensor | None]] = [
        [None] * len(inputs) if row is None else [from_dense(val, jnp.ndim(y)) for val in row]
        for y, row in zip(outputs, rows, strict=True)
    ]
    return Result(outputs, aux, blocks, {})
