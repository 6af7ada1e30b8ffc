"""Time `tk.rounding.add` on bfloat16 against drawing as many uniform numbers.

    python benchmarks/stochastic_add.py

Exits with status 1 if `add` takes more than a fifth of the time of the faster uniform draw.
"""

import argparse
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp

from triskel import rounding

TARGET = 0.2


def best_seconds(cases: dict[str, Callable[[], jax.Array]], repeats: int) -> dict[str, float]:
    """Each case's best time. They take turns, so that a busy spell slows them all."""
    for run in cases.values():
        run().block_until_ready()
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(repeats):
        for name, run in cases.items():
            start = time.perf_counter()
            run().block_until_ready()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=20)
    args = parser.parse_args()

    key, x_key, y_key = jax.random.split(jax.random.key(0), 3)
    x = jax.random.normal(x_key, (args.size,)).astype(jnp.bfloat16)
    wide_y = 0.01 * jax.random.normal(y_key, (args.size,))
    y = wide_y.astype(jnp.bfloat16)
    plain, add = jax.jit(jnp.add), jax.jit(rounding.add)
    cast = jax.jit(rounding.cast, static_argnums=2)
    uniform = jax.jit(jax.random.uniform, static_argnums=(1, 2))
    cases = {
        "x + y, bfloat16": lambda: plain(x, y),
        "add, bfloat16": lambda: add(key, x, y),
        "add, bfloat16 + float32": lambda: add(key, x, wide_y),
        "cast, float32 to bfloat16": lambda: cast(key, wide_y, jnp.bfloat16),
        "uniform, bfloat16": lambda: uniform(key, x.shape, jnp.bfloat16),
        "uniform, float32": lambda: uniform(key, x.shape, jnp.float32),
    }
    best = best_seconds(cases, args.repeats)

    print(f"{args.size:,} values on {jax.devices()[0].device_kind}, best of {args.repeats}")
    for name, seconds in best.items():
        print(f"{name:<28}{1000 * seconds:8.1f} ms")
    ratio = best["add, bfloat16"] / min(best["uniform, bfloat16"], best["uniform, float32"])
    print(f"add / the faster uniform: {ratio:.3f} (target: at most {TARGET})")
    return int(ratio > TARGET)


if __name__ == "__main__":
    sys.exit(main())
