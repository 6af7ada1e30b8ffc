"""Train a small convolutional net on secret Fashion-MNIST images, with Flax and Optax's Adam.

The model and the training loop are ordinary JAX. The same function is run in floats for comparison.
"""

import argparse

import flax.linen as nn
import jax
import numpy as np
import optax
from fashion_mnist import accuracy, batches, load

import triskel as tk

shop, labeller, maker = map(tk.host_placement, ["shop", "labeller", "maker"])
joint = tk.replicated_placement("joint", players=[shop, labeller, maker])


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, rows):
        side = round(rows.shape[1] ** 0.5)
        x = rows.reshape(-1, side, side, 1)
        x = nn.relu(nn.max_pool(nn.Conv(8, (5, 5), strides=2)(x), (2, 2), strides=(2, 2)))
        x = nn.relu(nn.Conv(16, (3, 3), strides=2)(x))
        return nn.Dense(10)(x.reshape(len(x), -1))


predict = ConvNet().apply


def train(params, images, labels):
    optimiser = optax.adam(optax.cosine_decay_schedule(0.01, len(images)))

    def loss(params, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(predict(params, x), y).mean()

    def step(state, batch):
        params, moments = state
        updates, moments = optimiser.update(jax.grad(loss)(params, *batch), moments)
        return (optax.apply_updates(params, updates), moments), None

    return jax.lax.scan(step, (params, optimiser.init(params)), (images, labels))[0][0]


def private(params):
    @tk.computation
    def training(
        images: tk.Argument(shop, dtype=tk.float32), labels: tk.Argument(labeller, dtype=tk.int32)
    ):
        with joint:
            trained = tk.from_jax(train, dtype=tk.fixed(13, 18))(params, images, labels)
        with maker:
            return [tk.cast(x, tk.float32) for x in jax.tree.leaves(trained)]

    return training


def compare(runtime, images, labels, seed=0):
    """The parameters after training in floats and on shares, and the run's report."""
    params = jax.jit(ConvNet().init)(jax.random.key(seed), images[0])
    result = runtime.evaluate_computation(private(params), {"images": images, "labels": labels})
    on_shares = jax.tree.unflatten(jax.tree.structure(params), result.values())
    return jax.jit(train)(params, images, labels), on_shares, result.report


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    images, labels = batches(*load("train"), size=128, order=np.random.default_rng(seed))
    with tk.local_cluster(["shop", "labeller", "maker"]) as runtime:
        *trained, report = compare(runtime, images, labels, seed)
    floats, shares = (accuracy(predict, params, *load("t10k")) for params in trained)
    steps = len(images)
    print(f"Test accuracy: {floats:.2%} in floats, {shares:.2%} on shares")
    print(f"{report.bytes_sent / steps / 1e6:.1f} MB and {report.seconds / steps:.3f} s a step")
