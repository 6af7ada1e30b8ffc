"""Ray clusters of one node each, on the loopback address, for the shards' benchmark and tests."""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RayCluster:
    """Started as docs/scale.md says, with a home folder and a token of its own."""

    def __init__(self, cpus):
        # Ray's sockets lie in this folder, and their paths may not be long.
        self._folder = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")
        self.folder = home = Path(self._folder.name)
        # Without this file, Ray asks the clouds' metadata services even if it reports no usage.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        (home / "token").touch(0o600)
        (home / "token").write_text(secrets.token_hex(32))
        (home / "store").mkdir()
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        #: What a worker's environment needs, to use the cluster.
        self.environment = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(home / "token"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "none",  # Or else Ray reports that reports are off.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It keeps Ray on the loopback address.
            "RAY_TMPDIR": str(home),
        }
        options = {
            "node-ip-address": "127.0.0.1",
            "port": port,
            "include-dashboard": "false",
            "num-cpus": cpus,
            "num-gpus": 0,
            "resources": '{"TPU": 0}',  # Ray would ask a metadata service about any that it found.
            "object-store-memory": 80 << 20,
            "plasma-directory": home / "store",
            "temp-dir": home / "ray",
            "min-worker-port": 0,
            "max-worker-port": 0,
            "dashboard-agent-listen-port": 0,
            "ray-client-server-port": free_port(),
        }
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block"]
        command += ["--disable-usage-stats", "--no-monitor"]
        command += [f"--{name}={value}" for name, value in options.items()]
        own = {"HOME": str(home), "PYTHONUNBUFFERED": "1", "RAY_enable_worker_prestart": "0"}
        self._log = home / "start.log"
        with self._log.open("w") as log:
            self._head = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.environment | own,
                start_new_session=True,
            )

    def wait(self):
        while "Ray runtime started" not in self._log.read_text():
            if self._head.poll() is not None:
                raise RuntimeError(self._log.read_text())
            time.sleep(0.1)

    def processes(self):
        head = psutil.Process(self._head.pid)
        return [head, *head.children(recursive=True)]

    def close(self):
        """End this cluster's processes alone. `ray stop` would end every cluster's."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
        self._head.wait()
        self._folder.cleanup()
