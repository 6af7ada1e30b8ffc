"""Weight initializers for JAX, as values that can be compared and stored."""

from triskel.init._builder import TensorBuilder
from triskel.init._checks import InitializeTensorError, InvalidKind
from triskel.init._initializers import (
    Constant,
    Initializer,
    Normal,
    Orthogonal,
    Uniform,
    Zeros,
)
from triskel.init._variance import VarianceScale

__all__ = [
    "Constant",
    "InitializeTensorError",
    "Initializer",
    "InvalidKind",
    "Normal",
    "Orthogonal",
    "TensorBuilder",
    "Uniform",
    "VarianceScale",
    "Zeros",
]
