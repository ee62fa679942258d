"""The seam between the tracker and a model's method."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.frames import Column
from topowatch.posterior import Finding, Posterior


@dataclass(frozen=True, eq=False)
class Scans:
    """The newest readings of the devices that give no angle, each at times of its own."""

    columns: list[Column]  # only ever appended
    position: Floats  # (columns, depth), as `Readings.position`: rising, with the unused places first at -inf
    values: Floats  # (the model's fields, columns, depth); NaN where missing
    newest: float  # the latest position
    t_offset: float  # t less position, in the present series
    revised: float = -math.inf  # every scan before this position is as it was at the last solve


@dataclass(frozen=True, eq=False)
class Readings:
    """A view of consecutive frames of the window. It is only valid during the call that receives it."""

    nodes: list[str]  # only ever appended. With no branches, there is one column for each
    columns: list[Column]  # only ever appended
    t: Floats  # (frames,)
    position: Floats  # (frames,) like t, but increasing across series too
    series: Floats  # (frames,) a step starts a new series
    values: Floats  # (the model's fields, columns, frames); NaN where missing
    requested: Bools  # (columns, frames): the gaps that a reply has filled, or could not fill
    asked: tuple[int, ...] = ()  # the nodes that have replied, in the order of their first replies
    # The rest are not given to `take`.
    scans: Scans | None = None
    revised: float = math.inf  # the position of the oldest taken frame that has gained readings unasked
    final: bool = False  # no more is expected soon: the feed has paused, or the recording has ended
    announced: tuple[Finding, ...] = ()  # the open changes
    leaving: int = 0  # how many of the oldest frames leave the window after this solve

    def __len__(self) -> int:
        return len(self.t)

    def span(self, start: int | None, stop: int | None) -> "Readings":
        part = slice(start, stop)
        return replace(
            self,
            t=self.t[part],
            position=self.position[part],
            series=self.series[part],
            values=self.values[:, :, part],
            requested=self.requested[:, part],
        )


class Shift(NamedTuple):
    """Evidence that a link differs before and after a time."""

    source: int
    target: int
    since: float
    weight_before: float  # 0 if there was no link
    weight_before_sd: float


class Estimator(Protocol):
    stepwise: bool  # it must take every frame in turn, and be solved once more when they stop

    def take(self, frame: Readings) -> bool:
        """Look cheaply at one new frame, and say whether a solve is due."""

    def solve(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        """Bring the belief up to date. Its `findings` are all the differences from the normal topology."""

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        """The belief given `readings`, with no effect on later calls."""

    def memory(self) -> Any:
        """What a restart needs besides the window, as a msgspec Struct of plain data and arrays."""

    def recall(self, memory: Any, readings: Readings) -> None:
        """Go on from `memory`, on a new estimator. `readings` are the frames taken by then.

        A memory of another shape raises `msgspec.ValidationError`, and the estimator is rebuilt.
        """

    def warm_up(self) -> None:
        """Run every compiled kernel once. The estimator is of no use afterwards."""
