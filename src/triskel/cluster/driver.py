"""Drives one party over its data links, in the party's own thread."""

import select
from collections.abc import Mapping

from triskel.cluster.event_loop import BEATS
from triskel.cluster.frames import SMALL, LinkError, Wire
from triskel.machine.exchange import MAX_NOTICE, Exchange, Notice
from triskel.runtime.outcome import Meter, Outcome, Party

# A payload frame's tag is its depth, which starts at 1.
_NOTICE = 0


class Driver:
    """Moves a party's frames. It sleeps only in `poll`, and `Wire.cut` wakes it."""

    def __init__(self, wires: Mapping[str, Wire], timeout: float) -> None:
        self.meter = Meter()
        #: How many bytes each peer's latest heartbeat says that it has sent us.
        self.promised = dict.fromkeys(wires, 0)
        self._wires = wires
        self._patience = 1000 * timeout / BEATS

    def run(self, party: Party) -> Outcome:
        """Take `party` to its end."""
        resume, exchange = party.send, self._exchange
        answer = None
        try:
            while True:
                asked = resume(answer)
                answer = self._notice(asked) if isinstance(asked, Notice) else exchange(asked)
        except StopIteration as end:
            return end.value
        finally:
            party.close()

    def _exchange(self, asked: Exchange) -> None:
        sends, receives = asked
        wires, meter = self._wires, self.meter
        writing = []
        for peer, buffer in sends.items():
            if not wires[peer].send(meter.sent(peer, len(buffer)), buffer):
                writing.append(wires[peer])
        reading: dict[Wire, memoryview] = {}
        for later, (peer, buffer) in enumerate(receives.items(), 1 - len(receives)):
            wire = wires[peer]
            # A small frame always fits its socket's buffer, so its sender never waits for us, and
            # we may sleep on it alone once nobody else does. So we may on the last frame.
            alone = not (writing or reading) and (len(buffer) <= SMALL or not later)
            if alone and wire.readable(self._patience):
                tag = wire.receive(buffer)
                if tag is not None:
                    meter.received(tag)
                    continue
            reading[wire] = buffer
        if writing or reading:
            self._pump(writing, reading)

    def _pump(self, writing: list[Wire], reading: dict[Wire, memoryview]) -> None:
        """Serve all links at once, so that two ends that both send much cannot block each other."""
        while writing or reading:
            ready = self._wait(writing, list(reading))
            writing = [wire for wire in writing if wire.fd not in ready or not wire.flush()]
            for wire, buffer in list(reading.items()):
                if wire.fd in ready and (tag := wire.receive(buffer)) is not None:
                    self.meter.received(tag)
                    del reading[wire]

    def _notice(self, asked: Notice) -> dict[str, bytes]:
        wires = self._wires
        writing = [
            wires[to] for to, text in asked.sends.items() if not wires[to].send(_NOTICE, text)
        ]
        reading = {wires[peer]: wires[peer].frame(MAX_NOTICE) for peer in asked.senders}
        notices = {}
        while writing or reading:
            self._wait(writing, list(reading))
            writing = [wire for wire in writing if not wire.flush()]
            for wire, frame in list(reading.items()):
                try:
                    next(frame)
                except StopIteration as end:
                    body, tag = end.value
                    if tag != _NOTICE:
                        raise LinkError(wire.peer, "it sent a frame out of turn") from None
                    notices[wire.peer] = bytes(body)
                    del reading[wire]
        return {peer: notices[peer] for peer in asked.senders}

    def _wait(self, writing: list[Wire], reading: list[Wire]) -> dict[int, int]:
        """Sleep until a link can move, however long the peers compute. Return those that can."""
        events = dict.fromkeys([wire.fd for wire in reading], select.POLLIN)
        for wire in writing:
            events[wire.fd] = events.get(wire.fd, 0) | select.POLLOUT
        poller = select.poll()
        for fd, mask in events.items():
            poller.register(fd, mask)
        overdue = 0
        while not (ready := poller.poll(self._patience)):
            late = [wire for wire in reading if self.promised[wire.peer] > wire.received]
            overdue = overdue + 1 if late else 0
            if overdue >= BEATS:
                late[0].doubt("its heartbeats arrive, but its data does not")
        return dict(ready)
