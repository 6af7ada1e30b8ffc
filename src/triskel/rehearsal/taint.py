"""How marks on single elements follow the data through each op.

Marks are an array of the value's shape: 0 for a sound element, and otherwise the number of a fault.
Where several meet, any one of them will do, so the largest goes on.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from triskel.graph.clear import sort_by
from triskel.graph.node import Node
from triskel.graph.ops import OPS, roles

Marks = np.ndarray
MARK = np.int32


def follow(
    node: Node, values: list[Any], given: list[Marks | None], shape: tuple[int, ...]
) -> Marks | None:
    """The marks of a node's result, from its arguments' values and marks."""
    marks = [
        np.broadcast_to(MARK(0), np.shape(value)) if mark is None else mark
        for value, mark in zip(values, given, strict=True)
    ]
    row = OPS[node.op]
    if node.op in _RULES:
        result = _RULES[node.op](node, values, marks)
    elif row.moves:
        result = _moved(node, values, marks)
    elif "keepdims" in row.attrs:
        result = marks[0].max(node.attrs["axis"], keepdims=node.attrs["keepdims"], initial=0)
    elif row.shape is OPS["add"].shape:
        result = reduce(np.maximum, marks)
    else:
        result = _any(marks)
    return np.broadcast_to(result, shape) if np.any(result) else None


def _any(marks: list[Marks]) -> Any:
    return max((mark.max(initial=0) for mark in marks), default=MARK(0))


def _moved(node: Node, values: list[Any], marks: list[Marks]) -> Marks:
    row = OPS[node.op]
    assert row.clear
    data = [role == "x" for role in roles(row, len(values))]
    args = [mark if is_data else x for x, mark, is_data in zip(values, marks, data, strict=True)]
    steering = [mark for mark, is_data in zip(marks, data, strict=True) if not is_data]
    return np.maximum(row.clear(*args, **node.attrs), _any(steering))


def _where(_: Node, values: list[Any], marks: list[Marks]) -> Marks:
    return np.maximum(marks[0], np.where(values[0], marks[1], marks[2]))


def _logical(node: Node, values: list[Any], marks: list[Marks]) -> Marks:
    """A sound False decides an `and`, and a sound True an `or`."""
    both = np.maximum(*marks)
    if not node.dtype.is_boolean:
        return both
    left, right = ((x == (node.op == "or")) & (m == 0) for x, m in zip(values, marks, strict=True))
    return np.where(left | right, MARK(0), both)


def _softmax(node: Node, values: list[Any], marks: list[Marks]) -> Marks:
    keep, doubt = (values[1], marks[1]) if len(values) == 2 else (True, MARK(0))
    counted = np.maximum(np.where(keep, marks[0], MARK(0)), doubt)
    rows = counted.max(node.attrs["axis"], keepdims=True, initial=0)
    return np.maximum(np.where(keep, rows, MARK(0)), doubt)


def _matmul(_: Node, __: list[Any], marks: list[Any]) -> Marks:
    x, y = marks
    rows = x.max(-1, keepdims=y.ndim > 1, initial=0)
    columns = y.max(-min(2, y.ndim), keepdims=x.ndim > 1 and y.ndim > 1, initial=0)
    return np.maximum(rows, columns)


def _sort_by(node: Node, values: list[Any], marks: list[Any]) -> Marks:
    keys = np.max(marks[1:], axis=0).max(-1, keepdims=True, initial=0)
    return np.maximum(sort_by(marks[0], *values[1:], **node.attrs), keys)


def _scatter_add(_: Node, values: list[Any], marks: list[Marks]) -> Marks:
    result = marks[0].copy()
    np.maximum.at(result, values[1], marks[2])
    return np.maximum(result, _any(marks[1:2]))


_RULES: dict[str, Callable[[Node, list[Any], list[Marks]], Any]] = {
    "where": _where,
    "and": _logical,
    "or": _logical,
    "softmax": _softmax,
    "log_softmax": _softmax,
    "matmul": _matmul,
    "sort_by": _sort_by,
    "scatter_add": _scatter_add,
    "total": lambda _, __, marks: np.concatenate(marks).max(0),
    "shape": lambda *_: MARK(0),
    "clock": lambda _, __, marks: marks[0],
    "to_bits": lambda _, __, marks: marks[0],
    "from_bits": lambda _, __, marks: marks[0].max(0),
    # On shares nobody knows where each row went.
    "shuffle": lambda _, __, marks: marks[0].max(0, initial=0),
    "cumsum": lambda node, _, marks: np.maximum.accumulate(marks[0], node.attrs["axis"]),
    "inverse": lambda _, __, marks: marks[0].max((-2, -1), keepdims=True, initial=0),
}
