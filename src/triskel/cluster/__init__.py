"""Workers in processes of their own, joined by mutual TLS, and the runtimes that drive them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from triskel.cluster.local import local_cluster
    from triskel.cluster.remote import Cluster

__all__ = ["Cluster", "local_cluster"]
_HOMES = {"Cluster": "remote", "local_cluster": "local"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `triskel keygen` need not wait for NumPy and the compiler.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
