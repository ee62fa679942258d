"""The part of a large grid around an event, as a small comparison of its own.

Any power may cross its boundary, as at an infeed. That loses what is measured outside, so an area is grown
until it holds many readings, and what is found near its edge does not count.
"""

from collections.abc import Iterable

import numpy as np

from topowatch.arrays import Bools, Ints
from topowatch.grid.estimation.grid_model import Numbering
from topowatch.grid.estimation.least_squares import Table
from topowatch.grid.estimation.topology import Topology, renumbered
from topowatch.grid.hypotheses.comparison import Baseline, Comparison, Earlier
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Support
from topowatch.grid.hypotheses.operation import UnitsOff

_BUSES, _NUMBERS = 140, 600  # an area has at least so many, and so many readings
_LARGE, _LEAST_AREAS = 1000, 4  # a grid with fewer buses, or readings for fewer areas, is searched whole


def has_areas(case: Comparison) -> bool:
    return case.whole is case and case.grid.buses > _LARGE and case.cells.sum() > _LEAST_AREAS * _NUMBERS


class Area:
    def __init__(self, whole: Comparison, middle: Iterable[int]) -> None:
        topology, grid = whole.topology, whole.grid
        inside, ends = _grown(whole, middle), topology.ends
        kept = np.asarray(inside[ends].all(axis=1))
        kept[grid.modelled_branches :] = True
        boundary = np.zeros(grid.buses, bool)
        boundary[ends[~kept].ravel()] = True
        boundary &= inside
        edge = boundary.copy()
        edge[ends[boundary[ends].any(axis=1)].ravel()] = True
        self.core = set(np.flatnonzero(inside & ~edge).tolist())

        channels = np.flatnonzero(inside[whole.bus])
        self._outward = Numbering(
            np.flatnonzero(inside), np.flatnonzero(kept), channels, np.unique(whole.device[channels])
        )
        sizes = grid.buses, grid.branches, len(whole.bus), len(whole.channels.devices)
        self._inward = Numbering(*map(_places, self._outward, sizes))
        self._whole, self.case = whole, self._cut(whole, boundary[inside])

    def own(self, support: Support) -> Support:
        """Those of the whole grid's hypotheses that lie in its core."""
        return frozenset(
            one for one in support if (buses := one.buses(self._whole)) and self.core.issuperset(buses)
        )

    def inward(self, support: Support) -> Support:
        found = (one.renumbered(self._inward) for one in support)
        return frozenset(one for one in found if one)

    def outward(self, support: Support, rest: Support = frozenset()) -> Support:
        """The area's hypotheses in its core, and elsewhere those of `rest`."""
        found = frozenset(filter(None, (one.renumbered(self._outward) for one in support)))
        off = {bus for one in found if isinstance(one, UnitsOff) for bus in one.variant if bus in self.core}
        before: set[Hypothesis] = {one for one in rest if isinstance(one, UnitsOff)}
        off |= {bus for one in before for bus in one.variant if bus not in self.core}
        units = {UnitsOff(0, tuple(sorted(off)))} if off and before else set()
        own = self.own(found)
        replaced = {one.identity for one in (*own, *self.own(rest), *before)}
        return frozenset(one for one in rest if one.identity not in replaced) | own | units

    def _cut(self, whole: Comparison, boundary: Bools) -> Comparison:
        (buses, branches, channels, _), inward = self._outward, self._inward
        grid = whole.grid.part(buses, branches, boundary)
        topology = self._topology(Topology(grid), whole.topology)
        ends = (2 * branches[:, None] + np.arange(2)).ravel()
        places = buses, buses, ends, buses, buses, buses, branches, branches, np.arange(2)
        quantities = np.concatenate([own[kept] for own, kept in zip(whole.grid.at, places, strict=True)])
        nodes = np.r_[branches, whole.grid.branches + np.r_[buses, whole.grid.buses + buses], -1]

        rows = np.r_[quantities, whole.meters[channels]]
        quantity = _places(quantities, whole.grid.quantities)[whole.table.quantity[rows]]
        table = Table(quantity.clip(0), whole.table.value[rows], whole.table.variance[rows])
        table.variance[quantity < 0] = np.inf
        table.variance[grid.at.balance[boundary]] += np.abs(whole.start[:, :2]).max() ** 2
        row_places, scatter = _places(rows, len(whole.table.quantity)), {}
        for kind, (own, variance) in whole.scatter.items():
            kept = row_places[own] >= 0
            scatter[kind] = row_places[own[kept]], variance[kept]
        beyond = np.flatnonzero(quantity[grid.quantities :] < 0)  # the meters on circuits that leave it

        baseline, earlier = whole.baseline, whole.earlier
        if baseline:
            baseline = Baseline(
                topology,
                baseline.summary.widened(len(whole.bus)).part(channels).without(beyond),
                baseline.x[nodes],
                baseline.fitted[quantities],
                baseline.variance[quantities],
                baseline.energised[buses],
                baseline.regulating[buses],
                baseline.observed[branches],
                baseline.fluctuation[quantities],
            )
        earlier = Earlier(
            earlier.reported[branches],
            earlier.dead[buses],
            earlier.blacked_out[buses],
            _among(earlier.unexplained, inward.bus),
            _among(earlier.forged, inward.bus),
            _among(earlier.doubted, inward.branch),
        )
        change = whole.change[channels]
        change[beyond] = np.nan
        return Comparison(
            topology,
            whole.channels.part(grid, self._outward, inward),
            whole.summary.part(channels).without(beyond),
            table,
            scatter,
            whole.loading[buses],
            whole.load[buses],
            whole.generation[buses],
            whole.start[nodes],
            baseline,
            change,
            whole.log_odds,
            earlier,
            whole,
        )

    def _topology(self, normal: Topology, whole: Topology) -> Topology:
        elements = dict.fromkeys([*whole.spares, *whole.states])
        states = ((renumbered(element, self._inward), whole.state_of(element)) for element in elements)
        return normal.changed((element, state) for element, state in states if element is not None)


def _grown(case: Comparison, middle: Iterable[int]) -> Bools:
    """Per bus. The spares keep their places, so the buses that they are at come too."""
    grid, topology = case.grid, case.topology
    numbers = np.bincount(case.bus, case.cells, grid.buses)
    inside, ring, read = np.zeros(grid.buses, bool), set(middle), 0.0
    while True:
        inside[list(ring)], read = True, read + numbers[list(ring)].sum()
        ring = {bus for bus in topology.around(ring) if not inside[bus]}
        if not ring or (read >= _NUMBERS and np.count_nonzero(inside) >= _BUSES):
            break
    spares = topology.ends[grid.modelled_branches :][: len(topology.spares)]
    inside[list(topology.around(spares.ravel().tolist()))] = inside[grid.modelled_buses :] = True
    return inside


def _places(kept: Ints, size: int) -> Ints:
    """For each of so many: its place among those that are kept, or -1."""
    places = np.full(size, -1)
    places[kept] = np.arange(len(kept))
    return places


def _among(members: frozenset[int], places: Ints) -> frozenset[int]:
    return frozenset(places[list(members)].tolist()) - {-1}
