"""An owner's table as named, typed columns, whatever the format of its file."""

import difflib
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from triskel.errors import StorageError
from triskel.files.delimited import read_delimited
from triskel.files.engine import Cells, connect
from triskel.files.numbers import NumberReader, Obstacle, is_number
from triskel.files.parquet import read_parquet
from triskel.files.workbook import read_workbook

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".parquet": read_parquet,
    ".xlsx": read_workbook,
}
TABLE_SUFFIXES = tuple(_READERS)


@dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
        name: As the file spells it.
        values: float64 if every cell is a number or blank, else `str` objects. Blanks are masked.
        obstacle: For a column of text, the first cell that keeps it from being numbers.
    """

    name: str
    values: np.ma.MaskedArray
    obstacle: Obstacle | None


@dataclass(frozen=True)
class Table:
    """Columns of equal length.

    Attributes:
        label: The file's name, for messages.
        locate: Says where a row, counted from 0, is in the file: "line 7" or "row 6".
    """

    label: str
    rows: int
    columns: tuple[Column, ...]
    locate: Callable[[int], str]

    def error(self, row: int, column: Column, reason: str) -> StorageError:
        """Return an error that points at one cell."""
        return StorageError(f"{self.label}, {self.locate(row)}, column {column.name!r}: {reason}")


def read_table(
    path: Path, columns: Sequence[str] = (), *, as_filter: bool = False, label: str | None = None
) -> Table:
    """Read a CSV, TSV, Parquet or xlsx file.

    Args:
        path: The file.
        columns: The names of the columns to read, in any letter case. By default, all.
        as_filter: Keep the file's order and ignore unknown names, where the default is to keep
            the order of `columns` and refuse them.
        label: What messages call the file, and whose ending gives its format. By default, `path`.
    """
    label = label or str(path)
    with connect() as database:
        cells = read_cells(database, path, label, columns)
        chosen = choose(cells, columns, as_filter, label)
        numbers = NumberReader(cells).read(chosen)
        read = tuple(_make_column(cells, column, numbers[column]) for column in chosen)
    return Table(label, cells.rows, read, cells.locate)


def read_cells(
    database: "DuckDBPyConnection", path: Path, label: str, wanted: Sequence[str] = ()
) -> Cells:
    """Read a table into a database. `wanted` has any names that its header is known to hold."""
    reader = _READERS.get(Path(label).suffix.lower())
    if reader is None:
        raise StorageError(f"{label} is not a table. Use a {', '.join(TABLE_SUFFIXES)} file.")
    cells = reader(database, path, label)
    if cells.header_line:
        _check_header(cells, wanted, label)
    return cells


def _make_column(cells: Cells, column: str, values: np.ma.MaskedArray | Obstacle) -> Column:
    if not isinstance(values, Obstacle):
        return Column(cells.names[column], values, None)
    text = cells.database.execute(f"SELECT {column}::VARCHAR AS text FROM cells").fetchnumpy()
    return Column(cells.names[column], np.ma.asarray(text["text"]), values)


def fold(name: str) -> str:
    """Drop the differences that a reader would not call a different name."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _check_header(cells: Cells, wanted: Sequence[str], label: str) -> None:
    """Refuse a header that may be the first row of data, unless the caller knows its names."""
    if {fold(name) for name in wanted} & {fold(name) for name in cells.names.values()}:
        return
    if number := next(filter(is_number, cells.names.values()), None):
        raise StorageError(
            f"{label}, line {cells.header_line} should name the columns, but holds {number}. "
            "Put a row above the data that names every column. If these are the names, add a "
            "letter to those that are numbers, or in `load` ask for them with `columns=[...]`. If "
            "the file is one column with decimal commas, save it with decimal points."
        )


def choose(cells: Cells, wanted: Sequence[str], as_filter: bool, label: str) -> list[str]:
    """Return the columns of `cells` for the wanted names."""
    if not wanted:
        if "" in cells.names.values():
            place = list(cells.names.values()).index("") + 1
            raise StorageError(
                f"{label}: column {place} has data but no name, as row labels do. Name it, "
                "delete it, or ask for the others with `columns=[...]`."
            )
        return list(cells.names)

    alike: dict[str, list[str]] = {}
    for column, name in cells.names.items():
        alike.setdefault(fold(name), []).append(column)
    chosen = []
    for name in wanted:
        matches = alike.get(fold(name), [])
        matches = [column for column in matches if cells.names[column] == name] or matches
        if len(matches) > 1:
            raise StorageError(f"{label} has {len(matches)} columns named {name!r}. Rename them.")
        if not matches and not as_filter:
            raise _unknown_column(name, list(cells.names.values()), label)
        chosen += matches
    return [column for column in cells.names if column in chosen] if as_filter else chosen


def _unknown_column(name: str, names: list[str], label: str) -> StorageError:
    spellings = {fold(known): known for known in names}
    close = difflib.get_close_matches(fold(name), spellings, n=1)
    hint = f"Did you mean {spellings[close[0]]!r}?" if close else "Ask for one of these."
    listed = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
    return StorageError(f"{label} has no column {name!r}. Its columns are {listed}. {hint}")
