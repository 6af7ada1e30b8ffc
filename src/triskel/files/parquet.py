"""Parquet files, read and written by DuckDB."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from triskel.errors import StorageError
from triskel.files.engine import Cells, connect, file_literal, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NUMBER_TYPES = {"boolean", "float", "double"} | {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")
}


def read_parquet(database: DuckDBPyConnection, path: Path, label: str) -> Cells:
    """Read a file's rows. Columns that are not of a number type are read as text."""
    import duckdb

    source = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
    try:
        file = database.sql(f"FROM {source}")
        names, selected = {}, ["row_number() OVER () - 1 AS position"]
        for index, (name, kind) in enumerate(zip(file.columns, file.types, strict=True), start=1):
            # pandas keeps its row labels in such columns, and does not count them as data.
            if name.startswith("__index_level_"):
                continue
            text = f"nullif(trim(#{index}::VARCHAR), '')"
            selected.append(f"{f'#{index}' if kind.id in _NUMBER_TYPES else text} AS c{index}")
            names[f"c{index}"] = name.strip()
        database.execute(f"CREATE TABLE cells AS SELECT {', '.join(selected)} FROM {source}")
    except duckdb.Error as error:
        raise StorageError(
            f"{label} cannot be read as Parquet. Export it again, or give it the ending of its "
            f"real format. The cause: {str(error).splitlines()[0]}"
        ) from error
    [(rows,)] = database.execute("SELECT count(*) FROM cells").fetchall()
    return Cells(database, names, rows, lambda row: f"row {row + 1}", ".")


def write_parquet(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """Write vectors of numbers or of `str` objects."""
    import duckdb

    # DuckDB takes NumPy's NaN for a blank, so put it back.
    selected = ", ".join(
        (f"coalesce(c{index}, 'NaN')" if values.dtype.kind == "f" else f"c{index}")
        + ' AS "{}"'.format(name.replace('"', '""'))
        for index, (name, values) in enumerate(columns.items())
    )
    with connect() as database:
        database.register("vectors", {f"c{i}": values for i, values in enumerate(columns.values())})
        try:
            database.execute(
                f"COPY (SELECT {selected} FROM vectors) TO {literal(str(path.absolute()))} "
                "(FORMAT parquet, USE_TMP_FILE false)"
            )
        except duckdb.IOException as error:
            raise OSError(str(error)) from error
