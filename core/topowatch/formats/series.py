"""Which series a reading belongs to, and how the series of several files meet."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from topowatch.arrays import Floats, Ints
from topowatch.formats.cells import column_order, natural_order
from topowatch.frames import Frames, join_series


def number_series(t: Floats, node: Ints, values: Floats) -> Ints:
    """Each row's series: a new one begins where a time comes again for a channel with another value."""
    key = pd.factorize(t)[0] * (node.max(initial=0) + 1) + node
    series = np.zeros(len(key), np.intp)
    if pd.Index(key).is_unique:
        return series
    clash = np.full(len(key), -1)  # the latest earlier row that this one contradicts
    for field in values:
        rows, earlier = _repeats(key, np.flatnonzero(~np.isnan(field)))
        clash[rows] = np.maximum(clash[rows], np.where(field[rows] != field[earlier], earlier, -1))
    repeated = np.full(len(key), -1)
    rows, earlier = _repeats(key, np.arange(len(key)))
    repeated[rows] = earlier

    start = 0
    for row in np.flatnonzero(clash >= 0).tolist():
        if clash[row] >= start:
            # In a game, the first rows of a new series may equal the old ones by chance.
            cut = row
            while repeated[cut - 1] >= start and (t[cut - 1] == t[row]) != (node[cut - 1] == node[row]):
                cut -= 1
            start, series[cut] = cut, 1
    turn: Ints = pd.Series(key).groupby(key).cumcount().to_numpy()
    # More series than any reading has turns: the rows were sorted by node or time, across the series.
    return turn if series.sum() > turn.max() else series.cumsum()


def join_files(files: Sequence[Sequence[tuple[str, Frames]]]) -> Frames:
    """Join series by label. One with no label joins the first that it does not contradict."""
    labelled: dict[str, Frames] = {}
    for label, part in (series for file in files for series in file if series[0]):
        labelled[label] = _overlay(labelled[label], part)[0] if label in labelled else part
    order = sorted(labelled, key=lambda label: (labelled[label].t[0], natural_order(label)))
    joined = [labelled[label] for label in order]
    for file in files:
        first = 0  # a file's own series stay apart, and in their order
        for part in (part for label, part in file if not label):
            for place in range(first, len(joined)):
                both, agree = _overlay(joined[place], part)
                if agree:
                    joined[place], first = both, place + 1
                    break
            else:
                joined.append(part)
                first = len(joined)
    return joined[0] if len(joined) == 1 else join_series(joined)


def _repeats(key: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Those of `rows` whose key came before, and the row where it last came."""
    rows = rows[np.argsort(key[rows], kind="stable")]
    again = key[rows[1:]] == key[rows[:-1]]
    return rows[1:][again], rows[:-1][again]


def _overlay(base: Frames, other: Frames) -> tuple[Frames, bool]:
    """Both on one time axis, with the values of `base` standing, and whether the two agree."""
    snapped = _snap(other.t, base.t)
    t = np.union1d(base.t, snapped)
    columns = tuple(sorted({*base.columns, *other.columns}, key=column_order))
    place = {column: index for index, column in enumerate(columns)}
    under, over = np.full((2, len(base.values), len(columns), len(t)), np.nan)
    for layer, part, times in ((over, base, base.t), (under, other, snapped)):
        rows = np.array([place[column] for column in part.columns])
        layer[:, rows[:, None], np.searchsorted(t, times)] = part.values
    agree = not (np.abs(over - under) > 0).any()
    np.copyto(over, under, where=np.isnan(over))
    return Frames(t, np.zeros(len(t), np.int64), columns, over), agree


def _snap(t: Floats, grid: Floats) -> Floats:
    """Move to each time of `grid` the nearest of `t`, if it lies within a quarter of a frame."""
    frame_s = min((float(np.median(np.diff(times))) for times in (t, grid) if len(times) > 1), default=0.0)
    nearest = _nearest(t, grid)
    mutual = _nearest(grid, t)[nearest] == np.arange(len(t))
    return np.where(mutual & (np.abs(grid[nearest] - t) <= frame_s / 4), grid[nearest], t)


def _nearest(t: Floats, grid: Floats) -> Ints:
    return np.searchsorted(grid[:-1] + np.diff(grid) / 2, t)


def settle_jitter(t: Floats, node: Ints, values: Floats) -> Floats:
    """Give the rows of one frame one time, their earliest, where they lie within a quarter of a frame."""
    times, place = np.unique(t, return_inverse=True)
    if len(times) * len(np.flatnonzero(np.bincount(node))) <= len(t):
        return t
    order = np.lexsort((place, node))
    # For each field, the places of a node's consecutive readings.
    readings = [order[~np.isnan(field[order])] for field in values]
    earlier, later = np.hstack(
        [place[[rows[:-1], rows[1:]]][:, np.diff(node[rows]) == 0] for rows in readings]
    )
    if not (moved := earlier != later).any():
        return t
    quarter = np.median((times[later] - times[earlier])[moved]) / 4
    opens = np.r_[True, np.diff(times) > quarter]
    frame, first = opens.cumsum() - 1, times[opens]
    one = times[np.r_[opens[1:], True]] - first <= quarter
    one[frame[later[moved & (frame[earlier] == frame[later])]]] = False  # two readings of one channel
    settled: Floats = np.where(one[frame], first[frame], times)[place]
    return settled
