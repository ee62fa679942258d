"""The links that bus injections show, followed from one segment between changes to the next."""

import math

import msgspec
import numpy as np

from topowatch.admittance.phasors import Phasors
from topowatch.admittance.sample import Sample
from topowatch.admittance.segment import CannotTell, SavedSegment, Segment, learn
from topowatch.tracking.estimator import Readings, Shift

_FIRST_FIT = 40  # frames into a segment; each later fit has twice as many
_RUN = 5  # frames in a row that make a change, or take one back
_SURE = 0.9
_LEAST_FLOW = 2.5


class InjectionsMemory(msgspec.Struct):
    start: float = -math.inf  # the segment's first position
    since: float = 0.0  # and its time
    resumed: float = -math.inf  # the first position of the one before
    odd: list[list[float]] = []  # position and time of frames that misfit
    run: int = 0
    usual: float = 1.0  # the misfit of a frame that does fit
    seen: int = 0  # frames in the segment
    unfitted: int = 0  # and since its last fit
    told: list[list[int]] = []  # the pairs whose shift was reported
    fitted: list[float] = []  # marks the data of the last fit
    refusal: str | None = None  # why the present segment has no fit
    # These are filled in only when it is saved.
    latest: SavedSegment | None = None
    before: SavedSegment | None = None
    changed: bool = False


class Injections:
    def __init__(self, held: int) -> None:
        self.latest: Segment | None = None
        self._before: Segment | None = None  # is `latest` from a change until the next fit
        self._held, self.state = held, InjectionsMemory()

    @property
    def changed(self) -> bool:
        """Whether the latest fit is of a grid that has since changed."""
        return self.latest is not None and self.latest is self._before

    def take(self, frame: Readings) -> bool:
        self.state.seen += 1
        self.state.unfitted += 1
        if self.latest is not None:
            self._watch(frame, self.latest)
        first = _FIRST_FIT if self.latest else max(_FIRST_FIT, min(len(frame.nodes) / 2, self._held))
        return self.state.unfitted >= max(first, min(self.state.seen, self._held) / 2)

    def solve(self, readings: Readings, rng: np.random.Generator) -> list[Shift]:
        self.state.odd = [odd for odd in self.state.odd if len(readings) and odd[0] >= readings.position[0]]
        readings = readings.span(int(readings.position.searchsorted(self.state.start)), None)
        fresh, self.state.unfitted = self.state.unfitted, 0
        if not len(readings):
            return []
        phasors = Phasors.of(readings)
        if not self.changed:
            phasors.injection[:, np.isin(readings.position, [odd[0] for odd in self.state.odd])] = np.nan
        sample = Sample.of(phasors)
        mark = [float(part) for part in (*sample.cells.shape, np.nansum(np.abs(sample.cells)))]
        if mark == self.state.fitted:
            return []
        self.state.fitted = mark
        if self.state.seen > self._held and not self.changed:
            self._before = None
        try:
            found = learn(sample, self.latest, self._before, rng, afresh=5 * fresh >= sample.frames)
        except CannotTell as reason:
            # A grid that has gone quiet still has the links that it showed before.
            self.state.refusal = reason.args[0]
            return []
        except np.linalg.LinAlgError:
            self.state.refusal = "poor_fit"
            return []
        if self.changed:
            self.state.odd, self.state.run = [], 0
        self.latest, self.state.refusal, self.state.usual = found, None, 1 + 20 / found.frames
        return self._shifts(self._before, found, readings) if self._before else []

    def memory(self) -> InjectionsMemory:
        latest, before = (
            part.saved() if part else None for part in (self.latest, None if self.changed else self._before)
        )
        return msgspec.structs.replace(self.state, latest=latest, before=before, changed=self.changed)

    def recall(self, memory: InjectionsMemory) -> None:
        self.latest, before = (
            Segment.restored(part) if part else None for part in (memory.latest, memory.before)
        )
        self._before = self.latest if memory.changed else before
        self.state = msgspec.structs.replace(memory, latest=None, before=None)

    def _watch(self, frame: Readings, latest: Segment) -> None:
        if math.isnan(misfit := latest.misfit(Phasors.of(frame, latest.reference()))):
            return
        odd = misfit > self.state.usual * (1.2 + 6 / math.sqrt(latest.sample.metered.sum()))
        if odd:
            self.state.odd.append([float(frame.position[0]), float(frame.t[0])])
        else:
            self.state.usual += (misfit - self.state.usual) / 30
        self.state.run = self.state.run + 1 if odd != self.changed else 0
        if self.state.run < _RUN:
            return
        if odd:
            self._before, self.state.told, self.state.resumed = latest, [], self.state.start
            self.state.start, self.state.since = self.state.odd[-_RUN]
            self.state.seen = self.state.unfitted = _RUN
        else:  # it was a fault, or a line that has closed again: the segment goes on without those frames
            self._before, self.state.start = None, self.state.resumed
        self.state.run = 0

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
            if (pair := before.sample.buses[[one, other]].tolist()) not in self.state.told:
                self.state.told.append(pair)
                linked = before.fit.probability[one, other] > _SURE
                weight, sd = (float(linked * values[one, other]) for values in before.fit[2:])
                shifts.append(Shift(pair[0], pair[1], self.state.since, weight, sd))
        return shifts
