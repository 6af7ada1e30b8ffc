"""The record of a module's scales, and pruners that thin it for reading."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax

from triskel.errors import ArgumentTypeError
from triskel.scaling import _checks as check


class Metrics(NamedTuple):
    """The scale of one array. `std` is the sample's, so it is NaN for a single element."""

    mean_abs: jax.Array
    abs_mean: jax.Array
    std: jax.Array
    abs_max: jax.Array
    abs_min: jax.Array
    numel: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ScaleNode:
    """One array in a module's run.

    `name` is unique, and starts with the `jax.named_scope`s around the op. `op` is "input",
    "constant", an op of this library or a JAX primitive. `inputs` names the nodes that it was made
    from. `fwd` is None unless it holds floats, and `bwd` is None if no gradient was taken for it.
    """

    name: str = dataclasses.field(metadata={"static": True})
    op: str = dataclasses.field(metadata={"static": True})
    inputs: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    shape: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    fwd: Metrics | None
    bwd: Metrics | None


# Nodes in the order of the run.
Graph = tuple[ScaleNode, ...]


def checked_graph(graph: Iterable[ScaleNode]) -> Graph:
    """`graph` as a tuple of nodes."""
    nodes = tuple(graph) if isinstance(graph, Iterable) else (graph,)
    if not all(isinstance(node, ScaleNode) for node in nodes):
        raise ArgumentTypeError("graph must be the second result of track_scales(module)(...)")
    return nodes


def _prune(graph: Graph, drop: Callable[[ScaleNode], bool]) -> Graph:
    """Remove nodes. Whatever used one takes its inputs instead, and `drop` sees it so rewired."""
    kept: list[ScaleNode] = []
    bypass: dict[str, tuple[str, ...]] = {}
    for node in checked_graph(graph):
        sources = (source for name in node.inputs for source in bypass.get(name, (name,)))
        node = dataclasses.replace(node, inputs=tuple(dict.fromkeys(sources)))
        if drop(node):
            bypass[node.name] = node.inputs
        else:
            kept.append(node)
    return tuple(kept)


def prune_non_float_tensors(graph: Graph) -> Graph:
    """The graph without its integers, booleans and keys."""
    return _prune(graph, lambda node: node.fwd is None)


def prune_selected_nodes(
    graph: Graph, targets: str | Iterable[str] | Callable[[ScaleNode], bool]
) -> Graph:
    """The graph without the ops named in `targets`, or the nodes for which `targets` is true."""
    if callable(targets):
        return _prune(graph, targets)
    ops = list(targets) if isinstance(targets, Iterable) else [targets]
    if not all(isinstance(op, str) for op in ops):
        raise ArgumentTypeError(f"targets must be names of ops or a function, not {targets!r}")
    return _prune(graph, lambda node: node.op in ([targets] if isinstance(targets, str) else ops))


def prune_same_scale_tensors(graph: Graph, rtol: float = 2**-16) -> Graph:
    """The graph without nodes, such as reshapes, that only repeat their one float input's scale.

    `mean_abs` has to match to `rtol` both forward and backward.
    """
    rtol, graph = check.number("rtol", rtol, 0), checked_graph(graph)
    floats = {node.name: node for node in graph if node.fwd is not None}

    def same(a: Metrics | None, b: Metrics | None) -> bool:
        if a is None or b is None:
            return a is b
        return math.isclose(a.mean_abs, b.mean_abs, rel_tol=rtol)

    def repeats(node: ScaleNode) -> bool:
        sources = [floats[name] for name in node.inputs if name in floats]
        return (
            len(sources) == 1 and same(node.fwd, sources[0].fwd) and same(node.bwd, sources[0].bwd)
        )

    return _prune(graph, repeats)
