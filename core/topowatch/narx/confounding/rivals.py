"""Functions of time that nodes may share: levels, a trend, cycles, and the mean course of replicates."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from topowatch.arrays import Floats, Ints
from topowatch.narx.model.outliers import running_median
from topowatch.narx.model.record import Record

_MOST_COLUMNS = 200  # of one rival
_FRAMES_PER_COLUMN = 3
LONG_SERIES = 40  # frames in a series that can have a trend or a cycle of its own
_FRAMES_PER_BEND = 8  # of a trend
_TREND_SIZES, _COURSE_SIZES, _HARMONICS = (1, 2, 4, 8, 16, 32), (1, 2, 4, 8, 16, 32, 64), (1, 2, 4, 8, 12)
_PEAKS = 2
_FEWEST_TURNS = 2.5  # a slower cycle is a trend
_PADDING = 8
_MOST_STEPS = 10
_SUDDEN = 4.0  # how much more a step's first frame may count than the rest; alone, it is an outlier


class Family(NamedTuple):
    """Nested rivals of one kind: each is the first so many of `columns`."""

    kind: str
    columns: Floats  # (columns, frames)
    sizes: list[int]
    cost: float = 0.0  # the log prior odds against it, for having been searched for
    period: float | None = None
    column_cost: float = 0.0  # the same, where each column was

    def price(self, size: int) -> float:
        return self.cost * bool(size) + self.column_cost * size


def families(record: Record, nodes: list[int]) -> Iterator[Family]:
    most = min(_MOST_COLUMNS, int(np.count_nonzero(record.depth)) // _FRAMES_PER_COLUMN)
    for family in _families(record, nodes):
        if sizes := sorted({size for size in family.sizes if 0 < size <= min(most, len(family.columns))}):
            yield family._replace(columns=family.columns[: sizes[-1]], sizes=sizes)


def _families(record: Record, nodes: list[int]) -> Iterator[Family]:
    starts = [start for start, _ in record.spans]
    if len(starts) > 1:
        yield _levels(record, starts)
        ages, rank = np.unique(np.round(record.age / record.period, 2), return_inverse=True)
        count = min(len(ages) - 2, _MOST_COLUMNS)
        yield Family("course", _curves((rank - 0.5) / max(len(ages) - 1, 1), count), [*_COURSE_SIZES, count])
    spans = [(start, stop) for start, stop in record.spans if stop - start >= LONG_SERIES]
    if not 0 < len(spans) <= _MOST_COLUMNS // 2:
        return
    count = min(max(stop - start for start, stop in spans) // _FRAMES_PER_BEND, _TREND_SIZES[-1])
    through = np.concatenate([record.age[a:b] / (record.age[b - 1] or 1) for a, b in record.spans])
    yield _in_each("trend", spans, _curves(through, count), _TREND_SIZES)
    yield _steps(record, nodes)
    for period in _periods(record, spans, nodes):
        turn = 2 * np.pi * record.age / period
        count = min(max(int(period / record.period / 2 + 0.01), 1), _HARMONICS[-1])
        waves = [wave(harmonic * turn) for harmonic in range(1, count + 1) for wave in (np.cos, np.sin)]
        # Two more columns allow for an error in the period, and for a cycle that grows or fades.
        columns = np.array([*waves[:2], *(waves[:2] * (through - 0.5)), *waves[2:]])
        family = _in_each("cycle", spans, columns, (2, *(2 + 2 * min(k, count) for k in _HARMONICS)))
        yield family._replace(cost=float(np.log(len(record))), period=period)


def _levels(record: Record, starts: list[int]) -> Family:
    columns = np.zeros((len(starts) - 1 if len(starts) <= _MOST_COLUMNS else 0, len(record)))
    for column, (start, stop) in zip(columns, pairwise(starts), strict=False):
        column[start:stop] = 1.0
    return Family("levels", columns, [len(columns)])


def _steps(record: Record, nodes: list[int]) -> Family:
    """Steps in level, as between batches that nobody has labelled, by binary segmentation.

    Each is put where it best helps the nodes' last values to predict the next. It has a second column for
    its first frame, since a step in the readings alone is sudden.
    """
    (frames,) = np.nonzero(record.depth)
    pair = np.array([record.filled[nodes][:, frames], record.filled[nodes][:, frames - 1]])
    cuts = {0, *(np.flatnonzero(np.diff(record.series[frames])) + 1).tolist()}
    place, columns = np.arange(len(frames)), list[Floats]()
    for _ in range(_MOST_STEPS if len(frames) >= LONG_SERIES else 0):
        firsts = np.array(sorted(cuts))
        sizes = np.diff(firsts, append=len(frames))
        now, before = pair - np.repeat(np.add.reduceat(pair, firsts, axis=2) / sizes, sizes, axis=2)
        before /= np.linalg.norm(before, axis=1, keepdims=True) + 1e-300
        residual = now - before * (now * before).sum(axis=1, keepdims=True)
        residual /= np.linalg.norm(residual, axis=1, keepdims=True) + 1e-300
        left, size = place - np.repeat(firsts, sizes), np.repeat(sizes, sizes)
        norm = left * (size - left) / size - (before.cumsum(axis=1) - before) ** 2
        lasting = (residual.cumsum(axis=1) - residual) ** 2 / norm.clip(1e-3)
        gain = (lasting + np.minimum(residual**2, _SUDDEN * lasting)).sum(axis=0)
        gain[np.minimum(left, size - left) < _FRAMES_PER_BEND] = 0
        if gain.max() * len(frames) < len(nodes) + 2 * np.log(len(frames)):
            break
        cuts.add(cut := int(gain.argmax()))
        later = (np.arange(len(record)) >= frames[cut]) & (record.series == record.series[frames[cut]])
        columns += [later * 1.0, (np.arange(len(record)) == frames[cut]) * 1.0]
    counts = list(range(2, len(columns) + 1, 2))
    return Family("levels", np.array(columns), counts, column_cost=float(np.log(len(record))) / 2)


def _curves(through: Floats, count: int) -> Floats:
    """A line, a parabola, and then ever faster cosines, over 0 to 1."""
    cosines = np.cos(np.pi * np.arange(1, max(count - 1, 1))[:, None] * through)
    return np.concatenate([[2 * through - 1, (2 * through - 1) ** 2], cosines])[: max(count, 0)]


def _in_each(kind: str, spans: list[tuple[int, int]], columns: Floats, sizes: tuple[int, ...]) -> Family:
    """The same functions with separate coefficients in each series."""
    columns = columns[: _MOST_COLUMNS // len(spans)]
    found = np.zeros((len(columns), len(spans), columns.shape[1]))
    for place, (start, stop) in enumerate(spans):
        part = columns[:, start:stop]
        found[:, place, start:stop] = part - part.mean(axis=1, keepdims=True)
    return Family(kind, found.reshape(-1, columns.shape[1]), [size * len(spans) for size in sizes])


def _periods(record: Record, spans: list[tuple[int, int]], nodes: list[int]) -> list[float]:
    """The highest peaks of the nodes' periodograms above their surroundings."""
    places: list[Ints] = [np.round(record.age[a:b] / record.period).astype(int) for a, b in spans]
    length = max(int(place[-1]) for place in places) + 1
    if length > _PADDING * len(record):
        return []
    size = next_fast_len(_PADDING * length, real=True)
    power = np.zeros((len(nodes), size // 2 + 1))
    for (start, stop), place in zip(spans, places, strict=True):
        values, on_grid = record.filled[nodes, start:stop], np.zeros((len(nodes), place[-1] + 1))
        on_grid[:, place] = values - values.mean(axis=1, keepdims=True)
        power += np.abs(np.fft.rfft(on_grid * np.hanning(place[-1] + 1), size)) ** 2
    around = running_median(power[:, ::_PADDING], 15).repeat(_PADDING, axis=1)
    height = np.log1p(power / (around[:, : power.shape[1]] + 1e-300) / 4).sum(axis=0)
    height[: int(_FEWEST_TURNS * size / length)] = 0
    periods = []
    for _ in range(_PEAKS):
        peak = int(height.argmax())
        near = np.arange(max(peak - _PADDING // 2, 1), min(peak + _PADDING // 2 + 1, len(height)))
        level = np.log((power[:, near] / (around[:, peak, None] + 1e-300)).sum(axis=0) + 1e-300)
        # The logarithm of a tapered peak is nearly a parabola.
        bend, slope, _ = np.polyfit(near - peak, level, 2)
        exact = peak + np.clip(-slope / (2 * bend), -_PADDING / 2, _PADDING / 2) if bend < 0 else peak
        if height[peak] > 0:
            periods.append(float(size / exact * record.period))
        height[max(peak - 2 * _PADDING, 0) : peak + 2 * _PADDING] = 0
    return periods
