"""Ring elements as NumPy arrays of 32-, 64- or 128-bit words, and numbers to and from them."""

from collections.abc import Callable
from typing import Any

import numpy as np

WIDE = np.dtype([("low", "<u8"), ("high", "<u8")])
DTYPES: dict[int, np.dtype[Any]] = {32: np.dtype("<u4"), 64: np.dtype("<u8"), 128: WIDE}


def _join(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    words = np.empty(np.shape(low), WIDE)
    words["low"], words["high"] = low, high
    return words


def from_integers(values: np.ndarray, word: int) -> np.ndarray:
    """Booleans, machine integers or Python integers of any size, mod 2^word."""
    if values.dtype == object:
        raw = b"".join((int(v) % (1 << word)).to_bytes(word // 8, "little") for v in values.flat)
        return np.frombuffer(raw, DTYPES[word]).reshape(values.shape)
    if word < 128:
        return values.astype(DTYPES[word])
    return _join(values, np.negative(values < 0, dtype=np.int8))


def to_integers(words: np.ndarray) -> np.ndarray:
    """The words as Python integers, unsigned."""
    if words.dtype != WIDE:
        return words.astype(object)
    return np.asarray(words["low"].astype(object) + (words["high"].astype(object) << 64), object)


def from_floats(values: np.ndarray, word: int, frac: int = 0) -> np.ndarray:
    """Finite floats that hold whole numbers of units of 2^-frac, mod 2^word. Nothing is rounded."""
    if values.size == 0 or max(values.max(), -values.min()) < 2.0 ** (63 - frac):
        integers = np.empty(values.shape, np.int64)
        np.multiply(values, 2.0**frac, integers, casting="unsafe")
        return integers.view(np.uint64) if word == 64 else from_integers(integers, word)
    values = np.asarray(values * 2.0**frac)
    size = np.abs(values.reshape(-1))
    low = np.fmod(size, 2.0**64).astype(np.uint64)
    high = np.fmod(np.floor(size / 2.0**64), 2.0**64).astype(np.uint64)
    negative = values.reshape(-1) < 0
    high = np.where(negative, ~high + (low == 0), high)
    low = np.where(negative, -low, low)
    return (_join(low, high) if word == 128 else low.astype(DTYPES[word])).reshape(values.shape)


def to_floats(words: np.ndarray) -> np.ndarray:
    """The words as signed numbers, rounded to float64."""
    if words.dtype != WIDE:
        return np.array(words.view(f"<i{words.itemsize}"), np.float64)
    # With the low half signed too, a small negative number has no high half to cancel.
    low = words["low"].view(np.int64)
    return np.asarray((words["high"].view(np.int64) + (low < 0).astype(float)) * 2.0**64 + low)


def summed(add_up: Callable[..., np.ndarray], *operands: np.ndarray) -> np.ndarray:
    """Apply a function that only adds elements up (a sum, a scatter) in the operands' ring."""
    if operands[0].dtype != WIDE:
        return add_up(*operands)
    # Sums of 32-bit digits keep their carries, for up to 2^32 terms.
    digit, mask = np.uint64(32), np.uint64(0xFFFFFFFF)
    first = np.asarray(add_up(*(words["low"] & mask for words in operands)))
    second = add_up(*(words["low"] >> digit for words in operands)) + (first >> digit)
    with np.errstate(over="ignore"):
        high = add_up(*(words["high"] for words in operands)) + (second >> digit)
    return _join((second << digit) | (first & mask), high)
