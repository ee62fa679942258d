"""The arguments of `topowatch simulate`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import COUNT, SCENARIOS, WRITABLE, Finite

_METERED_LIVE = 0.25


@click.command()
@click.argument("scenario", type=SCENARIOS)
@flags.connection(required=False)
@click.option("--output", type=WRITABLE, help="Write a long CSV instead of publishing.")
@click.option("--truth", type=WRITABLE, help="Write the last frame's true network, in the estimate's form.")
@click.option("--frames", type=click.IntRange(1, 1_000_000), default=300, help="How many frames.")
@click.option(
    "--nodes",
    "size",
    type=click.IntRange(4, 5000),
    help="For attack and sine: 30, 39, 57, 118 or 300.  [default: 118]",
)
@click.option("--network", metavar="CASE", help="For attack: a network file with loads and generation.")
@click.option(
    "--noise",
    type=Finite(0, 100),
    help="Its deviation, as a share of the largest response (0.01) or, for attack, of each reading (0.001). "
    "For repressilator (0.001) and ring (0.01), the process noise's variance.",
)
@click.option("--seed", type=COUNT, default=0, help="The same seed gives the same data.")
@click.option(
    "--heartbeat",
    type=COUNT,
    help="Send responses every Nth frame.  [default: 10 live; 1 in a file, and for attack]",
)
@click.option(
    "--metered",
    type=Finite(0, 1, min_open=True),
    metavar="SHARE",
    help=f"For attack: the share of buses that stream.  [default: {_METERED_LIVE} live, 1 in a file]",
)
@click.option(
    "--response",
    type=click.Choice(["current", "power", "circuits"]),
    help="For attack: a bus's injected current, its P and Q, or its circuits' currents.  [default: current]",
)
@click.option(
    "--change-at",
    type=int,
    metavar="FRAME",
    help="Change the network at this frame.  [default: never; for attack, after two thirds]",
)
@click.option("--cut", type=COUNT, help="Edges that the change cuts.  [default: 10; for attack, 5]")
@click.option("--add", type=COUNT, help="Edges that the change adds.  [default: 3; for attack, 0]")
@click.option(
    "--rate", type=Finite(0.001, 100_000), help="Frames a second, when live.  [default: 20; for attack, 30]"
)
@click.option("--per-node", is_flag=True, help="Publish on obs/<node> instead of frames.")
def simulate(
    scenario: str,
    output: Path | None,
    truth: Path | None,
    heartbeat: int | None,
    rate: float | None,
    per_node: bool,
    **options: Any,
) -> None:
    """Play a known network, live or to a file."""
    connection = flags.take_connection(options)
    if (connection["url"] is None) == (output is None):
        raise InputError(
            "simulate needs one place to send its frames; give either --broker URL or --output FILE"
        )
    from topowatch_daemon.cli.run import simulate
    from topowatch_daemon.mqtt.broker import Broker
    from topowatch_sim.presets import preset

    if scenario == "attack" and not output:
        rate, options["metered"] = rate or 30.0, options["metered"] or _METERED_LIVE
    played = preset(scenario, **options)
    if output:
        simulate.to_file(played, output, truth, 1 if heartbeat is None else heartbeat)
    else:
        broker = Broker.parse(**connection)
        simulate.to_broker(played, broker, truth, heartbeat, rate or 20.0, per_node)
