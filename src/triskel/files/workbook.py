"""Excel workbooks, read by calamine and written by XlsxWriter."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from triskel.errors import StorageError
from triskel.files.delimited import SAMPLE, Row, check_rows, find_header
from triskel.files.engine import Cells
from triskel.files.numbers import unambiguous

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MAX_ROWS, _MAX_COLUMNS = 2**20 - 1, 2**14


def read_workbook(database: DuckDBPyConnection, path: Path, label: str) -> Cells:
    """Read the first visible sheet that is not empty. Formulas give their stored results."""
    grid = _first_sheet(path, label)
    rows = [Row(line, list(map(_spell, cells))) for line, cells in enumerate(grid, start=1)]
    sample = list(itertools.islice((row for row in rows if row.extent), SAMPLE))
    if not sample:
        raise StorageError(f"{label} is empty. It needs a row of column names, then the data.")
    header = sample[find_header(sample)]
    lines = check_rows(rows, header, label)

    names, vectors, selected = {}, {"position": np.arange(len(lines))}, ["position"]
    for index, name in enumerate(header.cells[: header.extent]):
        texts = [rows[line - 1].cells[index] or None for line in lines]
        if name or any(texts):
            column = f"c{index}"
            names[column], vectors[column] = name, np.array(texts, object)
            selected.append(f"{column}::VARCHAR AS {column}")
    database.register("vectors", vectors)
    database.execute(f"CREATE TABLE cells AS SELECT {', '.join(selected)} FROM vectors")
    database.unregister("vectors")
    return Cells(database, names, len(lines), lambda row: f"row {lines[row]}", ".", header.line)


def _first_sheet(path: Path, label: str) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for sheet in book.sheets_metadata:
                shown = sheet.visible == SheetVisibleEnum.Visible
                if shown and sheet.typ == SheetTypeEnum.WorkSheet:
                    grid = book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                    if grid:
                        return grid
    except CalamineError as error:
        raise StorageError(
            f"{label} cannot be read as a workbook. Save it again as .xlsx, with no password, or "
            f"give it the ending of its real format. The cause: {error}"
        ) from error
    return []


def _spell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell).strip()
    return str(int(cell)) if cell.is_integer() and abs(cell) < 2**53 else unambiguous(repr(cell))


def write_workbook(
    path: Path, names: Sequence[str], rows: Sequence[Sequence[Any]], label: str
) -> None:
    """Write one sheet. Text stays text: it never becomes a formula, a link or a number."""
    import xlsxwriter

    if len(rows) > _MAX_ROWS or len(names) > _MAX_COLUMNS:
        raise StorageError(
            f"{label} cannot hold over {_MAX_ROWS:,} rows or {_MAX_COLUMNS:,} columns. "
            "Use a .csv or .parquet file."
        )
    # In memory, since the library would otherwise leave private rows in temporary files.
    options = {"in_memory": True, "nan_inf_to_errors": True}
    with path.open("wb") as file, xlsxwriter.Workbook(file, options) as book:
        sheet = book.add_worksheet()
        for line, cells in enumerate([names, *rows]):
            for index, cell in enumerate(cells):
                write = sheet.write_string if isinstance(cell, str) else sheet.write_number
                write(line, index, cell)
