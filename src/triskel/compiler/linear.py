"""Sums and products on shares. A whole sum of products goes through one truncation."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from triskel.compiler.deferring import may_gain
from triskel.compiler.in_place import in_place
from triskel.compiler.operands import Operands, compact
from triskel.dtypes import Fixed
from triskel.fixedmath import arrays, scaling
from triskel.fixedmath.formats import Untruncated, times
from triskel.graph.node import Node
from triskel.plan.ops import Call
from triskel.plan.steps import Step
from triskel.protocols.multiply import Bilinear, product
from triskel.protocols.rotation import rotated
from triskel.protocols.shares import Share, reshare


def mapped(x: Untruncated, function: Callable[[Any], Any]) -> Untruncated:
    return replace(x, additive=function(x.additive), share=x.share and function(x.share))


def sum_of_two(values: Operands, node: Node, sign: int) -> Share | Untruncated:
    waiting = [values.is_untruncated(arg) for arg in node.args]
    # A replicated term joins the sum only if that may save a truncation further on.
    if all(waiting) or (any(waiting) and may_gain(values.graph, node)):
        x, y = (values.untruncated(arg, node.placement) for arg in node.args)
        if total := scaling.add(x, mapped(y, lambda z: z * sign), *values.goal(node)):
            return total
    first, second = values.shares(node)
    return first + second if sign > 0 else first - second


def unary(values: Operands, node: Node, function: Callable[[Any], Any]) -> Share | Untruncated:
    if values.is_untruncated(node.args[0]):
        return mapped(values.untruncated(node.args[0], node.placement), function)
    return function(values.share(node.args[0], node.placement))


def sum_along(values: Operands, node: Node) -> Share | Untruncated:
    (x,), axis = node.args, node.attrs["axis"]

    def add_up(y: Any) -> Any:
        return arrays.total(y, axis).reshape(node.dims)

    if values.is_untruncated(x):
        terms = values.untruncated(x, node.placement)
        if total := scaling.summed(terms, arrays.count(axis, x.dims), *values.goal(node)):
            return mapped(total, add_up)
    return add_up(values.share(x, node.placement))


def multiply(values: Operands, node: Node, how: Bilinear = Step.__mul__, terms: int = 1) -> Any:
    x, y = node.args
    if x.public:
        return scaled(values, node, y, x, lambda a, b: how(b, a), terms)
    if y.public:
        return scaled(values, node, x, y, how, terms)
    first, second = values.shares(node)
    if not isinstance(node.dtype, Fixed):
        if how is Step.__mul__:
            return rotated(lambda *factors: [reshare(product(*factors))], first, second)[0]
        return reshare(product(first, second, how))
    out, spare = values.goal(node)
    frac = _frac(x) + _frac(y)
    return replace(times(first, second, frac - out.frac, out.whole + frac, how), spare=spare)


def _frac(node: Node) -> int:
    return node.dtype.fractional_precision or 0


def scaled(values: Operands, node: Node, x: Node, by: Node, how: Bilinear, terms: int) -> Any:
    factor = values.public(compact(by) if node.op != "matmul" and x.dims == node.dims else by)
    if node.op == "div":
        factor = factor.map(Call(_reciprocal))
    factor = values.held(factor, node)
    whole = not isinstance(node.dtype, Fixed)
    local = scaling.exact_bits(factor) <= 0 and x.dtype == node.dtype
    if whole or (local and not values.is_untruncated(x)):
        share = values.share(x, node.placement)
        return share.map(lambda y: how(y, factor.words(y.host, y.ring)))
    out, spare = values.goal(node)
    if values.is_untruncated(x):
        waiting = values.untruncated(x, node.placement)
        waiting = replace(waiting, shift=waiting.shift + _frac(x) - out.frac)
        if waiting.share or scaling.has_room(waiting, factor, out, terms, spare):
            return scaling.scale(waiting, factor, out, how, terms, spare)
    out, spare = values.goal(node, widening=True)
    replicated = values.real(x, node.placement).untruncated(out.frac)
    return scaling.scale(replicated, factor, out, how, terms, spare)


def _reciprocal(c: np.ndarray) -> np.ndarray:
    return np.where(c == 0, 0, 1 / c)


def matmul(values: Operands, node: Node) -> Share | Untruncated:
    def how(x: Step, y: Step) -> Step:
        if len(y.shape) <= 2:  # One product of all the rows.
            left = x.reshape((1, math.prod(x.shape[:-1]), x.shape[-1])) if len(x.shape) > 2 else x
            return (_stack(left, (), True) @ _stack(y, (), False)).reshape(node.dims)
        batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return (_stack(x, batch, True) @ _stack(y, batch, False)).reshape(node.dims)

    return multiply(values, node, how, max(1, node.args[0].dims[-1]))


def _stack(x: Step, batch: tuple[int, ...], row: bool) -> Step:
    """An operand as a stack of matrices; a vector is one row or one column."""
    if len(x.shape) == 1:
        x = x.reshape((1, x.size) if row else (x.size, 1))
    matrix = x.shape[-2:]
    x = x.broadcast(batch + matrix) if batch else x
    return in_place(x.reshape((math.prod(batch), *matrix)))
