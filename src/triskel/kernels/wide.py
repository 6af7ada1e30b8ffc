"""Arithmetic on 128-bit words, in vectors whose 64-bit lanes hold low and high halves in turn.

No CPU has 128-bit lanes, so LLVM would take such words one at a time. Each function gets a builder
and vectors, and emits code. A shift's count is below 128, and the same in every lane.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from triskel.kernels.memory import I32


def _moved(builder: Any, x: Any, low: int | None, high: int | None) -> Any:
    """Each word with these of its halves (0 or 1; None for zeros) in its low and high lanes."""
    n = x.type.count
    order = [n if half is None else i + half for i in range(0, n, 2) for half in (low, high)]
    return builder.shuffle_vector(x, x.type(None), ir.VectorType(I32, n)(order))


def _carries(builder: Any, less: Any, more: Any) -> Any:
    """-1 in the high lane of each word whose low half is smaller in `less`."""
    return _moved(builder, builder.sext(builder.icmp_unsigned("<", less, more), less.type), None, 0)


def _add(builder: Any, x: Any, y: Any) -> Any:
    total = builder.add(x, y)
    return builder.sub(total, _carries(builder, total, x))


def _sub(builder: Any, x: Any, y: Any) -> Any:
    return builder.add(builder.sub(x, y), _carries(builder, x, y))


def _shift(builder: Any, x: Any, count: Any, crossing: Any, forth: Any, back: Any) -> Any:
    """`crossing` is the half of x that crosses to the other lane, already moved there."""
    count = _moved(builder, count, 0, 0)
    within = builder.and_(count, x.type(63))
    spilt = back(back(crossing, x.type(1)), builder.xor(within, x.type(63)))
    near = builder.icmp_unsigned("==", count, within)
    return builder.select(near, builder.or_(forth(x, within), spilt), forth(crossing, within))


def _shl(builder: Any, x: Any, count: Any) -> Any:
    return _shift(builder, x, count, _moved(builder, x, None, 0), builder.shl, builder.lshr)


def _shr(builder: Any, x: Any, count: Any) -> Any:
    return _shift(builder, x, count, _moved(builder, x, 1, None), builder.lshr, builder.shl)


def _sar(builder: Any, x: Any, count: Any) -> Any:
    sign = builder.sext(builder.icmp_signed("<", _moved(builder, x, 1, 1), x.type(None)), x.type)
    return builder.xor(_shr(builder, builder.xor(x, sign), count), sign)


class Builder:
    """Stands in for an LLVM builder, with the instructions that gain from vectors."""

    def __init__(self, builder: Any) -> None:
        def bound(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda x, y: function(builder, x, y)

        self.add, self.sub = bound(_add), bound(_sub)
        self.shl, self.lshr, self.ashr = bound(_shl), bound(_shr), bound(_sar)
        self.and_, self.xor = builder.and_, builder.xor
