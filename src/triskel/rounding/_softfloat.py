"""Float addition and stochastic rounding, in integer arithmetic.

Float instructions cannot be trusted with a rounding error. CPUs flush subnormals, and XLA cancels
`(x + c) - c`, fuses a product into the next sum, and skips roundings to 16 bits. None of that
touches integers, so the same operands and key give the same bits however the call is compiled.

A "word" is a uint32, or a uint64 if a float64 takes part. The code leans on XLA's rule that a shift
by a negative amount, or by the word's width or more, gives zero.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from triskel.rounding._formats import Format, format_of

# Far outside every format's range: zero never decides an alignment, and infinity always overflows.
_ZERO_EXPONENT = -(2**14)
_INFINITE_EXPONENT = 2**14


class Unpacked(NamedTuple):
    """The number ±(high + low / 2**w) * 2**(exponent - w + 1), for w-bit words.

    It is normalised if it is zero or the top bit of `high` is set.
    """

    negative: jax.Array
    exponent: jax.Array
    high: jax.Array
    low: jax.Array
    nan: jax.Array


def exact_sum(terms: Sequence[jax.Array], word: np.dtype) -> Unpacked:
    """One float array, or the sum of two of one shape, normalised. If inexact, `low` is not 0."""
    numbers = [_unpack(term, word) for term in terms]
    if len(numbers) == 1:
        return _normalise(numbers[0])
    # Exponents must order the magnitudes. They do already if subnormals begin at the same place.
    if len({format_of(term.dtype).min_exponent for term in terms}) > 1:
        numbers = [_normalise(number) for number in numbers]
    return _normalise(_add(*numbers))


def _unpack(x: jax.Array, word: np.dtype) -> Unpacked:
    """Read a float of any format, exactly. Subnormals are left unnormalised."""
    form = format_of(x.dtype)
    bits = lax.bitcast_convert_type(x, form.unsigned).astype(word)
    code = bits & (form.sign_bit - 1)
    # Subnormals share the first binade's step, and lack its implicit leading one.
    binade = jnp.maximum(code >> form.mantissa_bits, 1) - 1
    significand = code - (binade << form.mantissa_bits)
    exponent = binade.astype(jnp.int32) + form.min_exponent
    if form.has_infinity:
        exponent = jnp.where(code == form.overflow_code, _INFINITE_EXPONENT, exponent)
        nan = code > form.overflow_code
    elif form.has_negative_zero:
        nan = code == form.nan_code
    else:
        nan = bits == form.nan_code
    high = significand << (_width(bits) - 1 - form.mantissa_bits)
    return Unpacked(bits != code, exponent, high, jnp.zeros_like(high), nan)


def _normalise(number: Unpacked) -> Unpacked:
    high, low = number.high, number.low
    spare = lax.clz(high)
    # Only operands of like size cancel, and those leave nothing in `low`: `high` tells of zero.
    return number._replace(
        exponent=jnp.where(high == 0, _ZERO_EXPONENT, number.exponent - spare.astype(jnp.int32)),
        high=(high << spare) | (low >> (_width(high) - spare)),
        low=low << spare,
    )


def _add(x: Unpacked, y: Unpacked) -> Unpacked:
    """Sum two one-word numbers, to two words."""
    x_leads = (x.exponent > y.exponent) | ((x.exponent == y.exponent) & (x.high >= y.high))
    lesser_exponent = jnp.minimum(x.exponent, y.exponent)
    exponent = jnp.maximum(x.exponent, y.exponent) + 1  # One place more makes room for a carry.
    greater = jnp.where(x_leads, x.high, y.high) >> 1
    lesser, low = _shift_down(jnp.where(x_leads, y.high, x.high), exponent - lesser_exponent)

    opposed = x.negative != y.negative
    borrow = (low != 0).astype(low.dtype)
    high = jnp.where(opposed, greater - lesser - borrow, greater + lesser)
    return Unpacked(
        negative=jnp.where(x_leads, x.negative, y.negative) & ~(opposed & (high == 0)),
        exponent=exponent,
        high=high,
        low=jnp.where(opposed, -low, low),
        nan=x.nan | y.nan | (opposed & (lesser_exponent == _INFINITE_EXPONENT)),
    )


def round_to(number: Unpacked, form: Format, noise: jax.Array, weighted: bool) -> jax.Array:
    """Round a normalised number to a neighbour in `form`, as the uint32 `noise` decides.

    The outer neighbour's chance is the dropped fraction of a step, within 2**-32; or one half, if
    not `weighted`. Past the largest finite value there is no outer neighbour to be fair to, so
    rounding is to nearest, and overflows just where ordinary arithmetic does.
    """
    word, width = number.high.dtype, _width(number.high)
    binade = number.exponent - form.min_exponent
    dropped = (width - 1 - form.mantissa_bits) + jnp.maximum(-binade, 0)
    kept, fraction = _shift_down(number.high, dropped)
    fraction |= (number.low >> dropped.astype(word)) | (number.low != 0).astype(word)
    # The leading one of `kept` carries into the exponent field, as does a step out of a binade.
    last_binade = form.max_code >> form.mantissa_bits
    code = (jnp.clip(binade, 0, last_binade).astype(word) << form.mantissa_bits) + kept

    half = word.type(1 << (width - 1))
    threshold = noise.astype(word) << (width - 32)
    outward = threshold < fraction if weighted else (threshold < half) & (fraction != 0)
    nearest_is_outward = fraction > half - word.type(form.max_code % 2)  # Ties go to even.
    outward = jnp.where(code == word.type(form.max_code), nearest_is_outward, outward)
    code = jnp.minimum(code + outward.astype(word), word.type(form.overflow_code))
    return _pack(number, code, form)


def _pack(number: Unpacked, code: jax.Array, form: Format) -> jax.Array:
    """The float with this magnitude code and the sign of `number`, or NaN if that is."""
    negative = number.negative if form.has_negative_zero else number.negative & (code != 0)
    bits = jnp.where(negative, code | code.dtype.type(form.sign_bit), code)
    bits = jnp.where(number.nan, code.dtype.type(form.nan_code), bits)
    return lax.bitcast_convert_type(bits.astype(form.unsigned), form.dtype)


def _shift_down(high: jax.Array, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`high / 2**places` as a whole word and a fraction word.

    Where bits may fall off the end, the fraction is made odd, so that it cannot pass for exact.
    """
    width = _width(high)
    sticky = ((places > width) & (high != 0)).astype(high.dtype)
    places = places.astype(high.dtype)
    return high >> places, (high << (width - places)) | (high >> (places - width)) | sticky


def _width(word: jax.Array) -> int:
    return 8 * word.dtype.itemsize
