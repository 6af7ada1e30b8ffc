"""Fused elementwise steps: a small interpreter that runs many steps on each cache-sized block.

A program is an array of int64 rows. A header row holds an element count and the number of
instruction rows after it; a header with no instructions ends the program. An instruction holds
its opcode, three operands (result, first, second) and a 128-bit immediate. An operand is an
address, a mask and a width in bits: element i lies at address + (i & mask) * width / 8. So a mask
of -1 walks a whole array, and a mask of 0 is a temporary that never leaves the first-level cache.

Arithmetic works on `LANES` elements at a time, so results need room for that many more.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit
from numba.core import cgutils

from triskel.kernels import wide
from triskel.kernels.memory import I64, copy, inline, kernel, load, read, scratch, splat, write
from triskel.kernels.packing import pack, unpack

LANES = 8
BLOCK = 512
ROW = 12
WORDS = (32, 64, 128)

_BINARY = {"add": "add", "sub": "sub", "mul": "mul", "and": "and_", "xor": "xor"}
_WITH_IMMEDIATE = {**_BINARY, "shl": "shl", "shr": "lshr", "sar": "ashr"}


def _arithmetic() -> dict[tuple[str, int, int], Callable[..., Any]]:
    """Each (name, operand word, result word), with how to emit it from (first, second, number)."""

    def binary(method: str) -> Callable[..., Any]:
        return lambda builder, x, y, _: getattr(builder, method)(x(), y())

    def immediate(method: str) -> Callable[..., Any]:
        return lambda builder, x, _, number: getattr(builder, method)(x(), number)

    def resize(method: str) -> Callable[..., Any]:
        return lambda builder, x, _, number: getattr(builder, method)(x(), number.type)

    table: dict[tuple[str, int, int], Callable[..., Any]] = {}
    for word in WORDS:
        table |= {(name, word, word): binary(method) for name, method in _BINARY.items()}
        table |= {(f"{n}_by", word, word): immediate(m) for n, m in _WITH_IMMEDIATE.items()}
        table["sub_from", word, word] = lambda builder, x, _, number: builder.sub(number, x())
        table["fill", word, word] = lambda _b, _x, _y, number: number
        for other in WORDS:
            if other != word:
                table["resize", word, other] = resize("zext" if other > word else "trunc")
    return table


_ARITHMETIC = _arithmetic()
OPCODES = {key: code for code, key in enumerate(_ARITHMETIC)}
ARITHMETIC = frozenset(name for name, _, _ in OPCODES)
PACK, UNPACK, COPY = range(len(OPCODES), len(OPCODES) + 3)
MOVES = {"pack": PACK, "unpack": UNPACK, "copy": COPY}


@inline
def _compute(builder: Any, op: Any, out: Any, x: Any, y: Any, low: Any, high: Any, n: Any) -> None:
    """A switch on the opcode, with one vector loop over n elements for each."""

    def emit_loop(name: str, word: int, result: int, emit: Any) -> None:
        halved = word == result == 128 and not name.startswith("mul")
        # Other work on 128-bit words is scalar, which spills fewer registers.
        lanes = LANES // 2 if halved else 1 if 128 in (word, result) else LANES
        number = splat(builder, builder.trunc(both, ir.IntType(result)), lanes)
        vector = ir.VectorType(I64, LANES) if halved else ir.VectorType(ir.IntType(word), lanes)
        number = builder.bitcast(number, vector) if halved else number
        arithmetic = wide.Builder(builder) if halved else builder
        with cgutils.for_range_slice(builder, I64(0), n, I64(lanes)) as (i, _):

            def at(address: Any, bits: int) -> Any:
                return builder.add(address, builder.mul(i, I64(bits // 8)))

            def operand(address: Any) -> Any:
                return lambda: read(builder, vector, at(address, word))

            write(builder, emit(arithmetic, operand(x), operand(y), number), at(out, result))

    double, done = ir.IntType(128), builder.append_basic_block()
    low, high = builder.zext(low, double), builder.zext(high, double)
    both = builder.or_(low, builder.shl(high, double(64)))
    switch = builder.switch(op, done)
    for key, emit in _ARITHMETIC.items():
        block = builder.append_basic_block()
        switch.add_case(I64(OPCODES[key]), block)
        builder.position_at_end(block)
        emit_loop(*key, emit)
        builder.branch(done)
    builder.position_at_end(done)


@njit(forceinline=True)
def _operand(row: int, position: int) -> int:
    return load(row) + (((position & load(row + 8)) * load(row + 16)) >> 3)


@kernel(3)
def run(program: int, start: int, stop: int) -> None:
    """Run a program on elements start to stop, or as many of those as each group has."""
    buffer = scratch()
    header = program
    while load(header + 8) > 0:
        end, first = min(stop, load(header)), header + 8 * ROW
        header = first + 8 * ROW * load(header + 8)
        for position in range(start, end, BLOCK):
            n = min(BLOCK, end - position)
            for row in range(first, header, 8 * ROW):
                opcode = load(row)
                out, x = _operand(row + 8, position), _operand(row + 32, position)
                if opcode < PACK:
                    y = _operand(row + 56, position)
                    _compute(opcode, out, x, y, load(row + 80), load(row + 88), n)
                    continue
                out_bits, x_bits = load(row + 24), load(row + 48)
                if opcode == COPY:
                    copy(out, x, (n * x_bits) >> 3)
                elif opcode == PACK:
                    pack(out, x, x_bits >> 3, out_bits, n, buffer)
                else:
                    unpack(out, x, out_bits >> 3, x_bits, n)
