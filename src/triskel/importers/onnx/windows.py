"""Ops that slide a window over an image or a signal: convolution and pooling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from triskel.importers.onnx.table import Array, channels, op, take

Lengths = Sequence[int]
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


class _Axis(NamedTuple):
    """A window's path along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def padded(self, total: int, upper: bool) -> "_Axis":
        """With so much padding in all, and the odd one at the upper end or at the lower."""
        before = total // 2 if upper else total - total // 2
        return self._replace(before=before, after=total - before)


def _axes(
    x: Array, kernel: Lengths, strides: Lengths, dilations: Lengths, pads: Lengths, auto_pad: str
) -> list[_Axis]:
    rank = x.ndim - 2
    pads = pads or [0] * 2 * rank
    columns = (kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    axes = [_Axis(*row) for row in zip(*columns, strict=True)]
    if not auto_pad.startswith("SAME"):
        return axes
    return [
        axis.padded(max((n - 1) // axis.stride * axis.stride + axis.reach - n, 0), "UP" in auto_pad)
        for axis, n in zip(axes, x.shape[2:], strict=True)
    ]


@op("Conv", auto_pad=_AUTO_PADS)
def _convolve(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Lengths = (),
    group: int = 1,
    kernel_shape: Lengths = (),
    pads: Lengths = (),
    strides: Lengths = (),
) -> Array:
    axes = _axes(x, w.shape[2:], strides, dilations, pads, auto_pad)
    y = lax.conv_general_dilated(
        x,
        w,
        [axis.stride for axis in axes],
        [(axis.before, axis.after) for axis in axes],
        rhs_dilation=[axis.dilation for axis in axes],
        feature_group_count=group,
    )
    return y if bias is None else y + channels(bias, y)


@op("ConvTranspose", auto_pad=_AUTO_PADS)
def _convolve_transposed(
    x: Array,
    w: Array,
    bias: Array = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Lengths = (),
    group: int = 1,
    kernel_shape: Lengths = (),
    output_padding: Lengths = (),
    output_shape: Lengths = (),
    pads: Lengths = (),
    strides: Lengths = (),
) -> Array:
    axes, padding = _axes(x, w.shape[2:], strides, dilations, pads, "NOTSET"), []
    for i, (axis, n) in enumerate(zip(axes, x.shape[2:], strict=True)):
        extra = output_padding[i] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[i - len(axes)] if output_shape else n * axis.stride
            total = (n - 1) * axis.stride + extra + axis.reach - wanted
            axis = axis.padded(max(total, 0), auto_pad == "SAME_UPPER")
            extra += max(-total, 0)
        padding.append((axis.reach - 1 - axis.before, axis.reach - 1 - axis.after + extra))
    kernel = jnp.flip(w, tuple(range(2, w.ndim))).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    y = lax.conv_general_dilated(
        x,
        kernel.reshape(-1, *kernel.shape[2:]),
        [1] * len(axes),
        padding,
        [axis.stride for axis in axes],
        [axis.dilation for axis in axes],
        feature_group_count=group,
    )
    return y if bias is None else y + channels(bias, y)


def _windows(axis: _Axis, length: int, ceil_mode: int) -> np.ndarray:
    """The positions that each window covers, some of which may lie outside the axis."""
    room = length + axis.before + axis.after - axis.reach
    count = (math.ceil if ceil_mode else math.floor)(room / axis.stride) + 1
    starts = np.arange(count) * axis.stride - axis.before
    starts = starts[starts < length] if ceil_mode else starts
    return starts[:, None] + np.arange(axis.size) * axis.dilation


@op("MaxPool", gives=2, auto_pad=_AUTO_PADS)
def _max_pool(
    x: Array,
    *,
    kernel_shape: Lengths,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Lengths = (),
    pads: Lengths = (),
    storage_order: int = 0,
    strides: Lengths = (),
    outputs: int,
) -> tuple[Array, Array]:
    found: Array = None
    if outputs > 1:
        found = np.arange(x.size).reshape(x.shape)
        if storage_order:
            found = found.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(
                0, 1, *range(x.ndim - 1, 1, -1)
            )
    # One axis at a time takes fewer comparisons than whole windows, where those overlap.
    axes = _axes(x, kernel_shape, strides, dilations, pads, auto_pad)
    for i, axis in reversed(list(enumerate(axes, 2))):
        places = _windows(axis, x.shape[i], ceil_mode)
        inside = (places >= 0) & (places < x.shape[i])
        # A place in the padding repeats one of its window, which leaves the largest as it is.
        places = np.where(inside, places, np.take_along_axis(places, inside.argmax(1)[:, None], 1))
        x = take(x, places, i)
        if found is not None:
            best = jnp.argmax(x, i + 1, keepdims=True)
            found = jnp.take_along_axis(take(found, places, i), best, i + 1, "clip").squeeze(i + 1)
        x = x.max(i + 1)
    return x, found


@op("AveragePool", auto_pad=_AUTO_PADS)
def _average_pool(
    x: Array,
    *,
    kernel_shape: Lengths,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Lengths = (),
    pads: Lengths = (),
    strides: Lengths = (),
) -> Array:
    counts = np.ones(())
    for i, axis in enumerate(_axes(x, kernel_shape, strides, dilations, pads, auto_pad), 2):
        length = x.shape[i]
        places = _windows(axis, length, ceil_mode)
        inside = (places >= 0) & (places < length)
        counted = places < length + axis.after if count_include_pad else inside
        counts = counts[..., None] * counted.sum(1)
        if not inside.all():
            x = jnp.concatenate([x, np.zeros((*x.shape[:i], 1, *x.shape[i + 1 :]))], i)
        x = take(x, np.where(inside, places, length), i).sum(i + 1)
    return x / counts
