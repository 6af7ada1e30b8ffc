"""Export the PyTorch models in this folder, with their inputs. It needs torch and onnxscript."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.ReLU6())
        self.block = nn.Sequential(
            nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.Hardswish()
        )
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(6, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        return self.head(self.layer(x, src_key_padding_mask=mask == 0)[:, 0])


class Bert(nn.Module):
    """Attention as Hugging Face's encoders write it, with an additive mask."""

    def __init__(self):
        super().__init__()
        self.words, self.qkv, self.norm = nn.Embedding(20, 8), nn.Linear(8, 24), nn.LayerNorm(8)

    def forward(self, ids, mask):
        x = self.words(ids)
        q, k, v = self.qkv(x).view(*ids.shape, 3, 2, 4).permute(2, 0, 3, 1, 4)
        hidden = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        mixed = torch.softmax(q @ k.transpose(-1, -2) / 2 + hidden, -1) @ v
        return nn.functional.gelu(self.norm(x + mixed.transpose(1, 2).flatten(2)))


class Causal(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv = nn.RMSNorm(8), nn.Linear(8, 24)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).view(*x.shape[:2], 3, 2, 4).permute(2, 0, 3, 1, 4)
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(8, 4, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0][:, -1]


def models():
    """Each model's name, module, inputs and exporter options."""
    tokens = torch.randint(20, (2, 6)), torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    old, new = {"dynamo": False, "opset_version": 17}, {"dynamo": True}
    dense = nn.Sequential(
        *(nn.Linear(6, 12), nn.BatchNorm1d(12), nn.LeakyReLU(0.1), nn.Dropout()),
        *(nn.Linear(12, 8), nn.SiLU(), nn.Linear(8, 3), nn.Softmax(-1)),
    )
    convolutional = nn.Sequential(
        *(nn.Conv2d(1, 3, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(3, 4, 2)),
        *(nn.Tanh(), nn.AvgPool2d(2, ceil_mode=True), nn.Flatten(), nn.Linear(16, 5)),
        nn.LogSoftmax(-1),
    )
    decoder = nn.Sequential(
        *(nn.Conv1d(2, 4, 3, dilation=2), nn.GroupNorm(2, 4), nn.ELU()),
        *(nn.Upsample(scale_factor=2), nn.ConvTranspose1d(4, 2, 3, 2), nn.PReLU(), nn.Sigmoid()),
    )
    yield "torch_dense", dense, (torch.randn(5, 6),), new
    yield "torch_convolutional", convolutional, (torch.randn(2, 1, 8, 8),), old
    yield "torch_residual", Residual(), (torch.randn(2, 3, 8, 8),), new
    yield "torch_decoder", decoder, (torch.randn(2, 2, 9),), old
    yield "torch_encoder", Encoder(), tokens, new
    yield "torch_encoder_scripted", Encoder(), tokens, old
    yield "torch_attention", Causal(), (torch.randn(2, 5, 8),), {**new, "opset_version": 23}
    free = {f"x{i}": {0: "rows", 1: "tokens"} for i in range(2)}
    yield "torch_bert", Bert(), tokens, {**old, "opset_version": 11, "dynamic_axes": free}
    yield "torch_recurrent", Recurrent(), (torch.randn(2, 4, 3),), old


def main():
    torch.manual_seed(0)
    torch.backends.mha.set_fastpath_enabled(False)
    for name, module, inputs, options in models():
        path = Path(__file__).with_name(f"{name}.onnx")
        names = [f"x{i}" for i in range(len(inputs))]
        torch.onnx.export(
            module.eval(), inputs, path, input_names=names, external_data=False, **options
        )
        proto = onnx.load(path)
        for node in proto.graph.node:
            del node.metadata_props[:]  # Stack traces, with the paths of the exporting machine.
        onnx.save(proto, path)
        np.savez(path.with_suffix(".npz"), **dict(zip(names, map(np.array, inputs), strict=True)))


if __name__ == "__main__":
    main()
