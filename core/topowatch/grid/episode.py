"""A stretch of steady frames, and what it says when set against the frames before it or against the model."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from topowatch.arrays import Floats
from topowatch.grid.causes import Cause
from topowatch.grid.groups import Group
from topowatch.grid.inquiry import Fault
from topowatch.tracking.estimator import Readings

Span = tuple[float, float]  # the first and last position

LONGEST = 60  # frames on either side
_LEAST_BEFORE = 3


@dataclass(eq=False)
class Episode:
    before: Span | None
    after: Span
    since: float
    branch_odds: float = 1.0
    groups: list[Group] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    dead_sensors: list[int] = field(default_factory=list)
    improvement: Floats | None = None
    fits: bool = True
    causes: list[Cause] = field(default_factory=list)  # where the next search starts
    basis: tuple[object, ...] = ()  # what it was last examined on

    def frames(self, readings: Readings) -> tuple[Readings | None, Readings]:
        return self.before and _within(readings, self.before), _within(readings, self.after)

    def is_held(self, readings: Readings) -> bool:
        before, after = self.frames(readings)
        return len(after) > 0 if before is None else len(before) >= _LEAST_BEFORE


def _within(readings: Readings, span: Iterable[float]) -> Readings:
    first, last = span
    stop = int(readings.position.searchsorted(last, "right"))
    return readings.span(max(int(readings.position.searchsorted(first)), stop - LONGEST), stop)
