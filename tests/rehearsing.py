"""A runtime that only rehearses: the same rounding and range checks, far faster, with no saves."""

import triskel as tk


class Rehearsing(tk.LocalRuntime):
    def evaluate_computation(self, computation, arguments=None, *, progress=None):
        return tk.rehearse(computation, arguments, storage=self.storage).check()
