"""On three real workers, one approval by each operator lets an analyst run a whole paper."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from soak_deployment import PARTIES
from statsmodels.duration.survfunc import survdiff
from studying import STUDY

from triskel.cli import main

PATIENTS = "--data clinic=patients.csv --to clinic"
TABLES = "--table patients=clinic:patients.csv --table visits=lab:visits.csv --to clinic"
COHORT = """SELECT age, arm, weight, died, visits, spent FROM patients JOIN (
    SELECT mrn, count(*) AS visits, sum(cost) AS spent FROM visits GROUP BY mrn
) USING (mrn) WHERE age < 90"""


@pytest.fixture
def site(tmp_path, write_tables, frames, monkeypatch, warm_deployment):
    """The clinic has entered only its first 100 patients."""
    monkeypatch.delenv("TRISKEL_KEY", raising=False)
    with warm_deployment(tmp_path) as site:
        write_tables(site.data("clinic"), site.data("lab"))
        frames["patients"][:100].to_csv(site.data("clinic") / "patients.csv", index=False)
        yield site.start(options=["--publish", "patients.csv", "--publish", "visits.csv"])


@pytest.fixture
def triskel(site, capsys, monkeypatch):
    """Runs a command in a member's own folder, and gives what it printed."""
    monkeypatch.setenv("COLUMNS", "400")

    def run(member, line, status=0):
        monkeypatch.chdir(site.root / member)
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(line), "--cluster", "cluster.toml"])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return err if status else out

    return run


def cohort_of(patients, visits):
    totals = visits.groupby("mrn").cost.agg(visits="size", spent="sum").reset_index()
    return patients.merge(totals).query("age < 90")


def test_a_paper_takes_one_approval_by_each_operator(site, triskel, frames):
    for party in PARTIES:
        (site.root / party / "study.toml").write_text(STUDY.replace("= 10", "= 12"))
        assert "at least 12 people" in triskel(party, "approve --study study.toml")
    patients, rows = frames["patients"], f"--from {shlex.quote(COHORT)} {TABLES}"

    # The cohort. The owners' threshold applies, though the analyst names none.
    sql = f"SELECT count(*) n, sum(spent) FILTER (WHERE age > 77) old FROM ({COHORT})"
    early = cohort_of(patients[:100], frames["visits"])
    assert 0 < (early.age > 77).sum() < 12
    shown = triskel("analyst", f"query {shlex.quote(sql)} {TABLES}")
    assert [str(len(early)), "NULL"] in map(str.split, shown.splitlines())
    assert "--min-count 12 applied" in shown

    patients.to_csv(site.data("clinic") / "patients.csv", index=False)
    cohort = cohort_of(patients, frames["visits"])
    first = json.loads(triskel("analyst", f"describe --by arm --full --json {rows}"))
    means = cohort.groupby("arm")[first["columns"]].mean().loc[first["groups"]]
    np.testing.assert_allclose(first["mean"], means, rtol=1e-6)

    placebo_first = pd.CategoricalDtype(["placebo", "active"])
    patients, cohort = (x.astype({"arm": placebo_first}) for x in (patients, cohort))
    models = [
        ("spent ~ age + arm", "gaussian", rows, smf.ols("spent ~ age + arm", cohort)),
        ("weight ~ age", "gaussian", PATIENTS, smf.ols("weight ~ age", patients)),
        ("died ~ arm", "binomial", PATIENTS, smf.logit("died ~ arm", patients)),
        ("days ~ age * arm", "gaussian", PATIENTS, smf.ols("days ~ age * arm", patients)),
        (
            "Surv(days, died) ~ age",
            "cox",
            PATIENTS,
            smf.phreg("days ~ age", patients, status="died", ties="efron"),
        ),
    ]
    for formula, family, data, oracle in models:
        ours = json.loads(triskel("analyst", f"fit '{formula}' --family {family} --json {data}"))
        theirs = oracle.fit(**{"disp": 0} if family == "binomial" else {})
        for name in ("params", "bse"):
            expected = pd.Series(getattr(theirs, name), oracle.exog_names).to_dict()
            assert ours[name] == pytest.approx(expected, rel=1e-4)
        assert ours["nobs"] == len(cohort if data is rows else patients)

    line = f"survival --duration days --event died --by arm --json {PATIENTS}"
    curves = json.loads(triskel("analyst", line))
    statistic, _ = survdiff(patients.days, patients.died, patients.arm.astype(str))
    assert curves["logrank"]["statistic"] == pytest.approx(statistic, rel=1e-5)

    for party in PARTIES:
        events = [line["event"] for line in site.audit(party)]
        assert events.count("succeeded") == 8
        assert not {"held", "approved"} & set(events)

    # What does not fit waits for a person, and a revoked study lets nothing through.
    assert "`--min-count 12`" in triskel("analyst", f"{line} --min-count 2", 1)
    triskel("lab", "approve --revoke 'kidney function and survival'")
    assert "operator of lab" in triskel("analyst", f"query {shlex.quote(sql)} {TABLES}", 1)
