import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from soak_deployment import PARTIES, Deployment

CLIENTS = {
    "visitor": {},
    "reader": {"submit": PARTIES, "receive": PARTIES},
    "feeder": {"submit": PARTIES, "supply": PARTIES, "receive": ["lab"]},
}


@pytest.fixture(scope="session")
def forked(warm_folder):
    """A kind of `Deployment` whose workers come from zygote.py."""
    command = [sys.executable, "-P", Path(__file__).with_name("zygote.py"), warm_folder]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    roots = [str(Path(__file__).parents[2] / folder) for folder in ("tests", "benchmarks")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(roots)}
    lock = threading.Lock()
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as zygote:

        class Forked(Deployment):
            def launch(self, folder, arguments):
                with lock:
                    print(json.dumps([str(folder), arguments]), file=zygote.stdin, flush=True)
                    return int(zygote.stdout.readline())

            def sabotage(self, party, kind, **orders):
                (self.root / party / "struck").unlink(missing_ok=True)
                (self.root / party / "fault.json").write_text(json.dumps({"kind": kind, **orders}))

            def count_frames(self, party, computation, arguments):
                self.sabotage(party, "count")
                self.client().evaluate_computation(computation, arguments)
                return int((self.root / party / "frames").read_text())

            def idle(self):
                """Whether each worker has no socket but its listener."""
                time.sleep(0.1)  # Tests ask again and again, and to list sockets takes a core.
                return all(len(x.net_connections("inet")) == 1 for x in self.processes.values())

            def struck(self, party):
                return (self.root / party / "struck").exists()

        yield Forked


@pytest.fixture
def deploy(forked, tmp_path, monkeypatch):
    """Makes deployments, whose workers are not yet started."""
    monkeypatch.delenv("TRISKEL_KEY", raising=False)
    with contextlib.ExitStack() as stack:
        yield lambda name="site", **limits: stack.enter_context(
            forked(tmp_path / name, CLIENTS, **limits)
        )


@pytest.fixture
def site(deploy):
    return deploy().start()
