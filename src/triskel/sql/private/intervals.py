"""The interval of an expression of noisy figures, by interval arithmetic on theirs."""

from __future__ import annotations

from collections.abc import Mapping

from triskel.relational.expressions import NULL, Expr
from triskel.sql.folding import any_of, apply, when, whole

Ends = tuple[Expr, Expr]

#: The functions that never fall as an argument rises.
_RISING = {"+", "coalesce", "least", "greatest", "rounded", "number", "days", "date"}
_RISING |= {"sqrt", "cbrt", "exp", "ln", "log10", "log2"}


def ends(expr: Expr, known: Mapping[Expr, Ends]) -> Ends | None:
    """Its low and its high end, given those of some columns; or None if no rule gives them."""
    if not expr.args:
        return known.get(expr) if expr.columns else (expr, expr)
    if all(known.get(x) == (x, x) for x in expr.columns):
        return expr, expr
    if expr.op == "case":
        # A cast and `nullif` only pass a value on, or make it NULL.
        values = [x for x in (*expr.args[1::2], expr.args[-1]) if x != NULL]
        found = ends(values[0], known) if len(values) == 1 else None
        return found if found and found[0] != found[1] else None
    args = [found for arg in expr.args if (found := ends(arg, known))]
    if len(args) < len(expr.args):
        return None
    if expr.op == "within":
        return args[0]
    if expr.op in _RISING:
        return apply(expr.op, *(x[0] for x in args)), apply(expr.op, *(x[1] for x in args))
    if expr.op == "-":
        return apply("-", args[0][0], args[1][1]), apply("-", args[0][1], args[1][0])
    return _by_corners(expr.op, *args) if expr.op in ("*", "/", "//") else None


def _by_corners(op: str, x: Ends, y: Ends) -> Ends:
    """A quotient has no ends where its divisor could be 0."""
    corners = list(dict.fromkeys(apply(op, a, b) for a in x for b in y))
    low, high = apply("least", *corners), apply("greatest", *corners)
    if op == "*":
        return low, high
    clear = any_of([apply("<", whole(0), y[0]), apply("<", y[1], whole(0))])
    return when(clear, low), when(clear, high)
