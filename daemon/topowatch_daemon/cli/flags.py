"""The command-line options that several commands share."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from topowatch.models import MODELS
from topowatch.options import BASES, METHODS, STRATEGIES, Options
from topowatch_daemon.cli.config import ConfigOption

Command = Callable[..., Any]

HTTP = "127.0.0.1:9470"
COUNT = click.IntRange(min=0)
READABLE = click.Path(exists=True, dir_okay=False, path_type=Path)
WRITABLE = click.Path(dir_okay=False, writable=True, path_type=Path)


class Finite(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number: float = super().convert(value, param, ctx)
        if not math.isfinite(number):  # NaN passes every comparison that a range makes
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class Time(click.ParamType[float]):
    """Seconds, or an ISO 8601 time, which is UTC unless it says otherwise."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        with suppress(ValueError):
            if math.isfinite(seconds := float(value)):
                return seconds
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            self.fail(
                f"{value!r} is not a time; give seconds, or ISO 8601 like 2024-05-01T12:00:00Z.", param, ctx
            )
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _inference_option(name: str, meaning: str, **settings: Any) -> Callable[[Command], Command]:
    """Left out, it reaches the library as None, so that its default lives in one place."""
    default = getattr(Options, name.replace("-", "_"))
    return click.option(
        f"--{name}", help=meaning if default in ((), None) else f"{meaning}  [default: {default}]", **settings
    )


# What it takes to make sense of readings.
reading = _together(
    click.option("--model", required=True, type=click.Choice(list(MODELS)), help="What the nodes report."),
    _inference_option(
        "network", "Your own model of the network: a file, or a name like ieee118.", metavar="CASE"
    ),
    _inference_option("channels", "A CSV that says which node and field each column is.", metavar="MAP"),
    _inference_option("time-format", "How a file writes its times, like %d/%m/%y %H:%M.", metavar="FORMAT"),
    _inference_option("delimiter", "What separates a file's columns.", metavar="CHARACTER"),
    _inference_option("payoffs", 'For matrix-game: a row for each own action, like "50,-50;100,0".'),
    _inference_option("actions", "For matrix-game: the names of the rows, like C,D."),
)

inference = _together(
    reading,
    _inference_option("window", "How many frames are kept.", type=int, metavar="FRAMES"),
    _inference_option("method", "The estimator.", type=click.Choice(METHODS)),
    _inference_option("strategy", "How the next node to ask is chosen.", type=click.Choice(STRATEGIES)),
    _inference_option("seed", "The same input and seed give the same answer.", type=int),
    _inference_option("min-probability", "List the pairs at least this likely.", type=float, metavar="P"),
    _inference_option("planned", "For ac: planned outages, as branch,from,to.", metavar="FILE"),
    _inference_option("prior", "What is known of links, as source,target,probability.", metavar="FILE"),
    _inference_option("lags", "For narx: the longest delay, in frames.  [default: from the data]", type=int),
    _inference_option("basis", "For narx: the functions that links are made of.", type=click.Choice(BASES)),
    _inference_option("inputs", "For narx: nodes that are known inputs.", metavar="A,B"),
    _inference_option("sources", "For narx: the only nodes that may drive others.", metavar="A,B"),
)

speed = click.option(
    "--speed",
    type=Finite(min=0),
    metavar="X",
    default=1.0,
    help="How many times faster than it was recorded; 0 is as fast as possible.",
)
seconds = click.option(
    "--seconds",
    type=Finite(0, min_open=True),
    metavar="S",
    help="Stop after this long.  [default: on Ctrl-C]",
)
files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
columns = click.option(
    "--columns", metavar="NAME=COLUMN,...", help="The file's own column names, like t=round,node=player."
)
metered = click.option(
    "--metered", metavar="A,B", help="For ac: the buses that stream; others are dark until asked."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")


def connection(*, required: bool, rival: str = "output") -> Callable[[Command], Command]:
    """The arguments of `Broker.parse`. Where the broker is not required, `rival` can take its place."""
    return _together(
        click.option(
            "--config",
            cls=ConfigOption,
            rival=None if required else rival,
            type=READABLE,
            help="A TOML file whose keys are options. The command line wins.",
        ),
        click.option(
            "--broker", "url", required=required, metavar="URL", help="mqtt://HOST:PORT or mqtts://HOST:PORT."
        ),
        click.option("--name", default="default", help="Topics are under topowatch/NAME/."),
        click.option(
            "--username", help="The password is read from TOPOWATCH_PASSWORD or TOPOWATCH_PASSWORD_FILE."
        ),
        click.option("--ca-file", type=READABLE, help="Trust this authority instead of the system's."),
        click.option("--cert-file", type=READABLE, help="A client certificate."),
        click.option("--key-file", type=READABLE, help="The client certificate's key."),
    )


def take_connection(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the connection's options from a command's, and return them."""
    return {
        name: options.pop(name) for name in ("url", "name", "username", "ca_file", "cert_file", "key_file")
    }
