"""The frames and buses that a fit can use, with their gaps filled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topowatch.admittance.graph import Graph, Observations, compressed
from topowatch.admittance.phasors import Phasors, independent_share, mean
from topowatch.arrays import Bools, Complexes, Floats, Ints

_WILD = 8  # times the deviation that nine in ten of a channel's readings stay within
_RIDGE = 0.02


@dataclass(frozen=True, eq=False)
class Sample:
    buses: Ints  # among the nodes
    metered: Bools
    centre: Complexes  # each bus's mean voltage, then each one's mean current
    cells: Complexes  # (2 buses, frames) about the centre; NaN where missing

    @classmethod
    def of(cls, phasors: Phasors) -> "Sample":
        known, answered = ~np.isnan(phasors.voltage), ~np.isnan(phasors.injection)
        counts = (known & answered).sum(axis=0)
        frames = counts > 0.6 * counts.max(initial=0)
        buses = np.flatnonzero(2 * known[:, frames].sum(axis=1) > frames.sum())
        metered = 2 * answered[buses][:, frames].sum(axis=1) > frames.sum()
        cells = np.r_[phasors.voltage[buses], np.where(metered[:, None], phasors.injection[buses], 0)][
            :, frames
        ]
        if cells.size:
            away = np.abs(cells - (np.nanmedian(cells.real, 1) + 1j * np.nanmedian(cells.imag, 1))[:, None])
            usual = np.quantile(np.nan_to_num(away), 0.9, axis=1, keepdims=True)
            cells[away > _WILD * usual + 1e-4] = np.nan
            gaps = np.isnan(cells).mean(axis=0)
            cells = cells[:, gaps <= np.median(gaps) + 0.2]
        centre = mean(cells)
        cells -= centre[:, None]
        if metered.any():
            # A current that averages nothing and is as quiet as any is only its sensor's noise.
            current = cells[len(buses) :]
            variance = mean(np.abs(current) ** 2).real
            nothing = np.abs(centre[len(buses) :]) ** 2 < 0.3 * variance
            current[
                nothing & (variance < 2.5 * variance[metered].min()) & (variance < np.median(variance) / 2)
            ] *= 0
        return cls(buses, metered, centre, cells)

    @property
    def frames(self) -> int:
        return int(self.cells.shape[1])

    @cached_property
    def variance(self) -> Floats:
        return mean(np.abs(self.cells) ** 2 + 0j).real + 1e-30

    @cached_property
    def guessed(self) -> Complexes:
        """With the gaps filled from how the channels move together."""
        scale = np.sqrt(self.variance)[:, None]
        scaled: Complexes = np.nan_to_num(self.cells) / scale
        for ridge in np.geomspace(0.5, _RIDGE, 4) if np.isnan(self.cells).any() else ():
            covariance = scaled @ scaled.conj().T / self.frames + ridge * np.eye(len(scaled))
            scaled = filled(self.cells / scale, np.linalg.inv(covariance))
        return scaled * scale

    def observations(self, prior: Floats, graph: Graph | None) -> Observations:
        """A graph's equations fill the gaps better, and its residual shows what a frame is worth."""
        cells, share, buses = self.guessed, 1.0, len(self.buses)
        if graph is not None:
            cells = filled(self.cells, energy_form(graph), self.guessed, self.variance)
            share = independent_share(graph.residual(cells[:buses], cells[buses:]).weighted, cells[buses:])
        power = np.abs(self.centre[buses:]) ** 2 + self.variance[buses:]
        # A filled gap uses up one of its frame's equations.
        frames = max(self.frames - 1 - np.isnan(self.cells).sum() / self.metered.sum(), 1)
        voltage, current = np.split(cells * np.sqrt(share), 2)
        return compressed(Observations(voltage, current, frames * share, power, self.metered, prior))


def energy_form(graph: Graph) -> Complexes:
    """The quadratic form that gives a frame's energy from its voltages and currents."""
    equations, nothing = np.c_[-graph.matrix, np.diag(graph.gain)], np.zeros((len(graph.gain), 0), complex)
    return np.asarray(equations.conj().T @ graph.residual(nothing, nothing).precision @ equations)


def filled(
    cells: Complexes, form: Complexes, guess: Complexes | None = None, variance: Floats | None = None
) -> Complexes:
    """With the values in each frame's gaps that make `form` least, held loosely to a guess."""
    gaps, whole = np.isnan(cells), np.nan_to_num(cells)
    hold = np.zeros(len(cells)) if variance is None else 1 / variance
    for frame in np.flatnonzero(gaps.any(axis=0)):
        gap = np.flatnonzero(gaps[:, frame])
        pull = 0 if guess is None else hold[gap] * guess[gap, frame]
        curvature = form[np.ix_(gap, gap)] + np.diag(hold[gap])
        whole[gap, frame] = np.linalg.solve(curvature, pull - form[gap] @ whole[:, frame])
    return whole
