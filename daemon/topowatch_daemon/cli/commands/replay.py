"""The arguments of `topowatch replay`."""

from pathlib import Path
from typing import Any

import click

from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import COUNT


@click.command()
@flags.files
@flags.connection(required=True)
@flags.reading
@flags.columns
@flags.speed
@click.option(
    "--heartbeat",
    type=COUNT,
    metavar="H",
    default=1,
    help="Send every Hth frame's responses, and the others only when asked; 0 sends none.",
)
@flags.metered
def replay(files: tuple[Path, ...], **options: Any) -> None:
    """Publish a recording, and answer interrogations from it."""
    from topowatch_daemon.cli.run import replay
    from topowatch_daemon.mqtt.broker import Broker

    broker = Broker.parse(**flags.take_connection(options))
    replay.run(files, broker, **options)
