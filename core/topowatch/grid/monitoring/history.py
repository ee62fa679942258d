"""The recent examinations, in the order of the times that they are about.

Each stands until its readings have grown, or the belief that it began from has changed. So readings that come
late join the past that they belong to, and what followed is worked out again.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from topowatch.grid.estimation.topology import Element
from topowatch.grid.hypotheses.climbing import Work, fit_s
from topowatch.grid.hypotheses.comparison import Baseline
from topowatch.grid.hypotheses.search import Progress
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.new_circuits import metered_circuits
from topowatch.grid.measurements.summary import ScanSpan, Summary, summarise
from topowatch.grid.monitoring import examination
from topowatch.grid.monitoring.belief import Belief, Outcome
from topowatch.grid.monitoring.claims import Caution
from topowatch.grid.monitoring.examination import Assessment
from topowatch.grid.monitoring.groups import BELIEVED, LIKELY, SURE
from topowatch.grid.monitoring.timeline import (
    LEAST_FRAMES,
    LONG_FAULT_S,
    ReadingCounts,
    Span,
    Step,
    frames_between,
    has_lasted,
    newest_position,
    span_after,
    span_until,
)
from topowatch.grid.priors import LOG_ODDS
from topowatch.tracking.estimator import Readings

_OPEN_S, _MOST_LOOKS = 40.0, 10  # an older examination is settled for good
# By how much each of the `ReadingCounts` must grow for another look: while they gather, and at the end.
_GROWTH, _LAST_GROWTH = np.array([2.5, 1.0, 1.8, 1.25]), np.array([1.3, 1.0, 1.5, 1.0])


_FEW_MORE = 1.05
_GLANCE_FITS, _USUAL_FITS, _USUAL_SCAN_S = 50, 250, 2.0
_EARLY_FRAMES = 12  # until then, the first swing may look like another circuit
_PLAIN = 12.0  # the log odds that a claim needs until then
_SETTLING_S = 10.0  # for so long after a change, its swing can pass for a lesser one
_SWING_S = 2.0  # readings this soon after a step are no standard to judge a sensor by


class Survey(NamedTuple):
    stop: float
    step: Step  # the one that its steady state began at


@dataclass(frozen=True, eq=False)
class Look:
    at: float  # a step's `latest`, or a survey's `stop`
    survey: Survey | None
    began_from: tuple[object, ...]  # the belief's key
    counts: np.ndarray
    outcome: Outcome
    assessment: Assessment
    model: Assessment  # the newest fit to the model, which is where the next one starts
    before: Summary | None = None
    steady_from: float | None = None  # the step before it
    early: bool = False  # it had only the first frames or a few PMUs, or not every RTU had had its turn
    rests_until: float = -math.inf  # it took so long that it is not repeated sooner, unless for the last time
    last_frame: float = -math.inf  # the position of the newest that it used


class History:
    def __init__(self, settled: Belief, channels: Channels) -> None:
        self.settled = self.belief = settled
        self.settled_at = -math.inf
        self.looks: list[Look] = []
        self._channels, self._counts = channels, ReadingCounts()
        self._folded: dict[Look, tuple[Belief, Belief]] = {}  # the beliefs before and after each look
        self._announced: set[Element] = set()  # before the present update
        self._unfinished: Work[Look | None] | None = None
        self._allowance = math.inf  # in the seconds of `fit_s`, as is the next
        self._spent = 0.0  # on the newest examination
        self._older: Look | None = None  # the last to be settled
        self._ahead: Look | None = None  # at a step that has yet to outlast a fault

    @property
    def newest(self) -> Look | None:
        return self.looks[-1] if self.looks else self._older

    @property
    def last_that_fitted(self) -> Assessment | None:
        looks = (look for look in (*reversed(self.looks), self._older) if look)
        return next((look.assessment for look in looks if look.assessment.fits), None)

    @property
    def is_busy(self) -> bool:
        return self._unfinished is not None

    def follows_change(self, t: float, within_s: float) -> bool:
        return any(
            look.before and t - look.outcome.since < within_s and _is_likely(look) for look in self.looks
        )

    def allow(self, seconds: float) -> None:
        """An examination that needs more is left for a later update, and those after it wait."""
        self._allowance = seconds

    def update(self, steps: list[Step], readings: Readings, period: float, survey: Survey | None) -> None:
        """`steps` begins with the one that the settled belief's steady state began at, if that is known."""
        self._counts.forget_revised(readings.scans)
        finished = self._worked(self._unfinished, None) if self._unfinished else None
        if self._unfinished:
            return
        known = [*self.looks, finished] if finished else self.looks
        surveys = dict.fromkeys(filter(None, [*(look.survey for look in known), survey]))
        self._announced = {
            group.lead.element for group in self.belief.groups if group.probability >= BELIEVED
        }
        self.looks, self.belief = [], self.settled
        for previous, step, following in zip([None, *steps[:-1]], steps, [*steps[1:], None], strict=True):
            until = following.earliest if following else math.inf
            if step.latest > self.settled_at:
                # A step that has merged with the next keeps its answer until both can be examined.
                earlier = [
                    look for look in known if not look.survey and step.earliest < look.at <= step.latest
                ]
                old = earlier[-1] if earlier else None
                self._add(self._look_at_step(previous, step, until, readings, period, old), old)
                # So does one that late readings have moved.
                for moved in known if self._unfinished and not old else ():
                    if not moved.survey and step.latest < moved.at <= until:
                        self._fold(moved)
            for one in surveys:
                # A survey is void if a step has since been found among its readings.
                if step.latest <= one.step.latest <= one.stop < (following.latest if following else math.inf):
                    old = next((look for look in reversed(known) if look.survey == one), None)
                    self._add(self._look_at_survey(one, readings, period, old), old)
        if not self._unfinished:
            self._settle(newest_position(readings))

    def _worked(self, work: Work[Look | None], meanwhile: Look | None) -> Look | None:
        """The work has done with the readings by its first pause, since they last only for one call."""
        self._unfinished = None
        try:
            while True:
                cost = next(work)
                self._allowance, self._spent = self._allowance - cost, self._spent + cost
                if self._allowance <= 0:
                    self._unfinished = work
                    return meanwhile
        except StopIteration as done:
            look: Look | None = done.value
            return look

    def _add(self, work: Work[Look | None], old: Look | None) -> None:
        if look := old if self._unfinished else self._worked(work, old):
            self._fold(look)

    def _fold(self, look: Look) -> None:
        self.looks.append(look)
        if self._folded.get(look, (None,))[0] is not self.belief:
            self._folded[look] = self.belief, self.belief.after(look.outcome)
        self.belief = self._folded[look][1]

    def _settle(self, now: float) -> None:
        while len(self.looks) > 1 and (len(self.looks) > _MOST_LOOKS or self.looks[0].at < now - _OPEN_S):
            self._older = self.looks.pop(0)
            self.settled, self.settled_at = self._folded[self._older][1], self._older.at
        self._folded = {look: self._folded[look] for look in self.looks}

    def _stands(self, old: Look | None, counts: np.ndarray, complete: bool) -> bool:
        """It must stand too if its readings have left the window."""
        if old is None:
            return False
        left = counts.sum(axis=1) < old.counts.sum(axis=1) / 2
        grown = (counts > old.counts * (_LAST_GROWTH if complete else _GROWTH))[~left]
        return bool(left[0]) or (old.began_from == self.belief.key and not grown.any())

    def _look_at_step(
        self,
        previous: Step | None,
        step: Step,
        until: float,
        readings: Readings,
        period: float,
        old: Look | None,
    ) -> Work[Look | None]:
        after, scans = span_after(step, until, readings, period), readings.scans
        # Frames have nothing new to say of a step that only RTUs saw.
        since = frames_between(readings, step.latest, until)
        by_frames = (step.synchronised or not old) and has_lasted(step, since)
        ahead = not (old or by_frames or after.scans) and self._may_glance(step, since)
        if (ready := self._ahead) and (ready.at, ready.began_from) == (step.latest, self.belief.key):
            self._ahead, ahead = None if by_frames else ready, False
            if by_frames and not old and len(since) < _EARLY_FRAMES and _is_likely(ready):
                return ready
        # On a very large grid, the scans will have come before the frames alone could be searched.
        waits = scans and _USUAL_FITS * fit_s(self.belief.grid.buses, 0) > min(period, _USUAL_SCAN_S)
        if waits and not after.scans and newest_position(readings) < step.latest + _SETTLING_S:
            return old
        by_scans = after.scans and (step.is_start or not step.synchronised or not len(after.frames))
        if not (by_frames or ahead or by_scans or (step.is_start and readings.final)):
            return old
        before = span_until(step.earliest, previous, readings, period) if previous else None
        counts = np.array(
            [self._counts.of(span, scans) if span else np.zeros(4, int) for span in (after, before)]
        )
        counts[1, 2] = 0  # a late scan from before the step only matters if it adds a channel
        steady_from = previous.latest if previous else None
        if old and old.steady_from != steady_from and 2 * counts.sum() > old.counts.sum():
            old = None  # another step has been found among the readings before it

        scanned = not after.scans or not scans or scans.newest >= after.scans.stop
        ended = readings.final or until < math.inf
        complete = ended or (scanned and len(after.frames) in (0, step.frames))
        current = old if old and old.at == step.latest else None
        partial = not ended and self._awaits_pmus(step, readings, counts[0])
        early = partial or _is_early(step, after, readings, period, ended, counts[0])
        early = early and (not current or current.early)
        overdue = bool(current and current.early and not early)
        if current and current.last_frame > until and len(after.frames):
            old = current = None  # another step has been found among the readings after it
        if not counts[0].any() or (self._stands(current, counts, complete) and not overdue):
            return old
        resting = current and current.began_from == self.belief.key and not complete
        if current and scans and resting and newest_position(readings) < current.rests_until:
            return old

        goes_on = current and current.began_from == self.belief.key and current.assessment.fits
        if goes_on and current and not (complete or current.early) and _is_decided(current, counts):
            return old
        known = _progress(current, counts) if current and goes_on else None
        was = self._summary(before, readings, None) if before else None
        if old and old.before and (was is None or 2 * was.read.sum() < old.before.read.sum()):
            was = old.before  # those readings have left the window
        now = self._summary(after, readings, was.wander if was else None)
        if was and 2 * np.count_nonzero(was.widened(len(now.mean)).read & now.read) < now.read.sum():
            was = None  # too few channels have both
        if old is None or (old.before is None) != (was is None):
            old = known = None
        model = old.model if old else self.newest.model if self.newest else None

        belief, channels = self.belief, self._channels
        position, self._spent = newest_position(readings), 0.0
        last_frame = max(after.frames.position[-1:], default=-math.inf)
        caution = self._caution(step, after, early, partial)._replace(ahead=ahead)
        if ahead and not (was and caution.hurried):
            return None
        if was:
            baseline, model = self._baseline(was, model, after)
            outcome, found = yield from examination.examine_step(
                belief, channels, baseline, now, step.since, known, caution
            )
        else:
            new = metered_circuits(belief.topology, channels, after.frames)
            outcome, found = yield from examination.survey(
                belief,
                channels,
                now,
                step.since,
                LOG_ODDS.at_start,
                model,
                new,
                None if new else known,
                caution,
            )
            model = found if found.fits or not model else model
        swinging = previous and not previous.is_start and step.earliest - previous.latest < _SWING_S
        if swinging and not outcome.groups:  # a fault that lasts is left to the next survey
            outcome = replace(outcome, faults=[])
        look = Look(
            step.latest,
            None,
            belief.key,
            counts,
            outcome,
            found,
            model,
            was,
            steady_from,
            early,
            position + 2 * self._spent,
            last_frame,
        )
        self._ahead = look if ahead else self._ahead
        return None if ahead else look

    def _may_glance(self, step: Step, since: Readings) -> bool:
        """Whether a first look fits into the wait that tells a step from a fault."""
        quick = _GLANCE_FITS * fit_s(self.belief.grid.buses, 0) < step.hold_s < LONG_FAULT_S
        return quick and len(since) >= LEAST_FRAMES

    def _awaits_pmus(self, step: Step, readings: Readings, counts: np.ndarray) -> bool:
        """Whether most of their channels are missing since the step, and may only be late."""
        usual = max((look.counts[0, 1] for look in self.looks), default=0)
        return bool(2 * counts[1] < usual) and newest_position(readings) < step.latest + _SETTLING_S

    def _caution(self, step: Step, after: Span, early: bool, partial: bool) -> Caution:
        settling = self.follows_change(step.since, _SETTLING_S)
        if not early:
            return Caution(swinging=settling)
        if len(after.frames) < _early_frames(step):
            return Caution(_PLAIN, self._announced, not after.scans, swinging=settling)
        return Caution(_PLAIN if partial else LOG_ODDS.analog, self._announced, swinging=settling)

    def _baseline(
        self, before: Summary, model: Assessment | None, after: Span
    ) -> tuple[Baseline, Assessment]:
        """The last fit to the model serves, unless the grid has moved since."""
        belief, channels = self.belief, self._channels
        new = metered_circuits(belief.topology, channels, after.frames)
        if not (
            model
            and model.baseline
            and not new
            and model.topology.key == belief.topology.key
            and not examination.has_moved(before, model.everything, channels)
        ):
            model = examination.fitted(belief, channels, before, model, new)
        assert model.baseline
        sound = model.baseline.summary.widened(len(before.mean))
        return replace(
            model.baseline, summary=before.without(np.flatnonzero(~sound.read & ~sound.dead))
        ), model

    def _look_at_survey(
        self, survey: Survey, readings: Readings, period: float, old: Look | None
    ) -> Work[Look | None]:
        span = span_until(survey.stop, survey.step, readings, period)
        counts = self._counts.of(span, readings.scans)[None]
        if not counts.any() or self._stands(old, counts, complete=True):
            return old
        newest, now = self.newest, self._summary(span, readings, None)
        model = newest.model if newest else None
        t = (
            float(span.frames.t[0])
            if len(span.frames)
            else max(
                survey.step.since, survey.stop - period + (readings.scans.t_offset if readings.scans else 0)
            )
        )
        if (
            newest
            and newest.assessment is model
            and not (newest.outcome.recovered or self.belief.unexplained)
            and self.belief.disturbed_at(t) == self.belief.disturbed
            and len(self.belief.confirmed_faults) == len(self.belief.faults)
            and model.topology.key == self.belief.topology.key
            and not examination.has_moved(now, model.everything, self._channels)
        ):
            return None
        new = metered_circuits(self.belief.topology, self._channels, span.frames)
        if model and newest and newest.assessment.fits:
            model = replace(model, x=newest.assessment.x)
        belief = self.belief
        outcome, assessment = yield from examination.survey(
            belief, self._channels, now, t, LOG_ODDS.without_step, model, new
        )
        return Look(
            survey.stop,
            survey,
            belief.key,
            counts,
            outcome,
            assessment,
            assessment if assessment.fits or not model else model,
        )

    def _summary(self, span: Span, readings: Readings, wander: float | None) -> Summary:
        scans: ScanSpan | None = span.scans
        return summarise(self._channels, span.frames, readings.scans, scans, wander)


def _has_same_channels(look: Look, counts: np.ndarray) -> bool:
    return bool((counts <= look.counts * _FEW_MORE)[:, 1::2].all())


def _is_likely(look: Look) -> bool:
    return any(group.probability > LIKELY for group in look.outcome.groups)


def _is_decided(look: Look, counts: np.ndarray) -> bool:
    """Whether more readings of the same channels can wait until all have come."""
    sure = [group.probability > SURE for group in look.outcome.groups]
    return bool(sure) and all(sure) and not look.outcome.faults and _has_same_channels(look, counts)


def _progress(look: Look, counts: np.ndarray) -> Progress | None:
    """Where a search on more readings goes on from."""
    if _has_same_channels(look, counts):
        return look.assessment.progress
    if look.outcome.faults or look.outcome.unexplained:
        return None
    return look.assessment.progress._replace(outdated=True)


def _early_frames(step: Step) -> int:
    """What was out before the feed began is no news, and can wait until the noise is known."""
    return step.frames if step.is_start else _EARLY_FRAMES


def _is_early(
    step: Step, after: Span, readings: Readings, period: float, ended: bool, counts: np.ndarray
) -> bool:
    """Whether only the first frames have come, or the RTUs have not had their turn."""
    if (scans := readings.scans) is None:
        return not ended and len(after.frames) < _early_frames(step)
    if scans.newest > step.latest and not readings.final and 4 * counts[3] < len(scans.columns):
        return True  # even if the next step has cut them short
    return not ended and (not after.scans if step.is_start else scans.newest < step.scanned_from + period)
