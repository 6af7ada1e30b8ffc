"""What Moose's ops give while a computation is traced."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from triskel.dtypes import DType
from triskel.errors import DTypeError
from triskel.language import types
from triskel.language.emit import Site, Where
from triskel.language.origin import here
from triskel.language.placements import from_graph
from triskel.moose.computation import dtypes


class Expression:
    """An op and its inputs. Operators run on the current placement."""

    #: Makes NumPy leave `array * expression` to us.
    __array_ufunc__ = None

    def __init__(
        self,
        kind: str,
        inputs: Sequence[Expression],
        vtype: types.ValueType,
        placement: Where,
        /,
        **attrs: Any,
    ) -> None:
        where, self._origin = Site.of(placement)
        self._kind, self.inputs, self.vtype, self._attrs = kind, list(inputs), vtype, attrs
        self.placement = from_graph(where)

    def __repr__(self) -> str:
        return f"<Expression: {self._kind} of {self.vtype!r} on {self.placement.name}>"

    @staticmethod
    def _operator(kind: str) -> tuple[Callable[..., Expression], Callable[..., Expression]]:
        return (lambda x, y: binary(kind, x, y), lambda x, y: binary(kind, y, x))

    __add__, __radd__ = _operator("Add")
    __sub__, __rsub__ = _operator("Sub")
    __mul__, __rmul__ = _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div")
    __matmul__, __rmatmul__ = _operator("Dot")
    __and__, __rand__ = _operator("And")
    __or__, __ror__ = _operator("Or")
    __xor__, __rxor__ = _operator("Xor")
    __le__, __ge__ = _operator("LessEqual")
    __lt__, __gt__ = _operator("Less")[0], _operator("Greater")[0]
    __eq__ = _operator("Equal")[0]  # type: ignore[assignment]
    __ne__ = _operator("NotEqual")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Expression:
        if (dtype := dtype_of(self)) is not None and not dtype.is_signed:
            raise DTypeError(f"{here()}: A {dtype!r} has no sign, so it cannot be negated.")
        return binary("Mul", -1, self)

    def __abs__(self) -> Expression:
        return unary("Abs", self, None)

    def __invert__(self) -> Expression:
        return Expression("Not", booleans([self], None), types.TensorType(dtypes.bool_), None)

    def __getitem__(self, key: Any) -> Expression:
        return sliced(self, key, None)

    def __bool__(self) -> NoReturn:
        raise DTypeError(
            f"{here()}: `if`, `and`, `or` and `not` cannot branch on an expression. "
            "Use `mux(condition, a, b)`, and `&`, `|` and `~` for logic."
        )

    def __iter__(self) -> NoReturn:
        raise DTypeError(f"{here()}: An expression's length is not known yet. Index it instead.")


def as_dtype(dtype: Any) -> DType:
    """One of Moose's dtypes, from that or from NumPy's."""
    dtype = types.as_dtype(dtype)
    if getattr(dtype, "checked", False):
        raise DTypeError(f"{here()}: Inside triskel.moose, use its own `fixed`.")
    return dtype


def dtype_of(x: Expression) -> DType | None:
    """The dtype in which `x` is an operand; None if that is not known."""
    if x.vtype == types.UnknownType():
        return None
    if not isinstance(
        x.vtype, types.TensorType | types.ShapeType | types.IntType | types.FloatType
    ):
        raise DTypeError(f"{here()}: This op takes tensors, and got a {x.vtype!r}.")
    return types.layout(x.vtype, None)[0]


def literal(value: Any, dtype: DType | None, placement: Where) -> Expression:
    """A Python or NumPy value as a tensor. A fixed-point one is a float64 that is then cast."""
    encoded = dtype is not None and not dtype.is_native
    if isinstance(value, list | tuple) and any(isinstance(x, Expression) for x in value):
        raise DTypeError(f"{here()}: A list of expressions is no tensor. Use `concatenate`.")
    node = Site.of(placement).lift(value, dtypes.float64 if encoded else dtype)
    if node.value is None:
        raise DTypeError(f"{here()}: This comes from `triskel` itself. Use that module's ops.")
    tensor = Expression("Constant", [], types.TensorType(node.dtype), placement, value=node.value)
    if dtype is None or not encoded:
        return tensor
    return Expression("Cast", [tensor], types.TensorType(dtype), placement)


def operand(x: Any, placement: Where) -> Expression:
    if isinstance(x, str):
        return Expression("Constant", [], types.StringType(), placement, value=x)
    return x if isinstance(x, Expression) else literal(x, None, placement)


def alike(values: Sequence[Any], placement: Where) -> tuple[list[Expression], types.ValueType]:
    """Operands of one dtype, and their type. Plain values become constants of it."""
    found = dict.fromkeys(dtype_of(x) for x in values if isinstance(x, Expression))
    known = [dtype for dtype in found if dtype is not None]
    if len(known) > 1:
        raise DTypeError(
            f"{here()}: This op got a {known[0]!r} and a {known[1]!r}. "
            "Cast one to the other's type."
        )
    dtype = known[0] if known else dtypes.float64
    operands = []
    for value in values:
        if not isinstance(value, Expression):
            given, value = value, literal(value, dtype, placement)
            if dtype.is_native and not dtype.is_float and np.any(value._attrs["value"] != given):
                raise DTypeError(f"{here()}: A constant is not a {dtype!r}. Cast the tensor first.")
        operands.append(value)
    return operands, types.TensorType(dtype) if known or not found else types.UnknownType()


def booleans(values: Sequence[Any], placement: Where) -> list[Expression]:
    operands = [operand(value, placement) for value in values]
    for dtype in map(dtype_of, operands):
        if dtype not in (None, dtypes.bool_):
            raise DTypeError(f"{here()}: This op takes booleans, and got a {dtype!r}.")
    return operands


def unary(kind: str, x: Any, placement: Where, /, **attrs: Any) -> Expression:
    x = operand(x, placement)
    return Expression(kind, [x], alike([x], placement)[1], placement, **attrs)


def binary(kind: str, lhs: Any, rhs: Any, placement: Where = None) -> Expression:
    vtype: types.ValueType = types.TensorType(dtypes.bool_)
    if kind in ("And", "Or", "Xor"):
        operands = booleans([lhs, rhs], placement)
    elif kind in ("Less", "Greater", "LessEqual", "Equal", "NotEqual"):
        operands, _ = alike([lhs, rhs], placement)
    else:
        operands, vtype = alike([lhs, rhs], placement)
    return Expression(kind, operands, vtype, placement)


def _key_item(item: Any) -> Any:
    if item is None or item is ...:
        return item
    if isinstance(item, slice):
        parts = (item.start, item.stop, item.step)
        start, stop, step = (None if x is None else operator.index(x) for x in parts)
        # Moose's text gives every slice a start.
        return slice(0 if start is None and (step or 1) > 0 else start, stop, step)
    if isinstance(item, list | tuple) or (isinstance(item, np.ndarray) and item.ndim):
        if np.asarray(item).dtype != bool:
            return tuple(map(operator.index, item))
        raise TypeError
    return operator.index(item)


def sliced(x: Any, key: Any, placement: Where) -> Expression:
    """x[key]. Moose takes a list of slices as NumPy takes a tuple."""
    x = operand(x, placement)
    several = isinstance(key, list) and any(isinstance(i, slice) or i is ... for i in key)
    try:
        items = tuple(map(_key_item, key if several or isinstance(key, tuple) else [key]))
    except TypeError:
        raise DTypeError(
            f"{here()}: An index holds integers, lists of them, slices, None and `...`. "
            "For a mask, use `select`."
        ) from None
    vtype = alike([x], placement)[1]
    if x.vtype == types.ShapeType() and all(isinstance(item, slice) for item in items):
        vtype = x.vtype
    return Expression("Slice", [x], vtype, placement, slice=items)
