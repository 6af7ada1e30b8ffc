"""Train a unit-scaled transformer in simulated FP8, with no loss scaling, and in float32.

    python examples/fp8_transformer.py [--steps N] [--seed N] [--plot FILE]

The model predicts the next character of Newton's Opticks. Both runs share their starting weights,
batches and learning rate. The chart shows why FP8 is enough: it sets the scales of the model at
the start beside those of a standard one, whose gradients lie at the bottom of FP8's range.
It needs the `plot` extra.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

from triskel import scaling

TEXT = Path(__file__).parent / "data" / "opticks.txt"
HIDDEN, LAYERS, HEADS = 64, 4, 4
BATCH, LENGTH = 16, 64
PEAK_RATE = 0.5


def load_text():
    """The text as (training tokens, held-out tokens, vocabulary size)."""
    _credit, text = TEXT.read_text(encoding="utf-8").split("\n-----\n")
    alphabet, tokens = np.unique(list(text), return_inverse=True)
    cut = len(tokens) * 9 // 10
    return tokens[:cut], tokens[cut:], len(alphabet)


def sample(tokens, rng):
    """A batch of random passages, each with one more token as the last target."""
    starts = rng.integers(len(tokens) - LENGTH, size=(BATCH, 1))
    return tokens[starts + np.arange(LENGTH + 1)]


def train(loss, model, tokens, held_out, steps, seed):
    """Train with `loss(params, batch, key)`, and return that loss on the held-out text."""
    schedule = optax.warmup_cosine_decay_schedule(0.0, PEAK_RATE, steps // 10, steps)
    optimiser = scaling.AdamW(model.tags(), schedule, weight_decay=2**-13, peak_lr=PEAK_RATE)

    @jax.jit
    def step(params, state, batch, key):
        value, grads = jax.value_and_grad(loss)(params, batch, key)
        updates, state = optimiser.update(grads, state, params)
        return optax.apply_updates(params, updates), state, value

    init_key, rounding_key = jax.random.split(jax.random.key(seed))
    params, rng = model.init(init_key), np.random.default_rng(seed)
    state = optimiser.init(params)
    *keys, last_key = jax.random.split(rounding_key, steps + 1)
    for i, key in enumerate(keys, 1):
        params, state, value = step(params, state, sample(tokens, rng), key)
        if i % 100 == 0:
            print(f"  step {i}: loss {value:.3f}", flush=True)

    passages = held_out[: len(held_out) // (LENGTH + 1) * (LENGTH + 1)].reshape(-1, LENGTH + 1)
    return float(jax.jit(loss)(params, passages, last_key))


def standard_loss(params, batch):
    """The same layers in plain JAX, less the rotary positions, which change no scale."""

    def dense(x, *path):
        layer = params
        for name in path:
            layer = layer[name]
        with jax.named_scope(".".join(path)):
            return x @ layer["weight"].T

    def norm(x):
        return x * jax.lax.rsqrt(jnp.mean(x**2, axis=-1, keepdims=True) + 1e-5)

    x = params["embedding"]["weight"][batch[:, :-1]]
    for block in params["layers"]:
        mhsa, mlp = ("layers", block, "mhsa"), ("layers", block, "mlp")
        qkv = dense(norm(x), *mhsa, "linear_qkv").reshape(BATCH, LENGTH, 3 * HEADS, -1)
        heads = jax.nn.dot_product_attention(*jnp.split(qkv, 3, axis=2), is_causal=True)
        x = x + dense(heads.reshape(x.shape), *mhsa, "linear_o")
        y = norm(x)
        y = dense(y, *mlp, "linear_1") * jax.nn.silu(dense(y, *mlp, "linear_gate"))
        x = x + dense(y, *mlp, "linear_2")
    logits = dense(norm(x), "projection")
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()


def is_linear_layer(node):
    is_product = node.op in ("linear", "linear_readout", "dot_general")
    return is_product and node.name.startswith(("layers.", "projection."))


def plot_scales(model, batch, seed, path):
    """Chart each linear layer's output and its gradient, in both models, before training."""
    params = model.init(jax.random.key(seed))
    standard_params = jax.tree.map(lambda weight: 0.02 * weight, params)  # As GPT-2 starts.
    panels = {
        "Unit-scaled": (model.loss, params),
        "Standard": (standard_loss, standard_params),
    }
    figure, axes = plt.subplots(1, 2, figsize=(12, 6.5), sharey=True, layout="constrained")
    for ax, (title, (loss, weights)) in zip(axes, panels.items(), strict=True):
        _, graph = scaling.track_scales(loss)(weights, batch)
        graph = scaling.prune_selected_nodes(graph, lambda node: not is_linear_layer(node))
        scaling.plot(graph, title, prune_same_scale=False, xmin=2.0**-24, ax=ax)
    axes[0].set_yticks(range(len(graph)), [node.name.rpartition(".")[0] for node in graph])
    figure.suptitle("Outputs of the linear layers and their gradients, before training")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("scales.png"))
    args = parser.parse_args()

    tokens, held_out, vocab_size = load_text()
    model = scaling.TransformerDecoder(HIDDEN, vocab_size, LAYERS, HEADS, rotary=True)
    plot_scales(model, sample(tokens, np.random.default_rng(args.seed)), args.seed, args.plot)
    print(f"Wrote {args.plot}")

    fp8_loss = scaling.simulate_fp8(model.loss)
    losses = {
        "float32": lambda params, batch, key: model.loss(params, batch),
        "FP8": lambda params, batch, key: fp8_loss(params, batch, rounding_key=key),
    }
    results = {}
    for name, loss in losses.items():
        print(name)
        results[name] = train(loss, model, tokens, held_out, args.steps, args.seed)
    print(
        f"Held-out loss: {results['float32']:.4f} in float32, {results['FP8']:.4f} in FP8 "
        f"({results['FP8'] / results['float32'] - 1:+.2%})"
    )


if __name__ == "__main__":
    main()
