"""Ops made of matrix products: dense, recurrent and attention layers."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from triskel.importers.onnx.table import Array, is_known, library, op, product, take

op("MatMul")(lambda x, y, *, lost=None: product(library(x, y).matmul, x, y, lost))
op("Einsum")(lambda *xs, equation: jnp.einsum(equation.replace(" ", ""), *xs))


@op("Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: Array = None,
    beta: Array = None,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    y = jnp.matmul(a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b)
    y = y if alpha is None else alpha * y
    return (y if c is None else y + (c if beta is None else beta * c)).astype(a.dtype)


def _heads(x: Array, count: int) -> Array:
    """(batch, heads, tokens, size), from that or from (batch, tokens, heads * size)."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], count, -1).swapaxes(1, 2)


@op("Attention", gives=4)
def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    lengths: Array = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: Array = None,
    softcap: Array = None,
    softmax_precision: int = 1,
) -> tuple[Array, ...]:
    flat, past = q.ndim == 3, 0
    q, k, v = _heads(q, q_num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    if past_key is not None:
        past = past_key.shape[2]
        k, v = jnp.concatenate([past_key, k], 2), jnp.concatenate([past_value, v], 2)
    keys, values = (jnp.repeat(x, q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ keys.swapaxes(2, 3) * (q.shape[3] ** -0.5 if scale is None else scale)
    capped = scores if softcap is None else softcap * jnp.tanh(scores / softcap)
    places, allowed = np.arange(k.shape[2]), []
    if lengths is not None:
        allowed.append(places < lengths.reshape(-1, 1, 1, 1))
        past = lengths.reshape(-1, 1, 1, 1) - q.shape[2]
    own = np.arange(q.shape[2])[:, None] + past
    if is_causal or right_window_size >= 0:
        allowed.append(places <= own + (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        allowed.append(places >= own - left_window_size)
    if mask is not None and mask.shape[-1] < len(places):
        allowed.append(places < mask.shape[-1])
        mask = take(mask, np.minimum(places, mask.shape[-1] - 1), -1)
    masked = capped
    if mask is not None and mask.dtype == bool:
        allowed.append(mask)
    elif mask is not None:
        masked = capped + mask
    if allowed:
        keep = functools.reduce(operator.and_, allowed)
        masked = jnp.where(keep, masked, -np.inf)
    weights = jax.nn.softmax(masked)
    if allowed and not (is_known(keep) and keep.any(-1).all()):
        weights = jnp.where(keep.any(-1, keepdims=True), weights, 0)
    y = weights @ values
    y = y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1) if flat else y
    return y, k, v, (scores, capped, masked, weights)[qk_matmul_output_mode]


@op("RotaryEmbedding")
def _rotate(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = _heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((t if positions is None else take(t, positions, 0))[:, None] for t in (cos, sin))
    pairs = heads[..., :width].reshape(*heads.shape[:3], *((-1, 2) if interleaved else (2, -1)))
    a, b = jnp.unstack(pairs, axis=(axis := -1 if interleaved else -2))
    turned = jnp.stack([cos * a - sin * b, sin * a + cos * b], axis).reshape(*heads.shape[:3], -1)
    y = jnp.concatenate([turned, heads[..., width:]], -1)
    return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(x.shape)


_ACTIVATIONS = {"Sigmoid": jax.nn.sigmoid, "Tanh": jnp.tanh, "Relu": jax.nn.relu}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
#: One step: the input's part of the gates, the state, R, R's bias, activations and peepholes.
Cell = Callable[..., tuple[Array, ...]]


def _plain_cell(gates: Array, state: Any, r: Array, rb: Array, fs: Any, _: Any) -> Any:
    return (fs[0](gates + state[0] @ r.T + rb),)


def _gru_cell(gates: Array, state: Any, r: Array, rb: Array, fs: Any, early: int) -> Any:
    (h,), n = state, 2 * r.shape[1]
    update, reset = jnp.split(fs[0](gates[:, :n] + h @ r[:n].T + rb[:n]), 2, -1)
    kept = reset * (h @ r[n:].T + rb[n:]) if early else (reset * h) @ r[n:].T + rb[n:]
    new = fs[1](gates[:, n:] + kept)
    return (new + update * (h - new),)


def _lstm_cell(gates: Array, state: Any, r: Array, rb: Array, fs: Any, peepholes: Array) -> Any:
    h, c = state
    enter, leave, forget, new = jnp.split(gates + h @ r.T + rb, 4, -1)
    if peepholes is not None:
        p_enter, p_leave, p_forget = jnp.split(peepholes, 3)
        enter, forget = enter + p_enter * c, forget + p_forget * c
    c = fs[0](forget) * c + fs[0](enter) * fs[1](new)
    return fs[0](leave if peepholes is None else leave + p_leave * c) * fs[2](c), c


def _recurrent(cell: Cell, usual: Sequence[str]) -> Callable[..., tuple[Array, ...]]:
    def run(
        x: Array,
        w: Array,
        r: Array,
        b: Array = None,
        lengths: Array = None,
        h: Array = None,
        c: Array = None,
        peepholes: Array = None,
        *,
        activations: Sequence[str] = (),
        direction: str = "forward",
        hidden_size: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> tuple[Array, ...]:
        x, h, c = (v if v is None or not layout else v.swapaxes(0, 1) for v in (x, h, c))
        zeros = np.zeros((len(r), x.shape[1], r.shape[2]))
        first = [zeros if v is None else v for v in ((h, c) if cell is _lstm_cell else (h,))]
        b = (np.zeros((len(w), 2 * w.shape[1])) if b is None else b).reshape(len(w), 2, -1)
        functions = [_ACTIVATIONS[name] for name in activations or [*usual, *usual]]
        live = None if lengths is None else (np.arange(len(x))[:, None] < lengths)[..., None]

        def scan(i: int, reverse: bool) -> tuple[Array, ...]:
            extra = linear_before_reset if cell is _gru_cell else peepholes
            extra = extra if peepholes is None else peepholes[i]

            def turn(state: Any, item: Any) -> tuple[Any, Array]:
                gates, alive = item
                new = cell(gates, state, r[i], b[i, 1], functions[i * len(usual) :], extra)
                if alive is None:
                    return new, new[0]
                kept = tuple(jnp.where(alive, *pair) for pair in zip(new, state, strict=True))
                return kept, jnp.where(alive, new[0], 0)

            items = (x @ w[i].T + b[i, 0], live)
            last, ys = jax.lax.scan(turn, tuple(v[i] for v in first), items, reverse=reverse)
            return ys, *last

        ys, *last = zip(*(scan(*each) for each in enumerate(_DIRECTIONS[direction])), strict=True)
        y = jnp.stack(ys, 1)
        return y.transpose(2, 0, 1, 3) if layout else y, *(jnp.stack(v, layout) for v in last)

    return run


for _name, _cell, _usual in (
    ("RNN", _plain_cell, ["Tanh"]),
    ("GRU", _gru_cell, ["Sigmoid", "Tanh"]),
    ("LSTM", _lstm_cell, ["Sigmoid", "Tanh", "Tanh"]),
):
    op(_name, gives=None, activations=_ACTIVATIONS, direction=_DIRECTIONS)(
        _recurrent(_cell, _usual)
    )
