"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
from pathlib import Path
from typing import Any

import click

from topowatch.errors import InputError
from topowatch_daemon import flags
from topowatch_daemon.flags import WRITABLE, Finite, Time

_HTTP = "127.0.0.1:9470"
_SCENARIOS = click.Choice(["sine", "ultimatum"])
_COUNT = click.IntRange(min=0)


class _Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise _Refusal(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="topowatch", message="topowatch %(version)s")
def main() -> None:
    """Find a network's links from a live MQTT feed, and notice when they change."""
    # The matrix products are small. On a busy machine, BLAS threads that wait for each other make them
    # several times slower. This must come before numpy is imported.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@main.command()
@click.argument("scenario", type=_SCENARIOS, default="sine")
@click.option(
    "--seconds", type=Finite(1, 86_400), default=30.0, help="How long it runs, once the sampler is warm."
)
@click.option("--http", metavar="HOST:PORT", help=f"[default: {_HTTP}, or a free port if that is busy]")
@click.option("--seed", type=_COUNT, default=0, help="Chooses the noise and the edges that change.")
def demo(scenario: str, seconds: float, http: str | None, seed: int) -> None:
    """Watch a network being rebuilt, then cut.

    Runs a broker, a simulator and the daemon on loopback, and keeps no state.
    """
    from topowatch_daemon import demo, web

    try:
        listener = web.listen(http or _HTTP)
    except InputError:
        if http:
            raise
        listener = web.listen(":0")
    demo.run(scenario, seconds, seed, listener)


@main.command()
@flags.connection(required=True)
@flags.inference
@click.option("--http", metavar="HOST:PORT", default=_HTTP, help="Where metrics and the API listen.")
@click.option(
    "--ask", metavar="all|none|FILE", default="all", help="Who may be asked; a file has an id on each line."
)
@click.option("--ask-rate", type=float, metavar="N", default=50.0, help="The most requests a second.")
@click.option("--ask-timeout", type=float, metavar="S", default=5.0, help="Seconds to wait for a reply.")
@click.option(
    "--stale-after", type=float, metavar="S", default=10.0, help="Seconds of silence that make it stale."
)
@click.option("--quiet", is_flag=True, help="Log only warnings and errors.")
def serve(model: str, http: str, ask: str, quiet: bool, **options: Any) -> None:
    """Watch a live feed, and publish its network."""
    from topowatch_daemon import serve
    from topowatch_daemon.broker import Broker

    broker = Broker.parse(**flags.take_connection(options))
    serve.run(broker, model, http, ask, quiet, options)


@main.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.inference
@click.option("--json", "as_json", is_flag=True, help="Print the estimate as JSON, and nothing else.")
@click.option("--events", is_flag=True, help="Print the history of events as JSON Lines.")
@click.option("--output", type=WRITABLE, help="Also write the estimate to this file, as JSON.")
@click.option("--from", "start", type=Time(), metavar="T", help="Skip the frames before this time.")
@click.option("--until", type=Time(), metavar="T", help="Skip the frames after this time.")
@click.option("--budget", type=int, metavar="K", help="Act out interrogation, asking at most K nodes.")
@click.option("--heartbeat", type=int, metavar="H", help="With --budget: show every Hth frame's responses.")
@click.option(
    "--columns", metavar="NAME=COLUMN,...", help="The file's own column names, like t=round,node=player."
)
@click.option("--by", metavar="COLUMN", help="Give one estimate for each value of this column.")
def infer(files: tuple[Path, ...], as_json: bool, events: bool, output: Path | None, **options: Any) -> None:
    """Find the network in a recording (long CSV)."""
    if as_json and events:
        raise InputError("--json and --events both use standard output; keep --events, and add --output FILE")
    from topowatch_daemon import infer

    infer.run(files, "json" if as_json else "events" if events else "table", output, **options)


@main.command()
@click.argument("scenario", type=_SCENARIOS)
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
@click.option("--seed", type=_COUNT, default=0, help="The same seed gives the same data.")
@click.option(
    "--heartbeat", type=_COUNT, help="Send responses every Nth frame.  [default: 10 live, 1 in a file]"
)
@click.option("--change-at", type=int, metavar="FRAME", help="Change the network at this frame.")
@click.option("--cut", type=_COUNT, default=10, help="Edges that the change cuts.")
@click.option("--add", type=_COUNT, default=3, help="Edges that the change adds.")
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


@main.command()
@click.argument("changes", metavar="[CHANGE]...", nargs=-1)
@flags.connection(required=True)
@click.option("--all", "everything", is_flag=True, help="Every change that is open now.")
@click.option("--note", default="", help="Kept with the event.")
def acknowledge(changes: tuple[str, ...], everything: bool, note: str, **connection: Any) -> None:
    """Accept changes as the new normal."""
    if bool(changes) == everything:
        raise InputError("say which changes to acknowledge; give either their ids, like c1 c2, or --all")
    import asyncio

    from topowatch_daemon import control
    from topowatch_daemon.broker import Broker

    done = asyncio.run(control.acknowledge(Broker.parse(**connection), changes or None, note))
    click.echo(f"Acknowledged {', '.join(done)}." if done else "No change is open.")
