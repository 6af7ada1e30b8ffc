"""`jax.random` from integer ops, so that workers draw JAX's numbers without JAX.

Source: Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011), for Threefry-2x32.
A key is held as one uint64, with its first word in the high half.
"""

import math

import jax
import numpy as np

from triskel.dtypes import uint32, uint64
from triskel.graph.node import Node, Shape
from triskel.importers.jaxpr.arrays import Unsupported
from triskel.importers.jaxpr.interpreter import Equation, Interpreter, rule
from triskel.importers.jaxpr.rules.integers import wrapped

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def _refuse_secrets(*nodes: Node) -> None:
    if any(node.secret for node in nodes):
        raise Unsupported(
            "needs a public key: a constant, perhaps folded with a step's number. For noise that "
            "must stay secret, use `tk.random`."
        )


def _threefry(b: Interpreter, k0: Node, k1: Node, x0: Node, x1: Node) -> tuple[Node, Node]:
    _refuse_secrets(k0, k1, x0, x1)
    keys = (k0, k1, b.op("xor", b.op("xor", k0, k1), _PARITY))
    x0, x1 = b.op("add", x0, k0), b.op("add", x1, k1)
    for i in range(1, 6):
        for by in _ROTATIONS[(i - 1) % 2]:
            x0 = b.op("add", x0, x1)
            turned = b.op("or", b.op("shift_left", x1, by), b.op("shift_right", x1, 32 - by))
            x1 = b.op("xor", x0, turned)
        x0 = b.op("add", x0, keys[i % 3])
        x1 = b.op("add", x1, b.op("add", keys[(i + 1) % 3], i))
    return x0, x1


def _halves(b: Interpreter, word: Node) -> tuple[Node, Node]:
    _refuse_secrets(word)
    return b.cast(b.op("shift_right", word, 32), uint32), b.cast(word, uint32)


def _whole(b: Interpreter, high: Node, low: Node) -> Node:
    _refuse_secrets(high, low)
    return b.op("or", b.op("shift_left", b.cast(high, uint64), 32), b.cast(low, uint64))


def _stream(b: Interpreter, key: Node, shape: Shape) -> tuple[Node, Node]:
    """For each key, the cipher of the counts 0, 1, ... laid out in that shape."""
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise Unsupported("needs JAX's default setting of `jax_threefry_partitionable`.")
    key = b.reshape(key, key.dims + (1,) * len(shape))
    counts = b.constant(np.arange(math.prod(shape)).reshape(shape), uint32)
    return _threefry(b, *_halves(b, key), b.constant(0, uint32), counts)


@rule("threefry2x32", lazy=True)
def _cipher(b: Interpreter, e: Equation, *words: Node) -> tuple[Node, Node]:
    return _threefry(b, *words)


@rule("random_seed", lazy=True)
def _seed(b: Interpreter, e: Equation, seed: Node) -> Node:
    _refuse_secrets(seed)
    return b.cast(b.cast(seed, uint32) if seed.dtype.ring == 32 else seed, uint64)


@rule("random_wrap")
def _wrap(b: Interpreter, e: Equation, words: Node) -> Node:
    return b.reshape(_whole(b, b.slice(words, -1, 0, 1), b.slice(words, -1, 1, 2)), e.shape)


@rule("random_unwrap")
def _unwrap(b: Interpreter, e: Equation, key: Node) -> Node:
    return b.op("stack", *_halves(b, key), axis=-1)


@rule("random_clone", lazy=True)
def _clone(b: Interpreter, e: Equation, key: Node) -> Node:
    return key


@rule("random_fold_in", lazy=True)
def _fold_in(b: Interpreter, e: Equation, key: Node, data: Node) -> Node:
    return _whole(b, *_threefry(b, *_halves(b, key), b.constant(0, uint32), b.cast(data, uint32)))


@rule("random_split", lazy=True)
def _split(b: Interpreter, e: Equation, key: Node) -> Node:
    return _whole(b, *_stream(b, key, e.params["shape"]))


@rule("random_bits", lazy=True)
def _bits(b: Interpreter, e: Equation, key: Node) -> Node:
    words = _stream(b, key, e.params["shape"])
    if e.params["bit_width"] == 64:
        return _whole(b, *words)
    return wrapped(b, b.op("xor", *words), e.dtype)
