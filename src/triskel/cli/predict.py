"""`triskel predict`: score the rows of several owners' tables with a model."""

from enum import StrEnum
from typing import Annotated

import typer

from triskel.cli import tables
from triskel.cli.programs import pairs
from triskel.errors import TriskelError


class Weights(StrEnum):
    SEND = "send"
    SAVE = "save"
    LOAD = "load"


def command(
    model: Annotated[
        str,
        typer.Option(metavar="OWNER=FILE", help="An .onnx file, or a .secret one from `train`."),
    ],
    out: Annotated[
        str, typer.Option(metavar="FILE", help="The recipient's table of ids and scores.")
    ],
    data: tables.Data = None,
    to: tables.To = None,
    where: tables.Where = None,
    query: tables.From = None,
    table: tables.Table = None,
    row_id: tables.Id = None,
    join: tables.How = tables.Join.EXACT,
    exclude: tables.Exclude = None,
    weights: Annotated[
        Weights,
        typer.Option(
            help="`save` has the players keep their shares of the model's weights. `load` then "
            "uses those, and sends no weights."
        ),
    ] = Weights.SEND,
    cluster: tables.Cluster = None,
    key: tables.Key = None,
    helper: tables.Helper = None,
    note: tables.Note = "",
    wait: tables.Wait = False,
    shards: tables.Shards = 1,
    inspect: tables.Inspect = False,
    save_program: tables.SaveProgram = None,
) -> None:
    """Score owners' rows with a model. Only the recipient sees the scores.

    Example: triskel predict --model north=m.onnx --data south=south.csv --to south --out scores.csv
    """
    from triskel.display import counted
    from triskel.learn._fit import blank_notes
    from triskel.learn._methods import open_prediction
    from triskel.learn._prediction import shares_key

    [owned] = pairs([model], "--model", "OWNER=FILE").items()
    workers = tables.connect(cluster, key, note, wait)
    with (
        tables.open_tables(
            data,
            row_id,
            join,
            exclude,
            workers,
            helper,
            where=where,
            query=query,
            table=table,
            shards=shards,
        ) as given,
        open_prediction(given, owned, to, out, weights.value) as job,
    ):
        try:
            outputs = tables.carry_out(job, inspect, save_program, shards=shards, saves=True)
        except TriskelError as error:
            if weights is Weights.LOAD and repr(shares_key(*job.request.model or ())) in str(error):
                error.args = (f"{error}\nTo share the model, run once with `--weights save`.",)
            raise
    plan = job.plan
    shown = plan.session.received(outputs, "rows")
    tables.say(*plan.notes())
    if plan.model.card and "blanks" in shown:
        tables.say(*blank_notes(plan.model.card, shown["blanks"]))
    scores = f"scores for {counted(int(shown['rows']), 'row')}" if "rows" in shown else "scores"
    tables.say(f"{tables.have(plan.session)} the {scores} in {out}.")
