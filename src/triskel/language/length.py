"""Notices, while a function is traced, that a Python loop is making its program too long."""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

from triskel.errors import TraceError
from triskel.graph.node import MAX_NODES, Node, ancestors

#: About three seconds of tracing. A program may be longer, so this only warns.
MANY = 50_000
_made: ContextVar[Iterator[int] | None] = ContextVar("made", default=None)


@contextlib.contextmanager
def counting() -> Iterator[None]:
    token = _made.set(itertools.count(1))
    try:
        yield
    finally:
        _made.reset(token)


def count(node: Node) -> None:
    made = next(_made.get() or iter([1]))
    if made == MANY:
        warnings.warn_explicit(
            f"This program has {MANY:,} ops already, and will be refused at {MAX_NODES:,}. If this "
            "line is in a Python loop, use `loop`, which is one op however long it runs.",
            UserWarning,
            *node.origin.outer,
        )
    # Some of the nodes that were made are never used, so the count alone proves nothing.
    if made > MAX_NODES and made % MANY == 1 and len(ancestors([node])) > MAX_NODES:
        raise TraceError(
            f"{node.origin}: The program has over {MAX_NODES:,} ops. Turn its Python loops into "
            "`loop`."
        )
