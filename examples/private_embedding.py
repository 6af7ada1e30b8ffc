"""A clinic embeds a sentence with a vendor's model. Neither sees what the other brings.

    pip install '.[embedding]'  # in a clone
    python examples/private_embedding.py ["another sentence"]

The model is all-MiniLM-L6-v2 (Apache-2.0, by Sentence Transformers, exported by Xenova), a 90 MB
download. Its weights are public, but here they are treated as the vendor's secret.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import triskel as tk

clinic, vendor, helper = map(tk.host_placement, ["clinic", "vendor", "helper"])
joint = tk.replicated_placement("joint", players=[clinic, vendor, helper])

REPOSITORY, TOKENS = "Xenova/all-MiniLM-L6-v2", 32
#: The model's normalisation squares values of up to 50,000.
NUMBER = tk.fixed(20, 18)
SENTENCE = (
    "The patient reports chest pain and shortness of breath after climbing stairs, and has a "
    "family history of heart disease, so we ordered a stress test."
)


def tokenized(sentence):
    """The sentence's ids and its mask, padded so that its length stays private too."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(TOKENS), Padding(length=TOKENS)
    tokens = tokenizer.compile().encode(sentence)
    return np.array([tokens.ids], np.int64), np.array([tokens.attention_mask], np.int64)


def feed(ids, mask):
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros((1, TOKENS), int)}


def embedder(model):
    @tk.computation
    def embed(
        ids: tk.Argument(clinic, dtype=tk.int64, shape=(1, TOKENS)),
        mask: tk.Argument(clinic, dtype=tk.int64, shape=(1, TOKENS)),
    ):
        with joint:
            states = model(feed(ids, mask), dtype=NUMBER)["last_hidden_state"]
            total = tk.sum(tk.where(mask[0, :, None] != 0, states[0], 0), axis=0)
        with clinic:
            total = tk.cast(total, tk.float64)
            return total / tk.sqrt(total @ total)

    return embed


def main(sentence=SENTENCE):
    ids, mask = tokenized(sentence)
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(path, Path(folder, "model.onnx"))
        with tk.local_cluster(
            ["clinic", "vendor", "helper"], storage={"vendor": folder}
        ) as cluster:
            # The program is built from what the vendor publishes, which holds no weight.
            described = cluster.describe("vendor", "model.onnx")
            embed = embedder(tk.onnx.Model.owned_by(vendor, "model.onnx", described))
            for run in ("First", "Warm"):
                result = cluster.evaluate_computation(embed, {"ids": ids, "mask": mask})
                report = result.report
                print(f"{run} run: {report.seconds:.1f} s, {report.rounds} rounds")

    # The vendor shares each weight with one 8-byte word.
    weights = 8 * sum(np.prod(shape) for *_, shape, shown in described["tensors"] if shown is None)
    print(f"Sharing the weights: {weights / 1e6:.0f} MB")
    print(f"Everything else: {(report.bytes_sent - weights) / 1e6:.0f} MB")

    clear = mask[0] @ onnxruntime.InferenceSession(path).run(None, feed(ids, mask))[0][0]
    cosine = result["output_0"] @ clear / np.linalg.norm(clear)
    print(f"Cosine to onnxruntime, for {mask.sum()} tokens: {cosine:.8f}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
