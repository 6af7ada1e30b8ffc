"""Descriptions as values: comparing, storing and reading them, and what they refuse."""

import pickle
import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from triskel import init
from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.init import Constant, Initializer, Normal, Orthogonal, Uniform, VarianceScale, Zeros

KEY = jax.random.key(0)
# Users hold files like this one. Never edit it: a new form gets a new version and a new file.
GOLDEN = Path(__file__).with_name("descriptions_v1.jsonl").read_text().splitlines()
DESCRIBED = [
    Zeros(),
    Constant(-0.1),
    Constant(1 - 2.5j),
    Uniform(VarianceScale.FanAvg),
    Uniform(VarianceScale.FanOut),
    Normal(VarianceScale.FanIn),
    Normal(VarianceScale.Constant(0.0004)),
    Orthogonal(),
]


def test_the_golden_file_is_read_and_written_exactly():
    assert [Initializer.from_json(line) for line in GOLDEN] == DESCRIBED
    assert [description.to_json() for description in DESCRIBED] == GOLDEN


def test_any_number_survives_a_round_trip():
    rng = random.Random(0)
    for _ in range(100):
        x, y = (rng.uniform(-1, 1) * 10 ** rng.uniform(-300, 300) for _ in range(2))
        for made in [Constant(x), Constant(complex(x, y)), Uniform(VarianceScale.Constant(abs(x)))]:
            assert Initializer.from_json(made.to_json()) == made


def test_descriptions_compare_by_value():
    assert len(set(DESCRIBED + pickle.loads(pickle.dumps(DESCRIBED)))) == len(DESCRIBED)
    assert [eval(repr(description), vars(init)) for description in DESCRIBED] == DESCRIBED
    assert Uniform() != Normal()
    assert Constant(2) == Constant(np.float32(2)) == Constant(jnp.bfloat16(2)) == Constant(2 + 0j)
    assert len({Normal().for_jax(gain=2), Normal().for_jax(gain=2.0), Normal().for_jax()}) == 2


def test_defaults():
    assert Initializer.default() == Uniform(VarianceScale.FanAvg)
    assert VarianceScale.default() == Uniform().scale == Normal().scale == VarianceScale.FanIn


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Zeros", "JSON"),
        ("[]", "object"),
        ('{"initializer": "Zeros"}', "version None"),
        ('{"version": 2, "initializer": "Zeros"}', "version 2.*reads 1"),
        ('{"version": 1, "initializer": "Ones"}', "'Ones'.*Zeros, Constant, Uniform"),
        ('{"version": 1, "initializer": ["Zeros"]}', "choose from"),
        ('{"version": 1, "initializer": "Normal"}', "scale"),
        ('{"version": 1, "initializer": "Zeros", "gain": 2}', "gain"),
        ('{"version": 1, "initializer": "Normal", "scale": "fan_in"}', "FanIn, FanOut, FanAvg"),
        ('{"version": 1, "initializer": "Normal", "scale": -1}', "variance"),
        ('{"version": 1, "initializer": "Constant", "value": NaN}', "finite"),
        ('{"version": 1, "initializer": "Constant", "value": [1, "2"]}', "number"),
    ],
)
def test_a_damaged_description_is_refused(text, message):
    with pytest.raises(ArgumentError, match=f"^text .*{message}"):
        Initializer.from_json(text)


@pytest.mark.parametrize("kind", ["int32", bool, jnp.float8_e4m3fn, "no such dtype", 3])
def test_other_kinds_are_invalid(kind):
    with pytest.raises(init.InvalidKind, match=r"^kind must be one of float16, bfloat16"):
        Zeros().tensor((2,)).kind(kind)
    with pytest.raises(init.InitializeTensorError, match=r"^dtype must"):
        Normal()(KEY, (2,), kind)


BUILDER = Normal().tensor((2, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Orthogonal()(KEY, (3,)), ArgumentError, "shape needs at least 2 axes"),
        (lambda: Normal()(KEY, (3, 0)), ArgumentError, "fan_in is 0"),
        (lambda: Initializer.default()(KEY, (0, 3)), ArgumentError, "fan_out is 0"),
        (lambda: Normal()(KEY, (3, -1)), ArgumentError, "shape"),
        (lambda: Normal()(KEY, (3, 1.5)), ArgumentTypeError, "shape"),
        (lambda: Normal()(0, (3,)), ArgumentTypeError, "key.*jax.random.key"),
        (lambda: Normal()(np.ones((3, 2), "u4"), (3,)), ArgumentTypeError, "single key"),
        (Normal.default, ArgumentTypeError, r"call Normal\(...\)"),
        (lambda: Normal(0.02), ArgumentTypeError, r"scale.*FanIn.*Constant\(variance\)"),
        (lambda: Normal(Constant(1)), ArgumentTypeError, "scale"),
        (lambda: Normal().for_jax(gain=-1), ArgumentError, "gain"),
        (lambda: VarianceScale.Constant(-1), ArgumentError, "variance"),
        (lambda: VarianceScale.Constant("FanIn"), ArgumentTypeError, "variance"),
        (lambda: Constant(np.inf), ArgumentError, "value must be finite"),
        (lambda: Constant(np.ones(2)), ArgumentTypeError, "value must be one number"),
        (lambda: Constant(1j)(KEY, (2,)), ArgumentError, "value.*complex64"),
        (lambda: Constant(1e5)(KEY, (2,), "float16"), ArgumentError, "value.*overflows float16"),
        (lambda: jax.jit(lambda c: Constant(c).to_json())(1.0), ArgumentTypeError, "traced"),
        (lambda: Initializer.from_json({}), ArgumentTypeError, "text"),
        (lambda: BUILDER.build(), ArgumentTypeError, "key"),
        (lambda: BUILDER.gain(-1), ArgumentError, "gain"),
        (lambda: BUILDER.gain(np.nan), ArgumentError, "gain"),
        (lambda: BUILDER.gain(1j), ArgumentTypeError, "gain must be real"),
        (lambda: BUILDER.fan_in(0), ArgumentError, "fan_in"),
        (lambda: BUILDER.fan_out(2.5), ArgumentTypeError, "fan_out"),
        (lambda: BUILDER.requires_grad("no"), ArgumentTypeError, "requires_grad"),
        (lambda: BUILDER.device("abacus"), ArgumentError, "device.*'cpu'"),
        (lambda: BUILDER.device(0), ArgumentTypeError, "device"),
    ],
)
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
