"""A module's scales as a listing, a table or a chart."""

import importlib
import math
from collections.abc import Callable
from typing import Any

from triskel import extras
from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._formats import FPFormat
from triskel.scaling._graph import (
    Graph,
    Metrics,
    checked_graph,
    prune_non_float_tensors,
    prune_same_scale_tensors,
)
from triskel.scaling._tracking import track_scales

# For each direction: its label, colour and marker, and the format that `simulate_fp8` gives it.
_SERIES = {
    "fwd": ("value", "#0072b2", "o", FPFormat(4, 3)),
    "bwd": ("gradient", "#d55e00", "s", FPFormat(5, 2)),
}


def _optional(module: str, user: str) -> Any:
    extras.require("plot", user, module.partition(".")[0])
    return importlib.import_module(module)


def _as_arguments(inputs: Any) -> tuple[Any, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)


def analyse_module(module: Callable[..., Any], inputs: Any, backward: Any = None) -> str:
    """The program of `module(*inputs)`, with each array's standard deviation and its gradient's.

    A line reads `y = op(x)  (-> forward, <- backward)`. `inputs` is a tuple of arguments or a
    single one, and `backward` is as in `track_scales`.
    """

    def std(metrics: Metrics | None) -> str:
        return "n/a" if metrics is None or metrics.numel < 2 else f"{float(metrics.std):.3g}"

    _, graph = track_scales(module, backward)(*_as_arguments(inputs))
    lines = []
    for node in graph:
        given = node.op in ("input", "constant")
        line = node.name if given else f"{node.name} = {node.op}({', '.join(node.inputs)})"
        if node.fwd is not None:
            line += f"  (-> {std(node.fwd)}, <- {std(node.bwd)})"
        lines.append(line)
    return "\n".join(lines)


def graph_to_dataframe(graph: Graph) -> Any:
    """A pandas table with a row for each float node and direction ("fwd" or "bwd")."""
    rows = [
        (node.name, node.op, node.shape, direction, *map(float, metrics[:-1]), int(metrics.numel))
        for node in checked_graph(graph)
        for direction in _SERIES
        if (metrics := getattr(node, direction)) is not None
    ]
    columns = ["name", "op", "shape", "direction", *Metrics._fields]
    return _optional("pandas", "graph_to_dataframe").DataFrame(rows, columns=columns)


def plot(
    graph: Graph,
    title: str = "",
    metric: str = "mean_abs",
    prune_same_scale: bool = True,
    show_error_bars: bool = True,
    xmin: float = 2.0**-20,
    xmax: float = 2.0**18,
    *,
    ax: Any = None,
) -> Any:
    """Chart `metric` for each float node and its gradient, and return the Matplotlib axes.

    Nodes run down the page. Bars span each array's least and greatest magnitudes, and dashed lines
    the normal ranges of `simulate_fp8`'s formats. A value off the axis, zero too, is drawn at its
    edge.
    """
    check.choice("metric", metric, Metrics._fields)
    if check.positive("xmin", xmin) >= check.positive("xmax", xmax):
        raise ArgumentError(f"xmin must be below xmax, but they are {xmin} and {xmax}")
    graph = prune_non_float_tensors(graph)
    if prune_same_scale:
        graph = prune_same_scale_tensors(graph)
    if ax is None:
        size = (9, 1.8 + 0.2 * len(graph))
        _, ax = _optional("matplotlib.pyplot", "plot").subplots(figsize=size, layout="constrained")

    for shift, (direction, (label, colour, marker, fmt)) in zip(
        (-0.15, 0.15), _SERIES.items(), strict=True
    ):
        measured = {
            row + shift: metrics
            for row, node in enumerate(graph)
            if (metrics := getattr(node, direction)) is not None
        }
        points, lows, highs = (
            [_clip(getattr(metrics, name), xmin, xmax) for metrics in measured.values()]
            for name in (metric, "abs_min", "abs_max")
        )
        ax.plot(points, list(measured), marker, color=colour, ms=4.5, label=label, clip_on=False)
        if show_error_bars and metric != "numel":
            ax.hlines(list(measured), lows, highs, color=colour, alpha=0.3, linewidth=1)
        style = {"color": colour, "linestyle": "--", "linewidth": 0.9}
        ax.axvline(fmt.min_absolute_normal, label=f"normal range of {fmt}", **style)
        ax.axvline(fmt.max_absolute_value, **style)

    ax.set_xscale("log", base=2)
    low, high = math.ceil(math.log2(xmin)), math.floor(math.log2(xmax))
    stride = 1 + (high - low) // 12
    ax.set_xticks([2.0**power for power in range(low, high + 1) if power % stride == 0])
    ax.set(title=title, xlabel=metric, xlim=(xmin, xmax), ylim=(len(graph) - 0.3, -0.7))
    ax.set_yticks(range(len(graph)), [node.name for node in graph], fontsize=8)
    ax.grid(axis="x", alpha=0.25)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=5, ncols=2, fontsize=8)
    return ax


def _clip(value: Any, low: float, high: float) -> float:
    return math.nan if math.isnan(value) else min(max(float(value), low), high)


def visualiser(
    module: Callable[..., Any], inputs: Any, backward: Any = None, **plot_kwargs: Any
) -> Any:
    """`plot` the scales of `module(*inputs)`. The arguments are those of `analyse_module`."""
    _, graph = track_scales(module, backward)(*_as_arguments(inputs))
    return plot(graph, **plot_kwargs)
