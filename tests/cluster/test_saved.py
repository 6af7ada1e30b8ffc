"""Saved shares, on workers that each have their own folder."""

import shutil

import numpy as np
import pytest
from cluster.programs import FIXED, clinic, joint, lab, opened, run
from soak_deployment import wait_for

import triskel as tk
from triskel.cluster import keys
from triskel.errors import RefusedError, StorageError, TriskelError

OLD, NEW = {"x": np.array([1.5, -2])}, {"x": np.array([5.0, 6])}


@tk.computation
def keep(x: tk.Argument(lab, dtype=FIXED, shape=(2,))):
    with joint:
        return tk.save("model", x)


@tk.computation
def double():
    with joint:
        twice = tk.load("model", dtype=FIXED) * 2
    return opened(clinic, twice)


@pytest.fixture
def site(site):
    site.approve(keep, OLD)
    site.approve(double)
    site.client().evaluate_computation(keep, OLD)
    return site


def test_shares_outlast_a_restart_and_a_renewed_certificate_but_not_a_new_key(site):
    site.kill()
    assert run(site.start().client(), double, {}) == [3, -4]

    site.kill()
    keys.renew(site.root / "lab", "lab", 30)
    site.hand_out("lab")
    site.start().approve(double)
    assert run(site.client(), double, {}) == [3, -4]

    site.kill()
    for suffix in ("key", "crt"):
        (site.root / "helper" / f"helper.{suffix}").unlink()
    keys.write_pair(site.root / "helper", "helper", 30)
    site.hand_out("helper")
    site.start().approve(double)
    with pytest.raises(RefusedError, match="were saved by the players"):
        run(site.client(), double, {})


def test_files_from_two_saves_are_refused(site, tmp_path):
    (file,) = site.data("helper").iterdir()
    shutil.copy(file, tmp_path / "old")
    site.client().evaluate_computation(keep, NEW)
    assert run(site.client(), double, {}) == [10, 12]
    shutil.copy(tmp_path / "old", file)
    with pytest.raises(StorageError, match="not all from one finished save"):
        run(site.client(), double, {})


def test_a_worker_that_dies_at_any_point_of_a_save_leaves_a_whole_save(site):
    frames = site.count_frames("clinic", keep, OLD)
    found = []
    for at in range(frames - 6, frames):
        site.sabotage("clinic", "kill", at=at)
        with pytest.raises(TriskelError, match="clinic"):
            site.client().evaluate_computation(keep, NEW)
        site.kill("clinic")
        site.start("clinic")
        wait_for(site.idle)
        found.append(run(site.client(), double, {}))
        site.client().evaluate_computation(keep, OLD)
    assert found[0] == [3, -4] and found[-1] == [10, 12]
    assert all(values in ([3, -4], [10, 12]) for values in found)
