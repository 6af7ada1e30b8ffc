"""Running a tree at its owner, in a DuckDB that can reach no file and has a cap on its memory."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from triskel.errors import FormatError, StorageError
from triskel.files import padded
from triskel.files.codebook import EPOCH, Codebook
from triskel.files.engine import connect
from triskel.files.typed import TypedTable
from triskel.relational import encoding, tree
from triskel.relational.domains import Domain, QueryError
from triskel.relational.expressions import Expr
from triskel.relational.relations import Relation
from triskel.relational.statement import Statement

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

#: DuckDB may take this much memory, and as much again for each ten million rows that it may read.
MEMORY = 2 * 10**9
MOST_CELLS = 2**29

_calculators = threading.local()


def _seal(database: DuckDBPyConnection, rows: int) -> None:
    # With one thread, sums of doubles and the order of ties are the same in every run.
    database.execute(
        f"SET memory_limit = '{MEMORY * (1 + rows // 10**7)}B'; SET threads = 1; "
        "SET enable_external_access = false; SET lock_configuration = true"
    )


def run(query: str, open_table: Callable[[str, Codebook, bool], TypedTable]) -> padded.Matrix:
    """The padded matrix that a tree asks for.

    Args:
        query: The tree, from anybody.
        open_table: Gives one of the owner's files by its key, if the codebook is the true one.
            The third argument says whether to mend it.
    """
    import duckdb

    checked = tree.loads(query)
    selection = checked.selection
    domains = [expr.domain for expr in selection.outputs]
    fields = [x for each in map(encoding.fields, domains, checked.nullable) for x in each]
    if checked.rows * padded.width(fields) > MOST_CELLS:
        raise FormatError(f"An owner's part of the query gives over {MOST_CELLS:,} numbers.")
    statement = Statement(selection.relation, selection.exprs)
    terms = [y for x in selection.outputs for y in encoding.terms(statement.name(x), x.domain)]
    sql = statement.select((f"{x} AS out_{i}" for i, x in enumerate(terms)), selection.order)
    with connect() as database:
        for index, scan in enumerate(statement.scans):
            names = [made.value for made in statement.pruned.made(scan)]
            table = open_table(scan.key, scan.codebook, scan.mended)
            table.register(database, f"file_{index}", names)
        _seal(database, sum(scan.rows for scan in statement.scans))
        try:
            columns = list(database.execute(sql).fetchnumpy().values())
        except duckdb.Error as error:
            raise StorageError(
                f"DuckDB could not run this owner's part of the query: {_first_line(error)}"
            ) from error
    # The last column is there to give the count of rows, if there is no other.
    return padded.pack(fields, columns[:-1], checked.rows, count=len(columns[-1]))


def _first_line(error: Exception) -> str:
    return str(error).splitlines()[0]


@contextlib.contextmanager
def _calculator() -> Iterator[DuckDBPyConnection]:
    import duckdb

    if not hasattr(_calculators, "database"):
        _calculators.database = connect()
        _seal(_calculators.database, 0)
    try:
        yield _calculators.database
    except duckdb.Error as error:
        raise QueryError(f"DuckDB refuses this: {_first_line(error)}") from None


def distinct_values(source: Relation, expr: Expr) -> list[Any]:
    """The values of an expression on a relation that reads no file, as constants hold them."""
    statement = Statement(source, [expr])
    with _calculator() as database:
        rows: Sequence[Any] = database.execute(
            statement.select([f"DISTINCT {statement.name(expr)}"])
        ).fetchall()
    return [_value(row[0], expr.domain) for row in rows]


def _value(cell: Any, domain: Domain) -> Any:
    if cell is None or isinstance(cell, bool | str):
        return cell
    if isinstance(cell, date):
        return Fraction((cell - EPOCH).days)
    return Fraction(repr(cell)) if domain.kind == "double" else Fraction(cell, 10**domain.places)
