"""Programs on short vectors, which a search takes element by element."""

import jax
import jax.numpy as jnp
import numpy as np
from jacobian_tasks import lorenz_step

from triskel.jacobian import jacrev, jacve


def test_a_runge_kutta_step_multiplies_no_zeros():
    state, ours = np.float32([1, 2, 3]), jacve(lorenz_step, "search")
    np.testing.assert_allclose(jax.jit(ours)(state)[0], jax.jacfwd(lorenz_step)(state), atol=1e-6)

    def products(jacobian):
        steps = jax.make_jaxpr(jacobian)(state).eqns
        return sum(x.outvars[0].aval.size for x in steps if x.primitive.name == "mul")

    assert products(ours) < products(jax.jacfwd(lorenz_step))


def test_matrices_sums_choices_constants_and_other_arguments_pass_through():
    def fun(m, scale, v):
        first, second = m.T
        picked = jnp.where(first > 0, jnp.sin(first), second[::-1]) * np.float32([2, 3])
        out = {"a": jnp.concatenate([picked, v[:1], v[:1]]) * scale, "b": (m * v).sum(0), "c": 1.0}
        return out, first + v

    args = np.float32([[1, -2], [-3, 4]]), 0.5, np.float32([5, 6])
    ours = jax.jit(jacrev(fun, (0, 2), has_aux=True, order="search"))(*args)
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6, strict=True),
        ours,
        jax.jacrev(fun, (0, 2), has_aux=True)(*args),
    )
