"""Jacobians by cross-country vertex elimination, in plain JAX.

Each equation of a function is a vertex, and edges carry local derivatives. Forward and reverse mode
are two orders in which to eliminate the vertices; others often need fewer multiplications.
"""

from triskel.jacobian._api import jacrev, jacve
from triskel.jacobian._counts import (
    Counts,
    count_muls,
    count_muls_jaxpr,
    multiplications,
    secret_products,
)
from triskel.jacobian._search import Search
from triskel.jacobian._sparse import SparseTensor
from triskel.jacobian._utilities import eye_like, eye_like_copy, get_largest_tensor, zeros_like

__all__ = [
    "Counts",
    "Search",
    "SparseTensor",
    "count_muls",
    "count_muls_jaxpr",
    "eye_like",
    "eye_like_copy",
    "get_largest_tensor",
    "jacrev",
    "jacve",
    "multiplications",
    "secret_products",
    "zeros_like",
]
