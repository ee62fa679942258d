"""Accuracy and requests over a real broker, with a fresh daemon for each seed.

python -m topowatch_sim.live_benchmark sine --port 1883 --first-seed 1000 [--per-node] [--change-at 120]
"""

import subprocess
import sys
import uuid
from statistics import fmean
from tempfile import TemporaryDirectory

import click

from topowatch_sim.client import Client
from topowatch_sim.demo.progress import Progress
from topowatch_sim.feed import Feed
from topowatch_sim.presets import preset

_QUIET_S = 0.5


def settle(client: Client, feed: Feed) -> Progress:
    """Wait until the daemon has taken in every frame sent, and has nothing more to ask."""

    def settled() -> bool:
        topology = client.latest["topology"]
        return topology.get("frames") == feed.sent and bool(topology["settled"])

    while True:
        client.wait("the estimate to settle", settled, timeout_s=60)
        asked = len(feed.asked)
        feed.linger(_QUIET_S)
        if len(feed.asked) == asked and settled():
            return Progress.of(feed, client.latest["topology"], client.events)


@click.command(context_settings={"show_default": True})
@click.argument("scenario", type=click.Choice(["sine", "ultimatum"]))
@click.option("--host", default="127.0.0.1")
@click.option("--port", default=1883)
@click.option("--seeds", default=10)
@click.option("--first-seed", default=0)
@click.option("--frames", default=60)
@click.option("--noise", default=0.01)
@click.option("--rate", default=20.0, help="Frames a second.")
@click.option("--heartbeat", default=10)
@click.option("--change-at", type=int, help="Cut 10 edges and add 3 at this frame.")
@click.option("--per-node", is_flag=True, help="Publish on obs/<node> instead of frames.")
def main(
    scenario: str,
    host: str,
    port: int,
    seeds: int,
    first_seed: int,
    frames: int,
    noise: float,
    rate: float,
    heartbeat: int,
    change_at: int | None,
    per_node: bool,
) -> None:
    """Run a scenario against `topowatch serve` on a broker that is already running."""
    rows = []
    _print("seed", "wrong", "asked", "requests", "changes", "false")
    for seed in range(first_seed, first_seed + seeds):
        name = f"benchmark-{uuid.uuid4().hex[:8]}"
        options = ["--broker", f"mqtt://{host}:{port}", "--name", name, "--model", scenario, "--http", ":0"]
        command = [sys.executable, "-m", "topowatch_daemon", "serve", "--quiet", *options]
        with (
            TemporaryDirectory() as state,
            Client(host, port, name) as client,
            subprocess.Popen([*command, "--state-dir", state]) as daemon,
        ):
            try:
                client.wait_online()
                played = preset(scenario, frames, noise, seed=seed, change_at=change_at)
                feed = Feed(client, played, rate=rate, heartbeat=heartbeat, per_node=per_node)
                feed.play()
                end = settle(client, feed)
            finally:
                daemon.terminate()
        wrong = end.edges - end.found + end.false
        rows.append((wrong, len(set(end.asked)), len(end.asked), end.reported, end.false_changes))
        _print(seed, *rows[-1])
    _print("mean", *(f"{fmean(column):.1f}" for column in zip(*rows, strict=True)))


def _print(*cells: object) -> None:
    click.echo("".join(f"{cell!s:>10}" for cell in cells))


if __name__ == "__main__":
    main()
