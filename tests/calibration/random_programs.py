"""Random programs, calibrated and then run on the workers' own path beside NumPy's float64.

PYTHONPATH=tests python tests/calibration/random_programs.py FIRST COUNT
"""

import random
import sys
import warnings
from types import SimpleNamespace

import numpy as np
from protocols.parties import Unwatched
from scipy import special
from three_parties import on_shares

import triskel as tk
from triskel.compiler.passes import prepare
from triskel.graph import encoding
from triskel.reports.ranges import standings

SIZE = 6
TYPES = [tk.fixed(13, 18), tk.fixed(25, 18), tk.fixed(24, 40), tk.fixed(13, 18, rounding="nearest")]
#: Each takes vectors a, b and c and a public number k, and gives a vector with no jump in it.
STATEMENTS = [
    "{a} + {b}", "{a} - {k}", "{a} * {b}", "{a} * {a}", "{a} * {k}", "{a} / {k}", "{a} * 4",
    "{a} * {b} * {k}", "{a} * {b} - {c} * {a}", "{a} * {b} * 0.0078125 + {c}", "-({a} * {b}) * {k}",
    "{a} / (abs({b}) + 0.1)", "{k} / ({a} * {a} + 0.5)", "({a} @ {b}) + {c}", "{a} @ MATRIX",
    "xp.outer({a}, {b}) @ {c}", "({a} * {b}).sum() - {b}", "xp.cumsum({a})", "{a}.mean() + {b}",
    "xp.var({a}) + {b}", "xp.std({a}) - {b}", "xp.prod(xp.tanh({a}[:3])) + {b}", "{a}.max() - {b}",
    "xp.sort({a})", "xp.exp(-abs({a}))", "xp.log(abs({a}) + 0.5)", "xp.sqrt({a} * {a} + 0.01)",
    "xp.tanh({a}) * {b}", "xp.softmax({a}) * {b}", "xp.maximum({a}, {b})", "xp.sigmoid({a})",
    "xp.where({a} > {b}, {a}, {b})", "xp.where({a} < {k}, {a}, {k})", "xp.softplus({a}) + {b}",
    "xp.where({a} > 1, xp.log({a}), 0)", "xp.concatenate([{a}[:2], {b}[2:] * {k}])",
    "xp.log_softmax({a})", "xp.erf({a})", "xp.sin({a}) * {b}", "xp.gelu({a})",
    "xp.softmax(xp.where(MATRIX[0] > 0, {a}, -INFINITY))",
    "{a} * xp.rsqrt(({a} * {a}).mean() + 1e-3)",
    "xp.cast(xp.cast({a}, WIDE) * {k}, TYPE)", "xp.loop(4, lambda _, t: t * 0.9 + {b}, {a})",
    "xp.loop(3, lambda _, t: xp.tanh(t * {b}) + {c}, {a})",
]  # fmt: skip


def _loop(turns, body, carry):
    for turn in range(turns):
        carry = body(turn, carry)
    return carry


FLOATS = SimpleNamespace(
    **{name: getattr(np, name) for name in dir(np) if not name.startswith("_") and name != "core"},
    softmax=special.softmax,
    log_softmax=special.log_softmax,
    sigmoid=special.expit,
    erf=special.erf,
    gelu=lambda x: x * special.ndtr(x),
    softplus=lambda x: np.logaddexp(x, 0),
    rsqrt=lambda x: x**-0.5,
    cast=lambda x, dtype: x,
    loop=_loop,
)


def source_of(seed):
    rng, names, lines = random.Random(seed), ["x", "y", "z"], ["def program(x, y, z):"]
    for i in range(rng.randint(1, 4)):
        k = float(f"{rng.choice([1, -1]) * 2 ** rng.uniform(-4, 4):.3g}")
        statement = rng.choice(STATEMENTS)
        filled = statement.format(a=names[-1], b=rng.choice(names), c=rng.choice(names), k=k)
        lines.append(f"    v{i} = {filled}")
        names.append(f"v{i}")
    return "\n".join([*lines, f"    return {names[-1]}\n"])


def check(seed):
    """Each sample must be within the tolerance, and far larger data must never wrap in silence."""
    source, dtype, rng = source_of(seed), TYPES[seed % len(TYPES)], np.random.default_rng(seed)
    tolerance, scale = rng.choice([1e-2, 1e-3, 1e-4]), rng.choice([0.05, 1, 1, 8])
    given = {"MATRIX": np.random.default_rng(0).normal(size=(SIZE, SIZE)), "INFINITY": np.inf}
    given |= {
        "TYPE": dtype,
        "WIDE": tk.fixed(dtype.whole + 20, dtype.frac, rounding=dtype.rounding),
    }
    secure, plain = ({**given, "xp": xp} for xp in (tk, FLOATS))
    for names in (secure, plain):
        exec(compile(source, "program.py", "exec"), names)

    def sample(size):
        values = np.round(size * rng.normal(size=(3, SIZE)) * 2**18) / 2**18
        return dict(zip("xyz", values, strict=True))

    samples = [sample(scale) for _ in range(4)]
    computation, _ = on_shares(
        secure["program"], *samples[0].values(), dtype=dtype, shaped=seed % 5
    )
    samples = [{x: each[x] for x in computation.trace().arguments} for each in samples]
    program = encoding.loads(
        encoding.dumps(tk.calibrate(computation, samples, tolerance=tolerance))
    )
    doubts = [x.why for x in standings(prepare(program)).values() if x.name == "neither"]
    assert not doubts, (source, doubts)

    def error(arguments):
        (got,) = Unwatched().evaluate_computation(program, arguments).values()
        with np.errstate(all="ignore"):
            want = plain["program"](**{**sample(0), **arguments})
        return np.abs(got - want).max(), np.abs(want).max()

    with warnings.catch_warnings():
        warnings.simplefilter("error", tk.RangeWarning)
        off, size = error(samples[0])
        assert off <= tolerance * (size or 1), (source, dtype, tolerance, scale, off / size)
        try:
            off, larger = error({name: 12 * x for name, x in samples[1].items()})
        except (tk.RangeError, tk.RangeWarning):
            return
        assert off <= max(size, larger, 1) / 2, (source, dtype, tolerance, scale, off, larger)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except (AssertionError, tk.TriskelError) as error:
            print(f"Seed {seed}: {error!r}\n{source_of(seed)}", flush=True)
