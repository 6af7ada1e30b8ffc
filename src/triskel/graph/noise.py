"""Noise for differential privacy, from OpenDP's exact sampler of the discrete Laplace distribution.

It draws k with a probability in proportion to exp(-|k| / scale), in integer arithmetic, from the
operating system's random numbers (Canonne, Kamath and Steinke, NeurIPS 2020).
"""

import math
from typing import Any

import numpy as np

from triskel import extras
from triskel.errors import FormatError

#: With this scale, `reach` still fits an int64 with room for a second draw and a sum.
MOST_SCALE = 2.0**49


def opendp() -> Any:
    """The library, whose samplers are all among its "contrib" features."""
    extras.require("dp", "`--epsilon`, on the client and on every worker,", "opendp")
    import opendp.combinators
    import opendp.measurements
    import opendp.transformations

    opendp.mod.enable_features("contrib")
    return opendp


def laplace(scale: float) -> Any:
    """OpenDP's measurement that adds this noise to each of a list of integers."""
    dp = opendp()
    integers = dp.domains.vector_domain(dp.domains.atom_domain(T="i64"))
    return dp.measurements.make_laplace(integers, dp.metrics.l1_distance(T="i64"), scale)


def reach(scale: float) -> int:
    """A draw is cut off here, so that it has bounds. One in 10^434 lies beyond."""
    return math.ceil(1000 * scale) + 1


def discrete_laplace(shape: tuple[int, ...], scale: str, draw: int) -> np.ndarray:
    try:
        width = float(scale)
    except ValueError:
        width = math.nan
    if not 0 < width <= MOST_SCALE:
        raise FormatError(f"The scale of a program's noise must be over 0 and under {MOST_SCALE}.")
    drawn = np.array(laplace(width)([0] * math.prod(shape)), np.int64)
    return drawn.clip(-reach(width), reach(width)).reshape(shape)
