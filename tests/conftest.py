import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# The tests already fill the cores, and OpenBLAS's idle threads would spin on them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# A shell's background job ignores Ctrl-C, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Plans are many short-lived objects. Searching every imported library with them is slow."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 5, 10)


@pytest.fixture(scope="session")
def warm_folder(tmp_path_factory):
    """Holds a `triskel` and a `python` that start at once: see warm.py."""
    folder = tmp_path_factory.mktemp("bin")
    command = [sys.executable, "-P", Path(__file__).with_name("warm.py"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline()
        yield folder


@pytest.fixture
def warm(warm_folder, monkeypatch):
    """Local clusters start without their imports. tests/cluster/test_local.py starts cold ones."""
    monkeypatch.setattr(sys, "executable", str(warm_folder / "python"))


@pytest.fixture(scope="session")
def warm_deployment(warm_folder):
    """A kind of `Deployment` whose workers start without their imports."""
    from soak_deployment import Deployment

    class Warm(Deployment):
        def launch(self, folder, arguments):
            command = [warm_folder / "triskel", *arguments]
            with (folder / "worker.log").open("a") as log:
                return subprocess.Popen(command, cwd=folder, stderr=log).pid

    return Warm


@pytest.fixture
def unoptimised(monkeypatch):
    """Skip LLVM's slow passes, which would take nearly all the time of a test on small arrays.

    XLA's own rewrites, which could spoil a rounding, still run.
    """
    import jax

    if jax.__version_info__ < (0, 11):  # Later releases refuse the first option.
        from jax._src import compiler  # JAX has no public way to give eager ops compiler options.

        quick = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}
        plain = compiler.get_compile_options

        def options(**given):
            overrides = quick | (given.pop("env_options_overrides", None) or {})
            return plain(**given, env_options_overrides=overrides)

        monkeypatch.setattr(compiler, "get_compile_options", options)

    flags = {"jax_disable_most_optimizations": True, "jax_traceback_in_locations_limit": 0}
    before = {flag: jax.config.values[flag] for flag in flags}
    for flag, value in flags.items():
        jax.config.update(flag, value)
    yield
    for flag, value in before.items():
        jax.config.update(flag, value)
