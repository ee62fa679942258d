"""Sensor faults that show without any physics: frozen, missing and absurd readings."""

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.meters import ABSURD_PU, DARK_PU, Meters
from topowatch.inference.compiled import compiled

REASONS = ("", "dark", "frozen", "missing", "range")
DARK, _FROZEN, _MISSING, _RANGE = 1, 2, 3, 4
_FROZEN_AFTER, _MISSING_AFTER, _STREAMS_AFTER = 5, 10, 8  # frames
_STATE, _REPEATS, _MOVES, _RUN, _STREAMS = range(5)


class Health:
    """Each column has two channels: its voltage, and its current or power."""

    def __init__(self) -> None:
        self.counters = np.zeros((0, 2, 5), np.int64)
        self._last = np.zeros((0, 2, 2))

    def changed(self, meters: Meters, values: Floats) -> bool:
        """Take a frame's (fields, columns) values, and say whether any channel's state has changed."""
        if more := len(meters.bus) - len(self._last):
            self.counters = np.pad(self.counters, [(0, more), (0, 0), (0, 0)])
            self._last = np.pad(self._last, [(0, more), (0, 0), (0, 0)], constant_values=np.nan)
        return _follow(values, meters.limit, self._last, self.counters)

    def states(self, meters: Meters) -> dict[int, str]:
        """The reason for each meter row that is not in order."""
        columns, channels = np.nonzero(self.counters[:, :, _STATE])
        rows = np.where(channels, meters.row[columns], meters.bus[columns]).tolist()
        states = self.counters[columns, channels, _STATE].tolist()
        return {row: REASONS[state] for row, state in zip(rows, states, strict=True) if row >= 0}

    def mark(self, meters: Meters, row: int, reason: str) -> None:
        """After a restart: a channel that failed before the frames that are still known."""
        channel = int(row >= meters.buses)
        for column in np.flatnonzero((meters.row if channel else meters.bus) == row)[:1]:
            counters = self.counters[column, channel]
            if reason == "missing" and counters[_RUN] < 0:
                counters[[_STATE, _RUN, _STREAMS]] = _MISSING, -_MISSING_AFTER, 1
            elif reason == "frozen" and counters[_REPEATS]:
                counters[[_STATE, _REPEATS, _MOVES]] = _FROZEN, _FROZEN_AFTER, _FROZEN_AFTER


@compiled
def _follow(values: Floats, limit: float, last: Floats, counters: Ints) -> bool:
    reporting, moving, noisy = 0, 0, 0
    for column in range(values.shape[1]):
        if not np.isnan(values[0, column]):
            reporting += 1
            noisy += values[0, column] != last[column, 0, 0]
            moving += values[0, column] != last[column, 0, 0] or values[1, column] != last[column, 0, 1]
    # With no noise, a repeat means nothing unless most of the grid has moved.
    stirred, changed = 2 * moving > reporting, False
    for column in range(values.shape[1]):
        for channel in range(2):
            field = 0 if channel == 0 else 4 if np.isnan(values[2, column]) else 2
            first, second = values[field, column], values[field + 1, column]
            own, state = counters[column, channel], 0
            if np.isnan(first) and np.isnan(second):
                own[_RUN] = min(own[_RUN], 0) - 1
                state = _MISSING if own[_STREAMS] and own[_RUN] <= -_MISSING_AFTER else own[_STATE]
            else:
                own[_RUN] = max(own[_RUN], 0) + 1
                own[_STREAMS] |= own[_RUN] >= _STREAMS_AFTER
                if first != last[column, channel, 0] or second != last[column, channel, 1] or first == 0:
                    own[_MOVES], own[_REPEATS] = 1 if own[_REPEATS] else own[_MOVES] + 1, 0
                elif stirred:
                    own[_REPEATS] += 1
                last[column, channel, 0], last[column, channel, 1] = first, second
                if channel == 0 and first < DARK_PU:
                    state = DARK
                elif abs(first) >= (limit if channel else ABSURD_PU):
                    state = _RANGE
                elif own[_REPEATS] >= _FROZEN_AFTER and own[_MOVES] >= _FROZEN_AFTER:
                    state = _FROZEN
                elif own[_REPEATS] >= _FROZEN_AFTER and channel == 0 and noisy > 0.85 * reporting:
                    state = _FROZEN  # from the start, where all other voltages have noise
            changed |= state != own[_STATE]
            own[_STATE] = state
    return changed
