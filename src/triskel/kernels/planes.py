"""Bit planes: the same bit of 64 elements in one word, so that a gate works on 64 at once."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from triskel.kernels.memory import (
    I8,
    I32,
    I64,
    copy,
    kernel,
    load,
    read,
    scratch,
    store,
    write,
)

_BITS, _BYTES, _ELEMENTS = (ir.VectorType(kind, 64) for kind in (ir.IntType(1), I8, I32))


@intrinsic
def _transpose(_: Any, out: Any, source: Any) -> Any:
    """Turn 64 words of 32 bits into 32 words of 64."""

    def emit(_c: Any, builder: Any, _s: Any, args: Any) -> None:
        elements = read(builder, _ELEMENTS, args[1])
        for byte in range(4):
            part = builder.trunc(builder.lshr(elements, _ELEMENTS(8 * byte)), _BYTES)
            for bit in range(8):
                top = builder.icmp_signed("<", builder.shl(part, _BYTES(7 - bit)), _BYTES(0))
                at = builder.add(args[0], I64(64 * byte + 8 * bit))
                write(builder, builder.bitcast(top, I64), at)

    return types.void(types.int64, types.int64), emit


@intrinsic
def _spread(_: Any, out: Any, word: Any) -> Any:
    """Write each bit of a word as a 32-bit element."""

    def emit(_c: Any, builder: Any, _s: Any, args: Any) -> None:
        write(builder, builder.zext(builder.bitcast(args[1], _BITS), _ELEMENTS), args[0])

    return types.void(types.int64, types.int64), emit


@kernel(4)
def to_planes(out: int, source: int, n: int, planes: int) -> None:
    """(n,) 32-bit words to the (planes, ceil(n / 64)) planes of their low bits, zero padded."""
    words, buffer = (n + 63) >> 6, scratch()
    for word in range(words):
        at, left = source + 256 * word, n - 64 * word
        if left < 64:
            for i in range(32):
                store(buffer + 256 + 8 * i, 0)
            copy(buffer + 256, at, 4 * left)
            at = buffer + 256
        _transpose(buffer, at)
        for plane in range(planes):
            store(out + 8 * (plane * words + word), load(buffer + 8 * plane))


@kernel(3)
def from_plane(out: int, source: int, n: int) -> None:
    """One plane to (n,) 32-bit words that are 0 or 1."""
    for word in range(n >> 6):
        _spread(out + 256 * word, load(source + 8 * word))
    if n & 63:
        buffer = scratch()
        _spread(buffer, load(source + 8 * (n >> 6)))
        copy(out + 256 * (n >> 6), buffer, 4 * (n & 63))
