"""`topowatch record`."""

import asyncio
import logging
import secrets
from contextlib import closing
from dataclasses import replace
from itertools import compress
from pathlib import Path

import click
import numpy as np
from paho.mqtt.client import MQTTMessage

from topowatch.errors import InputError
from topowatch.formats.recordings.writer import RecordingWriter
from topowatch.frames import Frames
from topowatch_daemon.journal import read_journal
from topowatch_daemon.journal.receipts import is_repeat, no_receipts
from topowatch_daemon.logs import start_logging
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.client import Client
from topowatch_daemon.mqtt.connection import Connection
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.topics import READINGS
from topowatch_daemon.recording.capture import until_stopped
from topowatch_daemon.recording.message_writer import MAX_CAUSES, MessageWriter

_KINDS = (*READINGS, "reply/+")
_WRITE_S = 0.2
_KEPT_S = 600  # how long the broker keeps our messages while we are away

log = logging.getLogger(__name__)


def from_journal(state_dir: Path, output: Path) -> None:
    contents = read_journal(state_dir)
    options, blocks = contents.options, contents.readings
    if not blocks:
        raise InputError(f"the journal in {state_dir} holds no readings; try again once its feed has begun")
    with RecordingWriter(output, options.model.fields, options.actions) as writer:
        parts = [block.select(block.series == one) for block in blocks for one in np.unique(block.series)]
        for part in sorted(parts, key=lambda part: (part.series[0], part.t[0])):
            writer.write(_without_silent_columns(part))
    frames = {
        moment for block in blocks for moment in zip(block.series.tolist(), block.t.tolist(), strict=True)
    }
    click.echo(f"Wrote {len(frames):,} frames to {output}.", err=True)


def _without_silent_columns(frames: Frames) -> Frames:
    """A grid's window has a column for every bus of the model."""
    heard = np.asarray(~np.isnan(frames.values).all(axis=(0, 2)))
    return replace(frames, columns=tuple(compress(frames.columns, heard)), values=frames.values[:, heard])


def from_broker(broker: Broker, output: Path, model: str | None, seconds: float | None) -> None:
    start_logging()
    with closing(MessageWriter(output, model)) as writer:
        asyncio.run(_listen(broker, writer, seconds))
    if not writer.recorder or not writer.recorder.frames:
        cause = next(
            iter(writer.refused), "check --name, that the feed is running, and that this user may read it"
        )
        raise InputError(f"no readings came under {broker.topics.of('')} at {broker}; {cause}")
    for cause, count in (writer.refused + writer.recorder.problems).most_common(MAX_CAUSES):
        log.warning("left out, as a daemon would, %s times: %s", f"{count:,}", cause)
    click.echo(f"Wrote {writer.recorder.frames:,} frames to {output}.", err=True)


async def _listen(broker: Broker, writer: MessageWriter, seconds: float | None) -> None:
    topics, receipts = broker.topics, no_receipts()

    def receive(received: MQTTMessage) -> None:
        if not received.retain and (place := topics.split(received.topic)):
            message = Message.of(received, *place)
            if not is_repeat(receipts, message):
                writer.messages.append(message)

    async def follow(client: Client) -> None:
        await client.listen(map(topics.of, _KINDS))
        await client.listen(topics.dotted(_KINDS), required=False)
        log.info("recording under %s at %s", topics.of(""), broker)
        try:
            while True:
                await asyncio.sleep(_WRITE_S)
                writer.write()
        finally:
            if client.is_connected:  # the answer comes after every message that the broker has already sent
                await client.unsubscribe([*map(topics.of, _KINDS), *topics.dotted(_KINDS)], timeout=1.0)

    identifier = f"topowatch-record-{secrets.token_hex(6)}"
    connection = Connection(broker, receive, identifier=identifier, kept_s=_KEPT_S)
    await connection.once(lambda client: client.listen(map(topics.of, _KINDS)))  # a mistake shows at once
    await until_stopped(connection.keep(follow), seconds)
