"""The arguments of `topowatch simulate`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import COUNT, WRITABLE, Finite

SCENARIOS = click.Choice(["ems", "attack", "sine", "ultimatum", "repressilator", "ring"])
_METERED_LIVE = 0.25
_FRAMES = 300


@click.command()
@click.argument("scenario", type=SCENARIOS)
@flags.connection(required=False)
@click.option("--output", type=WRITABLE, help="Write a long CSV instead of publishing.")
@click.option("--truth", type=WRITABLE, help="Write the last frame's true network, in the estimate's form.")
@click.option("--frames", type=click.IntRange(1, 1_000_000), help=f"How many frames.  [default: {_FRAMES}]")
@click.option(
    "--seconds", type=Finite(8, 3600), help="For ems, in place of --frames: how long.  [default: 48]"
)
@click.option(
    "--nodes",
    "size",
    type=click.IntRange(4, 5000),
    help="For ems, attack and sine: 30, 39, 57, 118 or 300.  [default: 118]",
)
@click.option(
    "--network", metavar="CASE", help="For ems and attack: a network file with loads and generation."
)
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
    type=Finite(0, 1),
    metavar="SHARE",
    help=f"For attack: the share of buses that stream.  [default: {_METERED_LIVE} live, 1 in a file] "
    "For ems: the share that has a PMU.  [default: 0.1]",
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
@click.option(
    "--cut", type=COUNT, help="Edges that the change cuts.  [default: 10; for attack, 5; for ems, 2]"
)
@click.option("--add", type=COUNT, help="Edges that the change adds.  [default: 3; for attack, 0]")
@click.option("--restore", is_flag=True, default=None, help="For ems: end with the attack undone.")
@click.option(
    "--rate", type=Finite(0.001, 100_000), help="Frames a second, when live.  [default: 20; for attack, 30]"
)
@click.option(
    "--speed", type=Finite(0.001, 100_000), help="For ems, live: times as fast as real.  [default: 1]"
)
@click.option("--per-node", is_flag=True, help="Publish on obs/<node> instead of frames.")
def simulate(
    scenario: str,
    output: Path | None,
    truth: Path | None,
    heartbeat: int | None,
    rate: float | None,
    speed: float | None,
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
    from topowatch_sim import presets

    simulate.check_files(output, truth, options["network"])
    broker = None if output else Broker.parse(**connection)
    if scenario == "ems":
        if rate is not None or heartbeat is not None:
            raise InputError(
                "the devices of ems keep their own rates; give --speed, not --rate or --heartbeat"
            )
        if broker:
            simulate.telemetry_to_broker(presets.ems(**options), broker, truth, speed or 1.0, per_node)
        elif output:
            simulate.telemetry_to_file(presets.ems(**options), output, truth)
        return
    if options["metered"] == 0:
        raise InputError("with --metered 0 no bus would stream; give a larger share")
    if scenario == "attack" and not output:
        rate, options["metered"] = rate or 30.0, options["metered"] or _METERED_LIVE
    played = presets.preset(scenario, options.pop("frames") or _FRAMES, speed=speed, **options)
    if broker:
        simulate.to_broker(played, broker, truth, heartbeat, rate or 20.0, per_node)
    elif output:
        simulate.to_file(played, output, truth, 1 if heartbeat is None else heartbeat)
