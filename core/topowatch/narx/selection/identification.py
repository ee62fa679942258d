"""What the nodes' fits share."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.narx.model.dictionary import Dictionary, build
from topowatch.narx.model.prior import source_cost
from topowatch.narx.model.record import Record
from topowatch.narx.selection.design import Design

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
    _designs: dict[bytes, Design] = field(default_factory=dict, init=False)

    @cached_property
    def dictionary(self) -> Dictionary:
        return build(self.record, self.basis, self.lags, self.inputs)

    @property
    def link_cost(self) -> float:
        return source_cost(int(self.drivers.sum()))

    def group_cost(self, target: int) -> Floats:
        """The log prior odds against each source, and last against the offsets."""
        cost = np.append(np.where(self.drivers, self.link_cost, np.inf), 0.0)
        cost[target] = 0.0
        return cost

    def design(self, dictionary: Dictionary, rows: Bools) -> Design:
        if dictionary is not self.dictionary:
            return Design(dictionary, rows)
        if (key := rows.tobytes()) not in self._designs:
            if len(self._designs) >= min(_KEPT_CELLS // dictionary.columns.size, 8):
                self._designs.clear()
            self._designs[key] = Design(dictionary, rows)
        return self._designs[key]
