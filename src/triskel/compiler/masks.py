"""Infinite and huge constants, rewritten so that no fixed-point value has to hold them.

`where(m, x, -inf)`, `x + mask` and `(1 - m) * -3e38` become a pair: a finite value, and bits that
say which of its entries count. The pair follows the data until an op that can use it. Entries that
do not count may hold anything, so a pair never leaves the placement that hides it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from triskel import dtypes
from triskel.compiler.huge import Level, Levels, is_finite_part, threshold, unit
from triskel.compiler.ranges import largest, remedy
from triskel.compiler.simplify import Simplifier, as_scaling, equals
from triskel.dtypes import Fixed
from triskel.errors import RangeError, TraceError
from triskel.graph import build
from triskel.graph.node import Graph, Node, Origin
from triskel.graph.ops import COMPARISONS, OPS, operands

#: A constant that is so many times the type's limit is a mask or an error. A smaller one that is
#: not used as a mask is left to the overflow checks, since its branch may never be taken.
_FAR = 16
#: Ops whose public operands may have any size.
_UNLIMITED = ("mul", "div", "matmul", "loop", "clock")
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


def rewrite_masks(graph: Graph) -> Graph:
    """A graph in which no private or secret value holds a mask. Its constants must be folded."""
    return build.rewrite(graph, _Masks(graph).rule)


def _fixed(node: Node) -> Fixed:
    assert isinstance(node.dtype, Fixed)
    return node.dtype


class _Masks:
    """A node that has a pair is only a name for it: no op that is kept takes it, unless the pair
    is not strict."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._new = Simplifier()
        self._pairs: dict[Node, _Pair] = {}
        self._levels: dict[Fixed, Levels] = {}

    def rule(self, old: Node, args: list[Node]) -> Node:
        node = build.remake(old, args)
        if node.op == "shape" and (pair := self._pairs.get(args[0])):
            return self._new.make("shape", [self._whole(pair, args[0])[0]], node)
        if node.public or not any(x.dtype.is_fixedpoint for x in args):
            return node
        if node.op == "carry":
            node = self._running_extreme(old, node)
        elif simpler := self._beyond_the_type(node):
            return simpler
        if node.op in ("mul", "div") and not any(x in self._pairs for x in args):
            result: _Pair | Node | None = self._indicator(node)
        else:
            free = node.op in _UNLIMITED
            pairs = [None if free and x.public else self._pair(x, node) for x in node.args]
            handler = _HANDLERS.get("move" if OPS[node.op].moves else node.op)
            usable = any(pairs) and all(pair.level.sign for pair in pairs if pair)
            result = handler(self, node, pairs) if handler and usable else None
            if result is None:
                _refuse_strict(node, pairs)
        if result is None:
            _refuse_infinite_factor(node)
            return node
        if not isinstance(result, _Pair):
            return result
        if equals(result.keep, True):
            return self._whole(result, node)[0]
        self._pairs[node] = result
        return node

    def _pair(self, x: Node, user: Node) -> _Pair | None:
        """The pair that `x` stands for. A public value is split here, where it meets a secret."""
        if not (x.public and isinstance(x.dtype, Fixed)):
            return self._pairs.get(x)
        if x.dtype not in self._levels:
            self._levels[x.dtype] = Levels(x.dtype)
        if not (level := self._levels[x.dtype].of(x)):
            return None
        new, sign = self._new, level.sign or -1
        edge = new.constant(sign * threshold(x.dtype), x)
        keep = new.make("less", [x, edge][::sign], user)
        if x.value is not None:
            keep = new.constant(~(sign * x.value >= threshold(x.dtype)), user, dtypes.bool_)
        value = new.make("where", [keep, x, new.constant(0, x)], user)
        far = _ENDLESS if x.value is None else _FAR * threshold(x.dtype)
        return _Pair(value, keep, level, user.origin, max(map(abs, level)) >= far)

    def _indicator(self, node: Node) -> _Pair | None:
        """m * huge, as a mask where m is 1. Anywhere else it is a product like any other."""
        if not (scaling := as_scaling(node)) or is_finite_part(scaling[0]):
            return None
        (x, factor), dtype, new = scaling, _fixed(node), self._new
        if not factor.size or not np.abs(factor).min() >= threshold(dtype):
            return None
        level = Level(float(factor.min()), float(factor.max())).times(unit(x))
        keep = new.make("not_equal", [x, new.constant(unit(x), node)], node)
        rest = new.make("where", [keep, x, new.constant(0, node)], node)
        # Past this factor, everything but zero overflows anyway.
        most = 2.0**dtype.width
        value = new.make("mul", [rest, new.constant(np.clip(factor, -most, most), node)], node)
        return _Pair(value, keep, level, node.origin, level.size == np.inf)

    def _beyond_the_type(self, node: Node) -> Node | None:
        """A comparison, maximum or minimum with a constant that no value of the type reaches."""
        if node.op not in (*COMPARISONS, "maximum", "minimum"):
            return None
        side = int(node.args[0].value is None)
        known, x, new = node.args[side].value, node.args[1 - side], self._new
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
            outcome = new.constant(clear(*_placed(known, 0.0, side)), node)
        inside = new.constant(np.where(beyond, 0, known), x)
        usual = new.make(node.op, _placed(inside, x, side), node)
        if beyond.all():
            return outcome if outcome is x and not known.ndim else new.spread(outcome, usual)
        return new.make("where", [new.constant(beyond, node, dtypes.bool_), outcome, usual], node)

    def _running_extreme(self, old: Node, node: Node) -> Node:
        """A loop's best-so-far may start from an infinity: it starts from the type's end."""
        counter, first = node.args
        uses = {user.op for user in self._graph.users[old]} - {"loop", "where", "shape"}
        if not (first.public and uses and uses <= {"maximum", "minimum", *COMPARISONS}):
            return node
        if not (pair := self._pair(first, node)) or not pair.level.sign:
            return node
        return build.remake(node, [counter, self._filled(pair, node)])

    def _filled(self, pair: _Pair, like: Node) -> Node:
        """The pair as a number, with the end of the type in the place of each huge entry."""
        end = self._new.constant(pair.level.sign * largest(_fixed(pair.value)), pair.value)
        return self._new.make("where", [pair.keep, pair.value, end], like)

    def _whole(self, pair: _Pair, like: Node) -> tuple[Node, Node]:
        """The value and the bits, each with the full shape. Nothing is computed for a shape."""
        new = self._new
        if like.shape is None:
            blank = new.spread(new.constant(False, like, dtypes.bool_), pair.value)
            like = new.make("xor", [blank, new.spread(blank.args[0], pair.keep)], like)
        return new.spread(pair.value, like), new.spread(pair.keep, like)

    def _parts(self, node: Node, pairs: list[_Pair | None]) -> tuple[list[Node], list[Node]]:
        """Each argument's finite value, and its bits."""
        true = self._new.constant(True, node, dtypes.bool_)
        values = [pair.value if pair else x for x, pair in zip(node.args, pairs, strict=True)]
        return values, [pair.keep if pair else true for pair in pairs]

    def _where(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        (test, yes, no), keeps = self._parts(node, pairs)
        keep = self._new.make("where", [test, *keeps[1:]], node)
        # A branch that is huge throughout has no finite value to choose.
        for other, bits in ((no, keeps[1]), (yes, keeps[2])):
            if equals(bits, False):
                return _joined(other, keep, pairs)
        return _joined(self._new.make("where", [test, yes, no], node), keep, pairs)

    def _sum(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        values, keeps = self._parts(node, pairs)
        if node.op != "add" and pairs[-1]:
            pairs = [*pairs[:-1], replace(pairs[-1], level=pairs[-1].level.times(-1))]
        keep = self._new.make("and", keeps, node) if len(keeps) == 2 else keeps[0]
        return _joined(self._new.make(node.op, values, node), keep, pairs)

    def _scale(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        if not (scaling := as_scaling(node)) or not scaling[1].size:
            return None
        pair, factor = self._pairs[scaling[0]], scaling[1]
        if not (np.isfinite(factor) & (factor != 0)).all():
            return None
        level = pair.level.times(float(factor.min()), float(factor.max()))
        return self._same_bits(node, pairs, replace(pair, level=level))

    def _convert(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        pair = pairs[0]
        if not (pair and node.dtype.is_fixedpoint and node.secret):
            return None
        if node.op == "identity":
            pair = replace(pair, keep=self._new.make("identity", [pair.keep], node))
        return self._same_bits(node, pairs, pair)

    def _same_bits(self, node: Node, pairs: list[_Pair | None], pair: _Pair) -> _Pair | None:
        if not pair.level.sign or pair.level.size < threshold(_fixed(node)):
            return None
        values = self._parts(node, pairs)[0]
        return replace(pair, value=self._new.make(node.op, values, node, **node.attrs))

    def _move(self, node: Node, pairs: list[_Pair | None]) -> _Pair | None:
        values, keeps = self._parts(node, pairs)
        for i, (x, pair) in enumerate(zip(node.args, pairs, strict=True)):
            if pair:
                values[i], keeps[i] = self._whole(pair, x)
            else:
                keeps[i] = self._new.spread(keeps[i], x) if i < len(operands(node)) else x
        moved = [self._new.make(node.op, parts, node, **node.attrs) for parts in (values, keeps)]
        return _joined(moved[0], moved[1], pairs)

    def _softmax(self, node: Node, pairs: list[_Pair | None]) -> _Pair | Node | None:
        pair, new, axis = pairs[0], self._new, node.attrs["axis"]
        if not pair or pair.level.sign > 0:
            return None
        (value, keep), shape = self._whole(pair, node.args[0]), node.shape
        if shape is not None:
            padding = (1,) * (len(shape) - len(pair.keep.dims))
            lengths = new.constant(padding + pair.keep.dims, node, dtypes.int64)
            keep = new.make("reshape", [pair.keep, lengths], node)
        if len(node.args) == 2:
            keep = new.make("and", [keep, node.args[1]], node)
        elif pair.level.size < np.inf:
            # Floats give equal weights to a row that holds nothing but one finite constant.
            some = new.make("any", [keep], node, axis=axis, keepdims=True)
            value = new.make("where", [some, value, new.constant(0, node)], node)
            keep = new.make("or", [keep, new.make("not", [some], node)], node)
        result = new.make(node.op, [value, keep], node, axis=axis)
        if node.op == "softmax":
            return result
        # The logarithms of the masked entries stay masks, unless they are used as numbers.
        self._pairs[result] = replace(pair, value=result, keep=keep, strict=False)
        return result

    def _extreme(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        pair, new = pairs[0], self._new
        if not pair or pair.level.sign != _IGNORES[node.op]:
            return None
        filled = self._whole(replace(pair, value=self._filled(pair, node)), node.args[0])[0]
        return new.make(node.op, [filled], node, **node.attrs)

    def _either(self, node: Node, pairs: list[_Pair | None]) -> _Pair | Node | None:
        new, (values, keeps) = self._new, self._parts(node, pairs)
        if any(pair.level.sign != _IGNORES[node.op] for pair in pairs if pair):
            return _joined(new.make(node.op, values, node), new.make("and", keeps, node), pairs)
        filled = [self._filled(p, node) if p else x for x, p in zip(values, pairs, strict=True)]
        return self._shaped(new.make(node.op, filled, node), node)

    def _function(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        """A function that levels off on the side of the mask."""
        pair, new, clear = pairs[0], self._new, OPS[node.op].clear
        assert pair and clear
        with np.errstate(all="ignore"):
            end = clear(np.array(pair.level.sign * np.inf))
        if not np.isfinite(end):
            return None
        usual = new.make(node.op, [pair.value], node)
        return self._shaped(
            new.make("where", [pair.keep, usual, new.constant(end, node)], node), node
        )

    def _compare(self, node: Node, pairs: list[_Pair | None]) -> Node | None:
        side = int(node.args[0] not in self._pairs and (not pairs[0] or bool(pairs[1])))
        pair, other, new, clear = pairs[side], node.args[1 - side], self._new, OPS[node.op].clear
        assert pair and clear
        dtype = _fixed(other)
        if other.value is None and pairs[1 - side]:
            return None
        # The constant may have had a value of the type added to it.
        ends = [end + shift for end in pair.level for shift in (-dtype.limit, dtype.limit)]
        rivals = [-dtype.limit, dtype.limit] if other.value is None else [other.value]
        outcomes = [clear(*_placed(np.float64(end), x, side)) for end in ends for x in rivals]
        if any((outcome != outcomes[0]).any() for outcome in outcomes):
            return None
        if node.op in ("equal", "not_equal") and other.value is not None:
            between = (min(ends) < other.value) & (other.value < max(ends))
            if between.any():
                return None
        usual = new.make(node.op, _placed(pair.value, other, side), node)
        usual = usual if usual.public else self._beyond_the_type(usual) or usual
        chosen = new.make("where", [pair.keep, usual, new.constant(outcomes[0], node)], node)
        return self._shaped(chosen, node)

    def _shaped(self, x: Node, node: Node) -> Node:
        return x if node.shape is None else self._new.spread(x, node)


def _placed(first: Any, second: Any, side: int) -> list[Any]:
    """The two operands, with `first` at the position `side`."""
    return [second, first] if side else [first, second]


def _joined(value: Node, keep: Node, pairs: list[_Pair | None]) -> _Pair | None:
    found = [pair for pair in pairs if pair]
    level = reduce(Level.__or__, (pair.level for pair in found))
    strict = any(pair.strict for pair in found)
    return _Pair(value, keep, level, found[0].origin, strict) if level.sign else None


def _refuse_strict(node: Node, pairs: list[_Pair | None]) -> None:
    for pair in pairs:
        if pair and pair.strict:
            dtype, huge = _fixed(pair.value), max(pair.level, key=abs)
            source = "" if pair.origin == node.origin else f" from {pair.origin}"
            use = "is sent or revealed" if node.op == "identity" else f"reaches `{node.op}`"
            raise MaskError(
                f"{node.origin}: The constant {huge:g}{source} does not fit {dtype!r}, and it "
                f"{use}. It can only mask a softmax, a max or min, an exp or a comparison. "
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
    **dict.fromkeys(("add", "sub", "negative"), _Masks._sum),
    **dict.fromkeys(("mul", "div"), _Masks._scale),
    **dict.fromkeys(("identity", "cast"), _Masks._convert),
    **dict.fromkeys(("softmax", "log_softmax"), _Masks._softmax),
    **dict.fromkeys(("max", "min", "argmax", "argmin"), _Masks._extreme),
    **dict.fromkeys(("maximum", "minimum"), _Masks._either),
    **dict.fromkeys(("exp", "sigmoid", "tanh", "relu", "softplus"), _Masks._function),
    **dict.fromkeys(COMPARISONS, _Masks._compare),
}
