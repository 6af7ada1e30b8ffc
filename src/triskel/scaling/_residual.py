"""Residual connections: (tau * branch + skip) / sqrt(1 + tau²).

The branch's weight multiplies its value at the sum, but its gradient only at the split. So the
branch sees unit scale in both directions, and the input's gradient is still the true one.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from triskel.scaling import _checks as check
from triskel.scaling._scale import Factor, factor, rescale, scaled_op, settle


def residual_weights(tau: Factor) -> tuple[Factor, Factor]:
    """The weights of the branch and of the skip, whose squares sum to 1."""
    tau = factor("tau", tau, low=0)
    length = math.hypot(1, tau) if isinstance(tau, float) else jnp.hypot(1, tau)
    return settle(tau / length), settle(1 / length)


def _weighted(name: str, plain: Callable[..., Any], operands: list[jax.Array], tau: Factor) -> Any:
    branch, skip = residual_weights(tau)
    if isinstance(branch, float):
        return scaled_op(name, plain, operands, [1.0], branch=branch, skip=skip)
    return plain(*operands, branch=branch, skip=skip)


def _split(x: jax.Array, *, branch: Factor, skip: Factor) -> tuple[jax.Array, jax.Array]:
    return rescale(x, bwd=branch), rescale(x, bwd=skip)


def _join(x: jax.Array, y: jax.Array, *, branch: Factor, skip: Factor) -> jax.Array:
    return rescale(x, fwd=branch) + rescale(y, fwd=skip)


def residual_split(input: ArrayLike, tau: Factor = 1.0) -> tuple[jax.Array, jax.Array]:
    """(residual, skip), both equal to `input`, for `residual_add` with the same `tau`."""
    return _weighted("residual_split", _split, [check.floats("input", input)], tau)


def residual_add(residual: ArrayLike, skip: ArrayLike, tau: Factor = 1.0) -> jax.Array:
    """Join what `residual_split` parted. A larger `tau` favours the residual branch."""
    x, y = check.floats("residual", residual), check.floats("skip", skip)
    check.broadcast("the shapes of residual and skip", x.shape, y.shape)
    return _weighted("residual_add", _join, [x, y], tau)


def residual_apply(
    fn: Callable[[jax.Array], jax.Array], input: ArrayLike, tau: Factor = 1.0
) -> jax.Array:
    """Run `fn` as a residual branch: `residual_split`, `fn`, then `residual_add`."""
    check.function("fn", fn)
    residual, skip = residual_split(input, tau)
    return residual_add(fn(residual), skip, tau)


def transformer_residual_scaling_rule(
    residual_mult: float = 1.0, residual_attn_ratio: float = 1.0
) -> Callable[[int, int], float]:
    """The function tau(index, layers) for a stack of alternating attention and MLP branches.

    `layers` counts branches, two to a block, and those with an even index are attention.
    `residual_mult` weighs all the branches against the embedding, and `residual_attn_ratio`
    weighs attention against the MLPs.
    """
    return _TransformerRule(
        check.number("residual_mult", residual_mult, 0),
        check.number("residual_attn_ratio", residual_attn_ratio, 0),
    )


@dataclasses.dataclass(frozen=True, repr=False)
class _TransformerRule:
    """Unlike a closure it compares by value, so equal layers stay equal and share compilations."""

    mult: float
    ratio: float

    def __call__(self, index: int, layers: int) -> float:
        check.integer("index", index, 0, check.integer("layers", layers) - 1)
        mlp = self.mult * math.sqrt(2 / (1 + self.ratio**2))
        attention = self.ratio * mlp
        # The variance so far of an unnormalised stream, whose embedding has variance layers / 2.
        variance = layers / 2 + (index + 1) // 2 * attention**2 + index // 2 * mlp**2
        return (mlp if index % 2 else attention) / math.sqrt(variance)

    def __repr__(self) -> str:
        return f"transformer_residual_scaling_rule({self.mult}, {self.ratio})"
