"""The arguments of `topowatch acknowledge`."""

from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon.cli import flags


@click.command()
@click.argument("changes", metavar="[CHANGE]...", nargs=-1)
@flags.connection(required=True)
@click.option("--all", "everything", is_flag=True, help="Every change that is open now.")
@click.option("--note", default="", help="Kept with the event.")
def acknowledge(changes: tuple[str, ...], everything: bool, note: str, **connection: Any) -> None:
    """Accept changes as the new normal."""
    if bool(changes) == everything:
        raise InputError("say which changes to acknowledge; give either their ids, like c1 c2, or --all")
    import asyncio

    from topowatch_daemon.mqtt import control
    from topowatch_daemon.mqtt.broker import Broker

    done = asyncio.run(control.acknowledge(Broker.parse(**connection), changes or None, note))
    click.echo(f"Acknowledged {', '.join(done)}." if done else "No change is open.")
