"""One workload on SPU (ABY3, 64-bit ring, 18 fraction bits): three processes over plain TCP.

This runs in SPU's own environment. Its arguments are the workload, the three ports to listen on,
and the three ports at which the others reach those. It prints one line of JSON after a first run,
which warms up and counts the traffic, and then one for each line that it reads.
"""

import json
import multiprocessing
import os
import re
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from spu import api, libspu
from spu.utils import frontend
from workloads import WORKLOADS

PATIENCE_MS = 3_600_000
TRAFFIC = re.compile(r"Link details: total send bytes (\d+),.*? send actions (\d+)")


def config(profile: bool = False) -> Any:
    settings = libspu.RuntimeConfig(libspu.ProtocolKind.ABY3, libspu.FieldType.FM64)
    settings.enable_pphlo_profile = profile
    return settings


def log_to(path: Path) -> None:
    options = libspu.logging.LogOptions()
    options.enable_console_logger, options.system_log_path = False, str(path)
    libspu.logging.setup_logging(options)


def party(rank: int, ports: list[str], log: Path, pipe: Connection) -> None:
    log_to(log)
    code, shares = pipe.recv()
    program = libspu.Executable()
    program.ParseFromString(code)
    links = libspu.link.Desc()
    links.recv_timeout_ms = links.http_timeout_ms = PATIENCE_MS
    links.connect_retry_times, links.connect_retry_interval_ms = 600, 100
    for other in range(3):
        links.add_party(f"party{other}", f"127.0.0.1:{ports[other + 3 * (other != rank)]}")
    link = libspu.link.create_brpc(links, rank)
    while (profile := pipe.recv()) is not None:
        runtime = api.Runtime(link, config(profile))
        for name, share in zip(program.input_names, shares, strict=True):
            runtime.set_var(name, share)
        link.barrier()
        start = time.perf_counter()
        runtime.run(program)
        link.barrier()
        seconds = time.perf_counter() - start
        pipe.send((seconds, [runtime.get_var(name) for name in program.output_names]))
    link.stop_link()


def serve(name: str, ports: list[str], folder: Path) -> None:
    log_to(folder / "main.log")
    workload = WORKLOADS[name]
    inputs = workload.inputs()
    program, _ = frontend.compile(
        frontend.Kind.JAX,
        lambda *arrays: workload.function(*arrays),
        inputs,
        {},
        [f"x{i}" for i in range(len(inputs))],
        [libspu.Visibility.VIS_SECRET] * len(inputs),
        lambda outputs: [f"y{i}" for i in range(len(outputs))],
    )
    io = api.Io(3, config())
    shares = zip(*(io.make_shares(x, libspu.Visibility.VIS_SECRET) for x in inputs), strict=True)

    # With more, three parties on few cores slow each other's matrix products several times.
    os.environ.setdefault("OMP_THREAD_LIMIT", str(max(1, (os.cpu_count() or 1) // 3)))
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    for rank, own in enumerate(shares):
        ours, theirs = context.Pipe()
        arguments = rank, ports, folder / f"{rank}.log", theirs
        processes.append(context.Process(target=party, args=arguments, daemon=True))
        processes[-1].start()
        theirs.close()
        ours.send((program.SerializeToString(), own))
        pipes.append(ours)

    def run(profile: bool) -> dict[str, float]:
        for pipe in pipes:
            pipe.send(profile)
        times, results = zip(*(pipe.recv() for pipe in pipes), strict=True)
        outputs = [io.reconstruct(list(parts)) for parts in zip(*results, strict=True)]
        return {"seconds": max(times), "error": workload.error(inputs, outputs)}

    first = run(True)
    counts = [TRAFFIC.findall((folder / f"{rank}.log").read_text())[0] for rank in range(3)]
    first["bytes"] = sum(int(size) for size, _ in counts)
    first["rounds"] = max(int(sends) for _, sends in counts)
    print(json.dumps(first), flush=True)
    for _ in sys.stdin:
        print(json.dumps(run(False)), flush=True)
    for pipe in pipes:
        pipe.send(None)
    for process in processes:
        process.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        serve(sys.argv[1], sys.argv[2:], Path(scratch))
