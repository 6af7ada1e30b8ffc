"""Ops that make, rearrange and pick elements."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from triskel.files.onnx.reading import MAX_ELEMENTS
from triskel.importers.onnx.table import (
    Array,
    from_start,
    integers,
    is_known,
    known,
    library,
    op,
    take,
)

op("Shape")(lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64))
op("Size")(lambda x: np.array(x.size, np.int64))
op("Transpose")(lambda x, perm=None: x.transpose(perm))
op("Concat")(lambda *xs, axis: library(*xs).concatenate(xs, axis))
op("Gather")(lambda x, indices, axis=0: take(x, indices, axis))
op("Unsqueeze")(lambda x, axes: library(x).expand_dims(x, integers(axes)))


def checked(shape: Any) -> tuple[int, ...]:
    """A shape that a few bytes of a file ask for, before memory is taken for it."""
    if math.prod(shape) > MAX_ELEMENTS // 16:
        raise ValueError(f"it makes an array of over {MAX_ELEMENTS // 16:,} elements")
    return tuple(shape)


@op("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Array = None) -> Array:
    value = np.zeros(()) if value is None else value.reshape(())
    return library(value).broadcast_to(value, checked(integers(shape)))


@op("Range")
def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    start, limit, delta = (known(x).reshape(()) for x in (start, limit, delta))
    return start + delta * np.arange(*checked([max(math.ceil((limit - start) / delta), 0)]))


@op("Reshape")
def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    return x.reshape([n if n or allowzero else x.shape[i] for i, n in enumerate(integers(shape))])


@op("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def _squeeze(x: Array, axes: Array = None) -> Array:
    return x.squeeze(None if axes is None else tuple(integers(axes)))


@op("Expand")
def _expand(x: Array, shape: Array) -> Array:
    return library(x).broadcast_to(x, checked(np.broadcast_shapes(x.shape, integers(shape))))


@op("Tile")
def _tile(x: Array, repeats: Array) -> Array:
    checked([x.size, *integers(repeats)])
    return library(x).tile(x, integers(repeats))


@op("Slice")
def _slice(x: Array, starts: Array, ends: Array, axes: Array = None, steps: Array = None) -> Array:
    key, count = [slice(None)] * x.ndim, len(integers(starts))
    axes = range(count) if axes is None else integers(axes)
    steps = [1] * count if steps is None else integers(steps)
    for axis, start, end, step in zip(axes, integers(starts), integers(ends), steps, strict=True):
        length = x.shape[axis]
        first, last, _ = slice(max(start, -length), end, step).indices(length)
        key[axis] = slice(max(first, 0), None if last < 0 else last, step)
    return x[tuple(key)]


@op("Split", gives=None)
def _split(
    x: Array, split: Array = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Array, ...]:
    sizes = [-(-x.shape[axis] // outputs)] * outputs if split is None else integers(split)
    return tuple(library(x).split(x, np.minimum(np.cumsum(sizes[:-1]), x.shape[axis]), axis))


@op("Pad", mode=("constant", "reflect", "edge", "wrap"))
def _pad(
    x: Array, pads: Array, value: Array = None, axes: Array = None, *, mode: str = "constant"
) -> Array:
    pairs = np.reshape(integers(pads), (2, -1)).T.tolist()
    axes = range(x.ndim) if axes is None else integers(axes)
    for axis, (before, after) in zip(axes, pairs, strict=True):
        axis, xp, length = normalize_axis_index(axis, x.ndim), library(x, value), x.shape[axis]
        if not (before or after):
            continue
        checked([x.size // (length or 1), length + before + after])
        places = np.arange(-before, length + after)
        inside = (places >= 0) & (places < length)
        if mode == "constant":
            fill = np.zeros((), x.dtype) if value is None else value.reshape(())
            slab = xp.broadcast_to(fill, (*x.shape[:axis], 1, *x.shape[axis + 1 :]))
            x, places = xp.concatenate([x, slab], axis), np.where(inside, places, length)
        else:
            places = np.pad(places[inside], (max(before, 0), max(after, 0)), mode)  # type: ignore
        x = take(x, places, axis)
    return x


@op("Trilu")
def _triangle(x: Array, k: Array = 0, *, upper: int = 1) -> Array:
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None] - integers(k)[0]
    return library(x).where(above >= 0 if upper else above <= 0, x, np.zeros((), x.dtype))


@op("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    (count,), xp = integers(depth), library(indices, values)
    checked([indices.size, count])
    indices = indices.astype(np.int64)
    hot = xp.where(indices < 0, indices + count, indices)[..., None] == np.arange(count)
    return xp.moveaxis(xp.where(hot, values[1], values[0]), -1, axis)


@op("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = normalize_axis_index(axis, x.ndim)
    x = x[tuple(slice(None if i == axis else n) for i, n in enumerate(indices.shape))]
    indices = from_start(indices, x.shape[axis])
    if is_known(x, indices):
        return np.take_along_axis(x, indices, axis)
    return jnp.take_along_axis(x, indices, axis, mode="clip")


@op("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    end = batch_dims + indices.shape[-1]
    batch = x.shape[:batch_dims]
    flat = np.arange(math.prod(batch)).reshape(batch + (1,) * (indices.ndim - 1 - batch_dims))
    for i, length in enumerate(x.shape[batch_dims:end]):
        flat = flat * length + from_start(indices[..., i], length)
    return take(x.reshape(math.prod(x.shape[:end]), *x.shape[end:]), flat, 0)


@op("DepthToSpace", mode=("DCR", "CRD"))
def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (n, _, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = x.reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(n, -1, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(n, -1, h * b, w * b)


@op("SpaceToDepth", mode=("DCR", "CRD"))
def _space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h // b, b, w // b, b).transpose(order).reshape(n, -1, h // b, w // b)
