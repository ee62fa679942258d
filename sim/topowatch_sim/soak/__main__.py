"""python -m topowatch_sim.soak kills|garbage|memory|throughput, with a broker running on loopback."""

import sys
from typing import Any

import click

from topowatch_sim.soak import trials

port = click.option("--port", default=1883, help="The broker's.")
seed = click.option("--seed", default=1000)
model = click.option("--model", type=click.Choice(["ac", "sine"]), default="ac")


@click.group(context_settings={"show_default": True})
def main() -> None:
    """Long runs against `topowatch serve`. Each has its own name and a temporary state folder."""


@main.result_callback()
def _print(figures: trials.Figures) -> None:
    for name, value in figures.items():
        click.echo(f"{name:<32}{value}")
    sys.exit(not figures["passed"])


@main.command(help=trials.kills.__doc__)
@port
@seed
@model
@click.option("--count", default=20)
@click.option("--frames", default=5000)
def kills(**options: Any) -> trials.Figures:
    return trials.kills(**options)


@main.command(help=trials.garbage.__doc__)
@port
@seed
@model
@click.option("--count", default=10_000)
def garbage(**options: Any) -> trials.Figures:
    return trials.garbage(**options)


@main.command(help=trials.memory.__doc__)
@port
@seed
@model
@click.option("--frames", default=1_000_000)
def memory(**options: Any) -> trials.Figures:
    return trials.memory(**options)


@main.command(help=trials.throughput.__doc__)
@port
@seed
@click.option("--case", default="ieee118", help="A bundled name, or a network file.")
@click.option("--rate", default=60.0, help="Frames a second.")
@click.option("--seconds", default=20.0)
@click.option("--trips", default=5)
@click.option("--per-node", is_flag=True, help="Publish on obs/<node> instead of frames.")
@click.option("--response", type=click.Choice(["current", "power", "circuits"]), default="current")
def throughput(**options: Any) -> trials.Figures:
    return trials.throughput(**options)


if __name__ == "__main__":
    main()
