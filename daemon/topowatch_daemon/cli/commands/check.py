"""The arguments of `topowatch check`."""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--network", required=True, metavar="CASE", help="A file, or a name like ieee118.")
@click.option("--model", type=click.Choice(["ac"]), default="ac", hidden=True)
@click.option("--channels", metavar="MAP", help="A CSV that says which node and field each column is.")
@click.option("--columns", metavar="NAME=COLUMN,...", help="The file's own column names, like t=time.")
@click.option("--metered", metavar="A,B", help="The buses that have, or will have, a sensor.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, and nothing else.")
def check(files: tuple[Path, ...], **options: Any) -> None:
    """Check a recording's units, signs, ratios, clocks and coverage. With no recording, list the ids."""
    from topowatch_daemon.cli.run import check

    check.run(files, **options)
