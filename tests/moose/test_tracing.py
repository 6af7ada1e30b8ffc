"""Moose's import paths, traces, compiler and local runtime."""

import importlib
import logging

import numpy as np
import pytest

import triskel as tk
import triskel.moose as pm
from triskel.moose.computation import dtypes, types, utils
from triskel.moose.edsl import base, tracer
from triskel.moose.pymoose import moose_runtime

alice, bob, carole = hosts = [pm.host_placement(name) for name in ("alice", "bob", "carole")]
rep = pm.replicated_placement("rep", hosts)
X = np.array([1.5, -2.0])


@pm.computation
def add(x: pm.Argument(alice, dtype=pm.float64), y: pm.Argument(bob, dtype=pm.float64)):
    with carole:
        pm.save("never", x)
        return x + y


def traced(function):
    @pm.computation
    def body(x: pm.Argument(alice, dtype=pm.float64)):
        with alice:
            return function(x)

    return pm.trace(body)


@pytest.mark.parametrize(
    "path",
    """
    :predictors :elk_compiler :MooseComputation :LocalMooseRuntime :GrpcMooseRuntime :get_logger
    :AesKeyType :ring64 :trace :get_current_runtime .runtime:LocalMooseRuntime .logger:set_logger
    .computation.types:UnknownType .computation.dtypes:uint32 .computation.dtypes:DType .edsl:mux
    .edsl.base:AbstractComputation .edsl.base:HostPlacementExpression .pymoose:elk_compiler
    .edsl.tracer:trace_and_compile .predictors:from_onnx .predictors.predictor:AesWrapper
    .predictors.predictor_utils:DEFAULT_FIXED_DTYPE .predictors.onnx_convert:from_onnx
    .predictors.linear_predictor:PostTransform .predictors.tree_ensemble:TreeEnsembleClassifier
    .predictors.multilayer_perceptron_predictor:Activation
    .predictors.neural_network_predictor:NeuralNetwork
    """.split(),  # noqa: SIM905
)
def test_import_paths(path):
    module, name = path.split(":")
    assert getattr(importlib.import_module(f"triskel.moose{module}"), name)
    assert callable(pm.computation)


def test_the_logger():
    original = pm.get_logger()
    assert original is logging.getLogger("moose")
    pm.set_logger(logging.getLogger("other"))
    assert pm.get_logger().name == "other"
    pm.set_logger(original)


def test_dtypes():
    dtype = pm.fixed(8, 27)
    assert (dtype.name, dtype.numpy_dtype, dtype.ring) == ("fixed8_27", None, 128)
    assert (dtype.integral_precision, dtype.fractional_precision) == (8, 27)
    assert dtype == dtypes.fixed(8, 27) != pm.fixed(14, 23)
    with pytest.raises(TypeError):
        pm.fixed(8.0, 27)


def test_a_trace_keeps_only_what_is_returned():
    program = tracer.trace(add)
    assert list(program.operations) == ["x", "y", "add_0", "output_0"]
    assert program.placements == {host.name: host for host in hosts}
    node = program.operation("add_0")
    assert (node.inputs, node.placement_name) == (("x", "y"), "carole")
    assert node.return_type == types.TensorType(pm.float64)


def test_expressions():
    with alice:
        x = pm.constant(1.5, dtype=pm.fixed(8, 27), placement=bob)
        y = -x
        assert pm.cast(x, pm.fixed(8, 27)) is x
    assert isinstance(y, base.Expression)
    assert (x.placement, y.placement, y.vtype) == (bob, alice, x.vtype)
    assert y.inputs[1] is x


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: x + pm.cast(x, pm.float32), ValueError),
        (lambda x: pm.less(pm.cast(x, pm.fixed(8, 27)), pm.cast(x, pm.fixed(14, 23))), ValueError),
        (lambda x: -pm.cast(x, pm.uint64), TypeError),
        (lambda x: pm.cast(x, pm.uint64) * 0.5, TypeError),
        (lambda x: x if x < 0 else -x, TypeError),
        (lambda x: pm.logical_and(x, x), ValueError),
        (lambda x: pm.add_n(x), ValueError),
        (lambda x: pm.cast(x, tk.fixed(8, 27)), TypeError),
        (lambda x: x[x > 0], TypeError),
        (lambda x: tk.add(x, 1), TypeError),
        (lambda x: pm.add(x, tk.zeros(50)), TypeError),
        (lambda x: (pm.output("t", x), pm.output("t", x + 1)), ValueError),
        (lambda x: pm.load("k", dtype=pm.float64, vtype=pm.StringType()), ValueError),
    ],
)
def test_errors_while_tracing_name_the_line(function, error):
    with pytest.raises(error, match=rf"^test_tracing\.py:{function.__code__.co_firstlineno}: "):
        traced(function)


def test_no_placement_and_merged_roles_are_clear_errors():
    with pytest.raises(ValueError, match="no placement"):
        pm.constant(1.0)
    with pytest.raises(ValueError, match="makes one host"):
        pm.trace(add.with_role_map({"alice": "bob"}))


def test_a_shape_that_would_be_ignored_is_refused():
    @pm.computation
    def shaped(x: pm.Argument(alice, pm.float64, shape=(2,))):
        return x

    with pytest.raises(ValueError, match="takes no `shape`"):
        pm.trace(shaped)


def test_role_maps_swap():
    swapped = pm.computation(role_map={"alice": "bob", "bob": "alice"})(add.func)
    assert pm.trace(swapped).operation("x").placement == bob
    assert swapped.with_role_map(None).role_map is None


def test_a_trace_survives_serializing():
    program = traced(lambda x: pm.cast(x, pm.fixed(8, 27), placement=rep)[::-1, ..., 1:2, None, 0])
    data = utils.serialize_computation(program)
    assert utils.deserialize_computation(data) == program != pm.trace(add)
    assert pm.MooseComputation.from_bytes(data).to_bytes() == data


def test_only_lowering_refuses_what_cannot_run(tmp_path, capsys):
    data = utils.serialize_computation(traced(lambda x: pm.add(x, x, placement=rep)))
    with pytest.raises(RuntimeError, match="float64 cannot be shared"):
        pm.elk_compiler.compile_computation(data)
    with pytest.raises(RuntimeError, match="no pass 'fast'"):
        pm.elk_compiler.compile_computation(data, ["fast"])
    pm.elk_compiler.compile_computation(data, []).to_disk(tmp_path / "c")
    assert pm.MooseComputation.from_disk(tmp_path / "c").to_bytes() == data
    pm.elk_compiler.compile_computation(data, passes=["typing", "wellformed", "print", "dump"])
    printed = capsys.readouterr().out
    assert printed.startswith("digraph")
    assert "@Replicated(alice, bob, carole)" in printed


def test_every_way_to_run(stage):
    arguments, runtime = {"x": X, "y": X, "spare": X}, stage.runtime
    native = moose_runtime.LocalRuntime({host.name: {} for host in hosts})
    results = [
        add(X, y=X),
        runtime.evaluate_computation(computation=add, arguments=arguments),
        runtime.evaluate_computation(pm.trace(add), arguments, compiler_passes=["typing"]),
        runtime.evaluate_compiled(pm.trace_and_compile(add), arguments),
        native.evaluate_computation(utils.serialize_computation(pm.trace(add)), arguments),
    ]
    assert [result["output_0"].tolist() for result in results] == [[3, -4]] * 5
    with pytest.raises(KeyError):
        runtime.read_value_from_storage("carole", "never")


def test_wrong_ways_to_run(stage):
    for wrong in (
        lambda: add(X),
        lambda: add(X, X, X),
        lambda: add(X, X, x=X),
        lambda: stage.runtime.evaluate_computation(add.func),
        lambda: pm.LocalMooseRuntime(["alice"], storage_mapping={"bob": {}}),
    ):
        with pytest.raises(ValueError, match=r"argument|cannot be run|identities"):
            wrong()
    pm.set_current_runtime(None)
    for wrong in (
        lambda: add(X, X),
        lambda: stage.runtime.evaluate_computation(add, {"x": X}),
        lambda: stage.runtime.evaluate_computation(add, {"x": X, "y": np.ones(3)}),
        lambda: stage.runtime.write_value_to_storage("eve", "k", X),
        lambda: pm.LocalMooseRuntime(["alice"]).evaluate_computation(add, {"x": X, "y": X}),
    ):
        with pytest.raises(RuntimeError):
            wrong()


def test_outputs_and_storage():
    @pm.computation
    def body(key: pm.Argument(alice, vtype=pm.StringType())):
        with alice:
            x = pm.cast(pm.load(key, dtype=pm.float64), pm.fixed(8, 27))
            name = pm.load("name", vtype=pm.StringType())
        with rep:
            negative = x < 0
        return pm.save("signs", negative, placement=bob), pm.output("t", x, alice), name

    runtime = pm.LocalMooseRuntime(hosts, {"alice": {"name": "Ω", "n": 3.0}})
    runtime.write_value_to_storage("alice", "x", X)
    result = runtime.evaluate_computation(body, {"key": "x"})
    assert list(result) == ["t", "output_2"]
    assert (result["t"].tolist(), result["output_2"]) == ([1.5, -2], "Ω")
    assert runtime.read_value_from_storage("bob", "signs").tolist() == [False, True]
    assert runtime.evaluate_computation(body, {"key": "n"})["t"] == 3


@pytest.mark.parametrize(
    "options", [{"dtype": pm.float32}, {"query": '{"select_columns": []}'}], ids=str
)
def test_a_load_must_match_the_store(stage, options):
    stage.runtime.write_value_to_storage("alice", "x", X)
    with pytest.raises(RuntimeError):
        stage.on_host(lambda: pm.load("x", **options))


def test_shape_on_another_host_moves_no_data(stage):
    program = traced(lambda x: pm.ones(pm.shape(x, placement=bob), pm.float64, placement=bob))
    result = stage.runtime.evaluate_computation(program, {"x": np.zeros(1000)})
    assert (result["output_0"].sum(), result.report.bytes_sent) == (1000, 0)
