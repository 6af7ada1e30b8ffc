import gc

import pytest


@pytest.fixture(autouse=True)
def _run_quickly(unoptimised):
    """JAX's caches only grow, so each object is searched for cycles once, after its own test."""
    gc.disable()
    yield
    gc.collect()
    gc.freeze()
    gc.enable()
