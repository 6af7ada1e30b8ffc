"""BERT-base, GPT-2 and SmolLM2-135M with secret weights and secret text, beside onnxruntime.

    make bench-models BENCH="[bert] [gpt2] [smollm2] [--texts 20] [--runs 3] [--skip uncalibrated]"

Each model is calibrated on the first passages of texts.txt, which a model wrote, and is then run on
three workers with the others. Its weights are shared once. `export_models.py` makes the files.
The exit status is 1 if a figure misses its target.
"""

import argparse
import sys
import tempfile
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import serving
from safetensors import safe_open
from tokenizers import Tokenizer

import triskel as tk
from triskel.compiler.passes import prepare
from triskel.reports.cost import predict

HERE = Path(__file__).parent
HOSTS = ["clinic", "vendor", "helper"]
clinic, vendor, helper = map(tk.host_placement, HOSTS)
joint = tk.replicated_placement("joint", players=[clinic, vendor, helper])

PASSAGES = (HERE / "texts.txt").read_text(encoding="utf-8").splitlines()
SAMPLES = 8
TOLERANCES = {"bert": 1e-2, "gpt2": 1e-3, "smollm2": 1e-3}
PARTS = ("calibrated", "uncalibrated", "timing")


class Benchmark:
    def __init__(self, name, folder):
        self.name, self.folder, self.missed = name, folder, False
        described = tk.LocalRuntime({vendor: folder}).describe(vendor, "model.onnx")
        self.model = tk.onnx.Model.owned_by(vendor, "model.onnx", described)
        self.length = self.model.inputs["input_ids"].shape[1]
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        self.samples, self.unseen = self.texts(PASSAGES[:SAMPLES]), self.texts(PASSAGES[SAMPLES:])

    def say(self, text, met=True):
        print(f"{self.name}: {text}{'' if met else '  MISSED'}", flush=True)
        self.missed |= not met

    def texts(self, passages):
        """Each passage runs on into the next ones. Every fourth stands alone, with padding."""
        found = []
        for i in range(len(passages)):
            text = " ".join((passages * 2)[i : i + (1 if i % 4 == 3 else 3)])
            ids = self.tokenizer.encode(text).ids[: self.length]
            mask = np.arange(self.length) < len(ids)
            given = {"input_ids": np.resize(ids, self.length) * mask, "attention_mask": mask}
            found.append({name: given[name][None].astype(np.int64) for name in self.model.inputs})
        return found

    def computation(self):
        """The model in its default type."""
        tokens = tk.Argument(clinic, dtype=tk.int64, shape=(1, self.length))

        def answer(*inputs):
            with joint:
                (output,) = self.model(*inputs).values()
            with clinic:
                return {"answer": tk.cast(output, tk.float64)}

        def encode(input_ids: tokens, attention_mask: tokens):
            return answer(input_ids, attention_mask)

        def predict_token(input_ids: tokens):
            return answer(input_ids)

        return tk.computation(encode if self.name == "bert" else predict_token)

    @contextmanager
    def cluster(self):
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            for file in self.folder.glob("model.onnx*"):
                Path(scratch, file.name).hardlink_to(file)
            with tk.local_cluster(HOSTS, storage=dict.fromkeys(HOSTS, scratch)) as cluster:
                yield cluster

    def answers(self, program, texts):
        """Each text's answer, or None if the run raised or warned; and the last run's report."""
        share, query = tk.share_once("weights", ["model.onnx"], program)
        answers, report = [], None
        with self.cluster() as cluster, warnings.catch_warnings():
            warnings.simplefilter("error", tk.RangeWarning)
            self.say(f"sharing the weights: {cluster.evaluate_computation(share).report.summary()}")
            for text in texts:
                try:
                    result = cluster.evaluate_computation(query, text)
                except (tk.RangeError, tk.RangeWarning) as error:
                    answers.append(None)
                    self.say(str(error))
                else:
                    answers.append(result["answer"][0])
                    report = result.report
        return answers, report

    def judge(self, kind, program, texts):
        answers, report = self.answers(program, texts)
        session = onnxruntime.InferenceSession(self.folder / "model.onnx")
        pairs = [
            (got, session.run(None, text)[0][0])
            for got, text in zip(answers, texts, strict=True)
            if got is not None
        ]
        raised, strict = len(texts) - len(pairs), kind == "calibrated"
        if report:
            cheap = report.bytes_sent <= 1.5e9 or not (strict and self.name == "bert")
            self.say(f"{kind}, a query: {report.summary()}", cheap)
        worst = max((np.abs(x - y).max() / np.abs(y).max() for x, y in pairs), default=0)
        self.say(
            f"{kind}, on {len(texts)} texts: {raised} raise, and the largest error is {worst:.1e}"
        )
        if self.name == "bert":
            least = min((cosines(*pair).min() for pair in pairs), default=1)
            met = least >= 0.999 and not (strict and raised)
            self.say(f"{kind}, the least cosine of any token: {least:.6f}", met)
        else:
            right = sum(got.argmax() == want.argmax() for got, want in pairs)
            met = right >= 0.95 * len(texts) if strict else right == len(pairs)
            self.say(f"{kind}, float32's next token: {right} of {len(texts)}", met)

    def run(self, count, runs, parts):
        computation = self.computation()
        if "uncalibrated" in parts:
            self.judge("uncalibrated", computation.trace(), self.unseen[:count])
        if {"calibrated", "timing"}.isdisjoint(parts):
            return
        tolerance, start = TOLERANCES[self.name], time.process_time()
        program = tk.calibrate(
            computation, self.samples, tolerance=tolerance, storage={vendor: self.folder}
        )
        self.say(f"calibrating to {tolerance:g}: {time.process_time() - start:.0f} s of CPU")
        if "calibrated" in parts:
            self.judge("calibrated", program, self.unseen[:count])
        if "timing" in parts and self.name == "bert":
            with self.cluster() as cluster:
                serving.measure(cluster, program, ["model.onnx"], self.unseen[0], runs)


def cosines(x, y):
    return (x * y).sum(-1) / np.linalg.norm(x, axis=-1) / np.linalg.norm(y, axis=-1)


def further_token():
    """The bytes of one more token of examples/generate.py, counted from its plan."""
    sys.path.insert(0, str(HERE.parent / "examples"))
    import generate

    path = generate.hf_hub_download(generate.REPOSITORY, "model.safetensors")
    with safe_open(path, "numpy") as file:
        names = [name for name in file.keys() if not name.endswith(".attn.bias")]  # noqa: SIM118
        shapes = {x: jax.ShapeDtypeStruct(file.get_slice(x).get_shape(), np.float32) for x in names}
    *_, further = generate.programs(shapes)
    return sum(predict(prepare(further.trace())).links.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(TOLERANCES)}; by default all")
    parser.add_argument("--folder", type=Path, default=Path(".models"), help="the exported models")
    parser.add_argument("--texts", type=int, default=20, help="how many unseen texts, up to 20")
    parser.add_argument("--runs", type=int, default=3, help="the runs that are timed")
    parser.add_argument("--skip", nargs="+", default=[], choices=PARTS, help="parts to leave out")
    options, missed = parser.parse_args(), False
    if unknown := set(options.models) - set(TOLERANCES):
        parser.error(f"there is no model {unknown.pop()!r}")
    for name in options.models or TOLERANCES:
        benchmark = Benchmark(name, options.folder.resolve() / name)
        benchmark.run(options.texts, options.runs, set(PARTS) - set(options.skip))
        if name == "gpt2":
            size = further_token()
            benchmark.say(f"a further token, with a cache: {size / 1e6:.1f} MB", size <= 30e6)
        missed |= benchmark.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
