"""Random graphs over the whole op table, as a client that writes its own could send."""

import contextlib
import itertools
import json

import numpy as np

import triskel as tk
from triskel import dtypes
from triskel.compiler.passes import prepare
from triskel.graph import build, encoding
from triskel.graph.node import Graph, Origin, Placement
from triskel.graph.ops import OPS, roles

CLINIC, LAB = Placement.host("clinic"), Placement.host("lab")
JOINT = Placement("replicated", "joint", ("clinic", "lab", "helper"))
FIXED = tk.fixed(6, 0, rounding="nearest")
TYPES = [tk.float64, tk.int64, tk.bool_, FIXED]
SCORES = {"id": None, "owners": [["clinic", 1]], "outputs": [{"names": ["y"], "labels": ["no"]}]}
#: Ops that the generator adds by rules of their own, or whose results are not repeatable.
APART = {"argument", "constant", "load", "save", "output", "keep", "kept", "counter", "carry"}
APART |= {"piece", "total", "buckets"}
APART |= {"loop", "result", "shuffle", "random_bits", "uniform", "discrete_laplace", "aes"}
#: Ops through which data decides a shape or a failure get more than their share.
LIKELY = ["select", "publish", "reshape", "take", "require", "shape", "cast", "index", "sum", "add"]
#: The others round on shares, which the reference does not copy.
ON_SHARES = {"add", "sub", "mul", "less", "where", "sum", "index", "select", "take", "identity"}
ATTRS = {
    "axis": [0, 0, -1, None],
    "axes": [None],
    "keepdims": [False],
    "key": [(0,), (1,), (slice(2),), (None,)],
    "dtype": TYPES,
    "ddof": [0],
    "message": ["No."],
    "layout": ["{}"],
    "label": ["now"],
    "column": [True],
    "approximate": [True],
}


class Generator:
    """Each node has a source line of its own, by which the review's rows can be traced to it."""

    def __init__(self, seed):
        self.rng, self.lines = np.random.default_rng(seed), itertools.count(1)
        self.ops = [op for op in OPS if op not in APART]

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def recent(self, nodes):
        return nodes[-min(len(nodes), self.rng.geometric(0.5))]

    def make(self, op, args, where, **attrs):
        node = build.make(op, args, where, Origin("p.py", next(self.lines)), **attrs)
        build.check_runnable(node)
        return node

    def constant(self, value, dtype):
        return build.constant(value, dtype, CLINIC, Origin("p.py", next(self.lines)))

    def at(self, where, x, dtype=None):
        if dtype and x.dtype != dtype:
            x = self.make("cast", [x], x.placement, dtype=dtype)
        return x if x.public or x.placement == where else self.make("identity", [x], where)

    def operand(self, pool, where, dtype):
        if self.rng.random() < 0.25:
            return self.constant(self.pick([0, 1, 2, [1, 0, 2, 3], [2, 2]]), dtype)
        return self.at(where, self.recent(pool), dtype)

    def op(self, pool):
        x = self.recent(pool)
        where = x.placement if self.rng.random() < 0.8 else self.pick([CLINIC, LAB, JOINT])
        op = self.pick(self.pick([LIKELY, self.ops]))
        if where == JOINT and op not in ON_SHARES:
            op = "identity"
        row, ring = OPS[op], where == JOINT and not x.dtype.ring
        fitting = [t for t in TYPES if t.kind in (row.kinds or {"int"}) and (t.ring or not ring)]
        dtype = x.dtype if x.dtype in fitting else self.pick(fitting or TYPES)
        args = []
        for role in roles(row, len(row.takes)):
            kind = dtype if role == "x" else self.pick([t for t in TYPES if t.kind in role])
            args.append(self.operand(pool, where, kind) if args else self.at(where, x, kind))
        if op in ("reshape", "select", "take") and self.rng.random() < 0.5:
            args[1] = self.at(where, x, args[1].dtype)
            args[0] = self.constant([5, 6, 7, 8], dtype)
        names = [name for name in row.attrs if name not in row.implied]
        return self.make(op, args, where, **{name: self.pick(ATTRS[name]) for name in names})

    def loop(self, pool):
        where = self.pick([CLINIC, CLINIC, JOINT])
        dtype = self.pick([tk.int64, FIXED] + [tk.float64] * 2 * (where == CLINIC))
        counter = self.make("counter", [], where, depth=1)
        carry = self.make("carry", [counter, self.constant(0, dtype)], where, public=False)
        inner = [*pool, counter, carry]
        with contextlib.suppress(tk.TriskelError):
            inner.append(self.make("take", [self.at(CLINIC, pool[0]), counter], CLINIC, axis=0))
        self.grow(inner, self.rng.integers(3), loops=False)
        term = self.at(where, self.recent(self.pick([pool, inner, inner])), dtype)
        following = self.make("add", [carry, term], where)
        loop = self.make("loop", [counter, carry, following], where, steps=3, carries=1)
        return self.make("result", [loop], where, index=0)

    def grow(self, pool, count, loops=True):
        for _ in range(count):
            with contextlib.suppress(tk.TriskelError):
                node = self.loop(pool) if loops and self.rng.random() < 0.2 else self.op(pool)
                pool += [node] * (node.dtype != dtypes.string)

    def root(self, x):
        where = self.pick([CLINIC, LAB]) if x.secret or self.rng.random() < 0.2 else x.placement
        where, way, key = where if where != JOINT else LAB, self.rng.integers(6), "out.npy"
        x = self.at(where, x)
        if way == 0:
            x = self.make("bundle", [x], where, layout="{}")
        if way < 3:
            return self.make("output", [x], where, name="out")
        if way == 3:
            one, labels = self.constant(1, tk.int64), self.at(where, x, tk.int64)
            flat = self.make("reshape", [labels, self.constant([-1], tk.int64)], where)
            first = self.make("index", [flat], where, key=(slice(1),))
            x = self.make("bundle", [one, one, one, first], where, layout=json.dumps(SCORES))
            key = "out.csv"
        return self.make("save", [self.constant(key, dtypes.string), x], where)

    def graph(self):
        """A program that reads the clinic's "x.npy", once it has been through a file."""
        while True:
            texts = [self.constant(text, dtypes.string) for text in ("x.npy", "")]
            shape = self.pick([None, (4,)])
            pool = [self.make("load", texts, CLINIC, columns=None, dtype=tk.float64, shape=shape)]
            self.grow(pool, self.rng.integers(1, 6))
            with contextlib.suppress(tk.TriskelError):
                graph = encoding.loads(encoding.dumps(Graph([self.root(pool[-1])])))
                if any(node.op == "load" for node in prepare(graph).nodes):
                    return graph
