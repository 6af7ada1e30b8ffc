import numpy as np
import pytest

import triskel.moose as pm


class Stage:
    """Moose's usual placements, and a runtime for them."""

    alice, bob, carole = hosts = tuple(map(pm.host_placement, ("alice", "bob", "carole")))
    rep = pm.replicated_placement("rep", players=hosts)
    mir = pm.mirrored_placement("mir", players=hosts)

    def __init__(self):
        self.runtime = pm.LocalMooseRuntime(["alice", "bob", "carole", "dave"])
        self.runtime.set_default()

    def computation(self, function, arrays, dtype, where):
        """Alice's arrays, with floats cast to `dtype`, go through `function` to Bob."""

        @pm.computation
        def body():
            with self.alice:
                xs = [pm.constant(np.asarray(array)) for array in arrays]
                xs = [pm.cast(x, dtype) if x.vtype.dtype.is_float else x for x in xs]
            with where:
                y = function(*xs)
            with self.bob:
                encoded = getattr(y.vtype, "dtype", pm.bool_).is_fixedpoint
                return pm.cast(y, pm.float64) if encoded else pm.identity(y)

        return body

    def run(self, function, *arrays, dtype=None, where=rep):
        """Runs the computation after a trip through the text format."""
        body = self.computation(function, arrays, dtype or pm.fixed(8, 27), where)
        text = pm.trace_and_compile(body).to_textual()
        compiled = pm.MooseComputation.from_textual(text)
        assert compiled.to_textual() == text
        return self.runtime.evaluate_compiled(compiled)["output_0"]

    def on_host(self, function, *arrays, dtype=pm.float64):
        return self.run(function, *arrays, dtype=dtype, where=self.alice)


@pytest.fixture
def stage():
    yield Stage()
    pm.set_current_runtime(None)
