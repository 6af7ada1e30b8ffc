"""Moose's ops, with Moose's signatures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from triskel.errors import ArgumentError, DTypeError
from triskel.language import types
from triskel.language.emit import Site, Where
from triskel.language.origin import here
from triskel.moose.computation import dtypes
from triskel.moose.edsl import _expression
from triskel.moose.edsl._expression import (
    Expression,
    alike,
    as_dtype,
    binary,
    booleans,
    dtype_of,
    literal,
    operand,
    unary,
)

__all__ = [
    "abs", "add", "add_n", "argmax", "atleast_2d", "cast", "concatenate", "constant", "decrypt",
    "div", "dot", "exp", "expand_dims", "greater", "identity", "index_axis", "inverse", "less",
    "load", "log", "log2", "logical_and", "logical_or", "maximum", "mean", "mul", "mux", "ones",
    "output", "relu", "reshape", "save", "select", "shape", "sigmoid", "sliced", "softmax", "sqrt",
    "square", "squeeze", "strided_slice", "sub", "sum", "transpose", "zeros",
]  # fmt: skip


def _named(op: Callable[..., Expression], name: str) -> Callable[..., Expression]:
    op.__name__ = op.__qualname__ = name.lower()
    return op


def _binary(kind: str) -> Callable[..., Expression]:
    def op(lhs: Any, rhs: Any, placement: Where = None) -> Expression:
        return binary(kind, lhs, rhs, placement)

    return _named(op, f"logical_{kind}" if kind in ("And", "Or") else kind)


def _unary(kind: str) -> Callable[..., Expression]:
    def op(x: Any, placement: Where = None) -> Expression:
        return unary(kind, x, placement)

    return _named(op, kind)


def _along(kind: str) -> Callable[..., Expression]:
    def op(x: Any, axis: Any = None, placement: Where = None) -> Expression:
        return unary(kind, x, placement, axis=Site.of(placement).axes(axis))

    return _named(op, kind)


def _filled(kind: str) -> Callable[..., Expression]:
    def op(shape: Any, dtype: Any, placement: Where = None) -> Expression:
        vtype = types.TensorType(as_dtype(dtype))
        return Expression(kind, [_lengths(shape, placement)], vtype, placement)

    return _named(op, kind)


add, sub, mul, div, dot = map(_binary, ("Add", "Sub", "Mul", "Div", "Dot"))
less, greater, logical_and, logical_or = map(_binary, ("Less", "Greater", "And", "Or"))
abs, relu, exp, log, log2 = map(_unary, ("Abs", "Relu", "Exp", "Log", "Log2"))
sqrt, sigmoid, inverse, transpose = map(_unary, ("Sqrt", "Sigmoid", "Inverse", "Transpose"))
sum, mean, squeeze = map(_along, ("Sum", "Mean", "Squeeze"))
ones, zeros = map(_filled, ("Ones", "Zeros"))


def _whole(placement: Where, **attrs: Any) -> dict[str, int]:
    site = Site.of(placement)
    return {name: site.whole(value, name) for name, value in attrs.items()}


def _variadic(kind: str, arrays: Any, placement: Where, **attrs: Any) -> Expression:
    if not isinstance(arrays, list | tuple) or not arrays:
        raise ArgumentError(f"{here()}: This op takes a list or a tuple of at least one tensor.")
    return Expression(kind, *alike(arrays, placement), placement, **attrs)


def _lengths(shape: Any, placement: Where) -> Expression:
    if isinstance(shape, Expression):
        return shape
    if isinstance(shape, list | tuple) and any(isinstance(x, Expression) for x in shape):
        parts = [reshape(operand(x, placement), [-1], placement) for x in shape]
        return concatenate(parts, 0, placement)
    value = Site.of(placement).lengths(shape).value.reshape(-1)
    return Expression("Constant", [], types.ShapeType(), placement, value=value)


def _text(value: Any, placement: Where) -> Expression:
    text = operand(value, placement) if isinstance(value, str | Expression) else None
    if text is None or text.vtype not in (types.StringType(), types.UnknownType()):
        raise DTypeError(f"{here()}: A key or a query is a string, not {value!r}.")
    return text


def square(x: Any, placement: Where = None) -> Expression:
    return mul(x, x, placement)


def add_n(arrays: Any, placement: Where = None) -> Expression:
    return _variadic("AddN", arrays, placement)


def maximum(arrays: Any, placement: Where = None) -> Expression:
    """The largest of a list of tensors, element by element."""
    return _variadic("Maximum", arrays, placement)


def concatenate(arrays: Any, axis: int = 0, placement: Where = None) -> Expression:
    return _variadic("Concat", arrays, placement, **_whole(placement, axis=axis))


def shape(x: Any, placement: Where = None) -> Expression:
    return Expression("Shape", [operand(x, placement)], types.ShapeType(), placement)


def softmax(x: Any, axis: int, upmost_index: int, placement: Where = None) -> Expression:
    """Normalises over the whole axis. `upmost_index` makes no difference."""
    return unary("Softmax", x, placement, **_whole(placement, axis=axis, upmost_index=upmost_index))


def argmax(x: Any, axis: int, upmost_index: int, placement: Where = None) -> Expression:
    """A uint64. On a replicated placement, only indices below `upmost_index` count."""
    attrs = _whole(placement, axis=axis, upmost_index=upmost_index)
    vtype = types.TensorType(dtypes.uint64)
    return Expression("Argmax", alike([x], placement)[0], vtype, placement, **attrs)


def reshape(x: Any, shape: Any, placement: Where = None) -> Expression:
    operands, vtype = alike([operand(x, placement)], placement)
    return Expression("Reshape", [*operands, _lengths(shape, placement)], vtype, placement)


def mux(selector: Any, x: Any, y: Any, placement: Where = None) -> Expression:
    """x where the selector is true, and y elsewhere."""
    operands, vtype = alike([x, y], placement)
    return Expression("Mux", [*booleans([selector], placement), *operands], vtype, placement)


def expand_dims(x: Any, axis: Any, placement: Where = None) -> Expression:
    site = Site.of(placement)
    axes = site.axes(axis if np.ndim(axis) else [axis])
    return unary("ExpandDims", x, placement, axis=axes)


def index_axis(x: Any, axis: int, index: int, placement: Where = None) -> Expression:
    return unary("IndexAxis", x, placement, **_whole(placement, axis=axis, index=index))


def strided_slice(x: Any, slices: Any, placement: Where = None) -> Expression:
    return _expression.sliced(x, slices, placement)


def sliced(x: Any, begin: int, end: int, placement: Where = None) -> Expression:
    return _expression.sliced(x, slice(begin, end), placement)


def identity(x: Any, placement: Where = None) -> Expression:
    x = operand(x, placement)
    return Expression("Identity", [x], x.vtype, placement)


def select(x: Any, axis: int, index: Any, placement: Where = None) -> Expression:
    """The entries along `axis` where the boolean vector `index` is true."""
    operands, vtype = alike([operand(x, placement)], placement)
    inputs = [*booleans([index], placement), *operands]
    return Expression("Select", inputs, vtype, placement, **_whole(placement, axis=axis))


def atleast_2d(x: Any, to_column_vector: bool = False, placement: Where = None) -> Expression:
    return unary("AtLeast2D", x, placement, to_column_vector=bool(to_column_vector))


def constant(
    value: Any, dtype: Any = None, vtype: types.ValueType | None = None, placement: Where = None
) -> Expression:
    """A value in the program. A tensor on a host is given to that host alone."""
    vtype = types.merge(dtype, vtype)
    if isinstance(value, str):
        if vtype not in (None, types.StringType()):
            raise ArgumentError(f"{here()}: A string cannot be a constant of {vtype!r}.")
        return operand(value, placement)
    if vtype == types.ShapeType():
        return _lengths(value, placement)
    if isinstance(vtype, types.TensorType):
        return literal(value, as_dtype(vtype.dtype), placement)
    vtype = vtype or {float: types.FloatType(), int: types.IntType()}.get(type(value))
    if vtype is None:
        return literal(value, None, placement)
    if vtype not in (types.FloatType(), types.IntType()) or np.ndim(value):
        raise ArgumentError(f"{here()}: This value cannot be a constant of {vtype!r}.")
    number = literal(value, types.layout(vtype, None)[0], placement)
    return Expression("Constant", [], vtype, placement, **number._attrs)


def cast(x: Any, dtype: Any, placement: Where = None) -> Expression:
    """The tensor in another dtype. If it has that one already, it is returned where it lies."""
    x, dtype = operand(x, placement), as_dtype(dtype)
    if dtype_of(x) == dtype and isinstance(x.vtype, types.TensorType):
        return x
    return Expression("Cast", [x], types.TensorType(dtype), placement)


def load(
    key: Any,
    query: Any = "",
    dtype: Any = None,
    vtype: types.ValueType | None = None,
    placement: Where = None,
) -> Expression:
    inputs = [_text(key, placement), _text(query, placement)]
    return Expression("Load", inputs, checked(types.merge(dtype, vtype)), placement)


def checked(vtype: types.ValueType | None) -> types.ValueType:
    """A declared type, which may hold only Moose's dtypes."""
    if isinstance(vtype, types.TensorType | types.AesTensorType):
        as_dtype(vtype.dtype)
    return vtype or types.UnknownType()


def save(key: Any, value: Any, placement: Where = None) -> Expression:
    """It runs only if the computation returns what this call gives."""
    inputs = [_text(key, placement), operand(value, placement)]
    return Expression("Save", inputs, types.UnitType(), placement)


def output(tag: str, value: Any, placement: Where = None) -> Expression:
    if not isinstance(tag, str):
        raise DTypeError(f"{here()}: An output's tag is a string, not {tag!r}.")
    value = operand(value, placement)
    return Expression("Output", [value], value.vtype, placement, tag=tag)


def decrypt(key: Expression, ciphertext: Expression, placement: Where = None) -> Expression:
    """The numbers in an AES-GCM ciphertext. No tag is checked."""
    vtype = getattr(ciphertext, "vtype", None)
    if getattr(key, "vtype", None) != types.AesKeyType() or not isinstance(
        vtype, types.AesTensorType
    ):
        raise DTypeError(f"{here()}: `decrypt` takes an AesKeyType and an AesTensorType.")
    return Expression("Decrypt", [key, ciphertext], types.TensorType(vtype.dtype), placement)
