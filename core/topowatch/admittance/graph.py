"""What the search is given, and what it moves."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topowatch.admittance.likelihood import Noise, Residual, admittance_matrix
from topowatch.arrays import Bools, Complexes, Floats, Ints

_IDLE = 0.01  # of the median bus's variance of current


@dataclass(frozen=True, eq=False)
class Observations:
    """Phasors are (buses, columns) about their means: the frames, or fewer columns with the same products."""

    voltage: Complexes
    current: Complexes
    frames: float  # the independent ones that the columns are worth
    power: Floats  # the mean square of each current, which its sensor's noise grows with
    metered: Bools  # the buses whose current is known
    prior: Floats  # (buses, buses) the log odds of a link

    @property
    def buses(self) -> int:
        return len(self.voltage)

    @cached_property
    def variance(self) -> Floats:
        """Of each current."""
        return np.asarray(np.sum(np.abs(self.current) ** 2, axis=1) / self.frames)

    @cached_property
    def idle(self) -> Bools:
        """The buses with no injection, or a steady one."""
        return self.metered & (self.variance < _IDLE * np.median(self.variance[self.metered]))

    @cached_property
    def distance(self) -> Floats:
        """The variance of each pair's difference in voltage."""
        products = (self.voltage @ self.voltage.conj().T).real / self.frames
        own = np.diag(products)
        distance: Floats = np.maximum(own[:, None] + own - 2 * products, 1e-12 * own.mean())
        np.fill_diagonal(distance, 1e6 * own.max())
        return distance

    @cached_property
    def nearest(self) -> Ints:
        return np.argsort(self.distance, axis=1)[:, :-1]


class Graph(NamedTuple):
    """One account of the grid. A tap shows as a pair of shunts."""

    ends: Ints  # (2, links), the lower bus first
    series: Complexes
    shunt: Complexes
    gain: Complexes  # what each current is multiplied by, to undo its sensor's steady error
    noise: Noise

    @property
    def elements(self) -> Ints:
        """The shunts, then the links."""
        buses = len(self.shunt)
        return np.c_[[np.arange(buses), np.full(buses, buses)], self.ends]

    @property
    def admittance(self) -> Complexes:
        return np.r_[self.shunt, self.series]

    @property
    def linked(self) -> Bools:
        linked = np.zeros((len(self.shunt),) * 2, bool)
        linked[self.ends[0], self.ends[1]] = linked[self.ends[1], self.ends[0]] = True
        return linked

    @property
    def matrix(self) -> Complexes:
        return admittance_matrix(len(self.shunt), self.elements, self.admittance)

    def residual(self, voltage: Complexes, current: Complexes) -> Residual:
        return Residual(voltage, self.gain[:, None] * current, self.matrix, self.noise)

    def moved(self, step: Complexes) -> "Graph":
        buses = len(self.shunt)
        return self._replace(shunt=self.shunt + step[:buses], series=self.series + step[buses:])

    def edited(self, kept: Bools, ends: Ints, series: Complexes) -> "Graph":
        return self._replace(ends=np.c_[self.ends[:, kept], ends], series=np.r_[self.series[kept], series])


def compressed(data: Observations) -> Observations:
    buses, columns = data.voltage.shape
    if columns <= 2 * buses:
        return data
    both = np.conj(np.linalg.qr(np.r_[data.voltage, data.current].conj().T, mode="r")).T
    return replace(data, voltage=both[:buses], current=both[buses:])
