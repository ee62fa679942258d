"""The arguments of `topowatch bridge`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import READABLE, WRITABLE


@click.group()
def bridge() -> None:
    """Take readings from a device's own protocol."""


@bridge.command()
@click.argument("source")
@click.option("--id-code", type=click.IntRange(0, 0xFFFF), metavar="N", help="The stream's.  [default: 1]")
@click.option(
    "--listen", is_flag=True, help="SOURCE is a local UDP address that the device sends to unasked."
)
@click.option(
    "--data", metavar="udp://[ADDRESS]:PORT", help="Where the data comes, if SOURCE takes only the commands."
)
@click.option(
    "--channels", type=READABLE, metavar="MAP", help="A CSV that says which node and field each channel is."
)
@click.option("--print-map", is_flag=True, help="Print a starter channel map, and stop.")
@flags.connection(required=False)
@click.option("--output", type=WRITABLE, help="Write a wide CSV of every channel, or with a map a recording.")
@click.option("--metrics", metavar="HOST:PORT", help="Serve Prometheus metrics here.")
@flags.overwrite
@flags.seconds
@flags.speed
def c37118(
    source: str,
    id_code: int | None,
    listen: bool,
    data: str | None,
    metrics: str | None,
    channels: Path | None,
    print_map: bool,
    output: Path | None,
    overwrite: bool,
    seconds: float | None,
    speed: float,
    **connection: Any,
) -> None:
    """Read a PMU or a concentrator, by IEEE C37.118.2.

    SOURCE is tcp://HOST:PORT, udp://HOST:PORT, or a file of the bytes that a device sent.
    """
    if print_map and output:
        raise InputError("--print-map writes to standard output; leave --output out, and add > map.csv")
    if not print_map and (connection["url"] is None) == (output is None):
        raise InputError(
            "the bridge needs one place to send its frames; give either --broker URL or --output FILE"
        )
    if not (print_map or output or channels):
        raise InputError("--broker needs each channel's node; give --channels MAP, which --print-map starts")
    from topowatch_daemon.bridges.c37118 import bridge
    from topowatch_daemon.bridges.c37118.sources import parse_source
    from topowatch_daemon.mqtt.broker import Broker

    reader = bridge.Bridge(parse_source(source, listen, data), id_code, seconds)
    if metrics:
        from topowatch_daemon.bridges.c37118.metrics import serve_metrics
        from topowatch_daemon.web.server import listen as bind

        with bind(metrics) as trial:  # for its checks, and for its default of loopback
            host, port = trial.getsockname()[:2]
        serve_metrics(host, port, reader.counts)
    if print_map:
        reader.print_map()
    elif output:
        reader.to_file(output, overwrite, channels)
    elif channels:
        reader.to_broker(Broker.parse(**connection), channels, speed)
