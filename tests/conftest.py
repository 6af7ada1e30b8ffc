import gc
import os
import signal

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
