"""The arguments of `topowatch record`."""

from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch.models import MODELS
from topowatch_daemon.cli import flags
from topowatch_daemon.cli.flags import WRITABLE


@click.command()
@flags.connection(required=False, rival="state_dir")
@click.option(
    "--state-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Take what this daemon's journal holds, instead of listening.",
)
@click.option("--output", type=WRITABLE, required=True, help="The recording; its extension gives its form.")
@click.option(
    "--model", type=click.Choice(list(MODELS)), help="What the nodes report.  [default: by the feed]"
)
@flags.overwrite
@flags.seconds
def record(
    state_dir: Path | None,
    output: Path,
    model: str | None,
    overwrite: bool,
    seconds: float | None,
    **connection: Any,
) -> None:
    """Keep a feed in a file, for infer and replay."""
    if (connection["url"] is None) == (state_dir is None):
        raise InputError(
            "record needs one place to take frames from; give either --broker URL or --state-dir DIR"
        )
    if state_dir and seconds:
        raise InputError("--state-dir takes what is there already; leave --seconds out")
    from topowatch_daemon.mqtt.broker import Broker
    from topowatch_daemon.recording import record
    from topowatch_daemon.recording.capture import check_output

    check_output(output, overwrite, state_dir.iterdir() if state_dir else ())
    if state_dir:
        record.from_journal(state_dir, output)
    else:
        record.from_broker(Broker.parse(**connection), output, model, seconds)
