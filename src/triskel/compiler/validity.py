"""Infinite and huge constants, rewritten so that no fixed-point value has to hold them.

`where(m, x, -inf)`, `x + mask` and `(1 - m) * -3e38` become a pair: a finite value, and bits that
say which of its entries count. The pair follows the data until an op that can use it. Entries that
do not count may hold anything, so they are zeroed before a pair is revealed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.compiler.bounds import INFINITY, Level, Levels, is_finite_part, threshold, unit
from triskel.compiler.ranges import largest, remedy
from triskel.compiler.simplify import SIMPLER
from triskel.dtypes import Fixed
from triskel.errors import RangeError, TraceError
from triskel.graph import build, validity
from triskel.graph.builder import Builder
from triskel.graph.node import Graph, Node, Origin
from triskel.graph.ops import (
    ADDITIVE,
    COMPARISONS,
    EQUALITIES,
    EXTREMES,
    NORMALIZERS,
    OPS,
    PRODUCTS,
    SCALINGS,
    limit,
)
from triskel.graph.patterns import constant_factor, equals

#: A constant that is so many times the type's limit is a mask or an error. A smaller one that is
#: not used as a mask is left to the overflow checks, since its branch may never be taken.
_FAR = 16
#: Ops whose public operands may have any size.
_UNLIMITED = SCALINGS | PRODUCTS | {"loop", "clock"}
#: A value that is known only at run time may have cancelled any constant smaller than this.
_ENDLESS = 1e30
#: The sign of the entries that each op passes over.
_IGNORES = {"max": -1, "argmax": -1, "maximum": -1, "min": 1, "argmin": 1, "minimum": 1}


class MaskError(TraceError, RangeError):
    """A huge constant is used as a number."""


@dataclass(frozen=True)
class _Pair:
    #: Both broadcast to the shape of the node that the pair stands for.
    value: Node
    keep: Node
    level: Level
    #: The line that brought the constant in.
    origin: Origin
    #: Whether the node that it stands for must not be used as a number.
    strict: bool
    #: Whether each entry that does not count is the level itself, with nothing added to it.
    exact: bool = False


def rewrite_masks(graph: Graph) -> Graph:
    """A graph in which no private or secret value holds a mask. Its constants must be folded."""
    return build.rewrite(graph, _Masks(graph).rule)


def _fixed(node: Node) -> Fixed:
    assert isinstance(node.dtype, Fixed)
    return node.dtype


class _Masks:
    """Maps each masked node to its (value, keep) pair. Later ops read the pair. The node itself
    survives only if it may also be used as a number."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._b = Builder(SIMPLER)
        self._pairs: dict[Node, _Pair] = {}
        self._levels: dict[Fixed, Levels] = {}

    def rule(self, old: Node, args: list[Node]) -> Node:
        node = build.remake(old, args)
        if node.op == "shape" and (pair := self._pairs.get(args[0])):
            return self._b.at(args[0]).op("shape", self._whole(pair, args[0])[0])
        self._b.at(node)
        if node.public or not any(x.dtype.is_fixedpoint for x in args):
            return node
        if "into" in node.attrs:  # It was made from a program whose masks were rewritten already.
            _refuse_strict(node, [self._pairs.get(x) for x in args])
            _refuse_infinite_factor(node)
            return node
        if decoded := self._decoded(old, node):
            return decoded
        if node.op == "carry":
            node = self._running_extreme(old, node)
        elif simpler := self._beyond_the_type(node):
            return simpler
        if node.op in SCALINGS and not any(x in self._pairs for x in args):
            result: _Pair | Node | None = self._indicator(node)
        else:
            free = node.op in _UNLIMITED
            pairs = [None if free and x.public else self._pair(x, node) for x in node.args]
            handler = _HANDLERS.get("move" if OPS[node.op].moves else node.op, _Masks._function)
            usable = any(pairs) and all(pair.level.sign for pair in pairs if pair)
            result = handler(self, node, pairs) if usable else None
            if result is None:
                _refuse_strict(node, pairs)
            node = self._overflowing(node)
        if result is None:
            _refuse_infinite_factor(node)
            return node
        if not isinstance(result, _Pair):
            return result
        if equals(result.keep, True):
            return self._whole(result, node)[0]
        self._pairs[node] = result
        return node

    def _decoded(self, old: Node, node: Node) -> Node | None:
        """A masked value on its way to a host's floats, which can hold the constant itself."""
        pair, b = self._pairs.get(node.args[0]), self._b
        if not (pair and pair.exact and (pair.strict or pair.level.size == np.inf)):
            return None
        if node.dtype.is_float:
            chosen = b.op("where", pair.keep, b.cast(pair.value, node.dtype), pair.level.low)
            return self._shaped(chosen, node)
        if node.op != "identity" or not all(x.dtype.is_float for x in self._graph.users[old]):
            return None
        parts = b.at(node.args[0]).op("where", pair.keep, pair.value, 0), pair.keep
        value, keep = (b.at(node).op("identity", x) for x in parts)
        self._pairs[node] = replace(pair, value=value, keep=keep)
        return node

    def _pair(self, x: Node, user: Node) -> _Pair | None:
        """The pair that `x` stands for. A public value is split here, where it meets a secret."""
        if not (x.public and isinstance(x.dtype, Fixed)):
            return self._pairs.get(x)
        if x.dtype not in self._levels:
            self._levels[x.dtype] = Levels(x.dtype)
        if not (level := self._levels[x.dtype].of(x)):
            return None
        b, sign = self._b, level.sign or -1
        edge = b.constant(sign * threshold(x.dtype), x.dtype)
        keep = b.op("less", *[x, edge][::sign])
        if x.value is not None:
            keep = b.constant(~(sign * x.value >= threshold(x.dtype)))
        value = b.op("where", keep, x, 0)
        exact = x.value is not None and level.low == level.high
        if x.value is not None and max(map(abs, level)) == INFINITY:
            level = Level(*(end * np.inf if abs(end) == INFINITY else end for end in level))
            return _Pair(value, keep, level, user.origin, strict=False, exact=exact)
        far = _ENDLESS if x.value is None else _FAR * threshold(x.dtype)
        return _Pair(value, keep, level, user.origin, max(map(abs, level)) >= far, exact)

    def _overflowing(self, node: Node) -> Node:
        """As a number, JAX's infinity is one so far beyond the type that every check sees it."""
        args = list(node.args)
        for i, x in enumerate(args):
            if x.value is not None and x.dtype.is_fixedpoint and (abs(x.value) == INFINITY).any():
                far = 4 * threshold(_fixed(x))
                args[i] = self._b.constant(np.clip(x.value, -far, far), x.dtype)
        return build.remake(node, args)

    def _indicator(self, node: Node) -> _Pair | None:
        """m * huge, as a mask where m is 1. Anywhere else it is a product like any other."""
        if not (scaling := constant_factor(node)) or is_finite_part(scaling[0]):
            return None
        (x, factor), dtype, b = scaling, _fixed(node), self._b
        if not factor.size or not np.abs(factor).min() >= threshold(dtype):
            return None
        level = Level(float(factor.min()), float(factor.max())).times(unit(x))
        keep = b.op("not_equal", x, unit(x))
        rest = b.op("where", keep, x, 0)
        # Past this factor, everything but zero overflows anyway.
        most = 2.0**dtype.width
        value = b.op("mul", rest, b.constant(np.clip(factor, -most, most), node.dtype))
        return _Pair(value, keep, level, node.origin, level.size == np.inf)

    def _beyond_the_type(self, node: Node) -> Node | None:
        """A comparison, maximum or minimum with a constant that no value of the type reaches."""
        if node.op not in COMPARISONS | EXTREMES:
            return None
        side = int(node.args[0].value is None)
        known, x, b = node.args[side].value, node.args[1 - side], self._b
        if known is None or x in self._pairs:
            return None
        beyond = (np.abs(known) if node.op in COMPARISONS else _IGNORES[node.op] * known) > largest(
            _fixed(x)
        )
        if not beyond.any():
            return None
        clear = OPS[node.op].clear
        assert clear
        outcome = x
        if node.op in COMPARISONS:
            outcome = b.constant(clear(*_placed(known, 0.0, side)), node.dtype)
        inside = b.constant(np.where(beyond, 0, known), x.dtype)
        usual = b.op(node.op, *_placed(inside, x, side))
        if beyond.all():
            return outcome if outcome is x and not known.ndim else b.spread(outcome, usual)
        return b.op("where", b.constant(beyond), outcome, usual)

    def _running_extreme(self, old: Node, node: Node) -> Node:
        """A loop's best-so-far may start from an infinity: it starts from the type's end."""
        counter, first = node.args
        uses = {user.op for user in self._graph.users[old]} - {"loop", "where", "shape"}
        if not (first.public and uses and uses <= COMPARISONS | EXTREMES):
            return node
        if not (pair := self._pair(first, node)) or not pair.level.sign:
            return node
        return build.remake(node, [counter, self._filled(pair)])

    def _filled(self, pair: _Pair) -> Node:
        """The pair as a number, with the end of the type in the place of each huge entry."""
        end = self._b.constant(pair.level.sign * largest(_fixed(pair.value)), pair.value.dtype)
        return self._b.op("where", pair.keep, pair.value, end)

    def _whole(self, pair: _Pair, like: Node) -> tuple[Node, Node]:
        """The value and the bits, each with the full shape. Nothing is computed for a shape."""
        b = self._b
        if like.shape is None:
            blank = b.spread(b.constant(False), pair.value)
            like = b.op("xor", blank, b.spread(blank.args[0], pair.keep))
        return b.spread(pair.value, like), b.spread(pair.keep, like)

    def _parts(self, node: Node, pairs: list[_Pair | None]) -> tuple[list[Node], Node]:
        """Each argument's finite value, and the bits of the op's result."""
        values = [pair.value if pair else x for x, pair in zip(node.args, pairs, strict=True)]
        bits = validity.follow(self._b, node, [pair.keep if pair else None for pair in pairs])
        return values, bits or self._b.constant(True)

    def _where(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        (test, yes, no), keep = self._parts(node, pairs)
        # A branch that is huge throughout has no finite value to choose.
        for other, pair in ((no, pairs[1]), (yes, pairs[2])):
            if pair and equals(pair.keep, False):
                return _joined(other, keep, pairs)
        return _joined(self._b.op("where", test, yes, no), keep, pairs)

    def _sum(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        values, keep = self._parts(node, pairs)
        if node.op != "add" and pairs[-1]:
            pairs = [*pairs[:-1], replace(pairs[-1], level=pairs[-1].level.times(-1))]
        total = _joined(self._b.op(node.op, *values), keep, pairs)
        absorbs = total and (len(values) == 1 or total.level.size == np.inf)
        return total if absorbs or not total else replace(total, exact=False)

    def _scale(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        if not (scaling := constant_factor(node)) or not scaling[1].size:
            return None
        pair, factor = self._pairs[scaling[0]], scaling[1]
        if not (np.isfinite(factor) & (factor != 0)).all():
            return None
        level = pair.level.times(float(factor.min()), float(factor.max()))
        exact = pair.exact and level.low == level.high
        return self._same_bits(node, pairs, replace(pair, level=level, exact=exact))

    def _convert(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        pair = pairs[0]
        if not (pair and node.dtype.is_fixedpoint and node.secret):
            return None
        if node.op == "identity":
            pair = replace(pair, keep=self._b.op("identity", pair.keep))
        return self._same_bits(node, pairs, pair)

    def _same_bits(self, node: Node, pairs: list[_Pair | None], pair: _Pair) -> _Pair | None:
        if not pair.level.sign or pair.level.size < threshold(_fixed(node)):
            return None
        values = self._parts(node, pairs)[0]
        return replace(pair, value=self._b.op(node.op, *values, **node.attrs))

    def _move(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        # Parts take the place of the masked arguments, so that only their shapes are read.
        args = [self._whole(p, x)[0] if p else x for x, p in zip(node.args, pairs, strict=True)]
        keep = self._parts(build.remake(node, args), pairs)[1]
        return _joined(self._b.op(node.op, *args, **node.attrs), keep, pairs)

    def _softmax(self, node: Node, pairs: list[_Pair | None]) -> _Pair | Node | None:
        pair, b, axis = pairs[0], self._b, node.attrs["axis"]
        if not pair or pair.level.sign > 0:
            return None
        (value, keep), shape = self._whole(pair, node.args[0]), node.shape
        if shape is not None:
            padding = (1,) * (len(shape) - len(pair.keep.dims))
            lengths = b.constant(padding + pair.keep.dims, dtypes.int64)
            keep = b.op("reshape", pair.keep, lengths)
        if len(node.args) == 2:
            keep = b.op("and", keep, node.args[1])
        elif pair.level.size < np.inf:
            # Floats give equal weights to a row that holds nothing but one finite constant.
            some = b.op("any", keep, axis=axis, keepdims=True)
            value = b.op("where", some, value, 0)
            keep = b.op("or", keep, b.op("not", some))
        result = b.op(node.op, value, keep, axis=axis)
        if node.op == "softmax":
            return result
        # The logarithms of the masked entries stay masks, unless they are used as numbers.
        exact = pair.exact and not pair.strict and pair.level.size == np.inf
        self._pairs[result] = replace(pair, value=result, keep=keep, strict=False, exact=exact)
        return result

    def _extreme(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        pair, b = pairs[0], self._b
        if not pair or pair.level.sign != _IGNORES[node.op]:
            return None
        filled = self._whole(replace(pair, value=self._filled(pair)), node.args[0])[0]
        return b.op(node.op, filled, **node.attrs)

    def _either(self, node: Node, pairs: list[_Pair | None]) -> _Pair | Node | None:
        b, (values, keep) = self._b, self._parts(node, pairs)
        if any(pair.level.sign != _IGNORES[node.op] for pair in pairs if pair):
            return _joined(b.op(node.op, *values), keep, pairs)
        filled = [self._filled(p) if p else x for x, p in zip(values, pairs, strict=True)]
        return self._shaped(b.op(node.op, *filled), node)

    def _function(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        """A function that levels off on the side of the mask."""
        pair, b = pairs[0], self._b
        if not pair or (end := limit(node.op, pair.level.sign)) is None:
            return None
        usual = b.op(node.op, pair.value, **node.attrs)
        return self._shaped(b.op("where", pair.keep, usual, end), node)

    def _compare(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        side = int(node.args[0] not in self._pairs and (not pairs[0] or bool(pairs[1])))
        pair, other, b, clear = pairs[side], node.args[1 - side], self._b, OPS[node.op].clear
        assert pair and clear
        dtype = _fixed(other)
        if other.value is None and (rival := pairs[1 - side]):
            return self._compare_two(node, *_placed(pair, rival, side))
        # The constant may have had a value of the type added to it.
        ends = [end + shift for end in pair.level for shift in (-dtype.limit, dtype.limit)]
        rivals = [-dtype.limit, dtype.limit] if other.value is None else [other.value]
        outcomes = [clear(*_placed(np.float64(end), x, side)) for end in ends for x in rivals]
        if any((outcome != outcomes[0]).any() for outcome in outcomes):
            return None
        if node.op in EQUALITIES and other.value is not None:
            between = (min(ends) < other.value) & (other.value < max(ends))
            if between.any():
                return None
        usual = b.op(node.op, *_placed(pair.value, other, side))
        usual = usual if usual.public else self._beyond_the_type(usual) or usual
        chosen = b.op("where", pair.keep, usual, b.constant(outcomes[0], node.dtype))
        return self._shaped(chosen, node)

    def _compare_two(self, node: Node, x: _Pair, y: _Pair) -> Node | None:
        """Where either is masked, the constants decide, and any number of the type acts as 0."""
        b, clear = self._b, OPS[node.op].clear
        if not (clear and x.exact and y.exact):
            return None
        usual = b.op(node.op, x.value, y.value)
        x_counts = b.op("where", y.keep, usual, clear(0, y.level.low))
        x_masked = b.op("where", y.keep, clear(x.level.low, 0), clear(x.level.low, y.level.low))
        return self._shaped(b.op("where", x.keep, x_counts, x_masked), node)

    def _shaped(self, x: Node, node: Node) -> Node:
        return x if node.shape is None else self._b.spread(x, node)


def _placed(first: Any, second: Any, side: int) -> list[Any]:
    """The two operands, with `first` at the position `side`."""
    return [second, first] if side else [first, second]


def _joined(value: Node, keep: Node, pairs: list[_Pair | None]) -> _Pair | None:
    found = [pair for pair in pairs if pair]
    level = reduce(Level.__or__, (pair.level for pair in found))
    strict = any(pair.strict for pair in found)
    exact = level.low == level.high and all(pair.exact for pair in found)
    return _Pair(value, keep, level, found[0].origin, strict, exact) if level.sign else None


def _refuse_strict(node: Node, pairs: list[_Pair | None]) -> None:
    for pair in pairs:
        if pair and pair.strict:
            dtype, huge = _fixed(pair.value), max(pair.level, key=abs)
            source = "" if pair.origin == node.origin else f" from {pair.origin}"
            use = "is sent or revealed" if node.op == "identity" else f"reaches `{node.op}`"
            raise MaskError(
                f"{node.origin}: The constant {huge:g}{source} does not fit {dtype!r}, and it "
                f"{use}. It can only mask a softmax, a max or min, an exp or a comparison, or be "
                "cast to a float on a host. "
                + (remedy(abs(huge), dtype) if abs(huge) < _ENDLESS else "Use a value that fits.")
            )


def _refuse_infinite_factor(node: Node) -> None:
    factors = {"mul": node.args, "matmul": node.args, "div": node.args[:1]}.get(node.op, ())
    if any(x.value is not None and np.isinf(x.value).any() for x in factors):
        raise MaskError(
            f"{node.origin}: A constant in `{node.op}` is infinite, which {node.dtype!r} cannot "
            "hold. Use a value that fits, or mask entries with `where`."
        )


_HANDLERS: dict[str, Callable[[_Masks, Node, list[_Pair | None]], _Pair | Node | None]] = {
    "where": _Masks._where,
    "move": _Masks._move,
    **dict.fromkeys(ADDITIVE, _Masks._sum),
    **dict.fromkeys(SCALINGS, _Masks._scale),
    **dict.fromkeys(("identity", "cast"), _Masks._convert),
    **dict.fromkeys(NORMALIZERS, _Masks._softmax),
    **dict.fromkeys(_IGNORES.keys() - EXTREMES, _Masks._extreme),
    **dict.fromkeys(EXTREMES, _Masks._either),
    **dict.fromkeys(COMPARISONS, _Masks._compare),
}
