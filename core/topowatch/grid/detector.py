"""The test that every frame takes: has any branch's flow stepped away from what the rest implies?"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from topowatch.arrays import Complexes, Floats, Ints
from topowatch.grid.circuits import Grid
from topowatch.grid.comparison import Doubt, with_baseline
from topowatch.grid.estimation.block_ldl import solve
from topowatch.grid.evidence import Evidence
from topowatch.grid.examiner import Survey
from topowatch.grid.meters import Meters, read_frame, read_frames
from topowatch.grid.summary import Summary
from topowatch.inference.compiled import compiled
from topowatch.tracking.estimator import Readings

REACH = 24  # frames: the oldest step that a scan can find
_KEPT = 64  # frames
_MOST_FRAMES = 200  # that the slow jitter remembers
_LEAST_BEFORE = 8
_TUNED_TO = 8.0  # frames: the scores have unit variance for a mean of this many
_DRIFT_SHARE = 0.3  # of that variance, which is allowed whatever the noise
_QUIET_GENERATION = 0.1  # over a second, generators move less than the search allows them to
_LEAST_JITTER = 0.02
_LEAST_SQUARE = 1e-8
_EXPECTED = 2.2  # how much more a step counts where a change may be undone
_JUMP = 60.0  # squared standard deviations from one frame to the next
_ECHO, _ECHO_DECAY, _ECHO_FRAMES = 0.02, 0.7, 10  # a jump this much weaker than the last is only its swing


class Step(NamedTuple):
    strength: float  # squared standard deviations, beyond what chance gives
    age: int  # frames since it, counting the first


class Detector:
    """Each frame costs one solve of a system that is already factorised."""

    def __init__(self, grid: Grid, status: Complexes, survey: Survey) -> None:
        baseline, noise = survey.baseline, survey.noise
        mean = np.where(survey.streaming, baseline.summary.mean, np.nan)
        quiet = Summary(mean, noise.jitter * noise.share(np.array(_TUNED_TO)), np.zeros(grid.buses, bool))
        comparison = with_baseline(grid, status, baseline, quiet)
        comparison.doubts[Doubt.GENERATION] *= _QUIET_GENERATION
        linear = Evidence(comparison, 0)
        self._pattern, self._factor = grid.pattern, linear.system.blocks
        self._load, self._read = _operators(linear)
        self._vector = np.zeros(4 * grid.buses + mean.size)  # the solution, then each meter's change
        self._level, self._rows = np.full((2, *mean.shape), np.nan)
        self._usual_angle, self._dark = np.full(grid.buses, np.nan), np.zeros(grid.buses, bool)
        self._scores = np.zeros((_KEPT, self._read.shape[0]), np.float32)
        self._jitter = np.full((2, self._read.shape[0]), _TUNED_TO)  # followed slowly, and quickly
        self._shares = noise.share(np.maximum(np.arange(_KEPT + 1.0), 1))
        self._lift = np.repeat(np.where(status == grid.as_modelled, 1, _EXPECTED), 2)
        self._count, self._peak, self._last_jump = 0, 0.0, 0

    def jumped(self, meters: Meters, values: Floats) -> bool:
        """Take a frame's (fields, columns) values."""
        read_frame(meters, values, self._usual_angle, self._rows, self._dark)
        solution, change = self._vector[: self._load.shape[0]], self._vector[self._load.shape[0] :]
        _hold(self._rows.ravel(), self._level.ravel(), change)
        solution[:] = self._load @ change
        solve(self._pattern, self._factor, solution.reshape(-1, 4))
        strength, size = _push(self._read @ self._vector, self._scores, self._count, self._jitter)
        self._count += 1
        jumped = strength > _JUMP and size > _ECHO * self._peak
        self._peak *= _ECHO_DECAY * (self._count - self._last_jump < _ECHO_FRAMES)
        if jumped:
            self._peak, self._last_jump = max(self._peak, size), self._count
        return jumped

    def scan(self) -> Step:
        """The clearest step in the last frames."""
        strength, age = _scan(self._scores, self._count, self._jitter[0], self._shares, self._lift)
        # The jitter is only an estimate, and the more scores there are, the larger is the largest by chance.
        freedom = 0.7 * min(self._count + 1, _MOST_FRAMES)
        return Step(freedom * math.log1p(strength / freedom) - 2 * math.log(self._scores.shape[1]), age)


def steady_frames(meters: Meters, readings: Readings) -> int:
    """How many of the first few frames, which no detector has seen, come after their last jump."""
    frames = read_frames(meters, readings.values)[0].reshape(len(readings), -1)
    squares = np.diff(frames[:, np.isfinite(frames).all(axis=0)], axis=0) ** 2
    if not squares.size:
        return len(readings)
    if len(squares) < 3:  # too few to tell noise from a step
        return 1
    usual = np.median(squares, axis=0)
    against = squares / (usual + np.median(usual) + _LEAST_SQUARE)
    jumps = np.flatnonzero(np.count_nonzero(against > _JUMP, axis=1) > 1)
    return len(squares) - int(jumps[-1]) if len(jumps) else len(readings)


def _operators(linear: Evidence) -> tuple[csr_array, csr_array]:
    """From the meters' changes to the system's right side; and from its solution and them to the scores."""
    grid, nothing = linear.grid, frozenset[int]()
    through = linear.screen(nothing, afresh=True).through
    system, variance, rows, buses = linear.system, linear.problem(nothing).variance, grid.rows, grid.buses
    cells, unknowns = 2 * rows.usual_voltage, 4 * buses
    meter, usual = variance[: rows.flow], variance[rows.usual_injection : rows.leak]
    by_bus = np.c_[1 / meter[:buses], usual / (usual + meter[buses:])]
    bus_unknowns = 4 * grid.pattern.place[:, None] + np.arange(4)
    bus_cells = np.arange(2 * rows.flow).reshape(2, buses, 2).transpose(1, 0, 2).reshape(buses, 4)

    ends = bus_unknowns[grid.end_bus].reshape(-1, 2, 2, 2).transpose(0, 2, 1, 3).reshape(-1, 8)
    flow_cells = np.arange(2 * rows.flow, cells).reshape(-1, 4)
    weighed = system.weight[:, :, None] * system.passed
    feeds = np.concatenate([system.jacobian.transpose(0, 2, 1) @ weighed, system.passed], axis=1)
    by_branch = feeds - np.eye(8, 4, -4)
    scale = np.where(through * grid.scale**2 > 1e-2, 1 / np.sqrt(np.maximum(through, 1e-30)), 0)
    passing = scale[:, :, None] * np.c_[np.eye(2), -np.eye(2)]
    scores = np.arange(2 * grid.branches).reshape(-1, 2, 1)
    load = [(by_bus, bus_unknowns, bus_cells), (by_branch, ends[:, :, None], flow_cells[:, None])]
    read = [
        (passing @ feeds.transpose(0, 2, 1), scores, ends[:, None]),
        (-passing @ weighed, scores, unknowns + flow_cells[:, None]),
    ]
    return _sparse(load, (unknowns, cells)), _sparse(read, (2 * grid.branches, unknowns + cells))


def _sparse(parts: Sequence[tuple[Floats, Ints, Ints]], shape: tuple[int, int]) -> csr_array:
    flat = [[array.ravel() for array in np.broadcast_arrays(*part)] for part in parts]
    values, rows, columns = map(np.concatenate, zip(*flat, strict=True))
    kept = values != 0
    return coo_array((values[kept], (rows[kept], columns[kept])), shape=shape).tocsr()


@compiled
def _hold(readings: Floats, level: Floats, change: Floats) -> None:
    """A missing reading is taken to be as it last was."""
    for cell in range(len(readings)):
        if not np.isnan(readings[cell]):
            if np.isnan(level[cell]):
                level[cell] = readings[cell]
            change[cell] = readings[cell] - level[cell]


@compiled
def _push(scores: Floats, kept: Floats, count: int, jitter: Floats) -> tuple[float, float]:
    """Keep the scores. Returns the largest squared jump against the jitter, and in itself."""
    strength, size = 0.0, 0.0
    slow, quick = max(1 / (count + 2), 2 / _MOST_FRAMES), max(1 / (count + 2), 0.06)
    for k in range(len(scores)):
        square = (scores[k] - kept[(count - 1) % _KEPT, k]) ** 2 / 2
        kept[count % _KEPT, k] = scores[k]
        if count:
            usual = max(jitter[0, k], jitter[1, k], _LEAST_JITTER)
            strength, size = max(strength, square / usual), max(size, square)
            jitter[0, k] += slow * (min(square, 9 * usual) - jitter[0, k])
            jitter[1, k] += quick * (min(square, 16 * usual) - jitter[1, k])
    return strength, size


@compiled
def _scan(kept: Floats, count: int, jitter: Floats, shares: Floats, lift: Floats) -> tuple[float, int]:
    frames, series = min(count, _KEPT), kept.shape[1]
    total, recent = np.zeros(series), np.zeros(series)
    for frame in range(frames):
        for k in range(series):
            total[k] += kept[frame, k]
    strongest, sharpest, age = 0.0, 0.0, 0
    for after in range(1, min(REACH, frames - _LEAST_BEFORE) + 1):
        before, frame = frames - after, (count - after) % _KEPT
        share, strength, sharpness = shares[after] + shares[before], 0.0, 0.0
        for k in range(series):
            recent[k] += kept[frame, k]
            square = lift[k] * (recent[k] / after - (total[k] - recent[k]) / before) ** 2
            strength = max(strength, square / (share * jitter[k] + _DRIFT_SHARE))
            sharpness = max(sharpness, square / (jitter[k] + _DRIFT_SHARE))
        strongest = max(strongest, strength)
        # The time of a step is where it splits the frames best, whatever the allowance for drift.
        sharpness *= after * before / frames
        if sharpness > sharpest:
            sharpest, age = sharpness, after
    return strongest, age
