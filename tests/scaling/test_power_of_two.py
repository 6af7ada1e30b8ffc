import math

import jax
import numpy as np
import optax
import pytest
from jax.extend import core

from triskel import scaling as U


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from equations(inner)


def test_factors_go_to_the_nearest_power_and_ties_go_down():
    cases = {0.0: 0, 0.3: 0.25, -0.36: -0.5, 1.5: 2, 4.0: 4, 128**-0.5: 1 / 16}
    cases |= {math.sqrt(0.5): 0.5, 1 / math.sqrt(2): 0.5}  # They differ in the last bit.

    @jax.jit
    @U.power_of_two
    def both(traced):
        constant = [U.scale_fwd(1.0, scale) for scale in cases]
        return constant, jax.vmap(lambda scale: U.scale_fwd(1.0, scale))(traced)

    for rounded in both(np.float32(list(cases))):
        np.testing.assert_array_equal(rounded, list(cases.values()))


def test_jit_keeps_rounded_and_exact_apart():
    layer = jax.jit(lambda x: U.linear(x, np.ones((1, 9), np.float32))[0])
    x = np.ones(9, np.float32)
    assert [f(x) for f in (layer, U.power_of_two(layer), layer)] == [3, 9 / 4, 3]


def test_a_training_step_multiplies_only_by_powers_of_two():
    relu = U.scale_elementwise(jax.nn.relu, 1.71, 1.41)
    params = [np.ones((11, 7), np.float32), np.ones((3, 11), np.float32)]
    optimiser = U.SGD([U.Tag("weight", 3), "output"], 0.3)

    def loss(params, x, y):
        return U.cross_entropy(U.linear_readout(relu(U.linear(x, params[0])), params[1]), y)

    def step(params, x, y):
        updates, _ = optimiser.update(jax.grad(loss)(params, x, y), optimiser.init(params))
        return optax.apply_updates(params, updates)

    def constants(step):
        jaxpr = jax.make_jaxpr(step)(params, np.ones((4, 7), np.float32), np.zeros(4, int)).jaxpr
        products = [eqn for eqn in equations(jaxpr) if eqn.primitive.name == "mul"]
        return [abs(float(x.val)) for e in products for x in e.invars if hasattr(x, "val")]

    rounded = constants(U.power_of_two(step))
    assert 1 / 16 in rounded  # The first layer's rate, 0.3 / sqrt(7 * 3).
    assert all(math.log2(c).is_integer() for c in rounded)
    assert not all(math.log2(c).is_integer() for c in constants(step))


def test_a_schedule_is_rounded_at_each_step():
    optimiser = U.SGD("bias", optax.linear_schedule(1.1, 0.3, 2))

    def step(state, _):
        return optimiser.update(np.float32(1), state)[::-1]

    _, updates = jax.lax.scan(U.power_of_two(step), optimiser.init(1.0), length=3)
    assert updates.tolist() == [-1, -0.5, -0.25]


def test_a_reported_loss_stays_exact():
    x = np.ones(3, np.float32)
    value, grad = jax.jit(U.power_of_two(jax.value_and_grad(U.mse_loss)))(x, 0 * x)
    assert value == pytest.approx(1)
    np.testing.assert_array_equal(grad, 2 / 4)
