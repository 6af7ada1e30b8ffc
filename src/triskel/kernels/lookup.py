"""Rows of 64, 128 or 256 bits that select the entries of a public table."""

import functools
from typing import Any

import numpy as np
from llvmlite import ir

from triskel.kernels import memory
from triskel.kernels.memory import I64, load, load32, read, store, store32, write

_COLUMNS = 4  # Columns that one vector addition takes.


def byte_sums(table: np.ndarray) -> np.ndarray:
    """For an int64 table (entries, columns), the sum that each byte of a row of bits selects."""
    return _byte_sums(table.tobytes(), *table.shape)


# Steps with one table share its sums, which then stay in the cache.
@functools.lru_cache(maxsize=32)
def _byte_sums(data: bytes, entries: int, columns: int) -> np.ndarray:
    table = np.frombuffer(data, np.int64).reshape(entries, columns)
    padded = np.pad(table, [(0, 0), (0, -columns % _COLUMNS)])
    by_byte = padded.reshape(entries // 8, 8, -1, _COLUMNS).transpose(2, 0, 1, 3)
    size = entries // 8 * 256 * padded.shape[1]
    whole = np.zeros(size + 8, np.int64)
    start = -whole.ctypes.data % 64 // 8  # No vector then straddles two cache lines.
    sums = whole[start : start + size].reshape(*by_byte.shape[:2], 256, _COLUMNS)
    for bit in range(8):
        sums[:, :, 1 << bit : 2 << bit] = sums[:, :, : 1 << bit] + by_byte[:, :, bit, None]
    return sums


@memory.inline
def _select(builder: Any, total: Any, sums: Any, row: Any, by: Any, words: Any) -> None:
    """Write at `total` the sum of what each byte selects, of a row that is rotated left `by`."""
    vector, bits = ir.VectorType(I64, _COLUMNS), builder.and_(by, I64(63))
    for count in (1, 2, 4):
        with builder.if_then(builder.icmp_signed("==", words, I64(count))):
            places = (builder.sub(I64(i), builder.lshr(by, I64(6))) for i in range(count))
            offsets = (builder.mul(builder.and_(i, I64(count - 1)), I64(8)) for i in places)
            moved = [read(builder, I64, builder.add(row, offset)) for offset in offsets]
            value = vector(None)
            for i in range(count):
                below = builder.lshr(builder.lshr(moved[i - 1], I64(1)), builder.xor(bits, I64(63)))
                word = builder.or_(builder.shl(moved[i], bits), below)
                for byte in range(8):
                    chosen = builder.and_(builder.lshr(word, I64(8 * byte)), I64(255))
                    entry = builder.add(chosen, I64(256 * (8 * i + byte)))
                    at = builder.add(sums, builder.mul(entry, I64(8 * _COLUMNS)))
                    value = builder.add(value, read(builder, vector, at))
            write(builder, value, total)


@memory.kernel(4)
def one_hot(out: int, index: int, n: int, words: int) -> None:
    """(n, words) rows with only bit `index` set."""
    for i in range(n):
        at = load32(index + 4 * i) & (64 * words - 1)
        for word in range(words):
            store(out + 8 * (i * words + word), (word == at >> 6) << (at & 63))


@memory.kernel(5)
def bit_at(out: int, rows: int, index: int, n: int, words: int) -> None:
    """Bit `index` of each row."""
    for i in range(n):
        at = load32(index + 4 * i) & (64 * words - 1)
        store32(out + 4 * i, (load(rows + 8 * (i * words + (at >> 6))) >> (at & 63)) & 1)


@memory.kernel(7)
def select_sum(out: int, rows: int, at: int, sums: int, n: int, words: int, columns: int) -> None:
    """out[column, i] is the sum of table[j + at[i], column] over the bits j set in row i."""
    total = memory.scratch()
    for first in range(0, columns, _COLUMNS):
        for i in range(n):
            _select(total, sums, rows + 8 * i * words, load32(at + 4 * i), words)
            for column in range(min(_COLUMNS, columns - first)):
                store(out + 8 * ((first + column) * n + i), load(total + 8 * column))
        sums += words * 8 * 256 * 8 * _COLUMNS
