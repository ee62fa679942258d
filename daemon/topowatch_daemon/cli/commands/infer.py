"""The arguments of `topowatch infer`."""

import gc
from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import WRITABLE, Time


@click.command()
@flags.files
@flags.inference
@click.option("--json", "as_json", is_flag=True, help="Print the estimate as JSON, and nothing else.")
@click.option("--events", is_flag=True, help="Print the history of events as JSON Lines.")
@click.option(
    "--output",
    type=WRITABLE,
    help="Also write the estimate as .json, .csv, .tsv or .graphml, or the corrected case as .m.",
)
@click.option("--plot", type=WRITABLE, help="Also draw the graph: .png, .svg or .pdf.")
@click.option("--from", "start", type=Time(), metavar="T", help="Skip the frames before this time.")
@click.option("--until", type=Time(), metavar="T", help="Skip the frames after this time.")
@click.option("--budget", type=int, metavar="K", help="Act out interrogation, asking at most K nodes.")
@click.option("--heartbeat", type=int, metavar="H", help="With --budget: show every Hth frame's responses.")
@flags.metered
@flags.columns
@click.option("--by", metavar="COLUMN", help="Give one estimate for each value of this column.")
@click.option("--scheduler", metavar="ADDRESS", help="Share the work on this Dask cluster; not for ac.")
def infer(files: tuple[Path, ...], as_json: bool, events: bool, output: Path | None, **options: Any) -> None:
    """Find the network in recordings: CSV, TSV, JSON Lines, Parquet, Excel or COMTRADE."""
    if as_json and events:
        raise InputError("--json and --events both use standard output; keep --events, and add --output FILE")
    # Collecting among the libraries' own objects, as they load and again at exit, is much of a short run.
    gc.disable()
    from topowatch.formats import recordings  # noqa: F401
    from topowatch_daemon.cli.run import infer

    gc.freeze()
    gc.enable()
    infer.run(files, "json" if as_json else "events" if events else "table", output, **options)
