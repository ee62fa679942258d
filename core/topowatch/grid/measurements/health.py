"""PMU faults that show without any physics: frozen and absurd readings."""

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.measurements.channels import ABSURD_PU, CLOSED, I_MAG, V_MAG, P, Source

FRAMES = 6  # a fault must last this long
_MOST = 0.85  # a repeat means nothing unless this share of such channels have noise
_NO_POWER = 1e-6  # of the power limit: an open circuit may well read the same each time


def may_be_unwell(source: Source, first: Floats, last: Floats) -> bool:
    """A quick test of the first and last of those frames, each as (fields, columns)."""
    first, last = first[:CLOSED:2], last[:CLOSED:2]
    repeats = np.count_nonzero(last[first == last])
    return bool(
        repeats or np.count_nonzero(np.abs(last) >= [[ABSURD_PU], [source.power_limit], [source.power_limit]])
    )


def unwell(source: Source, values: Floats) -> dict[int, str]:
    """The reason for each row that is not in order, from (fields, columns, frames) values."""
    found: dict[int, str] = {}
    if values.shape[2] < FRAMES:
        return found
    for field in (V_MAG, I_MAG, P):
        columns = np.flatnonzero(~np.isnan(values[field, :, -1]))
        first, second = values[field : field + 2, columns, -FRAMES:]
        rows = 2 * source.column[source.site[columns]] if field == V_MAG else 2 * source.column[columns] + 1
        limit, least = (
            (ABSURD_PU, 0.0) if field == V_MAG else (source.power_limit, _NO_POWER * source.power_limit)
        )
        repeats = (first == first[:, :1]).all(axis=1)
        reads = np.abs(first[:, 0]) > least
        if repeats.any() and np.count_nonzero(reads & ~repeats) > _MOST * np.count_nonzero(reads):
            frozen = repeats & reads & (second == second[:, :1]).all(axis=1)
            found |= dict.fromkeys(rows[frozen].tolist(), "frozen")
        found |= dict.fromkeys(rows[(np.abs(first) >= limit).all(axis=1)].tolist(), "range")
    return found
