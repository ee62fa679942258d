"""Steps that no one channel shows: a filter matched to each branch, over the newest steady frames."""

import math
from dataclasses import replace

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.compiled import compiled
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.hypotheses.comparison import Baseline, Earlier, Scatter
from topowatch.grid.hypotheses.operation import Level
from topowatch.grid.hypotheses.scorer import Scorer
from topowatch.grid.hypotheses.tables import with_baseline
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import share_of_jitter
from topowatch.grid.monitoring.step_detector import KEPT, StepDetector

EVERY = 8  # frames
_OLDEST, _LEAST_BEFORE, _TUNED_TO = 32, 16, 24  # frames
_CALM = frozenset([Level(Scatter.LOAD, -2), Level(Scatter.GENERATION, -2), Level(Scatter.SETPOINT, -1)])
_SWINGING = frozenset([Level(Scatter.GENERATION, 3)])
_ALARM = 16.0  # squared standard deviations beyond chance's usual largest: a needless search a minute
_MEMORY = 0.05  # how fast a branch's usual statistic follows it


class MatchedFilter:
    """A change in the readings gives each branch's equation a score g, and g' M^-1 g is chi-squared with two
    degrees of freedom if the branch is as it was. Each test costs one solve of a factorised system.
    """

    def __init__(self, channels: Channels, baseline: Baseline, rows: Ints, swinging: bool) -> None:
        """`rows` are the channels in a frame. While generators swing, it is deaf to what they could do."""
        grid, summary = channels.grid, baseline.summary.widened(len(channels))
        self.baseline, self.swinging = baseline, swinging
        self._share = share_of_jitter(
            np.arange(KEPT + 1.0).clip(1), summary.wander
        )  # by the number of frames
        quiet = replace(summary, variance=summary.jitter * self._share[_TUNED_TO])
        quiet = quiet.without(np.flatnonzero(~summary.synchronised))
        case = with_baseline(channels, replace(baseline, summary=quiet), quiet, 0.0, Earlier.nothing(grid))
        problem = Scorer(case).problem(_SWINGING if swinging else _CALM)[0]
        found = Sensitivities(problem, problem.linearise(case.start))
        self._read = np.flatnonzero(case.cells[rows])
        self._drops = grid.at.drop[problem.model.closed]
        self._scores = found.linear_scores(case.meters[rows[self._read]], self._drops)
        information = found.residuals[1][self._drops]
        least = 1e-4 * np.trace(information, axis1=1, axis2=2)[:, None, None] + 1.0
        self._inverse = np.linalg.inv(information + least * np.eye(2))
        self._usual = np.full(len(self._drops), 2.0)
        self._blocks: dict[
            int, Floats
        ] = {}  # the scores of the mean of `EVERY` frames, by the frame after them
        self._whole = np.empty(0, bool)

    def step_age(self, detector: StepDetector) -> int | None:
        """How many of the detector's steady frames come after a step, if there is one."""
        count = min(detector.steady, KEPT) // EVERY
        if count * EVERY <= _LEAST_BEFORE or not len(self._drops) or not len(self._read):
            return None
        whole = detector.whole(count * EVERY)
        known = self._blocks if np.array_equal(whole, self._whole) else {}
        self._blocks, self._whole = {}, whole
        for stop in range(detector.frame, detector.frame - count * EVERY, -EVERY):
            self._blocks[stop] = known[stop] if stop in known else self._score(detector.mean(stop, EVERY))
        ages = np.arange(EVERY, min(_OLDEST, count * EVERY - _LEAST_BEFORE) + 1, EVERY)
        noisier = (self._share[ages] + self._share[count * EVERY - ages]) / (2 * self._share[_TUNED_TO])
        blocks = np.array(list(self._blocks.values()))
        squares = _squares(blocks, self._inverse, len(ages)) / np.maximum(noisier, 1)[:, None]
        # Loads that walk, or swing, raise every branch's statistic.
        middle = len(self._drops) // 2
        strength = squares / np.maximum(
            self._usual / 2, max(np.partition(squares[-1], middle)[middle] / 1.4, 1)
        )
        self._usual += _MEMORY * (np.minimum(squares[-1], 10 * self._usual) - self._usual)
        if strength.max() < 2 * math.log(len(self._drops)) + _ALARM:
            return None
        age, branch = np.unravel_index(strength.argmax(), strength.shape)
        # The time of a step is where it splits that branch's scores best.
        stops = range(detector.frame - count * EVERY + 1, detector.frame + 1)
        series = np.array([self._score(detector.mean(stop, 1))[branch] for stop in stops])
        series -= series.mean(axis=0)
        along = series @ self._inverse[branch] @ series[-ages[age] :].mean(axis=0)
        after = np.arange(1, min(len(series) - _LEAST_BEFORE // 2, _OLDEST + EVERY))
        sums = np.cumsum(along[::-1])[: len(after)]
        return int(after[(sums / np.sqrt(after * (len(series) - after))).argmax()])

    def _score(self, cells: Floats) -> Floats:
        return self._scores((cells * self._whole).reshape(-1, 2)[self._read])


@compiled
def _squares(blocks: Floats, inverse: Floats, ages: int) -> Floats:
    """(ages, branches): g' M^-1 g, where g is the mean of the first blocks less that of the rest."""
    squares = np.empty((ages, len(inverse)))
    for k in range(len(inverse)):
        first, second, all_first, all_second = 0.0, 0.0, 0.0, 0.0
        for block in range(len(blocks)):
            all_first, all_second = all_first + blocks[block, k, 0], all_second + blocks[block, k, 1]
        for age in range(ages):
            first, second = first + blocks[age, k, 0], second + blocks[age, k, 1]
            a = first / (age + 1) - (all_first - first) / (len(blocks) - age - 1)
            b = second / (age + 1) - (all_second - second) / (len(blocks) - age - 1)
            squares[age, k] = (
                a * a * inverse[k, 0, 0] + 2 * a * b * inverse[k, 0, 1] + b * b * inverse[k, 1, 1]
            )
    return squares
