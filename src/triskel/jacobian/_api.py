"""`jacve` and `jacrev`: two calling conventions for one elimination."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.jacobian._accumulate import Result, accumulate
from triskel.jacobian._orders import CheckedOrder, Order, check_order, integers


def jacve(
    fun: Callable[..., Any],
    order: Order,
    argnums: int | Sequence[int] = (0,),
    has_aux: bool = False,
    count_ops: bool = False,
    sparse_representation: bool = False,
) -> Callable[..., Any]:
    """Return a function that gives `fun`'s Jacobian by vertex elimination, as graphax does.

    The Jacobian is indexed [output][argument], and a block has the output's axes and then the
    argument's. The argument level vanishes for one argnum. The output level vanishes for one
    output if `fun` is given several arguments; otherwise it is a tuple of one.

    Args:
        fun: A function of arrays or pytrees.
        order: `"forward"` (or `"fwd"`), `"reverse"` (or `"rev"`), `"markowitz"`, `"search"`, a
            `Search`, or a list of vertices. Those are the equations of `fun`'s jaxpr, numbered
            from 1 with nested `jit` calls written out; list all but the final outputs.
        argnums: The positional arguments to differentiate by.
        has_aux: Return (`fun`'s outputs, Jacobian). This is not JAX's meaning; see `jacrev`.
        count_ops: Return (Jacobian, counts), whatever `has_aux` is. The dict has the fields of
            `Counts`, and `order_counts`: each (vertex, multiplications), in the order used.
        sparse_representation: Give each block as a `SparseTensor`, or as None if it is
            unconnected.
    """
    checked, numbers = _check(fun, order, argnums)

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        call = _Call(fun, numbers, args, kwargs, has_aux=False, like_jax=False)
        result = accumulate(
            call, call.inputs, call.others, checked, count_ops, sparse_representation
        )
        rows = call.rows(result, sparse_representation, unwrap=len(numbers) == 1)
        tree, several = call.out_tree, len(args) + len(kwargs) > 1
        if tree == jax.tree.structure(0):
            jac = rows[0] if several else (rows[0],)
        elif several and tree in (jax.tree.structure((0,)), jax.tree.structure([0])):
            jac = rows[0]
        else:
            jac = tree.unflatten(rows)
        if count_ops:
            return jac, result.counts
        return (tree.unflatten(result.outputs), jac) if has_aux else jac

    return jacobian


def jacrev(
    fun: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    *,
    order: Order = "reverse",
) -> Callable[..., Any]:
    """A drop-in for `jax.jacrev`, with its arguments and results, and an `order` as in `jacve`.

    Derivatives by complex or integer arguments are left to `jax.jacrev`.
    """
    checked, numbers = _check(fun, order, argnums)
    unwrap = np.ndim(argnums) == 0

    @functools.wraps(fun, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        chosen = jax.tree.leaves([args[k] for k in _positions(numbers, len(args))])
        dtypes = [jax.typeof(x).dtype for x in chosen if isinstance(x, _NUMERIC)]
        complex_ = [jnp.issubdtype(dtype, jnp.complexfloating) for dtype in dtypes]
        if holomorphic and not all(complex_):
            raise ArgumentTypeError("holomorphic=True needs complex arguments in argnums.")
        if any(complex_) or (allow_int and not all(map(_is_float, dtypes))):
            native = numbers[0] if unwrap else numbers
            return jax.jacrev(fun, native, has_aux, holomorphic, allow_int)(*args, **kwargs)

        call = _Call(fun, numbers, args, kwargs, has_aux=has_aux, like_jax=True)
        result = accumulate(call, call.inputs, call.others, checked, counted=False)
        jac = call.out_tree.unflatten(call.rows(result, sparse=False, unwrap=unwrap))
        return (jac, call.rebuild_aux(result.aux)) if has_aux else jac

    return jacobian


_TRACED = jax.Array | np.ndarray | np.floating | float
_NUMERIC = _TRACED | np.generic | int | complex


class _Call:
    """One call of the user's function, seen as a function of flat lists of arrays.

    With `like_jax`, the arguments that are not differentiated reach the function untouched, and
    every output must be a float. Otherwise their arrays and floats are traced too, so that the
    vertices and counts are the same with and without `jit`.
    """

    _in_tree: Any
    # These two are known once the function has been called.
    out_tree: Any
    rebuild_aux: Callable[[list[Any]], Any]

    def __init__(
        self,
        fun: Callable[..., Any],
        argnums: tuple[int, ...],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        has_aux: bool,
        like_jax: bool,
    ) -> None:
        self._fun, self._has_aux, self._like_jax = fun, has_aux, like_jax
        self._positions = _positions(argnums, len(args))
        for k in self._positions:
            for leaf in jax.tree.leaves(args[k]):
                if not isinstance(leaf, _NUMERIC) or not _is_float(jax.typeof(leaf).dtype):
                    raise ArgumentTypeError(
                        f"argnums names argument {k}, which must hold only real floats, not "
                        f"{_describe(leaf)}."
                    )
        leaves, self._in_tree = jax.tree.flatten(tuple(args[k] for k in self._positions))
        self.inputs = [jnp.asarray(leaf) for leaf in leaves]
        rest = [None if k in self._positions else x for k, x in enumerate(args)], kwargs
        self.others: list[Any] = []
        self._rebuild_rest: Callable[[list[Any]], Any] = lambda _: rest
        if not like_jax:
            others, self._rebuild_rest = _split(rest, _TRACED)
            self.others = [jnp.asarray(x) for x in others]

    def __call__(self, inputs: list[Any], others: list[Any]) -> tuple[list[Any], list[Any]]:
        rest, kwargs = self._rebuild_rest(others)
        chosen = dict(zip(self._positions, self._in_tree.unflatten(inputs), strict=True))
        out, aux = self._fun(*(chosen.get(k, x) for k, x in enumerate(rest)), **kwargs), None
        if self._has_aux:
            if not isinstance(out, tuple | list) or len(out) != 2:
                raise ArgumentTypeError("With has_aux=True, fun must return a pair (output, aux).")
            out, aux = out
        outputs, self.out_tree = jax.tree.flatten(out)
        allowed = (jnp.floating,) if self._like_jax else (jnp.floating, jnp.integer, jnp.bool_)
        for y in outputs:
            if not isinstance(y, _NUMERIC) or not any(
                jnp.issubdtype(jax.typeof(y).dtype, kind) for kind in allowed
            ):
                raise ArgumentTypeError(f"fun must return real floats, not {_describe(y)}.")
        aux_arrays, self.rebuild_aux = _split(aux, jax.Array)
        return outputs, aux_arrays

    def rows(self, result: Result, sparse: bool, unwrap: bool) -> list[Any]:
        """For each output, its blocks in the structure of the arguments."""
        rows = []
        for y, blocks in zip(result.outputs, result.blocks, strict=True):
            leaves: list[Any] = blocks
            if not sparse:
                leaves = [
                    jnp.zeros(np.shape(y) + x.shape, x.dtype) if block is None else block.dense()
                    for x, block in zip(self.inputs, blocks, strict=True)
                ]
            row = self._in_tree.unflatten(leaves)
            rows.append(row[0] if unwrap else row)
        return rows


def _split(tree: Any, types: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """A pytree's leaves of the given types, and a function that puts others in their places."""
    structure: Any
    leaves, structure = jax.tree.flatten(tree)
    picked = [k for k, leaf in enumerate(leaves) if isinstance(leaf, types)]

    def rebuild(values: list[Any]) -> Any:
        replaced = dict(zip(picked, values, strict=True))
        return structure.unflatten(replaced.get(k, leaf) for k, leaf in enumerate(leaves))

    return [leaves[k] for k in picked], rebuild


def _check(fun: Any, order: Order, argnums: Any) -> tuple[CheckedOrder, tuple[int, ...]]:
    if not callable(fun):
        raise ArgumentTypeError(f"fun must be a function, not {type(fun).__name__}.")
    numbers = integers([argnums]) or integers(argnums)
    if numbers is None:
        raise ArgumentTypeError(
            f"argnums must be an integer or a sequence of integers, not {argnums!r}."
        )
    if not numbers:
        raise ArgumentError("argnums must name at least one argument.")
    return check_order(order), numbers


def _positions(argnums: tuple[int, ...], count: int) -> list[int]:
    if not all(-count <= k < count for k in argnums):
        raise ArgumentTypeError(
            f"argnums={argnums} is out of range for a call with {count} positional arguments."
        )
    positions = [k % count for k in argnums]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums must name each argument once; got {argnums}.")
    return positions


def _is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _describe(x: Any) -> str:
    return str(getattr(x, "dtype", type(x).__name__))
