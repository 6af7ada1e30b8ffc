"""What a fixed-point type holds, and which type would hold more."""

import math

from triskel.dtypes import RINGS, Fixed, fixed
from triskel.graph import dataflow
from triskel.graph.node import Node, ancestors

#: Non-linear functions take at most this many fraction bits. Beyond that, their float64 constants
#: and 128-bit products are too coarse for the type.
MOST_FRAC = 52


def largest(dtype: Fixed) -> float:
    """The largest value of the type that is also a float64."""
    return min(dtype.limit - 2.0**-dtype.frac, math.nextafter(dtype.limit, 0))


def fitting(peak: float, frac: int, rounding: str = "stochastic") -> Fixed | None:
    """The narrowest type that holds `peak`, with `frac` fraction bits if a ring has room."""
    if not math.isfinite(peak):
        return None
    whole = max(math.frexp(peak + 2.0**-frac / 2)[1], 0 if frac else 1)
    frac = min(frac, (RINGS[-1] - 3 - whole) // 2)
    return fixed(whole, frac, rounding=rounding) if frac >= 0 else None


def _is_calibrated(node: Node) -> bool:
    return "into" in node.attrs or (node.dtype.is_fixedpoint and node.dtype.ring not in RINGS)


def widened_from(node: Node, found: dict[Node, Fixed | None]) -> Fixed | None:
    """The narrower type that a secret's type took over from, on shares. `found` is a cache."""

    def transfer(x: Node) -> Fixed | None:
        if not (x.secret and isinstance(x.dtype, Fixed)):
            return None
        args = [y for y in (x.args[0] if x.op == "result" else x).args if y.secret]
        if _is_calibrated(x):
            return None
        if x.op == "cast" and args and isinstance(base := args[0].dtype, Fixed):
            return (found[args[0]] or base) if base.width < x.dtype.width else None
        return next(filter(None, (found[y] for y in args if y.dtype == x.dtype)), None)

    return dataflow.on_demand(node, transfer, found, lambda x: x.secret or x.op == "loop")


def widening(node: Node) -> str:
    """A sentence for an overflow in a type that the user may never have written; otherwise "".

    A stored program does not tell the casts of `rewrite/` from the user's own.
    """
    if any(map(_is_calibrated, ancestors([node]))):
        return " `calibrate` chose this type, so calibrate again with such data among the samples."
    if not (base := widened_from(node, {})):
        return ""
    return (
        f" Unless you cast to {node.dtype!r} yourself, Triskel chose it in place of {base!r}, "
        "to hold a sum or a square."
    )


def remedy(peak: float, dtype: Fixed) -> str:
    """What to do about a value that is too large for its type."""
    wider = fitting(max(peak, dtype.limit), dtype.frac, dtype.rounding)
    if wider is None:
        return "No type holds it, so scale the values down."
    return f"Use {wider!r}, or scale the values down."
