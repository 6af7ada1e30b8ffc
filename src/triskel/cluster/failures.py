"""How an error travels from a worker to its client, its peers and its logs.

The text of an error that may quote data stays with the operator. One that may quote a shape, which
the review lists for the client, goes to the client alone. Only the rest is repeated and logged.
"""

from triskel import errors
from triskel.cluster.frames import LinkError
from triskel.cluster.messages import Message
from triskel.cluster.policy import Policy
from triskel.cluster.text import printable
from triskel.cluster.tls import Refusal
from triskel.errors import FormatError, PeerError, RefusedError, RunError, TriskelError

_KINDS = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, TriskelError)
}
_MAX_REASON = 1 << 16


def is_public(error: BaseException) -> bool:
    return isinstance(error, TriskelError) and error.public


def is_for_all(error: BaseException) -> bool:
    """Whether its text depends on nothing but the program and the state of the cluster."""
    return is_public(error) and isinstance(error, RunError | FormatError)


def kind_of(error: BaseException) -> str:
    """The name that others hear for an error. A library's choice of class might tell of data."""
    return type(error).__name__ if isinstance(error, TriskelError | MemoryError) else "RunError"


def for_client(
    error: BaseException, policy: Policy, run: str = "", *, receives: bool = False
) -> dict[str, str]:
    """Return the fields of the `failed` message that tells a client what it may know.

    Args:
        receives: Whether the client may have this host's outputs.
    """
    its_own = receives and isinstance(error, errors.RangeError) and error._about_results
    told = error if is_public(error) or its_own else policy.explain(error, run)
    kind = next(kind for kind in type(told).__mro__ if kind in _KINDS.values())
    return {"error": kind.__name__, "reason": str(told)[:_MAX_REASON]}


def from_worker(message: Message, *, local: bool) -> TriskelError:
    """Return the error in a `failed` message. Only our own workers are repeated word for word."""
    reason = message.get("reason", str)
    kind = _KINDS.get(message.get("error", str), PeerError)
    return kind(reason if local else f"{message.sender} reports: {printable(reason)}")


def out_of_memory(host: str) -> RefusedError:
    """Return the refusal of a worker that has no room even to begin a run."""
    return RefusedError(
        f"{host} is out of memory. Try again when its other runs have ended, or have its operator "
        "give the worker more."
    )


def unreachable(error: LinkError) -> TriskelError:
    """Return the error for a client whose link to a worker failed."""
    if isinstance(error, Refusal):
        return RefusedError(f"{error.peer} reports: {error.reason}")
    kind = RefusedError if error.refused else PeerError
    return kind(f"Cannot work with {error.peer}: {error.reason}. `triskel status` tests each link.")
