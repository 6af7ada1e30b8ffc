"""Finding the user's line."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType

from triskel.graph.node import Origin

_LIBRARIES = frozenset({"triskel", "numpy", "jax", "contextlib", "functools"})
_pinned: ContextVar[Origin | None] = ContextVar("origin", default=None)


def here() -> Origin:
    """The innermost line on the stack that is not a library's."""
    if (origin := _pinned.get()) is not None:
        return origin
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES:
            return Origin(os.fspath(frame.f_code.co_filename), frame.f_lineno or 0)
        frame = frame.f_back
    return Origin()


@contextlib.contextmanager
def pinned(origin: Origin) -> Iterator[None]:
    """Give this origin to every node made inside, as when replaying a recorded program."""
    token = _pinned.set(origin)
    try:
        yield
    finally:
        _pinned.reset(token)
