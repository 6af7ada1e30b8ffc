"""The tables that a query can name, and their codebooks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from triskel.files.codebook import Codebook
from triskel.files.codebook import Column as Field
from triskel.files.names import fold, listed
from triskel.relational.domains import NUMBER, QueryError
from triskel.relational.expressions import Expr
from triskel.relational.functions import within
from triskel.relational.relations import Relation, Scan, Union
from triskel.sql.people import Basis
from triskel.sql.queries import Query
from triskel.sql.regions import Region
from triskel.sql.scalars import to_number, to_text
from triskel.tables.sources import Source


class Catalog:
    """Gives each use of a table columns of its own.

    Args:
        tables: For each name, a function that asks for its files' codebooks. It is called only if
            the query uses that table.
    """

    def __init__(self, tables: Mapping[str, Callable[[], Sequence[Source]]]) -> None:
        self.names = list(tables)
        self._sources = {fold(name): cache(ask) for name, ask in tables.items()}
        #: Tables that are queries of the others, by their folded names.
        self.views: dict[str, Callable[[bool], Query]] = {}
        #: The tables that were used, with their files.
        self.used: dict[str, Sequence[Source]] = {}

    def table(self, name: str, *, counted: bool) -> Query | None:
        """All of a table. If `counted`, the query says whom each row rests on."""
        if fold(name) in self.views:
            return self.views[fold(name)](counted)
        if fold(name) not in self._sources:
            return None
        self.used[name] = self._sources[fold(name)]()
        return stacked(name, self.used[name], counted=counted)


def stacked(
    name: str, sources: Sequence[Source], *, counted: bool, names: list[str] | None = None
) -> Query:
    """Files one below the other: these columns of them, or else all, which they must share."""
    scans = [Scan(x.owner, x.key, x.codebook, name, mended=x.mended) for x in sources]
    others = sources[1:] if names is None else ()
    names = names or [field.name for field in sources[0].codebook.columns]
    for source in others:
        theirs = [field.name for field in source.codebook.columns]
        if odd := [x for x in [*names, *theirs] if not all(y.codebook.find(x) for y in sources)]:
            raise QueryError(
                f"{sources[0]} and {source} are both called {name!r}, but only one has "
                f"{listed(odd)}. Give them two names, and use UNION ALL or JOIN."
            )
    every = [
        x.name for x in sources[0].codebook.columns if all(y.codebook.find(x.name) for y in sources)
    ]
    relation: Relation = scans[0]
    if len(scans) > 1:
        lists = zip(*(_alike([scan.named(x) for scan in scans]) for x in every), strict=True)
        relation = Union(scans, list(lists))
    columns = dict(zip(map(fold, every), relation.made, strict=True))
    for each, made in columns.items():
        columns[each] = (
            _as_double(made) if any(_is_spelled_decimal(x, each) for x in sources) else made
        )
    if isinstance(relation, Union):
        keys = [[sorted(map(fold, key)) for key in x.keys] for x in scans]
        shared = [key for key in keys[0] if all(key in own for own in keys)]
        relation.declared_keys = [tuple(columns[x] for x in key) for key in shared]
    person = next((x.codebook.person for x in sources if x.codebook.person), None)
    basis = (
        Basis(columns[fold(person)], named=True) if person and fold(person) in columns else Basis()
    )
    return Query(
        Region([relation], bases=[basis] * counted),
        (),
        list(names),
        [columns[fold(x)] for x in names],
    )


def _is_spelled_decimal(source: Source, name: str) -> bool:
    typed = not source.guessed or source.key.lower().endswith(".parquet")
    return not typed and source.codebook.column(name).type == "decimal"


def _as_double(column: Expr) -> Expr:
    """With no codebook, 1.25 in a text file is a DOUBLE, as in DuckDB. It keeps its places."""
    if column.kind != "decimal":
        return column
    return within(to_number(column, "double"), replace(column.domain, kind="double"))


def _alike(columns: list[Expr]) -> list[Expr]:
    """As in DuckDB, a column that is text in one file is text in all."""
    kinds = {column.kind for column in columns}
    return (
        columns if len(kinds) == 1 or kinds <= NUMBER | {"boolean"} else list(map(to_text, columns))
    )


def as_stored(guess: Codebook) -> Codebook:
    """A worker's guess lists only a category's common values. A query needs the rare too."""
    fields = (Field(x.name, "text") if x.type == "category" else x for x in guess.columns)
    return replace(guess, columns=tuple(fields))
