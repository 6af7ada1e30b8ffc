"""Layers with parameters.

A layer is a frozen record of sizes and options, and holds no arrays: `layer.init(key)` makes its
parameters, `layer.tags()` their tags for an optimiser, and `layer(params, input)` applies it.
Weights start as unit normals, biases at 0 and gains at 1.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._constraints import apply_constraint
from triskel.scaling._linear import conv1d, embedding, linear, linear_readout
from triskel.scaling._norms import layer_norm, normalized_axes, rms_norm
from triskel.scaling._optim import Tag

Params = dict[str, Any]


class _Parameter(NamedTuple):
    mup_type: str
    shape: tuple[int, ...]

    def init(self, key: jax.Array, dtype: DTypeLike) -> jax.Array:
        if self.mup_type in ("bias", "norm"):
            return jnp.full(self.shape, self.mup_type == "norm", dtype)
        # JAX's own bfloat16 draw has 128 levels, no tails and a mean of -0.012.
        wide = dtype if jnp.finfo(dtype).bits >= 32 else jnp.float32
        return jax.random.normal(key, self.shape, wide).astype(dtype)

    def tags(self, mup_scaling_depth: int | None) -> Tag:
        return Tag(self.mup_type, mup_scaling_depth)


class Layer:
    """`init` and `tags` for a layer that lists its parameters or sublayers in `_parts`."""

    def _parts(self) -> Mapping[str, "Layer | _Parameter"]:
        raise NotImplementedError

    def init(self, key: jax.Array, dtype: DTypeLike = jnp.float32) -> Params:
        """Fresh parameters, as nested dicts of arrays."""
        parts, dtype = self._parts(), check.float_dtype("dtype", dtype)
        keys = jax.random.split(check.random_key("key", key, "init"), len(parts))
        return {name: parts[name].init(keys[i], dtype) for i, name in enumerate(parts)}

    def tags(self, mup_scaling_depth: int | None = None) -> Params:
        """A `Tag` for each parameter. Give the depth if this is a block in a stack of your own."""
        return {name: part.tags(mup_scaling_depth) for name, part in self._parts().items()}

    def _check_sizes(self, *names: str) -> None:
        for name in names:
            check.integer(name, getattr(self, name))

    def _checked(self, params: Params) -> Params:
        names = sorted(self._parts())
        found = sorted(params) if isinstance(params, Mapping) else type(params).__name__
        if found != names:
            raise ArgumentError(
                f"params of this {type(self).__name__} must be a dict with the keys {names}, "
                f"as init gives, not {found}"
            )
        return params

    def _bound(self, params: Params) -> dict[str, Callable[..., jax.Array]]:
        """Each sublayer with its parameters, under a scope that names it in `track_scales`."""
        params = self._checked(params)

        def bind(name: str, part: Any) -> Callable[..., jax.Array]:
            return jax.named_scope(name)(lambda x, **kwargs: part(params[name], x, **kwargs))

        return {name: bind(name, part) for name, part in self._parts().items()}


def _weights(mup_type: str, shape: tuple[int, ...], bias: bool) -> dict[str, _Parameter]:
    parts = {"weight": _Parameter(mup_type, shape)}
    if bias:
        parts["bias"] = _Parameter("bias", shape if mup_type == "norm" else shape[:1])
    return parts


@dataclasses.dataclass(frozen=True)
class Linear(Layer):
    """`linear`, from (..., in_features) to (..., out_features)."""

    in_features: int
    out_features: int
    bias: bool = False
    constraint: str | None = "to_output_scale"

    def __post_init__(self) -> None:
        self._check_sizes("in_features", "out_features")
        apply_constraint(self.constraint, 1, 1)

    def _parts(self) -> dict[str, _Parameter]:
        return _weights("weight", (self.out_features, self.in_features), self.bias)

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        return linear(input, **self._checked(params), constraint=self.constraint)


@dataclasses.dataclass(frozen=True)
class LinearReadout(Linear):
    """`linear_readout`: a model's last layer."""

    constraint: str | None = None

    def _parts(self) -> dict[str, _Parameter]:
        return _weights("output", (self.out_features, self.in_features), self.bias)

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        return linear_readout(input, **self._checked(params), constraint=self.constraint)


@dataclasses.dataclass(frozen=True)
class Conv1d(Layer):
    """`conv1d`, on ([batch,] in_channels, length)."""

    in_channels: int
    out_channels: int
    kernel_size: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    bias: bool = False
    constraint: str | None = "to_output_scale"

    def __post_init__(self) -> None:
        self._check_sizes("in_channels", "out_channels", "kernel_size")
        self._check_sizes("stride", "dilation", "groups")
        check.integer("padding", self.padding, 0)
        apply_constraint(self.constraint, 1, 1)
        if self.in_channels % self.groups or self.out_channels % self.groups:
            raise ArgumentError(
                f"groups must divide in_channels and out_channels, {self.in_channels} and "
                f"{self.out_channels}, but is {self.groups}"
            )

    def _parts(self) -> dict[str, _Parameter]:
        shape = (self.out_channels, self.in_channels // self.groups, self.kernel_size)
        return _weights("weight", shape, self.bias)

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        weight, bias = self._checked(params)["weight"], params.get("bias")
        geometry = self.stride, self.padding, self.dilation, self.groups
        return conv1d(input, weight, bias, *geometry, self.constraint)


@dataclasses.dataclass(frozen=True)
class _Norm(Layer):
    normalized_shape: int | Sequence[int]
    eps: float = 1e-5
    elementwise_affine: bool = False

    def __post_init__(self) -> None:
        # A list would make the layer unhashable, and `jit` hashes the functions that it is given.
        object.__setattr__(self, "normalized_shape", normalized_axes(self.normalized_shape))
        check.number("eps", self.eps, 0)

    def _affine(self, bias: bool) -> dict[str, _Parameter]:
        shape = normalized_axes(self.normalized_shape)
        return _weights("norm", shape, bias) if self.elementwise_affine else {}


@dataclasses.dataclass(frozen=True)
class LayerNorm(_Norm):
    """`layer_norm`. With `elementwise_affine` it has a gain and, unless `bias` is off, a bias."""

    bias: bool = True

    def _parts(self) -> dict[str, _Parameter]:
        return self._affine(self.bias)

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        return layer_norm(input, self.normalized_shape, **self._checked(params), eps=self.eps)


@dataclasses.dataclass(frozen=True)
class RMSNorm(_Norm):
    """`rms_norm`. With `elementwise_affine` it has a gain."""

    def _parts(self) -> dict[str, _Parameter]:
        return self._affine(bias=False)

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        return rms_norm(input, self.normalized_shape, **self._checked(params), eps=self.eps)


@dataclasses.dataclass(frozen=True)
class Embedding(Layer):
    """`embedding`, from integers (...) to (..., embedding_dim). The padding row starts at 0."""

    num_embeddings: int
    embedding_dim: int
    padding_idx: int | None = None
    max_norm: float | None = None
    norm_type: float = 2.0

    def __post_init__(self) -> None:
        self._check_sizes("num_embeddings", "embedding_dim")
        if self.padding_idx is not None:
            rows = self.num_embeddings
            check.integer("padding_idx", self.padding_idx, -rows, rows - 1)

    def _parts(self) -> dict[str, _Parameter]:
        return _weights("weight", (self.num_embeddings, self.embedding_dim), bias=False)

    def init(self, key: jax.Array, dtype: DTypeLike = jnp.float32) -> Params:
        """Fresh parameters."""
        weight = super().init(key, dtype)["weight"]
        return {
            "weight": weight if self.padding_idx is None else weight.at[self.padding_idx].set(0)
        }

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        weight = self._checked(params)["weight"]
        return embedding(input, weight, self.padding_idx, self.max_norm, self.norm_type)
