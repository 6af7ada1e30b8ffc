import gc

import pytest


def pytest_collection_finish():
    """Plans are many short-lived objects. Searching every imported library with them is slow."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000, 5, 10)


@pytest.fixture
def unoptimised():
    """Skip LLVM's slow passes, which would take nearly all the time of a test on small arrays.

    XLA's own rewrites, which could spoil a rounding, still run.
    """
    import jax

    flag = "jax_disable_most_optimizations"
    before = jax.config.values[flag]
    jax.config.update(flag, True)
    yield
    jax.config.update(flag, before)
