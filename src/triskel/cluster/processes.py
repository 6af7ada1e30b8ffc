"""The processes of a local cluster, as their parent sees them.

Importing Numba and loading the kernels is most of a worker's start. So one launcher does that, and
compiles the kernels if need be, and then forks the workers. It holds no keys and no data.
"""

import contextlib
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping, Sequence

import msgpack

from triskel.errors import PeerError, RunError

LOOPBACK = "127.0.0.1"
#: What comes back on a lifeline: `READY` and a process id, or `ENDED` and an exit code.
NEWS = struct.Struct("<ci")
READY, ENDED = b"r", b"e"
#: What stands before each part of a set-up message.
LENGTH = struct.Struct("<Q")


class Processes:
    """A worker for each host. Each has a lifeline, a socket to us, and exits when that closes."""

    def __init__(self, hosts: Sequence[str]) -> None:
        self.ports: dict[str, int] = {}
        self.pids: dict[str, int] = {}
        self._owner = os.getpid()
        self._lifelines: dict[str, socket.socket] = {}
        # Idle BLAS threads spin, and would take the cores from the other workers.
        affinity = getattr(os, "sched_getaffinity", None)
        cores = len(affinity(0)) if affinity else os.cpu_count() or 1
        threads = str(max(1, cores // len(hosts)))
        with contextlib.ExitStack() as theirs:
            descriptors = []
            for host in hosts:
                self._lifelines[host], far_end = socket.socketpair()
                listener = socket.create_server((LOOPBACK, 0))
                self.ports[host] = listener.getsockname()[1]
                descriptors += [theirs.enter_context(x).fileno() for x in (far_end, listener)]
            module = [sys.executable, "-P", "-m", "triskel.cluster.launcher"]
            self._launcher = subprocess.Popen(
                [*module, *map(str, [self._owner, *descriptors])],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={"OPENBLAS_NUM_THREADS": threads, **os.environ},
                # Ctrl-C is for the parent, which cancels the run and may well start another.
                start_new_session=True,
            )

    def set_up(self, setups: Mapping[str, tuple[object, Sequence[memoryview]]]) -> None:
        """Send each worker its set-up message and its arrays, and wait until all are ready."""
        for host, (setup, buffers) in setups.items():
            with contextlib.suppress(ConnectionError):
                # The arrays go as they are, since msgpack holds nothing of 4 GiB.
                for part in (msgpack.packb([setup, len(buffers)]), *buffers):
                    self._lifelines[host].sendall(LENGTH.pack(len(part)))
                    self._lifelines[host].sendall(part)
        for host in setups:
            kind, self.pids[host] = self._news(host)
            if kind != READY:
                raise RunError(
                    f"The worker for {host} did not start. "
                    "It wrote the cause, if it could, to standard error."
                )

    def check_alive(self, hosts: Sequence[str]) -> None:
        """Raise a `PeerError` if the worker of any of these hosts has died."""
        poller = select.poll()
        for host in hosts:
            poller.register(self._lifelines[host], select.POLLIN)
        ended = dict(poller.poll(500))
        for host in hosts:
            if self._lifelines[host].fileno() in ended:
                kind, code = self._news(host, socket.MSG_PEEK)
                how = f"signal {-code}" if code < 0 else f"exit status {code}"
                raise PeerError(
                    f"The worker for {host} died ({how if kind else 'with its launcher'}). Start "
                    "another cluster. If the system killed it, the run may need more memory."
                ) from None

    def close(self) -> None:
        """End the workers, and wait until they are gone. Saves are atomic, so none is damaged."""
        if os.getpid() != self._owner:  # A fork of the parent does not own them.
            return
        for lifeline in self._lifelines.values():
            lifeline.close()
        for number, patience in ((signal.SIGTERM, 2), (signal.SIGKILL, None)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._launcher.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._launcher.wait(patience)
                return

    def _news(self, host: str, flags: int = 0) -> tuple[bytes, int]:
        with contextlib.suppress(ConnectionError, struct.error):
            return NEWS.unpack(self._lifelines[host].recv(NEWS.size, flags))
        return b"", 0
