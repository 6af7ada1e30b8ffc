"""How a change in each operand of an op moves its result: vector-Jacobian products, in NumPy.

A rule takes the gradient g of the result y, and gives that of one argument. Ops that only
rearrange, and functions of single elements, need no rule of their own.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from triskel.graph import intervals
from triskel.graph.evaluate import unrounded
from triskel.graph.node import Node
from triskel.graph.ops import ADDITIVE, OPS, roles
from triskel.graph.rows import REAL, Kind

#: `rule(node, g, y, the arguments' values, the position of one of them)`.
Rule = Callable[[Node, np.ndarray, np.ndarray, list[Any], int], np.ndarray]


def rule_for(node: Node) -> Rule | None:
    """None for an op whose result jumps, as a comparison's does, or that has no rule."""
    row = OPS[node.op]
    if node.dtype.kind not in REAL or row.bounds is intervals.WHOLE:
        return None
    if node.op in _RULES:
        return _RULES[node.op]
    if row.kind is Kind.PASS or row.kind is Kind.LOOP or node.op in ADDITIVE:
        return _linear
    return _moved if row.moves else _differences if row.elementwise else None


def shaped_like(g: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A gradient, summed over the axes along which x was broadcast."""
    if g.shape == x.shape:
        return g
    padded = (1,) * (g.ndim - x.ndim) + x.shape
    return g.sum(tuple(i for i, n in enumerate(padded) if n != g.shape[i])).reshape(x.shape)


def _linear(node: Node, g: np.ndarray, _: Any, __: Any, i: int) -> np.ndarray:
    return -g if node.op == "negative" or (node.op == "sub" and i) else g


def _differences(node: Node, g: np.ndarray, _: Any, values: list[Any], i: int) -> np.ndarray:
    x = values[i].astype(np.float64)
    step = 1e-4 * np.abs(x) + 1e-12
    above, below = (unrounded(node, *values[:i], x + h, *values[i + 1 :]) for h in (step, -step))
    return g * np.nan_to_num((above - below) / (2 * step), posinf=0, neginf=0)


def _moved(node: Node, g: np.ndarray, _: Any, values: list[Any], i: int) -> np.ndarray:
    """Move the operand's positions as the op moves its elements, and send each gradient back."""
    x, args = values[i], list(values)
    for j, role in enumerate(roles(OPS[node.op], len(values))):
        if role == "x":
            args[j] = np.arange(1, x.size + 1).reshape(x.shape) if j == i else 0 * values[j]
    positions = unrounded(node, *args).astype(np.intp)
    return np.bincount(positions.ravel(), g.ravel(), x.size + 1)[1:].reshape(x.shape)


def _transposed(node: Node, g: np.ndarray, *_: Any) -> np.ndarray:
    axes = node.attrs["axes"]
    return g.transpose(axes and np.argsort(np.mod(axes, g.ndim)))


def _matmul(_: Node, g: np.ndarray, __: Any, values: list[Any], i: int) -> np.ndarray:
    x, y = values
    if y.ndim == 1:
        y, g = y[:, None], g[..., None]
    if x.ndim == 1:
        x, g = x[None], g[..., None, :]
    if i and y.ndim == 2:
        x, g = x.reshape(-1, x.shape[-1]), g.reshape(-1, g.shape[-1])
    result = shaped_like(x.swapaxes(-1, -2) @ g, y) if i else shaped_like(g @ y.swapaxes(-1, -2), x)
    return result.reshape(values[i].shape)


def _reduction(slope: Callable[[Node, np.ndarray, np.ndarray, Any], Any]) -> Rule:
    """A rule from `slope(node, x, y, axis)`, in which y has kept its axes."""

    def rule(node: Node, g: np.ndarray, y: np.ndarray, values: list[Any], _: int) -> np.ndarray:
        (x,), axis = values, node.attrs["axis"]
        kept = np.broadcast_to(False, x.shape).any(axis, keepdims=True).shape
        factor = np.nan_to_num(slope(node, x, y.reshape(kept), axis), posinf=0, neginf=0)
        return np.broadcast_to(g.reshape(kept) * factor, x.shape)

    return rule


def _spread(node: Node, x: np.ndarray, y: np.ndarray, axis: Any) -> np.ndarray:
    slope = (x - x.mean(axis, keepdims=True)) / (x.size / max(y.size, 1) - node.attrs["ddof"])
    return 2 * slope if node.op == "var" else slope / y


def _softmax(node: Node, g: np.ndarray, y: np.ndarray, values: list[Any], _: int) -> np.ndarray:
    axis = node.attrs["axis"]
    if node.op == "softmax":
        return y * (g - (g * y).sum(axis, keepdims=True))
    keep = values[1] if len(values) > 1 else True
    return keep * (g - np.exp(y) * (g * keep).sum(axis, keepdims=True))


def _cumsum(node: Node, g: np.ndarray, *_: Any) -> np.ndarray:
    axis = node.attrs["axis"]
    return np.flip(np.flip(g, axis).cumsum(axis), axis)


_RULES: dict[str, Rule] = {
    "cast": _linear,
    "broadcast_to": _linear,
    # Each element reaches one place, and which one matters little.
    "shuffle": _linear,
    "sort_by": _moved,
    "transpose": _transposed,
    "reshape": lambda _, g, y, values, i: g.reshape(values[0].shape),
    "mul": lambda _, g, y, values, i: g * values[1 - i],
    "where": lambda _, g, y, values, i: g * (values[0] == (i == 1)),
    "matmul": _matmul,
    "sum": _reduction(lambda *_: 1.0),
    "mean": _reduction(lambda _, x, y, axis: y.size / max(x.size, 1)),
    "prod": _reduction(lambda _, x, y, axis: y / x),
    **dict.fromkeys(("max", "min"), _reduction(lambda _, x, y, axis: x == y)),
    **dict.fromkeys(("var", "std"), _reduction(_spread)),
    **dict.fromkeys(("softmax", "log_softmax"), _softmax),
    "cumsum": _cumsum,
    "scatter_add": lambda _, g, y, values, i: g[values[1]] if i else g,
    "inverse": lambda _, g, y, values, i: -y.swapaxes(-1, -2) @ g @ y.swapaxes(-1, -2),
}
