"""The compiled loops of the matrix product, and the kernel that runs a table of jobs with them.

Throughout, `out` is (m, n), `a` is (m, k) and `b` is (k, n). Each is an address, and the likes of
`a_row` and `a_col` are the bytes from one row, or one column, to the next. If `keep` is set the
product is added to `out`.
"""

import itertools
from typing import Any

from numba.extending import register_jitable

from triskel.kernels.emit import Code, Register, across, gather, routine, swap_halves
from triskel.kernels.memory import VECTOR, kernel, load

DOTS, ROWS, TILES, TINY, ADD, MERGE = range(6)

# The bytes of one job: its kind, a flag, m, k and n, then the `Place` of out, a and b.
_JOB = 8 * (5 + 3 * 5)

# The bytes at the start of the workspace into which operands are packed.
PACKING = 2**19

_LOW = 0xFFFFFFFF

# Words in a vector. 128-bit words are multiplied one at a time, except in tiles.
_LANES = {4: VECTOR // 4, 8: VECTOR // 8, 16: 1}

# A panel of `b` has _DEPTH rows of _PANEL bytes, and stays in the first-level cache while a block
# of `a` streams from the second. Both lie at the start of the workspace, the panel first.
_PANEL = 4 * VECTOR
_DEPTH = 2**14 // _PANEL
_BLOCK_START = (_DEPTH + 1) * _PANEL
_BLOCK_BYTES = PACKING // 2


def _low_product(x: Register, y: Register) -> Register:
    """The whole products of the low halves of 64-bit lanes: one instruction."""
    return (x & _LOW) * (y & _LOW)


class _Products:
    """A sum of products in each lane.

    AVX2 cannot multiply 64-bit words. But xy = x0 y0 + 2^32 (x0 y1 + x1 y0), and only 32 bits of
    the cross terms count, so one 32-bit multiply by y with its halves swapped gives both.
    """

    def __init__(self, code: Code, size: int, lanes: int) -> None:
        self._main = code.total(size, lanes)
        self._cross = code.total(4, 2 * lanes) if size == 8 and lanes > 1 else None

    def add(self, x: Register, y: Register, swapped: Register | None = None) -> None:
        """Add xy. Given `swapped`, the high halves of `y` are not used."""
        if self._cross is None:
            self._main.add(x * y)
        else:
            self._main.add(_low_product(x, y))
            self._cross.add(x.view(4) * (swapped or swap_halves(y)).view(4))

    def add_low(self, term: Register) -> None:
        self._main.add(term)

    def get(self) -> Register:
        if self._cross is None:
            return self._main.get()
        cross = self._cross.get().view(8)
        return self._main.get() + (cross << 32) + (cross & (_LOW << 32))


def _write(code: Code, out: Register, value: Register, keep: Register) -> None:
    with code.builder.if_else((keep > 0).raw) as (adding, replacing):
        with adding:
            out.store(out.load(code.size, value.lanes) + value)
        with replacing:
            out.store(value)


def _write_some(
    code: Code, out: Register, value: Register, count: Register, keep: Register
) -> None:
    """Write no more than `count` lanes."""
    with code.builder.if_else((count > value.lanes - 1).raw) as (whole, part):
        with whole:
            _write(code, out, value, keep)
        with part:
            for lane in code.range(0, count):
                _write(code, out + lane * code.size, value.lane(lane), keep)


def _pitch(size: int) -> int:
    """The bytes of a row of a block: its correction, a gap to the next cache line, words, zeros."""
    return 64 + _DEPTH * size + 2 * VECTOR


@routine
def _pack_block(
    code: Code,
    block: Register,
    a: Register,
    a_row: Register,
    a_col: Register,
    m: Register,
    k: Register,
) -> None:
    """Copy part of `a`, and note each row's sum of the products of pairs."""
    size, lanes, pitch = code.size, _LANES[code.size], _pitch(code.size)
    whole = a_col.equals(size).choose(k & -lanes, 0)
    for row in code.range(0, m):
        to, source = block + row * pitch + 64, a + row * a_row
        for offset in code.range(0, whole * size, lanes * size):
            (to + offset).store((source + offset).load(size, lanes))
        (to + k * size).store(code.total(8, VECTOR // 4).get())
    for first, count in code.groups(k - whole, lanes):
        columns = [a + (whole + first + index) * a_col for index in range(count)]
        for row in code.range(0, m):
            words = gather(size, [column + row * a_row for column in columns])
            (block + row * pitch + 64 + (whole + first) * size).store(words)
    if size == 16:
        return
    # This order of lanes takes one instruction, where the natural one takes two.
    run = 16 // size
    evens = [i + j + k for i in range(0, lanes, run) for j in (0, lanes) for k in range(0, run, 2)]
    for row in code.range(block, block + m * pitch, pitch):
        pairs = _Products(code, size, lanes)
        for place in code.range(row + 64, row + 64 + k * size, 2 * VECTOR):
            x, y = place.load(size, lanes), place.load(size, lanes, VECTOR)
            pairs.add(x.pick(evens, y), x.pick([lane + 1 for lane in evens], y))
        row.store(across(pairs.get()))


@routine
def _pack_panel(
    code: Code,
    panel: Register,
    b: Register,
    b_row: Register,
    b_col: Register,
    k: Register,
    n: Register,
) -> None:
    """Copy a few columns of `b`, above a row of zeros. Repeat the last to fill a vector."""
    size, lanes = code.size, max(_LANES[8], _LANES[code.size])

    def put(row: Register, column: Register, words: Register) -> None:
        if size == 16:
            # The low words, then the high, with their halves swapped: see `_wide_row`.
            order = [*range(0, 2 * lanes, 2), *range(1, 2 * lanes, 2)]
            words = swap_halves(words.view(8).pick(order))
        (panel + (row * (_PANEL // size) + column) * size).store(words)

    whole = b_col.equals(size).choose(n & -lanes, 0)
    for row in code.range(0, k):
        for first in code.range(0, whole, lanes):
            put(row, first, (b + row * b_row + first * size).load(size, lanes))
    for first in code.range(whole, n, lanes):
        columns = [b + (first + (n - first - 1).at_most(index)) * b_col for index in range(lanes)]
        for row in code.range(0, k):
            put(row, first, gather(size, [column + row * b_row for column in columns]))
    (panel + k * _PANEL).store(code.total(8, _PANEL // 8).get())


def _wide_row(code: Code, row: Register, panel: Register, k: Register) -> Register:
    """A row times a vector's worth of columns of 128-bit words, from their 32-bit digits."""
    lanes, places = _LANES[8], (0, 4, VECTOR, VECTOR + 4)
    # The products that reach the low word are summed twice, to recover their carries.
    first, first_top, second, second_top = (code.total(8, lanes) for _ in range(4))
    high = _Products(code, 8, lanes)
    for inner in code.range(0, k):
        # Loads that are 4 bytes apart bring different digits into the lanes' low halves.
        x0, x1, x2 = ((row + inner * 16).spread(8, lanes, at) for at in (0, 4, 8))
        y1, y0, y3, y2 = ((panel + inner * _PANEL).load(8, lanes, at) for at in places)
        for total, top, x, y in (
            (first, first_top, x0, y0),
            (second, second_top, x0, y1),
            (second, second_top, x1, y0),
        ):
            product = _low_product(x, y)
            total.add(product)
            top.add(product >> 32)
        high.add_low(_low_product(x1, y1))
        high.add(x0, y2, y3)
        high.add(x2, y0, y1)
    carried = first_top.get() + ((first.get() - (first_top.get() << 32)) >> 32)
    carried += second.get() - (second_top.get() << 32)
    low = first.get() + (second.get() << 32)
    order = [lane + half for lane in range(lanes) for half in (0, lanes)]
    return low.pick(order, high.get() + second_top.get() + (carried >> 32))


def _narrow_rows(
    code: Code, row: Register, panel: Register, k: Register, height: int, vectors: int
) -> list[list[Register]]:
    """Sums of (x0 + y1)(x1 + y0), over pairs x from a row and pairs y from a column.

    Less the sums of x0 x1 and of y0 y1, which serve a whole row or column, that is their product,
    for half the multiplications (Winograd, 1968).
    """
    size, lanes = code.size, _LANES[code.size]
    sums = [[_Products(code, size, lanes) for _ in range(vectors)] for _ in range(height)]
    for place in code.range(row, row + k * size, 2 * size):
        starts = [index * _pitch(size) for index in range(height)]
        xs = [[place.spread(size, lanes, start + at) for at in (0, size)] for start in starts]
        pair = panel + (place - row) * (_PANEL // size)
        for vector in range(vectors):
            y0, y1 = (pair.load(size, lanes, VECTOR * vector + at) for at in (0, _PANEL))
            for (x0, x1), row_sums in zip(xs, sums, strict=True):
                row_sums[vector].add(x0 + y1, x1 + y0)
    return [[total.get() for total in row_sums] for row_sums in sums]


@routine
def _block_by_panel(
    code: Code,
    out: Register,
    out_row: Register,
    space: Register,
    m: Register,
    k: Register,
    n: Register,
    keep: Register,
) -> None:
    """Multiply the packed operands. There is a version for each number of vectors in a row."""
    size, lanes, pitch = code.size, _LANES[code.size], _pitch(code.size)
    panel, block = space, space + _BLOCK_START
    if size == 16:
        for top in code.range(0, m):
            for left in code.range(0, n, _LANES[8]):
                words = _wide_row(code, block + top * pitch + 64, panel + left * 16, k).view(16)
                _write_some(code, out + top * out_row + left * 16, words, n - left, keep)
        return
    for vectors in range(1, _PANEL // VECTOR + 1):
        with code.when(((n * size + VECTOR - 1) & -VECTOR).equals(vectors * VECTOR)):
            pairs = [_Products(code, size, lanes) for _ in range(vectors)]
            for place in code.range(panel, panel + k * _PANEL, 2 * _PANEL):
                for vector, total in enumerate(pairs):
                    y0, y1 = (place.load(size, lanes, VECTOR * vector + at) for at in (0, _PANEL))
                    total.add(y0, y1)
            corrections = [total.get() for total in pairs]
            for top, height in code.groups(m, 2 if size == 4 else 1):
                row = block + top * pitch
                sums = _narrow_rows(code, row + 64, panel, k, height, vectors)
                for index, vector in itertools.product(range(height), range(vectors)):
                    words = (
                        sums[index][vector]
                        - corrections[vector]
                        - row.spread(size, lanes, index * pitch)
                    )
                    to = out + (top + index) * out_row + VECTOR * vector
                    if vector < vectors - 1:
                        _write(code, to, words, keep)
                    else:
                        _write_some(code, to, words, n - vector * lanes, keep)


@routine
def _dots(
    code: Code,
    out: Register,
    out_row: Register,
    a: Register,
    a_row: Register,
    a_col: Register,
    b: Register,
    b_row: Register,
    m: Register,
    k: Register,
    keep: Register,
) -> None:
    """Multiply `a` by one column, four rows at a time. Any strides will do."""
    size, lanes = code.size, _LANES[code.size]
    # With one lane, or few terms, or scattered ones, the scalar loop does it all.
    whole = (a_col.equals(size) & b_row.equals(size) & (k > 2 * lanes - 1)).choose(k & -lanes, 0)
    for top, height in code.groups(m, 2 if size == 16 else 4):
        rows = [a + (top + index) * a_row for index in range(height)]
        totals = [code.total(size, 1) for _ in rows]
        if lanes > 1:
            with code.when(whole > 0):
                sums = [_Products(code, size, lanes) for _ in rows]
                for inner in code.range(0, whole * size, VECTOR):
                    y = (b + inner).load(size, lanes)
                    for row, products in zip(rows, sums, strict=True):
                        products.add((row + inner).load(size, lanes), y)
                for total, products in zip(totals, sums, strict=True):
                    total.add(across(products.get()))
        for inner in code.range(whole if lanes > 1 else 0, k):
            y = (b + inner * b_row).load(size)
            for row, total in zip(rows, totals, strict=True):
                total.add((row + inner * a_col).load(size) * y)
        for index, total in enumerate(totals):
            _write(code, out + (top + index) * out_row, total.get(), keep)


@routine
def _tiny(code: Code, job: Register, batch: Register) -> None:
    """Run a job for the whole batch, four items at a time: their own loops are too short."""
    m, k, n = (job.field(index) for index in (2, 3, 4))
    # Each operand's start, and its strides by item, row and column.
    out, a, b = ([job.field(first + index) for index in (0, 2, 3, 4)] for first in (5, 10, 15))

    def at(matrix: list[Register], item: Register, row: Register, col: Register) -> Register:
        return matrix[0] + item * matrix[1] + row * matrix[2] + col * matrix[3]

    for first, count in code.groups(batch, 1 if code.size == 16 else 4):
        for i in code.range(0, m):
            for j in code.range(0, n):
                totals = [(first + index, code.total(code.size, 1)) for index in range(count)]
                for term in code.range(0, k):
                    for item, total in totals:
                        x, y = at(a, item, i, term), at(b, item, term, j)
                        total.add(x.load(code.size) * y.load(code.size))
                for item, total in totals:
                    at(out, item, i, j).store(total.get())


@routine
def _rows(
    code: Code,
    out: Register,
    a: Register,
    a_col: Register,
    b: Register,
    b_row: Register,
    k: Register,
    n: Register,
    keep: Register,
) -> None:
    """Multiply one row by `b`, whose rows are contiguous, by adding up four of them at a time."""
    size = code.size
    for top, depth in code.groups(k, 4):
        inners = [top + index for index in range(depth)]
        xs = [(a + inner * a_col).spread(size, _LANES[size]) for inner in inners]
        for column, lanes in code.groups(n, _LANES[code.size]):
            offset = column * code.size
            products = _Products(code, size, lanes)
            for inner, x in zip(inners, xs, strict=True):
                y = (b + inner * b_row + offset).load(size, lanes)
                products.add(y, x.pick(list(range(lanes))))
            _write(code, out + offset, products.get(), keep + top)


@routine
def _add(
    code: Code, out: Register, a: Register, b: Register, n: Register, subtract: Register
) -> None:
    """Add or subtract two contiguous rows."""
    for flag, operation in enumerate((Register.__add__, Register.__sub__)):
        with code.when(subtract.equals(flag)):
            for column, lanes in code.groups(n, _LANES[code.size]):
                offset = column * code.size
                x, y = ((row + offset).load(code.size, lanes) for row in (a, b))
                (out + offset).store(operation(x, y))


@routine
def _merge(code: Code, c11: Register, c21: Register, p: Register, n: Register) -> None:
    """Five of Strassen's sums in one pass, on a row of each quarter of the result."""
    for column, lanes in code.groups(n, _LANES[code.size]):
        places = [row + (column + right) * code.size for row in (c11, c21) for right in (0, n)]
        p3, p6, p7, p5 = (place.load(code.size, lanes) for place in places)
        shared = (p + column * code.size).load(code.size, lanes) + p6
        places[1].store(shared + p5 + p3)
        places[2].store(shared + p7)
        places[3].store(shared + p7 + p5)


@register_jitable
def _even_part(total: int, most: int, unit: int) -> int:
    """The multiple of `unit` that cuts `total` into the fewest even parts of at most `most`."""
    if total <= most:
        return total
    parts = (total + most - 1) // most
    return (total + parts * unit - 1) // (parts * unit) * unit


@register_jitable
def _tiles(size: int, space: int, matrices: Any, m: int, k: int, n: int, keep: int) -> None:
    """Multiply blocks of `a` by panels of `b`. The rows of `out` are contiguous."""
    out, out_row, a, a_row, a_col, b, b_row, b_col = matrices
    depth, width = _even_part(k, _DEPTH, 8), _PANEL // size
    height = _even_part(m, _BLOCK_BYTES // (_DEPTH * size), 2)
    for top in range(0, m, height):
        rows = min(height, m - top)
        for front in range(0, k, depth):
            terms, x, y = min(depth, k - front), a + top * a_row + front * a_col, b + front * b_row
            _pack_block(size, (space + _BLOCK_START, x, a_row, a_col, rows, terms))
            for left in range(0, n, width):
                to, columns = out + top * out_row + left * size, min(width, n - left)
                _pack_panel(size, (space, y + left * b_col, b_row, b_col, terms, columns))
                _block_by_panel(size, (to, out_row, space, rows, terms, columns, keep + front))


@register_jitable
def _matrix(fields: int, item: int, space: int) -> tuple[int, int, int]:
    """The address and strides of one operand of a job, for one item of the batch."""
    address = load(fields) + load(fields + 8) * space + load(fields + 16) * item
    return address, load(fields + 24), load(fields + 32)


@kernel(5)
def run(size: int, table: int, jobs: int, batch: int, space: int) -> None:
    """Run a table's jobs for each item of a batch. `space` is this thread's workspace."""
    if load(table) == TINY:
        _tiny(size, (table, batch))
        return
    for item in range(batch):
        for job in range(table, table + jobs * _JOB, _JOB):
            kind, flag = load(job), load(job + 8)
            m, k, n = load(job + 16), load(job + 24), load(job + 32)
            out, out_row, out_col = _matrix(job + 40, item, space)
            a, a_row, a_col = _matrix(job + 80, item, space)
            b, b_row, b_col = _matrix(job + 120, item, space)
            if kind == DOTS:
                for j in range(n):
                    to, column = out + j * out_col, b + j * b_col
                    _dots(size, (to, out_row, a, a_row, a_col, column, b_row, m, k, flag))
            elif kind == ROWS:
                for i in range(m):
                    _rows(size, (out + i * out_row, a + i * a_row, a_col, b, b_row, k, n, flag))
            elif kind == ADD:
                for i in range(m):
                    _add(size, (out + i * out_row, a + i * a_row, b + i * b_row, n, flag))
            elif kind == MERGE:
                for i in range(m):
                    _merge(size, (out + i * out_row, a + i * a_row, b + i * b_row, n))
            elif kind == TILES:
                matrices = out, out_row, a, a_row, a_col, b, b_row, b_col
                _tiles(size, space, matrices, m, k, n, flag)
