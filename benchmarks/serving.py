"""A query to a model whose weights are shared once, beside the inference alone.

    python benchmarks/serving.py

"The inference alone" is the run of the whole program, from the moment at which its weights and
inputs are all on shares. The model is the MiniLM of examples/private_embedding.py.
"""

import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import triskel as tk
from triskel.graph import build
from triskel.graph.node import Graph

RUNS = 3


def clocked(program: Graph) -> Graph:
    """The program with a clock, "shared", that all its inputs pass once they are on shares."""
    arrivals = [x for x in program.nodes if x.op == "identity" and x.secret and not x.scope]
    arrivals = [x for x in arrivals if not x.args[0].secret]

    def rule(node, args):
        if node not in arrivals:
            return build.remake(node, args)
        return build.make("clock", [node, *arrivals], node.placement, node.origin, label="shared")

    return build.rewrite(program, rule)


def measure(runtime, program: Graph, files: list[str], arguments, runs: int = RUNS) -> None:
    """Print the cost of sharing, of each query, and of the inference alone."""
    share, query = tk.share_once("weights", files, program)
    print("Sharing:", runtime.evaluate_computation(share).report.summary())
    print("First query:", runtime.evaluate_computation(query, arguments).report.summary())
    later = [runtime.evaluate_computation(query, arguments).report for _ in range(runs)]
    print("Second query:", later[0].summary())
    whole = clocked(program)
    reports = [runtime.evaluate_computation(whole, arguments).report for _ in range(runs + 1)][1:]
    alone = [max(x["end"] - x["shared"] for x in report.clocks.values()) for report in reports]
    ours, alone = statistics.median(x.seconds for x in later), statistics.median(alone)
    print(f"Median of {runs}: a query {ours:.2f} s, the inference alone {alone:.2f} s")


def main():
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    import private_embedding as example

    ids, mask = example.tokenized(example.SENTENCE)
    with tempfile.TemporaryDirectory() as folder:
        path = example.hf_hub_download(example.REPOSITORY, "onnx/model.onnx")
        shutil.copy(path, Path(folder, "model.onnx"))
        storage = dict.fromkeys(["clinic", "vendor", "helper"], folder)
        with tk.local_cluster(storage, storage=storage) as cluster:
            described = cluster.describe("vendor", "model.onnx")
            model = tk.onnx.Model.owned_by(example.vendor, "model.onnx", described)
            program = example.embedder(model).trace()
            measure(cluster, program, ["model.onnx"], {"ids": ids, "mask": mask})


if __name__ == "__main__":
    main()
