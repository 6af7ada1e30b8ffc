"""The initializers: descriptions of starting weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.init import _checks, _json, _sampling
from triskel.init._builder import JaxOrder, TensorBuilder, sharded
from triskel.init._variance import VarianceScale


class Initializer(ABC):
    """A description of starting weights: `Zeros`, `Constant`, `Uniform`, `Normal` or `Orthogonal`.

    Descriptions are immutable and hashable, and compare by value. Shapes are (out, in, *rest), as
    in Equinox and PyTorch; `for_jax` gives the order of Flax and `jax.nn.initializers`.
    """

    @classmethod
    def default(cls) -> "Initializer":
        """`Uniform(VarianceScale.FanAvg)`: Glorot's. Call it on `Initializer` itself."""
        if cls is not Initializer:
            raise ArgumentTypeError(
                f"{cls.__name__} has no default(): call {cls.__name__}(...), or "
                "Initializer.default() for Uniform(VarianceScale.FanAvg)"
            )
        return Uniform(VarianceScale.FanAvg)

    def __call__(
        self,
        key: ArrayLike,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        out_sharding: Any = None,
    ) -> jax.Array:
        """An array of shape (out, in, *rest), in float32 unless `dtype` says otherwise."""
        builder = TensorBuilder(self, _checks.shape(shape), _checks.kind("dtype", dtype))
        return sharded(builder.build(key), out_sharding)

    def for_jax(
        self, *, gain: ArrayLike = 1.0, fan_in: int | None = None, fan_out: int | None = None
    ) -> Callable[..., jax.Array]:
        """A function `(key, shape, dtype)` for shapes in JAX's order, (*rest, in, out).

        Pass it to a Flax layer. One key gives the same weights in both orders, with the axes
        moved. The options are the builder's.
        """
        return JaxOrder(
            self,
            _checks.non_negative("gain", gain),
            _checks.fan("fan_in", fan_in),
            _checks.fan("fan_out", fan_out),
        )

    def tensor(self, shape: Sequence[int]) -> TensorBuilder:
        """Start to build an array of shape (out, in, *rest): set options, then call `build`."""
        return TensorBuilder(self, _checks.shape(shape), np.dtype("float32"))

    def to_json(self) -> str:
        """This description as versioned JSON, which every later release can read."""
        return _json.encode(self)

    @staticmethod
    def from_json(text: str | bytes) -> "Initializer":
        """The description that `to_json` wrote."""
        return _json.decode(text, (Zeros, Constant, Uniform, Normal, Orthogonal))

    @abstractmethod
    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        """The values of `tensor`. `key` is unchecked, since not every initializer needs one."""


@dataclass(frozen=True)
class Zeros(Initializer):
    """All zeros. Gain has no effect."""

    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        return jnp.zeros(tensor._shape, tensor._kind)


@dataclass(frozen=True)
class Constant(Initializer):
    """Every element is `value`, a finite number. Gain has no effect."""

    value: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", _checks.number("value", self.value))

    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        kind = tensor._kind
        if jnp.iscomplexobj(self.value) and not jnp.issubdtype(kind, jnp.complexfloating):
            raise ArgumentError(f"value {self.value} needs complex64 or complex128, not {kind}")
        if isinstance(self.value, float | complex):
            with np.errstate(over="ignore"):
                if not np.isfinite(np.array(self.value).astype(kind)):
                    raise ArgumentError(f"value {self.value} overflows {kind}; use a wider kind")
        return jnp.full(tensor._shape, self.value, kind)


@dataclass(frozen=True)
class _VarianceScaled(Initializer):
    scale: VarianceScale = VarianceScale.FanIn

    def __post_init__(self) -> None:
        if not isinstance(self.scale, VarianceScale):
            raise ArgumentTypeError(
                "scale must be VarianceScale.FanIn, .FanOut, .FanAvg or .Constant(variance); "
                f"got {self.scale!r}"
            )

    def _std(self, tensor: TensorBuilder) -> Any:
        outputs, inputs, *rest = tensor._shape + (1,) * (2 - len(tensor._shape))
        variance = self.scale._variance(
            fan_in=tensor._fan_in or inputs * math.prod(rest),
            fan_out=tensor._fan_out or outputs * math.prod(rest),
        )
        return tensor._gain * variance**0.5


@dataclass(frozen=True)
class Uniform(_VarianceScaled):
    """Uniform within ±gain·√(3v), so with variance gain²·v, where `scale` gives v.

    The real and imaginary parts of a complex kind each take half of the variance.
    """

    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        limit = math.sqrt(3) * self._std(tensor)
        return _sampling.uniform(_checks.key(key), tensor._shape, tensor._kind, limit)


@dataclass(frozen=True)
class Normal(_VarianceScaled):
    """Normal, not truncated, with mean 0 and variance gain²·v, where `scale` gives v.

    The real and imaginary parts of a complex kind each take half of the variance.
    """

    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        return _sampling.normal(_checks.key(key), tensor._shape, tensor._kind, self._std(tensor))


@dataclass(frozen=True)
class Orthogonal(Initializer):
    """Gain times a random matrix with orthonormal rows if it is wide, or else columns.

    The matrix has a row for each output, and a column for each element of the other axes. Fans
    have no effect.
    """

    def _fill(self, key: Any, tensor: TensorBuilder) -> jax.Array:
        if len(tensor._shape) < 2:
            raise ArgumentError(f"shape needs at least 2 axes for Orthogonal; got {tensor._shape}")
        return _sampling.orthogonal(_checks.key(key), tensor._shape, tensor._kind, tensor._gain)
