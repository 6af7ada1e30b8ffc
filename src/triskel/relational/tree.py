"""The part of a query that one owner runs alone, as versioned data within a program.

    {"select": 1, "tables": [{"key": "visits.csv", "codebook": {...}, "columns": ["cost"]}],
     "steps": [["scan", 0], ["column", 0, 0], ...], "from": 0, "outputs": [...], "order": [...],
     "rows": 2000}

`tables` lists all that is read: a step can name no other file or column. Each step is a relation or
an expression, made of earlier steps. The owner builds them again with the constructors that the
planner used, so it checks every type and works out every bound for itself.

Version 2 differs only in that its files are mended (`files/mended.py`), for an answer with noise.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from triskel.errors import FormatError, TriskelError
from triskel.files.codebook_syntax import from_plain
from triskel.relational import domains, functions
from triskel.relational.calls import Call, Order
from triskel.relational.domains import Domain, QueryError
from triskel.relational.expressions import Expr, constant
from triskel.relational.pruning import Pruned
from triskel.relational.relations import (
    Aggregate,
    Filter,
    Limit,
    Lookup,
    Match,
    Product,
    Range,
    Relation,
    Scan,
    Union,
    Values,
    Window,
)

VERSION, MENDED = 1, 2
MOST_BYTES = 4_000_000
MOST_STEPS = 20_000
#: The most pairs of rows that an owner's join may have to look at.
MOST_PAIRS = 10**8

Plain = list[Any]


@dataclass(frozen=True)
class Selection:
    """Some expressions of a relation, in some order. It is padded to the relation's bound."""

    relation: Relation
    outputs: tuple[Expr, ...]
    order: tuple[Order, ...] = ()

    @property
    def exprs(self) -> list[Expr]:
        return [*self.outputs, *(key.expr for key in self.order)]


def dumps(selection: Selection) -> str:
    """The tree of a selection, less all that its outputs do not depend on."""
    writer = _Writer(Pruned(selection.relation, selection.exprs))
    root = writer.relation(selection.relation)
    outputs = [
        [writer.expr(x), _plain_domain(x.domain), selection.relation.nullable(x)]
        for x in selection.outputs
    ]
    parts = {"order": writer.order(selection.order), "rows": selection.relation.rows}
    tree = {"tables": writer.tables, "steps": writer.steps, "from": root, "outputs": outputs}
    return json.dumps({"select": writer.version, **tree, **parts}, separators=(",", ":"))


def _plain_domain(domain: Domain) -> Plain:
    levels = domain.levels and list(domain.levels)
    return [domain.kind, domain.low, domain.high, domain.places, domain.length, levels]


class _Writer:
    def __init__(self, pruned: Pruned) -> None:
        self.tables: list[dict[str, Any]] = []
        self.steps: list[Plain] = []
        self.version = VERSION
        self._pruned = pruned
        self._numbers: dict[Expr | Relation, int] = {}
        self._homes: dict[Expr, tuple[int, int]] = {}

    def _add(self, item: Expr | Relation, step: Plain) -> int:
        self._numbers[item] = len(self.steps)
        self.steps.append(step)
        return self._numbers[item]

    def expr(self, expr: Expr) -> int:
        if expr in self._numbers:
            return self._numbers[expr]
        if expr.op == "column":
            return self._add(expr, ["column", *self._homes[expr]])
        if expr.op == "constant":
            value = expr.value
            plain = [value.numerator, value.denominator] if type(value) is Fraction else value
            return self._add(expr, ["constant", expr.kind, expr.domain.places, plain])
        if expr.op == "within":
            return self._add(expr, ["within", *self.exprs(expr.args), _plain_domain(expr.domain)])
        return self._add(expr, ["call", expr.op, self.exprs(expr.args)])

    def exprs(self, exprs: Sequence[Expr]) -> list[int]:
        return list(map(self.expr, exprs))

    def order(self, order: Sequence[Order]) -> Plain:
        return [[self.expr(key.expr), key.descending, key.nulls_first] for key in order]

    def _matches(self, keys: Sequence[Match]) -> Plain:
        return [[*self.exprs(key[:2]), key.op] for key in keys]

    def _calls(self, calls: dict[Expr, Call]) -> Plain:
        used = [call for made, call in calls.items() if made in self._pruned.used]
        return [[call.function, self.exprs(call.args), call.numbers] for call in used]

    def relation(self, relation: Relation) -> int:
        relation = self._pruned.skipping(relation)
        if relation not in self._numbers:
            inputs = list(map(self.relation, relation.inputs))
            made = self._pruned.made(relation)
            number = self._add(relation, self._step(relation, inputs, made))
            self._homes |= {each: (number, i) for i, each in enumerate(made)}
        return self._numbers[relation]

    def _step(self, x: Relation, inputs: list[int], made: list[Expr]) -> Plain:
        match x:
            case Scan():
                self.version = MENDED if x.mended else self.version
                table = {"key": x.key, "codebook": x.codebook.to_plain()}
                self.tables.append(table | {"columns": [each.value for each in made]})
                return ["scan", len(self.tables) - 1]
            case Values():
                return ["values", list(map(self.exprs, x.cells))]
            case Range():
                return ["range", _plain_domain(made[0].domain)]
            case Filter():
                return ["filter", *inputs, self.expr(x.condition)]
            case Lookup():
                nearest = x.nearest and self._matches([x.nearest])[0]
                keys = self._matches(x.keys)
                return ["lookup", *inputs, keys, self.expr(x.condition), x.inner, nearest]
            case Product():
                return ["product", *inputs, self._matches(x.keys)]
            case Aggregate():
                keys = self.exprs(list(x.keys.values()))
                return ["aggregate", *inputs, keys, self._calls(x.calls)]
            case Window():
                frame = self.exprs(x.partition), self.order(x.order)
                return ["window", *inputs, *frame, self._calls(x.calls)]
            case Union():
                lists = [[x.sources[each][i] for each in made] for i in range(len(inputs))]
                return ["union", inputs, list(map(self.exprs, lists))]
        assert isinstance(x, Limit)
        return ["limit", *inputs, self.order(x.order), x.offset, x.count]


@dataclass(frozen=True)
class Tree:
    """A tree that an owner has read and checked.

    Attributes:
        nullable: Whether each output has a bit for NULL.
        rows: The rows that the result is padded to.
    """

    selection: Selection
    nullable: tuple[bool, ...]
    rows: int


def loads(text: str) -> Tree:
    """Read a tree from anybody. Whether it is refused depends on the tree alone."""
    try:
        if len(text) > MOST_BYTES:
            raise QueryError(f"It is over {MOST_BYTES:,} bytes long.")
        plain = json.loads(text)
        if _typed(plain["select"], int) not in (VERSION, MENDED):
            raise QueryError("It is from another release. Run the same release everywhere.")
        return _Reader(plain).tree()
    except TriskelError as error:
        raise FormatError(f"An owner's part of the query cannot run. {error}") from None
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        raise FormatError("An owner's part of the query is damaged.") from None


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind or (isinstance(value, int) and abs(value) > 10**400):
        raise TypeError
    if isinstance(value, str) and b"\0" in value.encode():
        raise ValueError
    return value


def _each(read: Callable[[Any], Any], items: Any) -> list[Any]:
    return list(map(read, _typed(items, list)))


def _domain(plain: Any) -> Domain:
    kind, *numbers, levels = _typed(plain, list)
    low, high, places, length = (_typed(number, int) for number in numbers)
    if kind == "text":
        known = levels and domains.levels(_typed(level, str) for level in _typed(levels, list))
        made = known or domains.text(max(length, 0))
    elif kind in domains.NUMBER and 0 <= places <= domains.DIGITS * (kind != "integer"):
        made = Domain(kind, low, high, places)
    else:
        made = {"date": domains.date(low, high), "boolean": domains.BOOLEAN}[kind]
    if _plain_domain(made) != plain or low > high or made.size >= 10**domains.DIGITS:
        raise ValueError
    return made


def _constant(kind: Any, places: Any, value: Any) -> Expr:
    if type(value) is not list:
        return constant(value if value is None or type(value) is bool else _typed(value, str))
    top, bottom = (_typed(part, int) for part in value)
    if kind not in domains.NUMBER | {"date"} or not 0 <= _typed(places, int) <= domains.DIGITS:
        raise ValueError
    made = constant(Fraction(top, bottom), kind, places * (kind == "decimal"))
    if kind != "double":
        _domain(_plain_domain(made.domain))
        if made.domain.count > 1:
            raise ValueError
    return made


class _Reader:
    def __init__(self, plain: dict[str, Any]) -> None:
        self._plain = plain
        self._built: list[Expr | Relation] = []
        #: The columns of each relation that a step may name.
        self._named: dict[Relation, Sequence[Expr]] = {}

    def tree(self) -> Tree:
        plain = self._plain
        if plain.keys() != {"select", "tables", "steps", "from", "outputs", "order", "rows"}:
            raise ValueError
        if len(steps := _typed(plain["steps"], list)) > MOST_STEPS:
            raise QueryError(f"It has over {MOST_STEPS:,} steps.")
        # The review must be able to list every table, even one that no step scans.
        for table in _typed(plain["tables"], list):
            _typed(table["key"], str), _typed(table["columns"], list)
        for step in steps:
            self._built.append(self._step(*_typed(step, list)))
        root, outputs = self._relation(plain["from"]), _each(self._output, plain["outputs"])
        selection = Selection(root, tuple(x for x, _ in outputs), self._order(plain["order"]))
        root.check(*selection.exprs)
        if _typed(plain["rows"], int) < root.rows or any(
            root.nullable(expr) and not nullable for expr, nullable in outputs
        ):
            raise QueryError("Its result might not fit the room that the program gives it.")
        return Tree(selection, tuple(nullable for _, nullable in outputs), plain["rows"])

    def _earlier(self, number: Any, kind: type) -> Any:
        if _typed(number, int) < 0 or not isinstance(self._built[number], kind):
            raise TypeError
        return self._built[number]

    def _relation(self, number: Any) -> Relation:
        return self._earlier(number, Relation)

    def _expr(self, number: Any) -> Expr:
        return self._earlier(number, Expr)

    def _exprs(self, numbers: Any) -> list[Expr]:
        return _each(self._expr, numbers)

    def _output(self, plain: Any) -> tuple[Expr, bool]:
        number, domain, nullable = plain
        if _plain_domain(self._expr(number).domain) != domain:
            raise QueryError("It was planned by another release. Run the same release everywhere.")
        return self._expr(number), _typed(nullable, bool)

    def _order(self, plain: Any) -> tuple[Order, ...]:
        keys = _typed(plain, list)
        return tuple(Order(self._expr(x), _typed(y, bool), _typed(z, bool)) for x, y, z in keys)

    def _match(self, plain: Any) -> Match:
        left, right, op = plain
        return Match(self._expr(left), self._expr(right), _typed(op, str))

    def _call(self, plain: Any) -> Call:
        name, args, numbers = plain
        checked = _each(lambda x: None if x is None else _typed(x, int), numbers)
        return Call(_typed(name, str), tuple(self._exprs(args)), tuple(checked))

    def _scan(self, number: Any) -> Scan:
        table = _typed(self._plain["tables"], list)[_typed(number, int)]
        key, codebook = _typed(table["key"], str), from_plain(table["codebook"])
        scan = Scan("", key, codebook, mended=self._plain["select"] == MENDED)
        self._named[scan] = _each(lambda name: scan.named(_typed(name, str)), table["columns"])
        return scan

    def _step(self, *step: Any) -> Expr | Relation:
        relation, expr, exprs = self._relation, self._expr, self._exprs
        match step:
            case "column", home, place:
                source = relation(home)
                return self._named.get(source, source.made)[_typed(place, int)]
            case "constant", kind, places, value:
                return _constant(kind, places, value)
            case "call", str(name), args if name != "within":
                if name not in functions.FUNCTIONS:
                    raise QueryError(f"{name[:40]!r} is not a function that an owner runs.")
                return functions.call(name, *exprs(args))
            case "within", arg, domain:
                return functions.within(expr(arg), _domain(domain))
            case "scan", number:
                return self._scan(number)
            case "values", cells:
                return Values(_each(exprs, cells))
            case "range", domain:
                return Range(_domain(domain))
            case "filter", source, condition:
                return Filter(relation(source), expr(condition))
            case "lookup", left, right, keys, condition, bool(inner), nearest:
                sides, time = (relation(left), relation(right)), nearest and self._match(nearest)
                return Lookup(
                    *sides, _each(self._match, keys), expr(condition), inner, time or None
                )
            case "product", left, right, keys:
                product = Product(relation(left), relation(right), _each(self._match, keys))
                if product.rows > MOST_PAIRS:
                    raise QueryError(f"A join in it could give over {MOST_PAIRS:,} rows.")
                return product
            case "aggregate", source, keys, calls:
                return Aggregate(relation(source), exprs(keys), _each(self._call, calls))
            case "window", source, partition, order, calls:
                frame = exprs(partition), self._order(order)
                return Window(relation(source), *frame, _each(self._call, calls))
            case "union", inputs, lists:
                return Union(_each(relation, inputs), _each(exprs, lists))
            case "limit", source, order, offset, count:
                cut = _typed(offset, int), _typed(count, int)
                return Limit(relation(source), self._order(order), *cut)
        raise ValueError
