"""Constraints: one scale in place of an op's ideal output and input-gradient scales.

Where a value feeds several paths, their gradients add up truly only if each op on them scales
forward and backward alike.
"""

import math
from collections.abc import Callable

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check


def _checked(*scales: float) -> tuple[float, ...]:
    if not scales:
        raise ArgumentError("scales must hold at least one number")
    return tuple(check.positive("each of the scales", scale) for scale in scales)


def gmean(*scales: float) -> float:
    """The geometric mean."""
    scales = _checked(*scales)
    # Roots first: the product itself could leave the range of a float.
    mean = math.prod(scale ** (1 / len(scales)) for scale in scales)
    return min(max(mean, min(scales)), max(scales))


def hmean(*scales: float) -> float:
    """The harmonic mean."""
    least = min(_checked(*scales))
    return least * (len(scales) / math.fsum(least / scale for scale in scales))


def amean(*scales: float) -> float:
    """The arithmetic mean."""
    most = max(_checked(*scales))
    return most * (math.fsum(scale / most for scale in scales) / len(scales))


def to_output_scale(output_scale: float, *grad_input_scale: float) -> float:
    """The output's scale."""
    return _checked(output_scale, *grad_input_scale)[0]


def to_grad_input_scale(output_scale: float, grad_input_scale: float) -> float:
    """The scale of the gradient of an op's only input."""
    return _checked(output_scale, grad_input_scale)[1]


def to_left_grad_scale(
    output_scale: float, left_grad_scale: float, right_grad_scale: float
) -> float:
    """The scale of the gradient of the first of two inputs."""
    return _checked(output_scale, left_grad_scale, right_grad_scale)[1]


def to_right_grad_scale(
    output_scale: float, left_grad_scale: float, right_grad_scale: float
) -> float:
    """The scale of the gradient of the second of two inputs."""
    return _checked(output_scale, left_grad_scale, right_grad_scale)[2]


# Each constraint, and how many scales it takes (None: any number).
_CONSTRAINTS: dict[str, tuple[Callable[..., float], int | None]] = {
    "gmean": (gmean, None),
    "hmean": (hmean, None),
    "amean": (amean, None),
    "to_output_scale": (to_output_scale, None),
    "to_grad_input_scale": (to_grad_input_scale, 2),
    "to_left_grad_scale": (to_left_grad_scale, 3),
    "to_right_grad_scale": (to_right_grad_scale, 3),
}


def apply_constraint(constraint_name: str | None, *scales: float) -> tuple[float, ...]:
    """The named constraint's value, once for each scale. `None` or `""` changes nothing."""
    if constraint_name is None or (isinstance(constraint_name, str) and not constraint_name):
        return scales
    fitting = [name for name, (_, count) in _CONSTRAINTS.items() if count in (None, len(scales))]
    check.choice(f"a constraint on {len(scales)} scales", constraint_name, [None, *fitting])
    rule, _ = _CONSTRAINTS[constraint_name]
    return (rule(*_checked(*scales)),) * len(scales)
