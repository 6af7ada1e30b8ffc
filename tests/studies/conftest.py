"""A clinic's patients and a lab's visits. One patient is 97, has many visits, and costs much."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

sys.path += [str(Path(__file__).parent), str(Path(__file__).parents[1] / "sql")]

PATIENTS = """version = 1
rows = 130
person = "mrn"
keys = [["mrn"]]

[columns]
mrn = { type = "id", range = [0, 255] }
age = { type = "integer", range = [0, 120], required = true }
arm = { type = "category", levels = ["placebo", "active"], required = true }
weight = { type = "decimal", places = 1, range = [30, 200] }
rare = { type = "integer", range = [0, 1000] }
days = { type = "integer", range = [0, 2000], required = true }
died = { type = "integer", range = [0, 1], required = true }
income = { type = "integer", range = [0, 1000000] }
remark = { type = "text", length = 7 }
"""
VISITS = """version = 1
rows = 260
person = "mrn"

[columns]
mrn = { type = "id", range = [0, 255] }
kind = { type = "category", levels = ["lab", "ward"], required = true }
cost = { type = "integer", range = [0, 100000] }
"""


@pytest.fixture(scope="session")
def frames():
    random, people = np.random.default_rng(0), 120
    age, arm = random.integers(30, 80, people), np.arange(people) % 2
    age[0] = 97
    patients = pd.DataFrame(
        {
            "mrn": np.arange(people),
            "age": age,
            "arm": np.array(["placebo", "active"])[arm],
            "weight": random.normal(75, 10, people).round(1),
            "rare": pd.array([777, 555, *[None] * (people - 2)], "Int64"),
            "days": np.ceil(random.exponential(200 * 1.5**arm)).clip(1, 2000).astype(int),
            "died": (random.random(people) < 0.6) * 1,
            "income": random.integers(10_000, 90_000, people),
            "remark": [f"r{i}" for i in range(people)],
        }
    )
    mrn = np.concatenate([np.zeros(14, int), np.arange(people), random.integers(1, people, 100)])
    visits = pd.DataFrame(
        {
            "mrn": mrn,
            "kind": random.choice(["lab", "ward"], len(mrn)),
            "cost": random.integers(50, 500, len(mrn)) + 5000 * (mrn == 0),
        }
    )
    return {"patients": patients, "visits": visits}


@pytest.fixture(scope="session")
def write_tables(frames):
    """Writes the patients in one folder and the visits in another, with their codebooks."""

    def write(*folders):
        for folder, name, codebook in zip(folders, frames, (PATIENTS, VISITS), strict=True):
            frames[name].to_csv(folder / f"{name}.csv", index=False)
            (folder / f"{name}.csv.codebook.toml").write_text(codebook)

    return write
