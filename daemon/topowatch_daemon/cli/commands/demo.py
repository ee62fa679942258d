"""The arguments of `topowatch demo`."""

import click

from topowatch.errors import InputError
from topowatch_daemon.cli.commands.simulate import SCENARIOS
from topowatch_daemon.cli.flags import COUNT, HTTP, Finite


@click.command()
@click.argument("scenario", type=SCENARIOS, default="ems")
@click.option(
    "--seconds", type=Finite(1, 86_400), default=30.0, help="How long it runs, once the estimator is warm."
)
@click.option("--http", metavar="HOST:PORT", help=f"[default: {HTTP}, or a free port if that is busy]")
@click.option("--seed", type=COUNT, default=0, help="Chooses the noise and the edges that change.")
def demo(scenario: str, seconds: float, http: str | None, seed: int) -> None:
    """Watch a grid come under an attack that hides itself, or another network being rebuilt.

    Runs a broker, a simulator and the daemon on loopback, and keeps no state.
    """
    from topowatch_daemon.cli.run import demo
    from topowatch_daemon.web import server as web

    try:
        listener = web.listen(http or HTTP)
    except InputError:
        if http:
            raise
        listener = web.listen(":0")
    demo.run(scenario, seconds, seed, listener)
