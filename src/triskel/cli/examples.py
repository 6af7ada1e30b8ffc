"""`triskel examples`: copy out the example programs and their data."""

import shlex
import shutil
from pathlib import Path
from typing import Annotated

import typer

from triskel.errors import ArgumentError

_PACKAGE = Path(__file__).parents[1]


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="A folder that is new or empty.")
    ],
) -> None:
    """Copy the example programs and sample tables into a folder."""
    # A wheel carries them inside the package. An editable install reads its checkout's.
    source = _PACKAGE / "_examples"
    if not source.is_dir():
        source = _PACKAGE.parents[1] / "examples"
    folder = folder.expanduser()
    try:
        if folder.exists() and any(folder.iterdir()):
            raise ArgumentError(f"{folder} is not empty. Name a new folder.")
        # Contents only, so that the copies may be edited even if the installed files may not.
        for file in source.rglob("*"):
            if file.is_file() and file.suffix != ".pyc":
                copy = folder / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
    except OSError as error:
        raise ArgumentError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None
    job = shlex.quote(str(folder / "joint_diagnosis.py"))
    typer.echo(f"Copied the examples. Try this one:\n  triskel run {job}")
