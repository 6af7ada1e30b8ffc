"""What ops send, as counted at the transport and as predicted."""

import costs
import numpy as np
import pytest
from compiler.recorded import assert_not_grown
from protocols.parties import Unwatched
from three_parties import line_of, on_shares

import triskel as tk
from triskel.compiler.passes import prepare
from triskel.reports.cost import predict

N = 4096
#: Bytes an element that the two inputs take to share, and a number takes to reveal.
SHARING, REVEALING = 8, 8


def measured(function, *values, **options):
    """The report of a run, once it is known to match the prediction and the frames themselves."""
    computation, arguments = on_shares(function, *values, **options)
    runtime = Unwatched()
    report = runtime.evaluate_computation(computation, arguments).report
    cost = predict(prepare(computation.trace()))
    assert (cost.links, cost.rounds) == (report.links, report.rounds)
    assert sum(len(frame) for _, _, frame in runtime.frames) == report.bytes_sent
    assert sum(size for size, _ in cost.lines.values()) == report.bytes_sent
    return report


def test_sharing_and_revealing_send_one_word_each():
    report = measured(lambda x, y: x + y, np.zeros(N), np.zeros(N))
    assert report.links == {("clinic", "lab"): 8 * N, ("lab", "clinic"): 16 * N}
    assert report.rounds == 2


def test_a_product_sends_214_bits():
    report = measured(lambda x, y: x * y, np.zeros(N), np.zeros(N), guards=False)
    assert report.bytes_sent / N - 2 * SHARING - REVEALING == (3 * 64 + 19 + 3) / 8 <= 33
    assert report.rounds == 1 + 2 + 1


def test_a_guard_sends_one_bit_an_element_and_its_verdict_takes_two_rounds():
    def added(n):
        on, off = (measured(lambda x, y: x * y, *np.zeros((2, n)), guards=g) for g in (True, False))
        return on.bytes_sent - off.bytes_sent, on.rounds - off.rounds

    (few, rounds), (many, same) = added(8), added(8 + N)
    assert (many - few, rounds, same) == (N / 8, 2, 2) and few < 100


def test_a_comparison_sends_at_most_24_bytes():
    report = measured(lambda x, y: x < y, np.zeros(N), np.zeros(N))
    assert report.bytes_sent / N - 2 * SHARING - 1 / 8 <= 24


def test_a_comparison_and_its_opposite_are_sent_once():
    x = np.zeros(N)
    one = measured(lambda x, y: (x < y, x == y), x, x).bytes_sent
    both = measured(lambda x, y: (x < y, x == y, x >= y, x != y), x, x).bytes_sent
    assert both - one == 2 * N / 8  # Two more bits are revealed.


def test_a_relu_sends_at_most_56_bytes():
    assert measured(lambda x: tk.relu(x), np.zeros(N)).bytes_sent / N - SHARING - REVEALING <= 56


def test_a_sigmoid_takes_at_most_25_rounds():
    assert measured(lambda x: tk.sigmoid(x), np.zeros(N)).rounds <= 25


def test_a_matrix_product_and_a_sum_of_products_cost_one_truncation_for_each_result():
    x = np.zeros((64, 64))
    one = measured(lambda x, y: x * y, x, x).bytes_sent
    assert measured(lambda x, y: x @ y, x, x).bytes_sent == one
    assert measured(lambda x, y: x * y - (x @ x).T + y * y, x, x).bytes_sent == one


def test_a_line_in_a_loop_is_charged_for_every_turn():
    def squares(x):
        return tk.loop(3, lambda _, y: tk.loop(5, lambda _, z: z * z, y), x)

    report = measured(squares, np.zeros(8), guards=False)
    assert report.lines[line_of(squares, 1)] == (15 * 214, 15 * 2)
    assert report.rounds == 1 + 15 * 2 + 1


@pytest.mark.parametrize("turns", [0, 1, 7])
def test_the_prediction_holds_for_loops_with_public_work(turns):
    def decay(x, y):
        def turn(i, carry):
            rate = tk.exp(-tk.cast(i, tk.float64))
            return carry[1] * rate, tk.relu(carry[0] - y[i])

        return tk.loop(turns, turn, (x, x))

    measured(decay, np.ones(5), np.ones((7, 5)))


def test_a_cost_that_depends_on_an_unknown_shape_is_refused():
    computation, _ = on_shares(lambda x: x * x, np.zeros(3), shaped=False)
    with pytest.raises(tk.UnknownShapeError, match="shape="):
        predict(prepare(computation.trace()))


#: Unrolled, these take seconds to trace. `logreg_2048` and `mlp_infer` have the same ops.
LONG = ("logreg_128", "mlp_train")


@pytest.mark.parametrize("name", [name for name in costs.WORKLOADS if name not in LONG])
def test_no_workload_costs_more_than_is_on_record(name):
    assert_not_grown(f"bench/{name}", *costs.cost_of(costs.workload(name)))
