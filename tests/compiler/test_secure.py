"""Every row of the op table on shares, against its NumPy function and its predicted cost."""

import numpy as np
import pytest
from compiler.recorded import assert_not_grown
from protocols.masking import unmasked
from protocols.parties import Unwatched

import triskel as tk
from triskel.compiler.lower import lower
from triskel.compiler.passes import prepare
from triskel.errors import TraceError
from triskel.graph.build import constant, make
from triskel.graph.evaluate import unrounded
from triskel.graph.node import Graph, Origin, Placement
from triskel.graph.ops import CURVES, OPS, roles
from triskel.reports.cost import predict
from triskel.storage import shares

JOINT, HERE = Placement("replicated", "joint", ("a", "b", "c")), Origin("program.py", 1)
NUMBER, WIDE = tk.fixed(13, 18), tk.fixed(24, 40)
#: These move values or shape a program. The tests of stages, loops and saved shares cover them.
STRUCTURAL = {"argument", "constant", "load", "save", "output", "identity", "publish", "clock"}
STRUCTURAL |= {"keep", "kept", "shape", "counter", "carry", "loop", "result", "piece", "total"}
REDUCING = [{"axis": None, "keepdims": False}, {"axis": -1, "keepdims": True}]
POSITIVE = ("sqrt", "rsqrt", "log", "log2", "log1p")
ROUNDING = {"mul": 1, "matmul": 1, "mean": 2, "cast": 1}
EXACT = """add sub minimum maximum less less_equal equal not_equal and or xor not where negative
    abs sign relu floor ceil round"""
NON_LINEAR = ["div", *sorted(op for op in CURVES if OPS[op].secret and not OPS[op].attrs)]

pytestmark = pytest.mark.filterwarnings("ignore:Mean of empty", "ignore:Degrees of freedom")


def case(*args, **attrs):
    """An argument is the shape of a random operand, or an array that is public."""
    return args, attrs


def elementwise(op, **attrs):
    count = len(OPS[op].takes)
    shapes = [[(3, 1), (5,), (2, 1, 1)], [(), (), ()], [(0, 2), (1, 2), (2,)]]
    return [case(*each[:count], **attrs) for each in shapes]


def reductions(**attrs):
    every = [case((3, 5), **each, **attrs) for each in REDUCING]
    shapes = [((), None), ((0, 3), 1), ((3, 0), 1), ((1, 2), 0), ((2, 3, 2), (0, 2))]
    return every + [case(shape, axis=axis, keepdims=False, **attrs) for shape, axis in shapes]


def products():
    pairs = [((3, 4), (4, 2)), ((4,), (4,)), ((4,), (2, 4, 3)), ((2, 3, 4), (4,))]
    pairs += [((2, 1, 3, 4), (3, 4, 2)), ((2, 0), (0, 3)), ((0, 2), (2, 3)), ((2, 3, 4), (4, 2))]
    return [case(*pair) for pair in pairs]


def normalizers():
    shapes = [((3, 5), -1), ((2, 3, 2), (0, 2)), ((), None), ((0, 3), 1)]
    return [*(case(shape, axis=axis) for shape, axis in shapes), case((4, 3), (3,), axis=1)]


def indices(*values):
    return np.array(values, np.int64)


CASES = {
    **{op: elementwise(op) for op in (*EXACT.split(), *NON_LINEAR, "mul")},
    # These differ from `exp`, `log`, `sin`, `sqrt` and `sigmoid` in their tables, not their shapes.
    **{op: elementwise(op)[:1] for op in ("expm1", "log2", "log1p", "cos", "rsqrt", "tanh", "erf")},
    "gelu": elementwise("gelu", approximate=False) + elementwise("gelu", approximate=True)[:1],
    "cast": [
        each
        for to in (tk.fixed(9, 10), WIDE, tk.int64, tk.bool_)
        for each in elementwise("cast", dtype=to)
    ],
    **{op: reductions() for op in ("sum", "prod", "max", "any", "all")},
    "argmax": reductions()[:-1],
    # The same tournaments, with the other winner.
    **{op: reductions()[:2] for op in ("min", "argmin")},
    "mean": reductions(),
    **{op: reductions(ddof=0) for op in ("var", "std")},
    "cumsum": [case((3, 4), axis=0), case((3, 4), axis=-1), case((0, 2), axis=0)],
    "softmax": normalizers(),
    "log_softmax": normalizers(),
    "matmul": products(),
    "inverse": [case((2, 2, 2)), case((1, 1)), case((0, 0))],
    "reshape": [case((3, 4), indices(2, -1)), case((), indices(1)), case((0, 2), indices(0))],
    "broadcast_to": [case((3, 1), indices(2, 3, 4)), case((), indices(0, 2))],
    "transpose": [case((2, 3, 4), axes=(1, 2, 0)), case((), axes=None), case((0, 3), axes=None)],
    "index": [
        case((3, 4), key=key)
        for key in [(1,), (-1, 2), (slice(None, None, -1), None), (..., slice(1, 1)), (..., 1)]
    ],
    "expand_dims": [case((3,), axis=(0, 2)), case((), axis=0)],
    "squeeze": [case((1, 3, 1), axis=None), case((1,), axis=0)],
    "atleast_2d": [case((3,), column=True), case((), column=False)],
    "concatenate": [case((2, 3), (2, 0), (2, 1), axis=1), case((2,), axis=0)],
    "stack": [case((2, 3), (2, 3), axis=-1), case((), (), (), axis=0)],
    "take": [
        case((3, 4), indices([0, -1], [2, 2]), axis=1),
        case((3, 4), np.array(-2), axis=0),
        case((3,), np.array(1), axis=-1),
        case((3, 4), indices(), axis=0),
    ],
    "select": [case((2, 3), np.array(keep, bool), axis=1) for keep in ([1, 0, 1], [0, 0, 0])],
    "scatter_add": [case((3, 2), indices(0, 2, 0, -1), (4, 2)), case((3,), np.array(1), ())],
    "shuffle": [case(shape, draw=0) for shape in ((7, 2), (1,), (0, 3))],
    "sort_by": [case((2, 3, 6), (3, 6)), case((1,), (1,)), case((0, 4), (0, 4))],
    "aes": [case((128, 1), (128, 3)), case((128,), (128,))],
    "from_bits": [
        case((64, 3), dtype=tk.int64),
        case((5,), dtype=tk.uint32),
        case((20, 2, 0), dtype=NUMBER),
        case((60, 2), dtype=WIDE),
    ],
    "to_bits": [case((2, 3)), case(()), case((0,))],
}


def random_values(rng, op, dtype, shape):
    if dtype.is_boolean:
        return np.asarray(rng.random(shape) < 0.6)
    if dtype.is_integer:
        return np.asarray(rng.integers(-3 * dtype.is_signed, 4, shape)).astype(dtype.storage)
    # Few distinct values, so that some are equal.
    x = rng.choice([0.3, 0.5, 1.0, 1.7], shape) * rng.choice(
        [1, 1 if op in POSITIVE else -1], shape
    )
    x = x + 5 * np.eye(shape[-1]) if op == "inverse" else x
    return np.asarray(np.rint(x * 2**18) / 2**18)


class Program:
    """Many nodes that run together, each with the value that it should have."""

    def __init__(self, op):
        self.op, self.arguments, self.expected = op, {}, []
        self.rng = np.random.default_rng(0)

    def private(self, value, dtype):
        name = f"x{len(self.arguments)}"
        self.arguments[name] = value
        owner = Placement.host("abc"[len(self.arguments) % 3])
        return make("argument", (), owner, HERE, name=name, dtype=dtype, shape=value.shape)

    def secret(self, value, dtype):
        return make("identity", [self.private(value, dtype)], JOINT, HERE)

    @staticmethod
    def public(value, dtype):
        return constant(value, dtype, JOINT, HERE)

    def late(self, value, dtype):
        """A public value that the compiler cannot know."""
        node = self.private(value, dtype)
        return make("publish", [node], node.placement, HERE)

    def add(self, args, attrs, dtype, public_at=None, public=None):
        nodes, values = [], []
        for i, (arg, role) in enumerate(zip(args, roles(OPS[self.op], len(args)), strict=True)):
            if isinstance(arg, np.ndarray):
                values.append(arg)
                steers = public if self.op in ("take", "scatter_add") else None
                nodes.append((steers or self.public)(arg, tk.dtypes.from_numpy(arg.dtype)))
            else:
                kind = dtype if role == "x" or dtype.kind in role else tk.bool_
                kind = NUMBER if kind.kind not in (role if role != "x" else [kind.kind]) else kind
                values.append(random_values(self.rng, self.op, kind, arg))
                nodes.append((public if i == public_at else self.secret)(values[-1], kind))
        try:
            node = make(self.op, nodes, JOINT, HERE, **attrs)
        except TraceError as error:
            assert "an empty axis" in str(error)
            return
        if node.secret:
            self.expected.append((node, unrounded(node, *values)))

    def revealed(self):
        def output(i, node):
            host = Placement.host("abc"[i % 3])
            return make("output", [make("identity", [node], host, HERE)], host, HERE, name=str(i))

        return Graph(output(i, node) for i, (node, _) in enumerate(self.expected))

    def saved(self):
        def save(i, node):
            return make(
                "save", [constant(str(i), tk.dtypes.string, JOINT, HERE), node], JOINT, HERE
            )

        return Graph(save(i, node) for i, (node, _) in enumerate(self.expected))


def dtypes_of(op):
    row = OPS[op]
    wide = [WIDE] if op not in (*NON_LINEAR, "gelu") and row.exact else []
    every = (NUMBER, tk.int64, tk.uint32, tk.bool_, *wide)
    return [dtype for dtype in every if dtype.kind in row.kinds & row.secret]


def program_of(op):
    """All shapes in one type, the first shape in the others, and each operand public in turn."""
    program, (first, *others) = Program(op), dtypes_of(op)
    for args, attrs in CASES[op]:
        program.add(args, attrs, first)
    for dtype in others:
        program.add(*CASES[op][0], dtype)
    for args, attrs in CASES[op][-1:] if "softmax" in op else CASES[op][:1]:
        for position in range(len(args)) if len(args) > 1 else ():
            for public in (program.public, program.late):
                program.add(args, attrs, first, position, public)
    return program


def test_every_op_that_runs_on_shares_has_cases():
    assert CASES.keys() == {op for op, row in OPS.items() if row.secret} - STRUCTURAL


@pytest.mark.parametrize("op", CASES)
def test_an_op_on_shares_matches_numpy_at_the_predicted_cost(op):
    program = program_of(op)
    graph = program.revealed()
    arguments = {name: program.arguments[name] for name in graph.arguments}
    result = Unwatched().evaluate_computation(graph, arguments)
    for (node, want), got in zip(program.expected, result.values(), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), node
        if op == "shuffle":
            assert sorted(got.tolist()) == sorted(want.tolist())
        elif not node.dtype.is_fixedpoint:
            np.testing.assert_array_equal(got, want, repr(node))
        else:
            exact = op not in ("div", "reciprocal", "sqrt", "rsqrt", *ROUNDING)
            exact = exact and (OPS[op].exact or op == "sum")
            units = 0 if exact else ROUNDING.get(op) or 8 * np.maximum(1, np.abs(want))
            # The mean of nothing is not a number, and gives 0.
            error = np.abs(got - np.nan_to_num(want)) * 2.0**node.dtype.frac
            assert not (error > np.nan_to_num(units) + 0.01).any(), node
    cost, report = predict(prepare(graph)), result.report
    assert (cost.links, cost.rounds) == (report.links, report.rounds)
    assert_not_grown(f"op/{op}", report.bytes_sent, report.rounds)


@pytest.mark.parametrize("op", CASES)
def test_every_message_of_an_op_has_a_mask_of_its_own(op):
    program = Program(op)
    for dtype in dtypes_of(op)[:2]:
        program.add(*CASES[op][0], dtype)
    # A sort shows left and right a list of positions, once they are shuffled.
    disclosed = sorted("ab" * len(program.expected)) if op == "sort_by" else []
    assert sorted(send.host for send in unmasked(lower(prepare(program.saved())))) == disclosed


@pytest.mark.parametrize("owner", "abc")
def test_one_players_saved_shares_are_noise_even_if_it_owns_the_secret(owner):
    host, x = Placement.host(owner), np.zeros(1000, np.int64)
    given = make("argument", (), host, HERE, name="x", dtype=tk.int64, shape=x.shape)
    key, shared = (
        constant("x", tk.dtypes.string, JOINT, HERE),
        make("identity", [given], JOINT, HERE),
    )
    runtime = Unwatched()
    runtime.evaluate_computation(Graph([make("save", [key, shared], JOINT, HERE)]), {"x": x})
    saves = {host: shares.read(runtime.storage[host], "x", host)[0] for host in "abc"}
    pairs = [shares.arrays(save, "", host, (1, 0), (0, 1)) for host, save in saves.items()]
    for first, second in pairs:
        assert np.unique([first, second, first + second, first - second]).size == 4 * x.size
    (a, c), (b, _), _ = pairs
    assert not (a + b + c).any()
