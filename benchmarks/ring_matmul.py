"""Time the ring matrix product against NumPy's, on the shapes that training and inference use.

    python benchmarks/ring_matmul.py

Each time is the best of several calls, on a product that is already prepared. NumPy has no 128-bit
integers, so those rows stand alone. The exit status is 1 if the 64-bit product of two 1000 x 1000
matrices is less than ten times as fast as NumPy's.
"""

import functools
import math
import sys
import time
from collections.abc import Callable

import numpy as np

from triskel.kernels import matmul, words

HEADLINE = "1000 x 1000 x 1000"

# (batch, m, k, n), and whether the left operand is a transposed view.
SHAPES = {
    HEADLINE: ((1, 1000, 1000, 1000), False),
    "100 x 100 x 100": ((1, 100, 100, 100), False),
    "128 x 784 x 128": ((1, 128, 784, 128), False),
    "784 x 128 x 128, transposed": ((1, 784, 128, 128), True),
    "128 x 128 x 10": ((1, 128, 128, 10), False),
    "128 x 100 x 1": ((1, 128, 100, 1), False),
    "2048 x 100 x 1": ((1, 2048, 100, 1), False),
    "1 x 2048 x 100": ((1, 1, 2048, 100), False),
    "300 x 1 x 300": ((1, 300, 1, 300), False),
    "96 of 16 x 64 x 16": ((96, 16, 64, 16), False),
    "10000 of 3 x 3 x 3": ((10000, 3, 3, 3), False),
    "1 x 1 x 1": ((1, 1, 1, 1), False),
}


def best_seconds(*functions: Callable[[], object]) -> list[float]:
    """Each function's quickest call. They take turns, so that a busy spell slows all alike."""
    best = [math.inf] * len(functions)
    for _ in range(3):
        for index, function in enumerate(functions):
            end = time.perf_counter() + 0.05
            while (start := time.perf_counter()) < end:
                function()
                best[index] = min(best[index], time.perf_counter() - start)
    return best


def random_words(rng: np.random.Generator, bits: int, *shape: int) -> np.ndarray:
    data = rng.bytes(math.prod(shape) * bits // 8)
    return np.frombuffer(data, words.DTYPES[bits]).reshape(shape).copy()


def measure(bits: int, name: str) -> float | None:
    """Print one row, and return how many times as fast as NumPy the product is."""
    (batch, m, k, n), transposed = SHAPES[name]
    draw = functools.partial(random_words, np.random.default_rng(0), bits, batch)
    left, right, out = draw(k, m).mT if transposed else draw(m, k), draw(k, n), draw(m, n)
    ours, theirs = matmul.prepare(out, left, right), np.empty_like(out)
    ours()
    ratio = None
    if bits == 128:
        [seconds] = best_seconds(ours)
    else:
        seconds, slower = best_seconds(ours, lambda: np.matmul(left, right, out=theirs))
        np.testing.assert_array_equal(out, theirs)
        ratio = slower / seconds
    row = f"{bits:4}  {name:28}{seconds * 1e6:12.1f}{out.size * k / seconds / 1e9:12.2f}"
    print(f"{row}{ratio:8.1f}" if ratio else row)
    return ratio


def main() -> None:
    print(f"bits  {'m x k x n':28}{'microseconds':>12}{'G mul-add/s':>12}{'x NumPy':>8}")
    ratios = {(bits, name): measure(bits, name) for bits in (64, 32, 128) for name in SHAPES}
    if (ratios[64, HEADLINE] or 0) < 10:
        sys.exit("The 64-bit product is less than ten times as fast as NumPy's.")


if __name__ == "__main__":
    main()
