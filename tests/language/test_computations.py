import subprocess
import sys

import numpy as np
import pytest

import triskel as tk

ann, ben, cat = hosts = [tk.host_placement(name) for name in ("ann", "ben", "cat")]
joint, mirror = tk.replicated_placement("joint", hosts), tk.mirrored_placement("mirror", hosts)
FIXED = tk.fixed(13, 18)
X = np.array([1.5, -2.0])


@tk.computation
def difference(x: tk.Argument(ann, FIXED), y: tk.Argument(ben, FIXED)):
    with joint:
        z = x - y
    return tk.cast(z, tk.float64, placement=ann)


def test_import_is_light():
    code = (
        "import sys, triskel as tk; tk.add, tk.computation, tk.fixed, tk.loop, tk.decrypt;"
        "assert not {'jax', 'numba', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_export_exists_and_internal_ops_are_not_among_them():
    assert all(getattr(tk, name) is not None for name in tk.__all__)
    assert {*tk.__all__, "init", "jacobian", "rounding", "scaling"} <= set(dir(tk))
    assert not any(hasattr(tk, name) for name in ("clock", "shuffle", "aes", "to_bits"))


def test_placements_are_values_and_nest():
    assert {ann, joint} == {tk.host_placement("ann"), tk.replicated_placement("joint", iter(hosts))}
    assert joint.players == hosts
    assert joint != tk.mirrored_placement("joint", hosts)
    with ann:
        with joint:
            assert tk.get_current_placement() == joint
            assert tk.constant(1.5, FIXED, placement=ben).placement == ben
        assert tk.get_current_placement() == ann


@pytest.mark.parametrize("players", [[ann, ben], [ann, ben, ann], ["a", "b", "c"], ann], ids=str)
def test_a_trio_needs_three_hosts(players):
    with pytest.raises(tk.TriskelError, match=r"test_computations\.py:\d+"):
        tk.replicated_placement("joint", players)


def test_types_are_values():
    assert tk.Argument(ann, np.float32).vtype == tk.TensorType(tk.float32)
    assert tk.StringType() == tk.StringType() != tk.ShapeType()
    with pytest.raises(ValueError, match="contradicts"):
        tk.Argument(ann, tk.float32, tk.TensorType(tk.float64))


def test_calling_binds_arguments_and_uses_the_default_runtime(trio):
    with pytest.raises(RuntimeError, match="no default runtime"):
        difference(X, X)
    tk.LocalRuntime().set_default()
    np.testing.assert_array_equal(difference(X, y=1)["output_0"], X - 1)
    for args, kwargs in [((1, 2, 3), {}), ((1,), {}), ((1, 2), {"x": 1}), ((1, 2), {"z": 1})]:
        with pytest.raises(tk.ArgumentError):
            difference(*args, **kwargs)


def test_a_role_map_swaps_at_once_and_never_merges():
    swapped = difference.with_role_map({"ann": "ben", ben: ann})
    assert swapped._owners == {"x": "ben", "y": "ann"}
    assert swapped.trace().outputs["output_0"].placement.name == "ben"
    assert difference.trace().outputs["output_0"].placement.name == "ann"
    with pytest.raises(ValueError, match="makes one host"):
        difference.with_role_map({"ann": "ben"}).trace()


def test_results_are_numbered_or_tagged_in_order():
    @tk.computation
    def several(x: tk.Argument(ann), key: "tk.Argument(ann, vtype=tk.StringType())"):
        with joint:
            public = tk.constant(2) + 1
        with ann:
            return tk.save(key, x), tk.output("t", -x), public, key

    runtime = tk.LocalRuntime()
    result = runtime.evaluate_computation(several, {"x": X, "key": "k"})
    assert list(result) == ["t", "output_2", "output_3"]
    assert (result["output_2"], result["output_3"]) == (3, "k")
    np.testing.assert_array_equal(runtime.storage["ann"].load("k"), X)


def test_a_dict_names_results_and_a_dropped_save_warns():
    @tk.computation
    def named(x: tk.Argument(ann)):
        with ann:
            tk.save("lost", x)
            return {"twice": 2 * x}

    with pytest.warns(UserWarning, match="`save` will not run"):
        assert list(tk.rehearse(named, {"x": X})) == ["twice"]


def test_load_keeps_the_columns_asked_for(tmp_path):
    (tmp_path / "t.csv").write_text("age,dose\n40,1.5\n50,2\n")

    @tk.computation
    def read():
        with ann:
            return tk.load("t.csv", dtype=FIXED, shape=(2, 2), columns=["dose", "age"])

    assert tk.rehearse(read, storage={"ann": tmp_path})["output_0"].tolist() == [[1.5, 40], [2, 50]]


def test_shares_are_saved_and_loaded():
    @tk.computation
    def keep(x: tk.Argument(ann, FIXED)):
        return tk.save("state", x, placement=joint)

    @tk.computation
    def double():
        with joint:
            x = 2 * tk.load("state", dtype=FIXED, shape=2)
        return tk.cast(x, tk.float64, placement=ben)

    runtime = tk.LocalRuntime()
    runtime.evaluate_computation(keep, {"x": X})
    assert runtime.evaluate_computation(double)["output_0"].tolist() == [3, -4]


def test_shape_moves_no_data(trio):
    computation, arguments = trio.computation(tk.shape, [np.ones((9, 7))], ben, declared=False)
    result = tk.LocalRuntime().evaluate_computation(computation, arguments)
    assert result["output_0"].tolist() == [9, 7]
    assert result.report.bytes_sent == 0


def test_a_shape_that_depends_on_data_flows_into_shares(trio):
    def positive_mean(x):
        with ann:
            kept = tk.select(x, 0, x > 0)
        return kept.sum() / tk.shape(kept)[0]

    assert trio.run(positive_mean, np.array([1.0, -5, 2]), real=True) == 1.5


def test_mirrored_values_join_any_op(trio):
    def join(x):
        with mirror:
            c = tk.cast(tk.constant(X), FIXED)
        return tk.add_n([tk.concatenate([c, x]), 1])

    assert trio.run(join, X, real=True).tolist() == [2.5, -1, 2.5, -1]


def test_a_long_chain_needs_no_recursion(trio):
    assert trio.run(lambda x: sum([x] * 1200), 1.0) == 1200


def test_traces_are_kept_by_shape():
    assert repr(difference.trace({"x": 2})).endswith("ops on ann, ben, cat>")
    assert difference.trace({"x": (2,)}) is difference.trace({"x": [2]}) is not difference.trace()


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x, i: x if x > 0 else -x, tk.TraceError, "branch on a secret.*where"),
        (lambda x, i: max(x, 0), tk.TraceError, "where"),
        (lambda x, i: float(x), TypeError, "plain value"),
        (lambda x, i: f"{x:.2f}", TypeError, "plain value"),
        (lambda x, i: bool(tk.constant([1, 2])), TypeError, "`all` or `any`"),
        (lambda x, i: tk.index_axis(x, 10**15, 0), tk.ShapeError, "No array has"),
        (lambda x, i: np.array(x), TypeError, "plain value"),
        (lambda x, i: np.median(x), TypeError, "NumPy's `median` does not work"),
        (lambda x, i: np.add.reduce(x), TypeError, "add.reduce"),
        (lambda x, i: np.ones(2).__iadd__(x), TypeError, "a = a"),
        (lambda x, i: np.sum(x, where=True), TypeError, "`sum` was called wrongly.*'where'"),
        (lambda x, i: np.invert(x > 0, where=True), TypeError, "no keywords"),
        (lambda x, i: tk.gelu(x, "none"), TypeError, "True or False"),
        (lambda x, i: x.round(400), TypeError, "between -308 and 308"),
        (lambda x, i: x.__setitem__(0, 1), TypeError, "in place"),
        (lambda x, i: x + "1", TypeError, "type str"),
        (lambda x, i: x + 1j, TypeError, "complex"),
        (lambda x, i: x + np.nan, tk.RangeError, "NaN"),
        (lambda x, i: x @ np.ones((5, 2)), tk.ShapeError, r"\(2,\) and \(5, 2\)"),
        (lambda x, i: x.sum(1), tk.ShapeError, "axis 1"),
        (lambda x, i: x.reshape(1.5), TypeError, "whole numbers"),
        (lambda x, i: x + x.astype(tk.fixed(9, 10)), ValueError, r"13, 18.*9, 10"),
        (lambda x, i: x < tk.cast(x, tk.float64, placement=ann), ValueError, "one type"),
        (lambda x, i: x.astype(float), TypeError, "cannot be shared"),
        (lambda x, i: x**x, TypeError, "constant exponent"),
        (lambda x, i: tk.where(x > 0, 1.0, 0.0), TypeError, r"constant\(1.0, fixed"),
        (lambda x, i: i / 2, TypeError, "cast"),
        (lambda x, i: i * 0.5, TypeError, "cast"),
        (lambda x, i: i.mean(), TypeError, "cast"),
        (lambda x, i: i // 2, TypeError, "on a host"),
        (lambda x, i: i + 2**40, tk.RangeError, "does not fit int32"),
        (lambda x, i: tk.concatenate([]), ValueError, "at least one"),
        (lambda x, i: tk.add(x, 1, placement=mirror), ValueError, "is mirrored"),
        (lambda x, i: tk.add(x, 1, placement="ann"), TypeError, "not a placement"),
        (lambda x, i: tk.output("t", x), ValueError, "Name who may learn it"),
        (lambda x, i: tk.constant(x), ValueError, "private value"),
        (lambda x, i: tk.load("t.csv"), ValueError, "saved shares"),
        (lambda x, i: tk.load(3, placement=ann), TypeError, "`key` is a string"),
        (lambda x, i: tk.load("t", columns="age", placement=ann), ValueError, "list of names"),
    ],
)
def test_errors_name_the_line_and_the_remedy(trio, function, error, message):
    line = function.__code__.co_firstlineno
    with pytest.raises(error, match=rf"^test_computations\.py:{line}: .*{message}") as caught:
        trio.trace(function, X, np.ones(2, np.int32))
    assert isinstance(caught.value, tk.TriskelError)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x + 1, "no placement"),
        (lambda x: tk.identity(x, placement=joint), "no host can read it"),
        (lambda x: None, "gave a NoneType"),
        (lambda x: (tk.output("t", x), tk.output("t", x)), "Two outputs"),
    ],
)
def test_a_wrong_result_is_refused(body, message):
    @tk.computation
    def wrong(x: tk.Argument(ann, FIXED)):
        return body(x)

    with pytest.raises(tk.TraceError, match=message):
        wrong.trace()


def test_a_parameter_needs_an_owner():
    with pytest.raises(tk.TraceError, match="'x' needs an owner"):
        tk.computation(lambda x: x).trace()
