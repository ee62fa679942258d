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
@click.option("--time-format", metavar="FORMAT", help="How a file writes its times, like %d/%m/%y %H:%M.")
@click.option("--delimiter", metavar="CHARACTER", help="What separates a file's columns.")
@click.option("--metered", metavar="A,B", help="The buses that have, or will have, a sensor.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, and nothing else.")
@click.option("--strict", is_flag=True, help="Exit with status 1 if there is a problem.")
def check(files: tuple[Path, ...], strict: bool, **options: Any) -> None:
    """Check a recording's units, signs, clocks, losses and coverage. With no recording, list the ids."""
    from topowatch_daemon.cli.run import check

    if check.run(files, **options).get("problems") and strict:
        raise SystemExit(1)
