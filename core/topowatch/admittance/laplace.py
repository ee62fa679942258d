"""The posterior near one graph, as a Gaussian, and what that says of adding, dropping or swapping a link."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from topowatch.admittance import slab
from topowatch.admittance.graph import Graph, Observations
from topowatch.admittance.likelihood import across, inverse, root
from topowatch.arrays import Complexes, Floats, Ints

_RIVALS = 3  # for each link, the absent ones that are tried in its place


class Moves(NamedTuple):
    """The log odds of each graph one move away, against the present one."""

    drop: Floats  # (links,)
    absent: Ints  # (2, candidates)
    add: Floats  # (candidates,)
    size: Complexes  # (candidates,) the admittance that each would have
    variance: Floats
    rival: Ints  # (links, rivals) among the candidates
    swap: Floats  # (links, rivals)


class Laplace:
    def __init__(self, data: Observations, graph: Graph, lift: Floats | None = None) -> None:
        """With `lift`, the links are drawn toward that many times their size."""
        self.data, self.graph = data, graph
        self.residual = graph.residual(data.voltage, data.current)
        self.usual = usual = slab.typical(graph.series)
        # The slab, as a Gaussian about each link's present size.
        size = np.maximum(np.abs(graph.series) / abs(usual), 1e-9)
        centre = size**0.85 if lift is None else lift * np.maximum(size**0.85, 0.3)
        degree = np.bincount(graph.ends.ravel(), np.r_[size, size], data.buses)
        self._centre = np.r_[np.zeros(data.buses), centre * usual]
        self._spread = abs(usual) ** 2 * np.r_[(0.03 * degree + 0.01) ** 2, (size / 2) ** 2 + 0.09]
        elements = graph.elements
        curvature = self.residual.gram(elements, elements)
        self._root = root(curvature + np.diag(1 / self._spread))
        slope = self.residual.score(elements) + (self._centre - graph.admittance) / self._spread
        self.step: Complexes = cho_solve((self._root, True), slope, check_finite=False)
        self.expected_gain = float(np.vdot(self.step, slope).real)  # the step's gain in log posterior

    @cached_property
    def covariance(self) -> Complexes:
        return inverse(self._root)

    @property
    def variance(self) -> Floats:
        """Of each link's admittance."""
        return np.diag(self.covariance).real[self.data.buses :]

    @cached_property
    def evidence(self) -> float:
        """The graph's log posterior, for comparing it with another under the same noise."""
        graph, buses = self.graph, self.data.buses
        shunts = -(np.abs(graph.shunt) ** 2) / self._spread[:buses] - np.log(self._spread[:buses])
        links = slab.log_density(graph.series, np.zeros(len(graph.series)), self.usual)
        prior = shunts.sum() + links.sum() + self.data.prior[*graph.ends].sum()
        return float(prior - self.residual.energy.sum() - 2 * np.log(np.diag(self._root).real).sum())

    @cached_property
    def merit(self) -> float:
        """The same, roughly, for comparing it with a graph that has a noise of its own."""
        voltage, current = self.graph.noise
        louder = current / (np.abs(self.residual.matrix) ** 2 @ voltage + 1e-300)
        level = np.log(voltage).sum() + np.log1p(louder[self.data.metered]).sum()
        return float(self.evidence - self.data.frames * level)

    def moves(self, absent: Ints) -> Moves:
        graph, residual, buses, prior = self.graph, self.residual, self.data.buses, self.data.prior
        fitted, variance, spread = graph.series + self.step[buses:], self.variance, self._spread[buses:]
        # What the data alone say of each link.
        alone = 1 / np.maximum(1 / variance - 1 / spread, 1e-6 / spread)
        estimate = alone * (fitted / variance - self._centre[buses:] / spread)
        drop = -slab.log_factor(estimate, alone, self.usual) - prior[*graph.ends]
        # Voltages follow impedance, not admittance, so losing a link with no path beside it costs far more
        # than the curvature says. That is as far as no other link can stand in for it.
        impedance = np.asarray(np.linalg.inv(residual.matrix + 1e-9 * self.usual * np.eye(buses)), complex)
        share = np.abs(graph.series * across(impedance, graph.ends)).clip(0, 1)
        distinct = 1 / np.maximum(alone * residual.information(graph.ends), 1)
        lost = np.abs(estimate) ** 2 / alone * (1 / (1.001 - share * distinct) ** 2 - 1)

        cross = residual.gram(graph.elements, absent)
        moved, own = self.covariance @ cross, residual.information(absent)
        precision = np.maximum(own - np.einsum("ea,ea->a", cross.conj(), moved).real, 1e-10 * own + 1e-30)
        slope = residual.score(absent) - self.step @ cross.conj()
        add = slab.log_factor(slope / precision, 1 / precision, self.usual) + prior[*absent]

        freed = np.abs(moved[buses:]) ** 2 / variance[:, None]
        rival = np.argsort(-freed / precision, axis=1)[:, :_RIVALS]
        links = np.arange(len(fitted))[:, None]
        without = 1 / (precision[rival] + freed[links, rival])
        instead = without * (slope[rival] + moved[buses + links, rival].conj() * (fitted / variance)[:, None])
        swap = slab.log_factor(instead.ravel(), without.ravel(), self.usual).reshape(rival.shape)
        swap += prior[*absent][rival] + drop[:, None]
        for end in graph.ends:
            cost = self._idle_end_cost(end)
            lost = np.maximum(lost, cost)
            swap -= cost[:, None] * (absent[:, rival] != end[:, None]).all(axis=0)
        return Moves(drop - lost, absent, add, slope / precision, 1 / precision, rival, swap)

    def _idle_end_cost(self, end: Ints) -> Floats:
        """What more it costs to lose each link, where this end of it is idle.

        To the Gaussian, such a bus can shed its links by shrinking them all. What counts is a link's share.
        """
        buses, links = self.data.buses, np.flatnonzero(self.data.idle[end])
        own = (self.graph.elements[:, :, None] == end[links]).any(axis=0).astype(complex)
        together, fitted = self.covariance @ own, self.graph.admittance + self.step
        series, variance = fitted[buses + links], self.variance[links]
        share = series / (fitted @ own)
        unsure = variance + np.abs(share) ** 2 * np.sum(own * together, axis=0).real
        unsure -= 2 * (share.conj() * together[buses + links, np.arange(len(links))]).real
        cost = np.zeros(len(end))
        cost[links] = np.abs(series) ** 2 * (1 / np.maximum(unsure, 1e-12 * variance) - 1 / variance)
        return cost.clip(0)
