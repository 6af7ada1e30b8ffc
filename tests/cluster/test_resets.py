"""Connections that are reset, by a relay that stands before each worker and loses what it held."""

import contextlib
import random
import select
import socket
import struct
import threading

import numpy as np
import pytest
from cluster.programs import ARGUMENTS, FIXED, PRODUCTS, clinic, joint, lab, opened, product, run
from soak_deployment import PARTIES, wait_for

import triskel as tk
from triskel.cluster import replay, worker
from triskel.cluster.config import Address, read_roster


class Relays:
    """Counts the bytes of all connections, and resets the one that passes each of `points`.

    If `dark`, that connection stays open instead, and nothing more passes.
    """

    def __init__(self, site):
        self.dark = False
        self.site, self.passed, self.points = site, 0, []
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._listeners = []
        for name, party in read_roster(site.file("analyst")).parties.items():
            self._listeners.append(listener := socket.create_server(("127.0.0.1", 0)))
            threading.Thread(target=self._accept, args=(listener, party.address)).start()
            for member in set(site.members) - {name}:
                text = site.file(member).read_text()
                ports = (f':{port}"' for port in (party.address.port, listener.getsockname()[1]))
                site.file(member).write_text(text.replace(*ports))

    def run(self, points, *program):
        self.passed, self.points = 0, sorted(points)
        result = run(self.site.client(), *program)
        wait_for(self.site.idle)
        return result

    def close(self):
        self._closed.set()
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener, address):
        with listener, contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(address)
                threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, near, far):
        with near, far, contextlib.suppress(OSError):
            for sock in near, far:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for source in select.select([near, far], [], [])[0]:
                    if not (piece := source.recv(1 << 16)):
                        return
                    with self._lock:
                        self.passed += len(piece)
                        struck = self.points and self.points[0] <= self.passed
                        del self.points[: bool(struck)]
                    if struck and self.dark:
                        self._closed.wait()
                    if struck:
                        for sock in near, far:
                            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _AT_ONCE)
                        return
                    (far if source is near else near).sendall(piece)


_AT_ONCE = struct.pack("ii", 1, 0)


@pytest.fixture
def relays(deploy):
    with contextlib.closing(Relays(deploy(timeout=2))) as relays:
        relays.site.start()
        yield relays


@tk.computation
def training(x: tk.Argument(clinic, tk.float64), y: tk.Argument(lab, tk.float64)):
    with clinic:
        x = tk.cast(x, FIXED)
    with lab:
        y = tk.cast(y, FIXED)
    with joint:
        start = tk.sum(x, axis=0) * 0
        weights = tk.loop(30, lambda _, w: w - (tk.sigmoid(x @ w) - y) @ x / 1024, start)
    return opened(clinic, weights)


def test_a_training_that_is_reset_at_20_points_gives_its_result(relays):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1024, 8))
    data = {"x": x, "y": (x @ rng.normal(size=8) > 0) * 1.0}
    right = np.zeros(8)
    for _ in range(30):
        right -= (1 / (1 + np.exp(-x @ right)) - data["y"]) @ x / 1024
    relays.site.approve(training, data)
    relays.run([], training, data)
    found = relays.run(random.Random(0).sample(range(relays.passed), 20), training, data)
    assert not relays.points
    np.testing.assert_allclose(found, right, atol=30 * 2.0**-16)


def test_a_reset_anywhere_from_the_first_greeting_to_the_last_word_changes_nothing(relays):
    relays.site.approve(product, ARGUMENTS)
    relays.run([])
    total = relays.passed
    for point in [
        *random.Random(1).sample(range(total), 20),
        *range(total - 3000, total - 600, 200),
    ]:
        assert relays.run([point]) == PRODUCTS, point
    for party in PARTIES:
        assert "failed" not in {line["event"] for line in relays.site.audit(party)}


def test_data_that_goes_astray_while_heartbeats_arrive_is_sent_again(relays):
    data = {"x": np.arange(50_000) % 64.0, "y": np.full(50_000, 0.5)}
    relays.site.approve(product, data)
    relays.run([], product, data)
    relays.dark = True
    assert relays.run([relays.passed // 2], product, data) == list(data["x"] / 2)


def test_a_replay_gives_what_was_missed_as_it_was_cut_or_nothing(monkeypatch):
    monkeypatch.setattr(replay, "WINDOW", 200)
    rng, kept, records = random.Random(2), replay.Replay(large=False), []
    for _ in range(300):
        records.append(rng.randbytes(rng.randint(10, 30)))
        kept.add(records[-1])
        stream = b"".join(records)
        for missed in rng.sample(range(min(len(stream), 220) + 1), 8):
            again = kept.since(len(stream) - missed)
            if again is None:
                assert missed > 100
            else:
                assert b"".join(again) == stream[len(stream) - missed :]
                assert list(again)[1:] == records[len(records) + 1 - len(again) :]
    assert kept.since(kept.total + 1) is None and kept.since(-1) is None


def test_a_worker_listens_at_each_address_of_a_name_that_is_this_machines(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    hosts = ["192.0.2.1", "127.0.0.1", "127.0.0.2", "127.0.0.1"]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port)) for host in hosts]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)
    with contextlib.ExitStack() as stack:
        listeners = map(stack.enter_context, worker.listen(Address("lab", port)))
        assert [x.getsockname()[0] for x in listeners] == ["127.0.0.1", "127.0.0.2"]


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_every_ipv6_address_takes_in_ipv4():
    [listener] = worker.listen(Address("::", 0))
    with listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1])).close()
