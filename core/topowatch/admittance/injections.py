"""The links that bus injections show, followed from one segment between changes to the next."""

import math
from typing import Any

import numpy as np

from topowatch.admittance.phasors import Phasors
from topowatch.admittance.sample import Sample
from topowatch.admittance.segment import CannotTell, Segment, learn
from topowatch.tracking.estimator import Readings, Shift

_FIRST_FIT = 40  # frames into a segment; each later fit has twice as many
_RUN = 5  # frames in a row that make a change, or take one back
_SURE = 0.9
_LEAST_FLOW = 2.5
_STATE = (
    "refusal",
    "_start",
    "_since",
    "_resumed",
    "_odd",
    "_run",
    "_usual",
    "_seen",
    "_unfitted",
    "_told",
    "_fitted",
)


class Injections:
    def __init__(self, held: int) -> None:
        self.latest: Segment | None = None
        self.refusal: str | None = None  # why the present segment has no fit
        self._held = held
        self._before: Segment | None = None  # is `latest` from a change until the next fit
        self._start, self._since = -math.inf, 0.0  # the segment's first position, and its time
        self._resumed = -math.inf  # the first position of the segment before
        self._odd: list[list[float]] = []  # the position and time of each frame that did not fit
        self._run = 0
        self._usual = 1.0  # the misfit of a frame that does fit
        self._seen = self._unfitted = 0  # frames in the segment, and since its last fit
        self._told: list[list[int]] = []  # the pairs whose shift has been reported
        self._fitted: list[float] = []  # marks the data of the last fit

    @property
    def changed(self) -> bool:
        """Whether the latest fit is of a grid that has since changed."""
        return self.latest is not None and self.latest is self._before

    def take(self, frame: Readings) -> bool:
        self._seen += 1
        self._unfitted += 1
        if self.latest is not None:
            self._watch(frame, self.latest)
        first = _FIRST_FIT if self.latest else max(_FIRST_FIT, min(len(frame.nodes) / 2, self._held))
        return self._unfitted >= max(first, min(self._seen, self._held) / 2)

    def solve(self, readings: Readings, rng: np.random.Generator) -> list[Shift]:
        self._odd = [odd for odd in self._odd if len(readings) and odd[0] >= readings.position[0]]
        readings = readings.span(int(readings.position.searchsorted(self._start)), None)
        fresh, self._unfitted = self._unfitted, 0
        if not len(readings):
            return []
        phasors = Phasors.of(readings)
        if not self.changed:
            phasors.injection[:, np.isin(readings.position, [odd[0] for odd in self._odd])] = np.nan
        sample = Sample.of(phasors)
        mark = [float(part) for part in (*sample.cells.shape, np.nansum(np.abs(sample.cells)))]
        if mark == self._fitted:
            return []
        self._fitted = mark
        if self._seen > self._held and not self.changed:
            self._before = None
        try:
            found = learn(sample, self.latest, self._before, rng, afresh=5 * fresh >= sample.frames)
        except CannotTell as reason:
            # A grid that has gone quiet still has the links that it showed before.
            self.refusal = reason.args[0]
            return []
        except np.linalg.LinAlgError:
            self.refusal = "poor_fit"
            return []
        if self.changed:
            self._odd, self._run = [], 0
        self.latest, self.refusal, self._usual = found, None, 1 + 20 / found.frames
        return self._shifts(self._before, found, readings) if self._before else []

    def memory(self) -> dict[str, Any]:
        segments = {"latest": self.latest, "before": None if self.changed else self._before}
        kept = {name: segment and segment.memory() for name, segment in segments.items()}
        return kept | {"changed": self.changed} | {name: getattr(self, name) for name in _STATE}

    def recall(self, memory: dict[str, Any]) -> None:
        self.latest, before = (memory[name] and Segment.recall(memory[name]) for name in ("latest", "before"))
        self._before = self.latest if memory["changed"] else before
        for name in _STATE:
            setattr(self, name, memory[name])

    def _watch(self, frame: Readings, latest: Segment) -> None:
        if math.isnan(misfit := latest.misfit(Phasors.of(frame, latest.reference()))):
            return
        odd = misfit > self._usual * (1.2 + 6 / math.sqrt(latest.sample.metered.sum()))
        if odd:
            self._odd.append([float(frame.position[0]), float(frame.t[0])])
        else:
            self._usual += (misfit - self._usual) / 30
        self._run = self._run + 1 if odd != self.changed else 0
        if self._run < _RUN:
            return
        if odd:
            self._before, self._told, self._resumed = latest, [], self._start
            self._start, self._since = self._odd[-_RUN]
            self._seen = self._unfitted = _RUN
        else:  # it was a fault, or a line that has closed again: the segment goes on without those frames
            self._before, self._start = None, self._resumed
        self._run = 0

    def _shifts(self, before: Segment, after: Segment, readings: Readings) -> list[Shift]:
        _, then, now = np.intersect1d(before.sample.buses, after.sample.buses, return_indices=True)
        was, present = before.fit.probability[np.ix_(then, then)], after.fit.probability[np.ix_(now, now)]
        ends = then[
            np.array(np.nonzero((np.maximum(was, present) > _SURE) & (np.minimum(was, present) < 1 - _SURE)))
        ]
        if not ends.size:
            return []
        # A link that was only mistaken carries no current that the old graph cannot account for.
        unexplained_flow = before.unexplained_flow(Phasors.of(readings, before.reference()), ends)
        shifts = []
        for one, other in ends[:, unexplained_flow > _LEAST_FLOW].T.tolist():
            if (pair := before.sample.buses[[one, other]].tolist()) not in self._told:
                self._told.append(pair)
                linked = before.fit.probability[one, other] > _SURE
                weight, sd = (float(linked * values[one, other]) for values in before.fit[2:])
                shifts.append(Shift(pair[0], pair[1], self._since, weight, sd))
        return shifts
