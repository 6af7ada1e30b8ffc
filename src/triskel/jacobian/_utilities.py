"""Zero and identity blocks, for building Jacobians by hand."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.errors import ArgumentError, ArgumentTypeError


def zeros_like(invar: Any, outvar: Any) -> jax.Array:
    """Zeros whose shape is `invar`'s followed by `outvar`'s, in the dtype that the two promote to.

    Each is an array, a number, a `ShapeDtypeStruct` or a jaxpr variable. A Jacobian block has the
    output's axes first, so pass the output first to get one.
    """
    first, second = _type_of(invar, "invar"), _type_of(outvar, "outvar")
    return jnp.zeros((*first.shape, *second.shape), jnp.result_type(first, second))


def eye_like(shape: Sequence[int], out_len: int) -> jax.Array:
    """The identity between the first `out_len` axes of `shape` and the rest, both flattened.

    If the two halves differ in size, axes of equal length are paired from the left, each by a
    Kronecker delta, and the result repeats along the other axes: the Jacobian of a broadcast or a
    sum. If no axes pair up either, it is the flattened rectangular identity.
    """
    return eye_like_copy(shape, out_len, None)


def eye_like_copy(shape: Sequence[int], out_len: int, iota: jax.Array | None) -> jax.Array:
    """`eye_like`, cut from the identity matrix `iota` if that is large enough, in its dtype."""
    try:
        shape, out_len = tuple(map(operator.index, shape)), operator.index(out_len)
    except TypeError:
        raise ArgumentTypeError(
            f"shape must be a sequence of integers and out_len an integer; got {shape!r} and "
            f"{out_len!r}."
        ) from None
    if min(shape, default=0) < 0:
        raise ArgumentError(f"shape must have no negative length; got {shape}.")
    if not 0 <= out_len <= len(shape):
        raise ArgumentError(f"out_len must be from 0 to {len(shape)} for {shape}; got {out_len}.")

    dtype = float if iota is None else _type_of(iota, "iota").dtype
    rows, columns = math.prod(shape[:out_len]), math.prod(shape[out_len:])
    pairs: dict[int, int] = {}
    for i in range(out_len):
        matches = (j for j in range(out_len, len(shape)) if shape[j] == shape[i] > 1)
        if unused := [j for j in matches if j not in pairs.values()]:
            pairs[i] = unused[0]
    if rows == columns or not pairs:
        return identity_matrix(rows, columns, iota, dtype).reshape(shape)
    result = jnp.ones(shape, bool)
    for i, j in pairs.items():
        delta = identity_matrix(shape[i], shape[j], iota, bool)
        result &= jax.lax.broadcast_in_dim(delta, shape, (i, j))
    return result.astype(dtype)


def get_largest_tensor(tensors: Iterable[Any]) -> int:
    """The largest element count among arrays or jaxpr variables; 0 if there are none."""
    if not isinstance(tensors, Iterable):
        raise ArgumentTypeError(f"tensors must be a list of arrays, not {type(tensors).__name__}.")
    return max((math.prod(_type_of(x, "each of tensors").shape) for x in tensors), default=0)


def identity_matrix(rows: int, columns: int, iota: jax.Array | None, dtype: Any) -> jax.Array:
    if iota is not None:
        shape = _type_of(iota, "iota").shape
        if len(shape) != 2:
            raise ArgumentError(f"iota must be an identity matrix or None; got shape {shape}.")
        if rows <= shape[0] and columns <= shape[1]:
            return jnp.asarray(iota)[:rows, :columns].astype(dtype)
    return jnp.eye(rows, columns, dtype=dtype)


def _type_of(x: Any, name: str) -> Any:
    if isinstance(x, int | float | complex | np.ndarray | np.generic):
        return jax.typeof(x)
    x = getattr(x, "aval", x)
    if not hasattr(x, "shape"):
        raise ArgumentTypeError(
            f"{name} must be an array, a number or a jaxpr variable, not {type(x).__name__}."
        )
    return x
