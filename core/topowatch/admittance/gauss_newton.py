"""Steps in the admittances of a given set of links."""

import numpy as np

from topowatch.admittance.graph import Graph, Observations
from topowatch.admittance.laplace import Laplace
from topowatch.arrays import Bools, Complexes, Ints

_GAIN_SD = 0.01
_MOST_STEPS = 4


def fit_admittances(data: Observations, graph: Graph) -> Laplace:
    """Fit the admittances of these links."""
    near = Laplace(data, graph)
    for _ in range(_MOST_STEPS):
        if near.expected_gain < 1:
            break
        near = Laplace(data, _line_search(near, near.graph, near.step, 3))
    return near


def with_gains(near: Laplace) -> Graph:
    """One step in the current sensors' steady errors too. Those of the voltages pass into the admittances."""
    graph, residual, current = near.graph, near.residual, near.data.current
    one, other = graph.elements
    precision, products = (
        np.pad(m, ((0, 1), (0, 0))) for m in (residual.precision, residual.denoised.conj() @ current.T)
    )
    cross = (precision[one] - precision[other]) * (products[other] - products[one])
    moved = near.covariance @ cross
    curvature = residual.precision * (current.conj() @ current.T) - cross.conj().T @ moved
    slope = -np.einsum("nt,nt->n", current.conj(), residual.weighted) - near.step @ cross.conj()
    step = np.linalg.solve(
        curvature + np.eye(len(slope)) / _GAIN_SD**2, slope + (1 - graph.gain) / _GAIN_SD**2
    )
    tried = graph.moved(near.step - moved @ step)._replace(gain=graph.gain + step)
    better = tried.residual(near.data.voltage, current).energy.sum() < residual.energy.sum()
    # A wrong graph can ask for far more than any sensor is off by.
    return tried if better and np.median(np.abs(tried.gain - 1)) < 3 * _GAIN_SD else graph


def advance(near: Laplace, added: Ints, dropped: Ints, least: float | None) -> Graph:
    """One Gauss-Newton step on the edited graph, by updates to the present covariance.

    No link falls below `least` times the usual size, and none of an idle bus below ten times that.
    """
    graph, buses, usual, residual = near.graph, near.data.buses, near.usual, near.residual
    cross = residual.gram(graph.elements, added)
    moved = near.covariance @ cross
    curvature = residual.gram(added, added) - cross.conj().T @ moved
    np.fill_diagonal(curvature, np.abs(np.diag(curvature)) + 1 / abs(usual) ** 2)
    slope = residual.score(added) - near.step @ cross.conj() + 0.5 / np.conj(usual)
    through, inverse = np.r_[-moved, np.eye(len(slope))], np.linalg.inv(curvature)
    step = free = np.r_[near.step, 0 * slope] + through @ (inverse @ slope)

    grown = graph.edited(np.ones(len(graph.series), bool), added, 0 * slope)
    floor = (least or 0) * np.where(near.data.idle[grown.ends].any(axis=0), 10, 1)
    gone = np.isin(np.arange(len(floor)), dropped)
    pinned = gone.copy()
    for turn in range(4 if least else 1):
        pinned |= (turn > 0) & (((grown.series + step[buses:]) / usual).real < floor)
        at = buses + np.flatnonzero(pinned)
        columns = through @ inverse @ through[at].conj().T
        old = at < len(near.step)
        columns[: len(near.step), old] += near.covariance[:, at[old]]
        wanted = np.where(gone, 0, floor * usual)[pinned] - grown.series[pinned]
        step = free + columns @ np.linalg.solve(columns[at], wanted - free[at])
    return _line_search(near, grown, step, 3 + 10 * len(dropped), gone)


def _line_search(
    near: Laplace, graph: Graph, step: Complexes, slack: float, gone: Bools | None = None
) -> Graph:
    data, tried = near.data, []
    for length in (1, 0.5, 0.2):
        moved = graph.moved(length * step)
        moved = moved if gone is None else moved.edited(~gone, graph.ends[:, :0], step[:0])
        tried.append((float(moved.residual(data.voltage, data.current).energy.sum()), moved))
        if tried[-1][0] < near.residual.energy.sum() + slack:
            break
    return min(tried, key=lambda pair: pair[0])[1]
