"""`topowatch record`."""

import asyncio
import logging
import secrets
from contextlib import closing
from pathlib import Path
from typing import Any

import aiomqtt
import click
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from topowatch.errors import InputError
from topowatch.formats.recordings.writer import RecordingWriter
from topowatch_daemon.journal import read_recorded
from topowatch_daemon.logs import start_logging
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.topics import READINGS
from topowatch_daemon.recording.capture import until_stopped
from topowatch_daemon.recording.message_writer import MAX_CAUSES, Tape

_KINDS = (*READINGS, "reply/+")
_WRITE_S = 0.2
_RETRY_S = 1.0
_KEPT_S = 600  # how long the broker keeps our messages while we are away

log = logging.getLogger(__name__)


def from_journal(state_dir: Path, output: Path) -> None:
    options, frames = read_recorded(state_dir)
    if not frames.values.size:
        raise InputError(f"the journal in {state_dir} holds no readings; try again once its feed has begun")
    with RecordingWriter(output, options.model.fields, options.actions) as writer:
        writer.write(frames)
    click.echo(f"Wrote {len(frames):,} frames to {output}.", err=True)


def from_broker(broker: Broker, output: Path, model: str | None, seconds: float | None) -> None:
    start_logging()
    with closing(Tape(output, model)) as tape:
        asyncio.run(_listen(broker, tape, seconds))
    if not tape.recorder or not tape.recorder.frames:
        cause = next(iter(tape.refused), "check --name, and that the feed is running")
        raise InputError(f"no readings came under {broker.topics.of('')} at {broker}; {cause}")
    for cause, count in (tape.refused + tape.recorder.problems).most_common(MAX_CAUSES):
        log.warning("left out, as a daemon would, %s times: %s", f"{count:,}", cause)
    click.echo(f"Wrote {tape.recorder.frames:,} frames to {output}.", err=True)


async def _listen(broker: Broker, tape: Tape, seconds: float | None) -> None:
    subscribed = False

    class Handover(asyncio.Queue[aiomqtt.Message]):
        """aiomqtt's own queue loses what it holds when the connection drops."""

        def put_nowait(self, item: aiomqtt.Message) -> None:
            if not item.retain:
                tape.messages.append(Message(*broker.topics.split(item.topic.value), item.payload, 0.0))

    async def follow(session: dict[str, Any]) -> None:
        nonlocal subscribed
        async with broker.connect(_KINDS, queue_type=Handover, **session) as client:
            log.info("recording under %s at %s", broker.topics.of(""), broker)
            subscribed, lost = True, asyncio.ensure_future(anext(client.messages))
            try:
                while not (await asyncio.wait([lost], timeout=_WRITE_S))[0]:
                    tape.write()
                await lost
            finally:
                if lost.cancel():  # the answer comes after every message that the broker has already sent
                    await client.unsubscribe(list(map(broker.topics.of, _KINDS)), timeout=_RETRY_S)

    async def keep_following() -> None:
        session, last_cause = _lasting_session(), None
        while True:
            try:
                await follow(session)
            except aiomqtt.MqttError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    return
                if not subscribed and not session:
                    raise InputError(f"cannot use the broker at {broker}: {error}; {ADVICE}") from None
                if not subscribed:
                    session = {}  # it may not speak MQTT 5
                    continue
                if str(error) != last_cause:
                    log.warning("lost the broker at %s: %s; reconnecting", broker, error)
                last_cause = str(error)
                await asyncio.sleep(_RETRY_S)

    await until_stopped(keep_following(), seconds)


def _lasting_session() -> dict[str, Any]:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.ReceiveMaximum, properties.SessionExpiryInterval = 65_535, _KEPT_S
    return {
        "identifier": f"topowatch-record-{secrets.token_hex(6)}",
        "protocol": aiomqtt.ProtocolVersion.V5,
        "clean_start": False,
        "properties": properties,
    }
