"""Offsets for the perturbations of an experiment, which pushes nodes that it does not name."""

import math

import numpy as np

from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import Term, offset

_SHORTEST = 4  # frames in a series
_MOST_ENDS = 30
_PART_COST, _WHOLE_COST = 1.0, 3.0
_UNMARKED = 5.0  # the further cost where the user does mark experiments


def pushes(record: Record) -> dict[Term, float]:
    """With their costs: for all of each series, its first half, and as long as the pushes seem to last."""
    spans = [(start, stop) for start, stop in record.spans if stop - start >= _SHORTEST]
    if len(record.spans) < 2 or not spans:
        return {}
    found, duration = {}, _duration(record, max(stop - start for start, stop in spans))
    unmarked = _UNMARKED * bool(record.held.any())
    for start, stop in spans:
        half = (start + stop) // 2, _PART_COST + (abs((stop - start) // 2 - duration) > 0)
        for last, cost in (half, (min(start + duration, stop - 1), _PART_COST), (stop - 1, _WHOLE_COST)):
            found[offset(record.position[start], np.nextafter(record.position[last], math.inf))] = (
                cost + unmarked
            )
    return found


def _duration(record: Record, longest: int) -> int:
    """The frame of each series after which a step best helps the nodes' own last values to predict."""
    (rows,) = np.nonzero(record.depth)
    lengths = [stop - start for start, stop in record.spans]
    series = np.repeat(np.arange(len(lengths)), lengths)[rows]
    age = rows - np.array(record.spans)[series, 0]
    pair = np.array([record.filled[:, rows], record.filled[:, rows - 1]]) / record.spread[:, None]

    def misfit(last: int) -> float:
        _, first, size = np.unique(2 * series + (age > last), return_index=True, return_counts=True)
        now, before = pair - np.repeat(np.add.reduceat(pair, first, axis=2) / size, size, axis=2)
        explained = (now * before).sum(axis=1) ** 2 / ((before**2).sum(axis=1) + 1e-9)
        return float(np.log(((now**2).sum(axis=1) - explained).clip(1e-9)).sum())

    ends = range(2, longest - 2, longest // _MOST_ENDS + 1) if len(rows) else ()
    return min([longest // 2, *ends], key=misfit)
