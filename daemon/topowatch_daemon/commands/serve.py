"""The arguments of `topowatch serve`."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from topowatch_daemon import flags
from topowatch_daemon.flags import HTTP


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

    from topowatch_daemon.broker import Broker

    broker = Broker.parse(**flags.take_connection(options))
    state_dir = state_dir or platformdirs.user_state_path("topowatch") / broker.topics.name
    _make_room_for_kernels(state_dir)
    from topowatch_daemon import serve

    serve.run(broker, state_dir=state_dir, **options)


def _make_room_for_kernels(state_dir: Path) -> None:
    """numba must be able to cache, beside the code or under the home folder. This precedes its import."""
    places = Path(__file__).parent, os.path.expanduser("~")
    if "NUMBA_CACHE_DIR" not in os.environ and not any(os.access(place, os.W_OK) for place in places):
        with suppress(OSError):  # the journal says what is wrong
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.environ["NUMBA_CACHE_DIR"] = str(state_dir / "kernels")
