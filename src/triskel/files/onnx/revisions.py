"""A hash of a model's files, by which its owner tells whether shares of its weights are current."""

import functools
import hashlib
from pathlib import Path

from triskel.files.onnx import reading
from triskel.paths import stamp

Stamp = tuple[int, ...]


def revision(source: Path | bytes) -> int:
    """64 bits of a hash of the file and its external data. Each is read only once it changes."""
    if isinstance(source, bytes):
        digests = [_of_bytes(source)]
    else:
        paths = [source, *_external(source, stamp(source.stat()))]
        digests = [_of_file(path, stamp(path.stat())) for path in paths]
    return int.from_bytes(hashlib.sha256(b"".join(digests)).digest()[:8], "little", signed=True)


@functools.lru_cache(maxsize=2)
def _of_bytes(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


@functools.lru_cache(maxsize=4096)
def _of_file(path: Path, _: Stamp) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


@functools.lru_cache(maxsize=16)
def _external(path: Path, _: Stamp) -> list[Path]:
    model = reading.parse(path)
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    tensors = [*model.graph.initializer, *(item.t for node in nodes for item in node.attribute)]
    names = {x.value for tensor in tensors for x in tensor.external_data if x.key == "location"}
    return [reading.beside(path.parent, name) for name in sorted(names)]
