"""`topowatch bridge c37118`."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, closing
from pathlib import Path

import click
import msgspec
import numpy as np

from topowatch.errors import InputError
from topowatch.frames import as_frames
from topowatch_daemon.bridges.c37118.configuration import Configuration
from topowatch_daemon.bridges.c37118.device_map import DeviceMap
from topowatch_daemon.bridges.c37118.metrics import Counts
from topowatch_daemon.bridges.c37118.sources import Capture, Device
from topowatch_daemon.bridges.c37118.starter import starter_map
from topowatch_daemon.bridges.c37118.stream import BAD_TIME, LEAP_SECOND, NO_CONFIGURATION, Block, Stream
from topowatch_daemon.bridges.c37118.wide_csv import WideCsv
from topowatch_daemon.logs import start_logging
from topowatch_daemon.mqtt.broker import ADVICE, Broker
from topowatch_daemon.mqtt.control import check_broker
from topowatch_daemon.mqtt.publisher import Publisher
from topowatch_daemon.recording.capture import check_output, until_stopped

_MAP_WAIT_S = 10.0
_LONGEST_PAUSE_S = 1.0  # in playing a file, unless its frames are further apart
_REPORT_S = 60.0
_DRAIN_S = 5.0
_STREAM_LOSSES = {"no_configuration": NO_CONFIGURATION, "bad_time": BAD_TIME, "leap_second": LEAP_SECOND}
_AHEAD = 200  # frames of a file that may wait for the broker

log = logging.getLogger(__name__)


class Bridge:
    def __init__(self, source: Capture | Device, id_code: int | None, seconds: float | None) -> None:
        self._source, self._stream, self._seconds = source, Stream(id_code), seconds
        self._configuration: Configuration | None = None
        self._map: DeviceMap | None = None
        self._frames = 0  # that have reached the sink
        self._received, self._last_frame = 0, 0.0
        self._flagged: Counter[str] = Counter()  # by station
        self._left_out: Counter[str] = Counter()  # of a file, by cause
        self._publisher: Publisher | None = None
        self._told: dict[str, tuple[int, float]] = {}
        start_logging()

    def counts(self) -> Counts:
        problems, publisher = self._stream.problems, self._publisher
        lost = {reason: problems[sentence] for reason, sentence in _STREAM_LOSSES.items()}
        published, queued, connected = 0, 0, False
        if publisher is not None:
            lost |= {"overflow": publisher.dropped, "refused": sum(list(publisher.refused.values()))}
            published, queued, connected = publisher.published, len(publisher), publisher.connected
        flagged, skipped = dict(self._flagged), self._stream.skipped_bytes
        return Counts(self._received, published, lost, flagged, skipped, queued, self._last_frame, connected)

    def print_map(self) -> None:
        async def first() -> None:
            async with aclosing(self._blocks()) as blocks:
                await anext(blocks, None)

        waits = self._seconds or (70.0 if getattr(self._source, "listen", False) else _MAP_WAIT_S)
        asyncio.run(until_stopped(first(), waits))
        if (configuration := self._configuration or self._stream.configuration) is None:
            raise self._nothing()
        click.echo(starter_map(configuration), nl=False)

    def to_file(self, output: Path, overwrite: bool, channels: Path | None) -> None:
        check_output(output, overwrite, [getattr(self._source, "path", None), channels])
        if channels:
            from topowatch_daemon.recording.frame_writer import Recorder

            self._map = DeviceMap(channels, str(self._source))
            sink: Recorder | WideCsv = Recorder(output, self._map.fields)
        elif output.suffix.lower() != ".csv":
            raise InputError(f"with no --channels the output is a plain CSV; name {output} so, or give a map")
        else:
            sink = WideCsv(output)

        async def write(block: Block) -> None:
            if isinstance(sink, WideCsv):
                sink.write(block)
                self._frames += len(block.t)
            elif self._map:
                sink.take(as_frames(sink.options, block.t, *self._map.apply(block)))
                sink.flush()

        try:
            with closing(sink):
                asyncio.run(self._carry(write))
        except OSError as error:
            raise InputError(f"cannot write {output}: {error.strerror}; choose another place") from None
        if not isinstance(sink, WideCsv):
            self._frames, self._left_out = sink.frames, sink.problems
        self._finish(f"written to {output}")

    def to_broker(self, broker: Broker, channels: Path, speed: float) -> None:
        self._map = DeviceMap(channels, str(self._source))
        asyncio.run(self._publish(broker, self._map, speed))
        self._finish(f"published at {broker}")

    async def _publish(self, broker: Broker, channels: DeviceMap, speed: float) -> None:
        publisher = self._publisher = Publisher(broker)
        from_file = isinstance(self._source, Capture)
        due, newest = 0.0, -np.inf
        if from_file:  # a device's bridge is a service, and waits for its broker
            await check_broker(broker)

        async def publish(block: Block) -> None:
            nonlocal due, newest
            fields, nodes, branches, devices = channels.apply(block)
            ids: dict[str, Sequence[str | None]] = {"nodes": nodes, "branches": branches, "devices": devices}
            header = {key: names for key, names in ids.items() if any(names)}
            for frame, t in enumerate(block.t.tolist()):
                if from_file:
                    pause = np.clip(t - newest, 0, max(_LONGEST_PAUSE_S, block.configuration.period_s))
                    due = due + pause / speed if due and speed else time.monotonic()
                    newest = t
                    await asyncio.sleep(due - time.monotonic())
                    while len(publisher) > _AHEAD:
                        await asyncio.sleep(0.005)
                rows = {name: cells[frame].tolist() for name, cells in fields.items()}
                if not all(np.isnan(cells[frame]).all() for cells in fields.values()):
                    publisher.add(msgspec.json.encode({"t": t, **header, **rows}))

        sending = asyncio.create_task(publisher.run())
        try:
            await self._carry(publish)
            left, deadline = len(publisher), time.monotonic() + _DRAIN_S
            while publisher and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
                if len(publisher) < left:
                    left, deadline = len(publisher), time.monotonic() + _DRAIN_S
        finally:
            sending.cancel()
            await asyncio.wait([sending])
        self._frames = publisher.published
        if refused := publisher.refused:
            raise InputError(
                f"the broker at {broker} took {self._frames:,} frames and refused {refused.total():,} "
                f"({', '.join(refused)}); check that this user may write to {broker.topics.of('frames')}"
            )
        if publisher:
            raise InputError(f"{len(publisher):,} frames never reached the broker at {broker}; {ADVICE}")

    async def _carry(self, sink: Callable[[Block], Awaitable[None]]) -> None:
        async def carry() -> None:
            async with aclosing(self._blocks()) as blocks:
                async for block in blocks:
                    await sink(block)
                    if isinstance(self._source, Device):
                        self._report(every_s=_REPORT_S)

        if not await until_stopped(carry(), self._seconds) and isinstance(self._source, Device):
            for block in self._stream.feed(b"", last=True):  # those that waited for a configuration
                await sink(self._noted(block))

    async def _blocks(self) -> AsyncGenerator[Block]:
        async with aclosing(self._source.blocks(self._stream)) as blocks:
            async for block in blocks:
                yield self._noted(block)

    def _noted(self, block: Block) -> Block:
        configuration = block.configuration
        if self._configuration is None or self._configuration.body != configuration.body:
            if self._map:
                self._map.check(configuration, first=self._configuration is None)
            if isinstance(self._source, Device):
                counts = self._stream.id_code, len(configuration.statuses), len(configuration.phasors)
                log.info("%s is stream %d (stations: %d, phasors: %d)", self._source, *counts)
        self._configuration = configuration
        flagged = np.count_nonzero(block.values[:, list(configuration.statuses.values())], axis=0)
        self._flagged.update(dict(zip(configuration.statuses, flagged.tolist(), strict=True)))
        self._received, self._last_frame = self._received + len(block.t), time.time()
        return block

    def _problems(self) -> Counter[str]:
        """How many frames or bytes each sentence is true of."""
        cause = "their status word or time quality says invalid, test mode or unsynchronised"
        found = {
            f"frames of {name!r} are left empty, since {cause}": n for name, n in self._flagged.items() if n
        }
        found |= {f"frames were left out: {why}": count for why, count in self._left_out.items()}
        if (publisher := self._publisher) is not None:
            found["frames were dropped while the broker was away"] = publisher.dropped
            found |= {f"frames were refused by the broker ({why})": n for why, n in publisher.refused.items()}
        return self._stream.problems + Counter(found)

    def _report(self, every_s: float = 0.0) -> None:
        damaged = {"bytes were skipped, since they fail the checksum": self._stream.skipped_bytes}
        for problem, count in (self._problems() + Counter(damaged)).items():
            told, when = self._told.get(problem, (0, -np.inf))
            if count > told and time.monotonic() - when >= every_s:
                log.warning("%s: %s %s", self._source, f"{count:,}", problem)
                self._told[problem] = count, time.monotonic()

    def _finish(self, fate: str) -> None:
        if not self._frames:
            raise self._nothing()
        if isinstance(self._source, Capture) and self._stream.splitter.cut_short:
            raise InputError(
                f"{self._source} is cut short; its {self._frames:,} whole frames were {fate}. "
                "Copy the file again if there should be more"
            )
        self._report()
        click.echo(f"{self._frames:,} frames were {fate}.", err=True)

    def _nothing(self) -> InputError:
        stream = self._stream
        if stream.other_ids and self._configuration is None:
            cause = f"it is stream {min(stream.other_ids)}; give --id-code {min(stream.other_ids)}"
        elif problems := self._problems():
            cause = "; ".join(f"{count:,} {problem}" for problem, count in problems.items())
        elif self._configuration:
            cause = "every channel in the map is empty; look at them with --output and no map"
        elif isinstance(self._source, Device):
            cause = f"{self._source.failure or 'no answer'}; check its address and --id-code"
        else:
            cause = "it holds no IEEE C37.118 data; give the bytes that a device sent"
        return InputError(f"no usable frames came from {self._source}: {cause}")
