"""JAX functions as graphs."""

from triskel.importers.jaxpr import rules  # noqa: F401
from triskel.importers.jaxpr.boundary import from_jax

__all__ = ["from_jax"]
