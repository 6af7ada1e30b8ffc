"""Each claim of the analysis, held against NumPy on the rows cut in two."""

import numpy as np
import pytest

import triskel as tk
from triskel.compiler import rowwise
from triskel.graph import build
from triskel.graph.evaluate import evaluate
from triskel.graph.ops import OPS

N = 7
host = tk.host_placement("host")


def forms(x, y, v):
    """x is (N, 3), y is (2, N, 3) and v is (N,)."""
    yield from (x + v[:, None], tk.exp(y) * x, x.T, y.transpose(1, 2, 0), x[:, 1], y[1, :N, None])
    yield from (x @ np.ones(3), np.ones((4, 3)) @ x.T, y @ np.ones((3, 2)), np.ones(3) @ x.T)
    yield from (y.swapaxes(0, 1) @ x[:, :, None], y.swapaxes(0, 1) @ np.ones(3))
    yield from (x.T @ x, v @ x, v @ v, x.T @ y, x.sum(0), y.sum(), y.max((0, 1)), x.mean(0))
    yield from (y.sum(0), y.var(2, keepdims=True), x.cumsum(1), tk.softmax(x, axis=1))
    yield from (tk.stack([v, v]), tk.stack([v, v], 1), tk.concatenate([x, x], 1))
    yield from (y.reshape(2, N, 1, 3), x[:, :1].squeeze(), tk.broadcast_to(v, (2, N)))
    yield from (x.take(np.array([[2, 0]]), 1), y.take(np.array(1), 0), (x > 0).any(0))


def nodes(make):
    @tk.computation
    def program():
        with host:
            x, y, v = (tk.load(k, dtype=tk.float64, shape=s) for k, s in SHAPES.items())
            return {str(i): z for i, z in enumerate(make(x, y, v))}

    graph = program.trace()
    return graph, [root.args[0] for root in graph.roots]


SHAPES = {"x": (N, 3), "y": (2, N, 3), "v": (N,)}


def test_parts_of_the_rows_give_the_whole():
    graph, results = nodes(forms)
    found, random = rowwise.find_rows(graph, {N}), np.random.default_rng(0)
    for node in results:
        reading = found[node]
        values = [
            random.normal(size=x.dims).astype(x.dtype.storage) if x.value is None else x.value
            for x in node.args
        ]
        parts = []
        for rows in (range(1), range(1, N)):
            cut = [
                x if at is None else x.take(rows, at)
                for x, at in zip(values, reading.args, strict=True)
            ]
            args = [
                build.constant(x, arg.dtype, arg.placement, arg.origin)
                for x, arg in zip(cut, node.args, strict=True)
            ]
            part = rowwise.on_rows(node, reading, args, len(rows))
            value = evaluate(part, *(x.value for x in part.args))
            parts.append(value * len(rows) / N if node.op == "mean" else value)
        if reading.axis is None:
            whole = OPS[rowwise.COMBINED_BY[node.op]].clear(np.stack(parts), 0)
        else:
            whole = np.concatenate(parts, reading.axis)
        np.testing.assert_allclose(whole, evaluate(node, *values), atol=1e-12, err_msg=str(node))


@pytest.mark.parametrize(
    "make",
    [
        lambda x, y, v: [x.cumsum(0), x[::-1], tk.softmax(v), tk.sort(v), x.var(0), v.argmax()],
        lambda x, y, v: [x.reshape(3, N), x.take(np.arange(N), 0), tk.stack([x[0]] * N)],
    ],
)
def test_ops_that_mix_rows_are_left_out(make):
    graph, results = nodes(make)
    assert not set(results) & set(rowwise.find_rows(graph, {N}))
