"""A span of frames as each meter's mean, and the noise in that mean."""

from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.circuits import Grid

_GUIDES = 40  # meters that show how the grid moved
_NEARER = 6.0  # a bus that was asked is near the event, and moves more than most
_WANDER, _WANDER_LAG = 0.88, 8  # lag-one correlation, as measured on real sensors; the lag that shows it
_DEFAULT_NOISE, _LEAST_NOISE = 1e-3, 2e-5


def _variogram(frames: Floats, lag: int) -> tuple[Floats, Ints]:
    """Per cell: half the mean square difference over `lag` frames, with steps left out, and their count."""
    found, count = np.full(frames.shape[1:], np.nan), np.zeros(frames.shape[1:], np.int64)
    read = ~np.isnan(frames).all(axis=0)
    squares, mean = (frames[lag:, read] - frames[:-lag, read]) ** 2 / 2, np.inf
    for _ in range(3):
        kept = squares <= 12 * mean
        mean = np.where(kept, squares, 0).sum(axis=0) / np.maximum(kept.sum(axis=0), 1)
    found[read], count[read] = mean, kept.sum(axis=0)
    return found, count


@dataclass(frozen=True, eq=False)
class Noise:
    jitter: Floats  # (meters, 2): half the variance of the step from one frame to the next
    wander: float  # the variance of the slow part, as a multiple of that
    scale: float  # a typical injection

    @classmethod
    def of(cls, grid: Grid, frames: Floats) -> "Noise":
        """From frames with no large step among them, or few."""
        buses = grid.buses
        jitter, count = _variogram(frames, 1)
        size = np.ones(jitter.shape)
        size[buses:] = (
            np.nan_to_num(np.hypot(*frames[-1, buses:].T), nan=grid.scale)[:, None] + 0.1 * grid.scale
        )
        # Few readings may agree by chance, so each meter is drawn toward what its kind shows.
        for rows, part in ((slice(buses), 0), (slice(buses), 1), (slice(buses, None), slice(None))):
            relative, known = jitter[rows, part] / size[rows, part] ** 2, count[rows, part]
            usual = np.median(relative[known > 2]) if (known > 2).any() else _DEFAULT_NOISE**2
            drawn = (np.nan_to_num(relative) * known + 6 * usual) / (known + 6)
            jitter[rows, part] = (1.1 * drawn + _LEAST_NOISE**2) * size[rows, part] ** 2
        # Voltage magnitudes hardly follow the load, so their slow part is the sensors'.
        wander, magnitudes = 2.0, frames[:, :buses, 1]
        if len(frames) >= 3 * _WANDER_LAG:
            slow, known = _variogram(magnitudes, _WANDER_LAG)
            if (known > _WANDER_LAG).any():
                growth = np.median((slow / jitter[:buses, 1])[known > _WANDER_LAG])
                wander = float(np.clip(1.3 * (growth - 1) / (_WANDER - _WANDER**_WANDER_LAG), 0, 10))
        return cls(jitter, wander, grid.scale)

    def share(self, count: Floats) -> Floats:
        """The variance of a mean of `count` frames, as a multiple of `jitter`."""
        rho = _WANDER
        slow = (1 + rho) / (1 - rho) - 2 * rho * (1 - rho**count) / (count * (1 - rho) ** 2)
        share: Floats = (max(1 - (1 - rho) * self.wander, 0) + self.wander * slow) / count
        return share


@dataclass(frozen=True, eq=False)
class Summary:
    mean: Floats  # (meters, 2); NaN where there is no reading
    variance: Floats  # of the mean's noise
    dark: Bools  # per bus: its voltage reads as zero

    @classmethod
    def of(cls, frames: Floats, dark: Bools, noise: Noise) -> "Summary":
        read = ~np.isnan(frames)
        count = read.sum(axis=0)
        mean = np.where(count > 0, frames.sum(axis=0, where=read), np.nan) / np.maximum(count, 1)
        variance = noise.jitter * noise.share(np.maximum(np.arange(len(frames) + 1.0), 1))[count]
        buses = dark.shape[1]
        for rows, part in (
            (slice(buses), 0),
            (slice(buses), 1),
            (slice(buses, None), 0),
            (slice(buses, None), 1),
        ):
            size = np.ones(buses) if rows.stop else np.hypot(*np.nan_to_num(mean[rows]).T) + 0.3 * noise.scale
            _allow_for_gaps(
                frames[:, rows, part],
                size,
                mean[rows, part],
                variance[rows, part],
                turns=bool(rows.stop and not part),
            )
        return cls(mean, variance, dark.sum(axis=0) > count[:buses, 1])

    def without(self, rows: Ints) -> "Summary":
        mean = self.mean.copy()
        mean[rows] = np.nan
        return Summary(mean, self.variance, self.dark)


def _allow_for_gaps(frames: Floats, size: Floats, mean: Floats, variance: Floats, *, turns: bool) -> None:
    """A meter with only some frames, as a reply has, is off by however the grid moved in the others."""
    read = ~np.isnan(frames)
    count = read.sum(axis=0)
    partial, fullest = (
        np.flatnonzero((count > 0) & (count < count.max())),
        np.flatnonzero(count >= 0.8 * count.max()),
    )
    if not len(partial):
        return
    guides = fullest[:: len(fullest) // _GUIDES + 1]
    off = (read[:, partial] / count[partial]).T @ (
        np.nan_to_num(frames[:, guides] - mean[guides]) / size[guides]
    )
    if turns:
        mean[partial] -= off.mean(axis=1)
        off -= off.mean(axis=1, keepdims=True)
    by_noise = np.mean(variance[guides] / size[guides] ** 2) * (count.max() / count[partial] - 1)
    variance[partial] += _NEARER * np.maximum((off**2).mean(axis=1) - 1.5 * by_noise, 0) * size[partial] ** 2
