"""A clinic's secret prompt is continued by a vendor's secret GPT-2. Only the clinic sees the text.

    pip install '.[models]'  # in a clone
    python examples/generate.py ["another prompt"]

The vendor shares its weights once. Each token then takes one run, which loads them and the cache of
keys and values from the workers' memory. The model is OpenAI's GPT-2 (MIT), a 550 MB download. Its
weights are public, but here they are treated as secret. The shares take 6 GB of disk.
"""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

import triskel as tk

clinic, vendor, helper = map(tk.host_placement, ["clinic", "vendor", "helper"])
joint = tk.replicated_placement("joint", players=[clinic, vendor, helper])

REPOSITORY, LAYERS, HEADS, WIDTH = "openai-community/gpt2", 12, 12, 768
#: A prompt is padded to PROMPT tokens, so its length stays secret too.
PROMPT, NEW = 24, 8
CONTEXT = PROMPT + NEW
NUMBER = tk.fixed(20, 16)
TEXT = "The patient was admitted to the hospital with chest pain, and the doctors"


def empty_cache():
    keys = np.zeros((LAYERS, HEADS, CONTEXT, WIDTH // HEADS), np.float32)
    used = np.zeros(CONTEXT, bool)
    return {"keys": keys, "values": keys, "used": used, "token": np.zeros(1, np.int64)}


def gpt2(weights, cache, tokens, real):
    """The cache after some more tokens, with the likeliest next one. `real` is False for padding.

    New entries go in at the end of the cache, and as many empty ones drop out at its start. So
    every token runs the same program.
    """
    n = len(tokens)

    def dense(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    used = jnp.concatenate([cache["used"][n:], real])
    sees = used & np.tri(n, CONTEXT, CONTEXT - n, dtype=bool)
    positions = jnp.maximum(jnp.cumsum(used)[-n:] - 1, 0)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:CONTEXT][positions]
    keys, values = [], []
    for i in range(LAYERS):
        mixed = dense(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x))
        q, k, v = mixed.reshape(n, 3, HEADS, -1).transpose(1, 2, 0, 3)
        keys.append(jnp.concatenate([cache["keys"][i, :, n:], k], 1))
        values.append(jnp.concatenate([cache["values"][i, :, n:], v], 1))
        scores = q @ keys[i].mT / np.sqrt(WIDTH // HEADS)
        seen = jax.nn.softmax(jnp.where(sees, scores, -jnp.inf)) @ values[i]
        x += dense(f"h.{i}.attn.c_proj", jnp.nan_to_num(seen).transpose(1, 0, 2).reshape(n, -1))
        hidden = jax.nn.gelu(dense(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x)))
        x += dense(f"h.{i}.mlp.c_proj", hidden)
    token = (norm("ln_f", x[-1:]) @ weights["wte.weight"].T).argmax(-1)
    return {"keys": jnp.stack(keys), "values": jnp.stack(values), "used": used, "token": token}


def programs(shapes):
    """Three programs, built from the weights' shapes alone."""

    @tk.computation
    def share():
        with vendor:
            weights = {
                name: tk.cast(tk.load(f"{name}.npy", dtype=tk.float32, shape=x.shape), NUMBER)
                for name, x in shapes.items()
            }
        with joint:
            return tk.save("gpt2", weights)

    def advance(cache, tokens, real):
        weights = tk.load("gpt2", like=shapes, dtype=NUMBER)
        cache = tk.from_jax(gpt2)(weights, cache, tokens, real)
        token = tk.identity(cache["token"], placement=clinic)
        return {"token": token, "cache": tk.save("cache", cache)}

    @tk.computation
    def first(
        tokens: tk.Argument(clinic, dtype=tk.int64, shape=(PROMPT,)),
        real: tk.Argument(clinic, dtype=tk.bool_, shape=(PROMPT,)),
    ):
        with joint:
            return advance(empty_cache(), tokens, real)

    @tk.computation
    def further():
        with joint:
            cache = tk.load("cache", like=empty_cache(), dtype=NUMBER)
            return advance(cache, cache["token"], np.ones(1, bool))

    return share, first, further


def unpack(folder):
    """Put each weight of the checkpoint in the vendor's folder, and return their shapes."""
    shapes = {}
    with safe_open(hf_hub_download(REPOSITORY, "model.safetensors"), "numpy") as file:
        for name in file.keys():  # noqa: SIM118
            if not name.endswith(".attn.bias"):  # That is the causal mask, and no weight.
                np.save(folder / f"{name}.npy", weight := file.get_tensor(name))
                shapes[name] = jax.ShapeDtypeStruct(weight.shape, weight.dtype)
    return shapes


def in_floats(folder, prompt):
    weights = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    cache = jax.jit(gpt2)(weights, empty_cache(), prompt["tokens"], prompt["real"])
    for _ in range(NEW):
        yield int(cache["token"][0])
        cache = jax.jit(gpt2)(weights, cache, cache["token"], np.ones(1, bool))


def main(text=TEXT):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    ids = tokenizer.encode(text).ids
    if not 0 < len(ids) <= PROMPT:
        sys.exit(f"The prompt has {len(ids)} tokens. Give 1 to {PROMPT}, or raise PROMPT.")
    padding = PROMPT - len(ids)
    prompt = {"tokens": np.array([0] * padding + ids), "real": np.arange(PROMPT) >= padding}
    with tempfile.TemporaryDirectory() as root:
        folders = {host: Path(root, host) for host in ("clinic", "vendor", "helper")}
        for folder in folders.values():
            folder.mkdir()
        share, first, further = programs(unpack(folders["vendor"]))
        tokens = []
        with tk.local_cluster(folders, storage=folders) as cluster:
            print(f"Sharing the weights: {cluster.evaluate_computation(share).report.summary()}")
            for program, arguments in [(first, prompt), *[(further, {})] * (NEW - 1)]:
                result = cluster.evaluate_computation(program, arguments)
                tokens.append(int(result["token"][0]))
                print(f"{tokenizer.decode(tokens[-1:])!r:>16}: {result.report.summary()}")
        print(f"On shares: {text}{tokenizer.decode(tokens)}")
        print(f"In floats: {text}{tokenizer.decode(list(in_floats(folders['vendor'], prompt)))}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
