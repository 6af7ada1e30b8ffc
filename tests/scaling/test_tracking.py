import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure

from triskel import scaling as U
from triskel.errors import ArgumentError, ArgumentTypeError, TriskelError

TABLE, WEIGHT = np.random.default_rng(0).standard_normal((2, 4, 4), np.float32)
INPUTS = ({"table": TABLE, "weight": WEIGHT}, np.array([2, 0, 3, 1]))


def module(params, ids):
    x = U.embedding(ids, params["table"])
    with jax.named_scope("head"):
        y = U.linear(x, params["weight"])
    return jnp.sum(jax.jit(jnp.sin)(y.T))


@pytest.fixture
@functools.cache  # Not a module's fixture, which would be made before compilation is sped up.
def graph():
    output, graph = U.track_scales(module)(*INPUTS)
    assert output == pytest.approx(np.sin(TABLE @ WEIGHT.T / 2).sum(), abs=1e-5)
    return graph


def wiring(graph):
    return {node.name: node.inputs for node in graph}


def assert_metrics(metrics, x):
    size = np.abs(x)
    want = [size.mean(), abs(x.mean()), x.std(ddof=1), size.max(), size.min(), x.size]
    np.testing.assert_allclose(metrics, want, rtol=1e-4)


def test_records_every_array_and_its_gradient(graph):
    x = TABLE[INPUTS[1]]
    y = x @ WEIGHT.T / 2
    nodes = {node.name: node for node in graph}
    assert wiring(graph) == {
        "params.table": (),
        "params.weight": (),
        "ids": (),
        "embedding": ("params.table", "ids"),
        "head.linear": ("embedding", "params.weight"),
        "transpose": ("head.linear",),
        "sin": ("transpose",),
        "reduce_sum": ("sin",),
    }
    assert nodes["ids"].fwd is nodes["ids"].bwd is None
    assert_metrics(nodes["head.linear"].fwd, y)
    assert_metrics(nodes["head.linear"].bwd, np.cos(y))
    assert_metrics(nodes["embedding"].bwd, np.cos(y) @ WEIGHT / 2)
    assert_metrics(nodes["params.weight"].bwd, np.cos(y).T @ x / 2)


def test_unrolls_scans_under_jit_with_a_given_cotangent():
    def doubled(x):
        return jax.lax.scan(lambda c, _: (2 * c, None), x, length=2)[0], 7

    tiny = TABLE.astype(float) * 1e-25  # Its squares underflow in float32.
    _, graph = jax.jit(U.track_scales(doubled, (tiny, None)))(WEIGHT)
    assert wiring(graph) == {"x": (), "0.mul": ("x",), "1.mul": ("0.mul",)}
    assert_metrics(graph[1].fwd, 2 * WEIGHT)
    assert_metrics(graph[1].bwd, 2 * tiny)


def test_an_array_output_with_no_cotangent_is_measured_forward_only():
    _, graph = U.track_scales(lambda x: jax.nn.relu(jax.nn.relu(x)))(TABLE)
    assert [(n.name, n.bwd) for n in graph] == [("x", None), ("relu", None), ("relu_1", None)]


def test_pruners_rewire_what_they_keep(graph):
    assert wiring(U.prune_non_float_tensors(graph))["embedding"] == ("params.table",)
    assert wiring(U.prune_selected_nodes(graph, ["linear", "transpose"]))["sin"] == (
        "embedding",
        "params.weight",
    )
    pruned = wiring(U.prune_same_scale_tensors(graph))
    assert set(wiring(graph)) - set(pruned) == {"embedding", "transpose"}
    assert pruned["sin"] == ("head.linear",)


def test_a_change_in_the_gradient_alone_is_not_pruned():
    _, graph = U.track_scales(lambda x: U.scale_bwd(x, 2), WEIGHT)(TABLE)
    assert [node.name for node in U.prune_same_scale_tensors(graph)] == ["x", "scale"]


def test_table(graph):
    table = U.graph_to_dataframe(graph).set_index(["name", "direction"])
    assert len(table) == 14
    assert_metrics(table.loc["params.weight", "fwd"]["mean_abs":].astype(float), WEIGHT)


def test_listing():
    y = TABLE @ WEIGHT.T / 2
    scales = f"(-> {y.std(ddof=1):.3g}, <- {np.cos(y).std(ddof=1):.3g})"
    lines = U.analyse_module(module, INPUTS).splitlines()
    assert lines[4] == f"head.linear = linear(embedding, params.weight)  {scales}"


def test_plot(graph):
    ax = U.visualiser(module, INPUTS, metric="abs_max", ax=Figure().subplots())
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["params.table", "params.weight", "head.linear", "sin", "reduce_sum"]
    points = {line.get_label(): line.get_xdata() for line in ax.lines}
    assert points["value"][0] == abs(TABLE).max()
    assert points["gradient"][3] == 1


def test_a_missing_extra_says_how_to_install_it(graph, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for report in (U.graph_to_dataframe, U.plot):
        with pytest.raises(TriskelError, match=r"pip install 'triskel\[plot\]'"):
            report(graph)


def test_bad_arguments(graph):
    with pytest.raises(ArgumentError, match="metric must be one of 'mean_abs'"):
        U.plot(graph, metric="rms")
    with pytest.raises(ArgumentError, match=r"backward must have shape \(4, 4\)"):
        U.track_scales(jnp.sin, TABLE[0])(TABLE)
    with pytest.raises(ArgumentTypeError, match="second result of track_scales"):
        U.plot((0.0, graph))
