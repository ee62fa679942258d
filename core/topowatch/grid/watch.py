"""The estimator: it tests every frame, examines each step, and now and then surveys the whole grid."""

import math
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.grid import memory, rehearsal
from topowatch.grid.belief import belief
from topowatch.grid.circuits import Grid
from topowatch.grid.detector import REACH, Detector, steady_frames
from topowatch.grid.episode import LONGEST, Episode
from topowatch.grid.examiner import Examiner
from topowatch.grid.groups import BELIEVED, Group, folded
from topowatch.grid.health import Health
from topowatch.grid.meters import Meters
from topowatch.grid.spares import from_meters
from topowatch.grid.suspects import Suspects
from topowatch.grid.timeline import Timeline
from topowatch.options import Options
from topowatch.posterior import Caveat, Posterior
from topowatch.tracking.estimator import Readings

_SCAN_EVERY = 4  # frames
_ALARM, _FAINT_ALARM = 9.0, 0.5  # an alarm only starts a search
_SURVEY_EVERY = 300  # frames
_RETRY_EVERY, _LEAST_RETRY = 32, 12  # frames, while a channel is left out
_SURVEY_ODDS = math.exp(-11)  # a change that came with no step needs more evidence
_LONG_FAULT_S = 0.3


class GridWatch:
    stepwise = True

    def __init__(self, options: Options) -> None:
        assert options.network and options.network.electrical
        self._examiner = Examiner(Grid(options.network, options.network.electrical))
        self._meters = Meters.of(self._grid, [])
        self._timeline, self._health, self._suspects = Timeline(), Health(), Suspects()
        self._detector: Detector | None = None
        self._known: list[Group] = []  # settled for good
        self._kept: Episode | None = None  # the last one to find anything, which replies may still revise
        self._current: Episode | None = None
        self._unsurveyed = 0  # frames
        self._posterior = self._belief()

    def take(self, frame: Readings) -> bool:
        if frame.position[0] <= self._timeline.position:
            return False
        unwell, timeline = self._follow(frame, 0), self._timeline
        retry = max(_RETRY_EVERY, min(self._grid.buses // 4, _SURVEY_EVERY))
        survey = not timeline.young and self._unsurveyed >= (retry if self._has_faults else _SURVEY_EVERY)
        return unwell or timeline.due or survey

    def solve(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        timeline = self._timeline
        for frame in range(int(readings.position.searchsorted(timeline.position, "right")), len(readings)):
            self._follow(readings, frame)
        if not len(readings):
            return self._posterior
        if self._detector and (not timeline.young or (not timeline.abrupt and timeline.steady < REACH)):
            step = self._detector.scan()
            if timeline.young:
                timeline.relocate(step.age)
            elif step.strength > _FAINT_ALARM:
                timeline.step(step.age, abrupt=False)
        examined = [episode.basis for episode in self._episodes], self._suspects.unwell
        self._suspects.unwell = self._health.states(self._meters)
        if timeline.young and timeline.ready:
            self._look(readings)
        if readings.asked:
            self._revise(readings)
        retry = self._has_faults and self._unsurveyed >= _LEAST_RETRY
        if not timeline.young and (retry or self._unsurveyed >= _SURVEY_EVERY):
            self._survey(readings)
        if examined != ([episode.basis for episode in self._episodes], self._suspects.unwell):
            self._posterior = self._belief(readings)
        return self._posterior

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        return self._posterior

    def retire(self, readings: Readings) -> None:
        """What matters of old frames is in the groups."""

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        raise InputError("strategy 'paper' is for sine and the games; use 'ei'")

    def memory(self) -> dict[str, Any]:
        parts = memory.Parts(
            self._grid, self._timeline, self._suspects, self._known, self._kept, self._current
        )
        return memory.written(parts) | {
            "unsurveyed": self._unsurveyed,
            "findings": len(self._groups(*self._episodes)),
        }

    def recall(self, remembered: dict[str, Any], readings: Readings) -> None:
        grid, self._timeline, self._suspects, self._known, self._kept, self._current = memory.read(
            self._grid, remembered
        )
        self._examiner, self._meters = Examiner(grid), Meters.of(grid, readings.columns)
        taken = readings.span(0, int(readings.position.searchsorted(self._timeline.position, "right")))
        for frame in range(max(len(taken) - LONGEST, 0), len(taken)):
            self._health.changed(self._meters, np.ascontiguousarray(taken.values[:, :, frame]))
        for row, reason in self._suspects.unwell.items() if len(taken) else ():
            self._health.mark(self._meters, row, reason)
        timeline = self._timeline
        span = (
            timeline.before if timeline.young and timeline.before else (timeline.start[0], timeline.position)
        )
        if self._current and (steady := Episode(None, span, 0.0, 0.0)).is_held(taken):
            known = self._groups(self._kept) if span is timeline.before else self._groups(*self._episodes)
            self._examiner.examine(steady, taken, known, self._suspects.left_out(grid))
            self._arm(steady, taken)
        # An updated model may have taken in a change, which should be said at once.
        same = self._detector and len(self._groups(*self._episodes)) == remembered.get("findings")
        self._unsurveyed = remembered["unsurveyed"] if same else _SURVEY_EVERY
        self._posterior = self._belief(readings)

    def warm_up(self) -> None:
        options, readings = rehearsal.small_outage()
        watch = GridWatch(options)
        for frame in range(len(readings)):
            if watch.take(readings.span(frame, frame + 1)):
                watch.solve(readings.span(0, frame + 1), np.random.default_rng(0))

    @property
    def _grid(self) -> Grid:
        return self._examiner.grid

    @property
    def _episodes(self) -> list[Episode]:
        return [episode for episode in (self._kept, self._current) if episode]

    @property
    def _has_faults(self) -> bool:
        return bool(self._suspects.convicted or (self._current and self._current.faults))

    def _groups(self, *episodes: Episode | None) -> list[Group]:
        groups = self._known
        for episode in filter(None, episodes):
            groups = folded(self._grid, groups, episode.groups)
        return groups

    def _follow(self, readings: Readings, frame: int) -> bool:
        """Test one frame, and say whether a channel's health has changed."""
        timeline, detector = self._timeline, self._detector
        if len(self._meters.bus) != len(readings.columns):
            self._meters = Meters.of(self._grid, readings.columns)
        values = np.ascontiguousarray(readings.values[:, :, frame])
        timeline.advance(float(readings.position[frame]), float(readings.t[frame]))
        self._unsurveyed += 1
        unwell = self._health.changed(self._meters, values)
        if detector is None:
            return False
        jumped = detector.jumped(self._meters, values)
        if unwell:
            was, now = self._suspects.unwell, self._health.states(self._meters)
            darkened = [{row for row, reason in states.items() if reason == "dark"} for states in (was, now)]
            if darkened[0] != darkened[1]:
                self._suspects.unwell = {row: reason for row, reason in was.items() if reason != "dark"}
                self._suspects.unwell |= dict.fromkeys(darkened[1], "dark")
                jumped = True
        if jumped:
            timeline.step(1, abrupt=True)
        elif (
            not timeline.young
            and timeline.steady % _SCAN_EVERY == 0
            and (step := detector.scan()).strength > _ALARM
        ):
            timeline.step(step.age, abrupt=False)
        return unwell

    def _look(self, readings: Readings) -> None:
        """Examine the newest step."""
        timeline, current = self._timeline, self._current
        if self._detector is None and timeline.before is None and timeline.steady <= REACH:
            age = steady_frames(self._meters, readings.span(len(readings) - timeline.steady, None))
            timeline.step(age, abrupt=True)
        episode = Episode(
            timeline.before, (timeline.start[0], timeline.position), timeline.start[1], timeline.branch_odds
        )
        if timeline.held_s < _LONG_FAULT_S and self._examiner.sagging(episode, readings):
            return
        same_step = current is not None and (
            timeline.before is None
            or (current.before is not None and current.before[0] == timeline.before[0])
        )
        if not episode.is_held(readings):
            episode.before, same_step = None, False
        if current and same_step:
            episode.causes = current.causes if current.after[0] == episode.after[0] else []
        else:
            self._file(readings)
        self._examine(episode, readings)
        timeline.note_look()
        if timeline.before is None:
            self._arm(episode, readings)
        elif not timeline.young:
            self._unsurveyed = _SURVEY_EVERY

    def _survey(self, readings: Readings) -> None:
        """Check the newest steady frames against the model, and take them as the detector's baseline."""
        timeline = self._timeline
        self._file(readings)
        recent = max(self._unsurveyed, _LEAST_RETRY) if self._suspects.convicted else LONGEST
        first = max(
            len(readings) - min(recent, LONGEST), int(readings.position.searchsorted(timeline.start[0]))
        )
        span = float(readings.position[first]), timeline.position
        episode = Episode(None, span, float(readings.t[first]), _SURVEY_ODDS)
        self._examine(episode, readings)
        if self._examiner.survey and self._suspects.acquit(self._examiner.survey):
            self._examine(episode, readings)
        self._arm(Episode(None, (timeline.start[0], timeline.position), 0.0), readings)

    def _revise(self, readings: Readings) -> None:
        """Replies may have added to frames that were examined before."""
        left_out = self._suspects.left_out(self._grid)
        for episode, earlier in ((self._kept, None), (self._current, self._kept)):
            if episode and episode.is_held(readings) and _asked_since(episode, readings):
                self._examiner.examine(episode, readings, self._groups(earlier), left_out)

    def _examine(self, episode: Episode, readings: Readings) -> None:
        if spares := from_meters(self._grid, self._meters, episode.frames(readings)[1]):
            self._examiner.grid = self._grid.with_spares(spares)
        self._current = episode
        self._examiner.examine(
            episode, readings, self._groups(self._kept), self._suspects.left_out(self._grid)
        )
        if self._meters.size != self._grid.rows.usual_voltage:
            self._meters, self._detector = Meters.of(self._grid, readings.columns), None

    def _file(self, readings: Readings) -> None:
        """Make way for a new episode."""
        current, kept = self._current, self._kept
        if current:
            self._suspects.convict(current)
        if kept and ((current and current.groups) or not kept.is_held(readings)):
            self._known = [group for group in self._groups(kept) if group.probability >= BELIEVED]
            self._kept = None
        if current and current.groups:
            self._kept = current
            if any(group.probability >= BELIEVED for group in current.groups):
                self._timeline.quiet = 0
        self._current = None

    def _arm(self, episode: Episode, readings: Readings) -> None:
        """Start a detector from the last survey, on the frames from `episode` on."""
        survey = self._examiner.survey
        assert survey
        inquiry = survey.inquiry
        self._detector = Detector(self._grid, inquiry.scorer.status(inquiry.best), survey)
        self._unsurveyed = 0
        first = int(readings.position.searchsorted(episode.frames(readings)[1].position[0]))
        stop = int(readings.position.searchsorted(self._timeline.position, "right"))
        for values in np.ascontiguousarray(readings.values[:, :, first:stop].transpose(2, 0, 1)):
            self._detector.jumped(self._meters, values)

    def _belief(self, readings: Readings | None = None) -> Posterior:
        grid, survey = self._grid, self._examiner.survey
        observed, noise_sd, improvement = np.zeros(0, bool), np.full(grid.buses, np.nan), np.zeros(grid.buses)
        if survey:
            observed = survey.inquiry.observed() & survey.inquiry.fits
            injections = slice(grid.rows.injection, grid.rows.flow)
            read = ~np.isnan(survey.everything.mean[injections, 0])
            noise_sd = np.where(read, np.sqrt(survey.noise.jitter[injections].mean(axis=1)), np.nan)
        for episode in self._episodes:
            if episode.improvement is not None and readings and episode.is_held(readings):
                improvement = improvement + episode.improvement
        t = self._timeline.frames[-1][1] if self._timeline.frames else 0.0
        suspects = self._suspects.listed(grid, self._current, t)
        return belief(
            grid,
            self._groups(*self._episodes),
            observed,
            noise_sd,
            improvement,
            suspects,
            self._warnings(readings),
        )

    def _warnings(self, readings: Readings | None) -> list[Caveat]:
        warnings = []
        if self._current and not self._current.fits:
            message = "nothing explains the readings, so no change can be told; run `topowatch check`"
            warnings.append(Caveat(code="poor_fit", message=message))
        if readings and (
            unknown := {
                repr(readings.columns[c].branch) for c in np.flatnonzero(self._meters.row < 0).tolist()
            }
        ):
            message = (
                f"the network has no branch {', '.join(sorted(unknown)[:10])}, so those readings are not used"
            )
            warnings.append(Caveat(code="unknown_branch", message=message))
        return warnings


def _asked_since(episode: Episode, readings: Readings) -> bool:
    return bool(episode.frames(readings)[1].requested.any())
