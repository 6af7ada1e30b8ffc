"""The tasks' values and counts, against the published table."""

import jax
import numpy as np
import pytest
from jacobian_tasks import TASKS

from triskel.jacobian import jacve

# Equations; forward and reverse multiplications; the most that the search may need.
PUBLISHED = {
    "RoeFlux_1d": (101, 620, 364, 300),
    "RobotArm_6DOF": (114, 397, 301, 225),
    "HumanHeartDipole": (86, 240, 172, 148),
    "PropaneCombustion": (62, 151, 90, 88),
}


def test_tasks_have_the_published_values():
    roe, option = TASKS["RoeFlux_1d"], TASKS["BlackScholes"]
    np.testing.assert_allclose(roe.fun(*roe.point), (0.017197, 0.033983, 0.034418), atol=1e-6)
    np.testing.assert_allclose(option.fun(*option.point), 0.207745, atol=1e-6)


@pytest.mark.parametrize("name", PUBLISHED)
def test_counts_and_values(name, assert_same, run):
    task, (equations, forward, reverse, searched) = TASKS[name], PUBLISHED[name]
    assert len(jax.make_jaxpr(task.fun)(*task.point).eqns) == equations
    want, muls = run(jax.jacrev(task.fun, task.argnums), *task.point), {}
    for order in ("fwd", "rev", "markowitz", "search"):
        got, counts = jacve(task.fun, order, task.argnums, count_ops=True)(*task.point)
        assert_same(got, want)
        muls[order] = counts["num_muls"]
        assert sum(cost for _, cost in counts["order_counts"]) == muls[order]
    assert (muls["fwd"], muls["rev"]) == (forward, reverse)
    assert muls["search"] <= min(searched, muls["markowitz"])


def test_black_scholes_hessian(assert_same, run):
    fun, point = TASKS["BlackScholes"]
    everything = range(5)
    counts = [jacve(fun, order, everything, count_ops=True)(*point)[1] for order in ("fwd", "rev")]
    # With one output, reverse order costs one product for each edge that does not end there.
    assert [count["num_muls"] for count in counts] == [108, 42]
    hessian = jacve(jacve(fun, "rev", everything), "markowitz", everything)
    assert_same(hessian(*point), run(jax.hessian(fun, tuple(everything)), *point))
