"""Do smokers who quit live longer? A study across three owners, none of which shows its records.

    python examples/study.py

A survey knows who quit, a clinic has the examinations, and a registry has the deaths. Each runs in
a process of its own, and only the clinic learns the results. The data are public (data/README.md),
so each result is printed beside the answer from the pooled files, which a real study never has.
"""

import argparse
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import triskel as tk

DATA = Path(__file__).parent / "data" / "study"
TABLES = {
    "habits": {"survey": "habits.csv"},
    "exams": {"clinic": "exams.csv"},
    "deaths": {"registry": "deaths.csv"},
}
COHORT = """
    SELECT smoking, age, sex, weight, cigarettes,
           deaths.year IS NOT NULL AS died,
           coalesce(12 * (deaths.year - 1983) + deaths.month, 120) AS months
    FROM habits JOIN exams USING (person) LEFT JOIN deaths USING (person)
    WHERE age >= 40
"""
COUNTS = f"""
    SELECT smoking, count(*) AS people, count(*) FILTER (died) AS deaths
    FROM ({COHORT}) GROUP BY smoking ORDER BY smoking
"""
TERMS, TIMES = "smoking + age + sex + cigarettes", [18, 36, 54, 72, 90, 108]


def study(runtime):
    """All that an analyst writes. With `tk.Cluster("cluster.toml")`, it runs on real workers."""
    cohort = tk.sql.rows(COHORT, TABLES, runtime=runtime)
    yield tk.sql.query(COUNTS, TABLES, runtime=runtime, to="clinic")
    yield tk.learn.describe(cohort, by="smoking", full=True, to="clinic")
    yield tk.stats.fit(f"Surv(months, died) ~ {TERMS}", cohort, family="cox", to="clinic")
    yield tk.stats.survival(
        cohort, duration="months", event="died", by="smoking", times=TIMES, to="clinic"
    )


def pooled(sql):
    with duckdb.connect() as database:
        for name, files in TABLES.items():
            [(owner, file)] = files.items()
            database.read_csv(DATA / owner / file).create_view(name)
        return database.sql(sql).df()


def show(title, shares, clear):
    """Print two tables side by side, and return their largest difference."""
    both = pd.concat({"On shares": shares, "Pooled": clear}, axis=1)
    print(f"\n{title}\n{both.to_string(float_format='{:.5g}'.format)}", flush=True)
    return np.abs(shares.to_numpy(float) - clear.to_numpy(float)).max()


def compare(results, picture):
    rows = pooled(COHORT)
    groups = rows.groupby("smoking")

    counts = [x.set_index("smoking") for x in (next(results).to_pandas(), pooled(COUNTS))]
    yield show("1. The cohort: smokers of 40 and over", *counts)

    table, columns = next(results), ["age", "weight", "cigarettes"]
    at = [table.columns.index(name) for name in columns]
    names = [f"{name}, {figure}" for name in columns for figure in ("mean", "SD")]
    figures = np.stack([table.mean[:, at], table.std[:, at]], axis=-1).reshape(2, -1)
    shares = pd.DataFrame(figures.T, names, table.groups)
    clear = groups[columns].agg(["mean", "std"]).T.set_axis(names)
    shares.loc["women, %"] = table.percent["sex"]["female"]
    clear.loc["women, %"] = groups["sex"].agg(lambda sex: 100 * (sex == "female").mean())
    yield show("2. The first table: those who quit are older", shares, clear)

    model = next(results)
    cox = PHReg.from_formula(f"months ~ {TERMS}", rows, status=rows.died, ties="efron").fit()
    ratios = np.exp(np.column_stack([cox.params, cox.conf_int()]))
    clear = pd.DataFrame(ratios, cox.model.exog_names, model.ratios.columns)
    yield show("3. Hazard ratios for death", model.ratios, clear.loc[model.ratios.index])

    curves = next(results)
    shares = pd.DataFrame(np.transpose(curves.survival), TIMES, [name for (name,) in curves.groups])
    clear = pd.DataFrame({name: survival(group) for name, group in groups}, TIMES)
    yield show("4. Survival by month, not adjusted", shares, clear)
    pvalue = survdiff(rows.months, rows.died, rows.smoking)[1]
    print(f"Log-rank p: {curves.logrank.pvalue:.5g} on shares, {pvalue:.5g} pooled")
    curves.plot(picture)


def survival(rows):
    curve = SurvfuncRight(rows.months, rows.died)
    return np.append(1, curve.surv_prob)[np.searchsorted(curve.surv_times, TIMES, "right")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", default="survival.png", help="where to draw the curves")
    picture = parser.parse_args().plot
    owners = ["survey", "clinic", "registry"]
    with tk.local_cluster(owners, storage={name: DATA / name for name in owners}) as cluster:
        largest = np.max([*compare(study(cluster), picture)])
    print(f"\nThe largest difference is {largest:.1g}. The curves are in {picture}.")
