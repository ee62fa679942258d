"""What the nodes' fits share."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.dictionary import Dictionary, build, smoothed
from topowatch.narx.model.prior import source_cost
from topowatch.narx.model.record import Record
from topowatch.narx.model.sample import Sample
from topowatch.narx.selection.design import Design

_REQUIRED = -100.0  # the cost of a link that the user is sure of
_KEPT_CELLS = 20_000_000  # of shared designs


@dataclass(frozen=True, eq=False)
class Identification:
    record: Record
    basis: str
    lags: int | None
    method: str
    seed: int
    inputs: Ints
    drivers: Bools  # per node: whether it may drive others
    prior: Floats  # [source, target]: the probability that the user gives a link, or NaN
    _designs: dict[Hashable, Design] = field(default_factory=dict, init=False)

    @cached_property
    def dictionary(self) -> Dictionary:
        return build(self.record, self.basis, self.lags, self.inputs)

    @cached_property
    def smoothed(self) -> Dictionary | None:
        """None where the user has said which terms there are, or where frames are no measure of time."""
        offered = self.basis == "auto" and self.lags is None and not self.record.uneven
        return smoothed(self.record) if offered else None

    @property
    def link_cost(self) -> float:
        return source_cost(int(self.drivers.sum()))

    def group_cost(self, target: int) -> Floats:
        """The log prior odds against each source, and last against the offsets."""
        with np.errstate(divide="ignore"):
            given = np.log((1 - self.prior[:, target]) / self.prior[:, target]).clip(_REQUIRED)
        given[given == 0] = 1e-9  # a group that costs nothing is the node's own
        cost = np.append(
            np.where(self.drivers, np.where(np.isnan(given), self.link_cost, given), np.inf), 0.0
        )
        cost[target] = 0.0
        return cost

    def design(self, dictionary: Dictionary, sample: Sample) -> Design:
        if dictionary is not self.dictionary or (key := sample.key) is None:
            return Design(dictionary, sample)
        if key not in self._designs:
            if len(self._designs) >= min(_KEPT_CELLS // (len(dictionary.terms) * len(self.record)), 8):
                self._designs.clear()
            self._designs[key] = Design(dictionary, sample)
        else:
            self._designs[key].fill_gram()
        return self._designs[key]
