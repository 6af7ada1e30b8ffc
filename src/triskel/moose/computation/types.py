"""Moose's value types."""

from triskel.language.types import (
    AesKeyType,
    AesTensorType,
    BytesType,
    FloatType,
    IntType,
    ShapeType,
    StringType,
    TensorType,
    UnitType,
    UnknownType,
    ValueType,
)

__all__ = [
    "AesKeyType", "AesTensorType", "BytesType", "FloatType", "IntType", "ShapeType", "StringType",
    "TensorType", "UnitType", "UnknownType", "ValueType",
]  # fmt: skip
