"""How an owner puts its rows in buckets by a keyed hash, and pads each bucket to one size."""

import numpy as np

from triskel.errors import UnmetError
from triskel.graph.node import Node, Shape

_MOST_COLUMNS = 256


def buckets(
    table: np.ndarray, key: np.ndarray, by: tuple[int, ...], count: int, capacity: int
) -> np.ndarray:
    """The live rows, which are those whose first column is not 0, bucket after bucket.

    Rows keep their order, and rows of zeros follow them in each bucket. With no columns to go `by`,
    rows are dealt out in turn.
    """
    live = np.flatnonzero(table[:, 0])
    numbers = _hashes([table[live, i] for i in by], key) if by else np.arange(len(live))
    numbers = (numbers % count).astype(np.min_scalar_type(count))  # A narrow sort takes one pass.
    sizes = np.bincount(numbers, minlength=count)
    if sizes.max() > capacity:
        raise UnmetError(
            "More rows fell into one bucket than it was padded for. Run the query again. If this "
            "repeats, a key has more rows than the codebook allows."
        )
    starts = np.arange(count) * capacity - (sizes.cumsum() - sizes)
    padded = np.zeros((count * capacity, table.shape[1]), table.dtype)
    places = np.empty(len(live), np.int64)
    places[np.argsort(numbers, kind="stable")] = np.arange(len(live)) + np.repeat(starts, sizes)
    padded[places] = table if len(live) == len(table) else table[live]
    return padded


def _hashes(columns: list[np.ndarray], key: np.ndarray) -> np.ndarray:
    """Each row's AES CBC-MAC, which is pseudorandom since all rows have one length."""
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

    encrypt = Cipher(algorithms.AES(np.packbits(key).tobytes()), modes.ECB()).encryptor().update
    state = np.zeros((len(columns[0]), 2), "<u8")
    for start in range(0, len(columns), 2):
        for i, column in enumerate(columns[start : start + 2]):
            state[:, i] ^= column.astype("<u8")
        state = np.frombuffer(bytearray(encrypt(state.tobytes())), "<u8").reshape(-1, 2)
    return state[:, 0]


def shape(table: Node, key: Node, by: tuple[int, ...], count: int, capacity: int) -> Shape:
    if len(table.dims) != 2 or not table.dims[1] or key.dims != (128,):
        raise ValueError("it takes a matrix, and a key of 128 bits")
    if not all(type(i) is int and 0 <= i < table.dims[1] for i in by) or len(by) > _MOST_COLUMNS:
        raise ValueError(f"`by` names at most {_MOST_COLUMNS} columns of the matrix")
    if count < 1 or capacity < 1:
        raise ValueError("there must be a bucket, with room for a row")
    return count * capacity, table.dims[1]


def overflows(_: Node) -> str:
    return "a bucket of rows overflows"
