"""Loops, branches, custom derivatives, and what stays public."""

import functools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from importers.jaxpr.harness import (
    STEP,
    assert_same,
    computation,
    graph_of,
    in_jax,
    left,
    on_host,
    on_shares,
    rehearsed,
)
from jax import lax

import triskel as tk
from triskel.graph.encoding import dumps
from triskel.reports.cost import predict

X = np.array([0.5, -1.25, 2.0])


def nested(x):
    def outer(carry, row):
        count, total = carry
        total = lax.fori_loop(0, count, lambda i, t: t + row * i, total)
        return (count + 1, total), (count, total[0])

    return lax.scan(outer, (1, jnp.zeros(3)), jnp.outer(jnp.arange(4.0), x), reverse=True)


def turns_secret_late(x):
    return lax.fori_loop(0, 4, lambda _, c: (c[1], c[2], c[2] + x), (jnp.ones(3),) * 3)


def no_turns(x):
    return lax.scan(lambda c, y: (c + y, c), x, jnp.zeros((0, 3)))


def lanes(x):
    def doubled(n, y):
        return lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * 2), (0, y))[1]

    return jax.vmap(doubled)(jnp.array([1, 3, 0]), x)


def branches(x):
    cases = [lambda y: y + 1, lambda y: -y, lambda y: jnp.zeros(3)]
    return [
        lax.cond(x[0] > 0, *cases[:2], x),
        [lax.switch(i, cases, x) for i in (x.argmin(), x.argmax() + 5, 1)],
        lax.scan(lambda y, i: (lax.switch(i, cases, y), y), x, jnp.array([1, 0, 2, 0])),
        lax.platform_dependent(x, tpu=cases[0], default=cases[1]),
        lax.platform_dependent(x, cuda=cases[0], cpu=cases[1]),
    ]


def custom_rules(x):
    @jax.custom_vjp
    def clipped(y):
        return y

    @jax.custom_jvp
    def straight_through(y):
        return jnp.round(y)

    clipped.defvjp(lambda y: (y, None), lambda _, g: (jnp.clip(g, -1, 1),))
    straight_through.defjvp(lambda y, t: (jnp.round(*y), *t))
    inner = jax.jit(lambda y: (jax.jit(clipped)(y) * straight_through(y)).sum())
    return inner(x), jax.grad(inner)(x)


@pytest.mark.parametrize("fn", [nested, turns_secret_late, no_turns, lanes, branches, custom_rules])
def test_control_flow(fn):
    want = in_jax(fn, X)
    assert_same(on_shares(fn, X), want)
    assert_same(on_host(fn, X), want)


def test_a_branch_that_is_not_taken_may_be_undefined():
    def safe_log(x):
        return lax.map(lambda y: lax.cond(y > 0, jnp.log, jnp.negative, y), x)

    assert_same(on_shares(safe_log, X), in_jax(safe_log, X), 8 * STEP)


def noisy(x):
    def step(carry, i):
        key, raw = carry
        key, *keys = jax.random.split(key, 5)
        draws = (
            x + jax.random.normal(keys[0], (2, 3)),
            x * jax.random.bernoulli(keys[1], 0.5, (3,)),
            x[jax.random.permutation(keys[2], 3)],
            x[jax.random.randint(jax.random.fold_in(raw, i), (2,), 0, 3)],
            jax.random.uniform(jax.random.key(i)),
            jax.random.key_data(keys[3]),
        )
        return (key, raw), draws

    return lax.scan(step, (jax.random.key(7), jax.random.PRNGKey(3)), jnp.arange(3))[1]


def test_workers_draw_the_numbers_that_jax_would():
    assert_same(on_shares(noisy, X), in_jax(noisy, X, x64=False), STEP)
    assert not any(node.secret and node.dtype.is_integer for node in graph_of(noisy, X).nodes)


def descent(steps):
    optimiser = optax.adam(optax.cosine_decay_schedule(0.1, steps))

    def run(x):
        def step(i, state):
            updates, inner = optimiser.update(state[0] - x[i % 3], state[1])
            return state[0] + updates, inner

        return lax.fori_loop(0, steps, step, (0.0, optimiser.init(0.0)))[0]

    return run


def test_counters_and_schedules_stay_public():
    nodes = graph_of(descent(10), X).nodes
    assert all(
        node.public for node in nodes if node.op in ("cos", "power") or node.dtype.is_integer
    )


def test_a_program_of_many_steps_is_no_larger_than_one_of_few():
    few, many = graph_of(descent(10), X), graph_of(descent(100_000), X)
    assert [node.op for node in few.nodes] == [node.op for node in many.nodes]
    assert len(dumps(many)) <= len(dumps(few)) + 16
    assert predict(many).rounds > 9_000 * predict(few).rounds


def test_memory_does_not_grow_with_the_steps():
    def peak(steps):
        def run(x):
            return lax.scan(lambda y, _: (x * y, y), x, length=steps)[0]

        program = computation(run, [np.ones(1000)])
        program[0].trace()
        tracemalloc.start()
        tk.LocalRuntime().evaluate_computation(*program)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(300) < peak(10) + 20 * 8000


def test_a_carry_of_one_element_may_start_as_a_constant():
    def total(x):
        return lax.fori_loop(0, 3, lambda i, bias: bias + x[i], jnp.zeros(1))

    x = np.array([0.5, -2.0, 4.0])
    assert_same(on_shares(total, x), [np.array([2.5])])


def halving(x):
    def halve(state):
        return state[0] / 2, state[1] + 1, ~state[2]

    return lax.while_loop(lambda state: state[0].sum() > 1, halve, (x, 0, True))


def at_most(turns):
    return functools.partial(tk.from_jax, max_turns=turns)


@pytest.mark.parametrize(
    "fn",
    [halving, jax.vmap(halving), functools.partial(lax.map, halving)],
    ids=["one", "vmap", "map"],
)
def test_a_loop_may_stop_on_a_secret(fn):
    x = np.array([[20.0, 4], [0.25, 0.5], [1, 2]])
    want = in_jax(fn, x)
    assert want[1].max() == 5
    assert_same(on_shares(fn, x, wrap=at_most(5)), want)
    assert_same(rehearsed(fn, x, wrap=at_most(9), dtype=tk.float64, place=left), want)
    for run in (on_shares, rehearsed):
        with pytest.raises(tk.RunError, match=r"test_control.py:\d+: .* not stopped after 4 turns"):
            run(fn, x, wrap=at_most(4))


def test_workers_refuse_a_loop_that_was_cut_short(warm):
    program, _ = computation(halving, [np.zeros(2)], wrap=at_most(4))
    with tk.local_cluster(["left", "right", "dealer"]) as cluster:
        assert cluster.evaluate_computation(program, {"x0": [3.0, 4]})["output_1"] == 3
        with pytest.raises(tk.RunError, match="Raise `max_turns`"):
            cluster.evaluate_computation(program, {"x0": [30.0, 4]})
