"""Moose's eDSL: placements, ops and the `computation` decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from triskel.errors import ArgumentTypeError
from triskel.language import default, roles, tracing
from triskel.language.default import get_current_runtime, set_current_runtime
from triskel.language.origin import here
from triskel.language.placements import (
    HostPlacementExpression,
    MirroredPlacementExpression,
    PlacementExpression,
    ReplicatedPlacementExpression,
    get_current_placement,
    host_placement,
    mirrored_placement,
    replicated_placement,
)
from triskel.language.types import Argument
from triskel.moose.edsl import _ops
from triskel.moose.edsl._expression import Expression
from triskel.moose.edsl._ops import *  # noqa: F403

__all__ = [
    "AbstractComputation", "Argument", "Expression", "HostPlacementExpression",
    "MirroredPlacementExpression", "PlacementExpression", "ReplicatedPlacementExpression",
    "computation", "get_current_placement", "get_current_runtime", "host_placement",
    "mirrored_placement", "replicated_placement", "set_current_runtime",
]  # fmt: skip
__all__ += _ops.__all__


class AbstractComputation:
    """A function of expressions. Calling it runs it on the default runtime."""

    def __init__(self, func: Callable[..., Any], role_map: Mapping[Any, Any] | None = None) -> None:
        if not callable(func):
            raise ArgumentTypeError(f"{here()}: `computation` takes a function, not {func!r}.")
        functools.update_wrapper(self, func, updated=())
        self.func, self.role_map, self._origin = func, role_map, here()
        self._roles = roles.names(role_map)

    def with_role_map(self, role_map: Mapping[Any, Any] | None) -> AbstractComputation:
        """A copy whose placements are renamed, all at once, by a dict from names to names."""
        return AbstractComputation(self.func, role_map)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        names = {
            name: list(tracing.argument_names(name, argument, self._roles))
            for name, argument in tracing.declared(self.func, self._origin).items()
        }
        return default.call(self, names, args, kwargs)


def computation(
    func: Callable[..., Any] | None = None, role_map: Mapping[Any, Any] | None = None
) -> Any:
    """Decorate a function whose parameters are each annotated with an `Argument`."""
    if func is None:
        return functools.partial(AbstractComputation, role_map=role_map)
    return AbstractComputation(func, role_map)
