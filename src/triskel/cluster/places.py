"""A worker's places for runs, and the queue for them."""

import threading
from collections.abc import Callable

#: Runs that may wait for a place. One more is refused.
MAX_QUEUED = 64
#: Tells a run that it has a place. It must not block.
Ticket = Callable[[], None]


class Places:
    """Gives out `count` places, first come first served."""

    def __init__(self, count: int) -> None:
        self._count = count
        #: The first `count` of these have a place.
        self._line: list[Ticket] = []
        self._lock = threading.Lock()

    def take(self, ticket: Ticket) -> bool:
        """Take a place if one is free."""
        with self._lock:
            if free := len(self._line) < self._count:
                self._line.append(ticket)
            return free

    def queue(self, ticket: Ticket) -> None:
        """Call `ticket` when it has a place."""
        with self._lock:
            if ticket not in self._line:
                self._line.append(ticket)
            if self.holds(ticket):
                ticket()

    def holds(self, ticket: Ticket) -> bool:
        return ticket in self._line[: self._count]

    def leave(self, ticket: Ticket) -> None:
        """Give up a place, or stop waiting for one."""
        with self._lock:
            freed = self.holds(ticket)
            if ticket in self._line:
                self._line.remove(ticket)
            if freed and len(self._line) >= self._count:
                self._line[self._count - 1]()
