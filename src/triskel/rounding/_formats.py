"""The float formats that can be rounded to, and how each lays out its bits."""

from dataclasses import dataclass
from functools import cache

import jax.numpy as jnp
import numpy as np

# float8_e8m0fnu is absent: with no sign and no zero, it cannot hold sums.
NAMES = (
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e4m3b11fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
)


@dataclass(frozen=True)
class Format:
    """A float is a sign bit, then a code that counts representable magnitudes up from zero."""

    dtype: np.dtype
    unsigned: np.dtype  # The integer type of the same width.
    bits: int
    mantissa_bits: int
    min_exponent: int  # Of the smallest normal number.
    max_code: int  # Of the largest finite number.
    nan_code: int
    has_infinity: bool

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def has_negative_zero(self) -> bool:
        """False for the "fnuz" formats, which spend that pattern on their only NaN."""
        return self.nan_code != self.sign_bit

    @property
    def overflow_code(self) -> int:
        """Infinity, or NaN where there is none. Either follows the largest finite number."""
        return self.max_code + 1


@cache
def format_of(dtype: np.dtype) -> Format:
    """Describe one of the dtypes in `NAMES`."""
    info = jnp.finfo(dtype)
    unsigned = np.dtype(f"uint{info.bits}")
    largest, nan, infinity = np.array([float(info.max), np.nan, np.inf]).astype(dtype)
    return Format(
        dtype=dtype,
        unsigned=unsigned,
        bits=info.bits,
        mantissa_bits=info.nmant,
        min_exponent=info.minexp,
        max_code=int(largest.view(unsigned)),
        nan_code=int(nan.view(unsigned)),
        has_infinity=bool(np.isinf(infinity)),
    )


def narrower(first: np.dtype, second: np.dtype) -> np.dtype:
    """The dtype with fewer bits; of two of the same width, the one that reaches higher."""
    # float8_e5m2 and its fnuz twin tie on both counts. The name picks the one with infinities.
    return min(first, second, key=lambda d: (d.itemsize, -float(jnp.finfo(d).max), d.name))
