"""A `triskel` command that starts at once, since each call is a fork of one warm process.

`python warm.py FOLDER` loads Triskel, writes the command to FOLDER/triskel, and serves until its
input ends. The command hands its arguments, folder, environment and open files to a fork, passes
signals on to it, and exits with its status. Triskel's own child processes (a local cluster, a
request that is built again) start in the same way, and are otherwise the real ones.
"""

import atexit
import contextlib
import fcntl
import gc
import importlib
import io
import json
import os
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

COMMAND = """#!{python} -IS
import json, os, signal, socket, sys
if sys.argv[0].endswith("python") and sys.argv[1:3] != ["-P", "-m"]:
    os.execv({python!r}, [{python!r}, *sys.argv[1:]])
files = [int(x) for x in os.listdir("/proc/self/fd") if os.path.lexists("/proc/self/fd/" + x)]
call = [sys.argv[1:], os.getcwd(), dict(os.environ), os.getppid(), files]
server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
os.chdir(os.path.dirname(sys.argv[0]))
server.connect("socket")
for number in signal.SIGTERM, signal.SIGINT:
    signal.signal(number, lambda number, _: server.send(bytes([number])))
socket.send_fds(server, [json.dumps(call).encode()], files)
sys.exit(server.recv(1)[0])
"""
WORKER = """
    encodings.idna triskel.cli triskel.cli.rebuild triskel.cluster.approvals triskel.cluster.judge
    triskel.cluster.worker triskel.storage.served
"""
LOADED = """
    duckdb formulaic matplotlib.backends.backend_agg matplotlib.figure onnx opendp.prelude pandas
    scipy.stats triskel.cluster.local triskel.files.onnx.convert triskel.files.onnx.description
    triskel.learn._methods triskel.sql._method triskel.sql.accounts triskel.stats._requests
"""


def run(arguments):
    if arguments[:2] == ["-P", "-m"]:
        sys.argv = arguments[2:]
        sys.modules.pop(arguments[2], None)
        runpy.run_module(arguments[2], run_name="__main__", alter_sys=True)
    else:
        sys.argv = ["triskel", *arguments]
        sys.modules["triskel.cli"].main()


def become(call, received):
    """Take the caller's place, and run its command."""
    arguments, folder, environment, parent, files = json.loads(call)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.getppid = lambda: parent
    aside = [fcntl.fcntl(x, fcntl.F_DUPFD, max(files) + 1) for x in received]
    for x in received:
        os.close(x)
    for x, place in zip(aside, files, strict=True):
        os.dup2(x, place)
        os.close(x)
    status = 0
    try:
        run(arguments)
    except SystemExit as ended:
        status = ended.code or 0
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def attend(caller):
    """Run one call. If the caller dies, so does all that the call started."""
    call, files, *_ = socket.recv_fds(caller, 1 << 20, 200)
    if not (pid := os.fork()):
        caller.close()
        become(call, files)
    for x in files:
        os.close(x)

    def forward():
        with contextlib.suppress(ProcessLookupError):
            while number := caller.recv(1):
                os.killpg(pid, number[0])
            os.killpg(pid, signal.SIGKILL)

    threading.Thread(target=forward, daemon=True).start()
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(ConnectionError):
        caller.send(bytes([status % 256]))


def load(modules):
    """Import these, and all that a worker does before it serves."""
    for module in f"{WORKER} {modules}".split():
        importlib.import_module(module)
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        sys.modules["triskel.cli"].main(["worker", "--shards", "none"])


def serve(folder):
    import numpy as np

    import triskel as tk

    load(LOADED)
    hosts = [tk.host_placement(name) for name in "abc"]

    @tk.computation
    def first(x: tk.Argument(hosts[0], dtype=tk.fixed(13, 18))):
        with tk.replicated_placement("joint", players=hosts):
            y = tk.sigmoid(x @ x)
        with hosts[0]:
            return tk.cast(y, tk.float64)

    tk.LocalRuntime().evaluate_computation(first, {"x": np.eye(2)})  # This loads the kernels.
    os.chdir(folder)  # A socket's path must be short.
    for name in ("triskel", "python"):
        Path(name).write_text(COMMAND.format(python=sys.executable))
        Path(name).chmod(0o700)
    sys.executable = str(folder / "python")
    gc.freeze()
    gc.set_threshold(1_000_000)  # A plan's objects all stay alive.
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind("socket")
    listener.listen()
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        with listener.accept()[0] as caller:
            if not os.fork():
                listener.close()
                try:
                    attend(caller)
                finally:
                    os._exit(0)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
