"""The compiled loops of the matrix product, and the kernel that runs a plan of them.

Throughout, `out` is (m, n), `a` is (m, k) and `b` is (k, n). Each is an address, and the likes of
`a_row` and `a_col` are the bytes from one row, or one column, to the next. If `keep` is set the
product is added to `out`.
"""

from typing import Any

from numba.extending import register_jitable

from triskel.kernels.emit import Code, Value, routine
from triskel.kernels.matmul_plan import ADD, DOTS, PACKING, ROWS, STEP, TILES, TINY
from triskel.kernels.memory import copy, kernel, load

_LOW = 0xFFFFFFFF

# Words in a 256-bit vector. 128-bit words are multiplied one at a time, except in tiles.
_LANES = {4: 8, 8: 4, 16: 1}

# A tile's sums fill twelve of AVX2's sixteen registers, or six for 128-bit words.
_HEIGHT = 6

# A block of `a` stays in the first-level cache while a block of `b` streams from the second.
_DEPTH_BYTES = 2048
_BLOCK_BYTES = PACKING // 2


@register_jitable
def _tile_width(size: int) -> int:
    return 16 if size == 4 else 4


def _swap_halves(words: Value) -> Value:
    halves = words.view(4)
    return halves.pick([lane ^ 1 for lane in range(halves.lanes)]).view(8)


def _low_product(x: Value, y: Value) -> Value:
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

    def add(self, x: Value, y: Value, swapped: Value | None = None) -> None:
        """Add xy. Given `swapped`, the high halves of `y` are not used."""
        if self._cross is None:
            self._main.add(x * y)
        else:
            self._main.add(_low_product(x, y))
            self._cross.add(x.view(4) * (swapped or _swap_halves(y)).view(4))

    def add_low(self, term: Value) -> None:
        self._main.add(term)

    def get(self) -> Value:
        if self._cross is None:
            return self._main.get()
        cross = self._cross.get().view(8)
        return self._main.get() + (cross << 32) + (cross & (_LOW << 32))


def _write(code: Code, out: Value, value: Value, keep: Value) -> None:
    with code.builder.if_else((keep > 0).raw) as (adding, replacing):
        with adding:
            out.store(out.load(code.size, value.lanes) + value)
        with replacing:
            out.store(value)


def _clamped(start: Value, stride: Value, count: Value, wanted: int) -> list[Value]:
    """The addresses of `wanted` rows or columns. The last of the `count` stands in for the rest."""
    return [start + stride * (count - 1).at_most(index) for index in range(wanted)]


def _packed(size: int, words: Value) -> Value:
    """A row of a tile's columns, as the tile reads it.

    64-bit words have their halves swapped: a load 4 bytes further on then finds the low halves in
    place, so one copy serves both multiplies. 128-bit words become four low words and four high.
    """
    if size == 16:
        words = words.view(8).pick([0, 2, 4, 6, 1, 3, 5, 7])
    return words if size == 4 else _swap_halves(words)


@routine
def _pack_b(
    code: Code, to: Value, gap: Value, b: Value, b_row: Value, b_col: Value, k: Value, n: Value
) -> None:
    """Copy `b` into panels one tile wide, `gap` bytes apart."""
    size, width = code.size, _tile_width(code.size)
    shift = width.bit_length() - 1
    whole = b_col.equals(size).choose(n >> shift, 0)
    for row in code.range(0, k):
        for panel in code.range(0, whole):
            words = (b + row * b_row + panel * (width * size)).load(size, width)
            (to + panel * gap + row * (width * size)).store(_packed(size, words))
    for panel in code.range(whole, (n + (width - 1)) >> shift):
        columns = _clamped(b + panel * width * b_col, b_col, n - panel * width, width)
        for row in code.range(0, k):
            parts = [(column + row * b_row).load(size) for column in columns]
            while len(parts) > 1:
                lanes = list(range(2 * parts[0].lanes))
                parts = [x.pick(lanes, y) for x, y in zip(parts[::2], parts[1::2], strict=True)]
            (to + panel * gap + row * (width * size)).store(_packed(size, parts[0]))


@routine
def _pack_a(
    code: Code, to: Value, a: Value, a_row: Value, a_col: Value, m: Value, k: Value
) -> None:
    """Copy one tile's rows of `a`, column after column."""
    rows = _clamped(a, a_row, m, _HEIGHT)
    for column in code.range(0, k):
        for index, row in enumerate(rows):
            word = (row + column * a_col).load(code.size)
            (to + (column * _HEIGHT + index) * code.size).store(word)


def _wide_row(code: Code, a: Value, a_col: Value, panel: Value, k: Value) -> Value:
    """One row of `a` times a panel of 128-bit words, from their 32-bit digits."""
    # The products that reach the low word are summed twice, to recover their carries.
    first, first_top, second, second_top = (code.total(8, 4) for _ in range(4))
    high = _Products(code, 8, 4)
    for step in code.range(0, k):
        x0, x1, x2 = ((a + step * a_col + offset).spread(8, 4) for offset in (0, 4, 8))
        y1, y0, y3, y2 = ((panel + step * 64 + offset).load(8, 4) for offset in (0, 4, 32, 36))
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
    return low.pick([0, 4, 1, 5, 2, 6, 3, 7], high.get() + second_top.get() + (carried >> 32))


@routine
def _tile(
    code: Code,
    out: Value,
    out_row: Value,
    a: Value,
    a_row: Value,
    a_col: Value,
    panel: Value,
    m: Value,
    k: Value,
    keep: Value,
) -> None:
    """Multiply up to six rows of `a` by one panel."""
    size, lanes = code.size, _LANES[code.size]
    if size == 16:
        for row in code.range(0, m):
            words = _wide_row(code, a + row * a_row, a_col, panel, k).view(16)
            _write(code, out + row * out_row, words, keep)
        return
    rows = _clamped(a, a_row, m, _HEIGHT)
    offsets = range(0, _tile_width(size) * size, 32)
    sums = [[_Products(code, size, lanes) for _ in offsets] for _ in rows]
    for step in code.range(0, k):
        # For 64-bit words, the low halves and then the swapped words: see `_packed`.
        places = [panel + step * (32 * len(offsets)) + offset for offset in offsets]
        ys = [
            [(place + at).load(size, lanes) for at in range(size - 4, -1, -4)] for place in places
        ]
        for row, row_sums in zip(rows, sums, strict=True):
            x = (row + step * a_col).spread(size, lanes)
            for total, y in zip(row_sums, ys, strict=True):
                total.add(x, *y)
    for index, row_sums in enumerate(sums):
        with code.when(m > index):
            for offset, total in zip(offsets, row_sums, strict=True):
                _write(code, out + out_row * index + offset, total.get(), keep)


@routine
def _dots(
    code: Code,
    out: Value,
    out_row: Value,
    a: Value,
    a_row: Value,
    a_col: Value,
    b: Value,
    b_row: Value,
    m: Value,
    k: Value,
    keep: Value,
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
                for step in code.range(0, whole * size, 32):
                    y = (b + step).load(size, lanes)
                    for row, products in zip(rows, sums, strict=True):
                        products.add((row + step).load(size, lanes), y)
                for total, products in zip(totals, sums, strict=True):
                    total.add(_across(products.get()))
        for step in code.range(whole if lanes > 1 else 0, k):
            y = (b + step * b_row).load(size)
            for row, total in zip(rows, totals, strict=True):
                total.add((row + step * a_col).load(size) * y)
        for index, total in enumerate(totals):
            _write(code, out + (top + index) * out_row, total.get(), keep)


@routine
def _tiny(code: Code, step: Value, batch: Value) -> None:
    """Run a step for the whole batch, four items at a time: their own loops are too short."""
    m, k, n = (step.field(index) for index in (2, 3, 4))
    # Each operand's start, and its strides by item, row and column.
    out, a, b = ([step.field(first + index) for index in (0, 2, 3, 4)] for first in (5, 10, 15))

    def at(matrix: list[Value], item: Value, row: Value, col: Value) -> Value:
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


def _across(words: Value) -> Value:
    """The sum of a vector's lanes."""
    while (half := words.lanes // 2) > 0:
        words = words.pick(list(range(half))) + words.pick(list(range(half, 2 * half)))
    return words


@routine
def _rows(
    code: Code,
    out: Value,
    a: Value,
    a_col: Value,
    b: Value,
    b_row: Value,
    k: Value,
    n: Value,
    keep: Value,
) -> None:
    """Multiply one row by `b`, whose rows are contiguous, by adding up four of them at a time."""
    size = code.size
    for top, depth in code.groups(k, 4):
        steps = [top + index for index in range(depth)]
        xs = [(a + step * a_col).spread(size, _LANES[size]) for step in steps]
        for column, lanes in code.groups(n, _LANES[code.size]):
            offset = column * code.size
            products = _Products(code, size, lanes)
            for step, x in zip(steps, xs, strict=True):
                y = (b + step * b_row + offset).load(size, lanes)
                products.add(y, x.pick(list(range(lanes))))
            _write(code, out + offset, products.get(), keep + top)


@routine
def _add(code: Code, out: Value, a: Value, b: Value, n: Value, subtract: Value) -> None:
    """Add or subtract two contiguous rows."""
    for flag, operation in enumerate((Value.__add__, Value.__sub__)):
        with code.when(subtract.equals(flag)):
            for column, lanes in code.groups(n, _LANES[code.size]):
                offset = column * code.size
                x, y = ((row + offset).load(code.size, lanes) for row in (a, b))
                (out + offset).store(operation(x, y))


@register_jitable
def _even_part(total: int, most: int, unit: int) -> int:
    """The multiple of `unit` that cuts `total` into the fewest even parts of about `most`."""
    if total <= most:
        return total
    parts = (total + most - 1) // most
    return (total + parts * unit - 1) // (parts * unit) * unit


@register_jitable
def _tiles(size: int, space: int, matrices: Any, m: int, k: int, n: int, keep: int) -> None:
    """The blocked product of Goto and van de Geijn (2008). The rows of `out` are contiguous."""
    out, out_row, _, a, a_row, a_col, b, b_row, b_col = matrices
    width = _tile_width(size)
    depth = _even_part(k, _DEPTH_BYTES // size, 1)
    # The spare cache line keeps the panels from all falling into one set of the cache.
    gap = depth * width * size + 64
    breadth = _even_part(n, _BLOCK_BYTES // gap * width, width)
    spare, sliver, panels = space, space + 512, space + 512 + _HEIGHT * _DEPTH_BYTES
    for left in range(0, n, breadth):
        columns = min(breadth, n - left)
        for front in range(0, k, depth):
            terms, adding = min(depth, k - front), keep + front
            block = b + front * b_row + left * b_col
            _pack_b(size, (panels, gap, block, b_row, b_col, terms, columns))
            for top in range(0, m, _HEIGHT):
                rows = min(_HEIGHT, m - top)
                x, x_row, x_col = a + top * a_row + front * a_col, a_row, a_col
                if abs(a_col) > 64 and columns > width:
                    _pack_a(size, (sliver, x, a_row, a_col, rows, terms))
                    x, x_row, x_col = sliver, size, _HEIGHT * size
                to, panel = out + top * out_row + left * size, panels
                for _ in range(columns // width):
                    _tile(size, (to, out_row, x, x_row, x_col, panel, rows, terms, adding))
                    to += width * size
                    panel += gap
                rest = columns % width
                if rest:
                    _tile(size, (spare, 64, x, x_row, x_col, panel, rows, terms, 0))
                    for row in range(rows):
                        if adding:
                            _add(size, (to, to, spare + 64 * row, rest, 0))
                        else:
                            copy(to, spare + 64 * row, rest * size)
                        to += out_row


@register_jitable
def _matrix(fields: int, item: int, space: int) -> tuple[int, int, int]:
    """The address and strides of one operand of a step, for one item of the batch."""
    address = load(fields) + load(fields + 8) * space + load(fields + 16) * item
    return address, load(fields + 24), load(fields + 32)


@kernel(5)
def run(size: int, plan: int, steps: int, batch: int, space: int) -> None:
    """Run a plan's steps for each item of a batch. `space` is this thread's workspace."""
    if load(plan) == TINY:
        _tiny(size, (plan, batch))
        return
    for item in range(batch):
        for step in range(plan, plan + steps * STEP, STEP):
            kind, flag = load(step), load(step + 8)
            m, k, n = load(step + 16), load(step + 24), load(step + 32)
            out, out_row, out_col = _matrix(step + 40, item, space)
            a, a_row, a_col = _matrix(step + 80, item, space)
            b, b_row, b_col = _matrix(step + 120, item, space)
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
            elif kind == TILES:
                matrices = out, out_row, out_col, a, a_row, a_col, b, b_row, b_col
                _tiles(size, space, matrices, m, k, n, flag)
