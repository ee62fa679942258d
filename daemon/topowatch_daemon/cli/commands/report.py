"""The arguments of `topowatch report`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import WRITABLE, Time


@click.command()
@click.argument("files", metavar="[FILE...]", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--state-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Report on this daemon's journal, instead of on files.",
)
@click.option("--output", type=WRITABLE, required=True, help="The report, like incident.html.")
@click.option("--from", "start", type=Time(), metavar="T", help="Leave out what came before this time.")
@click.option("--until", type=Time(), metavar="T", help="Leave out what came after this time.")
@flags.inference
@click.option("--metered", metavar="A,B", help="For ac: the buses that stream; the others are left out.")
@flags.columns
def report(
    files: tuple[Path, ...],
    state_dir: Path | None,
    output: Path,
    start: float | None,
    until: float | None,
    **options: Any,
) -> None:
    """Write what happened, and the evidence for it, as one HTML file."""
    if bool(files) == bool(state_dir):
        raise InputError("report needs one source; give either FILE... with --model, or --state-dir DIR")
    if output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is HTML, and {output.name} is named otherwise; end it in .html")
    if files and options["model"] is None:
        raise InputError("files need --model; for a grid, give --model ac --network CASE")
    if state_dir and (given := [name for name, value in options.items() if value is not None]):
        raise InputError(f"a journal has the daemon's own options; leave --{given[0].replace('_', '-')} out")
    from topowatch_daemon.cli.run import report

    if state_dir:
        report.from_journal(state_dir, output, start, until)
    else:
        report.from_files(files, output, start=start, until=until, **options)


# A journal names its own model.
next(option for option in report.params if option.name == "model").required = False
