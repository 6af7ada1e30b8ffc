"""What an operator reads before approving a program."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from typing import TYPE_CHECKING

import typer

from triskel.cli.inspect import show

if TYPE_CHECKING:
    from triskel.cluster.approvals import Approvals
    from triskel.cluster.entries import Entry
    from triskel.cluster.programs import Submitted
    from triskel.cluster.wording import Row

_WIDEST = 100


def show_rows(rows: Iterable[Row]) -> None:
    from triskel.cluster import wording

    width = min(shutil.get_terminal_size().columns, _WIDEST)
    typer.echo("".join(f"{line}\n" for line in wording.lines(rows, width)))


def show_review(approvals: Approvals, entry: Entry, program: Submitted, *, steps: bool) -> None:
    """A verified request in plain words, and any other program by all that it discloses."""
    from triskel.cluster import review
    from triskel.cluster.programs import short
    from triskel.reports.listing import disclosure_parts

    name = short(entry.digest)
    if not program.verified:
        doubt = f" It came with a request, which is NOT verified or shown: {program.doubt}."
        show(
            [
                f"Program {name} came from {entry.client} at {entry.time}.",
                "It is HAND-WRITTEN: nothing says what it is for, and no threshold is known to "
                f"apply.{doubt * bool(program.doubt)}",
            ]
        )
    else:
        show([f"Request {name} is VERIFIED: your worker built the same program from it."])
        show_rows(review.in_words(program.verified, entry, approvals))
    if steps or not program.verified:
        ops = [review.steps(program.graph)] if steps else []
        show([*ops, *disclosure_parts(program.graph), *review.stake(program, approvals)])
    else:
        show(review.shared_files(program, approvals))
