"""`triskel keygen`: make a party's or a client's key and certificate."""

from pathlib import Path
from typing import Annotated

import typer


def command(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The party's or the client's name.")],
    folder: Annotated[
        Path,
        typer.Option("--folder", metavar="FOLDER", help="Where to write NAME.key and NAME.crt."),
    ] = Path(),
    days: Annotated[int, typer.Option(metavar="N", help="How long the certificate lasts.")] = 825,
    renew: Annotated[
        bool, typer.Option("--renew", help="Keep the key, and replace only its certificate.")
    ] = False,
) -> None:
    """Make a key and its certificate, for a party or a client."""
    from triskel.cluster import keys

    certificate = (keys.renew if renew else keys.write_pair)(folder, name, days)
    if not renew:
        typer.echo(f"Wrote {folder / name}.key. Keep it on this machine, and show it to nobody.")
    typer.echo(
        f"Wrote {folder / name}.crt, valid until {certificate.expires:%Y-%m-%d}. "
        "Send it to the other members.\n"
        "Have them confirm its fingerprint with you by another route:\n"
        f"  {certificate.fingerprint}"
    )
