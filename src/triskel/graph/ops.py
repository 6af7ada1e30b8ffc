"""The op table: what each op takes, what it gives, and what it computes in the clear.

Attributes keep NumPy's conventions (negative axes, slices, -1 in a shape), so that an op can be
recorded before the shapes of its arguments are known.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from types import NoneType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from triskel import dtypes
from triskel.dtypes import DType
from triskel.graph import clear, joint
from triskel.graph.node import MAX_NODES, Node, Shape

REAL = frozenset({"float", "fixed"})
INTEGER = frozenset({"int", "uint"})
BOOL = frozenset({"bool"})
NUMBER = REAL | INTEGER
TENSOR = NUMBER | BOOL
ANY = TENSOR | {"string"}
STRING = frozenset({"string"})
COMPARISONS = ("less", "less_equal", "equal", "not_equal")
FIXED = frozenset({"fixed"})
NEVER: frozenset[str] = frozenset()

_AXES = (int, tuple, NoneType)
_SHAPE = (tuple, NoneType)


def _broadcast(*args: Node, **_: Any) -> Shape:
    return np.broadcast_shapes(*(arg.dims for arg in args))


@dataclass(frozen=True)
class Op:
    """One row of the table."""

    #: Its value from its arguments' values and its attributes. None if the runtime supplies it.
    clear: Callable[..., Any] | None
    #: For each argument, the kinds that it may have; "x" marks the operands, which all have one
    #: dtype, of one of `kinds`.
    takes: tuple[Any, ...] = ("x",)
    kinds: frozenset[str] = NUMBER
    #: How many arguments it takes, if not one for each of `takes`; the last entry then repeats.
    arity: range | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The result's dtype. By default, the attribute `dtype` if there is one, or the operands'.
    dtype: DType | None = None
    #: The result's shape, from argument nodes with known shapes and from the attributes.
    shape: Callable[..., Shape | None] = _broadcast
    #: The operands' kinds with which it runs on shares.
    secret: frozenset[str] = TENSOR
    #: The positions of arguments that must be public when it runs on shares.
    known: tuple[int, ...] = ()
    #: Whether it gives the same floats, to the last bit, on every CPU.
    exact: bool = True
    #: Whether it only rearranges its operands' elements, so that `clear` works on shares too.
    moves: bool = False
    #: For each attribute that the op gained after its release, the value that keeps its first
    #: meaning. Files leave such a value out, so older programs keep their bytes and digests.
    implied: Mapping[str, Any] = field(default_factory=dict)

    @property
    def elementwise(self) -> bool:
        return self.shape is _broadcast and self.clear is not None


def _binary(function: Any, kinds: frozenset[str] = NUMBER, **rest: Any) -> Op:
    return Op(function, ("x", "x"), kinds, **rest)


def _comparison(function: Any) -> Op:
    return _binary(function, TENSOR, dtype=dtypes.bool_)


def _function(function: Any, **rest: Any) -> Op:
    return Op(function, kinds=REAL, exact=False, **rest)


def _reduced(x: Node, axis: Any, keepdims: bool, **_: Any) -> Shape:
    rank = len(x.dims)
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
    return tuple(1 if i in axes else n for i, n in enumerate(x.dims) if keepdims or i not in axes)


def _reduced_nonempty(x: Node, axis: Any, keepdims: bool) -> Shape:
    kept = _reduced(x, axis, True)
    if any(n == 0 and after == 1 for n, after in zip(x.dims, kept, strict=True)):
        raise ValueError("an empty axis has no largest or smallest element")
    return _reduced(x, axis, keepdims)


def _reduction(function: Any, kinds: frozenset[str], attrs: Any = None, **rest: Any) -> Op:
    attrs = {"axis": _AXES, "keepdims": bool, **(attrs or {})}
    return Op(function, kinds=kinds, attrs=attrs, **{"shape": _reduced, **rest})


def _position(function: Any) -> Op:
    axis = {"axis": (int, NoneType)}
    return _reduction(function, TENSOR, axis, shape=_reduced_nonempty, dtype=dtypes.int64)


def _along(x: Node, *others: Node, axis: Any) -> Shape:
    if axis is not None:
        normalize_axis_tuple(axis, len(x.dims))
    if _broadcast(x, *others) != x.dims:
        raise ValueError("the mask is larger than the array")
    return x.dims


def _normalizer(function: Any) -> Op:
    """Its optional second argument keeps entries; the others count for nothing and give 0."""
    rest = {"arity": range(1, 3), "attrs": {"axis": _AXES}, "shape": _along}
    return _function(function, takes=("x", BOOL), **rest)


def blank(shape: Shape) -> np.ndarray:
    """An array of that shape that takes no memory."""
    return np.empty(shape, np.dtype([]))


def _move(function: Any, **attrs: Any) -> Op:
    def shape(*args: Node, **given: Any) -> Shape:
        return function(*(blank(arg.dims) for arg in args), **given).shape

    return Op(function, kinds=TENSOR, attrs=attrs, shape=shape, moves=True)


def _join(function: Any) -> Op:
    joined = _move(lambda *arrays, axis: function(arrays, axis), axis=int)
    return replace(joined, arity=range(1, MAX_NODES))


def _to_shape(function: Any) -> Op:
    """An op whose second argument is a public vector of lengths."""

    def run(x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return function(x, tuple(lengths.reshape(-1).tolist()))

    def shape(x: Node, lengths: Node) -> Shape | None:
        return None if lengths.value is None else run(blank(x.dims), lengths.value).shape

    return Op(run, ("x", INTEGER), TENSOR, shape=shape, known=(1,), moves=True)


def _index(x: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    if not all(item is None or item is ... or type(item) in (int, slice) for item in key):
        raise ValueError("an index is an integer, a slice, None or ...")
    return x[key if ... in key else (*key, ...)]  # The ellipsis keeps a 0-d result a view.


def _taken(x: Node, indices: Node, axis: int) -> Shape:
    axis = normalize_axis_index(axis, len(x.dims))
    n, known = x.dims[axis], indices.value
    if known is not None and known.size and not (-n <= known.min() and known.max() < n):
        raise ValueError(f"an index lies outside an axis of length {n}")
    return x.dims[:axis] + indices.dims + x.dims[axis + 1 :]


def _scattered(x: Node, indices: Node, updates: Node) -> Shape:
    if _taken(x, indices, 0) != updates.dims:
        raise ValueError("the updates need one row for each index")
    return x.dims


def _selected(x: Node, keep: Node, axis: int) -> Shape | None:
    known = np.zeros(keep.dims, bool) if keep.value is None else keep.value
    axis = normalize_axis_index(axis, len(x.dims))
    length = clear.select(blank((x.dims[axis],)), known, 0).shape
    return None if keep.value is None else x.dims[:axis] + length + x.dims[axis + 1 :]


def _product(x: Node, y: Node) -> Shape:
    a, b = x.dims, y.dims
    if not a or not b:
        raise ValueError("it takes no scalars; use * for those")
    if a[-1] != b[-min(2, len(b))]:
        raise ValueError(f"the inner lengths are {a[-1]} and {b[-min(2, len(b))]}")
    return np.broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _square(x: Node) -> Shape:
    if len(x.dims) < 2 or x.dims[-1] != x.dims[-2]:
        raise ValueError("it needs a square matrix")
    return x.dims


def _rows(x: Node, **_: Any) -> Shape:
    if not x.dims:
        raise ValueError("a scalar has no rows")
    return x.dims


def _sorted(x: Node, keys: Node) -> Shape:
    if x.dims[len(x.dims) - len(keys.dims) :] != _rows(keys):
        raise ValueError("the array's shape must end with that of the keys")
    return x.dims


def _blocks(key: Node, block: Node) -> Shape:
    if key.dims[:1] != (128,) or block.dims[:1] != (128,):
        raise ValueError("a key and a block have 128 bits on their first axis")
    return (128, *np.broadcast_shapes(key.dims[1:], block.dims[1:]))


def _without_bits(x: Node, dtype: DType) -> Shape:
    if dtype.kind not in INTEGER | FIXED or not 0 < _rows(x)[0] <= dtype.ring:
        raise ValueError(f"those bits do not make a {dtype!r}")
    return x.dims[1:]


def _with_bits(x: Node) -> Shape:
    return (x.dtype.ring, *x.dims)


def _matched(*tags: Node) -> Shape:
    if any(len(x.dims) != 2 or x.dims[0] != 128 for x in tags):
        raise ValueError("a list of tags is a matrix with 128 bits on its first axis")
    return len(tags), min(x.dims[1] for x in tags)


def _declared(*_: Node, shape: Shape | None, **__: Any) -> Shape | None:
    return shape


def _scalar(*_: Node, **__: Any) -> Shape:
    return ()


def _same(x: Node, *_: Node, **__: Any) -> Shape:
    return x.dims


def _itself(x: Any, *_: Any, **__: Any) -> Any:
    return x


_TYPED = {"dtype": DType, "shape": _SHAPE}
_MANY = range(1, MAX_NODES)

OPS: dict[str, Op] = {
    # In and out.
    "argument": Op(None, (), attrs={"name": str, **_TYPED}, shape=_declared),
    "constant": Op(
        lambda value, dtype: value,
        (),
        attrs={"value": (np.ndarray, str), "dtype": DType},
        shape=lambda value, dtype: np.shape(value),
    ),
    "load": Op(
        None, (STRING, STRING), attrs={"columns": (tuple, NoneType), **_TYPED}, shape=_declared
    ),
    "save": Op(None, (STRING, "x"), ANY, dtype=dtypes.unit, shape=_scalar),
    "output": Op(_itself, kinds=ANY, attrs={"name": str}),
    # The only op whose operand may lie on another placement: it shares, reveals or sends.
    "identity": Op(_itself, kinds=ANY),
    # A host's value, sent in the clear to every host of the program, and public from then on.
    "publish": Op(_itself, kinds=TENSOR),
    # The first operand, once all arguments are ready on every host. It notes the time.
    "clock": Op(_itself, ("x", TENSOR), TENSOR, _MANY, {"label": str}, shape=_same),
    # A value that one stage of a run leaves for a later one. No file holds these two ops.
    "keep": Op(None, kinds=ANY, attrs={"slot": int}, dtype=dtypes.unit, shape=_scalar),
    "kept": Op(None, (), attrs={"slot": int, **_TYPED}, shape=_declared),
    "shape": Op(
        lambda x: np.array(x.shape, np.int64),
        kinds=TENSOR,
        dtype=dtypes.int64,
        shape=lambda x: (len(x.dims),),
    ),
    # Loops; `build` has their rules. carry(counter, initial) is a value at the start of a turn.
    # With no `steps`, a loop goes on while its first carry, a public boolean, is true.
    "counter": Op(None, (), attrs={"depth": int}, dtype=dtypes.int64, shape=_scalar),
    "carry": Op(None, (INTEGER, "x"), TENSOR, attrs={"public": bool}),
    "loop": Op(
        None,
        (TENSOR,),
        arity=_MANY,
        attrs={"steps": (int, NoneType), "carries": int},
        dtype=dtypes.unit,
        shape=_scalar,
    ),
    "result": Op(None, ({"unit"},), attrs={"index": int}),
    # Element by element.
    "cast": Op(clear.cast, kinds=TENSOR, attrs={"dtype": DType}),
    "bitcast": Op(lambda x, dtype: x.view(dtype.storage), attrs={"dtype": DType}, secret=NEVER),
    "add": _binary(np.add),
    "sub": _binary(np.subtract),
    "mul": _binary(np.multiply),
    "div": _binary(np.true_divide, REAL),
    "floor_divide": _binary(np.floor_divide, secret=NEVER),
    "remainder": _binary(np.remainder, secret=NEVER),
    "power": _binary(np.power, secret=NEVER, exact=False),
    "shift_left": _binary(np.left_shift, INTEGER, secret=NEVER),
    "shift_right": _binary(np.right_shift, INTEGER, secret=NEVER),
    "minimum": _binary(np.minimum),
    "maximum": _binary(np.maximum),
    "less": _comparison(np.less),
    "less_equal": _comparison(np.less_equal),
    "equal": _comparison(np.equal),
    "not_equal": _comparison(np.not_equal),
    "and": _binary(np.bitwise_and, BOOL | INTEGER, secret=BOOL),
    "or": _binary(np.bitwise_or, BOOL | INTEGER, secret=BOOL),
    "xor": _binary(np.bitwise_xor, BOOL | INTEGER, secret=BOOL),
    "not": Op(np.invert, kinds=BOOL | INTEGER, secret=BOOL),
    "where": Op(np.where, (BOOL, "x", "x"), TENSOR),
    "negative": Op(np.negative),
    "abs": Op(np.abs),
    "sign": Op(np.sign),
    "relu": Op(lambda x: np.maximum(x, 0)),
    "floor": Op(np.floor, kinds=REAL),
    "ceil": Op(np.ceil, kinds=REAL),
    "round": Op(np.rint, kinds=REAL),
    "reciprocal": Op(np.reciprocal, kinds=REAL),
    "sqrt": Op(np.sqrt, kinds=REAL),
    "rsqrt": Op(lambda x: 1 / np.sqrt(x), kinds=REAL),
    "exp": _function(np.exp),
    "expm1": _function(np.expm1),
    "log": _function(np.log),
    "log2": _function(np.log2),
    "log1p": _function(np.log1p),
    "sin": _function(np.sin),
    "cos": _function(np.cos),
    "sigmoid": _function(clear.sigmoid),
    "tanh": _function(np.tanh),
    "erf": _function(clear.special("erf")),
    "erfinv": _function(clear.special("erfinv"), secret=NEVER),
    "gelu": _function(clear.gelu, attrs={"approximate": bool}),
    "softplus": _function(lambda x: np.logaddexp(x, 0)),
    # Along axes.
    "sum": _reduction(np.sum, NUMBER, exact=False),
    "prod": _reduction(np.prod, NUMBER, exact=False),
    "mean": _reduction(np.mean, REAL, exact=False),
    "var": _reduction(np.var, REAL, {"ddof": int}, exact=False),
    "std": _reduction(np.std, REAL, {"ddof": int}, exact=False),
    "max": _reduction(np.max, NUMBER, shape=_reduced_nonempty),
    "min": _reduction(np.min, NUMBER, shape=_reduced_nonempty),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "any": _reduction(np.any, BOOL),
    "all": _reduction(np.all, BOOL),
    "cumsum": Op(np.cumsum, attrs={"axis": int}, shape=_along),
    "softmax": _normalizer(clear.softmax),
    "log_softmax": _normalizer(clear.log_softmax),
    "matmul": _binary(np.matmul, shape=_product, exact=False),
    "inverse": _function(np.linalg.inv, shape=_square),
    # Rearranging.
    "reshape": _to_shape(np.reshape),
    "broadcast_to": _to_shape(np.broadcast_to),
    "transpose": _move(np.transpose, axes=(tuple, NoneType)),
    "index": _move(_index, key=tuple),
    "expand_dims": _move(np.expand_dims, axis=(int, tuple)),
    "squeeze": _move(np.squeeze, axis=_AXES),
    "atleast_2d": _move(clear.atleast_2d, column=bool),
    "concatenate": _join(np.concatenate),
    "stack": _join(np.stack),
    "take": Op(
        np.take, ("x", INTEGER), TENSOR, attrs={"axis": int}, shape=_taken, known=(1,), moves=True
    ),
    "select": Op(
        clear.select,
        ("x", BOOL),
        TENSOR,
        attrs={"axis": int},
        shape=_selected,
        known=(1,),
        moves=True,
    ),
    # The rows of x in an order that nobody knows. `draw` tells two shuffles of one array apart.
    "shuffle": Op(clear.shuffle, kinds=TENSOR, attrs={"draw": int}, shape=_rows, exact=False),
    # The rows of x along the last axis, in the stable order of its second argument.
    "sort_by": Op(clear.sort_by, ("x", NUMBER), TENSOR, shape=_sorted),
    # aes(key, block): AES-128, with 128 bits on the first axis of each, in `np.unpackbits` order.
    "aes": _binary(clear.aes, BOOL, shape=_blocks),
    # Bits on the first axis, highest first, to and from a number's two's complement.
    "from_bits": Op(clear.from_bits, kinds=BOOL, attrs={"dtype": DType}, shape=_without_bits),
    "to_bits": Op(clear.to_bits, kinds=INTEGER, dtype=dtypes.bool_, shape=_with_bits),
    # Bits from the host's operating system. `draw` tells two such nodes apart.
    "random_bits": Op(
        joint.random_bits,
        (),
        attrs={"shape": tuple, "draw": int},
        dtype=dtypes.bool_,
        shape=_declared,
        secret=NEVER,
    ),
    # Where the tags that all lists share stand in each list, padded with -1.
    "match": Op(joint.match, ("x",), BOOL, _MANY, dtype=dtypes.int64, shape=_matched, secret=NEVER),
    # Its operand, if that is all true. Otherwise the run fails, and all parties are told why.
    "require": Op(joint.require, kinds=BOOL, attrs={"message": str}, secret=NEVER),
    # Arrays and a public layout as one string, which `save` writes as a model or a table.
    "bundle": Op(
        joint.bundle, (TENSOR,), NEVER, _MANY, {"layout": str}, dtypes.string, _scalar, NEVER
    ),
    # scatter_add(x, indices, updates) adds rows of `updates` to the rows `indices` of x.
    "scatter_add": Op(clear.scatter_add, ("x", INTEGER, "x"), shape=_scattered, known=(1,)),
}


def roles(op: Op, count: int) -> list[Any]:
    """The entry of `takes` for each of so many arguments."""
    return [op.takes[min(i, len(op.takes) - 1)] for i in range(count)]


def operands(node: Node) -> list[Node]:
    """The arguments that carry the op's data, as opposed to indices, masks and keys."""
    taken = roles(OPS[node.op], len(node.args))
    return [arg for arg, role in zip(node.args, taken, strict=True) if role == "x"]
