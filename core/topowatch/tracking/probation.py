"""A new column counts only once it has reported twice, so that one stray message leaves no trace."""

from collections import defaultdict
from collections.abc import Callable, Container

import numpy as np

from topowatch.frames import MAX_COLUMNS, Column
from topowatch.tracking.columns import Sample

Held = list[tuple[float, list[float]]]  # a column's readings so far, each with its time
_MOST_PARTS = 8  # of one reading, whose fields may come apart


class Probation:
    def __init__(self) -> None:
        self.held: dict[Column, Held] = {}

    def screen(
        self, sample: Sample, known: Container[Column], trusted: Callable[[Column], bool], tolerance: float
    ) -> list[Sample]:
        """What to store: the held readings of the columns that now count, and the sample less the rest."""
        kept, earlier = [], defaultdict[tuple[float, int], dict[Column, list[float]]](dict)
        for at, column in enumerate(sample.columns):
            held = self.held.get(column, [])
            if column in known or trusted(column) or (held and abs(sample.t - held[0][0]) > tolerance):
                kept.append(at)
                for part, (t, values) in enumerate(self.held.pop(column, ())):
                    earlier[t, part][column] = values
            elif len(held) < _MOST_PARTS:
                self.held[column] = [*held, (sample.t, sample.values[:, at].tolist())]
        if len(self.held) > MAX_COLUMNS:
            self.held = dict(list(self.held.items())[-MAX_COLUMNS // 2 :])
        samples = [Sample(t, tuple(of), np.array(list(of.values())).T) for (t, _), of in earlier.items()]
        if len(kept) < len(sample.columns):
            sample = Sample(sample.t, tuple(sample.columns[at] for at in kept), sample.values[:, kept])
        return [*samples, sample] if kept else samples

    def forget(self, before: float) -> None:
        self.held = {column: held for column, held in self.held.items() if held[0][0] >= before}
