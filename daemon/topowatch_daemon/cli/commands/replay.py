"""The arguments of `topowatch replay`."""

from pathlib import Path
from typing import Any

import click

from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import COUNT


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.connection(required=True)
@flags.reading
@click.option(
    "--columns", metavar="NAME=COLUMN,...", help="The file's own column names, like t=round,node=player."
)
@flags.speed
@click.option(
    "--heartbeat",
    type=COUNT,
    metavar="H",
    default=1,
    help="Send every Hth frame's responses, and the others only when asked; 0 sends none.",
)
@click.option("--metered", metavar="A,B", help="For ac: the buses that stream; others are dark until asked.")
def replay(files: tuple[Path, ...], **options: Any) -> None:
    """Publish a recording, and answer interrogations from it."""
    from topowatch_daemon.cli.run import replay
    from topowatch_daemon.mqtt.broker import Broker

    broker = Broker.parse(**flags.take_connection(options))
    replay.run(files, broker, **options)
