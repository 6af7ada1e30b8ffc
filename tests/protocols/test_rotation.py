"""Large arrays in six slices, each with the roles given out another way."""

import numpy as np
import pytest
from protocols.masking import unmasked
from protocols.parties import Unwatched
from scipy.special import expit
from three_parties import on_shares

import triskel as tk
from triskel.compiler.lower import lower
from triskel.compiler.passes import prepare
from triskel.reports.cost import predict

X, Y = np.round(np.random.default_rng(0).uniform([[-9], [0.1]], 9, (2, 4001)) * 2**18) / 2**18


def chosen(x, y):
    bit = x < y
    return tk.where(bit, x, 1.5) + tk.where(bit, y, x)


#: A function of secrets, and what NumPy makes of it.
CASES = {
    "product": (lambda x, y: x * y, X * Y),
    "products added up": (lambda x, y: x * y - y * y, X * Y - Y * Y),
    "comparison": (lambda x, y: x < y, X < Y),
    "one bit used twice": (chosen, np.where(X < Y, X + Y, 1.5 + X)),
    "relu": (lambda x, y: tk.relu(x - y), np.maximum(X - Y, 0)),
    "sigmoid": (lambda x, y: tk.sigmoid(x * y), expit(X * Y)),
    "exp": (lambda x, y: tk.exp(x - y), np.exp(X - Y)),
    "log": (lambda x, y: tk.log(y + x + 9), np.log(X + Y + 9)),
    "reciprocal": (lambda x, y: 1 / (x - y - 9), 1 / (X - Y - 9)),
}


@pytest.fixture
def rotating(monkeypatch):
    """Sets the sizes from which roles rotate and clamps are narrow."""

    def start(size=4000):
        monkeypatch.setattr("triskel.protocols.rotation.LARGE", size)
        monkeypatch.setattr("triskel.fixedmath.piecewise._MANY", 1)
        monkeypatch.setattr("triskel.compiler.deferring._FEW", 0)

    return start


@pytest.mark.parametrize("name", CASES)
def test_slices_give_the_same_values_for_the_same_bytes_on_level_links(name, rotating):
    function, expected = CASES[name]
    rotating(10**6)
    whole = predict(prepare(on_shares(function, X, Y)[0].trace()))
    rotating()
    computation, arguments = on_shares(function, X, Y)
    for runtime in (Unwatched(), tk.LocalRuntime()):
        result = runtime.evaluate_computation(computation, arguments)
        # `exp` is right to a few units times its size.
        np.testing.assert_allclose(*result.values(), expected, rtol=2**-16, atol=3 * 2**-18)
        cost = predict(graph := prepare(computation.trace()))
        assert (cost.links, cost.rounds) == (result.report.links, result.report.rounds)
    assert [x.size for x in unmasked(lower(graph))] == [X.size]  # The reveal.
    assert sum(cost.links.values()) < 1.01 * sum(whole.links.values())
    # Sharing and revealing add up to 16 bytes an element to a link, and the last slice is short.
    loads = sorted(cost.links.values())
    assert len(loads) == 6 and loads[-1] - 16.2 * X.size < 1.2 * loads[0]


def test_whole_numbers_in_rows_are_multiplied_exactly(rotating):
    rotating()
    x, y = np.random.default_rng(1).integers(-(2**31), 2**31, (2, 41, 100))
    result = Unwatched().evaluate_computation(*on_shares(lambda x, y: x * y, x, y))
    np.testing.assert_array_equal(*result.values(), x * y)
    assert len(result.report.links) == 6


def test_a_loop_may_rotate_an_op_that_has_nothing_to_do(rotating):
    def turns(x):
        return tk.loop(2, lambda i, y: tk.relu(y - tk.floor(x)) + tk.ceil(y), x * 3)

    rotating()
    x = np.round(X)
    result = Unwatched().evaluate_computation(*on_shares(turns, x, dtype=tk.fixed(20, 0)))
    once = np.maximum(2 * x, 0) + 3 * x
    np.testing.assert_array_equal(*result.values(), np.maximum(once - x, 0) + once)


def test_guards_and_warnings_see_every_slice(rotating):
    rotating()
    for at in (0, 2000, 4000):
        large = np.where(np.arange(X.size) == at, 4000.0, Y)
        with pytest.raises(tk.RangeError):
            Unwatched().evaluate_computation(*on_shares(lambda x, y: x * y, large, large))
        with pytest.warns(tk.RangeWarning, match="`log` got zero"):
            Unwatched().evaluate_computation(*on_shares(lambda x, y: tk.log(x - y), Y + 1, large))
