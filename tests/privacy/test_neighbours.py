"""One more person moves no total beyond its sensitivity, and changes nothing else at all."""

import itertools

import numpy as np
import pytest
from budgeting import population, write

import triskel as tk
from triskel.files.codebook import Codebook, Column
from triskel.files.mended import MendedTable
from triskel.learn._methods import DESCRIBE

QUERIES = [
    "SELECT arm, count(*), sum(weight), stddev(weight), median(age) FROM patients GROUP BY arm",
    # A person at both owners, with a key that only names the row.
    "SELECT kind, count(cost), sum(cost), var_pop(cost) FROM sites GROUP BY kind",
    "SELECT month(seen), count(DISTINCT mrn), sum(cost) FROM sites GROUP BY 1",
    # Joins on shares, the second to a key that two files stack.
    "SELECT arm, sum(cost), median(cost) FROM patients LEFT JOIN visits USING (mrn) GROUP BY arm",
    "SELECT count(*), sum(age * cost) FROM everyone JOIN sites USING (mrn) WHERE cost > 50",
    # A join that squares a person's rows.
    "SELECT count(*), sum(x.cost - y.cost) FROM own AS x JOIN own AS y USING (mrn)",
    # Others' ties, which must fall as they did.
    """SELECT sum(cost), sum(earlier), sum(latest) FROM (
        SELECT *, lag(cost) OVER (PARTITION BY mrn ORDER BY seen) AS earlier FROM own
    ) JOIN (SELECT mrn, arg_max(cost, seen) AS latest FROM own GROUP BY mrn) USING (mrn)""",
]


def with_one_more(files, rng, rows, *, extreme):
    """Their rows lie anywhere, and repeat their own keys and other people's."""
    mrn, files = rng.choice([0, 1000]), {name: list(own) for name, own in files.items()}

    def pick(top, *others):
        return top if extreme else rng.choice([top, *others])

    for name, own in files.items():
        for i in range(rows):
            if name in ("patients", "others"):
                arm = pick("active", "placebo", "", "nonsense")
                row = [mrn, pick("1e30", "-7", "", "old", "64.5"), arm, pick("inf", "-1e308", "0")]
            else:
                cost = pick("99999999999999999999", "-100", "-1e9", "", "n/a", "3.14159")
                day = pick("2031-01-01", "2020-02-10", "2020-04-10", "", "soon")
                row = [pick(i, "7", ""), mrn, day, cost, pick("lab", "ward", "", "other")]
            own.insert(rng.integers(len(own) + 1), row)
    return files


def with_totals(job):
    """The request's program, which also opens its totals before the noise."""
    plan, session = job.plan.private, job.session

    def program():
        outputs = job.plan.program()
        with session.joint, plan.executing() as execution:
            exact = execution.exact(plan.budget.tallies[0])
        return outputs | {"exact": session.reveal(exact)}

    return tk.computation(program, guards=False).trace()


def check(sites, job, seed):
    """Gives the largest change in any statistic, as a share of its sensitivity."""
    [tallies], graph = job.plan.private.budget.tallies, with_totals(job)
    rng, files = np.random.default_rng(seed), population(seed)
    starts = list(itertools.accumulate((x.bins or 1 for x in tallies.weights), initial=0))

    def run(files):
        write(sites.root, files)
        result = sites.runtime.evaluate_computation(graph)
        shapes = {name: np.shape(x) for name, x in result.items()}
        return result["exact"], (shapes, result.report.bytes_sent, result.report.rounds)

    before, seen = run(files)
    reached = 0
    # With 400 rows, the visits' files are over their bounds.
    for rows, extreme in ((8, True), (35, False), (400, True)):
        after, seen_after = run(with_one_more(files, rng, rows, extreme=extreme))
        assert seen_after == seen
        for statistic, (start, end) in zip(
            tallies.weights, itertools.pairwise(starts), strict=True
        ):
            change = abs(after - before)[start:end].sum()
            assert change <= tallies.sensitivity(statistic), statistic.name
            reached = max(reached, change / tallies.sensitivity(statistic))
    return reached


@pytest.mark.parametrize(("seed", "sql"), list(enumerate(QUERIES)), ids=range(len(QUERIES)))
def test_a_person_moves_a_query_by_no_more_than_its_sensitivity(sites, seed, sql):
    job = sites.job(sql, min_count=3, max_rows=2)
    assert check(sites, job, seed) == 1, "Some sensitivity should be reached."
    # The plan and its notes came from tables that fit, and these no longer do.
    again = sites.job(sql, min_count=3, max_rows=2)
    assert (again.request, again.plan.notes()) == (job.request, job.plan.notes())


def test_a_person_moves_a_description_by_no_more_than_its_sensitivity(sites):
    options = {"by": ["kind"], "full": True, "quantiles": [], "tests": [], "max_rows": 3}
    job = sites.job("SELECT * FROM sites", min_count=3, method=DESCRIBE, **options)
    assert check(sites, job, 100) == 1


def test_in_a_full_file_a_person_pushes_at_most_one_other_out(tmp_path):
    book = Codebook(30, (Column("mrn", "id", required=True),), person="mrn")
    rng, path = np.random.default_rng(0), tmp_path / "full.csv"

    def kept(people):
        path.write_text("mrn\n" + "".join(f"p{x}\n" for x in people))
        names, sizes = np.unique(
            MendedTable(path, book, "full.csv").column("mrn").data, return_counts=True
        )
        assert sizes.sum() <= 30
        return set(zip(names, sizes, strict=True))

    pushed = set()
    for _ in range(25):
        others = rng.integers(1, 14, rng.integers(25, 45)).tolist()
        before, after = kept(others), kept([0] * rng.integers(1, 9) + others)
        assert {name for name, _ in after - before} <= {"p0"}
        pushed.add(len(before - after))
    assert pushed == {0, 1}
