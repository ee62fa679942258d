"""Newton's power flow, for many frames at once."""

from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.linalg import splu

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch_sim.ac.cases import Grid

_TOLERANCE_PU = 1e-8
_ROUNDING = 1e-14  # of the largest admittance, which a switch makes huge
_STEPS = 30
_LARGEST_STEP = 0.5  # radians, or log magnitude
_LOWEST_PU = 0.5  # below this, Newton has found the unstable solution
_TRANSIENT_X = 0.3  # a generator's reactance, on its own rating
_LEAST_RATING_PU = 0.5


class Collapse(ValueError):
    """The grid has no steady state."""


def bus_admittance(grid: Grid, ports: Complexes) -> csr_array:
    ends, own = np.stack([grid.source, grid.target], axis=1), np.arange(len(grid.buses))
    rows, columns = np.r_[np.repeat(ends, 2), own], np.r_[np.tile(ends, 2).ravel(), own]
    return csr_array((np.r_[ports.ravel(), grid.shunt], (rows, columns)))


class Flow:
    """The equations of one arrangement of the grid. Voltages and powers are (buses, frames).

    Each live part has a reference bus. Its angle is fixed, and the part's imbalance is the unknown instead.
    A part with infeeds has each of them as a reference.
    """

    def __init__(self, grid: Grid, *, distributed: bool, live_islands: bool, limited: Bools) -> None:
        """`limited` marks the generators that have run out of reactive power."""
        self.ports = grid.two_ports()
        self.admittance = bus_admittance(grid, self.ports)
        self.part = grid.parts()
        infeed = ~np.isnan(grid.infeed_rad + grid.setpoint)
        self.main = np.isin(self.part, self.part[infeed] if infeed.any() else np.bincount(self.part).argmax())
        self._imposed = np.where(infeed, grid.infeed_rad, np.nan)
        self._tolerance = max(_TOLERANCE_PU, _ROUNDING * np.abs(self.admittance.data).max())
        self.held = ~np.isnan(grid.setpoint) & ~limited
        self.live = np.zeros(len(grid.buses), bool)
        self._setpoint = grid.setpoint
        self._reference = np.zeros(len(grid.buses), np.int64)
        self._share = np.zeros(len(grid.buses))
        running = ~np.isnan(grid.setpoint) & ((grid.generation.real > 0) | grid.slack)
        for label in np.unique(self.part[running & (self.main | live_islands)]):
            inside = self.part == label
            size = np.where(inside & running, np.maximum(grid.capacity, 1e-6), 0.0)
            reference = np.argmax(size + (size.max() + 1) * (grid.slack & running & inside))
            self.live |= inside
            self.held[reference], self._reference[inside] = True, reference
            if (own := np.flatnonzero(infeed & inside)).size:
                self._reference[inside] = own[0]
                self._reference[own], self._share[own] = own, 1.0
            elif distributed or not grid.slack[reference]:
                self._share += size / size.sum()
            else:
                self._share[reference] = 1.0
        self.held &= self.live
        self._p, self._q = np.flatnonzero(self.live), np.flatnonzero(self.live & ~self.held)
        self._turns = self._reference[self._p] != self._p
        self._factors: Any = None

    def power(self, voltage: Complexes) -> Complexes:
        injected: Complexes = voltage * (self.admittance @ voltage).conj()
        return injected

    def solve(self, scheduled: Complexes, start: Complexes) -> Complexes:
        """The frames share one Jacobian for as long as that converges. `start` is one voltage per bus."""
        start = np.where(start == 0, 1.0, start)
        start = np.where(np.isnan(self._imposed), start, np.exp(1j * np.nan_to_num(self._imposed)))
        start = np.where(self.held, self._setpoint * start / np.abs(start), start) * self.live
        voltage = np.repeat(start[:, None], scheduled.shape[1], axis=1)
        p, q, last = self._p, self._q, np.inf
        imbalance, move = np.zeros(voltage.shape), np.zeros_like(voltage)
        for _ in range(_STEPS):
            gap = scheduled + self._share[:, None] * imbalance[self._reference] - self.power(voltage)
            mismatch = np.concatenate([gap.real[p], gap.imag[q]])
            if (worst := np.abs(mismatch).max(initial=0.0)) < self._tolerance:
                if np.abs(voltage[p]).min(initial=1.0) > _LOWEST_PU:
                    return voltage
                break
            if not worst < 1e14 * self._tolerance:
                break
            if self._factors is None or worst > 0.2 * last:
                self._factors = self._factorise(voltage[:, voltage.shape[1] // 2])
            step, last = self._factors.solve(mismatch), worst
            move.imag[p], move.real[q] = step[: len(p)] * self._turns[:, None], step[len(p) :]
            scale = _LARGEST_STEP / max(np.abs(move.view(float)).max(), _LARGEST_STEP)
            imbalance[p] += scale * step[: len(p)]
            # The Cayley form of exp(move): as good for Newton, and several times as quick.
            voltage *= (2 / scale + move) / (2 / scale - move)
        self._factors = None
        if scheduled.shape[1] == 1:
            raise Collapse("the power flow does not converge; choose milder events or another seed")
        return np.hstack([self.solve(half, start) for half in np.array_split(scheduled, 2, axis=1)])

    def flat_start(self, grid: Grid, scheduled: Complexes) -> Complexes:
        """The angles of a DC power flow, and magnitudes that are interpolated between the set points."""
        weight = grid.closed / np.abs(grid.impedance)
        laplacian = bus_admittance(grid, np.multiply.outer(weight, [[1, -1], [-1, 1]])).real
        laplacian -= diags_array(grid.shunt.real)
        size = len(grid.buses)

        def spread(known: Floats, free: Ints, shift: Floats, injected: Floats | float) -> Floats:
            pull = np.bincount(grid.source, weight * shift, size) - np.bincount(
                grid.target, weight * shift, size
            )
            if free.size:
                rest = injected + pull - laplacian @ known
                known[free] = splu(csc_array(laplacian[free][:, free])).solve(rest[free])
            return known

        power = scheduled.real - self._share * np.bincount(self.part, scheduled.real)[self.part]
        angle = spread(np.nan_to_num(self._imposed), self._p[self._turns], np.angle(grid.tap), power)
        held = np.log(np.where(self.held, self._setpoint, 1.0))
        voltage: Complexes = np.exp(spread(held, self._q, np.log(np.abs(grid.tap)), 0.0) + 1j * angle)
        return voltage

    def faulted(self, grid: Grid, voltage: Complexes, network: csr_array, short: Complexes) -> Complexes:
        """The voltages under a fault. Loads become impedances, and generators sources behind a reactance.

        `network` is the bus admittance with any faulted line in it, and `short` a shunt at each bus.
        """
        rating = np.maximum(grid.capacity, _LEAST_RATING_PU) * ~np.isnan(grid.setpoint)
        behind = rating / (1j * _TRANSIENT_X) + grid.load.conj() + ~self.live
        sources = self.admittance @ voltage + behind[:, None] * voltage
        during: Complexes = splu(csc_array(network + diags_array(behind + short))).solve(sources)
        return during

    def _factorise(self, voltage: Complexes) -> Any:
        p, q, own = self._p, self._q, np.arange(len(voltage))
        p_row, q_row = _places(p, len(own), 0), _places(q, len(own), len(p))
        angle_column = np.where(self._reference == own, -1, p_row)
        near, far = np.repeat(own, np.diff(self.admittance.indptr)), self.admittance.indices
        mutual, power = voltage[near] * (self.admittance.data * voltage[far]).conj(), self.power(voltage)
        by_angle, by_size = 1j * np.r_[-mutual, power], np.r_[mutual, power]
        near, far = np.r_[near, own], np.r_[far, own]
        blocks: list[tuple[Ints, Ints, Floats]] = [
            (p_row[near], angle_column[far], by_angle.real),
            (q_row[near], angle_column[far], by_angle.imag),
            (p_row[near], q_row[far], by_size.real),
            (q_row[near], q_row[far], by_size.imag),
            (p_row, p_row[self._reference], -self._share),
        ]
        rows, columns, values = map(np.concatenate, zip(*blocks, strict=True))
        kept, size = (rows >= 0) & (columns >= 0) & (values != 0), len(p) + len(q)
        try:
            return splu(csc_array((values[kept], (rows[kept], columns[kept])), (size, size)))
        except RuntimeError:
            raise Collapse("the power flow is singular; choose milder events or another seed") from None


def _places(chosen: Ints, size: int, first: int) -> Ints:
    places = np.full(size, -1)
    places[chosen] = first + np.arange(len(chosen))
    return places
