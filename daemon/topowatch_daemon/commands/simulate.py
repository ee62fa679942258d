"""The arguments of `topowatch simulate`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon import flags
from topowatch_daemon.flags import COUNT, SCENARIOS, WRITABLE, Finite


@click.command()
@click.argument("scenario", type=SCENARIOS)
@flags.connection(required=False)
@click.option("--output", type=WRITABLE, help="Write a long CSV instead of publishing.")
@click.option("--truth", type=WRITABLE, help="Write the last frame's true network, in the estimate's form.")
@click.option("--frames", type=click.IntRange(1, 1_000_000), default=300, help="How many frames.")
@click.option(
    "--nodes", "size", type=click.IntRange(4, 5000), default=118, help="For sine: 30, 39, 57, 118 or 300."
)
@click.option(
    "--noise", type=Finite(0, 100), default=0.01, help="Its deviation, as a share of the largest response."
)
@click.option("--seed", type=COUNT, default=0, help="The same seed gives the same data.")
@click.option(
    "--heartbeat", type=COUNT, help="Send responses every Nth frame.  [default: 10 live, 1 in a file]"
)
@click.option("--change-at", type=int, metavar="FRAME", help="Change the network at this frame.")
@click.option("--cut", type=COUNT, default=10, help="Edges that the change cuts.")
@click.option("--add", type=COUNT, default=3, help="Edges that the change adds.")
@click.option("--rate", type=Finite(0.001, 100_000), default=20.0, help="Frames a second, when live.")
@click.option("--per-node", is_flag=True, help="Publish on obs/<node> instead of frames.")
def simulate(
    scenario: str,
    output: Path | None,
    truth: Path | None,
    heartbeat: int | None,
    rate: float,
    per_node: bool,
    **options: Any,
) -> None:
    """Play a known network, live or to a file."""
    connection = flags.take_connection(options)
    if (connection["url"] is None) == (output is None):
        raise InputError(
            "simulate needs one place to send its frames; give either --broker URL or --output FILE"
        )
    from topowatch_daemon import simulate
    from topowatch_daemon.broker import Broker
    from topowatch_sim.presets import preset

    played = preset(scenario, **options)
    if output:
        simulate.to_file(played, output, truth, 1 if heartbeat is None else heartbeat)
    else:
        broker = Broker.parse(**connection)
        simulate.to_broker(played, broker, truth, 10 if heartbeat is None else heartbeat, rate, per_node)
