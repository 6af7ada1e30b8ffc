"""Stochastic sums of pytrees, with one subkey for each leaf."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from triskel.errors import ArgumentError
from triskel.rounding._checks import as_array, as_coin, as_float, as_key, check_broadcast
from triskel.rounding._formats import narrower
from triskel.rounding._ops import rounded_sum


def tree_add(prngKey: ArrayLike, tree_x: Any, tree_y: Any, is_biased: bool = True) -> Any:
    """`add`, leaf by leaf, on two pytrees of the same structure.

    Two integer leaves, such as step counts, are added exactly.
    """
    weighted = as_coin(is_biased)

    def add_leaves(key: jax.Array, path: str, x: Any, y: Any) -> jax.Array | None:
        if x is None and y is None:
            return None
        x_name, y_name = f"tree_x{path}", f"tree_y{path}"
        x, y = as_array(x_name, x), as_array(y_name, y)
        check_broadcast(x_name, x, y_name, y)
        if _is_integer(x) and _is_integer(y):
            return x + y
        x, y = as_float(x_name, x), as_float(y_name, y)
        return rounded_sum(key, (x, y), narrower(x.dtype, y.dtype), weighted)

    return _map_with_keys(add_leaves, prngKey, tree_x, tree_y, "tree_x and tree_y")


def apply_updates(prngKey: ArrayLike, params: Any, updates: Any) -> Any:
    """`optax.apply_updates` with unbiased stochastic rounding.

    Each parameter keeps its dtype and shape, whatever its update's dtype. An update of None leaves
    its parameter alone, as in Equinox. The two parts of a complex parameter are rounded apart, and
    an integer parameter is updated as Optax does it.
    """
    return _map_with_keys(_apply_update, prngKey, params, updates, "params and updates")


def _apply_update(key: jax.Array, path: str, param: Any, update: Any) -> Any:
    # `grad` gives an integer parameter a float0, which has no value.
    if param is None or update is None or getattr(update, "dtype", None) == jax.dtypes.float0:
        return param
    param_name, update_name = f"params{path}", f"updates{path}"
    param, update = as_array(param_name, param), as_array(update_name, update)
    if check_broadcast(param_name, param, update_name, update) != param.shape:
        raise ArgumentError(
            f"{update_name} must broadcast to its parameter's shape, {param.shape}; "
            f"got {update.shape}"
        )
    if jnp.iscomplexobj(param):
        real_key, imag_key = jax.random.split(key)
        return lax.complex(
            _apply_update(real_key, path, param.real, update.real),
            _apply_update(imag_key, path, param.imag, update.imag),
        )
    if _is_integer(param):
        return (param + update).astype(param.dtype)
    terms = as_float(param_name, param), as_float(update_name, update)
    return rounded_sum(key, terms, param.dtype, True)


def _map_with_keys(
    combine: Callable[[jax.Array, str, Any, Any], Any], key: Any, left: Any, right: Any, names: str
) -> Any:
    """The tree of `combine(subkey, path, left leaf, right leaf)`. None counts as a leaf."""
    structure: Any
    leaves, structure = jax.tree.flatten_with_path(left, is_leaf=lambda node: node is None)
    try:
        partners = structure.flatten_up_to(right)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{names} must have the same structure: {error}") from None
    subkeys = jax.random.split(as_key(key), len(leaves))
    return structure.unflatten(
        combine(subkey, jax.tree_util.keystr(path), leaf, partner)
        for subkey, (path, leaf), partner in zip(subkeys, leaves, partners, strict=True)
    )


def _is_integer(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer)
