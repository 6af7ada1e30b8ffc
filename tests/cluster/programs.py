"""Small programs for the tests of workers."""

import numpy as np
from soak import FIXED, clinic, joint, lab, pondering, product

import triskel as tk

__all__ = ["FIXED", "clinic", "joint", "lab", "pondering", "product"]

ARGUMENTS = {"x": np.array([1.5, -2.0, 3.0]), "y": np.array([2.0, 0.25, -4.0])}
PRODUCTS = [3.0, -0.5, -12.0]


def shared(host, key, **options):
    with host:
        return tk.cast(tk.load(key, dtype=tk.float64, **options), FIXED)


def opened(host, value):
    with host:
        return tk.cast(value, tk.float64)


@tk.computation
def overlap():
    x, y = shared(clinic, "x.npy"), shared(lab, "y.npy")
    with joint:
        total = tk.sum(x * y)
    return opened(clinic, total)


def stock(site):
    """Give the clinic and the lab their files, for which `overlap` is -9.5."""
    np.save(site.data("clinic") / "x.npy", ARGUMENTS["x"])
    np.save(site.data("lab") / "y.npy", ARGUMENTS["y"])
    return site


def run(runtime, computation=product, arguments=ARGUMENTS):
    """Return a program's first output, as plain Python."""
    return runtime.evaluate_computation(computation, arguments)["output_0"].tolist()
