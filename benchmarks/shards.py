"""A fit and a join on three workers: alone, and with shards on three separate Ray clusters.

    python benchmarks/shards.py [--rows 2000000] [--shards 4] [--no-ray] [fit] [join]

It checks that the results agree with each other and with statsmodels or pandas, under one approval.
It prints CPU seconds and not wall times, since the shards may have to share this machine's cores.
A worker's seconds include the reading of its file. The start of a process is never included, and
that of a shard is given apart.
"""

import argparse
import contextlib
import os
import re
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from ray_clusters import RayCluster
from soak_deployment import PARTIES, Deployment

import triskel as tk
from triskel.cluster.approvals import HELD
from triskel.display import Grid, _text, size

FORMULA = "ill ~ age + dose + marker + score"
QUERY = "SELECT count(*), sum(age * cost) FROM people JOIN bills USING (id) WHERE age > cost % 90"
FILES = {"clinic": ["people.parquet"], "lab": ["tests.parquet", "bills.parquet"], "helper": []}


def write_tables(site, rows):
    """The clinic and the lab have the same people. Half of those with a bill are among them."""
    rng, ids = np.random.default_rng(0), np.arange(rows)
    dose, marker, score = rng.normal(size=(3, rows)).round(3)
    age = rng.integers(18, 90, rows)
    ill = rng.random(rows) < 1 / (1 + np.exp(2 - 0.03 * age + 0.5 * dose - 0.3 * marker))
    frames = {
        "people": pd.DataFrame({"id": ids, "age": age, "dose": dose, "ill": ill.astype(int)}),
        "tests": pd.DataFrame({"id": ids, "marker": marker, "score": score}),
        "bills": pd.DataFrame({"id": ids + rows // 2, "cost": rng.integers(0, 10_000, rows)}),
    }
    tops = {"id": 2 * rows, "age": 120, "ill": 1, "cost": 10_000}
    for party, files in FILES.items():
        for path in (site.data(party) / file for file in files):
            frame = frames[path.stem].sample(frac=1, random_state=len(party))
            duckdb.from_df(frame).write_parquet(str(path))
            lines = ["version = 1", f"rows = {rows}", 'keys = [["id"]]', "[columns]"]
            for name in frame:
                kind = "integer" if name in tops else "number"
                ends = [0, tops[name]] if name in tops else [-10, 10]
                lines.append(f'{name} = {{ type = "{kind}", range = {ends} }}')
            Path(f"{path}.codebook.toml").write_text("\n".join(lines))
    return frames


def fit(cluster):
    files = {"clinic": "people.parquet", "lab": "tests.parquet"}
    tables = tk.learn.Tables(files, id="id", runtime=cluster)
    found = tk.stats.fit(FORMULA, tables, family="binomial", to="clinic")
    return np.concatenate([found.params, found.bse])


def fit_in_the_clear(frames):
    found = smf.logit(FORMULA, frames["people"].merge(frames["tests"])).fit(disp=0)
    return np.concatenate([found.params, found.bse])


def join(cluster):
    tables = {"people": {"clinic": "people.parquet"}, "bills": {"lab": "bills.parquet"}}
    return np.array(tk.sql.query(QUERY, tables, to="clinic", runtime=cluster).rows[0], object)


def join_in_the_clear(frames):
    both = frames["people"].merge(frames["bills"]).query("age > cost % 90")
    return np.array([len(both), (both.age * both.cost).sum()], object)


TASKS = {"fit": (fit, fit_in_the_clear, 1e-6), "join": (join, join_in_the_clear, 0)}


def start(site, options=lambda _: [], environment=lambda _: {}):
    for party, files in FILES.items():
        os.environ.update(environment(party))
        published = [word for file in files for word in ("--publish", file)]
        site.start(party, options=[*published, *options(party)])


def approve(site, task):
    with contextlib.suppress(tk.RefusedError):
        task(site.client())
    for approvals in map(site.approvals, PARTIES):
        for entry in approvals.entries(HELD):
            approvals.approve(entry)


def measure(site, task):
    """The result, each worker's CPU seconds, and each of its shards' (seconds, start, MiB)."""

    def used():
        return np.array([sum(site.processes[party].cpu_times()[:2]) for party in PARTIES])

    before, logged = used(), [len(site.log(party)) for party in PARTIES]
    result = task(site.client())
    logs = [site.log(party)[start:] for party, start in zip(PARTIES, logged, strict=True)]
    shards = [
        re.findall(r"took ([\d.]+) s of CPU, after ([\d.]+) s to start, and (\d+) MiB", log)
        for log in logs
    ]
    return result, used() - before, np.array(shards, float)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--no-ray", action="store_true")
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory())
        # Fifteen busy processes on a few cores can keep a heartbeat waiting.
        site = stack.enter_context(Deployment(root, timeout=120))
        frames = write_tables(site, given.rows)
        wanted = {name: TASKS[name][1](frames) for name in given.tasks}
        del frames

        start(site)
        alone = {}
        for name in given.tasks:
            approve(site, TASKS[name][0])
            alone[name] = measure(site, TASKS[name][0])
            print(f"{name}, unsharded: {alone[name][1].round(1)} s of CPU", flush=True)
        site.kill()

        rays = {}
        for party in () if given.no_ray else PARTIES:
            rays[party] = stack.enter_context(contextlib.closing(RayCluster(given.shards)))
            rays[party].wait()
        stack.callback(site.kill)
        start(
            site,
            lambda x: [
                "--shards",
                str(given.shards),
                *(["--ray", rays[x].address] if rays else []),
            ],
            lambda x: rays[x].environment if rays else {},
        )
        for name in given.tasks:
            result, workers, shards = measure(site, TASKS[name][0])
            report(name, alone[name], result, workers, shards, wanted[name])


def report(name, alone, result, workers, shards, wanted):
    first, whole, _ = alone
    gaps = [float(np.abs(result - x).max()) for x in (first, wanted)]
    print(f"\n{name}: the result is within {gaps[0]:.2g} of the unsharded one,", end=" ")
    print(f"and within {gaps[1]:.2g} of the one in the clear.")
    if not shards.size:
        raise SystemExit("Nothing spread. Give more rows.")
    rows = []
    for party, before, worker, own in zip(PARTIES, whole, workers, shards, strict=True):
        seconds, start, peak = own.max(0)
        cells = f"{seconds:.1f} ({seconds / before:.2f})", f"{worker:.1f} ({worker / before:.2f})"
        rows.append((party, f"{before:.1f}", *cells, f"{start:.1f}", size(int(peak) << 20)))
    print(_text(Grid(("CPU s", "Unsharded", "Busiest shard", "Worker", "Start", "Peak"), rows)))
    assert max(gaps) <= TASKS[name][2], "The results differ."


if __name__ == "__main__":
    main()
