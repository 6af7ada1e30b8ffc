"""The rows of a query as a secret table, for statistics and models. They are never opened.

Each column that a method wants becomes one more expression of the query. So an owner works out
whatever it can, and only those columns are shared.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import triskel as tk
from triskel.errors import ArgumentError
from triskel.files.codebook import Column as Field
from triskel.files.extract import field_of, level_codes
from triskel.files.names import fold
from triskel.files.padded import WORD_BYTES
from triskel.graph.extract import Wanted
from triskel.language.expression import Expression
from triskel.relational import domains
from triskel.relational.calls import Call
from triskel.relational.expressions import NULL, Expr, constant
from triskel.sql import needs, people
from triskel.sql.answering import limbs
from triskel.sql.folding import apply, when, whole
from triskel.sql.given import QueryTables
from triskel.sql.integers import as_whole, spread
from triskel.sql.plans import QueryPlan
from triskel.sql.scalars import compare, to_date, to_number, to_text
from triskel.sql.values import Value, blank, unified, word_sizes
from triskel.tables.agreement import levels_of, merge
from triskel.tables.figures import is_plain
from triskel.tables.layout import arrange
from triskel.tables.ops import from_units
from triskel.tables.persons import PERSON
from triskel.tables.rows import KEY, SPELLING, Arranged
from triskel.tables.selected import Selected
from triskel.tables.session import Session
from triskel.tables.table import Column, Table


def selectable(tables: QueryTables) -> QueryTables:
    """A query's tables, for a method to take in place of `Tables`."""
    return replace(tables, _select=lambda session: _Selection(session).rows())


class _Selection:
    def __init__(self, session: Session) -> None:
        assert isinstance(session.tables, QueryTables)
        self._session, self._tables = session, session.tables
        self._plan = QueryPlan(session, persons=True)
        self._query = query = self._plan.query
        self._places = {fold(name): index for index, name in enumerate(query.names)}
        if len(self._places) < len(query.names):
            twice = next(x for i, x in enumerate(query.names) if self._places[fold(x)] != i)
            raise ArgumentError(f"The query gives two columns named {twice!r}. Rename one with AS.")
        self._persons = people.repeated(query.region.bases, self._plan.relation)
        self._whole: Arranged | None = None
        self._counts: dict[tuple[str, ...], Expr] = {}
        #: The branches that were asked for, by their names.
        self._branched: dict[str, Expr] = {}

    def rows(self) -> Selected:
        tables, query = self._tables, self._query
        notes = ["Used only the rows of the query."]
        if tables.only_where and tables.data:
            # A condition changes which rows count, and not how their columns are understood.
            layout = arrange(tables.data, self._session.sources)
            self._whole = Arranged(self._session, layout)
            known = {fold(field.name): field for field in self._whole.fields}
            notes = [*layout.notes, f"Used only the rows where {' '.join(tables.text.split())}."]
        else:
            known = self._guesses()
        fields = []
        for name, expr in zip(query.names, query.exprs, strict=True):
            own = _field(name, expr.domain)
            if self._whole is None:
                guess = known.get(fold(expr.domain.source.name if expr.domain.source else name))
                fields.append(replace(guess, name=name) if guess and own.type == "text" else own)
            elif fold(name) in known:
                fields.append(own if own.type == "date" else known[fold(name)])
            elif fold(name) != fold(tables.id or ""):
                fields.append(Field(name, "text"))
        row_id = tables.id if fold(tables.id or "") in self._places else None
        if tables.id and not (row_id or tables.data):
            raise ArgumentError(f"The query gives no column {tables.id!r}. Select it too.")
        return Selected(
            fields,
            self._plan.relation.rows,
            self._build,
            id=row_id and query.names[self._places[fold(row_id)]],
            ordered=bool(query.order),
            repeats=bool(self._persons),
            branches=self._branches,
            notes=notes,
        )

    def _guesses(self) -> dict[str, Field]:
        """The categories that workers with no codebook have guessed. To SQL they are text."""
        if self._session.root is not None:
            return {}
        used = [x for sources in self._plan.catalog.used.values() for x in sources if x.guessed]
        told = [self._session.source(source.owner, source.key) for source in used]
        names = {x.name for source in told for x in source.codebook.columns if x.type == "category"}
        merged = (merge(name, [x for x in told if x.codebook.find(name)]) for name in sorted(names))
        return {fold(field.name): field for field, _ in merged if field.type == "category"}

    def _expr(self, name: str) -> Expr:
        if name in self._branched:
            return self._query.current(self._branched[name])
        return self._query.exprs[self._places[fold(name)]]

    def _branches(self, name: str) -> list[Wanted] | None:
        if is_plain(expr := self._expr(name), needs.is_stored):
            return None
        found = {
            f"\0branch {i} {name}": when(rows, whole(1), whole(0))
            for i, rows in enumerate(needs.of_column(expr))
        }
        self._branched |= found
        return [Wanted(each, "category", (0, 1)) for each in found]

    def _rows_of_person(self, within: tuple[str, ...]) -> Expr:
        """For each row, how many its person has in its group; of several persons, the most."""
        if within not in self._counts:
            query, counts = self._query, list[Expr]()
            for person in self._persons:
                # The rows that an outer join left with no such person count as none.
                call = Call("count", (person,), (0, None, None))
                counts += query.window([person, *map(self._expr, within)], [], [call], counts)
            self._plan.relation = query.settle(counts)
            most = apply("greatest", *counts) if counts[1:] else counts[0]
            self._counts[within] = query.current(most)
        return self._counts[within]

    def _build(self, wanted: Sequence[Wanted], named: bool) -> Table:
        if self._whole is not None and not named:
            self._whole.check_overlap([x for x in wanted if x.name not in self._branched])
        counts = {x: self._rows_of_person(x.within) for x in wanted if x.name == PERSON}
        exprs = [counts.get(x) or _in_form(self._expr(x.name), x) for x in wanted]
        with self._plan.executing() as execution:
            if named:
                rows = execution.ordered(self._plan.relation, exprs, self._query.order)
            else:
                rows = execution.rows(self._plan.relation, exprs)
            pairs = zip(wanted, exprs, strict=True)
            columns = tuple(_column(x, rows[expr], rows.alive) for x, expr in pairs)
        return Table(columns, rows.alive, len(rows))


def _field(name: str, domain: domains.Domain) -> Field:
    """How a method sees a column of a query."""
    source = domain.source
    if source is not None and source.type == "category" and domain.kind != "boolean":
        return Field(name, "category", levels=source.levels)
    if (source is not None and source.type == "id") or domain.kind == "null":
        return Field(name, "id")
    if domain.kind == "text":
        return (
            Field(name, "category", levels=domain.levels) if domain.levels else Field(name, "text")
        )
    if domain.kind == "date":
        return Field(name, "date")
    levels = () if source is None or domain.kind == "boolean" else source.levels
    if domain.kind in ("integer", "boolean"):
        own = Field(name, "integer", range=(domain.low, domain.high), levels=levels)
        return replace(own, levels=levels_of(own))
    return Field(name, "number", levels=levels)


def _in_form(expr: Expr, wanted: Wanted) -> Expr:
    """The expression that gives a column as a method wants it."""
    if wanted.form == "key":
        return expr
    if wanted.form == "spelling":
        return to_text(expr)
    if wanted.form == "days":
        if expr.kind not in ("date", "text"):
            raise ArgumentError(f"The model takes {wanted.name!r} for dates. Cast it to DATE.")
        return to_date(expr)
    expr = to_number(expr, "integer") if expr.kind == "boolean" else expr
    if wanted.form == "category":
        return _code(expr, wanted)
    if expr.kind == "text":
        raise ArgumentError(
            f"{wanted.name!r} holds text, and this run needs a number there. Make it one in the "
            "query, as with CAST or CASE, or in its owner's codebook."
        )
    return expr


def _code(expr: Expr, wanted: Wanted) -> Expr:
    """The index of a value among the wanted levels, or NULL."""
    if expr.domain.levels:
        codes = level_codes(expr.domain.levels, wanted.levels)
        found = [(constant(x), code) for x, code in zip(expr.domain.levels, codes, strict=True)]
    elif expr.kind == "text":
        expr = apply("lower", apply("trim", expr))
        found = [(constant(str(x).strip().lower()), i) for i, x in enumerate(wanted.levels)]
    else:
        try:
            numbers = [Fraction(str(level)) for level in wanted.levels]
        except ValueError:
            raise ArgumentError(
                f"{wanted.name!r} holds numbers, and this run needs words such as "
                f"{wanted.levels[0]!r} there. Make them in the query, with CASE."
            ) from None
        found = [
            (constant(x, "decimal", domains.decimal_places(x)), i) for i, x in enumerate(numbers)
        ]
    branches = [(compare("=", expr, value), whole(code)) for value, code in found if code >= 0]
    return apply("case", *(x for branch in branches for x in branch), NULL) if branches else NULL


def _column(wanted: Wanted, value: Value, alive: Expression) -> Column:
    field, name = field_of(wanted), wanted.name
    null = None if value.null is False else spread(value.null, alive)
    if wanted.form == "spelling":
        return Column(SPELLING, field, _words(value, alive))
    if wanted.form == "key" and value.form.kind == "text":
        return Column(KEY + name, field, _words(value, alive), null)
    number = as_whole(value.zeroed()[0]) if value.parts else value.number
    if wanted.form == "key":
        words = tk.stack([as_whole(x).array(alive, tk.int64) for x in limbs(number)], 1)
        return Column(KEY + name, Field(name, "integer"), words, null)
    if wanted.form == "category":
        return Column(name, field, number.array(alive, tk.int64), null)
    real = from_units(number.array(alive), number.size, value.form.places)
    return Column(name, field, 1 / tk.maximum(real, 1) if name == PERSON else real, null)


def _words(value: Value, alive: Expression) -> Expression:
    """Text as `files.padded.spell` makes it: a query's last word is short, and not filled up."""
    value, _ = unified([value, blank(domains.text(value.form.length))])
    sizes = zip(value.zeroed(), word_sizes(value.form.length), strict=True)
    words = [as_whole(word) * 256 ** (WORD_BYTES - size) for word, size in sizes]
    return tk.stack([word.array(alive, tk.int64) for word in words], 1)
