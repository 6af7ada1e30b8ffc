"""Cases that users of other secure-computation frameworks report as going wrong."""

import math
import re

import numpy as np
import pytest
from three_parties import (
    NUMBER,
    clinic,
    helper,
    joint,
    lab,
    line_of,
    on_shares,
    place,
    rehearsed,
    run,
)

import triskel as tk
from triskel.machine.exchange import Exchange

STEP = 2.0**-18


def value(function, *values, **options):
    return run(function, *values, **options)["output_0"]


def assert_within_eight_units(got, want, step=STEP):
    assert np.all(np.abs(got - want) <= 8 * step * np.maximum(1, np.abs(want)))


def encoded(x, step=STEP):
    return np.rint(np.array(x) / step) * step


def product(x, y):
    return x * y


def test_an_overflow_names_its_line_and_a_type_that_fits():
    with pytest.raises(tk.RangeError, match=place(product, 1)) as caught:
        run(product, 2000000.0, 2000001.0, dtype=tk.fixed(21, 16))
    suggested = re.search(r"Use fixed\((\d+), (\d+)\)", str(caught.value)).groups()
    wider = tk.fixed(*map(int, suggested))
    assert value(product, 2000000.0, 2000001.0, dtype=wider) == 2000000 * 2000001


@pytest.mark.parametrize("bad", [2.0**45, np.nan, np.inf, -np.inf])
def test_an_input_that_does_not_fit_names_the_argument_the_position_and_the_limit(bad):
    with pytest.raises(tk.RangeError, match=r"argument 'y'.* position \[1, 0\].* 16,384"):
        run(product, 1.0, [[1.0], [bad]], dtype=tk.fixed(14, 23))


def test_thirty_two_fraction_bits():
    got = run(lambda x, y, z: (x * y, tk.exp(z)), 1.5, 2.5, 2.0, dtype=tk.fixed(10, 32))
    assert got["output_0"] == 3.75
    assert_within_eight_units(got["output_1"], math.exp(2), 2.0**-32)


def test_a_type_that_no_ring_holds():
    with pytest.raises(tk.TriskelError, match="needs a ring"):
        tk.fixed(64, 64)


def test_a_rehearsal_names_the_line_where_a_value_vanished():
    def fourth_power(x):
        tiny = x * x * x * x
        return tiny * 1e12

    rehearsal = rehearsed(fourth_power, 0.001)
    assert rehearsal.vanished == [line_of(fourth_power, 1)]
    assert f"{place(fourth_power, 1)}: Values vanished" in str(rehearsal)
    assert abs(value(fourth_power, 0.001, dtype=rehearsal.suggested) - 1) < 0.01


def test_division_of_large_and_small_numbers():
    x, y = [1400, 1e6, -9], [700, 5e5, 0.003]
    got = value(lambda x, y: x / y, x, y, dtype=tk.fixed(21, 18))
    assert_within_eight_units(got, x / encoded(y))


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (tk.erf, -4.0, math.erf(-4)),
        (tk.gelu, [-3.0, 10], [-1.5 * math.erfc(3 / math.sqrt(2)), 10]),
        (tk.exp, -600.0, 0),
        (tk.rsqrt, [0.001, 8000], encoded([0.001, 8000]) ** -0.5),
        (tk.softmax, [0.0, -8000], [1, 0]),
    ],
)
def test_functions_far_from_zero(function, x, want):
    assert_within_eight_units(value(lambda x: function(x), x), want)


UNDEFINED = [
    (lambda x: 1 / x, 0.0, 0),
    (lambda x: tk.log(x), 0.0, -19 * math.log(2)),
    (lambda x: tk.log(x), -1.0, -19 * math.log(2)),
    (lambda x: tk.sqrt(x), -1.0, 0),
]


@pytest.mark.parametrize(("function", "x"), [case[:2] for case in UNDEFINED])
def test_an_undefined_result_names_its_line(function, x):
    with pytest.raises(tk.RangeError, match=place(function)):
        run(function, x)


def test_an_undefined_result_has_its_documented_value_on_a_cluster(warm):
    functions, inputs, wanted = zip(*UNDEFINED, strict=True)
    job = on_shares(lambda x: tuple(f(x[i]) for i, f in enumerate(functions)), inputs)
    with tk.local_cluster(["clinic", "lab", "helper"]) as cluster:
        got = cluster.evaluate_computation(*job)
    assert_within_eight_units(np.array(list(got.values())), wanted)


def test_relu_is_exact():
    assert value(lambda x: tk.relu(x), [-5.0, 0, 12]).tolist() == [0, 0, 12]


def test_ten_million_products_never_fail():
    thousands = np.full(10**6, 1000.0)
    job, runtime = (
        on_shares(product, thousands, thousands, dtype=tk.fixed(21, 18)),
        tk.LocalRuntime(),
    )
    for _ in range(10):
        assert (runtime.evaluate_computation(*job)["output_0"] == 1e6).all()


def test_rounding_has_no_bias():
    units = value(product, np.full(10**6, STEP), np.full(10**6, 0.25)) / STEP
    # That is 4.6 standard deviations, so a sound run fails once in 260,000.
    assert abs(units.mean() - 0.25) < 0.002


@pytest.mark.parametrize("length", [255, 256, 257, 65537])
def test_all_ones_words(length):
    words = np.full(length, 2**64 - 1, np.uint64)
    assert value(lambda x, y: x @ y, words, words) == length


def read_only(array):
    array.flags.writeable = False
    return array


INPUTS = {
    "float16": np.array([1.5, -2], np.float16),
    "float32": np.array([1.5, -2], np.float32),
    "integer": np.array([3, -2], np.int8),
    "number": 3,
    "list": [[1, 2.5], [3, 4]],
    "0-d": np.array(2.5),
    "empty": np.empty((0, 3)),
    "strided": np.arange(24.0).reshape(4, 6)[::-2, 1::2].T,
    "read-only": read_only(np.array([1.5, -2])),
    "big-endian": np.array([1.5, -2], ">f8"),
}


@tk.computation
def polynomial(x: tk.Argument(clinic, dtype=NUMBER)):
    with joint:
        y = tk.relu(x * x - x)
    with lab:
        return tk.cast(y, tk.float64), tk.cast(tk.sum(y, placement=joint), tk.float64)


@pytest.mark.parametrize("kind", INPUTS)
def test_inputs_are_taken_as_numpy_takes_them(kind):
    x = np.array(INPUTS[kind], np.float64)
    got = tk.LocalRuntime().evaluate_computation(polynomial, {"x": INPUTS[kind]})
    np.testing.assert_array_equal(got["output_0"], np.maximum(x * x - x, 0), strict=True)
    assert got["output_1"] == np.maximum(x * x - x, 0).sum()
    np.testing.assert_array_equal(INPUTS[kind], x)


def test_secret_integers_are_never_divided_as_if_whole():
    with pytest.raises(TypeError, match="Cast it first") as caught:
        run(lambda x, y: x / y, 7, 2)
    assert isinstance(caught.value, tk.TriskelError)


def test_branching_on_a_secret():
    def larger(x, y):
        if x > y:
            return x
        return y

    with pytest.raises(tk.TriskelError, match=f"(?s){place(larger, 1)}.*where"):
        run(larger, 1.0, 2.0)


@pytest.fixture
def traffic(monkeypatch):
    """Every payload of the runs in a test, as (sender, receiver, bytes)."""
    from triskel.runtime import local

    log, real = [], local.run_party

    def tapped(*args, **options):
        party, answer = real(*args, **options), None
        sender = next(arg for arg in args if isinstance(arg, str))
        while True:
            try:
                step = party.send(answer)
            except StopIteration as end:
                return end.value
            if isinstance(step, Exchange):
                log.extend((sender, to, bytes(buffer)) for to, buffer in step.sends.items())
            answer = yield step

    monkeypatch.setattr(local, "run_party", tapped)
    return log


@pytest.mark.parametrize("shaped", [True, False])
def test_shapes_that_do_not_multiply(traffic, shaped):
    def mismatch(x, y):
        return x @ y

    with pytest.raises(tk.ShapeError, match=rf"{place(mismatch, 1)}.*\(3, 4\) and \(5, 2\)"):
        run(mismatch, np.ones((3, 4)), np.ones((5, 2)), shaped=shaped)
    assert not traffic


def looks_uniform(data):
    """Whether half of its bits are set, to six standard deviations."""
    bits = np.unpackbits(np.frombuffer(data, np.uint8))
    return abs(bits.mean() - 0.5) < 3 / math.sqrt(bits.size)


def test_nothing_that_opens_a_revealed_value_reaches_the_others_or_the_client(traffic):
    @tk.computation
    def keep(x: tk.Argument(lab, dtype=NUMBER)):
        with joint:
            square = x * x
        with helper:
            return tk.save("square", tk.cast(square, tk.float64))

    runtime = tk.LocalRuntime()
    result = runtime.evaluate_computation(keep, {"x": np.full(1000, 3.0)})
    assert (runtime.storage["helper"].load("square") == 9).all()
    assert not (result or runtime.storage["clinic"].values or runtime.storage["lab"].values)
    to_helper = sum(len(data) for _, receiver, data in traffic if receiver == "helper")
    assert result.report.lines[line_of(keep, 5)].bytes_sent == 8000
    assert to_helper == 8000 + 16  # The rest is the verdict on the guards.
    assert all(looks_uniform(data) for *_, data in traffic)


def test_the_same_product_sends_fresh_uniform_messages(traffic):
    zeros = np.zeros(4096)
    run(product, zeros, zeros)
    first = list(traffic)
    traffic.clear()
    run(product, zeros, zeros)
    assert len(first) >= 6
    for (*link, one), (*again, other) in zip(first, traffic, strict=True):
        assert (link, len(one)) == (again, len(other))
        difference = np.frombuffer(one, np.uint8) ^ np.frombuffer(other, np.uint8)
        assert all(map(looks_uniform, (one, other, difference)))


def test_exact_rounding_never_varies():
    nearest = tk.fixed(13, 18, rounding="nearest")
    got = value(product, np.full(5000, 5 * STEP), np.full(5000, 0.25), dtype=nearest)
    assert (got == STEP).all()


def test_the_cost_of_a_thousand_integer_products():
    result = run(product, np.arange(1000), np.arange(1000))
    assert (result["output_0"] == np.arange(1000) ** 2).all()
    assert result.report.lines[line_of(product, 1)] == (24_000, 1)


def test_independent_products_share_their_rounds_and_chained_ones_do_not():
    def rounds(function):
        return run(function, np.ones((10, 4)), np.ones(4), guards=False).report.rounds

    def chained(x, y):
        for i in range(10):
            y = x[i] * y
        return y

    none, one = rounds(lambda x, y: x[0] + y), rounds(lambda x, y: x[0] * y)
    assert one - none == 2
    assert rounds(lambda x, y: tuple(x[i] * y for i in range(10))) == one
    assert rounds(chained) - none == 10 * 2
