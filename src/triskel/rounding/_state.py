"""An optimiser whose state is kept in a narrow type, and rounded at random."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from triskel.errors import ArgumentTypeError
from triskel.rounding._checks import as_key
from triskel.rounding._ops import cast


class RoundedState(NamedTuple):
    """The wrapped optimiser's state, and the words of the next key."""

    key: jax.Array
    inner_state: Any


def round_state(
    prngKey: ArrayLike, optimizer: optax.GradientTransformation
) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, with each step worked out in float32 and its state rounded with no bias.

    In bfloat16, an average such as Adam's `nu` sticks once a step is under half its last place.
    The state keeps the dtypes that `optimizer.init` gives it. The updates are float32, for
    `apply_updates` to round. The state carries the key, so give this one once.
    """
    if not isinstance(optimizer, optax.GradientTransformation):
        raise ArgumentTypeError(
            f"optimizer must be such as optax.adam(1e-3), not a {type(optimizer).__name__}"
        )
    first, inner = as_key(prngKey), optax.with_extra_args_support(optimizer)

    def init(params: Any) -> RoundedState:
        return RoundedState(jax.random.bits(first, (2,), jnp.uint32), inner.init(params))

    def update(updates: Any, state: RoundedState, params: Any = None, **extra: Any) -> Any:
        wide = jax.tree.map(_widened, (updates, state.inner_state, params))
        updates, moved = inner.update(*wide, **extra)
        leaves, structure = jax.tree.flatten(state.inner_state)
        key = jax.random.wrap_key_data(state.key, impl="threefry2x32")
        key, *subkeys = jax.random.split(key, 1 + len(leaves))
        rounded = [
            cast(subkey, new, old.dtype) if _is_narrow(old) else new
            for subkey, old, new in zip(subkeys, leaves, jax.tree.leaves(moved), strict=True)
        ]
        return updates, RoundedState(
            jax.random.key_data(key), jax.tree.unflatten(structure, rounded)
        )

    return optax.GradientTransformationExtraArgs(init, update)


def _is_narrow(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", jnp.dtype(float))
    return jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 4


def _widened(leaf: Any) -> Any:
    return leaf.astype(jnp.float32) if _is_narrow(leaf) else leaf
