"""Export the Keras models in this folder, with their inputs. It needs tensorflow and tf2onnx."""

from pathlib import Path

import keras
import numpy as np
import onnx
from keras import layers


def models(rng):
    """Each model's name, layers and input."""
    rows = np.float32(rng.normal(50, 20, (5, 6)))
    scaler = layers.Rescaling(0.05, -2.5)
    dense = [scaler, layers.Dense(8, "elu"), layers.BatchNormalization(), layers.Dropout(0.2)]
    yield "keras_dense", [*dense, layers.Dense(3, "softmax")], rows

    convolutional = [
        *(layers.Rescaling(1 / 255), layers.Conv2D(3, 3, padding="same", activation="relu")),
        *(layers.MaxPooling2D(), layers.SeparableConv2D(4, 3, 2, "same", activation="swish")),
        *(layers.GlobalAveragePooling2D(), layers.Dense(1, "sigmoid")),
    ]
    yield "keras_convolutional", convolutional, np.float32(rng.integers(256, size=(2, 8, 8, 1)))

    def attend(x):
        return x + layers.MultiHeadAttention(2, 4)(x, x)

    encoder = [layers.Embedding(20, 8), attend, layers.LayerNormalization(), layers.Dense(2)]
    yield "keras_encoder", encoder, rng.integers(20, size=(2, 5))


def main():
    keras.utils.set_random_seed(0)
    for name, steps, example in models(np.random.default_rng(0)):
        x = first = keras.Input(example.shape[1:], dtype=example.dtype.name)
        for step in steps:
            x = step(x)
        model, path = keras.Model(first, x), Path(__file__).with_name(f"{name}.onnx")
        model(example)
        model.export(str(path), format="onnx")
        np.savez(path.with_suffix(".npz"), **{onnx.load(path).graph.input[0].name: example})


if __name__ == "__main__":
    main()
