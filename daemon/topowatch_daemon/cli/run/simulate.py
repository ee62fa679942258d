"""`topowatch simulate`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from topowatch.errors import InputError
from topowatch_daemon.cli.output_files import check_outputs, write_json, writing
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.control import refuse_live_feed
from topowatch_sim.ac.control_room import Telemetry
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed
from topowatch_sim.recording import Recording, Simulated, write_long_csv
from topowatch_sim.telemetry_feed import TelemetryFeed

_LINGER_S = 2.0
_OTHER_FORMATS = (".gz", ".json", ".jsonl", ".ndjson", ".parquet", ".tsv", ".xlsx")


def check_files(output: Path | None, truth: Path | None, network: str | None) -> None:
    if output and output.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"simulate writes plain CSV, and the name {output} says otherwise; end it in .csv")
    check_outputs({"--output": output, "--truth": truth}, [network])


def to_file(scenario: Simulated, output: Path, truth: Path | None, heartbeat: int) -> None:
    if truth:
        write_json(scenario.truth_dict(), truth)
    with writing(output) as file:
        write_long_csv(scenario, file, heartbeat)
    recording = Recording.of(scenario)
    nodes = recording.streaming_nodes
    click.echo(f"Wrote {len(recording.t)} frames of {len(nodes)} nodes to {output}.", err=True)


def to_broker(
    scenario: Simulated,
    broker: Broker,
    truth: Path | None,
    heartbeat: int | None,
    rate: float,
    per_node: bool,
) -> None:
    client = _client(broker)
    feed = Feed(client, scenario, rate=rate, heartbeat=heartbeat, per_node=per_node)
    if truth:
        write_json(feed.retimed(scenario.truth_dict()), truth)
    with _publishing(client, broker, feed, "frames"):
        feed.play()
        feed.linger(_LINGER_S)
    click.echo(f"Answered {len(feed.asked)} requests to {len(set(feed.asked))} nodes.", err=True)


def telemetry_to_file(telemetry: Telemetry, output: Path, truth: Path | None) -> None:
    if truth:
        write_json(telemetry.truth_dict(), truth)
    table = telemetry.table()
    with writing(output) as file:
        table.to_csv(file, index=False, float_format="%.9g", lineterminator="\n")
    click.echo(f"Wrote {len(table):,} rows from {table['device'].nunique():,} devices to {output}.", err=True)


def telemetry_to_broker(
    telemetry: Telemetry, broker: Broker, truth: Path | None, speed: float, per_node: bool
) -> None:
    client = _client(broker)
    feed = TelemetryFeed(client, telemetry, speed=speed, per_node=per_node)
    if truth:
        write_json(feed.truth(), truth)
    with _publishing(client, broker, feed, "scans and frames"):
        feed.play()


def _client(broker: Broker) -> Client:
    asyncio.run(refuse_live_feed(broker))
    return Client(
        broker.host,
        broker.port,
        broker.topics.name,
        topics=["interrogate/+"],
        username=broker.username,
        password=broker.password,
        tls=broker.tls,
    )


@contextmanager
def _publishing(client: Client, broker: Broker, feed: Feed | TelemetryFeed, unit: str) -> Iterator[None]:
    click.echo(f"Publishing {len(feed)} {unit} under {broker.topics.of('')} at {broker}.", err=True)
    try:
        with client:
            yield
    except PermissionError as refusal:
        raise InputError(f"{refusal}; check that this user may write under {broker.topics.of('')}") from None
    except OSError as error:
        raise InputError(f"lost the broker at {broker} after {feed.sent} {unit}: {error}; {ADVICE}") from None
