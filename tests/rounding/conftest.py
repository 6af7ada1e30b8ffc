import jax
import pytest


@pytest.fixture
def unoptimised():
    """Skip LLVM's slow passes. XLA's own rewrites, which could spoil a rounding, still run."""
    flag = "jax_disable_most_optimizations"
    before = jax.config.values[flag]
    jax.config.update(flag, True)
    yield
    jax.config.update(flag, before)
