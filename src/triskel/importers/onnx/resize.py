"""Resizing, which takes a public weighted sum of neighbours along each axis in turn."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from triskel.importers.onnx.shapes import checked
from triskel.importers.onnx.table import Array, integers, known, op, take

_ROUNDINGS: dict[str, Callable[..., np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATES = (
    *("half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    "tf_crop_and_resize",
)


def _sources(mode: str, old: int, new: int, scale: float, region: np.ndarray) -> np.ndarray:
    """Where on the old axis each element of the new one lies."""
    places = np.arange(new)
    if mode == "asymmetric":
        return places / scale
    if mode == "align_corners":
        return np.linspace(0, old - 1, new)
    if mode == "tf_crop_and_resize":
        return (
            np.linspace(region[0], region[1], new) if new > 1 else region.mean(keepdims=True)
        ) * (old - 1)
    if mode == "pytorch_half_pixel" and new == 1:
        return np.zeros(1)
    shift = (old - new / scale) / 2 if mode == "half_pixel_symmetric" else 0
    return shift + (places + 0.5) / scale - 0.5


def _filter(distance: np.ndarray, mode: str, a: float) -> np.ndarray:
    """A neighbour's weight: a triangle, or Keys's cubic."""
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance < 1, near, a * (distance - 1) * np.minimum(distance - 2, 0) ** 2)


@op(
    "Resize",
    mode=("linear", "cubic"),
    coordinate_transformation_mode=_COORDINATES,
    nearest_mode=_ROUNDINGS,
)
def _resize(
    x: Array,
    roi: Array = None,
    scales: Array = None,
    sizes: Array = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: Array = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Array:
    if opset < 11:
        scales, coordinate_transformation_mode = roi, "asymmetric"
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    old = np.array([x.shape[axis] for axis in axes])
    crops, inside = coordinate_transformation_mode == "tf_crop_and_resize", np.array(True)
    regions = known(roi).reshape(2, -1).T if crops else np.tile([0, 1], (len(axes), 1))
    if sizes is None or not sizes.size:
        factors = known(scales)
        new = np.floor((old * np.diff(regions)[:, 0] * factors).astype(np.float32))
    else:
        factors = integers(sizes) / old
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = (min if keep_aspect_ratio_policy == "not_larger" else max)(factors)
        new = np.floor(old * factors + 0.5)
    lengths = checked([int(length) for length in new])
    for axis, n, m, factor, region in zip(axes, old, lengths, factors, regions, strict=True):
        if factor == 1 and region.tolist() == [0, 1]:
            continue
        places = _sources(coordinate_transformation_mode, n, m, factor, region)
        trailing = (1,) * (x.ndim - 1 - axis)
        inside = (
            inside & ((places >= 0) & (places <= n - 1)).reshape(m, *trailing) if crops else inside
        )
        if mode == "nearest":
            rounding = nearest_mode if opset >= 11 else "ceil" if factor < 1 else "floor"
            x = take(x, _ROUNDINGS[rounding](places).clip(0, n - 1).astype(int), axis)
            continue
        stretch = min(factor, 1) if antialias else 1
        reach = int(np.ceil((1 if mode == "linear" else 2) / stretch))
        near = np.floor(places).astype(int)[:, None] + np.arange(1 - reach, 1 + reach)
        weights = _filter(np.abs(near - places[:, None]) * stretch, mode, cubic_coeff_a)
        if exclude_outside:
            weights *= (near >= 0) & (near < n)
        weights /= weights.sum(1, keepdims=True)
        x = (take(x, near.clip(0, n - 1), axis) * weights.reshape(m, -1, *trailing)).sum(axis + 1)
    return x if inside.all() else jnp.where(inside, x, extrapolation_value)
