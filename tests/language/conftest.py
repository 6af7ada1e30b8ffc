import inspect

import numpy as np
import pytest

import triskel as tk


class Trio:
    """Three hosts, and a short way to run a function of arrays on them."""

    ann, ben, cat = map(tk.host_placement, ["ann", "ben", "cat"])
    joint = tk.replicated_placement("joint", [ann, ben, cat])
    mirror = tk.mirrored_placement("mirror", [ann, ben, cat])
    fixed = tk.fixed(13, 18)

    def computation(self, function, arrays, where, declared=True):
        """Ann owns the arrays, `function` runs on `where`, and Ben gets what it gives."""

        def body(*xs):
            with where:
                results = function(*xs)
            with self.ben:
                many = isinstance(results, tuple)
                return [tk.identity(x) for x in (results if many else [results])]

        def parameter(name, array):
            encoded = where == self.joint and array.dtype.kind == "f"
            dtype, shape = self.fixed if encoded else array.dtype, array.shape if declared else None
            note = tk.Argument(self.ann, dtype, shape=shape)
            return inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation=note)

        arguments = {f"x{i}": np.asarray(array) for i, array in enumerate(arrays)}
        body.__signature__ = inspect.Signature([parameter(*item) for item in arguments.items()])
        return tk.computation(body), arguments

    def trace(self, function, *arrays, where=joint):
        return self.computation(function, arrays, where)[0].trace()

    def run(self, function, *arrays, where=joint, declared=True, real=False):
        """With `real`, by the protocols; otherwise in the clear."""
        runner = tk.LocalRuntime().evaluate_computation if real else tk.rehearse
        results = list(runner(*self.computation(function, arrays, where, declared)).values())
        return results[0] if len(results) == 1 else results


@pytest.fixture
def trio():
    yield Trio()
    tk.set_current_runtime(None)
