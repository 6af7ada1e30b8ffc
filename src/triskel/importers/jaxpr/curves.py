"""Recognising sigmoid, GELU and their kin, however they are spelled.

Each node that is a function of one other node is evaluated at some probes, and the results are
compared with those of the functions that have protocols of their own. Only smooth steps are
followed, and branches on the sign of the argument itself, so nothing can hide between the probes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triskel.graph import clear
from triskel.graph.node import Node
from triskel.graph.ops import OPS
from triskel.importers.jaxpr.builder import Builder, scalar

_SIZES = np.array([0.013, 0.11, 0.37, 0.71, 1.1, 1.6, 2.2, 2.9, 3.7, 5.3, 8.1, 13, 29, 310, 1e4])
_PROBES = np.concatenate([-_SIZES[::-1], [0], _SIZES])
# Constants that were stored in float32, as ONNX stores them, are off by this much.
_TOLERANCE = 2e-7
_LONGEST_CHAIN = 12

_DEAR = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "softplus"}
_SMOOTH = {"add", "sub", "mul", "div", "negative", "reciprocal", "where"} | _DEAR
_BRANCHING = {"abs", "less", "less_equal", "maximum", "minimum"}

_Make = Callable[[Builder, Node], Node]
_TARGETS: list[tuple[np.ndarray, _Make]] = []
with np.errstate(over="ignore"):
    _TARGETS += [
        (clear.sigmoid(_PROBES), lambda b, x: b.op("sigmoid", x)),
        (clear.sigmoid(-_PROBES), lambda b, x: b.op("sub", 1, b.op("sigmoid", x))),
        (_PROBES * clear.sigmoid(_PROBES), lambda b, x: b.op("mul", x, b.op("sigmoid", x))),
        (np.tanh(_PROBES), lambda b, x: b.op("tanh", x)),
        (np.logaddexp(_PROBES, 0), lambda b, x: b.op("softplus", x)),
        (clear.gelu(_PROBES, True), lambda b, x: b.op("gelu", x, approximate=True)),
        (clear.gelu(_PROBES, False), lambda b, x: b.op("gelu", x, approximate=False)),
    ]
_VALUES = np.stack([values for values, _ in _TARGETS])


class _Curve(NamedTuple):
    values: np.ndarray
    #: Whether it takes a function that is dear on shares.
    dear: bool


class Curves:
    """What is known of each node as a function of its recent ancestors."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._curves: dict[Node, dict[Node, _Curve]] = {}

    def direct(self, node: Node) -> Node:
        """The same values by a direct protocol, if there is one; otherwise the node."""
        tolerance = min(_TOLERANCE, self._builder.step) * np.maximum(1, np.abs(_VALUES))
        for base, curve in self._of(node, 3).items():
            if not curve.dear:
                continue
            # A spelling such as log(1 + exp(x)) overflows at the far probes.
            judged = np.isfinite(curve.values) | (np.abs(_PROBES) < 100)
            close = np.abs(_VALUES - curve.values) <= tolerance
            for found in np.flatnonzero(close[:, judged].all(axis=1)):
                return _TARGETS[found][1](self._builder, base)
        return node

    def _of(self, node: Node, depth: int) -> dict[Node, _Curve]:
        """By ancestor, the oldest first."""
        if node not in self._curves:
            followed = depth > 0 and (node.op in _SMOOTH or node.op in _BRANCHING)
            curves = self._follow(node, depth) if followed else {}
            if node.dtype == self._builder.real:
                curves[node] = _Curve(_PROBES, False)
            self._curves[node] = dict(list(curves.items())[-_LONGEST_CHAIN:])
        return self._curves[node]

    def _follow(self, node: Node, depth: int) -> dict[Node, _Curve]:
        numbers = [scalar(arg) for arg in node.args]
        varying = {
            arg: self._of(arg, depth - 1)
            for arg, number in zip(node.args, numbers, strict=True)
            if number is None
        }
        function, curves = OPS[node.op].clear, {}
        assert function is not None
        for base in next(iter(varying.values()), ()):
            if any(base not in curves_of for curves_of in varying.values()):
                continue
            values = [
                varying[arg][base].values if number is None else number
                for arg, number in zip(node.args, numbers, strict=True)
            ]
            if node.op in _BRANCHING and not all(map(_is_zero_or_base, values)):
                continue
            dear = node.op in _DEAR or any(of[base].dear for of in varying.values())
            with np.errstate(all="ignore"):
                curves[base] = _Curve(function(*values), dear)
        return curves


def _is_zero_or_base(values: np.ndarray | float) -> bool:
    return any(np.all(values == sign * _PROBES) for sign in (0, 1, -1))
