"""`triskel codebook`: draft what a table holds, or hold the table against that."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from triskel.display import counted, plain
from triskel.errors import ArgumentError, MissingKeyError, StorageError


def command(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A CSV, TSV, Parquet or xlsx table of your own.")
    ],
    check: Annotated[
        bool,
        typer.Option("--check", help="Name each row and column that does not fit the codebook."),
    ] = False,
    show: Annotated[
        bool, typer.Option("--print", help="Print a new draft, and write no file.")
    ] = False,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A text file's encoding, such as cp1252. Default UTF-8."),
    ] = None,
    separator: Annotated[
        str | None,
        typer.Option(metavar="CHARACTER", help="The character between cells, if that is in doubt."),
    ] = None,
    decimal_mark: Annotated[
        str | None,
        typer.Option(metavar="CHARACTER", help="A point or a comma, if that is in doubt."),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(metavar="NAME", help="The sheet of a workbook to read.")
    ] = None,
    check_totals: Annotated[
        bool, typer.Option(help="Refuse a first or last row that seems to sum up the others.")
    ] = True,
) -> None:
    """Draft FILE.codebook.toml, which says what a table holds and is all that others are told."""
    given = {
        "encoding": encoding,
        "separator": separator and separator.replace("\\t", "\t"),
        "decimal_mark": decimal_mark,
        "sheet": sheet,
        "check_totals": None if check_totals else False,
    }
    options = {key: value for key, value in given.items() if value is not None}
    if check and (options or show):
        raise ArgumentError(
            "--check reads the table as its codebook says, and takes no other option. "
            "Write the encoding, separator, decimal mark or sheet in the codebook."
        )
    if not os.path.isfile(file):
        raise MissingKeyError(f"There is no file {file}. Check its name.")
    try:
        _check(file) if check else _draft(file, options, show)
    except OSError as error:
        raise StorageError(
            f"Cannot use {error.filename or file}: {error.strerror}. "
            "Check its permissions and the disk."
        ) from error


def _draft(file: Path, options: Mapping[str, object], show: bool) -> None:
    from triskel.files.codebook_syntax import codebook_path, reading_options
    from triskel.files.draft import draft_for_owner
    from triskel.files.draft_text import render

    path = codebook_path(file)
    if not show and os.path.lexists(path):
        raise ArgumentError(
            f"{path} is there already, and is left as it is. Hold the table against it with "
            "--check, or see a new draft with --print."
        )
    draft = draft_for_owner(file, str(file), reading_options(options))
    text = render(draft, shlex.quote(file.name))
    if show:
        typer.echo(text, nl=False)
        return
    # Its comments may quote cells, so nobody may read it who cannot read the table.
    mode = file.stat().st_mode & 0o666 | 0o600
    with open(path, "x", encoding="utf-8", opener=lambda x, flags: os.open(x, flags, mode)) as out:
        out.write(text)
    typer.echo(plain(f"Wrote {path}, with {counted(len(draft.codebook.columns), 'column')}."))
    for name, notes in draft.notes.items():
        for note in notes:
            typer.echo(plain(f"  {name}: {note}"))
    again = f"triskel codebook {shlex.quote(str(file))} --check"
    typer.echo(plain(f"It is all that others will be told. Read it, edit it, and run: {again}"))


def _check(file: Path) -> None:
    from triskel.files.checking import remarks
    from triskel.files.typed import TypedTable
    from triskel.storage.codebooks import find_codebook

    codebook = find_codebook(file, str(file))
    if codebook is None:
        raise MissingKeyError(
            f"{file} has no codebook. Draft one with: triskel codebook {shlex.quote(str(file))}"
        )
    table, count = TypedTable(file, codebook, str(file)), 0
    for fault in table.faults():
        typer.echo(plain(fault))
        count += 1
    if count:
        raise StorageError(f"{file} does not fit its codebook in {counted(count, 'place')}.")
    rows = f"{counted(table.rows, 'row')} of at most {codebook.rows:,}"
    for line in (f"{file} fits its codebook, with {rows}.", *remarks(table)):
        typer.echo(plain(line))
