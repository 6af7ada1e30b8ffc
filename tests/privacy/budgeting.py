"""Tables of patients and visits at two sites, and noisy requests on them in one process."""

import csv

import duckdb
import numpy as np

import triskel as tk
from triskel.cluster.request import File, Query, Request
from triskel.files import answers
from triskel.sql._method import QUERY
from triskel.sql.requests import build

PLAYERS = ("a", "b", "c")
PATIENTS = """version = 1
rows = 60
person = "mrn"
keys = [["mrn"]]
[columns]
mrn = { type = "id", range = [0, 1000] }
age = { type = "integer", range = [0, 120] }
arm = { type = "category", levels = ["placebo", "active", "unused"] }
weight = { type = "number", range = [0, 300] }
"""
VISITS = """version = 1
rows = 150
person = "mrn"
keys = [["visit"]]
[columns]
visit = { type = "id", range = [0, 100000] }
mrn = { type = "id", range = [0, 1000] }
seen = { type = "date", range = [2020-01-01, 2020-06-30] }
cost = { type = "decimal", places = 2, range = [-100, 1000] }
kind = { type = "category", levels = ["lab", "ward"], required = true }
"""
#: `own` is a's visits, `visits` is b's, and `sites` and `everyone` stack files of both owners.
TABLES = {
    "patients": [("a", "patients.csv")],
    "own": [("a", "north.csv")],
    "visits": [("b", "south.csv")],
    "sites": [("a", "north.csv"), ("b", "south.csv")],
    "everyone": [("a", "patients.csv"), ("b", "others.csv")],
}
HEADINGS = {"patients": ["mrn", "age", "arm", "weight"]}
HEADINGS |= {"others": HEADINGS["patients"]}
HEADINGS |= dict.fromkeys(("north", "south"), ("visit", "mrn", "seen", "cost", "kind"))


def patient(rng, mrn):
    weight = "" if mrn % 9 == 0 else round(rng.normal(75, 15), 3)
    return [mrn, rng.integers(18, 95), ["placebo", "active"][mrn % 2], weight]


def visit(rng, number, mrn):
    day = np.datetime64("2020-01-01") + rng.choice([0, 40, 41, 100])
    return [number, mrn, day, f"{rng.uniform(0, 400):.2f}", rng.choice(["lab", "ward"])]


def population(seed):
    """The rows of each file. Many people have visits at both sites, and some on one day."""
    rng = np.random.default_rng(seed)
    files = {"patients": [patient(rng, x) for x in range(1, 41)]}
    files["others"] = [patient(rng, x) for x in range(41, 71)]
    for name in ("north", "south"):
        files[name] = [visit(rng, i, rng.integers(1, 46)) for i in range(110)]
    return files


def write(root, files):
    for name, rows in files.items():
        with open(root / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([HEADINGS[name], *rows])
        book = VISITS if "cost" in HEADINGS[name] else PATIENTS
        (root / f"{name}.csv.codebook.toml").write_text(book)


class Sites:
    def __init__(self, root, seed=0):
        self.root = root
        write(root, population(seed))
        self.runtime = tk.LocalRuntime(storage=dict.fromkeys(PLAYERS, root))

    def oracle(self, sql):
        database = duckdb.connect()
        for name, files in TABLES.items():
            database.execute(
                f"CREATE VIEW {name} AS FROM read_csv({[str(self.root / x) for _, x in files]})"
            )
        return database.sql(sql).fetchall()

    def job(self, sql, epsilon=1.0, min_count=0, method=QUERY, **options):
        tables = {name: tuple(File(*x) for x in files) for name, files in TABLES.items()}
        query = Query(sql, False, tables, None, ())
        request = Request(
            method.name, options, None, query, None, PLAYERS, ("a",), None, min_count, epsilon
        )
        return build(request, method, self.runtime, self.root)

    def answer(self, job):
        """The rows, and each noisy column's intervals."""
        return job.plan.apart(answers.rows_of(job.plan.layout, job.run()["answer"]))
