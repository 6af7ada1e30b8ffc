import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
    """These tests compile many tiny programs and run each once, so optimising them is waste."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
