"""The feed's own time: its periods, and whether a jump is one device's fault or a new series."""

import math
from collections import deque
from collections.abc import Set

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import MAX_NODES, Device
from topowatch.tracking.channels import Channels
from topowatch.tracking.columns import Sample

JUMP_FRAMES = 50  # a step of more periods than this is a jump
LATENESS_S = 35.0  # how late a grid's readings may be and still join their frames
_LEAST_REACH_S = 45.0  # on a grid: a device this far ahead of the rest may just be the punctual one
_PATIENCE_S, _PATIENCE_FRAMES = 3.0, 12  # for a channel that has never been late: on a grid, and elsewhere
_STEPS_TO_LEARN, _STEPS_KEPT = 12, 31
_FASTEST_S = 0.008  # under the period of a PMU at 120 frames a second
_REWIND_FRAMES = 5  # fewer old frames in a row are stragglers, not a restarted feed
_MAX_HELD = 500_000  # readings, of which a sample's own bulk counts as a few


class ClockState(Struct):
    newest: float
    series_start: float
    leap: float
    steps: list[float]
    scan_steps: list[float] = []
    resumed: float = -math.inf
    joined: float = -math.inf
    claims: list[tuple[Device, float, int]] = []
    held: list[Sample] = []
    unopposed: list[float] = []


class FeedClock:
    def __init__(self, by_device: bool, in_step: bool) -> None:
        """With `in_step`, a device may not get a jump ahead of most others by small steps either."""
        self.period: float | None = None  # of the frames
        self.scan_period: float | None = None
        self.tolerance = 0.0  # how far apart two devices' times may be within one frame
        self.reach = math.inf  # a longer step is a jump
        self.newest = -math.inf
        self.series_start = math.inf
        self.resumed = -math.inf  # the end of the last step in which the whole feed was silent
        self.joined = -math.inf  # the newest time when a PMU last came in with older readings as its first
        self.claims: dict[Device, tuple[float, int]] = {}  # the time that it jumped to, and readings since
        self._by_device, self._in_step = by_device, in_step
        self._ceiling = -math.inf  # the latest time allowed, when it was last worked out
        self._steps: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._scan_steps: deque[float] = deque(maxlen=_STEPS_KEPT)
        self._leap = math.nan  # the last jump
        self._held: deque[Sample] = deque()
        self._held_bulk = 0
        self._unopposed: list[float] = []  # times held since anything was accepted

    @property
    def patience(self) -> float:
        return _PATIENCE_S if self._by_device else _PATIENCE_FRAMES * (self.period or math.inf)

    def is_ahead(self, t: float, channels: Channels, silence: float) -> bool:
        """`silence` is how long the feed is known to have been quiet, by the caller's clock."""
        if t - silence > self.newest + self.reach:
            return True
        if not self._in_step or self.period is None or t <= max(self._ceiling, self.newest):
            return False
        times = np.sort(
            channels.per_device(
                np.where(channels.awaited(self.newest + silence, self.patience), channels.latest, -np.inf)
            )
        )
        times = times[times > -math.inf]
        self._ceiling = (float(times[len(times) // 2]) if len(times) else t) + self.reach
        return t > self._ceiling

    def learn(self, step: float, framed: bool) -> None:
        """A device has reported this long after, or before, its newest earlier time."""
        steps = self._steps if framed else self._scan_steps
        if len(steps) == _STEPS_KEPT and abs(step - steps[0]) < 1e-4 * step:
            steps.rotate(-1)  # it would take the place of its like, so nothing changes
        elif 0 < abs(step) < math.inf:
            steps.append(abs(step))
            self._learn(framed)

    def accept(self, t: float, senders: Set[Device]) -> None:
        if self.claims:
            for device in self.claims.keys() & senders:
                del self.claims[device]
        self._unopposed.clear()
        if t > self.newest:
            if t - self.newest > max(1.0, 2.5 * (self.scan_period or self.period or 0.0)):
                self.resumed = t
            self.newest = t
        self.series_start = min(self.series_start, t)

    def hold(self, sample: Sample, channels: Channels) -> list[Sample]:
        """Set a jump aside. Once most devices have made it, return the new series' samples so far."""
        t, claims = sample.t, self.claims
        for device in dict.fromkeys(column.sender for column in sample.columns):
            claimed, run = claims.pop(device, (-math.inf, 0))
            claims[device] = t, run + (t > claimed) if abs(claimed - t) <= self.reach else 1
        while len(claims) > MAX_NODES:
            del claims[next(iter(claims))]
        if t not in self._unopposed and len(self._unopposed) < JUMP_FRAMES:
            self._unopposed.append(t)
        self._held.append(sample)
        self._held_bulk += sample.bulk
        while self._held_bulk > _MAX_HELD:
            self._held_bulk -= self._held.popleft().bulk
        # While anything goes on in the present series, old times are not a feed that has started again.
        if self._by_device and t <= self.newest and len(self._unopposed) < _REWIND_FRAMES:
            return []

        # Each device has one vote, however many branches it reports. A newcomer has one once it has kept on.
        index, heard = channels.devices, channels.per_device(channels.latest) >= self.newest - self.reach
        runs = {
            device: run
            for device, (claimed, run) in claims.items()
            if abs(claimed - t) <= self.reach and (run > 1 or device in index)
        }
        agreed = sum(run >= (1 if t > self.newest else _REWIND_FRAMES) for run in runs.values())
        present = np.count_nonzero(heard) + sum(one not in index or not heard[index[one]] for one in runs)
        # The few devices that outlive the rest of the feed must not be refused for ever.
        alone = min(len(self._unopposed), max(runs.values(), default=0)) >= JUMP_FRAMES
        if 2 * agreed <= present and not alone:
            return []
        first = -math.inf if 2 * agreed > present else min(self._unopposed)
        return [held for held in self._held if abs(held.t - t) <= 2 * self.reach and held.t >= first]

    def begin_series(self, t: float) -> None:
        leap, brief = t - self.newest, self.newest - self.series_start <= self.tolerance
        if brief and self._leap / 2 <= leap <= 2 * self._leap:  # not jumps, but a feed that has slowed down
            framed = self.period is not None
            (self._steps if framed else self._scan_steps).extend([leap] * _STEPS_KEPT)
            self._learn(framed)
        self._leap = leap
        self.rewind(t)

    def rewind(self, t: float) -> None:
        """Forget every time seen, but not the periods."""
        self.newest = self.series_start = self.resumed = t
        self._ceiling = self.joined = -math.inf
        self.claims.clear()
        self._held.clear()
        self._held_bulk = 0

    def shift(self, seconds: float) -> None:
        self.newest, self.series_start = self.newest + seconds, self.series_start + seconds

    def checkpoint(self) -> ClockState:
        return ClockState(
            self.newest,
            self.series_start,
            self._leap,
            list(self._steps),
            list(self._scan_steps),
            self.resumed,
            self.joined,
            [(device, *claim) for device, claim in self.claims.items()],
            list(self._held),
            self._unopposed,
        )

    def restore(self, saved: ClockState, *, same_ids: bool) -> None:
        """Samples that were set aside are let go unless the ids in them still mean the same."""
        self.newest, self.series_start = saved.newest, saved.series_start
        self._leap, self.resumed, self._unopposed = saved.leap, saved.resumed, saved.unopposed
        self.joined = saved.joined
        self._steps.extend(saved.steps)
        self._scan_steps.extend(saved.scan_steps)
        self._learn(framed=False)
        self._learn(framed=True)
        self.claims = {device: (claimed, run) for device, claimed, run in saved.claims}
        self._held.extend(saved.held if same_ids else ())
        self._held_bulk = sum(held.bulk for held in self._held)

    def _learn(self, framed: bool) -> None:
        if len(steps := sorted(self._steps if framed else self._scan_steps)) < _STEPS_TO_LEARN:
            return
        median = steps[(len(steps) - 1) // 2]
        if framed:
            # Readings out of order make steps of several periods, and too wide a tolerance merges frames.
            self.period, self.tolerance = median, steps[0] / 4
            if self._by_device and steps[-len(steps) // 4] > 1.5 * steps[0]:
                self.tolerance = min(self.tolerance, _FASTEST_S)
        else:
            self.scan_period = median
        self.reach = reach_of(self.period or median, self._by_device)


def reach_of(period: float, by_device: bool) -> float:
    return max(JUMP_FRAMES * period, _LEAST_REACH_S * by_device)


def off_clock(t: Floats, device: Ints, reach: float) -> Bools:
    """Of readings in any order: those of a few devices whose times lie far outside the others' span."""

    def stretches(longest_step: float) -> Ints:
        return times[1:][np.diff(times) > longest_step].searchsorted(t, "right")

    times, width = np.unique(t), int(device.max()) + 1
    stretch = stretches(reach)
    voters = np.bincount(np.unique(stretch * width + device) // width)
    trusted = t[((2 * voters > len(np.unique(device))) | (voters == voters.max()))[stretch]]
    inside = times[(times >= trusted.min()) & (times <= trusted.max())]
    # Slow devices may take turns, so a step that is usual within the span is no jump outside it.
    stretch = stretches(max(reach, 3 * np.diff(inside).max(initial=0)))
    main = stretch == stretch[np.argmax(t == inside[0])]
    off = np.zeros(len(t), bool)
    for number in np.unique(stretch[~main]).tolist():
        rows = stretch == number
        beside = t[main & np.isin(device, device[rows])]
        # Devices that were there throughout, and then went on alone, have outlived the others.
        off[rows] = not len(beside) or np.ptp(beside) + np.ptp(t[rows]) <= 1.1 * np.ptp(t[main])
    return off
