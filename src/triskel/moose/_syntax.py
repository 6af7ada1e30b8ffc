"""The text format's names for types, which its reader and its writer share."""

from triskel import dtypes
from triskel.language import types

DTYPES = {
    "Float32": dtypes.float32,
    "Float64": dtypes.float64,
    "Bool": dtypes.bool_,
    "Uint64": dtypes.uint64,
    "Uint32": dtypes.uint32,
    "Int32": dtypes.int32,
    "Int64": dtypes.int64,
    "Ring64": dtypes.ring64,
}
#: The constructors of constants, by their elements' dtype.
TENSORS = {
    f"Host{'Bit' if name == 'Bool' else name}Tensor": dtype
    for name, dtype in DTYPES.items()
    if dtype.is_native
}
#: Of two names for one type, the first is written.
TYPES = {
    "HostString": types.StringType(),
    "HostUnit": types.UnitType(),
    "Unit": types.UnitType(),
    "HostShape": types.ShapeType(),
    "AesKey": types.AesKeyType(),
    "Unknown": types.UnknownType(),
    "Float64": types.FloatType(),
    "Int64": types.IntType(),
    "Bytes": types.BytesType(),
}
ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "\\": "\\", '"': '"', "/": "/"}
