"""Matrix products that read saved shares where they lie, in the worker's memory.

A product of secrets does not multiply a player's two shares as they are, but a sum of multiples of
them, such as 2a + c. Copying a model's weights and forming that sum takes several times as long as
multiplying one vector by them. So the sum is asked for by its multiples, and stays between runs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from triskel.compiler import plaintext
from triskel.graph.node import Node
from triskel.plan.ops import Call, View
from triskel.plan.steps import Step

#: Smaller operands are copied, which takes less than looking where they lie.
_LEAST = 1 << 12
_MOST_MULTIPLE = 1 << 15
_MOST_STEPS = 32


class _Sum(NamedTuple):
    """Some elements of p * (first share) + q * (second share), of what one `load` gives."""

    load: Node
    form: tuple[int, int]
    view: View


def in_place(x: Step) -> Step:
    """The same operand of a matrix product, which reads saved shares directly if it can."""
    found = _as_sum(x, _MOST_STEPS) if x.size >= _LEAST else None
    if not found or max(map(abs, found.form)) > _MOST_MULTIPLE:
        return x
    script, call = x.script, Call(plaintext.fetch_share, found.load, found.form)
    array = script.compute(x.host, call, [script.environment(x.host)])
    return script.step("strided", x.host, x.ring, x.shape, (array,), found.view)


def _as_sum(x: Step, steps: int) -> _Sum | None:
    if isinstance(call := x.detail, Call):
        if call.func is not plaintext.fetch_share or call.args[0].op != "load":
            return None
        return _Sum(call.args[0], call.args[1], View.of(x.shape, np.asarray))
    if not steps or len(x.args) != {"add": 2, "sub": 2}.get(x.op, 1):
        return None
    if x.op not in ("alias", "strided", "add", "sub", "shl_by", "mul_by"):
        return None
    if not (first := _as_sum(x.args[0], steps - 1)):
        return None
    (p, q), view = first.form, first.view
    if x.op in ("alias", "strided"):
        part = x.detail if isinstance(x.detail, View) else _run(x)
        return first._replace(view=seen) if (seen := _through(part, view)) else None
    if x.op in ("add", "sub"):
        second, sign = _as_sum(x.args[1], steps - 1), 1 if x.op == "add" else -1
        if not second or (second.load, second.view) != (first.load, view):
            return None
        return first._replace(form=(p + sign * second.form[0], q + sign * second.form[1]))
    times, half = x.detail_as(int), 1 << x.ring.bits - 1
    times = 1 << times if x.op == "shl_by" else (times + half) % (2 * half) - half
    return first._replace(form=(p * times, q * times))


def _run(alias: Step) -> View:
    return View.of(alias.shape, np.asarray)._replace(offset=alias.detail_as(int))


def _through(part: View, base: View) -> View | None:
    """Where a view's elements lie in the saved array, if it is a view of the view `base`."""
    if base.contiguous:
        return part._replace(offset=base.offset + part.offset)
    # Of a transposed array, only axes of length 1 can come and go.
    axes = [(n, stride) for n, stride in zip(base.shape, base.strides, strict=True) if n != 1]
    if not part.contiguous or [n for n in part.shape if n != 1] != [n for n, _ in axes]:
        return None
    strides = iter(stride for _, stride in axes)
    moved = tuple(0 if n == 1 else next(strides) for n in part.shape)
    return View(part.shape, moved, base.offset, False)
