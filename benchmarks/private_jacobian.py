"""The traffic of a Jacobian on shares, by forward mode, reverse mode and a searched order."""

import jax
import numpy as np
from jacobian_tasks import TASKS

import triskel as tk
from triskel.jacobian import Search, jacve, secret_products

POINTS = 100
FIXED = tk.fixed(13, 18)
# The published point of Roe's flux is so near a vacuum that its derivatives need a wider type.
CENTRES = {
    "RoeFlux_1d": (1.0, 2.0, 2.0, 1.0, 3.0, 3.0),
    "RobotArm_6DOF": TASKS["RobotArm_6DOF"].point,
}

owner, peer, dealer = map(tk.host_placement, ["owner", "peer", "dealer"])
joint = tk.replicated_placement("joint", players=[owner, peer, dealer])


def methods(task):
    return {
        "jax.jacfwd": jax.jacfwd(task.fun, task.argnums),
        "jax.jacrev": jax.jacrev(task.fun, task.argnums),
        "searched": jacve(task.fun, Search(cost=secret_products), task.argnums),
    }


def as_matrices(jacobian):
    """From points (n, inputs) to Jacobians (n, outputs, inputs)."""
    return jax.vmap(lambda point: jax.numpy.array(jacobian(*point)))


def private(jacobian, count=POINTS):
    @tk.computation
    def run(points: tk.Argument(owner, dtype=FIXED, shape=(count, 6))):
        with joint:
            slopes = tk.from_jax(as_matrices(jacobian))(points)
        with owner:
            return tk.cast(slopes, tk.float64)

    return run


def points_near(name, count=POINTS):
    return CENTRES[name] * np.random.default_rng(0).uniform(0.99, 1.01, (count, 6))


if __name__ == "__main__":
    print("| Task | Method | Bytes a point | Rounds | Largest error | Largest entry |")
    print("|---|---|---|---|---|---|")
    for name in CENTRES:
        points, ways = points_near(name), methods(TASKS[name])
        with jax.enable_x64(True):
            exact = np.asarray(jax.jit(as_matrices(ways["jax.jacrev"]))(points))
        for method, jacobian in ways.items():
            result = tk.LocalRuntime().evaluate_computation(private(jacobian), {"points": points})
            report, error = result.report, np.abs(result["output_0"] - exact).max()
            print(
                f"| {name} | {method} | {report.bytes_sent / POINTS:,.0f} | {report.rounds} "
                f"| {error:.1g} | {np.abs(exact).max():.0f} |"
            )
