"""Zalando Research's Fashion-MNIST images (MIT licence), for the examples that train on them."""

import gzip
import os
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
# Of the training set's pixels, from 0 to 255.
MEAN, DEVIATION = 72.9, 90.0


def _read(name, header):
    path = FOLDER / f"{name}-ubyte.gz"
    if not path.exists():
        sys.exit(
            f"{path} is missing. Run `apt install dataset-fashion-mnist`, "
            "or set FASHION_MNIST to a folder with the data set's four .gz files."
        )
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def load(part):
    """Standardised rows of 784 pixels, and their labels. `part` is "train" or "t10k"."""
    pixels = _read(f"{part}-images-idx3", 16).reshape(-1, 784).astype(np.float32)
    return (pixels - MEAN) / DEVIATION, _read(f"{part}-labels-idx1", 8).astype(np.int32)


def batches(images, labels, size, order):
    """Shuffled by the generator `order`, and cut into whole batches."""
    rows = order.permutation(len(images))[: len(images) // size * size].reshape(-1, size)
    return images[rows], labels[rows]


def accuracy(predict, params, images, labels):
    return float(np.mean(np.argmax(predict(params, images), axis=1) == labels))
