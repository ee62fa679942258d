"""Which circuits' status the measurements show, and what one more sensor would add."""

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.hypotheses.hypothesis import View
from topowatch.grid.priors import LOG_ODDS, SENSORS


def observed(view: View) -> Bools:
    """Per branch: whether the data, and not just the model, speak against the other status."""
    topology, gain = view.fit.topology, view.switching_gain
    live = view.fit.energised[topology.ends]
    seen = live.all(axis=1) & ((gain < LOG_ODDS.observed) | view.voltage_seen_beyond)
    dead = view.case.buses_where(view.case.summary.dead)
    return seen | (
        live.any(axis=1) & ~topology.closed & topology.anywhere_in_island(dead)[topology.ends].any(axis=1)
    )


def told_apart(separation: Floats) -> Floats:
    """The chance of it, from the squared distance in standard deviations between two predictions."""
    return -np.expm1(-separation / 8)


class NewSensors:
    """A sensor at each bus, of the kind that the feed has already."""

    def __init__(self, view: View) -> None:
        case, grid, at = view.case, view.case.grid, view.case.grid.at
        self._view, read = view, np.isfinite(view.sensitivities.linear.variance[case.meters])
        metered = np.zeros((grid.quantities, 2), bool)
        np.logical_or.at(metered, case.table.quantity[case.meters], read)
        has_flows = bool(metered[at.flow].any())
        self._quantities = np.r_[at.voltage, at.injection, at.flow[: len(at.flow) * has_flows]]
        self._bus = np.r_[np.arange(grid.buses), np.arange(grid.buses), view.fit.topology.ends.ravel()][
            : len(self._quantities)
        ]
        size = np.hypot(*view.fitted[self._quantities].T)[:, None] + 0.3 * grid.scale
        size[: grid.buses] = 1.0
        noise = ((SENSORS.pmu_noise if case.baseline else SENSORS.pmu_bias) * size) ** 2
        self._weight = ~metered[self._quantities] / (
            view.sensitivities.fitted_variance[self._quantities] + noise
        )
        self._weight[: grid.buses, 0] *= metered[at.voltage, 0].any()
        self._weight *= ~case.buses_where(case.summary.dead)[self._bus, None]
        self.unread = ~case.buses_where(read.any(axis=1) | case.summary.dead)

    def separation(self, change: Floats) -> Floats:
        """Per bus: the squared distance that its sensor would see, if the quantities moved so."""
        squares = (change[self._quantities] ** 2 * self._weight).sum(axis=1)
        return np.bincount(self._bus, squares, len(self.unread)).astype(float)

    def outage_separation(self, branches: Ints) -> Floats:
        """(branches, buses): the same, between each branch closed and open."""
        found, topology = self._view.sensitivities, self._view.fit.topology
        separation = np.zeros((len(branches), len(self.unread)))
        for row, branch in enumerate(branches.tolist()):
            if (far_end := topology.islands.far_end[branch]) >= 0:
                far = topology.ends[branch, far_end]
                separation[row, far] = np.inf if self.unread[far] else 0.0
            else:
                separation[row] = self.separation(
                    found.response_to_switching(branch, found.switching.forcing[branch])
                )
        return separation
