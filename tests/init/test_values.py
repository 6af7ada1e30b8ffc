"""The arrays that initializers make."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

from triskel.init import Constant, Normal, Orthogonal, Uniform, VarianceScale, Zeros, _sampling

KEY = jax.random.key(0, impl="rbg")  # It compiles faster than the default.
SHAPE, FAN_IN, FAN_OUT = (64, 128, 3, 2), 768, 384
UNIT = VarianceScale.Constant(1)


@pytest.fixture(params=["float16", "bfloat16", "float32", "float64", "complex64", "complex128"])
def kind(request):
    with jax.enable_x64(request.param in ("float64", "complex128")):
        yield jnp.dtype(request.param)


def wide(array):
    return np.asarray(array).astype(complex if array.dtype.kind == "c" else float)


def real_parts(array):
    """The real numbers in `array`, scaled so that each should have the variance of the whole."""
    values = wide(array).ravel()
    return [values.real * 2**0.5, values.imag * 2**0.5] if values.dtype == complex else [values]


def assert_distributed(array, variance, kurtosis, cdf):
    """Mean, variance and correlation within 4.5 standard errors, and a Kolmogorov test."""
    parts = [part / math.sqrt(variance) for part in real_parts(array)]
    error = 4.5 / math.sqrt(array.size)
    for part in parts:
        assert abs(part.mean()) < error
        assert abs(np.mean(part**2) - 1) < error * math.sqrt(kurtosis - 1)
        distance = np.abs(cdf(np.sort(part)) - np.linspace(0, 1, part.size)).max()
        assert distance < error / 2  # As unlikely as 4 sigma.
    assert len(parts) == 1 or abs(np.mean(parts[0] * parts[1])) < error


def test_uniform_has_its_variance_and_fills_its_range(kind):
    # This limit lies just under a number of both 16-bit kinds, so a plain cast would pass it.
    limit = 0.75 * (1 - 2**-13)
    gain = limit / math.sqrt(3 / FAN_IN)
    array = Uniform().tensor(SHAPE).gain(gain).kind(kind).build(KEY)
    assert (array.shape, array.dtype) == (SHAPE, kind)
    assert_distributed(array, gain**2 / FAN_IN, 1.8, lambda x: 0.5 + x / math.sqrt(12))
    for part in real_parts(array):
        assert 0.99 * limit < part.max() <= limit
        assert 0.99 * limit < -part.min() <= limit


def test_normal_has_its_variance_and_its_tails(kind):
    array = Normal().tensor(SHAPE).gain(2).kind(kind).build(KEY)
    assert (array.shape, array.dtype) == (SHAPE, kind)
    assert_distributed(array, 4 / FAN_IN, 3, ndtr)
    assert np.abs(real_parts(array)).max() > 3.5 * math.sqrt(4 / FAN_IN)


def assert_orthonormal(matrix, eps):
    short = matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T
    # Rounding each element moves a product of unit vectors by eps at most. QR adds its own.
    error = eps + 8 * min(eps, 2.0**-23)
    np.testing.assert_allclose(short @ short.conj().T, np.eye(len(short)), rtol=0, atol=error)


def test_orthogonal_rows(kind):
    array = Orthogonal().tensor((6, 4, 3)).gain(2).fan_in(99).kind(kind).build(KEY)
    assert (array.shape, array.dtype) == ((6, 4, 3), kind)
    assert_orthonormal(wide(array).reshape(6, 12) / 2, float(jnp.finfo(kind).eps))


@pytest.mark.parametrize(("shape", "dtype"), [((12, 6), "float32"), ((6, 4, 3), "complex64")])
def test_orthogonal_favours_no_direction(shape, dtype):
    keys = (jax.random.key(seed, impl="rbg") for seed in range(300))
    matrices = wide(np.array([Orthogonal()(key, shape, dtype) for key in keys]))
    assert_orthonormal(matrices[0].reshape(shape[0], -1), 2.0**-23)
    # Straight from QR, the first element's real part would always be negative.
    assert np.abs(matrices.mean(0)).max() < 4.5 / math.sqrt(12 * 300)
    np.testing.assert_allclose((np.abs(matrices) ** 2).mean(0), 1 / 12, rtol=4.5 * (2 / 300) ** 0.5)


def test_orthogonal_survives_a_singular_draw(monkeypatch):
    monkeypatch.setattr(jax.random, "normal", lambda key, shape, dtype: jnp.zeros(shape, dtype))
    uncached = jax.jit(lambda: _sampling.orthogonal.__wrapped__(KEY, (3, 3), np.dtype("f4"), 1.0))
    assert_orthonormal(wide(uncached()), 2.0**-23)


def test_constants_ignore_gain_and_need_no_key(kind):
    for initializer, value in [(Zeros(), 0), (Constant(-1.5), -1.5)]:
        array = initializer.tensor((2, 3)).gain(5).kind(kind).build()
        np.testing.assert_array_equal(array, np.full((2, 3), value, kind), strict=True)


@pytest.mark.parametrize(
    ("scale", "shape", "fans", "variance"),
    [
        (VarianceScale.FanIn, SHAPE, {}, 1 / FAN_IN),
        (VarianceScale.FanOut, SHAPE, {}, 1 / FAN_OUT),
        (VarianceScale.FanAvg, SHAPE, {}, 2 / (FAN_IN + FAN_OUT)),
        (VarianceScale.Constant(0.09), SHAPE, {"fan_in": 5}, 0.09),
        (VarianceScale.Constant(0), SHAPE, {}, 0),
        (VarianceScale.FanAvg, SHAPE, {"fan_in": 16}, 2 / (16 + FAN_OUT)),
        (VarianceScale.FanAvg, SHAPE, {"fan_out": 16}, 2 / (FAN_IN + 16)),
        (VarianceScale.FanIn, (7,), {}, 1),
        (VarianceScale.FanOut, (7,), {}, 1 / 7),
        (VarianceScale.FanAvg, (), {}, 1),
    ],
)
def test_the_scale_and_the_fans_set_the_variance(scale, shape, fans, variance):
    builder = Normal(scale).tensor(shape).fan_in(fans.get("fan_in")).fan_out(fans.get("fan_out"))
    want = wide(Normal(UNIT)(KEY, shape)) * math.sqrt(variance)
    np.testing.assert_allclose(builder.build(KEY), want, rtol=2**-22)


def test_the_key_alone_decides_the_values():
    want = Normal()(jax.random.key(0), (8, 16))
    assert want.dtype == jnp.float32
    builder = Normal().tensor((8, 16))
    builder.gain(2)  # This makes a new builder, and leaves the old one as it was.
    np.testing.assert_array_equal(builder.build(jax.random.PRNGKey(0)), want)
    assert not np.array_equal(builder.build(jax.random.key(1)), want)


def test_jax_order_holds_the_same_weights_with_the_axes_moved():
    ours = Uniform().tensor(SHAPE).gain(3).fan_out(9).build(KEY)
    theirs = Uniform().for_jax(gain=3, fan_out=9)(KEY, (3, 2, 128, 64))
    np.testing.assert_array_equal(theirs, np.asarray(ours).transpose(2, 3, 1, 0))


def test_derivatives_reach_the_numbers_unless_stopped():
    def build(x, requires_grad=True):
        builders = [
            Uniform().tensor((7,)).gain(x).kind("bfloat16"),
            Normal(VarianceScale.Constant(x**2)).tensor((7,)),
            Orthogonal().tensor((6, 4, 3)).gain(x),
            Constant(x).tensor((7,)),
        ]
        return [builder.requires_grad(requires_grad).build(KEY) for builder in builders]

    def stopped(x):
        return sum(array.sum().astype(float) for array in build(x, requires_grad=False))

    # Each array is proportional to x, so at 1 it is its own derivative.
    (values, slopes), gradient = jax.jit(
        lambda x: (jax.jvp(build, (x,), (1.0,)), jax.grad(stopped)(x))
    )(1.0)
    for value, slope in zip(values, slopes, strict=True):
        np.testing.assert_allclose(wide(slope), wide(value), rtol=float(jnp.finfo(value).eps))
    assert gradient == 0


def test_an_empty_shape_needs_only_the_fans_that_it_uses():
    assert jax.eval_shape(lambda: Normal()(KEY, (0, 3))).shape == (0, 3)
    assert jax.eval_shape(lambda: Orthogonal()(KEY, (3, 0))).shape == (3, 0)


def test_float64_warns_when_jax_has_it_switched_off():
    with pytest.warns(UserWarning, match="float64"):
        assert Zeros()(KEY, (2, 3), "float64").dtype == jnp.float32


def test_placement():
    cpu = jax.devices("cpu")[0]
    for device in ("cpu", cpu):
        array = Zeros().tensor((2, 3)).device(device).build()
        assert array.committed
        assert array.device == cpu
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Explicit,), devices=[cpu])
    rows = jax.NamedSharding(mesh, jax.P("rows", None))
    with jax.set_mesh(mesh):
        for initializer in (Zeros(), Zeros().for_jax()):
            assert initializer(KEY, (2, 3), out_sharding=rows).sharding == rows
