"""What a host computes to join tables and to hand over results."""

import base64
import functools
import json
import math
import secrets
from typing import Any

import numpy as np

from triskel.errors import UnmetError


def random_bits(shape: tuple[int, ...], draw: int) -> np.ndarray:
    size = math.prod(shape)
    noise = np.frombuffer(secrets.token_bytes(-(-size // 8)), np.uint8)
    return np.unpackbits(noise, count=size).reshape(shape)


def uniform(*_: np.ndarray, shape: tuple[int, ...], bits: int) -> np.ndarray:
    bits = min(max(bits, 0), 53)
    words = np.frombuffer(secrets.token_bytes(8 * math.prod(shape)), np.uint64)
    return np.ldexp(words % np.uint64(2**bits), -bits).reshape(shape)


def match(*tags: np.ndarray) -> np.ndarray:
    """Where the tags that all lists have stand in each: (lists, shortest length), padded with -1.

    A list has its tags' bits on the first axis. If one repeats a tag, nothing matches.
    """
    packed = [np.ascontiguousarray(np.packbits(bits, axis=0).T) for bits in tags]
    lists = [rows.view(f"S{rows.shape[1]}")[:, 0] for rows in packed]
    found = np.full((len(lists), min(map(len, lists))), -1)
    if all(len(np.unique(listed)) == len(listed) for listed in lists):
        common = functools.reduce(np.intersect1d, lists)
        for places, listed in zip(found, lists, strict=True):
            places[: len(common)] = np.intersect1d(common, listed, True, return_indices=True)[2]
    return found


def require(holds: np.ndarray, message: str) -> np.ndarray:
    if not holds.all():
        raise UnmetError(message)
    return holds


def bundle(*arrays: np.ndarray, layout: str) -> str:
    packed = [(x.dtype.str, x.shape, base64.b64encode(x.tobytes()).decode()) for x in arrays]
    return json.dumps({"layout": layout, "arrays": packed})


def unbundle(text: str) -> tuple[Any, list[np.ndarray]]:
    """A bundle's layout, which is JSON, and its arrays."""
    parsed = json.loads(text)
    return json.loads(parsed["layout"]), [
        np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
        for dtype, shape, data in parsed["arrays"]
    ]
