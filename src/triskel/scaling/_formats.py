"""Narrow floating-point formats, simulated inside wider ones."""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.scaling import _checks as check
from triskel.scaling._scale import widen


@dataclasses.dataclass(frozen=True)
class FPFormat:
    """A format with a sign bit and subnormals, and no codes for infinity or NaN.

    `rounding` is "stochastic" or "nearest", whose ties go toward zero. `srbits` is how many random
    bits stochastic rounding uses; 0 means one for each mantissa bit that is dropped, up to 31.
    """

    exponent_bits: int
    mantissa_bits: int
    rounding: str = "stochastic"
    srbits: int = 0

    def __post_init__(self) -> None:
        check.integer("exponent_bits", self.exponent_bits, 2, 11)
        check.integer("mantissa_bits", self.mantissa_bits, 0, 23)
        check.choice("rounding", self.rounding, ["stochastic", "nearest"])
        check.integer("srbits", self.srbits, 0, 23 - self.mantissa_bits)
        if self.srbits and self.rounding == "nearest":
            raise ArgumentError(f"srbits must be 0 with rounding='nearest', not {self.srbits}")

    def __str__(self) -> str:
        return f"E{self.exponent_bits}M{self.mantissa_bits}"

    @property
    def bits(self) -> int:
        """The width, sign included."""
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def _max_exponent(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def max_absolute_value(self) -> float:
        """The largest value."""
        return math.ldexp(2 - 2.0**-self.mantissa_bits, self._max_exponent)

    @property
    def min_absolute_normal(self) -> float:
        """The least positive value that has all its mantissa bits."""
        return math.ldexp(1, -self._max_exponent)

    @property
    def min_absolute_subnormal(self) -> float:
        """The least positive value."""
        return math.ldexp(1, -self._max_exponent - self.mantissa_bits)

    def quantise(self, x: ArrayLike, *, key: jax.Array | None = None) -> jax.Array:
        """Round `x` to this format, keeping its dtype. Stochastic rounding needs `key`.

        Values out of range, infinities too, become the largest value; NaN stays. Like any rounding
        it has a gradient of zero.
        """
        return _quantise(self, *self._operands(x, key))

    def quantise_fwd(self, x: ArrayLike, *, key: jax.Array | None = None) -> jax.Array:
        """Round the value, and pass its gradient through unchanged."""
        return _quantise_fwd(self, *self._operands(x, key))

    def quantise_bwd(self, x: ArrayLike, *, key: jax.Array | None = None) -> jax.Array:
        """Keep the value, and round its cotangent. Forward-mode tangents pass unchanged."""
        return _quantise_bwd(self, *self._operands(x, key))

    def _operands(self, x: ArrayLike, key: jax.Array | None) -> tuple[jax.Array, jax.Array | None]:
        x = check.array("x", x)
        if not check.is_float(x):
            raise ArgumentTypeError(f"x must hold real floats, not {x.dtype}")
        if self.rounding == "nearest":
            return x, None
        return x, check.random_key("key", key, "stochastic rounding")


def _ceiling(fmt: FPFormat, dtype: Any) -> float:
    """The largest value that both `fmt` and `dtype` hold."""
    info = jnp.finfo(dtype)
    limit = min(fmt.max_absolute_value, float(info.max))
    step = math.ldexp(1, math.frexp(limit)[1] - 1 - min(fmt.mantissa_bits, info.nmant))
    return limit // step * step


def _mix(x: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: each bit of a 32-bit word flips about half of the result's."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = (x ^ (x >> shift)) * np.uint32(multiplier)
    return x ^ (x >> 16)


def _noise(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """32 random bits for each element, as a keyed hash of its position.

    A model rounds in hundreds of places. This fuses with each rounding, where `jax.random.bits`
    would cost more than the model itself, both to compile and to run.
    """
    bits = jax.lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    for word in _mix(jax.random.key_data(key) + np.uint32(0x9E3779B9)):  # `_mix` leaves 0 at 0.
        bits = _mix(bits + word)
    return bits


@functools.partial(jax.jit, static_argnums=0)
def _quantise(fmt: FPFormat, x: jax.Array, key: jax.Array | None) -> jax.Array:
    # All on the bits: XLA's float arithmetic flushes subnormals to zero.
    wide = widen(jax.lax.stop_gradient(x))
    info = jnp.finfo(wide.dtype)
    uint, sint = np.dtype(f"uint{info.bits}").type, np.dtype(f"int{info.bits}").type
    top, stored, bias = info.bits - 1, info.nmant, info.maxexp - 1

    def bits_of(value: float) -> Any:
        return np.array(value, wide.dtype).view(uint)

    bits = jax.lax.bitcast_convert_type(wide, uint)
    sign = bits & uint(1 << top)
    size = jnp.minimum(bits ^ sign, bits_of(_ceiling(fmt, x.dtype)))

    # The value is significand * 2**last. Count the significand's bits below the format's step.
    field = jnp.maximum(size >> stored, 1)
    significand = size - ((field - 1) << stored)
    last = field.astype(sint) - (bias + stored)
    leading = last + top - jax.lax.clz(significand).astype(sint)
    step = jnp.maximum(leading, -fmt._max_exponent) - fmt.mantissa_bits
    dropped = jnp.clip(step - last, 0, 2 * top).astype(uint)

    # What they hold, as a fraction of the step, in units of 2**-top.
    within = jnp.minimum(dropped, top)
    remainder = significand & ((uint(1) << within) - 1)
    fraction = remainder << (top - within) >> (dropped - within)

    if key is None:
        offset = uint((1 << (top - 1)) - 1)  # Just short of a half, so a tie goes toward zero.
    else:
        available = stored - fmt.mantissa_bits
        count = fmt.srbits or min(available, 31)
        offset = (_noise(key, x.shape) >> 1 >> (31 - count)).astype(uint) << (top - count)
        if count < available:
            offset += uint(1 << (top - count - 1))  # Few bits alone would round down too often.
    up = (fraction + offset) >> top

    # A carry out of the mantissa lands in the exponent, which is right. Below the format's first
    # step, the only choices are zero and that step.
    size = jnp.where(
        dropped <= stored,
        size - remainder + (up << within),
        up * bits_of(fmt.min_absolute_subnormal),
    )
    rounded = jax.lax.bitcast_convert_type(sign | size, wide.dtype)
    return jnp.where(jnp.isnan(wide), wide, rounded).astype(x.dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantise_fwd(fmt: FPFormat, x: jax.Array, key: jax.Array | None) -> jax.Array:
    return _quantise(fmt, x, key)


@_quantise_fwd.defjvp
def _quantise_fwd_jvp(fmt: FPFormat, primals: Any, tangents: Any) -> Any:
    return _quantise_fwd(fmt, *primals), tangents[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _quantise_bwd(fmt: FPFormat, x: jax.Array, key: jax.Array | None) -> jax.Array:
    return x


@_quantise_bwd.defjvp
def _quantise_bwd_jvp(fmt: FPFormat, primals: Any, tangents: Any) -> Any:
    # `custom_vjp` would forbid forward mode. A linear solve is JAX's public way to give a linear
    # map a transpose of one's own: here the identity, whose transpose rounds.
    x, key = primals
    tangent = jax.lax.custom_linear_solve(
        lambda t: t,
        tangents[0],
        solve=lambda _, t: t,
        transpose_solve=lambda _, cotangent: _quantise(fmt, cotangent, key),
    )
    return x, tangent
