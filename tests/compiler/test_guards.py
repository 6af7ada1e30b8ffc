"""Guards on the workers' own path, where nobody sees a secret."""

from pathlib import Path

import numpy as np
import overflows
import pytest
from fixedmath.grids import NEAREST, name, on_grid
from protocols.masking import unmasked
from protocols.parties import Unwatched, secretly
from scipy import special
from three_parties import NUMBER, clinic, helper, joint, lab, on_shares, place

import triskel as tk
from triskel.compiler import streaming
from triskel.compiler.lower import lower
from triskel.compiler.passes import prepare
from triskel.compiler.stages import Stage
from triskel.graph.encoding import digest, dumps, loads
from triskel.reports.disclosure import disclosures
from triskel.reports.ranges import standings

pytestmark = pytest.mark.filterwarnings("error::triskel.errors.RangeWarning")

outsider = tk.host_placement("outsider")
SMALL, LARGE = np.array([1.0, -2.0, 3.0]), np.array([1.0, -2.0, 300.0])
VECTOR = tk.Argument(clinic, dtype=NUMBER, shape=(3,))


class Recording(Unwatched):
    """Keeps what each host has at the end."""

    def _run(self, *args):
        results = super()._run(*args)
        self.outcomes = {host: outcome for host, (outcome, _) in results.items()}
        return results


def fails(function, offset=0):
    return pytest.raises(tk.RangeError, match=f"^{place(function, offset)}: Overflow")


def sites(computation):
    stage = Stage(computation.trace(), watched=False)
    assert stage.plan
    return stage.guards.sites


def test_random_programs_raise_no_false_alarm_and_hide_no_overflow():
    counts = overflows.survey(range(40), overflows.ROOMY[1:3])
    assert not overflows.false_alarms(counts) and not overflows.missed(counts)
    assert min(counts["clean, silent"], counts["overflows, raises"]) > 10


HIDDEN = {
    "product": (lambda x: x * x, LARGE),
    "sum": (lambda x: x.sum(), np.full(200, 200.0)),
    "exp": (lambda x: tk.exp(x) / 100, np.array([41.0])),
    "quotient": (lambda x: x[:1] / x[1:], np.array([8000.0, 0.001])),
    "reciprocal": (lambda x: 1 / x, np.array([1e-5])),
    "variance": (lambda x: x.var(), np.tile([250.0, -250.0], 400)),
    "inverse": (lambda x: tk.inverse(x), np.array([[0.003, 1], [0, 0.003]])),
    "public factor": (lambda x: x * 3.7, np.array([8000.0])),
    "numerator that is 0 in the ring": (lambda x: 2.0**90 / x, SMALL),
    "term that is 0 in the ring": (lambda x: x + 2.0**70, SMALL),
    "narrower type": (lambda x: tk.cast(x * 1.0 + x, tk.fixed(5, 10)), LARGE),
    "from an integer": (lambda x: tk.cast(x + x, NUMBER), np.array([2**45])),
    "from an unsigned integer": (lambda x: tk.cast(x + x, NUMBER), np.array([2**63 - 1], "u8")),
    "to an unsigned integer": (lambda x: tk.cast(x + x, tk.uint32), SMALL),
    "wrap before a scaling": (lambda x: (x @ x.T) * 2.0**-14, np.full((6, 9), 8000.1)),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_an_overflow_behind_a_comparison_stops_the_run_with_its_line(case):
    function, x = HIDDEN[case]
    # A rewrite may widen the work, and then the answer must be right.
    computation, arguments = on_shares(lambda x: function(x) > 1, x)
    if (rehearsal := tk.rehearse(computation, arguments)).problems:
        with fails(function):
            Unwatched().evaluate_computation(computation, arguments)
    else:
        result = Unwatched().evaluate_computation(computation, arguments)
        assert (result["output_0"] == rehearsal["output_0"]).all()


@pytest.mark.parametrize(
    ("function", "x", "dtype", "want"),
    [
        (lambda x: tk.sqrt(x @ x), np.full(200, 61.6), NUMBER, 61.6 * 200**0.5),
        (lambda x: 100 * x[0] / x.sum(), np.full(200, 51234.5), tk.fixed(21, 20), 0.5),
    ],
)
def test_a_norm_and_a_share_of_a_total_are_right_or_refused(function, x, dtype, want):
    try:
        assert secretly(function, x, dtype=dtype) == pytest.approx(want, rel=1e-4)
    except tk.RangeError as error:
        assert str(error).startswith(place(function))


def test_a_factor_that_is_zero_in_the_ring_overflows():
    with pytest.raises((tk.RangeError, tk.RangeWarning), match="Overflow: `mul`"):
        secretly(lambda x: x * 2.0**70, SMALL)


def test_the_first_line_to_overflow_is_named_and_its_remedy_works():
    def two(x):
        fine = x * 2.5
        square = x * x
        return tk.tanh(square * square + fine)

    with fails(two, 2) as caught:
        secretly(two, LARGE)
    assert "Use fixed(26, 18)" in str(caught.value)
    assert secretly(lambda x: x * x, LARGE, dtype=tk.fixed(26, 18)).tolist() == [1, 4, 90000]


WIDE_OPS = {
    "compare": (lambda x: tk.where(x < x[::-1], 1.0, x * 0), lambda x: x < x[::-1]),
    "threshold": (lambda x: tk.where(x > 1e30, 1.0, x * 0), lambda x: x * 0),
    "equal": (lambda x: tk.where(x == x[::-1], 1.0, x * 0), lambda x: x == x[::-1]),
    "maximum": (lambda x: tk.maximum(x, x[::-1]) / 4, lambda x: np.maximum(x, x[::-1]) / 4),
    "max": (lambda x: x.max() / 4, lambda x: x.max() / 4),
    "sort": (lambda x: tk.sort(x) / 4, lambda x: np.sort(x) / 4),
    "floor": (lambda x: tk.floor(x) / 4, lambda x: np.floor(x) / 4),
    "mean": (lambda x: abs(x).mean() / 4, lambda x: np.abs(x).mean() / 4),
    "std": (lambda x: abs(x).std(), lambda x: np.abs(x).std()),
    "scale": (lambda x: x * 0.3, lambda x: x * 0.3),
    "quotient": (lambda x: x / x[::-1], lambda x: x / x[::-1]),
    "root": (lambda x: tk.sqrt(abs(x)), lambda x: np.sqrt(np.abs(x))),
    "log": (lambda x: tk.log(abs(x)), lambda x: np.log(np.abs(x))),
    "sigmoid": (tk.sigmoid, special.expit),
    "exp": (lambda x: tk.exp(-abs(x)), lambda x: np.exp(-np.abs(x))),
    "softmax": (tk.softmax, special.softmax),
}


@pytest.mark.parametrize("dtype", [NUMBER, NEAREST, tk.fixed(9, 10), tk.fixed(44, 40)], ids=name)
def test_ops_are_right_on_a_value_that_a_guard_may_let_through(dtype):
    """Up to three times the limit. Elements 0 and 7 are twice the limit apart."""
    third = on_grid(
        np.array([0.875, -0.95, 0.5, -0.34, 0.95, -0.7, 0.41, 0.0]) * dtype.limit, dtype
    )
    x = 3 * third
    x[7] = 3 * third[0] - 2 * dtype.limit
    parts = third, third, on_grid(x - 2 * third, dtype)

    def every(a, b, c):
        total = a + b + tk.clip(c, -0.99 * dtype.limit, 0.99 * dtype.limit)
        return tuple(op(total) for op, _ in WIDE_OPS.values())

    results = secretly(every, *parts, dtype=dtype)
    for (op, (_, oracle)), got in zip(WIDE_OPS.items(), results, strict=True):
        want = np.asarray(oracle(sum(parts)), float)
        assert (np.abs(got - want) <= 8 * 2.0**-dtype.frac * np.maximum(1, np.abs(want))).all(), op


def test_a_type_with_no_room_for_more_bits_is_guarded_exactly():
    def total(x, y):
        return (x + y) > 0

    dtype, near = tk.fixed(29, 0), np.full(50, 2.0**28)
    assert secretly(total, near, near - 1, dtype=dtype).all()
    with fails(total, 1):
        secretly(total, near[:1], near[:1], dtype=dtype)


DOMAINS = {
    "divides by zero": (lambda x: 1 / x, [2.0, 0.0], [0.5, 0]),
    "divides by": (lambda x: x / np.array([2.0, 0.0]), [1.0, 1.0], [0.5, 0]),
    "zero or a negative": (lambda x: tk.log(x), [1.0, -41.0], [0, -19 * np.log(2)]),
    "root of a negative": (lambda x: tk.sqrt(x), [0.0, -1.0], [0, 0]),
    "too few values": (lambda x: x.var(ddof=1), [3.0], 0),
    "singular": (lambda x: tk.inverse(x) * 0.0001, [[1000, 1.1], [3000, 3.3]], np.zeros((2, 2))),
}


@pytest.mark.parametrize("problem", DOMAINS)
def test_a_value_outside_a_domain_warns_with_its_line(problem):
    function, x, want = DOMAINS[problem]
    with pytest.warns(tk.RangeWarning, match=f"^{place(function)}: .*{problem}") as heard:
        got = secretly(function, np.array(x, float))
    assert [x.lineno for x in heard] == [function.__code__.co_firstlineno]
    np.testing.assert_allclose(got, want, atol=1e-3)


def test_values_at_the_edge_of_a_domain_do_not_warn():
    unit, matrix = np.array([2.0**-18]), np.array([[1000, 1], [1, 0.01]])
    secretly(lambda x: (tk.log(x), tk.rsqrt(x), tk.sqrt(x - x), x / x, tk.log1p(x - 1)), unit)
    np.testing.assert_allclose(secretly(tk.inverse, matrix), np.linalg.inv(matrix), 1e-3, 1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, keep: tk.where(keep, x * x + 1, 0),
        lambda x, keep: tk.where(keep, tk.exp(x), x),
        lambda x, keep: tk.where(keep, 2 * tk.log(250 - x) + x, 0),
        lambda x, keep: tk.where(~keep, 0, tk.where(x > -5, 1 / (x - 300), 1)),
    ],
)
def test_what_a_where_drops_is_silent_and_what_it_chooses_is_not(function):
    secretly(function, LARGE, LARGE < 10)
    with pytest.raises((tk.RangeError, tk.RangeWarning)) as caught:
        secretly(function, LARGE, LARGE > 0)
    assert str(caught.value).startswith(place(function))


def test_an_overflow_that_may_have_been_dropped_only_warns():
    def dropped(x):
        square = tk.tanh(x * x)
        return tk.where(x < 10, square, 0), square[:2]

    with pytest.warns(tk.RangeWarning, match=f"^{place(dropped, 1)}: Overflow.*Unless"):
        chosen, _ = secretly(dropped, LARGE)
    np.testing.assert_allclose(chosen, [*np.tanh([1, 4]), 0], atol=1e-4)
    assert secretly(lambda x: (x * x)[:2], LARGE).tolist() == [1, 4]
    tk.LocalRuntime().evaluate_computation(*on_shares(dropped, LARGE))  # It sees what is dropped.


def test_parts_that_together_take_every_element_drop_nothing():
    def unpacked(x):
        y = tk.tanh(x * x)
        return y[0], y[:0:-1], tk.scan(lambda t, row: (t + row, t), 0.0, tk.tanh(x * -x))[0]

    assert {site.kind for site in sites(on_shares(unpacked, LARGE)[0])} == {"error"}


@pytest.mark.parametrize("turns", [1, 2, 5])
def test_the_same_fault_on_each_turn_of_a_loop_does_not_cancel(turns):
    def body(x):
        return tk.loop(turns, lambda i, t: t + tk.tanh(x * (i * 0 + 100)), x * 0)

    with fails(body, 1):
        secretly(body, LARGE)


def test_an_overflow_on_one_turn_stops_the_run_unless_the_next_overwrites_it():
    def turn(i, x):
        return tk.tanh(x * (1 + 99 * tk.cast(i == 2, NUMBER)))

    with fails(turn, 1):
        secretly(lambda x: tk.loop(4, lambda i, t: t + turn(i, x), x * 0), LARGE)
    with pytest.warns(tk.RangeWarning):
        last = secretly(lambda x: tk.loop(4, lambda i, _: turn(i, x), x * 0), LARGE)
    np.testing.assert_allclose(last, np.tanh(LARGE), atol=1e-4)


def test_a_slice_that_turns_out_to_drop_nothing_is_guarded():
    def first(x):
        return tk.tanh(x * x)[:3]

    with fails(first, 1):
        secretly(first, LARGE, shaped=False)


@pytest.mark.parametrize("at", [0, 17, 36])
def test_an_overflow_in_any_slice_stops_the_run(at, monkeypatch):
    def sliced(x):
        return tk.tanh(x * x)

    monkeypatch.setattr(streaming, "LARGE", 20)
    monkeypatch.setattr(streaming, "PIECE", 8)
    x = np.ones(37)
    np.testing.assert_allclose(secretly(sliced, x), np.tanh(x), atol=1e-4)
    x[at] = 300
    with fails(sliced, 1):
        secretly(sliced, x)


@tk.computation
def staged(x: VECTOR):
    with joint:
        square = tk.identity(x) * x
    with lab:
        early = tk.identity(square)
        early = tk.select(early, 0, early < 5)
    with joint:
        positive = tk.identity(early).sum() + square > 0
    return tk.cast(positive, tk.bool_, placement=outsider)


@pytest.mark.parametrize("large", [2, 1000])
def test_a_guard_of_an_earlier_stage_is_named_though_its_value_was_revealed(large, monkeypatch):
    monkeypatch.setattr(streaming, "LARGE", large)
    monkeypatch.setattr(streaming, "PIECE", 2)
    program = tk.computation(staged.func)
    assert Unwatched().evaluate_computation(program, {"x": SMALL})["output_0"].all()
    with fails(staged.func, 3):
        Unwatched().evaluate_computation(program, {"x": LARGE})


other = tk.replicated_placement("other", [outsider, clinic, tk.host_placement("fifth")])


@tk.computation
def two_trios(x: VECTOR, y: tk.Argument(lab, dtype=NUMBER, shape=(3,))):
    with joint:
        first = tk.identity(x) * x
    with other:
        second = tk.identity(y) * y
        logs = tk.log(y * 1.0 + first)
        total = first + second + logs
    return tk.cast(total, tk.float64, placement=helper), tk.save("kept", total, placement=other)


def test_a_failed_run_releases_nothing_and_tells_only_the_recipient_where():
    runtime = Recording()
    with fails(two_trios.func, 5):
        runtime.evaluate_computation(two_trios, {"x": SMALL, "y": LARGE})
    assert {host for host, x in runtime.outcomes.items() if x.findings} == {"helper"}
    assert len({x.overflow for x in runtime.outcomes.values()}) == 1
    assert not any(x.outputs for x in runtime.outcomes.values())
    assert not any(x.values for x in runtime.storage.values())
    # The two halves of the reveal are the only frames that a run which passes adds.
    failed = [frame[:2] for frame in runtime.frames]
    runtime.evaluate_computation(two_trios, {"x": SMALL, "y": SMALL})
    added = [frame[:2] for frame in runtime.frames][len(failed) :]
    assert sorted(added) == [("clinic", "helper"), ("outsider", "helper")]


def test_a_recipient_learns_nothing_of_the_guards_after_the_first_to_fail(monkeypatch):
    seen, findings = [], tk.compiler.verdict.Verdict.findings
    monkeypatch.setattr(
        "triskel.compiler.verdict.Verdict.findings",
        lambda self, tally: seen.append(tally.clear) or findings(self, tally),
    )
    for y in (SMALL, LARGE):
        with pytest.raises(tk.RangeError):
            secretly(lambda x, y, z: (z * z, x * x, y * y), LARGE, y, SMALL)
    assert [x.tolist() for x in seen if x is not None] == [[True, False, False]] * 2


def test_the_only_unmasked_messages_are_the_verdicts_and_the_reveal():
    stage = Stage(two_trios.trace(), watched=False)
    script = lower(stage.graph, guards=stage.guards)
    opened = [(x.host, x.size * x.ring.bits) for x in unmasked(script)]
    terms, flags = stage.guards.terms, len(stage.guards.sites)
    # A word of the verdict is zero or uniform, so it tells one bit.
    one_bit = [(host, 64) for host in ("clinic", "fifth", "lab", "outsider")]
    assert sorted(opened) == sorted([*one_bit, ("helper", 64 * flags), ("helper", 3 * 64)])
    assert terms.recipients == ("helper",) and terms.warning_bits == 1


def test_the_review_counts_the_verdicts_bits():
    events = [f"{x.who} {x.what}" for x in disclosures(two_trios.trace()).events]
    assert [text for text in events if "guard" in text] == [
        "all hosts and the client learn whether a guard found an overflow on shares: 1 bit, once",
        "helper and a client that may receive from there learn which guard failed first and "
        "which ones warn: up to 6 bits, once",
    ]


def test_many_guards_share_a_bounded_number_of_flags(monkeypatch):
    def logs(x):
        return tuple(tk.log(x + k) for k in (5, 4, 3, 2, 1))

    monkeypatch.setattr("triskel.compiler.verdict._WARNING_BITS", 2)
    stage = Stage(on_shares(logs, SMALL)[0].trace(), watched=False)
    opened = unmasked(lower(stage.graph, guards=stage.guards))
    assert [x.size for x in opened if x.ring.planes] == [2]
    with pytest.warns(tk.RangeWarning, match="`log` got zero"):
        secretly(logs, SMALL)


@pytest.mark.parametrize("x", [4096.0, 8000.0, -4097.0])
def test_shares_just_outside_their_type_are_not_saved(x):
    @tk.computation
    def saving(x: VECTOR):
        with joint:
            return tk.save("total", tk.identity(x) + x)

    runtime = Unwatched()
    with fails(saving.func, 3):
        runtime.evaluate_computation(saving, {"x": [0, 0, x]})
    assert not any(x.values for x in runtime.storage.values())
    runtime.evaluate_computation(saving, {"x": [0, -4095.9, 4095.9]})
    assert all(x.values for x in runtime.storage.values())


def bounded(bounds, shape=(3,)):
    @tk.computation
    def norm(x: tk.Argument(clinic, dtype=NUMBER, shape=shape, bounds=bounds)):
        with joint:
            squares = tk.identity(x) * x
            total = tk.loop(2, lambda _, t: t + squares, squares)
            result = tk.log(total.sum() + 1)
        return tk.cast(result, tk.float64, placement=clinic)

    return norm


@pytest.mark.parametrize("shape", [(3,), None])
def test_what_follows_from_bounds_has_no_guard_and_no_verdict(shape):
    runs = [
        Unwatched().evaluate_computation(program, {"x": SMALL})
        for program in (bounded((-30, 30), shape), tk.computation(bounded(None).func, guards=False))
    ]
    assert runs[0]["output_0"] == pytest.approx(np.log(43), abs=1e-4)
    assert runs[0].report.links == runs[1].report.links
    graph = bounded((-30, 30)).trace()
    assert {x.name for x in standings(prepare(graph)).values()} == {"proved"}
    assert not any("guard" in event.what for event in disclosures(graph).events)


@pytest.mark.parametrize("bad", [30.001, -31, np.nan])
def test_an_owner_refuses_data_outside_its_bounds(bad):
    @tk.computation
    def loading():
        return tk.load("x", bounds=(-30, 30), placement=lab)

    x, runtime = np.array([30.0, -30.0, bad]), Unwatched()
    runtime.storage["lab"].save("x", x)
    with pytest.raises(tk.RangeError, match=r"'x' holds .* at position \[2\].* \(-30, 30\)"):
        runtime.evaluate_computation(loading)
    # The worker checks an argument itself, whatever its client has done.
    with pytest.raises(tk.RangeError, match="bounds"):
        runtime._run(
            bounded((-30, 30)).trace(), {"clinic": {"x": x}, "lab": {}, "helper": {}}, None
        )


def test_each_line_is_proved_guarded_or_neither():
    def lines(x, n):
        small = tk.tanh(x) * 3
        square = x * x
        full = tk.cast(small, tk.fixed(21, 20)) * tk.cast(square, tk.fixed(21, 20)) * 1.0
        return small, square, full * full, n * n

    def found(**options):
        graph = prepare(on_shares(lines, SMALL, np.arange(3), **options)[0].trace())
        return list(standings(graph).values())

    assert [x.name for x in found()] == ["proved", "guarded", "proved", "neither"]
    assert "0 bits to spare" in found()[3].why and "as integers do" in found()[3].why
    assert found(guards=False)[1] == (
        "neither",
        f"`mul` may overflow {NUMBER!r}, and guards are off",
    )


def test_guards_are_under_the_digest_and_a_stored_program_keeps_its_choice():
    on, off = (on_shares(lambda x: x * x > 0, LARGE, guards=g)[0].trace() for g in (True, False))
    assert digest(on) != digest(off) and b"guards" not in dumps(off).replace(b"test_guards", b"")
    Unwatched().evaluate_computation(loads(dumps(off)), {"x": LARGE})
    with pytest.raises(tk.RangeError):
        Unwatched().evaluate_computation(loads(dumps(on)), {"x": LARGE})


def test_a_stored_program_with_guards_and_bounds_keeps_its_digest_and_its_checks():
    program = tk.load_program(Path(__file__).parents[1] / "data" / "guarded_v1.triskel")
    assert digest(program) == "abd1ec375124cf3aa1f68a1dcd9df7e359e4dd8f00ce1b745007e9ebb68037d1"
    assert Unwatched().evaluate_computation(program, {"x": [3.0]})["output_0"].all()
    for x, problem in ((500.0, "guarded.py:8: Overflow"), (-1.0, "bounds")):
        with pytest.raises(tk.RangeError, match=problem):
            Unwatched().evaluate_computation(program, {"x": [x]})
