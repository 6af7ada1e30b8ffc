"""Find the header and the rows of data in a CSV or TSV file.

DuckDB sniffs the separator and reads the cells. But it drops rows without a word: all those above
one with a cell too many, which it takes for a title, and all those below an unclosed quotation
mark. So a pass with `csv` checks the shape of each row first, and notes its line for messages.
"""

from __future__ import annotations

import csv
import itertools
import statistics
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from triskel.errors import StorageError
from triskel.files.engine import Cells, file_literal, literal
from triskel.files.numbers import is_number

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# The rows in which the separator and the header are looked for.
SAMPLE = 200

_DIALECT = """header = false, null_padding = true, strict_mode = false, quote = '"', escape = '"',
    comment = '', compression = 'none', parallel = false"""

_TOTALS = {"total", "totals", "grand total", "sum"}


class Row(NamedTuple):
    """A row of a file, counted from 1, with its cells as text."""

    line: int
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells up to the last one that is not blank."""
        count = len(self.cells)
        while count and not self.cells[count - 1].strip():
            count -= 1
        return count

    @property
    def numbers(self) -> int:
        return sum(is_number(cell.strip()) for cell in self.cells)


def read_delimited(database: DuckDBPyConnection, path: Path, label: str) -> Cells:
    """Read the rows below a file's header, leaving out empty ones."""
    separator = _find_separator(database, path, label)
    sample = _sample(path, separator, label)
    top = find_header(sample)
    header = sample[top]
    lines = check_rows(_rows(path, separator, label), header, label)

    names = {f"c{index}": name.strip() for index, name in enumerate(header.cells[: header.extent])}
    _load(database, path, separator, list(names), top, len(lines), label)
    # Spreadsheets that write decimal commas separate cells by something else.
    mark = "." if separator == "," else None
    cells = Cells(database, names, len(lines), lambda row: f"line {lines[row]}", mark, header.line)
    # A spreadsheet's empty columns have neither a name nor data.
    for column in [column for column, name in names.items() if not name]:
        if not cells.first(column, "true"):
            del names[column]
    return cells


def _rows(path: Path, separator: str, label: str) -> Iterator[Row]:
    line = 1
    try:
        with path.open(encoding="utf-8-sig") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            for cells in reader:
                yield Row(line, cells)
                line = reader.line_num + 1
    except UnicodeDecodeError as error:
        raise StorageError(
            f'{label} is not UTF-8 text. Save it again, as "CSV UTF-8" from a spreadsheet.'
        ) from error
    except csv.Error as error:
        raise StorageError(
            f"{label}, line {line} has a stray or unclosed quotation mark, or a huge cell "
            f"({error}). Close the quotation, and double any such mark inside it."
        ) from error


def _sample(path: Path, separator: str, label: str) -> list[Row]:
    """Return the first rows that are not empty."""
    rows = (row for row in _rows(path, separator, label) if row.extent)
    sample = list(itertools.islice(rows, SAMPLE))
    if not sample:
        raise StorageError(f"{label} is empty. It needs a row of column names, then the data.")
    return sample


def _find_separator(database: DuckDBPyConnection, path: Path, label: str) -> str:
    import duckdb

    sniff = f"sniff_csv({file_literal(path)}, {_DIALECT}, all_varchar = true, ignore_errors = true)"
    try:
        [(sniffed,)] = database.execute(f"SELECT Delimiter FROM {sniff}").fetchall()
    except duckdb.Error:
        sniffed = ","  # Whatever is wrong with the file, `_rows` gives the plainer message.

    # DuckDB tends to cut 1,5;2,5 at its decimal commas, and to take a file with a bad line for one
    # column. The separator is in most lines, and first shows among names, not in a row of data.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(itertools.islice(filter(str.strip, file), SAMPLE))
    for rival in ";\t," if sniffed == "," else sniffed + ";\t,":
        having = [line for line in lines if rival in line]
        if 2 * len(having) > len(lines) and not Row(0, having[0].split(",")).numbers:
            return rival
    return sniffed


def find_header(sample: list[Row]) -> int:
    """Return the first row that reaches as far as the data do. Narrower ones are a title."""
    data = [row for row in sample if row.numbers] or sample
    usual = statistics.median_high(row.extent for row in data)
    # A row of nothing but numbers is never part of a title, however narrow it is.
    usual = min(usual, next((row.extent for row in data if row.numbers == row.extent > 1), usual))
    return next(index for index, row in enumerate(sample) if row.extent >= usual)


def check_rows(rows: Iterable[Row], header: Row, label: str) -> array[int]:
    """Refuse rows whose values may be under the wrong names, and return the line of each."""
    width = header.extent
    named = f"the header on line {header.line}, which has {width}"
    lines, last, gap = array("q"), None, 0
    for row in rows:
        if row.line <= header.line:
            continue
        extent = row.extent
        if not extent:
            gap = gap or row.line
            continue
        if extent > width:
            raise StorageError(
                f"{label}, line {row.line} has more cells than {named}. Name every column, "
                "and put quotes around any value that contains the separator."
            )
        if len(row.cells) < width:
            raise StorageError(
                f"{label}, line {row.line} has fewer cells than {named}. Add the missing cells, "
                "or delete the line if it is a note."
            )
        if gap and width == 1:
            raise StorageError(
                f"{label}, line {gap} is empty, which in a table of one column may be a missing "
                "value. Fill it in, or delete it, along with any title above the column's name."
            )
        lines.append(row.line)
        last = row
    # A row of totals would pass for data if the column with its caption were not read.
    caption = next(filter(None, map(str.strip, last.cells))) if last else ""
    if caption.casefold().rstrip(":") in _TOTALS:
        raise StorageError(
            f"{label}, line {lines[-1]} starts with {caption!r}, so it seems to sum up the other "
            "rows. Delete it, or if it is data, move it above another row."
        )
    return lines


def _load(
    database: DuckDBPyConnection,
    path: Path,
    separator: str,
    columns: list[str],
    top: int,
    rows: int,
    label: str,
) -> None:
    """Fill the table `cells` with the `rows` rows below row `top`, not counting empty ones."""
    import duckdb

    types = ", ".join(f"{column}: 'VARCHAR'" for column in [*columns, "spare"])
    source = (
        f"read_csv({file_literal(path)}, delim = {literal(separator)}, {_DIALECT}, "
        f"columns = {{{types}}}, auto_detect = false, hive_partitioning = false)"
    )
    remedy = f"{label} cannot be split into columns. Save it again as CSV from a spreadsheet."
    try:
        database.execute(
            "CREATE TABLE cells AS SELECT row_number() OVER () - 1 AS position, * FROM ("
            f"FROM (SELECT nullif(trim(replace(COLUMNS(*), '\t', ' ')), '') FROM {source}) "
            f"WHERE coalesce({', '.join(columns)}, spare) IS NOT NULL OFFSET {top + 1})"
        )
    except duckdb.Error as error:
        raise StorageError(f"{remedy} The cause: {str(error).splitlines()[0]}") from error
    # The two readers must have seen the same rows, cut at the same places.
    if database.execute("SELECT count(*), count(spare) FROM cells").fetchall() != [(rows, 0)]:
        raise StorageError(f"{remedy} Its quotation marks or spaces can be read in two ways.")
