"""Workers that start late, stop, die, freeze or are cut off."""

import functools
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cluster.programs import ARGUMENTS, PRODUCTS, overlap, pondering, product, run, stock
from soak_deployment import PARTIES, wait_for

from triskel.errors import PeerError, RefusedError, TriskelError

ENDINGS = ("succeeded", "failed", "refused")


def test_workers_start_in_any_order_each_with_only_its_own_file(deploy):
    site = stock(deploy())
    site.start("lab").start("helper").start("clinic").approve(overlap)
    site.kill("lab", "clinic")
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(run, site.client(), overlap, {})
        site.start("clinic").start("lab")
        assert early.result() == -9.5


def test_a_busy_party_is_waited_for_and_one_whose_data_goes_astray_is_not(deploy):
    site = deploy(timeout=1.5).start()
    site.approve(product, ARGUMENTS)
    # The last three frames are for the heartbeats' thread. The one before is the party's own.
    last = site.count_frames("lab", product, ARGUMENTS) - 4
    site.sabotage("lab", "dawdle", at=last, seconds=3)
    assert run(site.client()) == PRODUCTS
    assert site.struck("lab")
    site.sabotage("lab", "sever", at=last)
    with pytest.raises(PeerError, match="to lab: its heartbeats arrive, but its data does not"):
        run(site.client())


def survive(site, victim, kind, at):
    before = {party: len(site.audit(party)) for party in PARTIES}

    def ending(party):
        return wait_for(
            lambda: [x for x in site.audit(party)[before[party] :] if x["event"] in ENDINGS]
        )[0]

    site.sabotage(victim, kind, at=at)
    try:
        outcome = run(site.client())
    except TriskelError as error:
        outcome = str(error)
    assert site.struck(victim), (victim, kind, at, outcome)
    assert outcome == PRODUCTS or victim in outcome, (victim, kind, at, outcome)
    for ended in map(ending, set(PARTIES) - {victim}):
        assert ended["event"] == "succeeded" or victim in ended["reason"], (victim, kind, at, ended)
    if kind == "kill":
        site.kill(victim)
        site.start(victim)
    else:
        site.processes[victim].resume()
        # The victim may be the last to give up, and its record must not pass for the next fault's.
        ending(victim)
    assert run(site.client()) == PRODUCTS
    return outcome


def test_a_worker_killed_frozen_or_cut_off_at_50_points_is_named_and_the_next_run_succeeds(deploy):
    sites = [deploy(f"site{n}", timeout=2).start() for n in range(8)]
    for site in sites:
        site.approve(product, ARGUMENTS)
    frames = {party: sites[0].count_frames(party, product, ARGUMENTS) for party in PARTIES}
    every = [
        (party, kind, at)
        for party in PARTIES
        for kind in ("kill", "freeze", "cut")
        for at in range(frames[party])
    ]
    points = random.Random(0).sample(every, 50)

    def take_share(n):
        return [survive(sites[n], *point) for point in points[n :: len(sites)]]

    with ThreadPoolExecutor(len(sites)) as pool:
        outcomes = [x for share in pool.map(take_share, range(len(sites))) for x in share]
    assert len(outcomes) == 50 and PRODUCTS not in outcomes


def test_sigterm_ends_the_run_and_the_worker(site):
    endless, terminate = pondering(10**9), functools.cache(site.processes["lab"].terminate)
    site.approve(endless, ARGUMENTS)
    with pytest.raises(PeerError, match="lab is shutting down"):
        site.client().evaluate_computation(endless, ARGUMENTS, progress=lambda *_: terminate())
    wait_for(lambda: not site.alive("lab"))
    assert site.log("lab").endswith("lab has stopped\n")
    assert site.audit("lab")[-1]["event"] == "failed"


def test_a_run_past_the_limit_is_refused_and_a_cancelled_one_frees_its_place(deploy):
    site, endless = deploy(runs=1).start(), pondering(10**9)
    site.approve(endless, ARGUMENTS)
    site.approve(product, ARGUMENTS)

    def crowd_and_cancel(*_):
        with pytest.raises(RefusedError, match="limit of 1 runs"):
            run(site.client())
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        site.client().evaluate_computation(endless, ARGUMENTS, progress=crowd_and_cancel)
    wait_for(site.idle)
    for party in PARTIES:
        assert "analyst called the run off" in site.audit(party)[-1]["reason"]
    assert run(site.client()) == PRODUCTS


def test_runs_that_succeed_or_fail_leave_no_file_or_thread_behind(site):
    def holdings():
        return [(x.num_fds(), x.num_threads()) for x in site.processes.values()]

    before = holdings()
    site.approve(product, ARGUMENTS)
    for _ in range(5):
        assert run(site.client()) == PRODUCTS
        with pytest.raises(PeerError, match="lab failed with RangeError"):
            run(site.client(), product, {**ARGUMENTS, "y": np.full(3, np.inf)})
    assert wait_for(lambda: holdings() == before, 30)


def test_a_million_products(site):
    rng = np.random.default_rng(0)
    arguments = {name: rng.integers(-64, 64, 10**6) / 8 for name in "xy"}
    site.approve(product, arguments)
    result = site.client().evaluate_computation(product, arguments)
    assert np.array_equal(result["output_0"], arguments["x"] * arguments["y"])
