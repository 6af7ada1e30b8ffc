"""Where expressions become a JAX function's arguments, and its results become expressions."""

import functools
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from triskel import dtypes
from triskel.dtypes import DType
from triskel.errors import ArgumentError, ArgumentTypeError, TraceError
from triskel.graph.node import Node, Part
from triskel.graph.ops import OPS, REAL, TENSOR, operands
from triskel.importers.jaxpr import values
from triskel.importers.jaxpr.interpreter import Interpreter
from triskel.importers.jaxpr.tracing import Operand, is_array, traced
from triskel.language.draws import in_jax
from triskel.language.emit import Site, Where
from triskel.language.expression import Expression
from triskel.rewrite.needs import moment_type, moments

_DEFAULT = dtypes.fixed(13, 18)
_NOT_GIVEN = "The JAX function uses an expression that it was not given. Pass it as an argument."


def from_jax(
    fn: Callable[..., Any],
    *,
    dtype: DType | None = None,
    placement: Where = None,
    max_turns: int | None = None,
) -> Callable[..., Any]:
    """Turn a JAX function into a function of expressions, which runs on the current placement.

    Arguments and results are pytrees. An array among the arguments is a public constant, as is
    whatever `fn` closes over. Other leaves, such as numbers and strings, reach `fn` as they are.

    Args:
        fn: Anything that `jax.jit` could compile.
        dtype: The type that stands for JAX's floats. By default it is that of the private
            arguments; if none has one, it is `fixed(13, 18)` on shares and `float64` on a host.
        placement: Where it runs, if not on the current placement.
        max_turns: Lets a `while_loop` stop on a private value. Such a loop always takes this many
            turns, and the run fails if they were too few.
    """
    if max_turns is not None and not (isinstance(max_turns, int | np.integer) and max_turns > 0):
        raise ArgumentError(f"`max_turns` is a whole number from 1 up, not {max_turns!r}.")
    if not callable(fn):
        raise ArgumentTypeError(f"`from_jax` takes a function, not a {type(fn).__name__}.")
    if dtype is not None and not (isinstance(dtype, DType) and dtype.kind in REAL):
        raise ArgumentTypeError(
            f"`dtype` stands for JAX's floats, so it is fixed(i, f) or a float, not {dtype!r}."
        )

    @functools.wraps(fn, updated=())
    def run(*args: Any, **kwargs: Any) -> Any:
        return _Call(fn, Site.of(placement), (args, kwargs)).results(
            dtype, max_turns and int(max_turns)
        )

    return run


class _Call:
    """One call of a JAX function on expressions."""

    def __init__(self, fn: Callable[..., Any], site: Site, arguments: Any) -> None:
        self._fn, self._site = fn, site
        self._arguments = arguments
        self._given = [x for x in jax.tree.leaves(arguments) if _is_traced(x)]
        self._returned: Any = None

    def _on_arrays(self, *arrays: Any) -> list[Any]:
        args, kwargs = _replaced(self._arguments, _is_traced, arrays)
        token = in_jax.set(True)
        try:
            self._returned = self._fn(*args, **kwargs)
        except (TypeError, TraceError) as error:
            if not _came_from_an_expression(error):
                raise
            raise self._site.refuse(_NOT_GIVEN) from None
        finally:
            in_jax.reset(token)
        leaves = jax.tree.leaves(self._returned)
        if any(isinstance(leaf, Expression) for leaf in leaves):
            raise self._site.refuse(_NOT_GIVEN)
        return [leaf for leaf in leaves if is_array(leaf)]

    def results(self, dtype: DType | None, max_turns: int | None) -> Any:
        site = self._site
        nodes = [x._node for x in self._given if isinstance(x, Expression)]
        arrays = [self._operand(x) for x in self._given]
        b = Interpreter(site.placement, _real_type(site, nodes, dtype), site.origin)
        b.max_turns = max_turns
        with traced(self._on_arrays, arrays, site.origin) as program:
            args = [
                self._entered(b, x._node, aval.dtype)
                if isinstance(x, Expression)
                else values.from_array(b, x, aval.dtype)
                for x, aval in zip(self._given, program.in_avals, strict=True)
            ]
            results = [values.accepted(x) for x in b.run(program, args)]
        b.noise.warn()
        given = [x for x in args if isinstance(x, Node)]
        results = _after_encoding(b, given, results)
        if fine := moment_type(b.real):
            averages = moments(Part(results, given))
            results = [b.cast(x, fine) if x in averages else x for x in results]
        results = [b.full(x, y.shape) for x, y in zip(results, program.out_avals, strict=True)]
        return _replaced(self._returned, is_array, [Expression(x) for x in results])

    def _operand(self, leaf: Any) -> Operand:
        if not isinstance(leaf, Expression):
            return Operand(leaf.shape, np.float64 if values.is_float(leaf.dtype) else leaf.dtype)
        node = leaf._node
        if node.dtype.kind not in TENSOR:
            raise self._site.refuse(f"A JAX function takes numbers, not a {node.dtype!r}.")
        dtype = np.float64 if node.dtype.kind in REAL else _declared(node)
        return Operand(self._site.dims(node, "`from_jax`"), dtype)

    def _entered(self, b: Interpreter, node: Node, dtype: Any) -> Node:
        wanted = b.type_for(dtype, node.public)
        if node.value is not None:
            return b.shrunk(b.constant(node.value, wanted))
        if node.dtype == moment_type(b.real) and not node.public:
            return b.cast(self._site.pull(node), wanted)
        return self._site.pull(self._site.cast(node, wanted))


def _after_encoding(b: Interpreter, args: list[Node], results: list[Node]) -> list[Node]:
    """The results, made to depend on each argument that the function only tests for NaN or inf.

    Such a test is answered while tracing, since a host refuses to encode those values. But a host
    encodes only what is used.
    """
    tested, used = (
        {*ends, *(y for x in set(Part(ends, args).nodes) - set(args) for y in x.args)}
        for ends in (b.trusted, results)
    )
    for x in args:
        if b.rounds(x) and x.size and x in tested and x not in used:
            first = b.slice(b.reshape(x, (x.size,)), 0, 0, 1)
            never = b.reshape(b.op("less", first, first), ())
            results = [
                b.op("xor", y, never)
                if y.dtype.is_boolean
                else b.op("add", y, b.cast(never, b.real if y.dtype.is_float else y.dtype))
                for y in results
            ]
    return results


def _declared(node: Node) -> np.dtype[Any]:
    """NumPy's type for it: as narrow as it was declared, if it has only been moved since."""
    while node.op == "identity" or (OPS[node.op].moves and len(operands(node)) == 1):
        node = node.args[0]
    return np.dtype(
        (node.op in ("argument", "constant") and node.dtype.narrow) or node.dtype.storage
    )


def _real_type(site: Site, nodes: Sequence[Node], chosen: DType | None) -> DType:
    shared = site.placement.kind == "replicated"
    found = {node.dtype for node in nodes if node.dtype.kind in REAL and not node.public}
    found = {chosen} if chosen else found - {moment_type(dtype) for dtype in found}
    if shared and any(dtype.is_float for dtype in found):
        raise site.refuse(
            f"A float cannot be shared on {site.placement.name!r}. Cast it on its host first, "
            "or give `from_jax` a type, as in `dtype=fixed(13, 18)`."
        )
    if found == {dtypes.float32, dtypes.float64}:
        return dtypes.float64
    if len(found) > 1:
        raise site.refuse(
            f"`from_jax` got the types {' and '.join(sorted(map(repr, found)))}. "
            "Give it `dtype=` to say which one stands for JAX's floats."
        )
    return found.pop() if found else _DEFAULT if shared else dtypes.float64


def _came_from_an_expression(error: Exception) -> bool:
    """Whether one of an expression's methods raised it, or JAX did on meeting an expression."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = {frame.f_globals.get("__name__") for frame, _ in frames}
    return Expression.__module__ in modules or Expression.__name__ in str(error)


def _is_traced(leaf: Any) -> bool:
    return isinstance(leaf, Expression) or is_array(leaf)


def _replaced(tree: Any, chosen: Callable[[Any], bool], new: Sequence[Any]) -> Any:
    supply = iter(new)
    return jax.tree.map(lambda leaf: next(supply) if chosen(leaf) else leaf, tree)
