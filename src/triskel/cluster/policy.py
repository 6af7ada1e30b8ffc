"""What a worker asks of whoever is in charge of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from triskel.cluster.account import Verified
from triskel.cluster.programs import Submitted
from triskel.errors import TriskelError

#: How a program stands: it is held, it is worth submitting, or it is not on file.
WAITING, READY, ABSENT = "waiting", "ready", "absent"


class Ruling(NamedTuple):
    """What standing rules make of a request. With neither field, none of them is about it.

    Attributes:
        study: The name of the rules that let it run.
        broken: Or else the rule that it broke, in whole sentences, which the client is told.
    """

    study: str = ""
    broken: str = ""


class Rules(Protocol):
    """An operator's standing rules. `judge` and `begin` are called with the state folder locked."""

    def threshold(self, client: str, keys: Sequence[str]) -> int | None:
        """The `min_count` that a request for these files needs, if the rules set one."""

    def budget_left(self, client: str, keys: Sequence[str]) -> float | None:
        """The epsilon that a client may still spend on these files, if the rules set a budget."""

    def judge(self, verified: Verified, client: str) -> Ruling:
        """Whether a request may run, changing nothing. To refuse it and not hold it, raise."""

    def begin(self, verified: Verified, client: str, approved: bool) -> None:
        """Note on disk a run that is about to read data, or raise `RefusedError`.

        Args:
            approved: The operator approved this very program. Otherwise `judge` has just let it.
        """


class Policy(Protocol):
    """An operator's approvals and records, or a local cluster's trust in its parent."""

    def admit(self, program: Submitted, client: str) -> Submitted:
        """Return the copy of the program that may run, or raise `RefusedError`."""

    def begin(self, program: Submitted, client: str) -> None:
        """Count a run that is about to start, or raise `RefusedError` if it no longer may."""

    def standing(self, digest: str, client: str) -> str:
        """`WAITING`, `READY` or `ABSENT`, for a client that waits."""

    def threshold(self, client: str, keys: Sequence[str]) -> int | None:
        """As `Rules.threshold`."""

    def budget_left(self, client: str, keys: Sequence[str]) -> float | None:
        """As `Rules.budget_left`."""

    def identities(self, hosts: Iterable[str]) -> dict[str, str] | None:
        """What saved shares know each host by, or None if by its name alone."""

    def publishes(self, key: str) -> bool:
        """Whether clients may have the description of this file."""

    def record(self, event: str, **fields: object) -> None:
        """Note what happened. No field holds a private value."""

    def explain(self, error: BaseException, run: str) -> TriskelError:
        """Return what the client may hear of an error that may quote private data."""
