"""Where each reading goes: to a frame, to the scans, or nowhere, and why.

Live feeds, recordings of a grid and `topowatch record` are all aligned here.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.frames import MAX_COLUMNS, MAX_NODES, Column, misplaced
from topowatch.options import Options
from topowatch.tracking.channels import DELAY_MARGIN, PMU, Channels, ChannelsState
from topowatch.tracking.clock import JUMP_FRAMES, LATENESS_S, ClockState, FeedClock, off_clock
from topowatch.tracking.columns import PerLayout, Sample, Subsets, indices
from topowatch.tracking.holes import find_holes
from topowatch.tracking.probation import Held, Probation
from topowatch.tracking.routing import Router
from topowatch.tracking.scans import ScanBuffer, ScansState
from topowatch.tracking.stepping import LEAP_S, Stepping
from topowatch.tracking.window import Window, WindowState

REJECTIONS = ("late", "clock", "duplicate", "unsolicited", "unknown_bus")
_MAX_EARLY_FRAMES, _MAX_EARLY_BULK = 1000, 2_000_000  # a feed with no period by then has no states
_TRUSTED_DEVICES = 4  # at one bus; any more are on probation
_NAMED_STRANGERS = 100
_VOTES = 6  # the most for one message
_ALL = np.ones(MAX_COLUMNS, bool)

Rename = Callable[[Column], Column | None]


class Listener(NamedTuple):
    stored: Callable[[Sample, float | None], None]  # at its frame's time and position; a scan has no position
    gap: Callable[[float, float, bool], None]  # from, to, and whether a new series begins
    reset: Callable[[], None]  # the stores have been emptied, to take the first samples again


class IntakeState(Struct):
    window: WindowState
    clock: ClockState
    frames: int
    accepted: int
    rejected: dict[str, int]
    early: list[Sample] | None
    channels: ChannelsState | None = None
    scans: ScansState | None = None
    scanned: int = 0
    opening: bool = False
    together: tuple[float, float, int] = (-math.inf, -math.inf, -1)
    checked: float = -math.inf
    probation: list[tuple[Column, Held]] = []
    strangers: list[tuple[Column, float]] = []


class Intake:
    """With `by_device`, times are seconds, readings may be long delayed, and only angles make frames."""

    def __init__(
        self,
        options: Options,
        listener: Listener,
        *,
        stepwise: bool = False,
        by_device: bool = False,
        most_nodes: int = MAX_NODES,
    ) -> None:
        self.frames = 0  # distinct times
        self.accepted = 0  # grows with every input that is taken
        self.scanned = 0  # grows with every column's scan
        self.rejected: Counter[str] = Counter()
        self.last_rejection = ""
        self.strangers: dict[Column, float] = {}  # that the grid model has no place for, and when last seen
        self.recorded = False  # whether the readings come from a recording, in order and on one clock
        self.on_probation = True
        self.by_device = by_device
        self.clock = FeedClock(by_device, stepwise and options.model.electrical)
        self._options, self._listener = options, listener
        self._stepwise, self._most_nodes = stepwise, most_nodes
        self.angles = [at for at, name in enumerate(options.model.fields) if "_ang_" in name]
        self._early: list[Sample] | None = []  # kept until a period is known
        self._early_bulk = 0
        self._opening = True  # until anything has reported twice, every column counts at once
        self._subsets, self._misplaced = Subsets(), PerLayout[dict[int, str]]()
        self._empty()

    def _empty(self) -> None:
        self.window = Window(self._options, self._stepwise, LATENESS_S * self.by_device)
        self.scans, self.channels = (
            ScanBuffer(self._options.model),
            Channels(self.by_device, self._most_nodes),
        )
        self._stepping, self._probation = Stepping(self.channels), Probation()
        self._router = Router(self.channels, self.angles)
        self._together = -math.inf  # the position of the last frame that two devices filled in turn
        self._previous = -math.inf, -1  # the last sample's frame, and its device
        self._checked = -math.inf  # the time up to which holes have been reported

    @property
    def tolerance(self) -> float:
        """For the times in a reply."""
        return self.clock.tolerance or 1e-4

    @property
    def aligned(self) -> bool:
        """Whether the frames will stay as they are."""
        return self._early is None

    @property
    def newest(self) -> float | None:
        window, scans = self.window, self.scans.times
        if not scans:
            return window.newest
        return max(scans[-1], window.t.item(-1)) if window.first_open < len(window) else scans[-1]

    @property
    def scan_round(self) -> float:
        """About how many scans there are in one period, less those of the device that begins it."""
        return max(len(self.scans.columns) * (1 - 1.5 / max(len(self.scans.nodes), 1)), 1)

    @property
    def delay(self) -> float:
        """How long late readings may yet take, going by the latest so far."""
        return DELAY_MARGIN * float(self.channels.delay.max(initial=0))

    def admit(self, sample: Sample, silence: float = 0.0) -> None:
        """`silence` is how long no reading has been taken, by the caller's clock."""
        if self._options.grid and not (sample := self._without_strangers(sample)).columns:
            return
        first = sample.values.item(0)
        if first != first and np.isnan(sample.values).all():
            self._note_blanks(sample)
            return
        if not self.channels.has_placed(sample.columns):
            self._check_room(sample)
        for part in self._stepping.corrected(sample) if self._stepping.active else (sample,):
            self._admit(part, silence * self.by_device)

    def extend(self, t: Floats, columns: Ints, values: Floats) -> None:
        """Take whole frames of a recording: none is late, repeated or on a wrong clock."""
        self.window.extend(t, columns, values)
        self._early, self.recorded = None, True
        self.frames += len(t)
        self.accepted += 1

    def begin_series(self, t: float) -> None:
        self.report_holes(math.inf, math.inf)
        if self.newest is not None:
            self._listener.gap(self.newest, t, True)
        self.window.begin_series(t, self.newest)
        self.clock.begin_series(t)
        self.channels.rewind()
        self._stepping, self._checked = Stepping(self.channels), -math.inf
        self._early, self._opening = None, False
        self.scans.times.clear()
        self._probation.held.clear()

    def reject(self, reason: str, cause: str) -> None:
        self.rejected[reason] += 1
        self.last_rejection = cause

    def has_moved_on(self, frame: int, later: int) -> bool:
        """Whether the feed has reached the `later` frame, and not just a device that is ahead of the rest.

        A device that sends a batch, or whose clock runs ahead, is alone in its newest frames.
        """
        window, clock = self.window, self.clock
        if window.position.item(later) <= self._together or frame < window.first_open:
            return True
        if len(window) - frame >= window.most or window.t.item(-1) - window.t.item(frame) > clock.reach:
            return True
        return self.channels.have_reached(
            window.t.item(later) - clock.tolerance, clock.newest, clock.patience
        )

    def present(self, released: float) -> float:
        """A time that the feed has surely reached, whatever one device says. `released` is a position."""
        latest, newest = self.channels.per_device(self.channels.latest), self.clock.newest
        second = float(np.partition(latest, -2)[-2]) if len(latest) > 2 else newest
        return min(max(second, released + self.window.t_offset, newest - self.clock.reach), newest)

    def absent_nodes(self) -> set[str]:
        """Those that have reported before, but that no frame of a full window has even listed."""
        window, channels = self.window, self.channels
        if len(window) < window.held or not (old := channels.latest < window.t[-window.held :].min()).any():
            return set()
        listed = window.reports[:, -window.held :].any(axis=1)
        present = {window.nodes[at] for at in np.unique(window.owner[listed]).tolist()}
        return {channels.columns[at].node for at in np.flatnonzero(old).tolist()} - present

    def report_holes(self, present: float, silence: float | None = None) -> None:
        """Tell of each hole that late readings are unlikely to fill. `silence` is given in a pause."""
        clock, window = self.clock, self.window
        if self._checked >= clock.newest or clock.reach == math.inf:
            return
        least = 0.0 if silence is not None else JUMP_FRAMES * (clock.period or clock.scan_period or math.inf)
        wait = min(max(least, self.delay), LATENESS_S if self.by_device else math.inf)
        if (until := min(present + (silence or 0.0) - wait, clock.newest)) <= self._checked:
            return
        t, scans = window.t[window.first_open :], self.scans.times
        if len(t) and t[-1] > self._checked:
            holes = find_holes(t, self._checked, until, scans)
        else:
            holes = find_holes(
                np.array(scans), self._checked, until, [], 2.5 * (clock.scan_period or math.inf)
            )
        self.channels.relax(until - max(self._checked, clock.series_start - wait))
        self._checked = until
        for since, to in holes:
            self._listener.gap(since, to, False)
        self.scans.forget_times(min(until, clock.newest - clock.reach))
        oldest = t[0] if len(t) and not self.by_device else until - clock.reach
        self._probation.forget(oldest)
        self.strangers = {column: seen for column, seen in self.strangers.items() if seen >= oldest}

    def checkpoint(self) -> IntakeState:
        return IntakeState(
            self.window.checkpoint(),
            self.clock.checkpoint(),
            self.frames,
            self.accepted,
            dict(self.rejected),
            self._early,
            self.channels.checkpoint(),
            self.scans.checkpoint(),
            self.scanned,
            self._opening,
            (self._together, *self._previous),
            self._checked,
            list(self._probation.held.items()),
            list(self.strangers.items()),
        )

    def restore(self, saved: IntakeState, rename: Rename, *, same_ids: bool) -> None:
        """Samples that were set aside are let go unless the ids in them still mean the same."""
        self.window.restore(saved.window, list(map(rename, saved.window.columns)))
        for store, state in ((self.channels, saved.channels), (self.scans, saved.scans)):
            if state is not None:
                store.restore(state, list(map(rename, state.columns)))  # type: ignore[arg-type]
        if saved.channels is None:
            self._learn_channels()
        self.clock.restore(saved.clock, same_ids=same_ids)
        self._stepping.refresh()
        self.frames, self.accepted, self.scanned = saved.frames, saved.accepted, saved.scanned
        self.rejected = Counter(saved.rejected)
        self._early = (saved.early if same_ids else None) if self.frames else []
        self._early_bulk = sum(sample.bulk for sample in self._early or ())
        self._opening = not self.frames or (saved.opening and self._early is not None)
        self._together, self._previous, self._checked = saved.together[0], saved.together[1:], saved.checked
        if same_ids:
            self._probation.held, self.strangers = dict(saved.probation), dict(saved.strangers)

    def _learn_channels(self) -> None:
        """For a checkpoint that has only the window."""
        frames = self.window.view(self.window.first_open)
        given = ~np.isnan(frames.values).all(axis=0) & ~frames.requested
        heard = np.flatnonzero(given.any(axis=1))
        places = self.channels.locate([frames.columns[at] for at in heard.tolist()])
        self.channels.kind[places] = PMU
        self.channels.latest[places] = np.where(given[heard], frames.t, -np.inf).max(axis=1, initial=-np.inf)

    def _without_strangers(self, sample: Sample) -> Sample:
        if (causes := self._misplaced.get(sample.columns)) is None:
            assert self._options.grid
            found = (misplaced(column, self._options.grid) for column in sample.columns)
            causes = self._misplaced.put(sample.columns, {at: why for at, why in enumerate(found) if why})
        if not causes:
            return sample
        self.reject("unknown_bus", next(iter(causes.values())))
        for at in list(causes)[:_NAMED_STRANGERS]:
            if len(self.strangers) < _NAMED_STRANGERS or sample.columns[at] in self.strangers:
                self.strangers[sample.columns[at]] = max(min(sample.t, self.clock.newest), self._checked)
        kept = np.ones(len(sample.columns), bool)
        kept[list(causes)] = False
        return self._subsets.of(sample, kept)

    def _check_room(self, sample: Sample) -> None:
        try:
            self.channels.check_room(sample.columns)
        except InputError:
            if not (self._opening and self._early):
                raise
            self._take_again(self._early)  # the room may have gone to a stray message
            self.channels.check_room(sample.columns)

    def _admit(self, sample: Sample, silence: float) -> None:
        clock, t = self.clock, sample.t
        if not self.recorded and clock.newest > -math.inf:
            ahead = t > clock.newest and clock.is_ahead(t, self.channels, silence)
            if (ahead or t < clock.newest - clock.tolerance) and self._divert(sample, ahead):
                return
        if self._early is None:
            self._store(sample)
            return
        held = len(self._probation.held)
        if self._store(sample) or len(self._probation.held) > held:
            self._early.append(sample)
            self._early_bulk += sample.bulk
        if self._opening and np.isfinite(self.channels.step[self.channels.find(sample)[0]]).any():
            if np.isinf(self.channels.step).any() and self.on_probation and not self.by_device:
                self._take_again(self._early)
            self._opening = False
        if self._early is not None and clock.reach < math.inf:
            self._realign(self._early)
        elif self._early_bulk > _MAX_EARLY_BULK or len(self.window) > _MAX_EARLY_FRAMES:
            self._early, self._opening = None, False

    def _divert(self, sample: Sample, ahead: bool) -> bool:
        """Deal with a sample that is not for the newest frames. False if it is merely out of order."""
        window, clock, channels, t = self.window, self.clock, self.channels, sample.t
        places, _ = channels.find(sample)
        oldest = clock.newest - LATENESS_S * self.by_device
        if window.first_open < len(window):
            oldest = min(oldest, window.t.item(window.first_open))
        if ahead or t < oldest - clock.reach:
            if ((channels.hole_from[places] < t) & (t < channels.hole_to[places])).any():
                self._reject_late(sample)  # from a buffer
            elif not self._follow_jump(sample):
                in_series = clock.series_start - clock.reach <= t <= clock.newest
                (self._reject_late if in_series else self._reject_clock)(sample)
            return True
        if self._stepping.active and self._stepping.is_in_doubt(sample, clock.newest - t):
            if not self._follow_jump(sample):
                self._reject_clock(sample)
            return True
        if window.is_late(t, clock.tolerance):
            self._reject_late(sample)
            return True
        if clock.reach == math.inf or t > channels.latest[places].max(initial=-np.inf) + clock.tolerance:
            return False
        if not (
            window.contradicts(sample, clock.tolerance)
            or self.scans.contradicts(window.position_of(t), sample)
        ):
            return False
        if self.by_device and (corrected := self._stepping.contradiction(sample)):
            self.rejected -= Counter(duplicate=1)  # the first of them, which is taken after all
            for one in corrected:
                self._store(one)
            self._follow_leap()
            return True
        return self._follow_jump(sample)  # a feed that starts again contradicts frame after frame

    def _follow_jump(self, sample: Sample) -> bool:
        if series := self.clock.hold(sample, self.channels):
            self.begin_series(min(held.t for held in series))
            for held in series:
                self._store(held)
        return bool(series)

    def _follow_leap(self) -> None:
        """Once every PMU has repeated the second, their time is the feed's."""
        channels = self.channels
        if channels.offset[channels.awaited(self.clock.newest, self.clock.patience)].all():
            for timed in (self.window, self.clock, channels):
                timed.shift(-LEAP_S)
            self.scans.times = [t - LEAP_S for t in self.scans.times]
            self._checked -= LEAP_S
            channels.offset[:] = 0
            self._stepping.refresh()

    def _store(self, sample: Sample) -> bool:
        if self.channels.has_placed(sample.columns):
            return self._put(sample)
        known, tolerance = self.channels.column_index, self.clock.tolerance
        parts = self._probation.screen(sample, known, self._is_trusted, tolerance)
        timely = [part for part in parts if part.t == sample.t or not self.window.is_late(part.t, tolerance)]
        return sum(map(self._put, timely)) > 0

    def _is_trusted(self, column: Column) -> bool:
        """Whether a new column counts at once. A breaker's status may be sent once, and then not for days."""
        if self.recorded or not self.on_probation or not (grid := self._options.grid):
            return self.recorded or not self.on_probation or self._opening
        channels = self.channels
        own = (
            channels.columns_of[channels.node_index[column.node]]
            if column.node in channels.node_index
            else []
        )
        devices = {column.device, *(channels.columns[at].device for at in own)}
        return (column.branch is None or column.branch in grid.branch_index) and len(
            devices
        ) <= _TRUSTED_DEVICES

    def _put(self, sample: Sample) -> bool:
        route, values, t = self._router.route(sample, self.clock.tolerance), sample.values, sample.t
        whole = values.shape[1] == 1 or not math.isnan(np.add.reduce(values[0]))  # the usual case, and quick
        given = _ALL[: values.shape[1]] if whole else np.logical_or.reduce(values == values, axis=0)
        if not whole and np.count_nonzero(given) < len(given):
            self._note_blanks(sample)
        if isinstance(route.framed, bool):
            parts = [(sample, route.places, given, route.framed)]
        else:
            parts = [
                (self._subsets.of(sample, kept), indices(route.places)[kept], given[kept], framed)
                for kept, framed in ((route.framed, True), (~route.framed, False))
            ]
        lag, stored, new = self.clock.newest - t - self.clock.tolerance, False, False
        for part, places, has, framed in parts:
            if not (count := len(has) if whole else int(np.count_nonzero(has))):
                continue
            taken, is_new = (
                self._put_frame(part, route.device) if framed else self._put_scan(part, has, count)
            )
            stored, new = stored or taken, new or is_new
            # A response may be stamped a little after its state, so only states set the pace.
            paces = not framed or self._has_state(part.values)
            if taken and (paces or self.by_device):
                reported = places if count == len(has) else indices(places)[has]
                step = self.channels.note(t, reported, lag, LATENESS_S)
                if self.clock.reach == math.inf:  # the newest time may itself be a wrong one
                    self.channels.latest[reported] = t
                if framed and step == math.inf and lag > 0:
                    self.clock.joined = self.clock.newest
                if framed and step < 0 and self.by_device:  # how far behind it is says nothing of the period
                    step = min(-step, self.window.spacing_at(t))
                # Many RTUs that scan in step say as much of the period as a few that take turns.
                for _ in range(paces * (1 if framed else min(len(route.senders), _VOTES))):
                    self.clock.learn(step, framed)
        if not stored:
            self._reject_duplicate(sample)
            return False
        self.clock.accept(t, route.senders)
        self.frames += new
        self.accepted += 1
        return True

    def _note_blanks(self, sample: Sample) -> None:
        if self.by_device:
            places, values = self.channels.find(sample)
            blank = indices(places)[np.isnan(values).all(axis=0)]
            self.channels.blank[blank] = min(sample.t, self.clock.newest)

    def _has_state(self, values: Floats) -> bool:
        if not math.isnan(values.item(0)):
            return True
        return not np.isnan(values[[*range(self.window.states), *self.angles * self.by_device]]).all()

    def _put_frame(self, sample: Sample, device: int) -> tuple[bool, bool]:
        """Whether anything was stored, and whether at a new time."""
        window, before = self.window, len(self.window)
        frame = window.put(sample.t, window.place(sample.columns), sample.values, self.clock.tolerance)
        if frame is None:
            return False, False
        t, position = window.time_of(frame)
        if device < 0 or (position == self._previous[0] and device != self._previous[1]):
            self._together = position
        self._previous = position, device
        self._listener.stored(sample if t == sample.t else sample._replace(t=t), position)
        return True, len(window) > before

    def _put_scan(self, sample: Sample, given: Bools, count: int) -> tuple[bool, bool]:
        places, values = self.scans.place(sample.columns), sample.values
        if count < len(given):
            places, values = indices(places)[given], values[:, given]
        if not self.scans.put(self.window.position_of(sample.t), places, values):
            return False, False
        self.scanned += count
        self._listener.stored(sample, None)
        return True, self.scans.note_time(sample.t)

    def _realign(self, early: list[Sample]) -> None:
        """Take the first samples again: with no period known, neither jitter nor a wrong clock showed."""
        self._early, self._opening, clock = None, False, self.clock
        t = np.array([sample.t for sample in early])
        if (np.diff(self.window.t) > clock.tolerance).all() and (np.diff(np.sort(t)) <= clock.reach).all():
            return
        if not self.recorded:
            devices: dict[object, int] = {}
            senders = [{devices.setdefault(c.sender, len(devices)) for c in one.columns} for one in early]
            sample = np.repeat(np.arange(len(early)), [len(own) for own in senders])
            device = np.array([one for own in senders for one in own])
            wrong = set(sample[off_clock(t[sample], device, clock.reach)].tolist())
            for at in sorted(wrong):
                self._reject_clock(early[at])
            early = [one for at, one in enumerate(early) if at not in wrong]
        self._take_again(early)

    def _take_again(self, samples: list[Sample]) -> None:
        self._empty()
        self._early, self._early_bulk = None if self._early is None else [], 0
        self.frames, self.scanned, self._opening = 0, 0, False
        self.clock.rewind(samples[0].t)
        self._listener.reset()
        for sample in samples:
            self._admit(sample, 0.0)

    def _reject_duplicate(self, sample: Sample) -> None:
        cause = f"{_named(sample)} has already reported t={sample.t:.15g}; the first value stands"
        self.reject("duplicate", cause)

    def _reject_late(self, sample: Sample) -> None:
        self.reject(
            "late", f"t={sample.t:.15g} is older than the window; send it sooner, or lengthen the window"
        )

    def _reject_clock(self, sample: Sample) -> None:
        self.reject("clock", f"the time of {_named(sample)} is far from the feed's; set its clock")


def _named(sample: Sample) -> str:
    node, _, device = sample.columns[0]
    return f"node {node!r}" if device is None else f"device {device!r} of node {node!r}"
