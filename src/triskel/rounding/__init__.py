"""Stochastic rounding for JAX: low-precision sums and casts that are right on average."""

from triskel.rounding._ops import add, add_mixed_precision, cast, drop_bits
from triskel.rounding._state import round_state
from triskel.rounding._trees import apply_updates, tree_add

__all__ = [
    "add",
    "add_mixed_precision",
    "apply_updates",
    "cast",
    "drop_bits",
    "round_state",
    "tree_add",
]
