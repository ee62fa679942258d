"""Sets an episode against the frames before it, or against the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.grid.causes import BRANCH_KINDS, Cause, Kind
from topowatch.grid.circuits import Grid
from topowatch.grid.comparison import Baseline, with_baseline, with_model
from topowatch.grid.episode import Episode
from topowatch.grid.groups import Group, grouped, status_of
from topowatch.grid.improvement import improvement
from topowatch.grid.inquiry import Explanations, Inquiry
from topowatch.grid.meters import Meters, read_frames
from topowatch.grid.spares import from_leaks
from topowatch.grid.summary import Noise, Summary
from topowatch.tracking.estimator import Readings

_BACKWARD_ODDS = 5.0  # the two directions weigh their errors a little differently
_SAG = np.log(0.9)


class Survey(NamedTuple):
    """Steady frames against the model."""

    inquiry: Inquiry
    baseline: Baseline
    noise: Noise
    everything: Summary  # with the channels that were left out
    streaming: Bools  # (meters, 2)


class Examiner:
    """Keeps the last survey, since a step is looked at several times against the same frames."""

    def __init__(self, grid: Grid, rivals: Sequence[Cause] = (), noise: Noise | None = None) -> None:
        self.grid = grid
        self.survey: Survey | None = None
        self.rivals = rivals  # the last survey's, where the next one starts
        self._noise = noise  # if it is known already
        self._surveyed: tuple[object, ...] = ()

    def examine(self, episode: Episode, readings: Readings, known: list[Group], left_out: Ints) -> None:
        before, after = episode.frames(readings)
        counts = [np.count_nonzero(~np.isnan(part.values)) for part in (before, after) if part is not None]
        status = status_of(self.grid, known)
        basis = status.tobytes(), left_out.tobytes(), episode.before, episode.after, counts
        if basis == episode.basis:
            return
        inquiry = self._inquire(episode, before, after, status, left_out)
        if spares := from_leaks(inquiry):
            wider = Examiner(self.grid.with_spares(spares), self.rivals)
            other = wider._inquire(
                replace(episode, causes=[]), before, after, status_of(wider.grid, known), left_out
            )
            options = (option for group in grouped(other.explanations(), 0) for option in group.options)
            if other.score > inquiry.score and any(option.branch >= self.grid.branches for option in options):
                self.grid, self.survey, self._surveyed = wider.grid, wider.survey, wider._surveyed
                inquiry = other
        episode.causes, episode.basis = inquiry.likeliest, basis
        strained = inquiry.comparison.baseline and inquiry.is_strained
        if before and strained and (backward := self._backward(inquiry, before, after, left_out)):
            inquiry, explanations = backward
            episode.faults, episode.dead_sensors = {}, []
        else:
            explanations = inquiry.explanations()
            episode.faults, episode.dead_sensors = inquiry.faults(), inquiry.dead_sensors()
        episode.fits = inquiry.fits
        episode.groups = grouped(explanations, episode.since) if inquiry.fits else []
        episode.improvement = improvement(inquiry) if inquiry.fits else None

    def _backward(
        self, forward: Inquiry, before: Readings, after: Readings, left_out: Ints
    ) -> tuple[Inquiry, Explanations] | None:
        """A line that was open unseen, and has closed, shows as an opening when time is run backward."""
        assert self.survey
        grid, status = self.grid, forward.scorer.status(forward.best)
        status[grid.modelled :] = forward.comparison.status[grid.modelled :]
        episode = Episode(None, (0, 0), 0)
        inquiry = Examiner(grid, self.rivals, self.survey.noise)._inquire(
            episode, after, before, status, left_out
        )
        opened = inquiry.causes.subject[inquiry.scorer.of_kinds(inquiry.best, Kind.OPENED)]
        seen_closed = self.survey.inquiry.observed() & (forward.comparison.status != 0)
        if inquiry.is_strained or not len(opened) or seen_closed[opened].any():
            return None
        if inquiry.score < forward.score - _BACKWARD_ODDS:
            return None
        explanations = [
            (p, {branch: complex(status[branch]) for branch in changed})
            for p, changed in inquiry.explanations()
        ]
        return inquiry, explanations

    def sagging(self, episode: Episode, readings: Readings) -> bool:
        """Whether voltages are down as they are during a fault."""
        before, after = episode.frames(readings)
        if not before:
            return False
        meters = Meters.of(self.grid, readings.columns)
        frames, _ = read_frames(
            meters, np.concatenate([before.values[..., -1:], after.values[..., -1:]], axis=2)
        )
        return bool(np.count_nonzero(np.diff(frames[:, : meters.buses, 1], axis=0) < _SAG) > 1)

    def _inquire(
        self, episode: Episode, before: Readings | None, after: Readings, status: Complexes, left_out: Ints
    ) -> Inquiry:
        grid = self.grid
        meters, parts = Meters.of(grid, after.columns), [after] if before is None else [before, after]
        frames, dark = read_frames(meters, np.concatenate([part.values for part in parts], axis=2))
        cut = len(frames) - len(after)
        # A bus that has come back to life has no baseline.
        if before is None or (dark[cut - 1] & ~np.isnan(frames[-1, : grid.buses, 1])).any():
            self._surveyed = ()
            self.rivals = episode.causes or self.rivals
            return self._survey(frames[cut:], dark[cut:], status, left_out, episode.branch_odds).inquiry
        count = np.count_nonzero(~np.isnan(before.values))
        basis = status.tobytes(), left_out.tobytes(), before.position[0], before.position[-1], count
        if self.survey is None or basis != self._surveyed:
            self.survey, self._surveyed = self._survey(frames[:cut], dark[:cut], status, left_out, 0), basis
        summary = Summary.of(frames[cut:], dark[cut:], self.survey.noise)
        return Inquiry(
            with_baseline(grid, status, self.survey.baseline, summary), episode.branch_odds, episode.causes
        )

    def _survey(self, frames: Floats, dark: Bools, status: Complexes, left_out: Ints, odds: float) -> Survey:
        noise = self._noise or Noise.of(self.grid, frames)
        summary = Summary.of(frames, dark, noise)
        comparison = with_model(self.grid, status, summary.without(left_out))
        inquiry = Inquiry(comparison, odds, self.rivals)
        streaming = 2 * np.isfinite(frames[-10:]).sum(axis=0) > len(frames[-10:])
        self.rivals, self.survey = (
            [cause for cause in inquiry.likeliest if cause[0] not in BRANCH_KINDS],
            Survey(inquiry, inquiry.baseline(), noise, summary, streaming),
        )
        return self.survey
