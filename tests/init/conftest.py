import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These arrays are small, so LLVM's optimiser would take nearly all the time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
