"""The runtime for workers that other organisations run."""

import os

from triskel.cluster.client import WorkerRuntime
from triskel.cluster.config import read_roster
from triskel.cluster.tls import Endpoint


class Cluster(WorkerRuntime):
    """Runs computations on the workers that a cluster file lists.

    Args:
        path: The cluster file.
        key: This client's private key. By default, the file that `TRISKEL_KEY` names, or else
            the one client key that lies beside its certificate.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, key: str | os.PathLike[str] | None = None
    ) -> None:
        roster = read_roster(path)
        super().__init__(Endpoint.of(roster, key, roster.clients, "client"), local=False)

    @property
    def addresses(self) -> dict[str, str]:
        """Each party's "host:port"."""
        return {name: str(party.address) for name, party in self._endpoint.roster.parties.items()}
