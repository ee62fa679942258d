"""A stretch of steady frames, and what it says when set against the frames before it or against the model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.causes import BRANCH_KINDS, Cause
from topowatch.grid.circuits import Grid
from topowatch.grid.comparison import Baseline, with_baseline, with_model
from topowatch.grid.groups import Group, grouped, status_of
from topowatch.grid.improvement import improvement
from topowatch.grid.inquiry import Fault, Inquiry
from topowatch.grid.meters import Meters, read_frames
from topowatch.grid.spares import from_leaks
from topowatch.grid.summary import Noise, Summary
from topowatch.tracking.estimator import Readings

Span = tuple[float, float]  # the first and last position

LONGEST = 60  # frames on either side
_LEAST_BEFORE = 3
_SAG = np.log(0.9)


@dataclass(eq=False)
class Episode:
    before: Span | None
    after: Span
    since: float
    branch_odds: float = 1.0
    groups: list[Group] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    dead_sensors: list[int] = field(default_factory=list)
    improvement: Floats | None = None
    fits: bool = True
    causes: list[Cause] = field(default_factory=list)  # where the next search starts
    basis: tuple[object, ...] = ()  # what it was last examined on

    def frames(self, readings: Readings) -> tuple[Readings | None, Readings]:
        return self.before and _within(readings, self.before), _within(readings, self.after)

    def is_held(self, readings: Readings) -> bool:
        before, after = self.frames(readings)
        return len(after) > 0 if before is None else len(before) >= _LEAST_BEFORE


class Survey(NamedTuple):
    """Steady frames against the model."""

    inquiry: Inquiry
    baseline: Baseline
    noise: Noise
    everything: Summary  # with the channels that were left out
    streaming: Bools  # (meters, 2)


class Examiner:
    """Keeps the last survey, since a step is looked at several times against the same frames."""

    def __init__(self, grid: Grid, rivals: Sequence[Cause] = ()) -> None:
        self.grid = grid
        self.survey: Survey | None = None
        self.rivals = rivals  # the last survey's, where the next one starts
        self._surveyed: tuple[object, ...] = ()

    def examine(self, episode: Episode, readings: Readings, known: list[Group], left_out: Ints) -> None:
        before, after = episode.frames(readings)
        counts = [np.count_nonzero(~np.isnan(part.values)) for part in (before, after) if part is not None]
        basis = (
            status_of(self.grid, known).tobytes(),
            left_out.tobytes(),
            episode.before,
            episode.after,
            counts,
        )
        if basis == episode.basis:
            return
        inquiry = self._inquire(episode, readings, known, left_out)
        if spares := from_leaks(inquiry):
            wider = Examiner(self.grid.with_spares(spares), self.rivals)
            other = wider._inquire(replace(episode, causes=[]), readings, known, left_out)
            options = (option for group in grouped(other.explanations(), 0) for option in group.options)
            if other.score > inquiry.score and any(option.branch >= self.grid.branches for option in options):
                self.grid, self.survey, self._surveyed = wider.grid, wider.survey, wider._surveyed
                inquiry = other
        episode.causes = inquiry.likeliest
        episode.basis, episode.fits = basis, inquiry.fits
        episode.groups = grouped(inquiry.explanations(), episode.since) if inquiry.fits else []
        episode.faults, episode.dead_sensors = inquiry.faults(), inquiry.dead_sensors()
        episode.improvement = improvement(inquiry) if inquiry.fits else None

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

    def _inquire(self, episode: Episode, readings: Readings, known: list[Group], left_out: Ints) -> Inquiry:
        grid, status, (before, after) = self.grid, status_of(self.grid, known), episode.frames(readings)
        meters, parts = Meters.of(grid, after.columns), [after] if before is None else [before, after]
        frames, dark = read_frames(meters, np.concatenate([part.values for part in parts], axis=2))
        cut = len(frames) - len(after)
        # A bus that has come back to life has no baseline.
        if before is None or (dark[cut - 1] & ~np.isnan(frames[-1, : grid.buses, 1])).any():
            self._surveyed = ()
            self.rivals = episode.causes or self.rivals
            return self._survey(frames[cut:], dark[cut:], known, left_out, episode.branch_odds).inquiry
        count = np.count_nonzero(~np.isnan(before.values))
        basis = status.tobytes(), left_out.tobytes(), before.position[0], before.position[-1], count
        if self.survey is None or basis != self._surveyed:
            self.survey, self._surveyed = self._survey(frames[:cut], dark[:cut], known, left_out, 0), basis
        summary = Summary.of(frames[cut:], dark[cut:], self.survey.noise)
        return Inquiry(
            with_baseline(grid, status, self.survey.baseline, summary), episode.branch_odds, episode.causes
        )

    def _survey(self, frames: Floats, dark: Bools, known: list[Group], left_out: Ints, odds: float) -> Survey:
        noise = Noise.of(self.grid, frames)
        summary = Summary.of(frames, dark, noise)
        comparison = with_model(self.grid, status_of(self.grid, known), summary.without(left_out))
        inquiry = Inquiry(comparison, odds, self.rivals)
        streaming = 2 * np.isfinite(frames[-10:]).sum(axis=0) > len(frames[-10:])
        self.rivals, self.survey = (
            [cause for cause in inquiry.likeliest if cause[0] not in BRANCH_KINDS],
            Survey(inquiry, inquiry.baseline(), noise, summary, streaming),
        )
        return self.survey


def _within(readings: Readings, span: Iterable[float]) -> Readings:
    first, last = span
    stop = int(readings.position.searchsorted(last, "right"))
    return readings.span(max(int(readings.position.searchsorted(first)), stop - LONGEST), stop)
