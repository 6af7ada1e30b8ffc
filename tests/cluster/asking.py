"""Two owners' tables, and requests on them."""

import numpy as np

import triskel as tk
from triskel.cli.rebuild import method_named
from triskel.sql.given import given
from triskel.sql.requests import open_request

NAMED = {"p": {"clinic": "patients.csv"}, "l": {"lab": "labs.csv"}}
DATA = {"clinic": "patients.csv", "lab": "labs.csv"}
BY_ARM = "SELECT arm, avg(creatinine) AS mean FROM p JOIN l USING (mrn) WHERE age > 30 GROUP BY arm"
_HEAD = (
    'version = 1\nrows = 64\nperson = "mrn"\nkeys = [["mrn"]]\n[columns]\nmrn = { type = "id" }\n'
)
_PATIENTS = """age = { type = "integer", range = [0, 120] }
arm = { type = "category", levels = ["placebo", "active"] }
days = { type = "integer", range = [0, 1000] }
died = { type = "integer", range = [0, 1] }
"""
_LABS = """creatinine = { type = "decimal", places = 2, range = [0, 50] }
site = { type = "category", levels = ["north", "south"] }
"""


def write_tables(clinic, lab, codebooks=True):
    random = np.random.default_rng(0)
    patients, labs = ["mrn,age,arm,days,died"], ["mrn,creatinine,site"]
    for i in range(60):
        age, days, died, level = random.integers([20, 1, 0, 50], [90, 900, 2, 300])
        patients.append(f"p{i},{age},{['placebo', 'active'][i % 2]},{days},{died}")
        labs.append(f"p{i},{level / 100},{['north', 'south'][i % 3 == 0]}")
    for path, lines, columns in (
        (clinic / "patients.csv", patients, _PATIENTS),
        (lab / "labs.csv", labs, _LABS),
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text("\n".join(lines) + "\n")
        if codebooks:
            path.with_name(f"{path.name}.codebook.toml").write_text(_HEAD + columns)


def lined_up(runtime, **options):
    return tk.learn.Tables(DATA, id="mrn", runtime=runtime, **options)


def job_of(method, tables, options=None, **more):
    with open_request(method_named(method), tables, options or {}, to="clinic", **more) as job:
        return job


def query_job(runtime, sql=BY_ARM, **more):
    return job_of("query", given(sql, NAMED, runtime=runtime), **more)
