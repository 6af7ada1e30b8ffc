"""The runtime for workers that other organisations run."""

import copy
import functools
import math
import os
from collections.abc import Sequence
from numbers import Real

import numpy as np

from triskel.cluster.client import WorkerRuntime
from triskel.cluster.config import read_roster
from triskel.cluster.request import MAX_BYTES, Request, check_note
from triskel.cluster.tls import Endpoint
from triskel.cluster.waiting import patiently
from triskel.errors import ArgumentError
from triskel.graph.node import Graph
from triskel.machine.exchange import Progress
from triskel.runtime.outcome import Meter, Outcome


class Cluster(WorkerRuntime):
    """Runs computations on the workers that a cluster file lists.

    Args:
        path: The cluster file.
        key: This client's private key. By default, the file that `TRISKEL_KEY` names, or else
            the one client key that lies beside its certificate.
        note: Why you ask. It goes with each request on tables, for the operators to read.
        wait: If a worker holds a program for its operator, wait until all have approved it: for
            as long as that takes, or for this many seconds.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        key: str | os.PathLike[str] | None = None,
        note: str = "",
        wait: bool | float = False,
    ) -> None:
        if not isinstance(wait, Real) or not float(wait) >= 0:
            raise ArgumentError(f"`wait` is True, False or a number of seconds, not {wait!r}.")
        self._note: str = check_note(note)
        self._patience: float = math.inf if wait is True else float(wait)
        roster = read_roster(path)
        super().__init__(Endpoint.of(roster, key, roster.clients, "client"), local=False)

    @property
    def addresses(self) -> dict[str, str]:
        """Each party's "host:port"."""
        return {name: str(party.address) for name, party in self._endpoint.roster.parties.items()}

    def _asking(self, request: Request) -> "Cluster":
        asking, encoded = copy.copy(self), request._replace(note=self._note).encode()
        # The program of a request that is too long for any worker can still be reviewed by hand.
        asking._request = encoded if len(encoded) <= MAX_BYTES else b""
        return asking

    def _threshold(self, host: str, keys: Sequence[str]) -> int | None:
        stated = self._ask(host, "threshold", keys=list(keys)).get("min_count")
        return stated if type(stated) is int else None

    def _budget_left(self, host: str, keys: Sequence[str]) -> float | None:
        left = self._ask(host, "budget", keys=list(keys)).get("left")
        return left if type(left) is float else None

    def _run(
        self, graph: Graph, arguments: dict[str, dict[str, np.ndarray]], progress: Progress | None
    ) -> dict[str, tuple[Outcome, Meter]]:
        digest = functools.cache(functools.partial(self._digest, graph))
        return patiently(
            functools.partial(super()._run, graph, arguments, progress),
            lambda host: str(self._ask(host, "standing", program=digest()).get("standing")),
            self._patience,
        )
