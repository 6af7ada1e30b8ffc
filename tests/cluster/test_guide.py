"""The manual's systemd unit, run as it is written."""

import configparser
import re
import shlex
import subprocess
import sysconfig
from pathlib import Path

from cluster.programs import overlap, run, stock
from soak_deployment import wait_for

GUIDE = (Path(__file__).parents[2] / "docs" / "operating.md").read_text()


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)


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
