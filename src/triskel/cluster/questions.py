"""Requests that have one answer. Heartbeats flow while the worker finds it."""

import contextlib
from collections.abc import Callable
from typing import Any

import msgpack

from triskel.cluster import failures
from triskel.cluster.frames import LinkError
from triskel.cluster.messages import Channel, Message, decode
from triskel.cluster.oversight import Oversight
from triskel.cluster.switchboard import Done, Switchboard
from triskel.cluster.tls import Endpoint

MAX_ANSWER = 1 << 25


def ask(
    endpoint: Endpoint, party: str, question: str, /, *, local: bool = False, **fields: object
) -> dict[Any, Any]:
    """Put one of `Worker.questions` to a party, and return its answer."""
    with contextlib.closing(Switchboard(endpoint.roster.limits.timeout)) as board:
        channel, _ = endpoint.call(party, question, **fields)
        channel.allowance = MAX_ANSWER
        board.add(channel)
        while isinstance(event := board.next(), Message):
            if event.kind == "failed":
                raise failures.from_worker(event, local=local)
            if event.kind == "answer" and len(event.attachments) == 1:
                return decode(event.attachments[0], party)
        assert isinstance(event, LinkError)
        raise event


def answer(
    channel: Channel, timeout: float, oversight: Oversight, find: Callable[[], dict[Any, Any]]
) -> None:
    """Send what `find` returns or raises, and wait for the caller to hang up."""
    caller = channel.wire.peer
    with contextlib.closing(Switchboard(timeout)) as board:
        board.add(channel)
        board.spawn("answer", lambda: msgpack.packb(find()))
        while not isinstance(event := board.next(), LinkError):
            if isinstance(event, Done) and event.error:
                board.send(caller, "failed", **failures.for_client(event.error, oversight))
            elif isinstance(event, Done):
                board.send(caller, "answer", [event.value])
    board.join()
