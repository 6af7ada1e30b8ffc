"""Matrix products in the rings of 32, 64 and 128 bits."""

from collections.abc import Callable

import numpy as np


def prepare(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> Callable[[], None]:
    """Return a function that overwrites `out` with `left @ right`, modulo 2**bits."""

    def narrow() -> None:
        np.matmul(left, right, out=out)

    def wide() -> None:
        a, b = (x["low"].astype(object) + (x["high"].astype(object) << 64) for x in (left, right))
        product = np.matmul(a, b)
        out["low"] = product % 2**64
        out["high"] = (product >> 64) % 2**64

    return wide if out.dtype.names else narrow


def warm() -> None:
    """Compile every kernel, or load it from the cache. NumPy's products need neither."""
