"""What the runtimes for local and remote workers have in common."""

from typing import Any, Self

import numpy as np

from triskel.cluster import failures, questions
from triskel.cluster.frames import LinkError
from triskel.cluster.programs import Submitted, short
from triskel.cluster.submission import Submission
from triskel.cluster.tls import Endpoint
from triskel.errors import RefusedError
from triskel.graph import encoding
from triskel.graph.node import Graph
from triskel.machine.exchange import Progress
from triskel.runtime.base import Runtime
from triskel.runtime.outcome import Meter, Outcome


class WorkerRuntime(Runtime):
    """Drives the workers of its endpoint's roster. Each request has its own connections."""

    def __init__(self, endpoint: Endpoint, *, local: bool) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._local = local
        #: The encoded request that goes beside each program, if any.
        self._request = b""

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(self._endpoint.roster.parties)

    def close(self) -> None:
        """Release what the runtime holds between runs."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(
        self,
        graph: Graph,
        arguments: dict[str, dict[str, np.ndarray]],
        progress: Progress | None,
    ) -> dict[str, tuple[Outcome, Meter]]:
        submission = Submission(self._endpoint, graph, progress, local=self._local)
        return submission.run(arguments, self._request)

    def _describe(self, host: str, key: str) -> dict[str, Any]:
        return self._ask(host, "describe", key=key)

    def _check_receives(self, host: str) -> None:
        if not self._local and not self._ask(host, "rights").get("receive"):
            name = self._endpoint.name
            raise RefusedError(
                f"{name} may not receive outputs from {host}, so nothing was run. Have its "
                f'operator add "{host}" to `receive` in [clients.{name}], or use another client.'
            )

    def _approval_id(self, graph: Graph) -> str:
        """The id by which the operators would approve a program."""
        return short(self._digest(graph))

    def _digest(self, graph: Graph) -> str:
        return Submitted.read(encoding.dumps(graph), self._endpoint.roster).digest

    def _ask(self, host: str, question: str, **fields: object) -> dict[str, Any]:
        try:
            return questions.ask(self._endpoint, host, question, local=self._local, **fields)
        except LinkError as error:
            raise failures.unreachable(error) from None
