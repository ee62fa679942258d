"""Steps that no one channel shows: a filter matched to each branch, over the newest steady frames."""

import math
from dataclasses import replace

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.hypotheses.comparison import Baseline, Earlier, Scatter, with_baseline
from topowatch.grid.hypotheses.operation import Level
from topowatch.grid.hypotheses.scorer import Scorer
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import share_of_jitter

EVERY = 8  # frames
_AGES, _LEAST_BEFORE, _TUNED_TO = (8, 16, 24, 32), 12, 24.0  # frames
_CALM = frozenset([Level(Scatter.LOAD, -2), Level(Scatter.GENERATION, -2), Level(Scatter.SETPOINT, -1)])
_ALARM = 8.0  # squared standard deviations beyond the largest that chance gives. It only starts a search
_MEMORY = 0.05  # how fast a branch's usual statistic follows it


class MatchedFilter:
    """A change in the readings gives each branch's equation a score g, and g' M^-1 g is chi-squared with two
    degrees of freedom if the branch is as it was. Each test costs one solve of a factorised system.
    """

    def __init__(self, channels: Channels, baseline: Baseline, rows: Ints) -> None:
        """`rows` are the channels in a frame."""
        grid, summary = channels.grid, baseline.summary.widened(len(channels))
        self.baseline, self.rows, self._wander = baseline, rows, summary.wander
        quiet = replace(summary, variance=summary.jitter * self._share(_TUNED_TO))
        quiet = quiet.without(np.flatnonzero(~summary.synchronised))
        case = with_baseline(channels, replace(baseline, summary=quiet), quiet, 0.0, Earlier.nothing(grid))
        problem = Scorer(case).problem(_CALM)[0]
        found = Sensitivities(problem, problem.linearise(case.start))
        self._read = np.flatnonzero(case.cells[rows])
        self._drops = grid.at.drop[problem.model.closed]
        self._scores = found.linear_scores(case.meters[rows[self._read]], self._drops)
        information = found.residuals[1][self._drops]
        least = 1e-4 * np.trace(information, axis1=1, axis2=2)[:, None, None] + 1.0
        self._inverse = np.linalg.inv(information + least * np.eye(2))
        self._usual = np.full(len(self._drops), 2.0)

    def step_age(self, frames: Floats) -> int | None:
        """How many of these (frames, rows, 2) come after a step, if there is one."""
        ages = [age for age in _AGES if len(frames) - age >= _LEAST_BEFORE]
        if not ages or not len(self._drops) or not len(self._read):
            return None
        frames = frames[:, self._read].astype(float)
        squares = np.array([self._squares(frames, age) for age in ages])
        # Loads that walk, or swing, raise every branch's statistic.
        strength = squares / np.maximum(self._usual / 2, max(np.median(squares) / 1.4, 1))
        self._usual += _MEMORY * (np.minimum(squares[-1], 10 * self._usual) - self._usual)
        if strength.max() < 2 * math.log(len(self._drops)) + _ALARM:
            return None
        age, branch = np.unravel_index(strength.argmax(), strength.shape)
        # The time of a step is where it splits that branch's scores best.
        series = np.array([self._scores(frame - frames[0])[branch] for frame in frames])
        along = (
            series
            @ self._inverse[branch]
            @ (series[-ages[age] :].mean(axis=0) - series[: -ages[age]].mean(axis=0))
        )
        after = np.arange(1, min(len(frames) - _LEAST_BEFORE // 2, _AGES[-1] + EVERY))
        sums = np.cumsum(along[::-1] - along.mean())[: len(after)]
        return int(after[(sums / np.sqrt(after * (len(frames) - after))).argmax()])

    def _squares(self, frames: Floats, age: int) -> Floats:
        scores = self._scores(frames[-age:].mean(axis=0) - frames[:-age].mean(axis=0))
        noisier = (self._share(age) + self._share(len(frames) - age)) / (2 * self._share(_TUNED_TO))
        return np.einsum("bi,bij,bj->b", scores, self._inverse, scores) / max(noisier, 1)

    def _share(self, frames: float) -> float:
        return float(share_of_jitter(np.array(frames), self._wander))
