"""What a step may be: the name of its op, and the type of its `detail`.

| Op | Its result | Detail |
|---|---|---|
| add, sub, mul, and, xor | of two arrays, element by element | |
| add_by ... sar_by, sub_from | the same with a number; shl, shr and sar are shifts | int |
| fill; constant | one number everywhere; an array known before the run | int; array |
| resize | the same elements in words of another size | |
| alias; strided | a run of the argument's elements; any view of them | int offset; `View` |
| gather | its arguments' elements, one after another | |
| concatenate | its arguments, joined along an axis | int |
| matmul | a product of two stacks of matrices | a `View` or None for each |
| to_planes, from_plane | elements to bit planes, and back (`kernels.planes`) | |
| one_hot, bit_at, select_sum | the parts of a look-up (`kernels.lookup`) | the table, an array |
| order | uniform permutations of the last axis, from a random key (`kernels.orders`) | |
| permute; unpermute | x[order]; the inverse of that | int: elements in an entry |
| draw | a uniform array that a group of hosts all read | `Draw` |
| send | the receiver's copy of its argument | `Message` |
| compute | what a named Python function returns | `Call` |
| environment | the host's way to its arguments, storage and outputs | |
| loop; counter, carry, result | a loop; the values that enter and leave its body | `Repeat` |
| barrier | a point that all hosts pass together | its label |
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from inspect import ismethod
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]
Op = Literal[
    "add", "sub", "mul", "and", "xor", "add_by", "sub_by", "mul_by", "and_by", "xor_by", "shl_by",
    "shr_by", "sar_by", "sub_from", "fill", "constant", "resize", "alias", "strided", "gather",
    "matmul", "to_planes", "from_plane", "one_hot", "bit_at", "select_sum", "draw", "send",
    "compute", "environment", "loop", "counter", "carry", "result", "barrier", "order", "permute",
    "unpermute", "concatenate",
]  # fmt: skip


class View(NamedTuple):
    """Where the elements of a rearranged array lie in the original, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int
    contiguous: bool

    @classmethod
    def of(cls, shape: Shape, view: Callable[[np.ndarray], np.ndarray]) -> View:
        """The layout of `view(x)`, for a NumPy function that copies nothing."""
        whole = np.empty(shape, np.uint8)  # Never touched, so it takes no memory.
        part = view(whole)
        offset = part.ctypes.data - whole.ctypes.data if part.size else 0
        return cls(part.shape, part.strides, offset, part.flags.c_contiguous)


@dataclass(eq=False)
class Draw:
    """One random array. Each host of the group has a step that reads it."""

    group: tuple[str, ...]


class Call(partial[Any]):
    """A module's function with its settings, such as `Call(np.roll, shift=-1, axis=1)`.

    The plan's hash covers the function's name and the settings, which must be data: numbers, text,
    arrays, tuples, dtypes, nodes or other calls. A closure would hide its settings from the hash.
    To name a source line in an error, pass the node, whose line the hash leaves out.
    """

    def __init__(self, function: Callable[..., Any], /, *_: Any, **__: Any) -> None:
        if "<" in self.func.__qualname__ or ismethod(self.func):
            raise TypeError(f"A step cannot call {function!r}. Define it at the top of a module.")
