"""Export the models that `models.py` measures, from Hugging Face to ONNX.

    python benchmarks/export_models.py FOLDER [NAME ...]

It needs PyTorch, `transformers` and `onnxscript`, and not Triskel, so `make bench-models` gives it
an environment of its own. Each model gets a folder with `model.onnx` and `tokenizer.json`.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer


class Encoder(torch.nn.Module):
    """Each token's last hidden state. The mask marks the tokens that are not padding."""

    inputs, output, tokens = ("input_ids", "attention_mask"), "last_hidden_state", 128

    def __init__(self, checkpoint):
        super().__init__()
        self.model = AutoModel.from_pretrained(checkpoint, attn_implementation="eager")

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids, attention_mask=attention_mask).last_hidden_state


class NextToken(torch.nn.Module):
    """The logits of the token that follows a prompt."""

    inputs, output, tokens = ("input_ids",), "logits", 32

    def __init__(self, checkpoint):
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(checkpoint, attn_implementation="eager")

    def forward(self, input_ids):
        return self.model(input_ids, use_cache=False, logits_to_keep=1).logits[:, -1]


MODELS = {
    "bert": ("google-bert/bert-base-uncased", Encoder),
    "gpt2": ("openai-community/gpt2", NextToken),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", NextToken),
}


def export(name, folder):
    checkpoint, wrapper = MODELS[name]
    model = wrapper(checkpoint).float().eval()
    examples = tuple(torch.ones((1, model.tokens), dtype=torch.int64) for _ in model.inputs)
    folder.mkdir(parents=True, exist_ok=True)
    AutoTokenizer.from_pretrained(checkpoint).backend_tokenizer.save(str(folder / "tokenizer.json"))
    torch.onnx.export(
        model,
        examples,
        folder / "model.onnx",
        input_names=model.inputs,
        output_names=[model.output],
        opset_version=18,
        verbose=False,
    )


if __name__ == "__main__":
    root, *names = sys.argv[1:]
    for name in names or MODELS:
        if not (Path(root) / name / "model.onnx").exists():
            export(name, Path(root) / name)
