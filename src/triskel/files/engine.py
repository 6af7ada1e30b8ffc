"""A private DuckDB database in memory, and the cells of a file that was read into it."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def connect() -> DuckDBPyConnection:
    """Open a database that fetches no extension, prints nothing and spills nothing to disk."""
    import duckdb

    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
    )
    # In a notebook that lacks ipywidgets there is no bar, and DuckDB refuses to change the setting.
    with contextlib.suppress(duckdb.InvalidInputException):
        database.execute("SET enable_progress_bar = false")
    return database


def literal(text: str) -> str:
    """Quote text for SQL. A bound parameter would make DuckDB import pandas, which is slow."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """Quote a path so that DuckDB reads that one file, and takes it for no pattern or URL."""
    return literal(glob.escape(str(path.absolute())))


@dataclass(frozen=True)
class Cells:
    """A table's rows of data, whatever the format of its file.

    Attributes:
        database: Has them in the table `cells`, whose columns are `position`, counted from 0, and
            those in `names`. Text is trimmed, and a blank is NULL.
        names: The name in the file for each column of that table; empty if it has none.
        rows: How many rows there are.
        locate: Says where a row is in the file, such as "line 7".
        usual_mark: The decimal mark that the format implies, if it implies one.
        header_line: The line of a text file that was taken for the names.
    """

    database: DuckDBPyConnection
    names: dict[str, str]
    rows: int
    locate: Callable[[int], str]
    usual_mark: str | None
    header_line: int | None = None

    def first(self, column: str, condition: str) -> tuple[int, str] | None:
        """Return the row and the text of a column's first cell that meets an SQL condition."""
        return self.database.execute(
            f"SELECT position, {column}::VARCHAR FROM cells "
            f"WHERE {column} IS NOT NULL AND ({condition}) LIMIT 1"
        ).fetchone()
