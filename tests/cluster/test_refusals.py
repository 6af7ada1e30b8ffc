"""Who and what a worker turns away."""

import contextlib
import shutil
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta

import msgpack
import numpy as np
import pytest
from cluster.programs import ARGUMENTS, PRODUCTS, clinic, lab, overlap, product, run, stock
from soak_deployment import PARTIES, wait_for
from typer.testing import CliRunner

import triskel as tk
from triskel import cli
from triskel.cluster import keys, values
from triskel.cluster.config import read_roster
from triskel.cluster.frames import LinkError
from triskel.cluster.session import run_id
from triskel.cluster.tls import Endpoint
from triskel.cluster.worker import MAX_WAITING
from triskel.errors import ArgumentError, PeerError, RefusedError
from triskel.graph import encoding


def endpoint(site, member):
    roster = read_roster(site.file(member))
    return Endpoint.of(roster, None, [member], "member")


def address(site, party):
    return read_roster(site.file(party)).parties[party].address


def rekey(site, member, expires=None):
    key, certificate = keys.generate(member, expires or datetime.now(UTC) + timedelta(1))
    (site.root / member / f"{member}.key").write_bytes(key)
    (site.root / member / f"{member}.crt").write_bytes(certificate.pem)


def status(site, member="analyst"):
    arguments = ["status", "--cluster", str(site.file(member))]
    result = CliRunner().invoke(cli.app, arguments, env={"COLUMNS": "200"})
    rows = [line.split(None, 2) for line in result.output.split("Link")[1].strip().splitlines()]
    return result.exit_code, {(caller, party): state.strip() for caller, party, state in rows}


def hear(channel):
    while (message := channel.read_by(time.monotonic() + 60)).kind == "beat":
        pass
    return message


@contextlib.contextmanager
def by_hand(site):
    """Yield the analyst's channels to the workers, and their nonces."""
    calls = {party: endpoint(site, "analyst").call(party, "run") for party in PARTIES}
    try:
        yield (
            {party: channel for party, (channel, _) in calls.items()},
            {party: welcome.get("nonce", bytes) for party, (_, welcome) in calls.items()},
        )
    finally:
        for channel, _ in calls.values():
            channel.close()


def say(channel, *message, **fields):
    channel.post(*message, **fields)
    channel.flush_by(time.monotonic() + 60)


def test_status_shows_every_link(site):
    code, links = status(site)
    assert (code, len(links), set(links.values())) == (0, 9, {"works"})
    assert status(site, "clinic")[0] == 0


def test_status_tells_a_stopped_worker_from_one_of_another_version(deploy):
    site = deploy()
    (site.root / "lab" / "release").write_text("9.9\x1b[2J")
    code, links = status(site.start("clinic", "lab"))
    assert code == 1 and links["analyst", "clinic"] == "works"
    for caller in ("analyst", "clinic"):
        assert links[caller, "helper"].startswith("refused: nothing listens")
        assert links[caller, "lab"].startswith(r"another version: it runs Triskel 9.9\x1b[2J")


def test_status_tells_an_expired_certificate_from_a_wrong_one(deploy):
    site = deploy()
    rekey(site, "lab", datetime.now(UTC) - timedelta(1))
    site.hand_out("lab")
    rekey(site, "helper")
    _, links = status(site.start())
    for caller in ("analyst", "clinic"):
        assert links[caller, "lab"] == "expired: its certificate has expired"
        assert links[caller, "helper"].startswith("wrong certificate: it shows one that is not")
    assert status(site, "lab")[1]["lab", "clinic"] == "expired: our certificate has expired"
    assert "The certificate of lab ends" in site.log("clinic")


def test_an_unknown_certificate_is_refused(site):
    rekey(site, "analyst")
    with pytest.raises(RefusedError, match="its cluster file does not list ours"):
        run(site.client())
    assert site.audit("clinic") == []


def test_a_party_cannot_pose_as_another(deploy):
    site = deploy()
    site.start("clinic").start("helper", options=["--listen", str(address(site, "lab"))])
    for caller in ("analyst", "clinic"):
        assert endpoint(site, caller).probe("lab").startswith("wrong certificate: helper is at")


def test_a_party_is_no_client_and_a_client_is_no_party(site):
    with pytest.raises(LinkError, match="helper may not submit"):
        endpoint(site, "helper").call("clinic", "run")
    site.approve(product, ARGUMENTS)
    with by_hand(site) as (channels, nonces):
        graph = product.trace()
        say(channels["lab"], "run", [encoding.dumps(graph)], nonces=nonces)
        assert hear(channels["lab"]).kind == "accepted"
        fields = {"digest": site.audit("lab")[-1]["program"], "client": "analyst", "lane": "data"}
        with pytest.raises(LinkError, match="analyst has no part in this run"):
            endpoint(site, "analyst").call("lab", "link", run=run_id(nonces), **fields)


def test_plain_tcp_old_tls_and_no_certificate_are_refused(site):
    with socket.create_connection(address(site, "lab"), 60) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert plain.recv(100)[:1] in (b"", b"\x15")  # Nothing, or a TLS alert.
    for newest in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.maximum_version = False, newest
        context.load_verify_locations(site.root / "lab" / "lab.crt")
        with (
            pytest.raises(ssl.SSLError, match=r"PROTOCOL_VERSION|CERTIFICATE_REQUIRED"),
            context.wrap_socket(socket.create_connection(address(site, "lab"), 60)) as sock,
        ):
            sock.recv(1)
    assert wait_for(lambda: site.log("lab").count("not mutual TLS 1.3") == 3)
    assert endpoint(site, "analyst").probe("lab") == ""


def test_idle_connections_cannot_keep_members_out(deploy):
    site = deploy(timeout=600).start("lab")
    with contextlib.ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(address(site, "lab"), 60))
            for _ in range(MAX_WAITING + 1)
        ]
        assert idle[0].recv(100)[:1] in (b"", b"\x15")
        assert endpoint(site, "analyst").probe("lab") == ""


def test_a_replayed_run_is_refused(site):
    stock(site).approve(overlap)
    graph = encoding.dumps(overlap.trace())
    with by_hand(site) as (channels, nonces):
        say(channels["lab"], "run", [graph], nonces=nonces)
        assert hear(channels["lab"]).kind == "accepted"
    with by_hand(site) as (channels, _):
        say(channels["lab"], "run", [graph], nonces=nonces)
        assert "replayed" in hear(channels["lab"]).get("reason", str)


def test_different_graphs_for_different_workers_are_refused_though_both_are_approved(site):
    stock(site).approve(overlap)
    site.approve(product, ARGUMENTS)
    graphs = dict.fromkeys(PARTIES, overlap.trace()) | {"lab": product.trace()}
    with by_hand(site) as (channels, nonces):
        for party, channel in channels.items():
            say(channel, "run", [encoding.dumps(graphs[party])], nonces=nonces)
            assert hear(channel).kind == "accepted"
        for channel in channels.values():
            say(channel, "start")
        answers = {party: hear(channel) for party, channel in channels.items()}
    assert {answer.kind for answer in answers.values()} == {"failed"}
    assert "were sent different programs" in answers["lab"].get("reason", str)
    assert "started" not in [x["event"] for party in PARTIES for x in site.audit(party)]


@pytest.mark.parametrize("x", [{}, {"x": np.ones(4)}, {"y": np.ones(3)}, {"x": "text"}])
def test_arguments_that_are_not_those_of_the_approved_program_are_refused(site, x):
    site.approve(product, ARGUMENTS)
    graph = encoding.dumps(product.trace())
    sent = {"clinic": x, "lab": {"y": np.ones(3)}, "helper": {}}
    with by_hand(site) as (channels, nonces):
        for channel in channels.values():
            say(channel, "run", [graph], nonces=nonces)
            assert hear(channel).kind == "accepted"
        for party, channel in channels.items():
            layouts, buffers = values.pack(sent[party])
            say(channel, "start")
            say(channel, "arguments", buffers, values=layouts)
        assert hear(channels["clinic"]).kind == "failed"


def test_a_damaged_or_oversized_graph_is_refused(site):
    with by_hand(site) as (channels, nonces):
        say(channels["lab"], "run", [b"\x91" * 10_000], nonces=nonces)
        assert hear(channels["lab"]).get("error", str) == "FormatError"
        channels["clinic"].post("run", [bytes(encoding.MAX_BYTES + 1)], nonces=nonces)
        with contextlib.suppress(LinkError):
            channels["clinic"].wire.flush()
        assert "over the limit" in wait_for(lambda: site.audit("clinic"))[0]["reason"]


def test_each_client_has_only_its_rights(site):
    stock(site).approve(overlap)
    site.approve(product, ARGUMENTS)
    with pytest.raises(RefusedError, match="visitor may not submit programs to clinic"):
        run(site.client("visitor"), overlap, {})
    with pytest.raises(RefusedError, match="reader may not supply arguments to lab"):
        run(site.client("reader"))
    assert run(site.client("reader"), overlap, {}) == -9.5

    @tk.computation
    def both():
        with clinic:
            x = tk.load("x.npy", dtype=tk.float64)
        with lab:
            return x, tk.load("y.npy", dtype=tk.float64)

    site.approve(both, by=["clinic", "lab"])
    with pytest.warns(UserWarning, match="feeder may not receive outputs from clinic"):
        result = site.client("feeder").evaluate_computation(both)
    assert list(result) == ["output_1"]
    assert site.audit("clinic")[-1]["outputs"] == []


def test_arguments_over_the_limit_are_refused_before_they_are_sent(deploy):
    site, large = deploy(transfer_mib=1).start(), {"x": np.ones(200_000), "y": np.ones(1)}
    site.approve(product, large)
    with pytest.raises(ArgumentError, match="1,600,000 bytes, over its limit of 1,048,576"):
        run(site.client(), product, large)


def test_an_approved_program_still_cannot_reach_outside_the_data_folder(site):
    secret = site.root / "lab" / "outside.npy"
    np.save(secret, [7.0])
    (site.data("lab") / "link.npy").symlink_to(secret)

    @tk.computation
    def read(key: tk.Argument(lab, vtype=tk.StringType())):
        with lab:
            return tk.load(key, dtype=tk.float64)

    @tk.computation
    def write(key: tk.Argument(lab, vtype=tk.StringType())):
        with lab:
            return tk.save(key, tk.constant([0.0]))

    for program in (read, write):
        for key in ("../outside.npy", str(secret), "link.npy"):
            site.approve(program, {"key": key})
            with pytest.raises(PeerError, match="lab failed with StorageError"):
                site.client().evaluate_computation(program, {"key": key})
    assert np.load(secret).tolist() == [7.0]


def test_only_listed_files_are_described_and_only_to_clients_that_may_submit(deploy):
    site = deploy()
    site.start("lab", options=["--publish", "open.csv"])
    assert "open.csv is published, but is not yet in" in site.log("lab")
    (site.data("lab") / "open.csv").write_text("age,dose\n40,1.5\n50,2.5\n")
    shutil.copy(site.data("lab") / "open.csv", site.data("lab") / "closed.csv")
    expected = tk.LocalRuntime(storage={"lab": site.data("lab")}).describe("lab", "open.csv")
    assert site.client().describe("lab", "open.csv") == expected
    with pytest.raises(RefusedError, match=r"publishes no description of 'closed\.csv'"):
        site.client().describe("lab", "closed.csv")
    with pytest.raises(RefusedError, match="visitor may not submit"):
        site.client("visitor").describe("lab", "open.csv")


def test_a_peers_text_stays_text_in_the_logs(site):
    with by_hand(site) as (channels, _):
        say(channels["lab"], "cancel", reason="x\n2030-01-01 INFO approved\x1b[2J\u202e")
        hear(channels["lab"])
    assert r"x\n2030-01-01" in wait_for(lambda: site.audit("lab"))[0]["reason"]
    assert all(line.isprintable() and line[:4] != "2030" for line in site.log("lab").split("\n"))
    site.approve(product, ARGUMENTS)
    assert run(site.client()) == PRODUCTS


def test_a_run_with_no_place_cannot_make_a_worker_hold_its_program(deploy):
    site = deploy(runs=1).start("lab")
    analyst = endpoint(site, "analyst")
    with contextlib.closing(analyst.call("lab", "run")[0]) as first:
        with contextlib.closing(analyst.call("lab", "run")[0]) as second:
            say(second, "run", [bytes(100)], nonces={})
            wait_for(lambda: "over the limit of 0" in str(site.audit("lab")))
        # Nor may it give up its place while its program is on the way.
        first.post("leave")
        first.wire.queue(1, msgpack.packb({"kind": "run"}))
        first.flush_by(time.monotonic() + 60)
        wait_for(lambda: len(site.audit("lab")) == 2)
