"""Parsing an ONNX file, and reading its tensors from inside its own folder."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, numpy_helper

from triskel.errors import StorageError
from triskel.files.onnx.network import DamagedError, Tensor, kind_of, widen
from triskel.paths import inside

#: Protocol Buffers hold no more; larger models keep their weights in other files.
MAX_BYTES = 2**31
MAX_ELEMENTS = 2**31
MAX_STEPS = 100_000


@contextmanager
def refusals(label: str) -> Iterator[None]:
    """Turn whatever a bad model raises into an error that names its file."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"{label} cannot be read: {error.strerror or error}. Check its name and permissions."
        ) from None
    except DamagedError as error:
        raise StorageError(f"{label} cannot be used: {error}.") from None
    except (DecodeError, onnx.checker.ValidationError, ValueError, LookupError, TypeError) as error:
        cause = ascii(str(error).partition("\n")[0][:200])
        raise StorageError(
            f"{label} is damaged, or is no ONNX model ({cause}). Export or copy it again."
        ) from None


def parse(source: Path | bytes | ModelProto) -> ModelProto:
    if isinstance(source, Path):
        if source.stat().st_size > MAX_BYTES:
            raise DamagedError("it is over 2 GiB; save it with its weights as external data")
        source = source.read_bytes()
    model = ModelProto.FromString(source) if isinstance(source, bytes) else source
    if not (model.ir_version and model.opset_import and model.graph.output):
        raise ValueError("it has no version, opset or outputs")
    if len(model.graph.node) > MAX_STEPS:
        raise DamagedError(f"it has over {MAX_STEPS:,} ops")
    if model.graph.sparse_initializer:
        raise DamagedError("it has sparse weights; export it with dense ones")
    return model


def numpy_dtype(code: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def tensor(proto: TensorProto, folder: Path | None) -> Tensor:
    """A tensor that has been checked, and whose numbers are decoded when they are asked for."""
    shape, dtype = tuple(proto.dims), numpy_dtype(proto.data_type)
    if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > MAX_ELEMENTS:
        raise DamagedError(f"a tensor's shape is negative or has over {MAX_ELEMENTS:,} elements")
    if proto.data_location != TensorProto.EXTERNAL:
        numpy_helper.to_array(proto)  # It fails if the data do not fill the shape.
        return Tensor(kind_of(dtype), shape, lambda _: widen(numpy_helper.to_array(proto)))
    where = {entry.key: entry.value for entry in proto.external_data}
    locate = functools.partial(beside, folder, where["location"])
    offset, count = int(where.get("offset", 0)), math.prod(shape)
    length = count * dtype.itemsize
    if int(where.get("length", length)) != length or not (
        0 <= offset <= locate().stat().st_size - length
    ):
        raise ValueError(f"{where['location']} is too short for the tensor {proto.name}")

    def read(_: object) -> np.ndarray:
        return widen(np.fromfile(locate(), dtype, count, offset=offset).reshape(shape))

    return Tensor(kind_of(dtype), shape, read)


def beside(folder: Path | None, location: str) -> Path:
    if folder is None:
        raise DamagedError(f"its weights are in the file {location!r}, so give the model's path")
    portable, path = PureWindowsPath(location), inside(folder, location)
    if portable.anchor or ".." in portable.parts or path is None:
        raise DamagedError(
            f"its external data {location!r} lies outside the model's folder, or is a link that "
            "leaves it; put that file itself beside the model"
        )
    if not path.is_file():
        raise DamagedError(f"its external data {location!r} is missing; put it beside the model")
    return path
