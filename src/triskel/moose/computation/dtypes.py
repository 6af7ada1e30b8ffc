"""Moose's element types."""

from triskel.dtypes import (
    DType,
    Fixed,
    bool_,
    float32,
    float64,
    int32,
    int64,
    ring64,
    uint32,
    uint64,
)
from triskel.errors import ArgumentError, ArgumentTypeError

__all__ = [
    "DType", "bool_", "fixed", "float32", "float64", "int32", "int64", "ring64", "uint32", "uint64",
]  # fmt: skip

_RING = 128


def fixed(integ: int, frac: int) -> Fixed:
    """A fixed-point type in the 128-bit ring. It encodes toward zero; `integ` is not enforced."""
    if not all(type(bits) is int for bits in (integ, frac)):
        raise ArgumentTypeError(f"`fixed` takes two ints, not {integ!r} and {frac!r}.")
    if min(integ, frac) < 0 or integ + frac >= _RING:
        raise ArgumentError(f"fixed({integ}, {frac}) does not fit the ring of {_RING} bits.")
    return Fixed(_RING, integ, frac, "stochastic", False)
