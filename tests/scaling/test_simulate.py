import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel import scaling as U
from triskel.errors import ArgumentError, ArgumentTypeError

FWD, BWD = U.FPFormat(4, 3, "nearest"), U.FPFormat(5, 2, "nearest")
A, B, C = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)
KEY = jax.random.key(0, impl="rbg")  # The default kind is slow to compile.


def by_hand(op, count=2):
    """`op` with its first `count` operands and its cotangent rounded."""
    return lambda *xs: BWD.quantise_bwd(op(*map(FWD.quantise_fwd, xs[:count]), *xs[count:]))


def assert_same(simulated, expected, *inputs):
    def both_ways(f, inputs):
        output, pullback = jax.vjp(f, *inputs)
        return output, *pullback(C)

    got, want = jax.jit(lambda *xs: [both_ways(f, xs) for f in (simulated, expected)])(*inputs)
    for x, y in zip(got, want, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5)


@pytest.mark.parametrize(
    ("op", "count", "inputs"),
    [
        (U.linear, 2, (A, B, C[0])),
        (jax.vmap(U.linear_readout, (0, None)), 2, (A, B)),
        (U.scaled_dot_product_attention, 3, (A, B, C, A.T)),
    ],
)
def test_rounds_operands_but_not_bias_or_mask(op, count, inputs):
    assert_same(U.simulate_fp8(op, "nearest"), by_hand(op, count), *inputs)


CONTROL_FLOW = {
    "calls": lambda dot, x, w: jax.checkpoint(jax.jit(dot))(jnp.sin(x), w),
    "scan": lambda dot, x, w: jax.lax.scan(
        lambda c, row: (dot(c, w), c * row), x[0], x, reverse=True
    )[1],
    "cond": lambda dot, x, w: jax.lax.cond(x[0, 0] < 9, dot, jnp.add, x, w),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_finds_plain_products_inside_control_flow(name):
    model = CONTROL_FLOW[name]
    simulated = U.simulate_format(lambda x, w: model(jnp.dot, x, w), FWD, BWD)
    assert_same(simulated, lambda x, w: model(by_hand(jnp.dot), x, w), A, B)


def test_every_use_and_every_iteration_rounds_afresh():
    x, eye = np.full(64, 1.06, np.float32), np.eye(64, dtype=np.float32)

    def module():
        scanned = jax.lax.map(lambda _: x @ jnp.asarray(eye), np.arange(2))
        _, looped = jax.lax.while_loop(
            lambda s: s[0] < 2,
            lambda s: (s[0] + 1, s[1].at[s[0]].set(jnp.dot(x, eye))),
            (0, scanned),
        )
        return jnp.vstack([scanned, looped])

    rows = np.asarray(jax.jit(U.simulate_fp8(module))(rounding_key=KEY))
    assert set(rows.ravel()) == {1, 1.125}
    assert len(np.unique(rows, axis=0)) == 4


def test_keeps_the_formats_options_and_the_modules_flags():
    # One centred random bit is 1/4 or 3/4 of a step, so it never lifts a value 1/5 of a step up.
    def module(x, *, mode):
        return {mode: jnp.dot(x, jnp.ones(200))}

    simulated = U.simulate_format(module, U.FPFormat(4, 3, srbits=1), BWD)
    run = jax.jit(lambda x: simulated(x, mode="total", rounding_key=KEY))
    assert run(np.full(200, 1.025, np.float32)) == {"total": 200}


def test_forward_mode_sees_the_rounded_operands():
    simulated = U.simulate_fp8(lambda x: jnp.dot(x, B), "nearest")
    got, want = jax.jit(lambda: (jax.jacfwd(simulated)(A[0]), FWD.quantise(B).T))()
    np.testing.assert_array_equal(got, want)


def test_warns_of_products_out_of_reach():
    hidden = jax.custom_jvp(lambda x: x @ x)
    hidden.defjvp(lambda primals, tangents: (primals[0], tangents[0]))
    with pytest.warns(UserWarning, match="inside custom_jvp_call unrounded"):
        jax.eval_shape(U.simulate_fp8(hidden, "nearest"), A)


def test_bad_arguments():
    with pytest.raises(ArgumentError, match="pass rounding_key="):
        U.simulate_fp8(jnp.dot)(A, B)
    with pytest.raises(ArgumentTypeError, match="bwd_format must be an FPFormat"):
        U.simulate_format(jnp.dot, FWD, "E5M2")
