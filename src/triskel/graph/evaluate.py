"""One node's value in the clear, as a host computes it."""

from typing import Any

import numpy as np

from triskel.dtypes import Fixed
from triskel.errors import ArgumentError, RangeError
from triskel.graph.clear import to_steps
from triskel.graph.node import Node
from triskel.graph.ops import OPS, REAL


def unrounded(node: Node, *values: Any) -> Any:
    """The op's result in its storage dtype, before any rounding to a fixed-point step."""
    function = OPS[node.op].clear
    assert function is not None
    try:
        with np.errstate(all="ignore"):
            result = function(*values, **node.attrs)
            if isinstance(result, str):
                return result
            return np.asarray(result).astype(node.dtype.storage, copy=False)
    except RangeError as error:
        raise RangeError(f"{node.origin}: {error}") from None
    except (ValueError, IndexError) as error:
        raise ArgumentError(f"{node.origin}: `{node.op}` failed: {error}.") from None


def evaluate(node: Node, *values: Any) -> Any:
    """The node's value. A public fixed-point value keeps all the precision of a float64."""
    result, dtype = unrounded(node, *values), node.dtype
    if not isinstance(dtype, Fixed) or node.public or OPS[node.op].moves:
        return result
    with np.errstate(all="ignore"):
        steps = to_steps(result, dtype) if node.op == "cast" else np.rint(result * 2.0**dtype.frac)
        return np.asarray(steps * 2.0**-dtype.frac)


def repeatable(node: Node) -> bool:
    """Whether every host that evaluates the node gets the same bits."""
    return OPS[node.op].exact or (node.dtype.kind not in REAL and node.op != "shuffle")
