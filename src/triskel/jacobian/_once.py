"""Make XLA compute a sine once, however many entries of a Jacobian use it.

On a CPU each result is a loop of its own, into which XLA copies every operation that it deems
cheap. It deems sine and cosine so, though each costs as much as dozens of products. It drops an
`optimization_barrier` before it copies, but it never copies a division.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

RECOMPUTED = ("sin", "cos")


def once(x: Any) -> Any:
    """`x`, bit for bit. Other platforms, and secret shares, do nothing for it."""
    is_traced_float = isinstance(x, jax.core.Tracer) and jnp.issubdtype(x.dtype, jnp.floating)
    return _stored(x) if is_traced_float else x


def is_once(eqn: JaxprEqn) -> bool:
    """Whether an equation is a call of `once`, which is no vertex of a Jacobian's own graph."""
    body = eqn.params["call_jaxpr"].eqns if eqn.primitive.name == "custom_jvp_call" else []
    return len(body) == 1 and body[0].params.get("name") == _triskel_once.__name__


def _triskel_once(x: jax.Array) -> jax.Array:
    # A divisor of 1 that the compiler cannot see through. NaN over NaN is still NaN.
    return lax.platform_dependent(x, cpu=lambda x: x / jnp.where(x != x, x, 1), default=lambda x: x)


_stored = jax.custom_jvp(jax.jit(_triskel_once))
_stored.defjvp(lambda primals, tangents: (_stored(*primals), tangents[0]))
