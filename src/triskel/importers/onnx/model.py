"""A model that a computation can call."""

import math
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
from onnx import ModelProto

from triskel import dtypes
from triskel.dtypes import DType, Fixed
from triskel.errors import ArgumentTypeError, ShapeError, TraceError
from triskel.files.onnx import convert, description, reading
from triskel.files.onnx.network import Network, Port, kind_of
from triskel.graph.node import Node
from triskel.importers.jaxpr import from_jax
from triskel.importers.onnx import function
from triskel.importers.onnx.interpreter import Value, check_supported, evaluate
from triskel.language.calls import entry_point
from triskel.language.emit import Site
from triskel.language.expression import Expression
from triskel.language.placements import HostPlacementExpression
from triskel.language.values import load

#: The most precise type in the 64-bit ring that holds the squares of values in the thousands.
DEFAULT_DTYPE = dtypes.fixed(21, 20)
_SIGNS = dtypes.fixed(1, 0)
_GUARDS = {"Add", "Clip", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max"}


class Signature(NamedTuple):
    """What a file states of one of its inputs or outputs."""

    #: NumPy's name for its type.
    dtype: str
    #: None for an axis of any length, or in place of the tuple if the file gives no shape.
    shape: tuple[int | None, ...] | None


class Model:
    """An ONNX model whose weights are public: they become constants of the program.

    For weights that stay with their owner, see `owned_by`.

    Args:
        source: The path of an `.onnx` file, its bytes, or a `ModelProto`.

    Raises:
        StorageError: The file is damaged, or its external data lies outside its folder.
        TraceError: It has ops that do not run on shares. The message lists them all.
    """

    @entry_point
    def __init__(self, source: str | os.PathLike[str] | bytes | ModelProto) -> None:
        label = "The model"
        if isinstance(source, str | os.PathLike):
            source = Path(source).expanduser()
            label = str(source)
        elif not isinstance(source, bytes | ModelProto):
            raise ArgumentTypeError(
                f"A model is a path, bytes or a ModelProto, not a {type(source).__name__}. "
                "Export it to ONNX first; for a description, use `Model.owned_by`."
            )
        self._adopt(convert.read(source, label, pad=False), label, None)

    @classmethod
    @entry_point
    def owned_by(
        cls, owner: HostPlacementExpression, key: str, described: Mapping[str, Any]
    ) -> Self:
        """A model whose file and weights stay with a host.

        Args:
            owner: The host that has the file.
            key: The file's name in that host's storage.
            described: What `runtime.describe(owner.name, key)` gives.
        """
        if not (isinstance(owner, HostPlacementExpression) and isinstance(key, str)):
            raise ArgumentTypeError("`owned_by` takes a host placement, a key and a description.")
        model = cls.__new__(cls)
        network = description.network(described)
        model._adopt(network, key, (owner, key, description.digest(described)))
        return model

    def _adopt(
        self, network: Network, label: str, home: tuple[HostPlacementExpression, str, str] | None
    ) -> None:
        check_supported(network, label)
        self._network, self._home = network, home
        self._epsilons = _epsilons(network)

    @property
    def inputs(self) -> dict[str, Signature]:
        """Each input's `dtype` and `shape`, by name and in order."""
        return {name: Signature(x.dtype, x.shape) for name, x in self._network.inputs.items()}

    @property
    def outputs(self) -> dict[str, Signature]:
        """Each output's `dtype` and `shape` as the file states them, by name and in order."""
        return {name: Signature(x.dtype, x.shape) for name, x in self._network.outputs.items()}

    @property
    def classes(self) -> tuple[int | str, ...]:
        """A classifier's labels. If they are strings, a label output holds positions in them."""
        return self._network.labels

    def __call__(
        self, *inputs: Any, dtype: DType | None = None, missing: bool = False
    ) -> dict[str, Expression]:
        """Run the model on the current placement, and return its outputs by name.

        Args:
            inputs: The model's inputs in order, or one dictionary of them by name.
            dtype: The fixed-point type to compute in. By default that of the inputs, or
                `fixed(21, 20)` if they are floats or integers.
            missing: Whether NaN marks missing values, for the model's imputers and trees.
        """
        site = Site.of()
        named = function.by_name(list(self._network.inputs), inputs, f"{site.origin}: ")
        nodes = {name: site.lift(x) for name, x in named.items()}
        dtype = dtype or next((x.dtype for x in nodes.values() if x.dtype.is_fixedpoint), None)
        dtype = dtype or DEFAULT_DTYPE
        if not isinstance(dtype, Fixed):
            raise site.refuse(f"A model computes in a type such as fixed(21, 20), not {dtype!r}.")
        if self._home and site.placement.kind != "replicated":
            raise site.refuse(
                f"On {site.placement.name!r}, the model's weights would be in the clear. "
                "Call it inside a replicated placement."
            )
        given, known, unit = {}, {}, 2.0**-dtype.frac
        gaps: dict[int, Node] = {}
        for name, node in nodes.items():
            port = self._network.inputs[name]
            _check_shape(name, port, site.dims(node, "A model"), site)
            given[port.value], absent = _prepared(node, port, dtype, missing, site)
            gaps |= {port.value: absent} if absent else {}
        for number, tensor in self._network.tensors.items():
            if tensor.read is not None:
                known[number] = Value(tensor.read(dtype))
            else:
                given[number] = self._weight(number, dtype, site)

        def forward(values: dict[int, Value], gaps: dict[int, Any]) -> list[Any]:
            try:
                return evaluate(self._network, values | known, gaps, unit)
            except TraceError as error:
                raise type(error)(f"{site.origin}: {error}") from None

        # Of all that the hosts can work out, they share only what the model goes on to use.
        with jax.enable_x64(True):
            results = from_jax(forward, dtype=dtype)(*jax.tree.map(Expression, (given, gaps)))
        return dict(zip(self._network.outputs, results, strict=True))

    @entry_point
    def to_jax(self, dtype: DType | None = None) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The model as a JAX function `f(parameters, *inputs)`, and its parameters by name.

        The function gives the outputs by name, and works with `jax.grad`, `jax.jit` and `from_jax`.
        A public model's parameters are NumPy arrays. A private one's are expressions on its owner.

        Args:
            dtype: For a private model, the fixed-point type of its parameters. By default,
                `fixed(21, 20)`.
        """
        forward, dtype = function.function(self._network, self._names), dtype or DEFAULT_DTYPE
        if not self._home:
            return forward, function.arrays(self._network, self._names)
        site = Site.of(self._home[0])
        if not isinstance(dtype, Fixed):
            raise site.refuse(f"Parameters have a type such as fixed(21, 20), not {dtype!r}.")
        weights = {name: self._weight(n, dtype, site).array for n, name in self._names.items()}
        return forward, {name: Expression(node) for name, node in weights.items()}

    @property
    def layers(self) -> tuple[function.Layer, ...]:
        """Each node that has parameters, with its `number`, `op`, `name` and their shapes."""
        return function.layers(self._network, self._names)

    @cached_property
    def _names(self) -> dict[int, str]:
        with reading.refusals("The model"):
            return function.parameter_names(self._network, owned=self._home is not None)

    def _weight(self, number: int, dtype: Fixed, site: Site) -> Value:
        assert self._home is not None
        (owner, key, digest), tensor = self._home, self._network.tensors[number]
        query = description.query(digest, number, dtype)
        exact = load(key, query, tensor.dtype, shape=tensor.shape, placement=owner)._node
        if tensor.dtype != "float64":
            return Value(exact)
        home = Site(exact.placement, site.origin)
        if number in self._epsilons:
            size = home.emit("abs", exact)
            size = home.emit("maximum", size, home.constant(2.0**-dtype.frac, exact.dtype))
            exact = home.emit("mul", home.emit("sign", exact), size)
        rounded = home.cast(exact, dtype)
        lost = home.emit("sub", exact, home.cast(rounded, exact.dtype))
        lost = home.emit("mul", lost, home.constant(2.0**dtype.frac, exact.dtype))
        return Value(rounded, ranks=_ranks(exact, home), lost=home.cast(lost, dtype))


def _epsilons(network: Network) -> set[int]:
    """The single numbers that are only added or compared. A tiny one must not round to zero."""
    others = {x for step in network.steps if step.op not in _GUARDS for x in step.inputs}
    singles = {number for number, x in network.tensors.items() if math.prod(x.shape) == 1}
    guards = [step for step in network.steps if step.op in _GUARDS]
    return (singles - others) & {x for s in guards for x in (*s.inputs, *s.weights.values())}


def _check_shape(name: str, port: Port, shape: tuple[int, ...], site: Site) -> None:
    stated = shape if port.shape is None else port.shape
    if len(stated) != len(shape) or any(n not in (None, m) for n, m in zip(stated, shape)):  # noqa: B905
        raise ShapeError(
            f"{site.origin}: The model's input {name!r} has the shape {stated}, and got {shape}. "
            "Reshape it, or export the model with that axis free."
        )


def _prepared(
    node: Node, port: Port, dtype: Fixed, missing: bool, site: Site
) -> tuple[Value, Node | None]:
    """An input in the type that the model computes in, with its ranks; and where its gaps are."""
    kind, gaps = kind_of(port.dtype), None
    if kind != "float64":
        return Value(site.cast(node, dtypes.from_numpy(kind))), None
    if not node.dtype.is_float:
        if missing:
            raise site.refuse(
                "With `missing=True`, give the model floats that are still on their host: "
                f"a {node.dtype!r} holds no NaN."
            )
        return Value(site.cast(node, dtype)), None
    home = site if node.public else Site(node.placement, site.origin)
    if port.dtype != "float64":
        node = home.cast(node, dtypes.float32)
    if missing:
        gaps = home.emit("not_equal", node, node)
        node = home.emit("where", gaps, home.constant(0, node.dtype), node)
    ranks = _ranks(node, home) if port.dtype == "float32" else None
    return Value(site.cast(node, dtype), ranks=ranks), gaps


def _ranks(node: Node, home: Site) -> Node:
    """What `thresholds.rank_of` gives, worked out by the value's host."""
    node = home.cast(node, dtypes.float32)
    # Encoding refuses a NaN, whose bits would otherwise rank as a huge number.
    sign = home.cast(home.cast(home.emit("sign", node), _SIGNS), dtypes.int32)
    return home.emit("mul", sign, home.emit("bitcast", home.emit("abs", node), dtype=dtypes.int32))
