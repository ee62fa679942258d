"""Stretches of time from which no reading has come."""

import numpy as np

from topowatch.arrays import Floats

_LEAST_STEPS = 4.5  # usual steps: a frame or two may be lost on any feed
_BEFORE, _AFTER = 200, 5  # steps that say what is usual there


def find_holes(
    times: Floats, start: float, until: float, others: list[float], shortest: float = 0.0
) -> list[tuple[float, float]]:
    """The holes in `times` that end after `start` and by `until`, and that the `others` do not fill."""
    first, stop = times.searchsorted([start, until], "right").tolist()
    origin = max(first - _BEFORE, 0)
    steps = np.diff(times[origin : stop + _AFTER])
    if stop <= first or len(steps) < _AFTER or steps.max() <= _LEAST_STEPS * steps.min():
        return []
    holes = []
    for at in np.flatnonzero(steps > max(_LEAST_STEPS * float(np.median(steps)), shortest)).tolist():
        if not first <= origin + at + 1 < stop:
            continue
        # A lossy feed has long steps all the time, and one that has slowed down has more to come.
        usual = np.quantile(np.delete(steps, at), 0.95, method="lower")
        if len(following := steps[at + 1 : at + 1 + _AFTER]):
            usual = max(usual, np.median(following))
        since, to = times[origin + at : origin + at + 2].tolist()
        middle = np.searchsorted(others, [since + steps[at] / 4, to - steps[at] / 4])
        if steps[at] > 3 * usual and middle[0] == middle[1]:
            holes.append((since, to))
    return holes
