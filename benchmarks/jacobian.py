"""Count and time Jacobians by vertex elimination, against JAX's forward and reverse modes.

Run `python benchmarks/jacobian.py`. It fails if the searched order is not 1.5 times as fast as the
better of JAX's two modes, as a geometric mean over the four tasks with published counts.
"""

import argparse
import statistics
import sys
import time

import jax
import numpy as np
from jacobian_tasks import TASKS

from triskel.jacobian import Search, jacve, secret_products

TARGET = 1.5
JUDGED = ("RoeFlux_1d", "RobotArm_6DOF", "HumanHeartDipole", "PropaneCombustion")
ORDERS = {name: name for name in ("forward", "reverse", "markowitz", "search")}


def print_row(label, cells):
    print(f"{label:<18}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def print_counts():
    orders = {**ORDERS, "by secrets": Search(cost=secret_products)}
    counts = {
        name: [
            jacve(task.fun, order, task.argnums, count_ops=True)(*task.point)[1]
            for order in orders.values()
        ]
        for name, task in TASKS.items()
    }
    for field in ("num_muls", "num_secret_muls", "num_truncations"):
        print_row(field, orders)
        for name, row in counts.items():
            print_row(name, [cell[field] for cell in row])
        print()


def best_times(task, batch, repeats):
    """Microseconds for each method. They take turns, so that a busy moment slows them all."""
    rng = np.random.default_rng(0)
    args = [jax.device_put(x * rng.uniform(0.95, 1.05, batch).astype("f4")) for x in task.point]
    methods = {
        "jacfwd": jax.jacfwd(task.fun, task.argnums),
        "jacrev": jax.jacrev(task.fun, task.argnums),
        **{name: jacve(task.fun, order, task.argnums) for name, order in ORDERS.items()},
    }
    methods = {name: jax.jit(jax.vmap(method)) for name, method in methods.items()}
    expected = np.array(methods["jacrev"](*args))
    for method in methods.values():
        np.testing.assert_allclose(method(*args), expected, atol=1e-4 * np.abs(expected).max())

    best = dict.fromkeys(methods, float("inf"))
    for _ in range(repeats):
        for name, method in methods.items():
            start = time.perf_counter()
            result = jax.block_until_ready(method(*args))
            best[name] = min(best[name], 1e6 * (time.perf_counter() - start))
            del result
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--repeats", type=int, default=1000)
    options = parser.parse_args()

    print_counts()
    print_row("microseconds", ["jacfwd", "jacrev", *ORDERS, "speed-up"])
    speedups = {}
    for name, task in TASKS.items():
        best = best_times(task, options.batch, options.repeats)
        speedups[name] = min(best["jacfwd"], best["jacrev"]) / best["search"]
        print_row(name, [*map(round, best.values()), f"{speedups[name]:.2f}"])
    mean = statistics.geometric_mean(speedups[name] for name in JUDGED)
    print(f"\nGeometric mean of the first four: {mean:.2f} (target {TARGET})")
    return 0 if mean >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
