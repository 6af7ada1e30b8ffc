"""Matching Moose's roles and endpoints to the parties of a cluster file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from triskel.errors import RunError
from triskel.moose._lower import Lowered


def cluster_file() -> Path:
    """The file that `TRISKEL_CLUSTER` names."""
    if not (path := os.environ.get("TRISKEL_CLUSTER")):
        raise RunError(
            "Triskel's workers speak only TLS, so this needs a cluster file, and TRISKEL_CLUSTER "
            "names none. Make a key for each worker and for yourself with `triskel keygen NAME`, "
            "list them in a cluster file as docs/deployment.md shows, start each `triskel "
            "worker`, and set TRISKEL_CLUSTER to that file's path."
        )
    return Path(path)


def _plain(address: str) -> str:
    return address.strip().lower().replace("localhost:", "127.0.0.1:")


def assigned(computation: Any, addresses: Mapping[str, str]) -> Lowered:
    """A `Lowered`, with each role renamed to the party that listens at its endpoint."""
    parties = {_plain(address): party for party, address in addresses.items()}
    endpoints, roles = computation.endpoints, {}
    for role in computation.program.hosts:
        if role not in endpoints:
            raise RunError(f"The role {role!r} has no endpoint. Give it a worker's address.")
        if _plain(endpoints[role]) not in parties:
            raise RunError(
                f"No party of the cluster file is at {endpoints[role]!r}, the endpoint of "
                f"{role!r}. Use one of its addresses: {', '.join(addresses.values())}."
            )
        roles[role] = parties[_plain(endpoints[role])]
    return Lowered(computation.program, endpoints, roles)
