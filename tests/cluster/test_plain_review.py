"""The review in plain words, waiting for it, and the audit."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pytest
from cluster.asking import BY_ARM, NAMED, job_of, lined_up, query_job, write_tables
from cluster.programs import ARGUMENTS, product, run
from cluster.reviewing import approve
from soak_deployment import PARTIES, wait_for
from typer.testing import CliRunner

import triskel as tk
from triskel import cli
from triskel.cli.rebuild import account_of
from triskel.cluster import wording
from triskel.cluster.approvals import HELD, Approvals
from triskel.cluster.audit import read_audit
from triskel.cluster.config import read_roster
from triskel.cluster.programs import Submitted
from triskel.errors import ArgumentError, HeldError, RefusedError
from triskel.graph import encoding
from triskel.learn._methods import describe_options
from triskel.storage.served import ServedFolder

GOLDEN = Path(__file__).with_name("data")
ARITHMETIC = r"fixed\(|int64|shape"


def audit(site, *arguments, party="lab"):
    command = ["audit", "--cluster", str(site.file(party)), *arguments]
    result = CliRunner().invoke(cli.app, command, env={"COLUMNS": "100"}, catch_exceptions=False)
    return json.loads(result.output) if "--json" in arguments else result.output


def flat(text):
    return " ".join(text.split())


@pytest.fixture
def idle(deploy):
    """A deployment with its tables, and no workers."""
    site = deploy()
    write_tables(site.data("clinic"), site.data("lab"))
    site.runtime = tk.LocalRuntime({party: site.data(party) for party in PARTIES})
    return site


def review(site, job, note="", party="lab"):
    approvals = Approvals(party, read_roster(site.file(party)), None, ["labs.csv", "patients.csv"])
    approvals.verify_with(ServedFolder(site.data(party)), account_of)
    request = job.request._replace(note=note).encode()
    program = Submitted.read(encoding.dumps(job.graph), approvals.roster, request)
    with pytest.raises(HeldError):
        approvals.admit(program, "analyst")
    return approve(site, program.digest, party=party, answer="n\n").output


def test_a_client_waits_while_three_operators_read_and_approve_its_request(idle):
    site = idle.start(options=["--publish", "patients.csv", "--publish", "labs.csv"])
    cluster = tk.Cluster(site.file("analyst"), note="Table 2", wait=120)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(tk.sql.query, BY_ARM, NAMED, to="clinic", runtime=cluster)
        wait_for(lambda: asked.done() or all(site.approvals(x).entries(HELD) for x in PARTIES))
        assert re.search(
            r"held +analyst .*\n +Verified +A SQL query", approve(site, "--list").output
        )
        shown = {party: approve(site, party=party, answer="y\n").output for party in PARTIES}
        rows = dict(asked.result().rows)
    files = {"p": site.data("clinic") / "patients.csv", "l": site.data("lab") / "labs.csv"}
    views = ", ".join(f"{name} AS (FROM '{path}')" for name, path in files.items())
    assert rows == pytest.approx(dict(duckdb.sql(f"WITH {views} {BY_ARM}").fetchall()))

    assert len(shown["lab"].splitlines()) <= 24 and not re.search(ARITHMETIC, shown["lab"])
    for words in (
        "VERIFIED",
        "Who asks analyst",
        "Why | Table 2",
        "'creatinine': in figures",
        "'mrn': to match rows",
        "fewer than 10 people",
        "clinic learns the query's result, with the columns 'arm' and 'mean'",
        "clinic, lab (you) and helper hold secret shares",
    ):
        assert words in flat(shown["lab"])
    assert "'site'" not in shown["lab"] and "'age': to choose rows" in shown["clinic"]
    assert "None of your tables" in shown["helper"]

    # The same program, sent with no request, and then one that is not what its request says.
    site.client("reader").evaluate_computation(query_job(cluster).graph)
    honest, loose = (query_job(site.client(), min_count=n) for n in (10, 1))
    with pytest.raises(HeldError, match="not verified: it gives another program"):
        honest._replace(graph=loose.graph).run()
    shown = flat(approve(site, answer="n\n").output)
    assert "HAND-WRITTEN" in shown and "NOT verified" in shown and "For you, lab" in shown
    assert "SELECT" not in shown and "10 people" not in shown

    approve(site, "--revoke", audit(site, "--json")["programs"][0]["program"])
    first, second, forged = audit(site, "--json")["programs"]
    assert (first["client"], first["refusals"], second["client"]) == ("analyst", 1, "reader")
    assert [(x["outcome"], x["note"]) for x in first["runs"]] == [("succeeded", "Table 2")]
    assert [x["event"] for x in first["decisions"]] == ["held", "approved", "revoked"]
    assert first["asked"]["sql"] == second["asked"]["sql"] == BY_ARM
    assert (forged["asked"], forged["runs"]) == (None, [])
    told = flat(audit(site))
    assert "In 1 run, clinic learned the query's result" in told and "It never ran" in told
    assert "analyst was sent the description of 'labs.csv'" in told
    assert len(audit(site, "--json", "--client", "reader")["programs"]) == 1
    assert "no such program" in flat(audit(site, "--since", "2999-01-01"))


def test_waiting_ends_when_time_is_up_or_an_operator_discards_the_program(site):
    with pytest.raises(HeldError):
        run(tk.Cluster(site.file("analyst"), wait=0.3))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run, tk.Cluster(site.file("analyst"), wait=120))
        wait_for(lambda: [x["event"] for x in site.audit("lab")].count("refused") == 2)
        approve(site, "--revoke", site.approvals("lab").entries(HELD)[0].digest)
        with pytest.raises(RefusedError, match="operator of lab has discarded"):
            waiting.result()
    assert not site.approvals("lab").entries(HELD)

    # The log keeps what a hand-written program did, after the program has gone.
    site.approve(product, ARGUMENTS, by=["clinic", "helper"])
    assert "Hand-written" in approve(site, "--list").output
    approve(site, answer="y\n")
    run(site.client())
    approve(site, "--revoke", audit(site, "--json")["programs"][0]["program"])
    assert re.search("hand-written.*Reads lab's argument.*In 1 run", flat(audit(site)))


@pytest.mark.parametrize("options", [{"wait": -1}, {"wait": "yes"}, {"note": "x" * 1001}])
def test_a_bad_note_or_wait_is_refused(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        tk.Cluster(GOLDEN / "cluster.toml", **options)


def test_thresholds_read_differently(idle):
    tables = lined_up(idle.runtime, exclude=["age", "days", "died"], join="inner")
    for method, options in (
        ("describe", describe_options("arm", False, (), ())),
        ("fit", {"formula": "creatinine ~ arm"}),
    ):
        ten, one = (
            flat(review(idle, job_of(method, tables, options, min_count=n))) for n in (10, 1)
        )
        assert "fewer than 10 people" in ten and "NONE" not in ten
        assert "Threshold NONE" in one and "one person's" in one
        assert "learn how many ids the tables have in common" in ten


def test_the_review_says_what_a_noisy_answer_spends(idle):
    noisy = query_job(idle.runtime, "SELECT count(*) FROM p", epsilon=0.5)
    assert "Each run spends epsilon 0.5" in flat(review(idle, noisy))


def test_a_client_reads_the_same_words_before_it_asks(idle):
    data = f"clinic={idle.data('clinic') / 'patients.csv'}"
    command = ["fit", "days ~ age", "--data", data, "--inspect"]
    shown = flat(CliRunner().invoke(cli.app, command, catch_exceptions=False).output)
    assert "clinic learns 2 coefficients" in shown and "A run sends" in shown


def test_a_clients_text_cannot_forge_a_line(idle):
    line = "Threshold      FORGED"
    text = f"x\n{line}\r{line}\x1b[2J\u2028{line}\u202e{' ' * 70}{line}{'宽' * 90}{line}"
    sql = f'SELECT avg(age) AS "{text}" FROM p /* {text} */ -- {"y " * 60}{line}'
    shown = review(idle, query_job(idle.runtime, sql), text, "clinic") + approve(
        idle, "--list", party="clinic"
    ).output + audit(idle, party="clinic")  # fmt: skip
    lines = shown.split("\n")
    assert all(line.isprintable() and len(line) + line.count("宽") <= 100 for line in lines)
    assert sum(line.startswith("Threshold") for line in lines) == 2
    assert any(line[15:].startswith("| ... y y") for line in lines)
    forged = [line for line in lines if "FORGED" in line]
    assert forged and all(line[15:17] in ("| ", "  ") or "'x\\n" in line for line in forged)


@pytest.mark.parametrize("name", ["lab.state", "state_v3"])
def test_golden_records_are_reviewed_and_audited(name, idle):
    state = shutil.copytree(GOLDEN / name, idle.root / "lab" / "lab.state")
    for folder in (state, *filter(Path.is_dir, state.iterdir())):
        folder.chmod(0o700)
    for file in ("cluster.toml", "clinic.crt", "helper.crt", "analyst.crt", "lab.crt"):
        shutil.copy(GOLDEN / file, idle.root / "lab")
    with (state / "audit.jsonl").open("a") as log:
        log.write('{"version": 1, "time": "20\n{"version": 99, "time": "", "event": "new"}\n')
    approvals = Approvals("lab", read_roster(idle.file("lab")))
    found = read_audit(approvals)
    [asking], [entry] = found.programs, approvals.entries("approved")
    assert (asking.client, asking.program, len(found.unreadable)) == ("analyst", entry.digest, 2)
    if name == "lab.state":
        assert asking.asked is None and asking.stakes[0][0] == "Reads"
    else:
        assert approvals.read(entry).verified.summary("lab") == asking.asked
        assert [run.outcome for run in asking.runs] == ["succeeded", "unfinished"]
        assert "Why | Table 2" in flat(" ".join(wording.lines(wording.question(asking.asked), 80)))
        assert json.loads(found.to_json()) == json.loads((GOLDEN / "audit_v1.json").read_text())
