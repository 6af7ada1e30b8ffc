"""Train a 784-128-128-10 network on secret Fashion-MNIST images, in a 32-bit ring.

Unit scaling keeps every value near 1, so nine fraction bits are enough. Its factors and the
learning rates are powers of two, which cost nothing next to a matrix product. The same function is
run in floats for comparison.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from fashion_mnist import accuracy, batches, load

import triskel as tk
from triskel import scaling

FIXED = tk.fixed(11, 9)
RATES = (2.0**-2, 2.0**-4)  # One for each epoch.

shop, labeller, maker = map(tk.host_placement, ["shop", "labeller", "maker"])
joint = tk.replicated_placement("joint", players=[shop, labeller, maker])


def start(sizes, seed):
    normal = tk.init.Normal(tk.init.VarianceScale.Constant(1.0))
    keys = jax.random.split(jax.random.key(seed), len(sizes) - 1)
    shapes = zip(keys, sizes[1:], sizes[:-1], strict=True)
    return [(normal(key, (out, width)), jnp.zeros(out)) for key, out, width in shapes]


@scaling.power_of_two
def predict(params, x):
    for weight, bias in params[:-1]:
        x = jax.nn.relu(scaling.linear(x, weight, bias))
    return scaling.linear(x, *params[-1])


@scaling.power_of_two
def train(params, images, labels):
    def loss(params, x, y):
        return scaling.cross_entropy(predict(params, x), y)

    for rate in RATES:

        def step(params, batch, rate=rate):
            gradients = jax.grad(loss)(params, *batch)
            return jax.tree.map(lambda p, g: p - rate * g, params, gradients), None

        params, _ = jax.lax.scan(step, params, (images, labels))
    return params


def private(params):
    @tk.computation
    def training(
        images: tk.Argument(shop, dtype=tk.float32), labels: tk.Argument(labeller, dtype=tk.int32)
    ):
        with joint:
            trained = tk.from_jax(train, dtype=FIXED)(params, images, labels)
        with maker:
            return [tk.cast(x, tk.float32) for x in jax.tree.leaves(trained)]

    return training


def compare(runtime, images, labels, seed=0):
    """The parameters after training in floats and on shares, and the run's report."""
    params = start([images.shape[-1], 128, 128, 10], seed)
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
    steps = len(RATES) * len(images)
    print(f"Test accuracy: {floats:.2%} in floats, {shares:.2%} on shares")
    print(f"{report.bytes_sent / steps / 1e6:.2f} MB and {report.seconds / steps:.3f} s a step")
