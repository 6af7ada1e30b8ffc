"""A graph as a worker receives it, and the digest by which it is approved."""

import functools
import hashlib
import json
from collections.abc import Mapping
from typing import NamedTuple

from triskel.cluster.account import Verified
from triskel.cluster.config import Roster
from triskel.cluster.text import printable
from triskel.errors import RefusedError
from triskel.graph import encoding
from triskel.graph.node import Graph, Node


class Submitted(NamedTuple):
    """A checked graph whose hosts are all parties of the cluster."""

    encoded: bytes
    graph: Graph
    #: Covers the graph, less its source lines, and its hosts' certificates.
    digest: str
    #: The request that came with it, if any, which nobody has checked.
    request: bytes = b""
    #: That request, if this machine has built the same program from it.
    verified: Verified | None = None
    #: If it could not, why, as a clause that quotes none of the request.
    doubt: str = ""
    #: The standing rules that let it run, if no approval did.
    study: str = ""

    @classmethod
    def read(cls, encoded: bytes, roster: Roster, request: bytes = b"") -> "Submitted":
        graph, graph_digest = _load(encoded)
        for host in graph.hosts:
            if host not in roster.parties:
                raise RefusedError(
                    f"The program uses the host '{printable(host, 80)}', which is no party in "
                    "this worker's cluster file. Rename the host, or have the operator add it."
                )
        if any(node.dtype.kind == "string" for node in graph.arguments.values()):
            raise RefusedError(
                "The program has a string argument with no value, so its approval would not fix "
                "what it reads and writes. Submit it with `evaluate_computation`."
            )
        fingerprints = {host: roster.parties[host].certificate.fingerprint for host in graph.hosts}
        text = json.dumps(["triskel approval 1", graph_digest, fingerprints], sort_keys=True)
        return cls(encoded, graph, hashlib.sha256(text.encode()).hexdigest(), request)


# Compiled plans are cached by the identity of their graph, so a repeat must give the same object.
@functools.lru_cache(maxsize=4)
def _load(encoded: bytes) -> tuple[Graph, str]:
    graph = encoding.loads(encoded)
    return graph, encoding.digest(graph)


def names_at(host: str, nodes: Mapping[str, Node]) -> list[str]:
    """Return which of a graph's arguments, or outputs, lie on `host`."""
    return [name for name, node in nodes.items() if node.placement.name == host]


def short(digest: str) -> str:
    """Return enough of a digest to name it safely: 128 bits, so no two programs share it."""
    return digest[:32]
