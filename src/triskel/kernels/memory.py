"""Raw memory access for Numba kernels.

Kernels take addresses as plain integers. Each then compiles once whatever the arrays' types, and
a call from Python costs a fraction of a microsecond. Nothing here assumes alignment.

Numba checks no bounds here. It leaves a signed overflow undefined, and also a shift by a word's
width or more. So its own arithmetic is only for addresses, counts and shifts below 64: ring
arithmetic is emitted as LLVM instructions that wrap.
"""

import functools
import hashlib
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
#: The bytes of the vectors that the matrix kernel is written in. LLVM splits those that are wider
#: than the CPU's, so either width is right everywhere.
VECTOR = 64 if "+avx512f" in _FEATURES.split(",") else 32

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_EDITION = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(arguments: int) -> Any:
    """Compile a function of so many integers that returns nothing, cached and free of the GIL."""
    signature = types.void(*[types.int64] * arguments)

    def compiled(function: Callable[..., None]) -> Any:
        # Numba renews its cache only when the function's own file changes, and the cache can
        # outlive an upgrade. It names its files after the function, so the name covers the rest.
        function.__qualname__ += f"_{_EDITION}_{VECTOR}"
        try:
            return njit(signature, cache=True, nogil=True)(function)
        except (RuntimeError, OSError):
            warnings.warn(
                "Triskel cannot store its compiled kernels, so each start compiles them again. "
                "Set NUMBA_CACHE_DIR to a folder that only you can write to.",
                stacklevel=1,
            )
            return njit(signature, nogil=True)(function)

    return compiled


def inline(emit: Callable[..., Any]) -> Any:
    """Let kernels call `f(*integers)`, whose LLVM code `emit(builder, *integers)` writes in place.

    It gives a 64-bit integer, unless `emit` is annotated to return None.
    """
    result = types.void if emit.__annotations__["return"] is None else types.int64

    @functools.wraps(emit)
    def typed(_: Any, *given: Any) -> Any:
        return result(*[types.int64] * len(given)), lambda _c, builder, _s, x: emit(builder, *x)

    return intrinsic(typed)


def read(builder: Any, kind: Any, address: Any) -> Any:
    """Emit a load of an LLVM type from an integer address."""
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def write(builder: Any, value: Any, address: Any) -> None:
    """Emit a store to an integer address."""
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """Emit a vector that holds `value` in every lane."""
    empty = ir.VectorType(value.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, value, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, lanes)(None))


@inline
def load(builder: Any, address: Any) -> Any:
    """The 64 bits at an address."""
    return read(builder, I64, address)


@inline
def load32(builder: Any, address: Any) -> Any:
    """The 32 bits at an address, as an unsigned number."""
    return builder.zext(read(builder, I32, address), I64)


@inline
def store(builder: Any, address: Any, value: Any) -> None:
    """Write 64 bits."""
    write(builder, value, address)


@inline
def store32(builder: Any, address: Any, value: Any) -> None:
    """Write the low 32 bits."""
    write(builder, builder.trunc(value, I32), address)


@inline
def shift_right(builder: Any, value: Any, count: Any) -> Any:
    """A logical shift of a signed word, which spares the kernels Numba's mixed-sign floats."""
    return builder.lshr(value, count)


@inline
def copy(builder: Any, target: Any, source: Any, size: Any) -> None:
    """Copy bytes between places that do not overlap."""
    to, start = (builder.inttoptr(address, I8.as_pointer()) for address in (target, source))
    cgutils.raw_memcpy(builder, to, start, size, 1)


@inline
def scratch(builder: Any) -> Any:
    """The address of 16 KiB on the caller's stack."""
    return builder.ptrtoint(cgutils.alloca_once(builder, I64, size=2048), I64)
