"""`topowatch simulate`."""

import asyncio
from pathlib import Path

import click

from topowatch.errors import InputError
from topowatch_daemon.cli.output_files import write_json, writing
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.control import refuse_live_feed
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed
from topowatch_sim.recording import Recording, Simulated, write_long_csv

_LINGER_S = 2.0


def to_file(scenario: Simulated, output: Path, truth: Path | None, heartbeat: int) -> None:
    if truth:
        if truth.resolve() == output.resolve():
            raise InputError(f"--output and --truth are both {output}; give each a file of its own")
        write_json(scenario.truth_dict(), truth)
    with writing(output) as file:
        write_long_csv(scenario, file, heartbeat)
    recording = Recording.of(scenario)
    nodes = {node for node, _ in recording.streamed_columns}
    click.echo(f"Wrote {len(recording.t)} frames of {len(nodes)} nodes to {output}.", err=True)


def to_broker(
    scenario: Simulated,
    broker: Broker,
    truth: Path | None,
    heartbeat: int | None,
    rate: float,
    per_node: bool,
) -> None:
    asyncio.run(refuse_live_feed(broker))
    client = Client(
        broker.host,
        broker.port,
        broker.topics.name,
        topics=["interrogate/+"],
        username=broker.username,
        password=broker.password,
        tls=broker.tls,
    )
    feed = Feed(client, scenario, rate=rate, heartbeat=heartbeat, per_node=per_node)
    if truth:
        write_json(feed.retimed(scenario.truth_dict()), truth)
    click.echo(f"Publishing {len(feed)} frames under {broker.topics.of('')} at {broker}.", err=True)
    try:
        with client:
            feed.play()
            feed.linger(_LINGER_S)
    except OSError as error:
        raise InputError(f"lost the broker at {broker} after {feed.sent} frames: {error}; {ADVICE}") from None
    click.echo(f"Answered {len(feed.asked)} requests to {len(set(feed.asked))} nodes.", err=True)
