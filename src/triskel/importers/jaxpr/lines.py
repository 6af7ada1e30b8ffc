"""Which of the user's lines an equation came from."""

import functools
import json
import sysconfig
from contextlib import AbstractContextManager
from pathlib import Path

import jax
from jax.extend.core import JaxprEqn

from triskel.graph.node import ModelNode, Origin

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),
)
_SCOPE = "triskel node "


def within(node: ModelNode) -> AbstractContextManager[None]:
    """Mark the equations traced inside as a model's node. The mark outlasts `grad` and `vmap`."""
    return jax.named_scope(_SCOPE + json.dumps(node))


@functools.cache
def is_users(file: str) -> bool:
    installed = file.startswith(_LIBRARIES) or "site-packages" in file
    return not installed and not file.startswith(("<frozen", "<string>"))


def origin_of(eqn: JaxprEqn, outer: Origin) -> Origin:
    """The innermost line outside any library, or else `outer`, which made the call around it."""
    scopes = (entry.name for entry in reversed(eqn.source_info.name_stack.stack))
    mark = next((name for name in scopes if name.startswith(_SCOPE)), None)
    node = ModelNode(*json.loads(mark.removeprefix(_SCOPE))) if mark else outer.node
    return _line_of(eqn, outer).at(node)


def _line_of(eqn: JaxprEqn, outer: Origin) -> Origin:
    traceback = eqn.source_info.traceback
    if traceback is not None:
        for code, instruction in zip(*traceback.raw_frames(), strict=True):
            if is_users(code.co_filename):
                return Origin(code.co_filename, traceback.code_addr2line(code, instruction))
    return outer
