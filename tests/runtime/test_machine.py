"""Random scripts and programs, which exercise the schedule, fusion and the reuse of memory."""

import operator

import numpy as np
import pytest
from protocols.parties import Unwatched, secretly
from protocols.reference import execute, interpret
from three_parties import NUMBER, clinic, helper, joint, lab, on_shares

import triskel as tk
from triskel.compiler import streaming
from triskel.kernels import words
from triskel.plan.arrays import gather
from triskel.plan.loops import Loop
from triskel.plan.steps import Ring, Script


def random_script(rng, n):
    script, rings = Script(), [Ring(int(bits)) for bits in rng.choice([1, 19, 32, 57, 64, 128], 2)]
    start = words.from_integers(rng.integers(-(2**63), 2**63, (4, n)), 64)
    pool = [script.constant("abc"[i % 3], Ring(64), row) for i, row in enumerate(start)]

    def partner(x):
        y = pool[rng.integers(len(pool))]
        return (y if y.host == x.host else script.send(y, x.host)).to(x.ring)

    moves = [
        *(lambda x, op=op: op(x, partner(x)) for op in (operator.add, operator.sub, operator.mul)),
        lambda x: x * x + 12345,
        lambda x: x - (x >> 3),
        lambda x: x.to(rings[rng.integers(2)]),
        lambda x: script.send(x, str(rng.choice([host for host in "abc" if host != x.host]))),
        lambda x: x.rearranged(lambda y: y[::-1]),
        lambda x: x.rearranged(lambda y: y[-1:]) + partner(x),
        lambda x: (gather([x, partner(x), x]) * 7)[int(rng.integers(3))],
        lambda x: gather([partner(x), x])[1] + x,
        lambda x: gather([x, partner(x)]).reshape((2 * n,)).rearranged(lambda y: y[1 : n + 1]) * 3,
    ]
    for _ in range(60):
        recent = pool[-1 - min(rng.geometric(0.4), len(pool)) + 1]
        pool.append(moves[rng.integers(len(moves))](recent))
    return script, [pool[-1], *(pool[i] for i in rng.choice(len(pool), 4))]


@pytest.mark.parametrize(("n", "count"), [(1, 6), (9, 6), (700, 6), (16_391, 1)])
def test_random_scripts_match_the_reference(n, count):
    rng = np.random.default_rng(n)
    for _ in range(count):
        script, wanted = random_script(rng, n)
        reference = interpret(script)
        for step, value in zip(wanted, execute(script, wanted), strict=True):
            np.testing.assert_array_equal(value, reference[step])


def numpy_loop(steps, body, carry):
    for i in range(steps):
        carry = body(np.int64(i), carry)
    return carry


def random_program(seed, shape):
    """A function of two arrays that never rounds: small whole numbers, held in range by `clip`."""

    def program(x, y, lib=tk, loop=tk.loop):
        def grow(pool, count, path):
            rng = np.random.default_rng([seed, *path])
            for turn in range(count):
                a, b, c = (pool[max(0, len(pool) - rng.geometric(0.4))] for _ in range(3))
                kind, turns = rng.integers(13 if len(path) < 2 else 11), int(rng.integers(4))

                def body(i, carry, c=c, turn=turn):
                    grown = grow([c, carry[0] + i, carry[1]], 2, (*path, turn))
                    return carry[1], lib.clip(grown[-1], -9, 9)

                pool = [
                    *pool,
                    step(kind, a, b, c, lambda n=turns, a=a, b=b, f=body: loop(n, f, (a, b))),
                ]
            return pool

        def step(kind, a, b, c, looped):
            match kind:
                case 0:
                    return lib.clip(a * b - c * 2, -9, 9)
                case 1:
                    return lib.where(a < b, c, -a)
                case 2:
                    return lib.where((a == b) | (c > 1), b, 3)
                case 3:
                    return lib.abs(a[::-1, ::-1]) - 4
                case 4:
                    return lib.minimum(a[:1], b[:, -1:])
                case 5:
                    return lib.sign(a @ (b[:3].T @ c[:3] > 0).astype(a.dtype)) * c
                case 6:
                    return lib.concatenate([a[1:], b[:1]])
                case 7:
                    return lib.sign((a * b).sum(axis=0) + a[0] * c[-1]) * b
                case 8:
                    return a.T.reshape(shape)
                case 9:
                    return lib.sign(a.max(axis=1, keepdims=True) - b) + 1
                case 10:
                    return lib.stack([a, b])[1]
            return looped()[kind % 2]

        pool = grow([x, y], 7, ())
        return pool[-1] + pool[-2], pool[4] + x

    return program


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_match_numpy(seed):
    shape = (5477, 3) if seed < 2 else (3 + 7 * seed, 1 + seed % 4)
    dtype = [NUMBER, tk.fixed(19, 5), tk.fixed(24, 40)][seed % 3]
    x, y = np.random.default_rng(seed).integers(-3, 4, (2, *shape)).astype(float)
    program = random_program(seed, shape)
    want = program(x, y, np, numpy_loop)
    np.testing.assert_array_equal(secretly(program, x, y, dtype=dtype), want)


@pytest.mark.parametrize("seed", range(4))
def test_random_programs_match_numpy_when_they_run_in_slices(seed, monkeypatch):
    monkeypatch.setattr(streaming, "LARGE", 20)
    monkeypatch.setattr(streaming, "SLICE", 12)
    monkeypatch.setattr(streaming, "PIECE", 12)
    monkeypatch.setattr(streaming, "TALL", [2, 8][seed % 2])
    shape = (12 + seed, 3)
    x, y = np.random.default_rng(seed).integers(-3, 4, (2, *shape)).astype(float)
    program = random_program(seed, shape)
    np.testing.assert_array_equal(secretly(program, x, y), program(x, y, np, numpy_loop))


def test_a_machine_that_is_used_again_keeps_nothing_of_its_last_run():
    def body(x):
        return tk.loop(3, lambda _, total: total + tk.relu(x) * x, 0)

    computation, _ = on_shares(body, np.zeros(70))
    for x in np.random.default_rng(0).integers(-9, 9, (3, 70)):
        result = Unwatched().evaluate_computation(computation, {"x": x})
        np.testing.assert_array_equal(result["output_0"], 3 * np.maximum(x, 0) * x)


def test_no_two_draws_overlap():
    script, wanted = Script(), []

    def draws():
        # Small ones share a pool until it is full, and large ones are drawn a piece at a time.
        sizes = [(64, 1), (32, 2), (128, 3), (64, 2048), (64, 2049), (64, 20_001), (128, 17_000)]
        groups = [("a", "b"), ("a", "c"), ("a", "b", "c")]
        return [script.draw(g, Ring(bits), (n,))[0] + 0 for g in groups for bits, n in sizes]

    wanted += [*draws(), *(script.draw("ab", Ring(64), (2048,))[0] for _ in range(70))]
    outer = Loop(script, 2)
    before = draws()
    stacks = Loop(script, 3).close([], draws()[:6])
    wanted += outer.close([], [*before, *stacks, script.draw("ab", Ring(64), (5,))[0]])
    wanted += Loop(script, 2).close([], draws()[:5])
    halves = []
    for step, value in zip(wanted, execute(script, wanted), strict=True):
        word = value.astype(np.uint32) if step.ring.bits == 32 else value
        word = words.from_integers(value, 128) if step.ring.bits == 128 else word
        halves.append(word.reshape(-1).view(np.uint64))
    every = np.concatenate(halves)
    assert len(np.unique(every)) == len(every) > 500_000


def test_what_travels_is_noise_that_never_repeats_across_turns_stages_and_runs():
    @tk.computation
    def zeros(
        x: tk.Argument(clinic, dtype=NUMBER, shape=(300,)), y: tk.Argument(lab, dtype=NUMBER)
    ):
        def work(z):
            return tk.loop(2, lambda _, w: tk.loop(2, lambda _, v: tk.relu(v * v), tk.tanh(w)), z)

        with joint:
            first = work(tk.identity(x))
        # A second stage starts once the helper has announced this shape.
        with helper:
            keep = tk.sum(first[:1]) < tk.constant(np.ones(300))
        with lab:
            y = tk.select(y, 0, keep)
        with joint:
            return tk.save("zeros", work(y + first))

    runtime, frames = Unwatched(), []
    for _ in range(2):
        runtime.evaluate_computation(zeros, {"x": np.zeros(300), "y": np.zeros(300)})
        # All but the helper's 300 bits, which it sends in the clear.
        frames += [frame for _, _, frame in runtime.frames if len(frame) != 38]
    every = np.concatenate([np.frombuffer(frame, np.uint64, len(frame) // 8) for frame in frames])
    # The two halves of a verdict are equal when the guards pass: one word for each host and run.
    assert len(np.unique(every)) + 3 * 2 == len(every) > 100_000
    ones = np.unpackbits(every.view(np.uint8)).reshape(-1, 64).mean(0)
    assert np.abs(ones - 0.5).max() < 0.01
