"""The readings around events, copied out of the tracker before they leave it.

Readings are blocks of frames: one for all that streams in step, and one for each device that scans.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Protocol

import msgspec
import numpy as np

from topowatch import Tracker
from topowatch.arrays import Bools
from topowatch.events import Event
from topowatch.frames import Column, Frames
from topowatch.tracking.packing import pack, unpack

# On each side of an event: this long, or for a dense feed this many values, but at least this many frames.
REACH_S, REACH_VALUES, REACH_FRAMES = 30.0, 500_000, 30
_SAFE_FRAMES = 32  # no block lets go of a frame while it is this short
_TOPOLOGY_EVENTS = ("change", "cleared", "disputed")

_Moment = tuple[float, float]  # a series, and a time in it
_NEVER, _FOREVER = (-math.inf, 0.0), (math.inf, 0.0)


class Store(Protocol):
    def add_excerpt(self, position: int, blocks: list[Frames], important: bool) -> None: ...

    def excerpts(self, start: float = -math.inf, until: float = math.inf) -> list[Frames]: ...


class Wanted(msgspec.Struct):
    """The frames past `kept`, up to `until`, are yet to be copied."""

    kept: _Moment = _NEVER
    until: _Moment = _NEVER
    important: bool = False  # they surround a change of topology, and are the last to be let go


class Excerpts:
    def __init__(self, store: Store, wanted: Wanted | None = None) -> None:
        """With nothing `wanted` given, it copies everything."""
        self.store, self.wanted = store, wanted or Wanted(until=_FOREVER)
        self._looked_at = self._step_s = 0.0

    def note(self, tracker: Tracker, events: Sequence[Event]) -> None:
        """Want the readings around these events too."""
        wanted, events = self.wanted, [event for event in events if event["type"] != "acknowledged"]
        if not events or wanted.until == _FOREVER or not (blocks := tracker.readings()):
            return
        (series, now), reach_s = max(_moment(block, -1) for block in blocks), _reach_s(blocks)
        if wanted.kept >= wanted.until:
            began = min(now, *(event.get("since") or now for event in events))
            start = series, began - reach_s
            for gap in (event for event in events if event["type"] == "gap" and event["from"] is not None):
                start = min(start, (blocks[0].series.item(0), gap["from"] - reach_s))
            wanted.kept, wanted.important = max(wanted.kept, start), False
        wanted.until, self._step_s = (series, now + reach_s), 0.0
        wanted.important |= any(event["type"] in _TOPOLOGY_EVENTS for event in events)

    def follow(self, tracker: Tracker, position: int, t: float) -> None:
        """After the input with this number, whose readings had this time."""
        wanted = self.wanted
        if wanted.kept >= wanted.until or abs(t - self._looked_at) < self._step_s:
            return
        blocks = tracker.readings()
        spans = [_frame_s(block) * max(len(block), _SAFE_FRAMES) for block in blocks if len(block) > 1]
        self._looked_at, self._step_s = t, min(spans, default=0.0) / 4
        # The newer half of a block is left for late readings and replies to join. A checkpoint holds it.
        middles = [_moment(block, len(block) // 2) for block in blocks if len(block) >= _SAFE_FRAMES]
        if (cut := min(max(middles, default=_NEVER), wanted.until)) > wanted.kept:
            if due := _chosen((block, _after(block, wanted.kept) & ~_after(block, cut)) for block in blocks):
                self.store.add_excerpt(position, due, wanted.important)
            wanted.kept = cut


class MemoryStore:
    """For a daemon with no journal."""

    def __init__(self, limit_bytes: float = 128 * 2**20) -> None:
        self._blocks: deque[Frames] = deque()
        self._room = limit_bytes

    def add_excerpt(self, position: int, blocks: list[Frames], important: bool) -> None:
        self._blocks += blocks
        self._room -= sum(block.values.nbytes for block in blocks)
        while self._room < 0:
            self._room += self._blocks.popleft().values.nbytes

    def excerpts(self, start: float = -math.inf, until: float = math.inf) -> list[Frames]:
        return list(self._blocks)


def between(blocks: Iterable[Frames], start: float = -math.inf, until: float = math.inf) -> list[Frames]:
    """Copies of the frames of these times."""
    return _chosen((block, (block.t >= start) & (block.t <= until)) for block in blocks)


def joined(older: list[Frames], newer: list[Frames]) -> list[Frames]:
    """Each reading once. Where both have a frame, the newer copy may have gained readings."""
    spans: dict[Column, tuple[_Moment, _Moment]] = {}
    for block in newer:
        first = block.columns[0]
        spans[first] = spans[first][0] if first in spans else _moment(block, 0), _moment(block, -1)

    def uncovered(block: Frames) -> Bools:
        (series, start), end = spans.get(block.columns[0], (_FOREVER, _FOREVER))
        return ~_after(block, (series, math.nextafter(start, -math.inf))) | _after(block, end)

    return _chosen((block, uncovered(block)) for block in older) + newer


def packed(blocks: list[Frames]) -> bytes:
    """Most cells of a grid's frames are empty, so only the others are stored."""
    masks = [(one, ~np.isnan(one.values)) for one in blocks]
    return pack(
        [(b.t, b.series, b.columns, mask.shape, np.packbits(mask), b.values[mask]) for b, mask in masks]
    )


def unpacked(data: bytes) -> list[Frames]:
    blocks = []
    for t, series, columns, shape, bits, given in unpack(data):
        values = np.full(shape, np.nan)
        values[np.unpackbits(bits, count=values.size).view(bool).reshape(shape)] = given
        blocks.append(Frames(t, series, tuple(Column(*column) for column in columns), values))
    return blocks


def _reach_s(blocks: list[Frames]) -> float:
    moving = [block for block in blocks if _frame_s(block)]
    newest = [(block.values[:, :, -_SAFE_FRAMES:], _frame_s(block)) for block in moving]
    per_s = sum(np.count_nonzero(values == values) / values.shape[2] / frame_s for values, frame_s in newest)
    least_s = REACH_FRAMES * min((frame_s for _, frame_s in newest), default=0.0)
    return max(min(REACH_S, REACH_VALUES / max(per_s, 1)), least_s)


def _frame_s(block: Frames) -> float:
    return float(np.median(np.abs(np.diff(block.t[-_SAFE_FRAMES:])))) if len(block) > 1 else 0.0


def _chosen(choices: Iterable[tuple[Frames, Bools]]) -> list[Frames]:
    return [block.select(frames) for block, frames in choices if frames.any()]


def _moment(block: Frames, frame: int) -> _Moment:
    return block.series.item(frame), block.t.item(frame)


def _after(block: Frames, moment: _Moment) -> Bools:
    return (block.series > moment[0]) | ((block.series == moment[0]) & (block.t > moment[1]))
