"""A guard's algebra over every value and share, and its tags."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from protocols.masking import unmasked
from protocols.reference import execute, interpret

from triskel.kernels.streams import Stream
from triskel.machine.execution import Machine
from triskel.plan.loops import Loop
from triskel.plan.schedule import schedule
from triskel.plan.steps import PLANES, Ring, Script
from triskel.protocols import guard
from triskel.protocols.shares import Both, Masked, Trio
from triskel.runtime.loopback import Loopback

HOSTS = ("left", "right", "dealer")


def masked(script, bits, c, e):
    left, right, dealer = (
        script.constant(host, Ring(bits), np.array(x, f"u{Ring(bits).word // 8}"))
        for host, x in zip(HOSTS, (c, c, e), strict=True)
    )
    return Masked(Both(left, right), dealer)


@pytest.mark.parametrize("half", [0, 1])
def test_a_value_in_range_always_passes_and_one_far_out_never_does(half):
    ring, bits, script = 7, 3, Script()
    x, e = np.mgrid[-64:64, 0:128]
    words = guard.outside(masked(script, ring, (x - e) % 128, e), bits)
    values = interpret(script, defaultdict(lambda: np.full(x.shape, half, np.uint64)))
    passes = (np.bitwise_xor.reduce([values[word] for word in words]) == 0).mean(1)
    # From the ends of the range, the chance of passing falls evenly to nothing.
    beyond = np.maximum(-x[:, 0], x[:, 0] - 2**bits)
    np.testing.assert_array_equal(passes, np.clip(1 - beyond / 2**bits, 0, 1))


def total(x, turns=1):
    """The XOR of the parties' totals, after so many turns of a guard that x is under 2^32."""
    script, e = Script(), np.random.default_rng(0).integers(2**64, size=len(x), dtype=np.uint64)
    secret = masked(script, 64, np.array(x, np.uint64) - e, e)
    loop = Loop(script, turns)
    guard.record(Trio(script, *HOSTS), guard.outside(secret, 32), 0, secret.c.left)
    loop.close([], [])
    plan, totals = schedule(script.root), defaultdict(int)
    groups = sorted({group for inner in plan.walk() for group in inner.pools})

    def party(host):
        streams = {group: Stream(bytes([i]) * 16) for i, group in enumerate(groups)}
        environment = SimpleNamespace(tally=SimpleNamespace(totals=totals))
        return Machine(plan, host, HOSTS).run(environment, streams, {}, None)

    with Loopback({host: party(host) for host in HOSTS}) as links:
        links.finish()
    return totals[0]


def test_the_tags_cancel_exactly_when_every_element_passes():
    """These words take three keys."""
    x = np.arange(600_001)
    assert total(x) == total(x[:5], turns=3) == 0
    for at in (0, 300_000, 600_000):
        assert total(np.where(x == at, 2**40, x))


def test_a_fault_that_repeats_does_not_cancel():
    assert total([2**40], turns=2) and total([2**40, 2**40])


@pytest.mark.parametrize("to", [*HOSTS, "other", "outsider"])
def test_a_verdict_tells_only_whether_the_totals_cancel(to):
    script, n = Script(), 2000
    words = np.random.default_rng(0).integers(2**64, size=(3, 3 * n), dtype=np.uint64)
    words[2] = words[0] ^ words[1] ^ np.repeat(np.array([0, 1, 2**63 + 5], np.uint64), n)
    holders = zip(("left", "dealer", "other"), words, strict=True)
    totals = {host: script.constant(host, PLANES, x) for host, x in holders}
    told = guard.scrambled_sum(Trio(script, *HOSTS), totals, to)
    # Every message has a mask of its own but the last, which completes the result.
    assert unmasked(script) == [told.args[1]]
    assert all(to not in x.detail.group for x in script.root.steps if x.shape == (3 * n, 64))
    same, *different = execute(script, [told])[0].reshape(3, n)
    assert not same.any()
    for result in different:
        bits = result[:, None] >> np.arange(64, dtype=np.uint64) & 1
        assert len(set(result)) == n and np.abs(bits.mean(0) - 0.5).max() < 5 * 0.5 / n**0.5
