"""The operator's guide, run as it is written."""

import configparser
import contextlib
import os
import re
import shlex
import signal
import subprocess
import sysconfig
from pathlib import Path

from cluster.programs import overlap, run, stock
from soak_deployment import PARTIES, wait_for

from triskel.cluster.config import read_roster

GUIDE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


def test_the_commands(deploy, tmp_path):
    script = "\n".join(blocks("sh"))
    # The guide's own ports may be in use here. An idle deployment holds three free ones.
    free = read_roster(deploy().file("analyst")).parties
    for port, party in enumerate(PARTIES, 7401):
        script = script.replace(f'"127.0.0.1:{port}"', f'"{free[party].address}"')
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    with subprocess.Popen(
        ["bash", "-c", f"trap 'kill -KILL 0' ERR\n{script}"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        text=True,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        try:
            output = ""
            while letter := shell.stdout.read(1):
                output += letter
                if output.endswith("[y/N]"):
                    print("y", file=shell.stdin, flush=True)
            shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    assert output.count("Held for the operators.") == 1
    assert "output_0: 175.\n" in output
    assert output.count("has stopped") == 6


def test_the_service_starts_a_worker_that_stops_with_status_0(deploy):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(*blocks("ini"))
    site = stock(deploy()).start("clinic", "helper")
    places = {
        "/opt/triskel/bin": sysconfig.get_path("scripts"),
        "/etc/triskel": site.root / "lab",
        "/srv/triskel": site.data("lab"),
        "/var/lib/triskel": site.root / "lab" / "lab.state",
    }
    command = re.sub(
        "|".join(places), lambda x: shlex.quote(str(places[x[0]])), unit["Service"]["ExecStart"]
    )
    with (site.root / "lab" / "worker.log").open("w") as log:
        worker = subprocess.Popen(shlex.split(command), stderr=log)
    try:
        wait_for(lambda: " serves " in site.log("lab"))
        site.approve(overlap)
        assert run(site.client(), overlap, {}) == -9.5
    finally:
        worker.terminate()
    assert worker.wait() == 0
