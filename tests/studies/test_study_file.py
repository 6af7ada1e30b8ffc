"""A study's file, and `triskel approve` on it."""

import shlex
from datetime import date
from pathlib import Path

import pytest
from soak_deployment import Deployment
from studying import STUDY

from triskel.cli import main
from triskel.cluster.studies import Studies
from triskel.cluster.study import Study, parse

DATA = Path(__file__).with_name("data")
GOLDEN = Study(
    "Kidney function and survival",
    clients=("analyst",),
    owners=("clinic", "lab"),
    players=("clinic", "lab", "helper"),
    recipients=("clinic",),
    methods=("describe", "query", "fit", "survival"),
    min_count=10,
    until=date(2027, 12, 31),
    epsilon=3.0,
    tables={"visits.csv": ("mrn", "age", "arm", "cost")},
)


@pytest.fixture
def site(tmp_path, write_tables, monkeypatch):
    monkeypatch.delenv("TRISKEL_KEY", raising=False)
    with Deployment(tmp_path) as site:
        write_tables(site.data("clinic"), site.data("lab"))
        site.approvals("clinic").note_worker(site.data("clinic"))
        monkeypatch.chdir(site.root / "clinic")
        yield site


@pytest.fixture
def approve(site, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")

    def run(line="--study study.toml", study=STUDY, status=0):
        Path("study.toml").write_text(study)
        with pytest.raises(SystemExit) as ended:
            main(["approve", *shlex.split(line)])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return " ".join((err if status else out).split())

    return run


def test_the_golden_files_open(site):
    text = (DATA / "study_v1.toml").read_bytes()
    assert parse(text, "study") == GOLDEN
    assert parse(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), "study") == GOLDEN
    approvals = site.approvals("clinic")
    [stored] = (DATA / "installed_v1").iterdir()
    (approvals.folder / "studies" / stored.name).write_bytes(stored.read_bytes())
    assert Studies(approvals).readable() == [GOLDEN]


def test_a_study_is_installed_listed_revised_and_revoked(site, approve):
    told = approve()
    assert "analyst, with describe, query, fit and survival" in told
    assert "subtracts two" in told
    assert "--publish" in told
    assert "in place of the earlier" in approve(study=STUDY.replace("= 10", "= 20"))
    listing = approve("--list")
    assert f"{GOLDEN.id}, in force Title Kidney function and survival" in listing
    assert "20 people" in listing
    assert "10 people" not in listing
    assert "at least 20 people" in approve(GOLDEN.id[:8])
    assert "Revoked" in approve(f"--revoke {GOLDEN.id}")
    assert "Kidney" not in approve("--list")
    events = [line["event"] for line in site.audit("clinic")]
    assert events == ["study installed", "study installed", "study revoked"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "Upgrade Triskel"),
        ("version = 1", "", "version is missing. Add it above [tables], as in version = 1"),
        ('["analyst"]', '"analyst"', "line 3: clients must be a list"),
        ('["analyst"]', '["anlyst"]', "line 3: clients has 'anlyst', which is no client"),
        ('["analyst"]', "[“analyst”]", "line 3"),
        (', "helper"]', "]", "line 5: players lets nothing run. List at least 3"),
        ('"fit"', '"predict"', "line 7: methods has 'predict'"),
        ("min_count", "mincount", "line 8: mincount is not a key of a study. Did you mean"),
        ("min_count = 10", "min_count = true", "line 8: min_count must be a whole number"),
        ("min_count = 10", "epsilon = nan", "line 8: epsilon must be a number over 0"),
        ("2999-12-31", '"31/12/2999"', "line 9: until must be a day"),
        ("2999-12-31", "2020-01-01", "line 9: until is past"),
        ('"patients.csv"', "patients.csv", "line 12: patients is cut at a dot"),
        ('"patients.csv"', '"../patients.csv"', "is not inside the data folder"),
        ('"visits.csv"', '"./patients.csv"', "line 13: \"./patients.csv\" is 'patients.csv' again"),
        ('"age"', '"agee"', "line 12: the codebook of patients.csv has no column 'agee'. Did"),
        ('"cost"]', '"cost"]\nepsilon = 1.0', "line 14: epsilon belongs to the whole study"),
    ],
)
def test_a_mistake_is_named_by_its_line_and_installs_nothing(site, approve, old, new, message):
    assert message in approve(study=STUDY.replace(old, new, 1), status=1)
    assert not Studies(site.approvals("clinic")).entries()


def test_a_budget_tells_its_owner_of_rows_that_it_would_drop_in_silence(site, approve):
    budgeted = STUDY.replace("min_count = 10", "epsilon = 1")
    assert "Mind" not in approve(study=budgeted)
    with open(site.data("clinic") / "patients.csv", "a") as file:
        file.write("200,150,active,70,,5,0,1,r\n")
    assert "line 122, column 'age'" in approve(study=budgeted)
    assert "Mind" not in approve()
