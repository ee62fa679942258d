"""The estimator for `ac` with a model: it tests every frame for a step, and says when to examine the grid."""

import math
from collections import deque
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.hypotheses.climbing import fit_s
from topowatch.grid.measurements import health, scans
from topowatch.grid.measurements.channels import UNKNOWN_BRANCH, Channels
from topowatch.grid.measurements.summary import summarise
from topowatch.grid.monitoring import faint_steps, timeline
from topowatch.grid.monitoring.base_case import fluctuation
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.faint_steps import MatchedFilter
from topowatch.grid.monitoring.faults import Fault
from topowatch.grid.monitoring.findings import Findings
from topowatch.grid.monitoring.history import History, Survey
from topowatch.grid.monitoring.memory import Memory
from topowatch.grid.monitoring.present_state import operating_point
from topowatch.grid.monitoring.rehearsal import small_outage
from topowatch.grid.monitoring.step_detector import KEPT, Jump, StepDetector
from topowatch.grid.monitoring.timeline import TRANSITIONS, Phase, Step, Trigger
from topowatch.options import Options
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings
from topowatch.tracking.packing import typed

_LOOKS = (timeline.LEAST_FRAMES, 12, timeline.AT_START, timeline.AFTER)  # frames after a step
_SURVEY_FRAMES, _SURVEY_S = 300, 10.0  # a change may also come slowly, or too faintly to be a step
_SURVEYED_BUSES = 1000  # a larger grid is surveyed less often, in proportion
_SWING_S = 15.0  # after a step
_RETRY_FRAMES = 32  # while a channel is left out
_RESTLESS_SCANS = 8  # a grid that has not been steady for this long is surveyed as it is
_PAUSE_S, _PAUSE_FITS = 0.07, 110  # a search that needs longer than both goes on at the next frame,
_STREAMING_S = 0.5  # if the last one is no older than this
_STATE_FRAMES, _STATE_S = 8, 0.5  # the present state is of this many frames, and at most this old


class GridMonitor:
    stepwise = True

    def __init__(self, options: Options) -> None:
        self._grid = Grid.of(options.network)
        self._channels = Channels(self._grid)
        self._history = History(Belief(self._grid), self._channels)
        self._detector: StepDetector | None = None
        self._jumps = scans.JumpFinder(self._channels, partial(fluctuation, self._grid))
        self._filter: MatchedFilter | None = None
        self._recent: deque[tuple[float, float, Floats]] = deque(maxlen=KEPT)  # position, t and values
        self._steps: list[Step] = []  # those that PMUs show, and the one that the settled belief began at
        self._newest: Step | None = None  # with those that it has merged with
        self._phase, self._period = Phase.SETTLING, math.inf
        self._frames, self._surveyed_frames = 0, 0.0
        self._patience = max(1.0, self._grid.modelled_buses / _SURVEYED_BUSES)
        self._looked = 0  # the frames since the last step, at the last solve
        self._surveyed_at = -math.inf
        self._failing: dict[int, str] = {}  # by the frames alone
        self._unwell: dict[int, tuple[str, float]] = {}
        self._published: object = None
        self._gathering = self._final = False
        self._blamed: list[Fault] = []
        self._posterior = self._findings().posterior(np.zeros(self._grid.modelled_buses))
        self._preview = -math.inf, self._posterior, self._posterior

    def take(self, frame: Readings) -> bool:
        if frame.position[0] <= self._taken:
            return False
        return self._follow(frame, 0)

    def solve(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        self._catch_up(readings)
        if readings.final and self._detector and self._phase is Phase.STEADY:
            self._note(self._faint_step(self._detector))
        if not (steps := self._all_steps(readings)):
            return self._posterior
        history, now = self._history, timeline.newest_position(readings)
        if steps[-1].latest != (self._newest and self._newest.latest):
            self._trigger(Trigger.STEPPED)
        self._newest, self._looked = steps[-1], self._detector.steady if self._detector else 0
        streaming = not readings.final and self._taken > now - _STREAMING_S
        history.allow(_PAUSE_S + _PAUSE_FITS * fit_s(self._grid.buses, 0) if streaming else math.inf)
        history.update(steps, readings, self._period, None)
        if self._newest.latest <= max(history.settled_at, history.newest.at if history.newest else -math.inf):
            self._trigger(Trigger.LASTED)
            if not history.is_busy and self._has_gathered(self._newest, readings):
                self._trigger(Trigger.GATHERED)
        if not history.is_busy and (survey := self._survey_due(self._newest, now)):
            self._surveyed_at, self._surveyed_frames = now, self._frames
            history.update(steps, readings, self._period, survey)
        few = readings.scans is not None or self._looked < timeline.AT_START or history.is_busy
        self._gathering = self._phase is Phase.EXAMINING and few and not readings.final
        self._final = readings.final
        first = max([step for step in steps if step.latest <= history.settled_at] or steps[:1])
        self._steps = [first, *(step for step in self._steps if step.latest > first.latest)]
        return self._publish(now + timeline.clock_offset(readings, readings.scans))

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        at, of, previewed = self._preview
        now, newest = timeline.newest_position(readings), self._history.newest
        if (of is self._posterior and now < at + _STATE_S) or newest is None or self._newest is None:
            return previewed if of is self._posterior else self._posterior
        # Until a step has been examined, the topology that is believed is that of the readings before it.
        steps = [
            step
            for step in (*self._steps, self._newest)
            if step.latest > max(newest.at, self._history.settled_at)
        ]
        stop = min([now, *(step.earliest for step in steps)])
        began = max(step for step in (*self._steps, self._newest) if step.latest <= stop or step.is_start)
        span, frames = (
            timeline.span_until(stop, began, readings, self._period / 2),
            timeline.frames_between(readings, began.latest, stop),
        )
        summary = summarise(
            self._channels,
            frames.span(-_STATE_FRAMES, None),
            readings.scans,
            span.scans,
            newest.assessment.everything.wander,
        )
        if not summary.read.any():
            summary = newest.assessment.everything
        model = replace(newest.model, x=newest.assessment.x) if newest.assessment.fits else newest.model
        scanned = float(np.median(readings.scans.position[:, -1])) if readings.scans else stop
        solved = cache(
            partial(
                operating_point,
                self._history.belief,
                list(self._channels.columns),
                summary,
                stop + timeline.clock_offset(span.frames, readings.scans),
                model,
                min(max(stop - scanned, 0.0), _SURVEY_S),
            )
        )
        self._preview = now, self._posterior, replace(self._posterior, operating_point=solved)
        return self._preview[2]

    def memory(self) -> Memory:
        history, belief, at = self._history, self._history.settled, self._history.settled_at
        for look in history.looks:
            if self._phase is Phase.STEADY or (self._newest and look.at < self._newest.earliest):
                belief, at = belief.after(look.outcome), look.at
        steps = sorted(
            {*self._steps, *([self._newest] if self._newest and self._newest.latest <= at else [])}
        )
        first = max(
            [step for step in steps if step.latest <= at] or steps[:1],
            key=lambda step: step.latest,
            default=None,
        )
        return Memory.of(
            belief,
            columns=self._channels.columns,
            steps=[first, *(step for step in steps if step.latest > first.latest)] if first else [],
            settled_at=at,
            taken=self._taken,
            unwell=[(row, *rest) for row, rest in self._unwell.items()],
        )

    def recall(self, memory: Any, readings: Readings) -> None:
        saved = typed(memory, Memory)
        self._channels.add(saved.columns)
        self._history = History(saved.belief(self._grid), self._channels)
        self._history.settled_at, self._unwell = (
            saved.settled_at,
            {row: (reason, since) for row, reason, since in saved.unwell},
        )
        self._replay(readings, saved.taken, saved.taken)
        self._steps = saved.steps
        taken = readings.span(0, int(readings.position.searchsorted(saved.taken, "right")))
        self.solve(taken, rng := np.random.default_rng(0))
        while self._history.is_busy:  # no more frames may come
            self.solve(taken, rng)

    def warm_up(self) -> None:
        options, readings = small_outage()
        monitor, rng = GridMonitor(options), np.random.default_rng(0)
        for frame in range(len(readings)):
            if monitor.take(readings.span(frame, frame + 1)):
                monitor.solve(readings.span(0, frame + 1), rng)

    @property
    def _taken(self) -> float:
        return self._recent[-1][0] if self._recent else -math.inf

    def _trigger(self, trigger: Trigger) -> None:
        if trigger is Trigger.GATHERED and self._phase is Phase.EXAMINING:
            self._surveyed_at, self._surveyed_frames = (
                -math.inf,
                -math.inf,
            )  # check the outcome against the model
        self._phase = TRANSITIONS.get((self._phase, trigger), self._phase)

    def _follow(self, readings: Readings, frame: int) -> bool:
        """Test one frame, and say whether a solve is due."""
        source = self._channels.source("frames", readings.columns)
        position, t = readings.position.item(frame), readings.t.item(frame)
        if self._detector is None or self._detector.source is not source:
            self._detector, self._filter = StepDetector(source, self._grid.scale), None
            self._recent = deque(
                ((at, when, _widened(old, len(source.bus))) for at, when, old in self._recent), KEPT
            )
            for _, _, old in self._recent:
                self._detector.take(old)
        if not self._steps:
            self._steps = [Step(-math.inf, position, t)]
        self._recent.append((position, t, values := readings.values[:, :, frame].copy()))
        self._frames += 1
        self._note(self._detector.take(values))
        if self._detector.steady % faint_steps.EVERY == 0 and (
            self._detector.steady > timeline.AFTER or self._steps[-1].is_start
        ):
            self._note(self._faint_step(self._detector))

        failing = self._failing
        if self._frames % health.FRAMES == 0:
            newest = [self._recent[-k][2] for k in range(min(health.FRAMES, len(self._recent)), 0, -1)]
            suspect = health.may_be_unwell(source, newest[0], values)
            self._failing = health.unwell(source, np.stack(newest, axis=2)) if suspect else {}
        step, steady = self._steps[-1], self._detector.steady
        if self._phase is Phase.SETTLING:
            due = (
                steady >= (timeline.FIRST_FRAMES if step.is_start else _LOOKS[0])
                and position - step.latest > step.hold_s
            )
            due = due and (self._newest is None or self._newest.synchronised or steady % _LOOKS[0] == 0)
            due = due or (steady == _LOOKS[0] and not step.is_start)
        else:
            due = (self._phase is Phase.EXAMINING and any(self._looked < at <= steady for at in _LOOKS)) or (
                self._phase is Phase.STEADY and self._frames_are_due
            )
        return due or self._history.is_busy or self._final or failing != self._failing

    def _faint_step(self, detector: StepDetector) -> Jump | None:
        newest = self._history.newest
        if newest is None or not newest.model.fits or not (baseline := newest.model.baseline):
            return None
        swinging = not self._steps[-1].is_start and self._taken < self._steps[-1].latest + _SWING_S
        if (
            swinging and self._period < math.inf
        ):  # RTUs will see more, and a false step would part their scans
            return None
        if self._filter is None or self._filter.swinging != swinging or self._filter.baseline is not baseline:
            self._filter = MatchedFilter(self._channels, baseline, detector.source.rows, swinging)
        if (age := self._filter.step_age(detector)) is None:
            return None
        detector.steady = age
        return Jump(age, age - 1, False)

    def _note(self, jump: Jump | None) -> None:
        if jump is None or jump.before >= len(self._recent):
            return
        (earliest, _, _), (latest, since, _) = self._recent[-1 - jump.before], self._recent[-1 - jump.after]
        hold_s = (
            timeline.LONG_FAULT_S
            if jump.sagging
            else timeline.fault_s(self._recent[-1][0] - self._recent[-2][0])
        )
        if latest > self._history.settled_at and not any(
            earliest < step.latest and step.earliest < latest for step in self._steps
        ):
            self._steps = sorted([*self._steps, Step(earliest, latest, since, True, hold_s)])
            if self._steps[-1].latest == latest:
                self._trigger(Trigger.STEPPED)

    def _catch_up(self, readings: Readings) -> None:
        if readings.revised <= self._taken:
            self._replay(readings, readings.revised, self._taken)
        for frame in range(int(readings.position.searchsorted(self._taken, "right")), len(readings)):
            self._follow(readings, frame)

    def _replay(self, readings: Readings, start: float, stop: float) -> None:
        """Test these frames again, since they have gained readings."""
        first, frames = int(readings.position.searchsorted(start)), self._frames
        self._detector, self._recent = self._detector and self._detector.rewound(), deque(maxlen=KEPT)
        self._filter = None
        # The steps among them are found afresh, so that their times do not depend on the order of arrival.
        known = max(start, math.nextafter(self._history.settled_at, math.inf))
        kept, phase = self._steps[:1] + [step for step in self._steps[1:] if step.latest < known], self._phase
        for frame in range(max(first - KEPT, 0), int(readings.position.searchsorted(stop, "right"))):
            if frame <= first and kept:  # the frames before only teach the detector
                self._steps = kept
            if frame == first and kept and self._detector:
                self._detector.steady = max(frame - int(readings.position.searchsorted(kept[-1].latest)), 0)
            self._follow(readings, frame)
        self._phase = phase  # the next solve sees whether the newest step is another
        self._frames = max(frames, len(self._recent))

    def _all_steps(self, readings: Readings) -> list[Step]:
        steps = self._steps
        if readings.scans:
            self._period = scans.period(readings.scans)
            if not steps:
                first = float(readings.scans.position[np.isfinite(readings.scans.position)].min())
                steps = self._steps = [Step(-math.inf, first, first + readings.scans.t_offset)]
            jumps = self._jumps.jumps(readings.scans, max(steps[0].latest, self._history.settled_at))
            steps = steps + timeline.steps_of_scans(jumps, steps, self._period, readings.scans.t_offset)
        return timeline.merged(steps, readings, self._period)

    def _has_gathered(self, step: Step, readings: Readings) -> bool:
        after = timeline.span_after(step, math.inf, readings, self._period)
        if self._history.settled_at >= step.latest:
            return True
        if readings.scans and after.scans and readings.scans.newest >= after.scans.stop:
            return True
        lapsed = (
            readings.scans is None
            or timeline.newest_position(readings) > step.latest + _SURVEY_S > readings.scans.newest
        )
        return (
            lapsed
            and bool(len(readings))
            and len(timeline.frames_between(readings, step.latest, math.inf)) >= step.frames
        )

    @property
    def _frames_are_due(self) -> bool:
        retrying = self._history.belief.faults or (
            self._history.newest and self._history.newest.outcome.recovered
        )
        return self._frames - self._surveyed_frames >= self._patience * (
            _RETRY_FRAMES if retrying else _SURVEY_FRAMES
        )

    def _survey_due(self, step: Step, now: float) -> Survey | None:
        if self._phase is Phase.STEADY:
            scanned = (
                now - self._surveyed_at >= max(self._patience * _SURVEY_S, self._period)
                if self._period < math.inf
                else self._surveyed_at == -math.inf
            )
            return Survey(now, step) if scanned or self._frames_are_due else None
        newest = self._history.newest
        if (
            now - (newest.at if newest else self._steps[0].latest)
            > _SURVEY_S + _RESTLESS_SCANS * self._period
        ):
            return Survey(now, step._replace(latest=now - 2 * self._period))
        return None

    def _findings(self) -> Findings:
        newest = self._history.newest
        poor_fit = bool(newest and not newest.assessment.fits)
        belief = self._history.belief
        faults = belief.confirmed_faults
        if self._final:  # no survey will come to confirm the others, but a swing may account for them
            swung = partial(self._history.follows_change, within_s=2 * _SWING_S)
            faults = [one for one in belief.faults if one in faults or not swung(one.since)]
        if newest and self._gathering:  # a sensor is not blamed on the first few readings
            faults = [fault for fault in faults if fault not in newest.outcome.faults]
        if self._history.is_busy:  # the later examinations have yet to be worked out again
            faults = self._blamed
        self._blamed = faults
        belief = replace(belief, faults=faults)
        return Findings(belief, self._channels, self._history.last_that_fitted, poor_fit, self._unwell)

    def _publish(self, t: float) -> Posterior:
        looks, last = self._history.looks, self._history.last_that_fitted
        failing = dict.fromkeys(last.dead_sensors if last else (), "zero") | self._failing
        if last:
            failing |= {
                row: reason
                for row, reason in last.everything.unwell.items()
                if not last.everything.synchronised[row] and reason == "range" and row not in self._framed
            }
        self._unwell = {
            row: (reason, self._unwell.get(row, (reason, t))[1]) for row, reason in failing.items()
        }
        unknown = np.count_nonzero(self._channels.end == UNKNOWN_BRANCH)
        published = list(looks), self._unwell, unknown, self._gathering, self._final, self._history.is_busy
        if published != self._published:
            # Replies can still settle the last step that found anything, as well as the newest look.
            asking = {*looks[-1:], *[look for look in looks if look.outcome.groups][-1:]}
            improvement = sum(
                (look.assessment.improvement for look in looks if look in asking),
                np.zeros(self._grid.modelled_buses),
            )
            self._published, self._posterior = published, self._findings().posterior(improvement)
        return self._posterior

    @property
    def _framed(self) -> set[int]:
        return set(self._detector.source.rows.tolist()) if self._detector else set()


def _widened(values: Floats, columns: int) -> Floats:
    return np.pad(values, [(0, 0), (0, columns - values.shape[1])], constant_values=np.nan)
