"""The runtime that runs a computation when it is called."""

from collections.abc import Mapping, Sequence
from typing import Any

from triskel.errors import ArgumentError, ArgumentTypeError, RunError
from triskel.language.origin import here

_runtime: Any = None


def get_current_runtime() -> Any:
    """The default runtime, or None."""
    return _runtime


def set_current_runtime(runtime: Any) -> None:
    """Make a runtime the default, as its `set_default` does. With None, there is no default."""
    global _runtime
    if runtime is not None and not hasattr(runtime, "evaluate_computation"):
        raise ArgumentTypeError(f"{here()}: A {type(runtime).__name__} is not a runtime.")
    _runtime = runtime


def call(
    computation: Any,
    parameters: Mapping[str, Sequence[str]],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Bind a call's arguments, and run it. `parameters` gives the arguments' names for each."""
    if len(args) > len(parameters):
        raise ArgumentError(
            f"{here()}: Too many arguments: {len(args)} for the parameters {list(parameters)}."
        )
    given = dict(zip(parameters, args, strict=False))
    names = [name for group in parameters.values() for name in group]
    repeated = [name for name in kwargs if name in given]
    for name, value in {**given, **kwargs}.items():
        # A replicated key may come as one dict of its six shares.
        if name not in names and isinstance(value, Mapping):
            given.pop(name, None)
            given.update(value)
        else:
            given[name] = value
    for problem, culprits in (
        ("is given twice", repeated),
        ("is not expected", [name for name in given if name not in names]),
        ("is missing", [name for name in names if name not in given]),
    ):
        if culprits:
            raise ArgumentError(
                f"{here()}: The argument {culprits[0]!r} {problem}. The computation takes {names}."
            )
    if _runtime is None:
        raise RunError(
            f"{here()}: There is no default runtime. Call `set_default()` on one, "
            "or use `runtime.evaluate_computation(computation, arguments)`."
        )
    return _runtime.evaluate_computation(computation, given)
