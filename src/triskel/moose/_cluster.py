"""Matching Moose's roles and endpoints to the parties of a cluster file."""

import os
from collections.abc import Mapping
from pathlib import Path

from triskel.errors import RunError
from triskel.moose._program import Program


def cluster_file() -> Path:
    """The file that `TRISKEL_CLUSTER` names."""
    if not (path := os.environ.get("TRISKEL_CLUSTER")):
        raise RunError(
            "Triskel's workers speak only TLS, so this needs a cluster file, and TRISKEL_CLUSTER "
            "names none. Make a key for each worker and for yourself with `triskel keygen NAME`, "
            "list them in a cluster file as the operator's guide shows, start each `triskel "
            "worker`, and set TRISKEL_CLUSTER to that file's path."
        )
    return Path(path)


def _plain(address: str) -> str:
    return address.strip().lower().replace("localhost:", "127.0.0.1:")


def assign_roles(
    program: Program, endpoints: Mapping[str, str], addresses: Mapping[str, str]
) -> dict[str, str]:
    """The party for each of the program's roles: the one that listens at the role's endpoint."""
    parties = {_plain(address): party for party, address in addresses.items()}
    assigned = {}
    for role in program.hosts:
        if role not in endpoints:
            raise RunError(f"The role {role!r} has no endpoint. Give it a worker's address.")
        if _plain(endpoints[role]) not in parties:
            raise RunError(
                f"No party of the cluster file is at {endpoints[role]!r}, the endpoint of "
                f"{role!r}. Use one of its addresses: {', '.join(addresses.values())}."
            )
        assigned[role] = parties[_plain(endpoints[role])]
    return assigned
