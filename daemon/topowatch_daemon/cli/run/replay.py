"""`topowatch replay`."""

import asyncio
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.recordings.reader import open_recordings
from topowatch.options import Options, id_list
from topowatch.parsing import parse_options
from topowatch.recorded import Recorded
from topowatch.tracking.clock import JUMP_FRAMES
from topowatch_daemon.cli.progress import meter
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.control import refuse_live_feed
from topowatch_daemon.recording.block_cache import BlockCache
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed

_LINGER_S = 2.0
_AHEAD_VALUES = 400_000  # about 8 MiB of messages, far less than a daemon lets wait
_AHEAD_FRAMES_ASKED = 100  # a reply waits behind the frames before it, while the window moves on
_PATIENCE_S = 15.0
_LONGEST_WAIT_S = 10.0  # RTUs that scan together leave many close times, and then a pause


class _Playable(NamedTuple):
    fields: dict[str, Any]
    keywords: dict[str, Any]


def run(
    files: Sequence[Path],
    broker: Broker,
    speed: float,
    heartbeat: int,
    metered: str | None,
    columns: str | None,
    **given: Any,
) -> None:
    options = parse_options(**given)
    with meter(files) as progress:
        frames = open_recordings(files, options, columns=columns, progress=progress)[""]
    playable = _playable(frames, options, metered)
    asyncio.run(refuse_live_feed(broker))
    client = Client(
        broker.host,
        broker.port,
        broker.topics.name,
        topics=["interrogate/+", "status", "topology"],
        username=broker.username,
        password=broker.password,
        tls=broker.tls,
    )
    feed = Feed(client, playable, speed=speed or math.inf, heartbeat=heartbeat)
    ahead = max(_AHEAD_VALUES // (len(playable.fields) * len(frames.columns)), 10)
    flow = _FlowControl(client, ahead if heartbeat == 1 and not metered else min(ahead, _AHEAD_FRAMES_ASKED))
    click.echo(f"Publishing {len(frames):,} frames under {broker.topics.of('')} at {broker}.", err=True)
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))
    try:
        with client:
            with bar:
                task = bar.add_task("frames", total=len(frames))

                def on_frame() -> None:
                    bar.advance(task)
                    flow.hold(feed.sent)

                for stop in _ends_of_runs(frames.t):
                    feed.play(stop, on_frame)
            feed.linger(_LINGER_S)
    except PermissionError as refusal:
        raise InputError(f"{refusal}; check that this user may write under {broker.topics.of('')}") from None
    except OSError as error:
        raise InputError(f"lost the broker at {broker} after {feed.sent} frames: {error}; {ADVICE}") from None
    click.echo(f"Answered {len(feed.asked)} requests to {len(set(feed.asked))} nodes.", err=True)


def _playable(frames: Recorded, options: Options, metered: str | None) -> _Playable:
    model = options.model
    nodes, branches, devices = zip(*frames.columns, strict=True)
    keywords = {"model": model.name, "t": frames.t, "nodes": nodes, "branches": branches, "devices": devices}
    if metered is not None:
        if not model.electrical:
            raise InputError(f"--metered does not fit the model {model.name!r}; use --heartbeat")
        keywords["metered"] = buses = id_list("metered", metered)
        if unknown := [bus for bus in buses or [""] if bus not in nodes]:
            raise InputError(f"--metered names {unknown[0]!r}, which the recording lacks; correct it")
    return _Playable(BlockCache(frames, options).fields, keywords)


def _ends_of_runs(t: Floats) -> list[int]:
    """Where the recording has a gap, which nobody wants to sit through."""
    steps = np.diff(t)
    period = np.median(steps[steps > 0]) if (steps > 0).any() else math.inf
    return [*(np.flatnonzero(steps > max(JUMP_FRAMES * period, _LONGEST_WAIT_S)) + 1).tolist(), len(t)]


class _FlowControl:
    """Keeps a replay from running so far ahead of a daemon that the daemon must drop frames."""

    def __init__(self, client: Client, ahead: int) -> None:
        self._client, self._ahead = client, ahead
        self._before: int | None = None  # the daemon's count of frames, less those of ours that it counted
        self._stuck_at: int | None = None

    def hold(self, sent: int) -> None:
        while self._online and (counted := self._counted()) != self._stuck_at:
            if self._before is None or self._stuck_at is not None:
                self._before, self._stuck_at = counted - sent, None
            if sent - (counted - self._before) <= self._ahead:
                return
            try:
                self._client.wait("the daemon", lambda: self._counted() != counted, _PATIENCE_S)
            except TimeoutError:
                self._stuck_at = counted  # it is rejecting our frames, or has gone

    @property
    def _online(self) -> bool:
        return self._client.latest["status"].get("state") == "online"

    def _counted(self) -> int:
        frames = self._client.latest["topology"].get("frames")
        return frames if isinstance(frames, int) else 0
