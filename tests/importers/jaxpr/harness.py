"""Running a JAX function on shares, in a rehearsal, on a host, and in JAX itself."""

import inspect

import jax
import numpy as np

import triskel as tk
from triskel.compiler.passes import prepare

left, right, dealer = map(tk.host_placement, ["left", "right", "dealer"])
joint = tk.replicated_placement("joint", players=[left, right, dealer])
FIXED = tk.fixed(13, 18)
STEP = 2.0**-18


def on_grid(x, frac=18):
    """Inputs that encode exactly, so that every error comes from the program."""
    x = np.asarray(x)
    return np.rint(x * 2.0**frac) / 2.0**frac if x.dtype.kind == "f" else x


def computation(fn, arrays, dtype=FIXED, place=joint, wrap=tk.from_jax):
    """`fn` on arrays of one owner's, who also gets every result."""

    def body(**given):
        with left:
            args = [tk.cast(x, dtype) if x.dtype.is_float else x for x in given.values()]
        with place:
            results = jax.tree.leaves(wrap(fn)(*args))
        with left:
            return [
                tk.cast(x, tk.float64) if x.dtype.is_fixedpoint else tk.identity(x) for x in results
            ]

    annotations = {
        f"x{i}": tk.Argument(left, dtype=tk.dtypes.from_numpy(x.dtype), shape=x.shape)
        for i, x in enumerate(arrays)
    }
    kind = inspect.Parameter.KEYWORD_ONLY
    body.__signature__ = inspect.Signature(
        [inspect.Parameter(name, kind, annotation=a) for name, a in annotations.items()]
    )
    body.__annotations__ = annotations
    return tk.computation(body), dict(zip(annotations, arrays, strict=True))


def outputs_of(result):
    return [np.asarray(result[f"output_{i}"]) for i in range(len(result))]


def rehearsed(fn, *arrays, **options):
    return outputs_of(tk.rehearse(*computation(fn, arrays, **options)).check())


def on_shares(fn, *arrays, **options):
    return outputs_of(tk.LocalRuntime().evaluate_computation(*computation(fn, arrays, **options)))


def on_host(fn, *arrays):
    return rehearsed(fn, *arrays, dtype=tk.float64, place=left)


def in_jax(fn, *arrays, x64=True):
    # Unoptimised, since each program runs once on tiny arrays.
    options = {"xla_backend_optimization_level": 0}
    with jax.enable_x64(x64):
        return [
            np.asarray(x) for x in jax.tree.leaves(jax.jit(fn, compiler_options=options)(*arrays))
        ]


def graph_of(fn, *arrays, **options):
    return prepare(computation(fn, arrays, **options)[0].trace())


def secret_ops(fn, *arrays, **options):
    return [node.op for node in graph_of(fn, *arrays, **options).nodes if node.secret]


def assert_same(got, want, atol=0.0):
    assert len(got) == len(want)
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        assert (ours.dtype.kind == "f") == (theirs.dtype.kind == "f")
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol)
        else:
            np.testing.assert_array_equal(ours, theirs)
