"""Long checks of real workers, too slow for the tests: python benchmarks/soak.py [CHECK...]"""

import argparse
import contextlib
import signal
import sys
import tempfile
import threading
import time

import numpy as np
from soak_deployment import PARTIES, Deployment, wait_for

import triskel as tk

clinic, lab, helper = map(tk.host_placement, PARTIES)
joint = tk.replicated_placement("joint", players=[clinic, lab, helper])
FIXED = tk.fixed(13, 18)
MIB = 1 << 20


@tk.computation
def product(x: tk.Argument(clinic, dtype=tk.float64), y: tk.Argument(lab, dtype=tk.float64)):
    with clinic:
        x = tk.cast(x, FIXED)
    with lab:
        y = tk.cast(y, FIXED)
    with joint:
        z = x * y
    with clinic:
        return tk.cast(z, tk.float64)


def pondering(turns):
    """A product, after the lab has computed alone for so many turns."""

    @tk.computation
    def program(x: tk.Argument(clinic, dtype=tk.float64), y: tk.Argument(lab, dtype=tk.float64)):
        with lab:
            y = tk.cast(tk.loop(turns, lambda _, y: tk.cos(y), y), FIXED)
        with clinic:
            x = tk.cast(x, FIXED)
        with joint:
            z = x * y
        with clinic:
            return tk.cast(z, tk.float64)

    return program


def usage(deployment):
    """Each worker's MiB, open files and threads, once its last run has wound down."""
    time.sleep(2)
    return {
        party: (process.memory_info().rss / MIB, process.num_fds(), process.num_threads())
        for party, process in deployment.processes.items()
    }


def runs(deployment):
    """After 1,000 runs, a tenth of which fail, each worker's memory and open files are flat."""
    good = {"x": np.full(1000, 1.5), "y": np.full(1000, -2.0)}
    bad = {**good, "y": np.full(1000, 1e9)}
    deployment.approve(product, good)
    client = deployment.client()

    def repeat(count):
        for turn in range(count):
            if turn % 10 == 9:
                with contextlib.suppress(tk.TriskelError):
                    client.evaluate_computation(product, bad)
                    raise AssertionError("a value out of range was accepted")
            else:
                assert (client.evaluate_computation(product, good)["output_0"] == -3).all()
        return usage(deployment)

    before, after = repeat(100), repeat(1000)
    for party in PARTIES:
        print(f"  {party}: {before[party][0]:.1f} -> {after[party][0]:.1f} MiB, ", end="")
        print(f"{before[party][1]} -> {after[party][1]} open files")
    return all(after[p][0] < before[p][0] + 5 and after[p][1:] == before[p][1:] for p in PARTIES)


def busy(deployment):
    """A run succeeds although one party computes alone for over two minutes."""
    arguments = {"x": np.ones(200_000), "y": np.ones(200_000)}
    turns, seconds = 2000, 0.0
    while seconds < 120:
        program = pondering(turns)
        deployment.approve(program, arguments)
        start = time.monotonic()
        result = deployment.client().evaluate_computation(program, arguments)
        seconds = time.monotonic() - start
        print(f"  {turns:,} turns alone: {seconds:.0f} s")
        turns = int(turns * 200 / seconds)
    return np.allclose(result["output_0"], 0.739085, atol=1e-5)  # The fixed point of the cosine.


def products(deployment, count=10**8):
    """1e8 products come out right. Prints each worker's peak memory."""
    rng = np.random.default_rng(0)
    arguments = {name: rng.integers(-64, 64, count, np.int8) / 8 for name in "xy"}
    deployment.approve(product, arguments)
    peaks, done = dict.fromkeys(PARTIES, 0), threading.Event()

    def watch():
        while not done.wait(0.05):
            for party, process in deployment.processes.items():
                peaks[party] = max(peaks[party], process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        result = deployment.client().evaluate_computation(product, arguments)
    finally:
        done.set()
    print(f"  {result.report.seconds:.1f} s; peak MiB:", {p: n // MIB for p, n in peaks.items()})
    return np.array_equal(result["output_0"], arguments["x"] * arguments["y"])


def frozen(deployment):
    """With the default timeout, everyone names a frozen worker within 10 s."""
    program, arguments = pondering(10**9), {"x": np.ones(10), "y": np.ones(10)}
    deployment.approve(program, arguments)
    threading.Timer(2, deployment.processes["lab"].send_signal, [signal.SIGSTOP]).start()
    start = time.monotonic() + 2
    try:
        deployment.client().evaluate_computation(program, arguments)
    except tk.TriskelError as error:
        told = [str(error)]
    for party in ("clinic", "helper"):
        told.append(wait_for(lambda: deployment.audit(party)[-1].get("reason")))  # noqa: B023
    seconds = time.monotonic() - start
    print(f"  after {seconds:.1f} s:", *told, sep="\n    ")
    return seconds < 10 and all("lab" in text for text in told)


CHECKS = {check.__name__: check for check in (runs, frozen, busy, products)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; by default, all")
    names = parser.parse_args().checks or list(CHECKS)
    if set(names) - set(CHECKS):
        parser.error(f"the checks are {', '.join(CHECKS)}")
    passed = []
    for name in names:
        print(CHECKS[name].__doc__, flush=True)
        with tempfile.TemporaryDirectory() as root, Deployment(root) as deployment:
            passed.append(CHECKS[name](deployment.start()))
        print("  passed" if passed[-1] else "  FAILED", flush=True)
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
