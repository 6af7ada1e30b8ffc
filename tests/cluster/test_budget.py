"""A study's privacy budget on real workers: it is never overspent, and nothing gives any back."""

import itertools
import json
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import pytest
from soak_deployment import PARTIES

import triskel as tk
from triskel.cluster.approvals import HELD
from triskel.cluster.ledger import FILE, Ledger
from triskel.cluster.records import Records
from triskel.cluster.studies import Studies
from triskel.cluster.study import parse
from triskel.errors import HeldError, RefusedError, TriskelError

STUDY = """version = 1
title = "Costs"
clients = ["analyst"]
owners = ["clinic", "lab"]
players = ["clinic", "lab", "helper"]
recipients = ["clinic"]
methods = ["describe", "query"]
min_count = 1
epsilon = 1.0
[tables]
"visits.csv" = ["mrn", "cost"]
"""
CODEBOOK = """version = 1
rows = 50
person = "mrn"
[columns]
mrn = { type = "id" }
cost = { type = "integer", range = [0, 100] }
"""
OWNERS = ("clinic", "lab")


def study(old="", new=""):
    return parse(STUDY.replace(old, new).encode(), "study.toml")


@pytest.fixture
def records(tmp_path):
    return Records("clinic", tmp_path / "state", ())


def spend(records, epsilon, under, tables=("visits.csv",), others=()):
    with records.locked():
        Ledger(records).debit(epsilon, tables, "analyst", under, others)


def test_real_workers_never_overspend(deploy):
    site = deploy()
    for owner in OWNERS:
        rows = "".join(f"p{i // 2},{i}\n" for i in range(40))
        (site.data(owner) / "visits.csv").write_text("mrn,cost\n" + rows)
        (site.data(owner) / "visits.csv.codebook.toml").write_text(CODEBOOK)
    site.start(options=["--publish", "visits.csv"])

    def install(old="", new=""):
        for party in PARTIES:
            Studies(site.approvals(party)).install(STUDY.replace(old, new).encode())

    def ask(epsilon=0.1):
        tables = {"visits": dict.fromkeys(OWNERS, "visits.csv")}
        options = {"to": "clinic", "epsilon": epsilon, "runtime": site.client()}
        return tk.sql.query("SELECT sum(cost) AS total FROM visits", tables, **options)

    def attempt(_=None):
        try:
            return ask()
        except TriskelError as error:
            return error

    def spent(party):
        return len(Ledger(site.approvals(party)).debits())

    install()
    site.sabotage("lab", "count")
    first = ask()
    assert first.budget_left == 0.9 and "an epsilon of 0.9 left." in first.notes[-1]
    [(total,)], [(low, high)] = first.rows, first.intervals["total"]
    assert low < total < high

    # The lab dies in mid-run. Both owners have paid by then.
    site.sabotage("lab", "kill", at=int((site.root / "lab" / "frames").read_text()) - 4)
    assert isinstance(attempt(), TriskelError) and site.struck("lab")
    site.kill("lab")
    site.start("lab", options=["--publish", "visits.csv"])
    assert [spent(owner) for owner in OWNERS] == [2, 2]

    # Under a new title, with room for three more.
    for party in PARTIES:
        studies = Studies(site.approvals(party))
        studies.revoke(studies.find("Costs"))
    install('"Costs"', '"Costs, again"')
    assert ask().budget_left == 0.7
    for party in PARTIES:
        studies = Studies(site.approvals(party))
        studies.install(STUDY.replace('"Costs"', '"Costs, again"').replace("1.0", "0.5").encode())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(attempt, range(4)))
    answered = sum(not isinstance(x, TriskelError) for x in results)
    assert answered <= 2 and all(3 + answered <= spent(owner) <= 5 for owner in OWNERS)
    assert any("privacy budget" in str(x) for x in results if isinstance(x, TriskelError))
    for owner in OWNERS:
        assert sum(line["event"] == "started" for line in site.audit(owner)) <= spent(owner)

    while not isinstance(refusal := attempt(), TriskelError):
        pass
    assert type(refusal) is RefusedError and "0 of its epsilon of 0.5 is left" in str(refusal)
    assert not any(site.approvals(party).entries(HELD) for party in PARTIES)
    with pytest.raises(HeldError, match="every answer is noisy"):
        ask(None)


def test_threads_that_race_spend_exactly_the_budget(records):
    start = threading.Barrier(16)

    def race(_):
        start.wait()
        try:
            spend(records, 0.1, study())
        except RefusedError:
            return False
        return True

    with ThreadPoolExecutor(16) as pool:
        assert sum(pool.map(race, range(16))) == 10
    assert Ledger(records).left(study()) == 0


def test_a_worker_that_is_killed_at_any_line_leaves_the_old_ledger_or_the_new(records):
    spend(records, 0.25, study())
    on_disk = []

    def trace(frame, event, _):
        on_disk.append((records.folder / FILE).read_bytes())
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        spend(records, 0.5, study())
    finally:
        sys.settrace(before)
    states = [json.loads(data)["debits"] for data, _ in itertools.groupby(on_disk)]
    assert [[x["epsilon"] for x in debits] for debits in states] == [["0.25"], ["0.25", "0.5"]]


def test_spending_follows_the_title_and_the_tables(records):
    spend(records, 0.4, study())
    ledger = Ledger(records)
    assert ledger.left(study("Costs", "Other")) == Fraction("0.6")
    assert ledger.left(study("visits.csv", "renamed.csv")) == Fraction("0.6")
    assert ledger.left(study("1.0", "0.3")) == 0
    with pytest.raises(RefusedError, match=r"Ask for `--epsilon 0\.6` or less"):
        spend(records, 0.7, study())
    # A run that an operator approves by hand is held to the budget too.
    with pytest.raises(RefusedError, match="nearly spent"):
        spend(records, 0.7, None, others=[study()])
    spend(records, 0.6, None, others=[study()])
    assert ledger.left(study()) == 0


def test_a_ledger_of_version_1_still_counts(records):
    shutil.copy(Path(__file__).with_name("data") / "ledger_v1.json", records.folder / FILE)
    assert Ledger(records).left(study()) == Fraction("0.65")


@pytest.mark.parametrize(
    ("old", "new"),
    [("]", ""), ('"version": 1', '"version": 2'), ('"0.25"', '"-5"'), ('"0.1"', '"NaN"')],
)
def test_a_ledger_that_cannot_be_read_allows_nothing(records, old, new):
    text = (Path(__file__).with_name("data") / "ledger_v1.json").read_text().replace(old, new)
    (records.folder / FILE).write_text(text)
    with pytest.raises(RefusedError, match="cannot read its privacy ledger"):
        spend(records, 0.1, study())
    assert (records.folder / FILE).read_text() == text


def test_a_run_that_is_approved_by_hand_fits_the_budget_of_each_table(records):
    spent = study()
    rich = parse(STUDY.replace("Costs", "Labs").replace("visits", "labs").encode(), "labs.toml")
    spend(records, 1.0, spent)
    with pytest.raises(RefusedError, match="'Costs' is spent"):
        spend(records, 0.5, None, ("visits.csv", "labs.csv"), [spent, rich])
    spend(records, 0.5, None, ("labs.csv",), [spent, rich])
