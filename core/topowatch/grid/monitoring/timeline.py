"""When the grid stepped, and so which readings belong to which steady state.

Times are the tracker's positions, which keep rising when a feed starts again from an earlier time.
"""

import math
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.measurements.channels import I_MAG, V_MAG, P
from topowatch.grid.measurements.summary import ScanSpan, is_lopsided
from topowatch.grid.priors import SENSORS
from topowatch.tracking.estimator import Readings, Scans

LEAST_FRAMES, FIRST_FRAMES = 4, 8  # before a step is examined; before the first frames are
AT_START, AFTER, BEFORE = 32, 56, 60  # frames that are compared
_FAULT_CYCLES, LONG_FAULT_S = 6.02, 0.3  # a cleared fault lasts no longer; the second if voltages sag
_SCANS = 2.2  # periods that are compared
_SOME_SCANNED, _MOST_SCANNED = 0.25, 0.65  # of a period
_LONGEST_CHAIN = 4.0  # periods
_KEPT_COUNTS = 40


class Phase(Enum):
    SETTLING = auto()  # the step may yet prove to be a fault that clears
    EXAMINING = auto()  # it is examined again as readings gather
    STEADY = auto()  # the grid is surveyed now and then


class Trigger(Enum):
    STEPPED = auto()
    LASTED = auto()
    GATHERED = auto()  # all the readings that count have come


TRANSITIONS = {
    (Phase.SETTLING, Trigger.LASTED): Phase.EXAMINING,
    (Phase.EXAMINING, Trigger.GATHERED): Phase.STEADY,
    (Phase.EXAMINING, Trigger.STEPPED): Phase.SETTLING,
    (Phase.STEADY, Trigger.STEPPED): Phase.SETTLING,
}


class Step(NamedTuple):
    """It happened after `earliest`, and no later than `latest`. The start of the feed is a step too."""

    earliest: float
    latest: float
    since: float  # the time that is published
    synchronised: bool = True  # PMUs have placed it
    hold_s: float = 0.0  # how long it must last, to be no fault

    @property
    def is_start(self) -> bool:
        return self.earliest == -math.inf

    @property
    def frames(self) -> int:
        """How many after it are used. Against the model, steady errors soon outweigh the noise."""
        return AT_START if self.is_start else AFTER

    @property
    def scanned_from(self) -> float:
        """A scan that is stamped before this may have been taken before the step."""
        return -math.inf if self.is_start and self.synchronised else self.latest + SENSORS.rtu_late_s


class Span(NamedTuple):
    """The readings of one steady state that are used."""

    frames: Readings
    scans: ScanSpan | None


def fault_s(frame_s: float) -> float:
    """PMUs on a 60 Hz grid report 30, 60 or 120 times a second. Any other grid may be at 50 Hz."""
    at_60 = any(abs(frame_s * rate - 1) < 0.02 for rate in (30, 60, 120))
    return _FAULT_CYCLES / (60 if at_60 else 50)


def newest_position(readings: Readings) -> float:
    """Of any frame or scan."""
    return max(
        readings.position.item(-1) if len(readings) else -math.inf,
        readings.scans.newest if readings.scans else -math.inf,
    )


def clock_offset(frames: Readings, scans: Scans | None) -> float:
    """t less position, at the last of these frames, or else for the scans."""
    if len(frames):
        return float(frames.t[-1] - frames.position[-1])
    return scans.t_offset if scans else 0.0


def frames_between(readings: Readings, start: float, stop: float) -> Readings:
    position = readings.position
    return readings.span(int(position.searchsorted(start)), int(position.searchsorted(stop, "right")))


def has_lasted(step: Step, frames: Readings) -> bool:
    """From the frames since it."""
    if len(frames) < (FIRST_FRAMES if step.is_start else LEAST_FRAMES):
        return False
    return bool(frames.position[-1] - step.latest > step.hold_s)


def steps_of_scans(jumps: Floats, known: list[Step], period: float, t_offset: float) -> list[Step]:
    """The fewest further steps that put one between the two scans of every jump."""
    start, stop = jumps[:, 0] - SENSORS.rtu_late_s, jumps[:, 1]
    for step in known:
        left = (stop < step.earliest) | (start >= step.latest)
        start, stop = start[left], stop[left]
    start = np.maximum(
        start, stop - period - 2 * SENSORS.rtu_late_s
    )  # a value that had not moved was not sent
    found = []
    while len(stop):
        latest = float(stop.min())
        explained = start < latest
        found.append(Step(float(start[explained].max()), latest, latest + t_offset, synchronised=False))
        start, stop = start[~explained], stop[~explained]
    return found


def merged(steps: Iterable[Step], readings: Readings, period: float) -> list[Step]:
    """Steps with no steady state between them are one."""
    found: list[Step] = []
    for step in sorted(steps):
        last = found[-1] if found else None
        if last is None or not _is_transient(last, step, readings, period):
            found.append(step)
            continue
        # PMUs give the time best, and the last of their steps is when the new state began.
        timed = step if step.synchronised and (step.latest > last.latest or not last.synchronised) else last
        latest = max(last.latest, step.latest)
        found[-1] = Step(
            last.earliest, latest, timed.since, last.synchronised and step.synchronised, timed.hold_s
        )
    return found


def span_after(step: Step, until: float, readings: Readings, period: float) -> Span:
    """Scans count once most RTUs have had their turn, or no more will come."""
    frames, scans = frames_between(readings, step.latest, until).span(0, step.frames), readings.scans
    start = max(step.scanned_from, step.latest)
    if scans is None or not (
        readings.final or until < math.inf or scans.newest >= start + _MOST_SCANNED * period
    ):
        return Span(frames, None)
    span = ScanSpan(step.scanned_from, min(until, start + _SCANS * period), step.scanned_from)
    return Span(_amid(span, step, readings, step.frames, frames), span)


def span_until(stop: float, step: Step, readings: Readings, period: float) -> Span:
    """The newest readings of the steady state that began at `step`."""
    frames = frames_between(readings, step.latest, stop).span(-BEFORE, None)
    span = ScanSpan(max(step.scanned_from, stop - _SCANS * period), stop, step.scanned_from)
    return Span(_amid(span, step, readings, BEFORE, frames), span)


def _amid(span: ScanSpan, step: Step, readings: Readings, count: int, otherwise: Readings) -> Readings:
    """The frames in the middle of the scans, so that a ramp has moved both alike."""
    frames = frames_between(readings, max(span.start, step.latest), span.stop)
    if readings.scans is None or readings.scans.newest < span.start or len(frames) < len(otherwise):
        return otherwise
    first = max(len(frames) - count, 0) // 2
    return frames.span(first, first + count)


def _is_transient(first: Step, second: Step, readings: Readings, period: float) -> bool:
    if second.earliest < first.latest:
        return True
    if first.synchronised and second.synchronised and len(readings) and first.latest >= readings.position[0]:
        return not has_lasted(first, frames_between(readings, first.latest, second.earliest))
    scanned = second.earliest >= max(first.scanned_from, first.latest) + period * (
        _SOME_SCANNED if first.is_start else _MOST_SCANNED
    )
    endless = not first.is_start and second.latest - first.earliest > _LONGEST_CHAIN * period
    return not (scanned or endless or (second.synchronised and first.synchronised))


class ReadingCounts:
    """How many PMU readings and channels, and RTU readings and channels, a span holds."""

    def __init__(self) -> None:
        self._of_scans: dict[ScanSpan, tuple[int, int]] = {}

    def forget_revised(self, scans: Scans | None) -> None:
        kept = list(self._of_scans.items())[-_KEPT_COUNTS:]
        self._of_scans = {span: counts for span, counts in kept if scans and span.stop < scans.revised}

    def of(self, span: Span, scans: Scans | None) -> np.ndarray:
        counts = np.zeros(4, int)
        if len(span.frames):
            read = ~np.isnan(span.frames.values[[V_MAG, I_MAG, P]]) & ~is_lopsided(span.frames)[:, None]
            counts[:2] = np.count_nonzero(read), np.count_nonzero(read.any(axis=2))
        if span.scans and scans:
            if span.scans not in self._of_scans:
                held = (scans.position > max(span.scans.start, -1e300)) & (scans.position <= span.scans.stop)
                self._of_scans[span.scans] = (
                    int(np.count_nonzero(held)),
                    int(np.count_nonzero(held.any(axis=1))),
                )
            counts[2:] = self._of_scans[span.scans]
        return counts
