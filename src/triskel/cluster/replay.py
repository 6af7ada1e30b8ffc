"""What a link has sent lately, kept so that it can be sent again."""

import struct
from collections import deque

import numpy as np

#: More than Linux holds in flight by default: 4 MiB at the sender, and 32 MiB at the receiver.
WINDOW = 48 << 20
_LENGTH = struct.Struct("<I")
# Fresh pages cost more than the copy into them does, so the next run takes over the fullest rings.
_spare: deque[memoryview] = deque(maxlen=2)


class Replay:
    """A ring of writes, each followed by its length, so that it is read from the newest back.

    They are sent again as they were cut. A reader counts on each frame to end its record.
    """

    def __init__(self, *, large: bool) -> None:
        self.total = 0
        self._large = large
        try:
            self._ring = (_spare if large else deque()).pop()
        except IndexError:
            self._ring = np.empty(WINDOW, np.uint8).data
        self._end = self._lap = 0

    def add(self, record: bytes | memoryview) -> None:
        size, start = len(record), self._end
        if start + size + _LENGTH.size > len(self._ring):
            self._lap, start = start, 0
        self._ring[start : start + size] = record
        _LENGTH.pack_into(self._ring, start + size, size)
        self._end = start + size + _LENGTH.size
        self.total += size

    def since(self, received: int) -> deque[bytes] | None:
        """Return all that follows the first `received` bytes, or None if it is not all here."""
        records: deque[bytes] = deque()
        missing = self.total - received
        for floor, end in (0, self._end), (self._end, self._lap):
            while missing > 0 and (end := end - _LENGTH.size) > floor:
                size = min(_LENGTH.unpack_from(self._ring, end)[0], missing)
                if (end := end - size) < floor:
                    return None
                records.appendleft(bytes(self._ring[end : end + size]))
                missing -= size
        return None if missing else records

    def close(self) -> None:
        if self._large:
            _spare.append(self._ring)
        self._ring = memoryview(b"")
