"""Which series a reading belongs to, and which frame."""

import numpy as np
import pandas as pd

from topowatch.arrays import Floats, Ints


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


def _repeats(key: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """Those of `rows` whose key came before, and the row where it last came."""
    rows = rows[np.argsort(key[rows], kind="stable")]
    again = key[rows[1:]] == key[rows[:-1]]
    return rows[1:][again], rows[:-1][again]


def settle_jitter(t: Floats, node: Ints, values: Floats) -> Floats:
    """Give the rows of one frame one time, their earliest, where they lie within a quarter of a frame."""
    times, place = np.unique(t, return_inverse=True)
    nodes = np.count_nonzero(np.bincount(node))
    # A wide table is one node with many fields, whose devices may each have rows of their own.
    if len(times) * nodes <= len(t) if nodes > 1 else np.isnan(values).mean() < 0.25:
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
