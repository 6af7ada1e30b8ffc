"""A pre-norm transformer decoder and its parts.

Where `dropout_p` is above 0, a call needs `key=` or `training=False`.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from triskel.errors import ArgumentError
from triskel.scaling import _checks as check
from triskel.scaling._activations import dropout, silu_glu
from triskel.scaling._attention import scaled_dot_product_attention
from triskel.scaling._layers import Embedding, Layer, Linear, LinearReadout, Params, RMSNorm
from triskel.scaling._losses import cross_entropy
from triskel.scaling._residual import residual_apply, transformer_residual_scaling_rule
from triskel.scaling._scale import scaled_op

_DEFAULT_RESIDUAL_SCALING = transformer_residual_scaling_rule()


def _dropout_keys(key: jax.Array | None, count: int, dropout_p: float, training: bool) -> Any:
    if not (dropout_p and check.flag("training", training)):
        return [None] * count
    return jax.random.split(check.random_key("key", key, "dropout in training"), count)


def _rotate(x: jax.Array) -> jax.Array:
    """Turn each pair of features of (..., length, size) by an angle that grows with position.

    Source: Su et al., RoFormer (2021). A rotation keeps every scale, so it needs no factor.
    """
    length, size = x.shape[-2:]
    angles = np.outer(np.arange(length), 10_000.0 ** (-np.arange(0, size, 2) / size))
    cos, sin = (jnp.broadcast_to(f(angles), (*x.shape[:-1], size // 2)) for f in (np.cos, np.sin))
    a, b = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([a * cos - b * sin, a * sin + b * cos], axis=-1).astype(x.dtype)


@dataclasses.dataclass(frozen=True)
class MLP(Layer):
    """A SwiGLU block on (..., hidden_size)."""

    hidden_size: int
    expansion_factor: int = 4

    def __post_init__(self) -> None:
        self._check_sizes("hidden_size", "expansion_factor")

    def _parts(self) -> dict[str, Layer]:
        # No constraint is needed: the way up scales gradients by 1/sqrt(expansion_factor) of the
        # true ones, and the way down by its inverse.
        wide = self.hidden_size * self.expansion_factor
        up = Linear(self.hidden_size, wide, constraint=None)
        down = Linear(wide, self.hidden_size, constraint=None)
        return {"linear_1": up, "linear_gate": up, "linear_2": down}

    def __call__(self, params: Params, input: ArrayLike) -> jax.Array:
        run = self._bound(params)
        return run["linear_2"](silu_glu(run["linear_1"](input), run["linear_gate"](input)))


@dataclasses.dataclass(frozen=True)
class MHSA(Layer):
    """Multi-head self-attention on (..., length, hidden_size).

    `rotary` adds rotary position embeddings, and needs heads of an even size.
    """

    hidden_size: int
    heads: int
    is_causal: bool
    dropout_p: float = 0.0
    mult: float = 1.0
    rotary: bool = False

    def __post_init__(self) -> None:
        self._check_sizes("hidden_size", "heads")
        check.number("dropout_p", self.dropout_p, 0, 1)
        check.positive("mult", self.mult)
        if self.hidden_size % (self.heads * (2 if self.rotary else 1)):
            unit = "twice heads, with rotary" if self.rotary else "heads"
            raise ArgumentError(
                f"hidden_size must be a multiple of {unit}: got hidden_size={self.hidden_size} "
                f"and heads={self.heads}"
            )

    def _parts(self) -> dict[str, Layer]:
        size = self.hidden_size
        return {"linear_qkv": Linear(size, 3 * size), "linear_o": Linear(size, size)}

    def __call__(
        self,
        params: Params,
        input: ArrayLike,
        *,
        key: jax.Array | None = None,
        training: bool = True,
    ) -> jax.Array:
        run, x = self._bound(params), check.floats("input", input, min_rank=2)
        head_size = self.hidden_size // self.heads
        qkv = run["linear_qkv"](x).reshape(*x.shape[:-1], 3 * self.heads, head_size)
        q, k, v = jnp.split(qkv.swapaxes(-2, -3), 3, axis=-3)
        if self.rotary:
            q, k = (scaled_op("rotary", _rotate, [y], [1.0]) for y in (q, k))
        (dropout_key,) = _dropout_keys(key, 1, self.dropout_p, training)
        p = 0.0 if dropout_key is None else self.dropout_p
        y = scaled_dot_product_attention(
            q, k, v, None, p, self.is_causal, self.mult, dropout_key=dropout_key
        )
        if p != self.dropout_p:
            # Training's factor sqrt(1 - p) stays, so that the mean output is the same.
            y = dropout(y, self.dropout_p, training=False)
        return run["linear_o"](y.swapaxes(-2, -3).reshape(x.shape))


@dataclasses.dataclass(frozen=True)
class TransformerLayer(Layer):
    """One block: attention and then an MLP, each a residual branch after an RMS norm."""

    hidden_size: int
    heads: int
    mhsa_tau: float
    mlp_tau: float
    is_causal: bool
    dropout_p: float = 0.0
    rotary: bool = False

    def __post_init__(self) -> None:
        self._check_sizes("hidden_size")
        check.number("mhsa_tau", self.mhsa_tau, 0)
        check.number("mlp_tau", self.mlp_tau, 0)
        self._parts()

    def _parts(self) -> dict[str, Layer]:
        size, norm = self.hidden_size, RMSNorm(self.hidden_size)
        mhsa = MHSA(size, self.heads, self.is_causal, self.dropout_p, rotary=self.rotary)
        return {"mhsa_norm": norm, "mhsa": mhsa, "mlp_norm": norm, "mlp": MLP(size)}

    def __call__(
        self,
        params: Params,
        input: ArrayLike,
        *,
        key: jax.Array | None = None,
        training: bool = True,
    ) -> jax.Array:
        run, keys = self._bound(params), _dropout_keys(key, 3, self.dropout_p, training)

        def drop(x: jax.Array, key: jax.Array | None) -> jax.Array:
            return dropout(x, self.dropout_p, training, key=key) if self.dropout_p else x

        def attend(x: jax.Array) -> jax.Array:
            return drop(run["mhsa"](run["mhsa_norm"](x), key=keys[0], training=training), keys[1])

        def feed(x: jax.Array) -> jax.Array:
            return drop(run["mlp"](run["mlp_norm"](x)), keys[2])

        return residual_apply(feed, residual_apply(attend, input, self.mhsa_tau), self.mlp_tau)


@dataclasses.dataclass(frozen=True)
class TransformerStack(Layer):
    """`layers` blocks, whose parameters are tagged with that depth.

    `residual_scaling(index, count)` gives each branch its tau.
    """

    layers: int
    hidden_size: int
    heads: int
    is_causal: bool
    dropout_p: float = 0.0
    residual_scaling: Callable[[int, int], float] = _DEFAULT_RESIDUAL_SCALING
    rotary: bool = False

    def __post_init__(self) -> None:
        self._check_sizes("layers")
        check.function("residual_scaling", self.residual_scaling)
        self._parts()

    def _parts(self) -> dict[str, Layer]:
        taus = [self.residual_scaling(i, 2 * self.layers) for i in range(2 * self.layers)]
        options = self.is_causal, self.dropout_p, self.rotary
        return {
            str(i): TransformerLayer(self.hidden_size, self.heads, mhsa_tau, mlp_tau, *options)
            for i, (mhsa_tau, mlp_tau) in enumerate(zip(taus[::2], taus[1::2], strict=True))
        }

    def tags(self, mup_scaling_depth: int | None = None) -> Params:
        """A `Tag` for each parameter. The depth is `layers` unless it is given."""
        return super().tags(self.layers if mup_scaling_depth is None else mup_scaling_depth)

    def __call__(
        self,
        params: Params,
        input: ArrayLike,
        *,
        key: jax.Array | None = None,
        training: bool = True,
    ) -> jax.Array:
        x, keys = (
            check.floats("input", input),
            _dropout_keys(key, self.layers, self.dropout_p, training),
        )
        for i, block in enumerate(self._bound(params).values()):
            x = block(x, key=keys[i], training=training)
        return x


@dataclasses.dataclass(frozen=True)
class TransformerDecoder(Layer):
    """A causal language model, from tokens (..., length) to logits (..., length, vocab_size).

    Without `rotary`, only the causal mask tells it where a token is.
    """

    hidden_size: int
    vocab_size: int
    layers: int
    heads: int
    dropout_p: float = 0.0
    residual_scaling: Callable[[int, int], float] = _DEFAULT_RESIDUAL_SCALING
    rotary: bool = False

    def __post_init__(self) -> None:
        self._check_sizes("hidden_size", "vocab_size")
        self._parts()

    def _parts(self) -> dict[str, Layer]:
        size, options = self.hidden_size, (self.dropout_p, self.residual_scaling, self.rotary)
        return {
            "embedding": Embedding(self.vocab_size, size),
            "layers": TransformerStack(self.layers, size, self.heads, True, *options),
            "final_norm": RMSNorm(size),
            "projection": LinearReadout(size, self.vocab_size),
        }

    def __call__(
        self,
        params: Params,
        input_ids: ArrayLike,
        *,
        key: jax.Array | None = None,
        training: bool = True,
    ) -> jax.Array:
        run = self._bound(params)
        x = run["layers"](run["embedding"](input_ids), key=key, training=training)
        return run["projection"](run["final_norm"](x))

    def loss(
        self,
        params: Params,
        input_ids: ArrayLike,
        *,
        key: jax.Array | None = None,
        training: bool = True,
    ) -> jax.Array:
        """The mean cross-entropy of each token after the first, given those before it."""
        ids = check.indices("input_ids", input_ids, self.vocab_size)
        if ids.ndim == 0 or ids.shape[-1] < 2:
            raise ArgumentError(f"input_ids must have shape (..., 2 or more), not {ids.shape}")
        logits = self(params, ids[..., :-1], key=key, training=training)
        return cross_entropy(logits.reshape(-1, self.vocab_size), ids[..., 1:].reshape(-1))
