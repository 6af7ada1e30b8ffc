"""Working out sums and squares in a type that holds them, where a later op brings them back.

`needs.py` picks the values. Those that are connected form a region, which gets one type from its
bounds and its resolution. Operands are cast on their way in, and results on their way out.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any

from triskel.compiler.ranges import MOST_FRAC, largest
from triskel.dtypes import RINGS, DType, Fixed, smallest_ring
from triskel.graph import build, dataflow
from triskel.graph.bounds import Analysis
from triskel.graph.builder import Builder
from triskel.graph.intervals import MEAN, SPREAD, Bounds, terms
from triskel.graph.node import MAX_ELEMENTS, Graph, LoopParts, Node
from triskel.graph.ops import OPS, PRODUCTS, operands
from triskel.graph.patterns import as_scaling, constant_factor, unshaped
from triskel.rewrite.idioms import shifted
from triskel.rewrite.needs import (
    Need,
    Strain,
    is_inverse,
    is_matrix,
    is_moment,
    is_real,
    is_square,
    is_term,
    needs_of,
    passed,
    strains,
)

#: The bits of the widest ring that a type may use: whole + 2 * frac. Two are left for its guards.
_WIDEST = RINGS[-1] - 5
#: A product that wraps round its ring escapes its guard with probability 2^-(spare bits).
_SPARE = 8


class _Exact(Analysis):
    """Bounds in which the chosen nodes are neither rounded nor held to their own type."""

    def __init__(self, graph: Graph, chosen: Container[Node]) -> None:
        self._chosen = chosen
        super().__init__(graph)

    def _computed(self, node: Node, given: list[Bounds]) -> Bounds:
        if node in self._chosen and is_moment(node):
            return given[0]
        if node in self._chosen and (scaling := as_scaling(node)):
            x, factor = (self[each] for each in scaling)
            # A factor of which nothing is known, such as a schedule's, is taken to be at most 1.
            if (factor if node.op == "mul" else factor.inverse()).size == math.inf:
                return Bounds(-x.size, x.size)
        return super()._computed(node, given)

    def _with_errors(self, node: Node, exact: Bounds, scaled: bool) -> Bounds:
        return exact if node in self._chosen else super()._with_errors(node, exact, scaled)

    def _held(self, node: Node, result: Bounds) -> Bounds:
        if node in self._chosen:
            return result
        held = super()._held(node, result)
        if node.secret and isinstance(node.dtype, Fixed):
            return held.within(-largest(node.dtype), largest(node.dtype))
        return held


def _regions(graph: Graph, chosen: Mapping[Node, Strain], needs: Mapping[Node, Need]) -> Any:
    """The connected sets of chosen nodes. Extra fraction bits stop where they have no more use."""
    leaders = {node: node for node in chosen}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    for node in chosen:
        for source in dataflow.inputs(graph, node):
            if source not in chosen or source.dtype != node.dtype:
                continue
            finer = needs[source].fine or chosen[source] == Strain.ROOT
            if needs[node].fine or chosen[node] == Strain.ROOT or not finer:
                leaders[leader(source)] = leader(node)
    regions = defaultdict(list)
    for node in chosen:
        regions[leader(node)].append(node)
    return list(regions.values())


def _bits(size: float) -> float:
    """The fewest integer bits of a type that holds this size."""
    return math.frexp(size)[1] if size < 2.0 ** RINGS[-1] else math.inf


def _is_product(node: Node) -> bool:
    return node.op in (*PRODUCTS, "var") and not as_scaling(node)


def _spare(dtype: DType) -> int:
    """The bits of its ring that a product of two secrets leaves unused."""
    assert isinstance(dtype, Fixed)
    return dtype.ring - (dtype.whole + 2 * dtype.frac + 3)


def _fitted(base: Fixed, whole: float, frac: float, spare: int | None = None) -> Fixed:
    """A type with these bits, as far as a ring has room, and with no fewer than `base` has.

    Args:
        spare: The bits that products must leave unused. With None, the ring need hold only sums.
    """
    whole = int(max(base.whole, min(whole, _WIDEST - 2 * base.frac)))
    frac = int(max(base.frac, min(frac, (_WIDEST - whole) // 2, MOST_FRAC)))
    if (whole, frac) == (base.whole, base.frac):
        return base
    bits = whole + frac + 3 + (0 if spare is None else frac + spare)
    return Fixed(max(base.ring, smallest_ring(bits) or RINGS[-1]), whole, frac, base.rounding)


def _divisor(node: Node) -> float:
    """An average of so many squares is that much finer than they are."""
    averages = OPS[node.op].bounds in (MEAN, SPREAD) and node.args[0].shape is not None
    return max(terms(node), 1) if averages else 1


class _Widening:
    def __init__(self, graph: Graph, b: Builder) -> None:
        self._graph, self._b = graph, b
        self._needs = needs_of(graph)
        self._strains = strains(graph, self._needs)
        self._new: dict[Node, Node] = {}
        #: The wide nodes, with their types; and those of them whose region has a product.
        self._types: dict[Node, Fixed] = {}
        self._with_products: set[Node] = set()
        if self._strains:
            self._bounds = _Exact(graph, self._strains)
            for region in _regions(graph, self._strains, self._needs):
                if (dtype := self._type(region)) != region[0].dtype:
                    self._types |= dict.fromkeys(region, dtype)
                    b.changed = True

    def _limit(self, node: Node) -> float:
        """The size beyond which no user can bring the node back."""
        bits = max(self._needs[node].bits, node.dtype.integral_precision or 0)
        return math.nextafter(2.0**bits, 0) if bits < RINGS[-1] else math.inf

    def _type(self, region: list[Node]) -> Fixed:
        base, bounds = region[0].dtype, self._bounds
        assert isinstance(base, Fixed)
        squares = any(self._strains[x] == Strain.SQUARE for x in region)
        sums = [x for x in region if self._strains[x] != Strain.ROOT]
        sizes = [min(bounds[x].size, self._limit(x)) for x in sums]
        whole = max((_bits(size) for size in sizes if size > base.limit), default=base.whole)
        frac = self._fraction(region, base) if squares else base.frac
        if whole == math.inf:
            # Nothing bounds it, as in some loops. Allow for a square, and then for the longest
            # sum, as far as that leaves a square all its fraction bits.
            least = max([base.whole * (1 + squares), *filter(math.isfinite, map(_bits, sizes))])
            long = not squares or any(arg.shape is None for x in region for arg in x.args)
            room = _WIDEST - 2 * min(frac, 2 * base.frac)
            whole = max(least, min(least + long * _bits(MAX_ELEMENTS - 1), room))
        if any(is_inverse(x) for x in region):
            # An inverse keeps as many digits as the factor that it will meet has.
            frac = max(frac, base.frac + (base.whole if squares else whole - base.whole))
            whole = max(whole, min(frac, MOST_FRAC) // 2 + 1)
        if whole + 2 * frac + 3 + _SPARE > RINGS[1] and frac > base.frac:
            # In the widest ring, more bits cost little. A result that does not fit then overflows
            # the user's own type, and not this one.
            most = max((_bits(bounds[x].size) for x in sums), default=0)
            whole = max(whole, min(most, _WIDEST - _SPARE - 2 * frac))
            if frac == 2 * base.frac:
                finer = frac + _bits(max(map(_divisor, region)) - 1)
                frac = max(frac, min(finer, (_WIDEST - _SPARE - whole) // 2))
        if any(_is_product(arg) for x in region for arg in (x, *x.args)):
            self._with_products.update(region)
        if frac == base.frac and not any(map(_is_product, region)):
            return _fitted(base, whole, frac)
        spare = _spare(base)
        matrices = [x for x in region if is_matrix(x) or self._sums_rows(x)]
        if frac > base.frac or not matrices:
            return _fitted(base, whole, frac, min(spare, _SPARE))
        # A wider ring makes a matrix product several times dearer. So it keeps its ring if that
        # holds a sum of terms which each fit the type, and always keeps the 32-bit ring.
        growth = _bits(max(map(terms, matrices)) - 1)
        if whole > base.whole + spare and (growth <= spare or base.ring == RINGS[0]):
            whole = base.whole + min(growth, spare)
        return _fitted(base, whole, frac, 0)

    def _sums_rows(self, node: Node) -> bool:
        """Whether it is a matrix product that is spelled as many sums of products."""
        many = node.op in ("sum", "mean") and math.prod(node.shape or ()) > 1
        return many and is_term(self._graph, node.args[0]) and not is_square(node.args[0])

    def _fraction(self, region: list[Node], base: Fixed) -> float:
        """The fraction bits of a region with squares: all that they have, unless fewer will do."""
        fine = [x for x in region if self._needs[x].fine]
        if not fine:
            return base.frac
        squares = (x for x in fine if self._strains[x] != Strain.ROOT)
        finest = min((self._bounds[x].resolution for x in squares), default=0.0)
        magnified = [
            self._bounds[x].least
            for x in fine
            for user in self._graph.users[x]
            if user.op in ("sqrt", "div", "cast") or is_inverse(user) or user not in self._strains
            if not as_scaling(user)
        ]
        # A value that stays away from 0, as x + 1e-5 does, needs only its leading bits.
        finest = max(finest, min([*magnified, 1.0]) * 2.0**-base.frac * bool(magnified))
        return 1 - _bits(finest) if finest else math.inf

    def rebuilt(self) -> Graph:
        for node in self._graph.nodes:
            self._new[node] = self._rebuilt(node)
        return Graph(self._new[root] for root in self._graph.roots)

    def _rebuilt(self, node: Node) -> Node:
        b, types = self._b, self._types
        if node.op == "loop":
            parts = LoopParts.of(node.args, node.attrs["carries"])
            carries = [self._new[x] for x in parts.carries]
            ends = [self._as(x, y.dtype) for x, y in zip(parts.following, carries, strict=True)]
            rows = [self._as(x, x.dtype) for x in parts.stacked]
            return build.remake(node, [self._new[parts.counter], *carries, *ends, *rows])
        if node in types and node.op == "cast":
            return b.at(node).cast(self._new[node.args[0]], types[node])
        wide = self._working_type(node)
        if wide and node not in types and (scaled := self._scaled_down(node, wide)):
            return scaled
        data = operands(node) if wide else ()
        args = [self._as(x, wide if wide and x in data else x.dtype) for x in node.args]
        new = build.remake(node, args)
        new = new if new.public else b.add_node(new)
        return b.at(node).cast(new, types.get(node, node.dtype))

    def _working_type(self, node: Node) -> Fixed | None:
        """The type in which a node takes its operands, if it is not their own."""
        found = [self._types[node]] if node in self._types else []
        if node.op != "carry" and any(x in self._types for x in node.args):
            asked = passed(node, self._needs.get(node, Need()), node.args)
            pairs = zip(node.args, asked, strict=True)
            found += [self._types[x] for x, need in pairs if need and x in self._types]
        if len(set(found)) < 2:
            return found[0] if found else None
        finest = max(found, key=lambda dtype: (dtype.frac, dtype.ring))
        return _fitted(finest, max(dtype.whole for dtype in found), finest.frac)

    def _as(self, node: Node, dtype: DType, depth: int = 3) -> Node:
        """The node's value in a type. If that is wider, its last ops may be done again in it."""
        b, new = self._b, self._new[node]
        if new.dtype == dtype:
            return new
        finer = (dtype.fractional_precision or 0) > (new.dtype.fractional_precision or 0)
        again = is_real(node) and depth and dtype != node.dtype
        # A deviation may be twice as large as the data, and far smaller than it too.
        if again and (finer or node not in self._types) and (x := shifted(node, "mean")):
            wide, mean = self._as(x, dtype, 0), unshaped(node.args[1])
            centre = b.at(node).op("mean", wide, axis=mean.attrs["axis"], keepdims=True)
            return b.op("sub", wide, centre)
        # A sum of products is still rounded once, and a small factor loses no bits.
        if not (again and node.op == "mul" and len(self._graph.users[node]) == 1):
            return b.at(node).cast(new, dtype)
        roomy = dtype.ring == new.dtype.ring and _spare(dtype) >= min(_spare(node.dtype), _SPARE)
        gains = roomy or (finer and as_scaling(node))
        if gains and not self._working_type(node):
            args = [self._as(x, dtype, depth - 1) for x in node.args]
            return b.at(node).op("mul", *args)
        return b.at(node).cast(new, dtype)

    def _scaled_down(self, node: Node, wide: Fixed) -> Node | None:
        """A wide sum of products times a constant, at no more cost than in the narrow type.

        The constant is m * 2^-k, with m from 1 to 2. The shift by k joins the truncation that the
        products need anyway, and then the value fits its own type.
        """
        x, factor = node, 1.0
        while (scaling := constant_factor(x)) and scaling[1].shape == () and x.dtype == node.dtype:
            x, factor = scaling[0], factor * float(scaling[1])
            if x not in self._types or len(self._graph.users[x]) > 1:
                break
        mantissa, exponent = math.frexp(factor)
        roomy = 2 * wide.width <= wide.ring or wide.frac != node.dtype.fractional_precision
        if x not in self._with_products or roomy or wide.exact or not 0 < abs(factor) < 1:
            return None
        source, b = self._as(x, wide), self._b.at(node)
        shifted_down = b.cast(b.op("mul", source, 2.0 ** (exponent - 1)), node.dtype)
        return b.op("mul", shifted_down, 2 * mantissa)


def widened(graph: Graph, b: Builder) -> Graph:
    """The graph with its sums and squares in types that hold them, made anew by this builder."""
    return _Widening(graph, b).rebuilt()
