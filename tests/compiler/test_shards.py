"""Programs give the same results and verdicts on any number of shards, and their work spreads."""

import warnings
from functools import partial

import numpy as np
import pytest
from protocols.masking import steps_of, unmasked
from scipy import special
from sharded import Sharded
from three_parties import NUMBER, clinic, helper, joint, lab, on_shares

import triskel as tk
from triskel.compiler import sharding, stacks, streaming
from triskel.compiler.lower import lower
from triskel.compiler.passes import prepare
from triskel.compiler.spreading import Spreading

ROWS = 301
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(ROWS, 3)), rng.normal(size=ROWS)
WEIGHTS = rng.normal(size=ROWS)


@pytest.fixture(autouse=True)
def few_rows_are_enough(monkeypatch):
    monkeypatch.setattr(sharding, "FEWEST_ROWS", 40)


def run(count, function, *values, **options):
    runtime = Sharded(count)
    result = runtime.evaluate_computation(*on_shares(function, *values, **options))
    return list(result.values()), runtime


def descend(x, y, lib=tk, loop=tk.loop):
    def turn(_, w):
        return w - (lib.tanh(x @ w) - y) @ x / ROWS

    return loop(4, turn, x[0] * 0)


def plain_loop(turns, turn, state):
    for i in range(turns):
        state = turn(i, state)
    return state


def both(function):
    return lambda x, y: function(tk, x, y), lambda x, y: function(np, x, y)


CASES = {
    "rows": both(lambda m, x, y: m.where(y > 0, m.tanh(x[:, 0] * y), abs(x[:, 1]))),
    "sums": both(lambda m, x, y: ((x * x).sum(0), (x.T * y).sum(), x.T @ x, (y * y) @ WEIGHTS)),
    "means": both(lambda m, x, y: (m.tanh(x).mean(0), (x - x.mean(0)).T @ y, abs(x).mean())),
    "extremes": both(lambda m, x, y: (x.max(0), x.min(), (y > 9).any(), (x > -2.5).all(0))),
    "across": both(lambda m, x, y: (x.argmax(1), m.stack([y * y, y], 1).max(1), x.T * y)),
    "softmax": (lambda x, y: tk.softmax(x, 1), lambda x, y: special.softmax(x, 1)),
    "gradients": (descend, lambda x, y: descend(x, y, np, plain_loop)),
    "carried rows": (
        lambda x, y: tk.loop(3, lambda i, z: tk.tanh(z) * x[:, 0] + z.mean() + i, y),
        lambda x, y: plain_loop(3, lambda i, z: np.tanh(z) * x[:, 0] + z.mean() + i, y),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_work_on_rows_spreads_and_gives_numpys_result(name):
    secure, plain = CASES[name]
    found, runtime = run(3, secure, X, Y)
    wanted = plain(X, Y)
    for x, y in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(x, y, atol=2e-3)
    assert runtime.busiest < 0.4


@pytest.mark.parametrize("name", ["rows", "means", "gradients"])
def test_shards_have_masks_of_their_own_and_only_reveals_cross_parties_unmasked(name):
    graph = prepare(on_shares(CASES[name][0], X, Y)[0].trace())
    script = lower(graph, kind=partial(Spreading, shards=sharding.Shards(2)))
    for draw in (x for x in steps_of(script.root) if x.op == "draw"):
        assert len({host.partition(" ")[2] for host in draw.detail.group}) == 1
    crossing = [x for x in unmasked(script) if x.host.split()[0] != x.args[0].host.split()[0]]
    assert [x.host for x in crossing] == ["clinic"] * len(graph.roots)


def test_what_cannot_spread_stays_with_the_workers():
    def program(x, y):
        order = tk.sort(abs(y))
        return tk.tanh(order.cumsum() / ROWS - order[::-1]), (y * y).var(), x[:100] * x[100:200]

    found, runtime = run(4, program, X, Y)
    order = np.sort(abs(Y))
    np.testing.assert_allclose(found[0], np.tanh(order.cumsum() / ROWS - order[::-1]), atol=1e-3)
    np.testing.assert_allclose(found[1], (Y * Y).var(), atol=1e-3)
    np.testing.assert_allclose(found[2], X[:100] * X[100:200], atol=1e-3)
    assert runtime.sent[0] > runtime.sent[1] > 0


def test_exact_rounding_gives_the_same_bits_on_any_number_of_shards():
    def program(x, y):
        return (x.T * y).sum(1), x.T @ x, (x * x).mean(0), x * x

    dtype = tk.fixed(13, 18, rounding="nearest")
    first, *others = (run(count, program, X, Y, dtype=dtype)[0] for count in (1, 2, 7))
    for other in others:
        for x, y in zip(first, other, strict=True):
            np.testing.assert_array_equal(x, y)


def test_the_turns_of_a_loop_over_slices_spread():
    keys = rng.integers(0, 1000, (6, 50))

    def program(x):
        return tk.scan(lambda state, row: (state, tk.sort(row).cumsum()), (), x)[1]

    (found,), runtime = run(3, program, keys)
    np.testing.assert_array_equal(found, np.sort(keys).cumsum(1))
    assert runtime.busiest < 0.35


def test_pieces_and_their_scratch_files_lie_with_the_shards(monkeypatch):
    for name, value in {"LARGE": 500, "PIECE": 100}.items():
        monkeypatch.setattr(streaming, name, value)
    monkeypatch.setattr(stacks, "SMALL", 0)
    monkeypatch.setattr(stacks, "REREAD", 0)
    (found,), runtime = run(2, lambda x, y: descend(tk.tanh(x - x.mean(0)), y), X, Y)
    wanted = descend(np.tanh(X - X.mean(0)), Y, np, plain_loop)
    np.testing.assert_allclose(found, wanted, atol=1e-3)
    assert runtime.busiest < 0.55


def verdict(count, function, *values):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            run(count, function, *values)
        except tk.RangeError as error:
            return str(error)
    return [str(x.message) for x in warned]


def with_one(x, at, value):
    return np.where(np.arange(len(x)) == at, value, x)


HALVES = np.where(np.arange(300) < 150, 40.0, -40.0)
VERDICTS = {
    "one row": (lambda y: (y * y) * y, with_one(Y, 290, 5000), "Overflow"),
    "only the total": (lambda y: (y * y).sum(), np.full(ROWS, 10.0), "Overflow"),
    "only the parts": (lambda y: (y * abs(y)).sum() + y @ abs(y), HALVES, None),
    "dropped": (lambda y: tk.where(y < 9, y * y, 0), with_one(Y, 200, 5000), None),
    "domain": (lambda y: tk.log(y), with_one(abs(Y), 150, -1), "zero or a negative"),
    "not chosen": (lambda y: tk.where(y > 0.01, tk.log(y), 0), Y, None),
    "chosen": (lambda y: tk.where(y < 1, tk.log(y), 0), Y, "zero or a negative"),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_the_verdict_does_not_depend_on_the_shards(name):
    function, y, words = VERDICTS[name]
    found = verdict(3, function, y)
    assert found == verdict(1, function, y)
    assert words in str(found) if words else not found


def test_shapes_saved_shares_and_an_outside_owner():
    bank, runtime = tk.host_placement("bank"), Sharded(2)

    @tk.computation
    def store(x: tk.Argument(bank, dtype=NUMBER)):
        with joint:
            return tk.save("kept", tk.tanh(x))

    @tk.computation
    def use(y: tk.Argument(lab, dtype=NUMBER), _: tk.Argument(bank, dtype=NUMBER)):
        with joint:
            total = (tk.load("kept", dtype=NUMBER) * y).sum() + _
        with clinic:
            return tk.cast(total, tk.float64)

    runtime.evaluate_computation(store, {"x": Y})
    assert runtime.busiest < 0.55
    (found,) = runtime.evaluate_computation(use, {"y": WEIGHTS, "_": 0.0}).values()
    np.testing.assert_allclose(found, np.tanh(Y) @ WEIGHTS, atol=1e-2)
    assert helper.name in runtime.storage


def test_a_divisor_may_be_divided_among_the_shards_for_one_op_and_whole_for_another():
    def program(x, y):
        return x[0] / y, x / y

    x, y = rng.normal(size=(60, 42)), rng.uniform(1, 2, 42)
    for found, wanted in zip(run(2, program, x, y)[0], program(x, y), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)
