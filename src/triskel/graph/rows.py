"""What a row of the op table holds, and the entries that its columns can have."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from triskel.dtypes import DType
from triskel.graph import shapes
from triskel.graph.intervals import Transfer
from triskel.graph.node import Node, Shape

REAL = frozenset({"float", "fixed"})
INTEGER = frozenset({"int", "uint"})
BOOL = frozenset({"bool"})
NUMBER = REAL | INTEGER
TENSOR = NUMBER | BOOL
ANY = TENSOR | {"string"}
STRING = frozenset({"string"})
NEVER: frozenset[str] = frozenset()


class Kind(Enum):
    INPUT = "The runtime supplies its value."
    SINK = "The runtime takes its last argument."
    PASS = "It hands its operand on, perhaps to other hosts."
    LOOP = "It is a part of a loop."
    EACH = "It works element by element, and its arguments broadcast together."
    REDUCE = "It sums up the axes that its attribute `axis` names."
    MOVE = "It only rearranges its operands' elements, so `clear` works on shares too."
    ARRAY = "It is any other function of whole arrays."


class Repeats(Enum):
    """Whether hosts that evaluate an op on the same arguments get the same result."""

    EXACT = "They do, to the last bit."
    CLOSE = "Its floats may differ between CPUs."
    RANDOM = "It draws random numbers."


class Domain(NamedTuple):
    """The operands for which an op has a result. Outside it, shares give a fixed value."""

    #: What is wrong outside it, as words that follow the op's name. Empty if nothing is outside.
    problem: str
    #: An element x is inside if `test(edge, x)` holds, where `test` names a comparison op. It is
    #: "count" if the op needs more than `ddof` elements, and empty if no such test tells.
    test: str = ""
    edge: float = 0.0
    #: The position of the argument that is tested.
    operand: int = 0


ALL = Domain("")
NONZERO = Domain("divides by zero", "not_equal")
DIVISOR = NONZERO._replace(operand=1)
NOT_NEGATIVE = Domain("takes the root of a negative number", "less_equal")
POSITIVE = Domain("got zero or a negative number", "less")
OVER_MINUS_ONE = Domain("got a number that is -1 or less", "less", -1.0)
SOME_VALUES = Domain("got no values", "count")
ENOUGH_VALUES = Domain("got too few values", "count")
INVERTIBLE = Domain("got a singular matrix")
PARTIAL = Domain("got a value for which it has no result")


@dataclass(frozen=True)
class Op:
    """One row of the table. Every row states the first six fields, which have no default."""

    kind: Kind
    #: Its value from its arguments' values and its attributes. None if the runtime supplies it.
    clear: Callable[..., Any] | None
    domain: Domain
    bounds: Transfer
    #: For a node on a host, what its private values decide when it stops the run; see `failures`.
    fails: Callable[[Node], str]
    repeats: Repeats
    _: KW_ONLY
    #: For each argument, the kinds that it may have; "x" marks the operands, which all have one
    #: dtype, of one of `kinds`.
    takes: tuple[Any, ...] = ("x",)
    kinds: frozenset[str] = NUMBER
    #: How many arguments it takes, if not one for each of `takes`; the last entry then repeats.
    arity: range | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: The result's dtype. By default, the attribute `dtype` if there is one, or the operands'.
    dtype: DType | None = None
    shape: Callable[..., Shape | None] = shapes.broadcast
    #: The positions of the arguments whose values decide the result's shape.
    shaped_by: tuple[int, ...] = ()
    #: The operands' kinds with which it runs on shares.
    secret: frozenset[str] = TENSOR
    #: The positions of arguments that must be public when it runs on shares.
    known: tuple[int, ...] = ()
    #: For a function of one real number, its docstring. The language then has it under its name.
    doc: str = ""
    #: Whether its arguments may lie on another placement.
    crosses: bool = False
    #: Whether its two operands may change places.
    commutes: bool = False
    #: For each attribute that the op gained after its release, the value that keeps its first
    #: meaning. Files leave such a value out, so older programs keep their bytes and digests.
    implied: Mapping[str, Any] = field(default_factory=dict)
    #: Whether a node on shares may have one more attribute, `into`: the fixed-point type of its
    #: result. Each operand may then have a type of its own too.
    retypes: bool = False

    @property
    def elementwise(self) -> bool:
        return self.kind is Kind.EACH

    @property
    def moves(self) -> bool:
        return self.kind is Kind.MOVE

    @property
    def exact(self) -> bool:
        return self.repeats is Repeats.EXACT

    @property
    def random(self) -> bool:
        return self.repeats is Repeats.RANDOM

    @property
    def rounds(self) -> bool:
        """Whether its result may need rounding to whole units, though its operands do not."""
        return self.bounds.error is not None

    @property
    def overflows(self) -> bool:
        """Whether its result may leave its type, though its operands all lie within theirs."""
        return self.bounds.grows
