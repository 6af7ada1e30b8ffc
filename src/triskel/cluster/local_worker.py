"""The program that each process of a local cluster runs."""

import importlib
import logging
import os
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterable

import msgpack

from triskel import kernels
from triskel.cluster import values
from triskel.cluster.local import roster_of
from triskel.cluster.messages import Message
from triskel.cluster.programs import Program
from triskel.cluster.tls import Endpoint
from triskel.cluster.worker import Worker
from triskel.errors import RunError, TriskelError
from triskel.runtime.storage import open_storage


class TrustInParent:
    """Runs anything, keeps no records, and tells its one client all."""

    def admit(self, program: Program, client: str) -> None:
        pass

    def record(self, event: str, **fields: object) -> None:
        pass

    def identities(self, hosts: Iterable[str]) -> None:
        """The keys are throwaway, and shares that one cluster saves must load in the next."""

    def publishes(self, key: str) -> bool:
        return True

    def explain(self, error: BaseException, run: str) -> TriskelError:
        if isinstance(error, TriskelError):
            return error
        if isinstance(error, MemoryError):
            return RunError(f"A worker ran out of memory. Work in smaller batches. {error}")
        return RunError("A worker failed.\n" + "".join(traceback.format_exception(error)))


def _follow(parent: int) -> None:
    """Exit once the parent has, even while starting, or if a fork of it holds the lifeline."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main() -> None:
    listener, parent = map(int, sys.argv[1:])
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    logging.getLogger("triskel.worker").disabled = True
    # All workers do this slow part at once, while they wait their turn to load the kernels.
    importlib.import_module("numba")
    lifeline = socket.socket(fileno=0)
    setup = next(msgpack.Unpacker(lifeline.makefile("rb", buffering=0), max_buffer_size=0), None)
    if setup is None:
        return
    kernels.warm()
    source = setup.pop("storage")
    if isinstance(source, bytes):
        storage = open_storage(os.fsdecode(source))
    else:
        storage = open_storage(values.unpack(Message("", "", {"values": source[0]}, source[1])))
    del source
    endpoint = Endpoint.throwaway(setup["name"], roster_of(setup), setup["key"])
    lifeline.sendall(b"!")
    Worker(endpoint, storage, TrustInParent()).serve(socket.socket(fileno=listener), stop=0)
    os._exit(0)


if __name__ == "__main__":
    main()
