"""The arguments of `topowatch serve`."""

from pathlib import Path
from typing import Any

import click

from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import HTTP


@click.command()
@flags.connection(required=True)
@flags.inference
@click.option("--http", metavar="HOST:PORT", default=HTTP, help="Where metrics and the API listen.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the journal is kept.  [default: topowatch/NAME in your state folder]",
)
@click.option(
    "--ask", metavar="all|none|FILE", default="all", help="Who may be asked; a file has an id on each line."
)
@click.option("--ask-rate", type=float, metavar="N", default=50.0, help="The most requests a second.")
@click.option("--ask-timeout", type=float, metavar="S", default=5.0, help="Seconds to wait for a reply.")
@click.option(
    "--stale-after", type=float, metavar="S", default=10.0, help="Seconds of silence that make it stale."
)
@click.option(
    "--villas", metavar="TOPIC", multiple=True, help="Read VILLASnode JSON here, through --channels."
)
@click.option(
    "--telegraf", metavar="TOPIC", multiple=True, help="Read Telegraf JSON here, through --channels."
)
@click.option("--quiet", is_flag=True, help="Log only warnings and errors.")
def serve(state_dir: Path | None, **options: Any) -> None:
    """Watch a live feed, and publish its network."""
    import platformdirs

    from topowatch_daemon.mqtt.broker import Broker

    broker = Broker.parse(**flags.take_connection(options))
    state_dir = state_dir or platformdirs.user_state_path("topowatch") / broker.topics.name
    from topowatch_daemon.cli.run import serve

    serve.run(broker, state_dir=state_dir, **options)
