"""The design matrix on shares, and the orthonormal columns that a fit works in."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import triskel as tk
from triskel.language.expression import Expression
from triskel.stats._formulas import Coded, Factor, multiplicands
from triskel.stats._numerics import TINY, Scaled, normalised, whiten
from triskel.stats._syntax import POOLED, Expr
from triskel.stats._variables import Variables, enough
from triskel.tables.ops import WIDE

#: A column that varies by less than this share of its size is constant, but for its rounding.
_CONSTANT = 2.0**-26


class Rare(NamedTuple):
    """The cells of a design that have too few people.

    Whether a cell that the analyst made is empty, or only small, would answer any question about
    one person. So the two must look alike, and the last two fields count both.

    Attributes:
        rows: The rows in them.
        made: For each coefficient, whether its term is made up and has such a cell.
        reference: Whether the reference level of a made-up factor is one.
    """

    rows: Expression
    made: Expression | None
    reference: Expression | None


class Design:
    """A formula's columns in the rows that are `used`, and 0 in the others.

    Args:
        indicators: For each categorical factor, (levels, rows) booleans.
        known: For each factor, the rows in which it has a value.
    """

    def __init__(
        self,
        variables: Variables,
        coded: Sequence[Coded],
        indicators: dict[Factor, Expression],
        known: dict[Factor, Expression],
        used: Expression,
    ) -> None:
        self._variables, self._coded, self._used = variables, coded, used
        self._indicators, self._known = indicators, known
        numbers = [x for each in coded for x in each.factors if not x.levels]
        parts = list(dict.fromkeys(part for x in numbers for part in multiplicands(x.expr)))
        self._parts: dict[Expr, Scaled] = {}
        if parts:
            found = variables.scaled([x.args[0] if x.op in POOLED else x for x in parts])
            for i, part in enumerate(parts):
                own = Scaled(found.x[i], found.log[i])
                self._parts[part] = self._pooled(part, own) if part.op in POOLED else own

    def _pooled(self, part: Expr, own: Scaled) -> Scaled:
        rows = self._used & self._variables.present(part.columns)
        count = tk.cast(rows, WIDE).sum() + TINY
        unit = normalised(tk.where(rows, own.x - tk.where(rows, own.x, 0).sum() / count, 0))
        if part.op == "center":
            return Scaled(unit.x, own.log + unit.log)
        return Scaled(unit.x, (tk.log(count) - tk.log(unit.x @ unit.x + TINY)) / 2)

    def _rows(self, factors: Sequence[Factor]) -> Expression:
        return functools.reduce(operator.and_, (self._known[x] for x in factors), self._used)

    def occupied(self, factor: Factor) -> Expression:
        """Whether each level has a row."""
        return tk.cast(self._indicators[factor] & self._rows([factor]), tk.int32).sum(1) > 0

    def _contrasts(self, factor: Factor) -> Expression:
        """The indicators, with none for the level that stands in for an empty reference."""
        if factor.expr.is_condition:
            return self._indicators[factor]
        order = np.array(factor.preference)
        counts = tk.cast(self.occupied(factor), tk.int32).take(order, 0)
        later = (counts.cumsum() - counts > 0).take(order.argsort(), 0)
        return self._indicators[factor] & later[:, None]

    def matrix(self, *, fill: bool) -> Scaled:
        """(columns, rows). With `fill`, a blank is its column's mean."""
        columns, logs = [], []
        for factors, choices, names, contrasted in self._coded:
            rows = self._rows(factors) if fill else self._used
            cells = [
                (self._contrasts(x) if x in contrasted else self._indicators[x]).take(
                    np.array(levels), 0
                )
                for x, levels in zip(factors, zip(*choices, strict=True), strict=True)
                if x.levels
            ]
            bits = functools.reduce(operator.and_, cells, rows[None])
            parts = [self._parts[y] for x in factors if not x.levels for y in multiplicands(x.expr)]
            if parts:
                x = tk.where(bits, functools.reduce(operator.mul, (part.x for part in parts)), 0)
            else:
                x = tk.cast(bits, WIDE)
            if fill:
                mean = x.sum(1, keepdims=True) / (tk.cast(rows, WIDE).sum() + TINY)
                x = tk.where(self._used & ~rows, mean, x)
            columns.append(x)
            logs.append(sum((part.log for part in parts), tk.zeros(len(names), WIDE)))
        return Scaled(tk.concatenate(columns), tk.concatenate(logs))

    def is_made(self, factor: Factor) -> bool:
        """Whether the analyst chooses its cells, and could make them as narrow as one person."""
        if factor.levels and factor.expr.op == "column":
            declared = self._variables.field(factor.expr.value).levels
            if not set(factor.levels) <= set(declared):
                return True
        elif factor.levels:
            return True
        return self._variables.is_made(factor.expr)

    def rare(self, terms: Sequence[Sequence[Factor]], fewest: int) -> Rare:
        """Find every cell of a term that has under `fewest` people.

        A cell is a choice of one level of each factor, the reference too. For a number, the rows
        in which it is not 0 count as a level, as do its branches, and each value of a column that
        has two.
        """
        cells, terms = [], list(filter(None, terms))
        for term in terms:
            found = self._rows(term)[None]
            for factor in term:
                own = self._indicators[factor] if factor.levels else self._cells(factor.expr)
                found = (found[:, None] & own).reshape(-1, found.shape[1])
            cells.append(found)
        if not cells:
            return Rare(tk.zeros_like(self._used), None, None)
        every = tk.concatenate(cells)
        small = ~enough(self._variables.people(every), fewest)
        rows = (every & small[:, None]).any(0)
        made = [any(map(self.is_made, term)) for term in terms]
        if not any(made):
            return Rare(rows, None, None)
        of_term = [
            [is_made and set(each.factors) <= set(term) for each in self._coded for _ in each.names]
            for term, is_made in zip(terms, made, strict=True)
        ]
        of_cell = np.repeat(np.array(of_term, np.int32), list(map(len, cells)), 0)
        references = [
            self._indicators[x][x.reference] & self._rows([x])
            for x in dict.fromkeys(x for each in self._coded for x in each.factors)
            if x.levels and self.is_made(x) and any(x in each.contrasted for each in self._coded)
        ]
        lost = None
        if references:
            lost = ~enough(self._variables.people(tk.stack(references)), fewest).all()
        return Rare(rows, tk.cast(small, tk.int32) @ of_cell > 0, lost)

    def _cells(self, expr: Expr) -> Expression:
        branches = [x[None] for x in self._variables.branches(expr)]
        return tk.concatenate([self._values(expr), *branches])

    def _values(self, expr: Expr) -> Expression:
        levels = self._variables.field(expr.value).levels if expr.op == "column" else ()
        if 1 <= len(levels) <= 2:
            first = self._variables.at_levels(expr, levels[:1])
            return tk.concatenate([first, ~first])
        plain = [x for x in multiplicands(expr) if x.op not in POOLED]
        bits = [self._variables.test(x, "!=", 0) for x in dict.fromkeys(plain)]
        return functools.reduce(operator.and_, bits, self._used)[None]


class Basis(NamedTuple):
    """Columns z that are orthonormal under the weights, and span what the design does.

    Attributes:
        kept: Whether each column of the design adds to those before it.
        back: From coefficients c of z, the design's are `back.x @ c * exp(back.log)`.
        standard: The same for the design's columns over their deviations, with 0 for an intercept.
    """

    z: Expression
    kept: Expression
    back: Scaled
    standard: Expression


def orthonormal(
    design: Scaled,
    used: Expression,
    weights: Expression | None,
    mean: Callable[[Expression], Expression] | None,
    *,
    intercept: bool,
) -> Basis:
    """Centre the columns, scale them, and take from each what the earlier ones explain.

    Args:
        mean: Gives what to take off each column, if the model allows that.
        intercept: Whether the first column is one, which stays as it is.
    """
    x, (columns, rows) = design.x, design.x.shape
    slopes = np.arange(columns) >= intercept
    if mean is not None:
        means = mean(x) * slopes[:, None].astype(float)
        x = tk.where(used, x - means, 0)
    size = abs(x).mean(1)
    varies = size > _CONSTANT
    # The squares in a column then sum to between 1 and `rows`.
    size = tk.where(varies, size, 1) * math.sqrt(rows)
    x = tk.where(varies[:, None], x, 0) / size[:, None]
    w, kept = whiten((x if weights is None else x * weights) @ x.T)

    back = w.T
    if intercept and mean is not None:
        back = tk.concatenate([(back[0] - (means[:, 0] * size[0] / size) @ back)[None], back[1:]])
    unit = normalised(back)
    count = tk.cast(used, WIDE).sum() + TINY
    centred = (x * x).sum(1) - x.sum(1) * (x.sum(1) / count)
    deviations = tk.sqrt(tk.relu(centred)) * tk.rsqrt(count) * slopes.astype(float)
    logs = unit.log - tk.log(size) - design.log
    return Basis(w @ x, kept, Scaled(unit.x, logs), w.T * deviations[:, None])
