"""The climb to a likely graph.

A bus with no injection is the trap. Links among its neighbours explain the currents as well as its own
links do, and a climb that takes them lets the bus's links wither. So the first, rough stage holds them up.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.sparse.csgraph import minimum_spanning_tree

from topowatch.admittance import slab
from topowatch.admittance.gauss_newton import advance, with_gains
from topowatch.admittance.graph import Graph, Observations
from topowatch.admittance.laplace import Laplace, Moves
from topowatch.admittance.likelihood import Noise
from topowatch.admittance.noise import estimate_noise, least_noise
from topowatch.arrays import Bools, Complexes, Ints

_ROUGH_STEPS = 11
_LENIENT_STEPS = 8
_FINE_STEPS = 14
_PASSIVE_STEPS = 8  # only later may a link turn against the others, as a series capacitor does
_NEAR = 6  # buses, by voltage, that are always candidates
_TRIES = 2  # for one pair, so that the climb cannot cycle


def from_scratch(data: Observations, rng: np.random.Generator) -> Graph:
    """Each call takes another way, and so makes other mistakes."""
    graph, lift = _tree(data, rng), rng.uniform(1, 2)
    for step in range(_ROUGH_STEPS):
        graph = _with_noise(data, graph, rough=True)
        near = Laplace(data, graph, np.where(data.idle[graph.ends].any(axis=0), lift, 1))
        moves, lenience = near.moves(candidates(near)), 2.5 * (step < _LENIENT_STEPS)
        added = _apart(moves.absent, (moves.add + lenience) * _along(moves.size, near.usual))
        backward = ~_along(graph.series + near.step[data.buses :], near.usual)
        spare = (np.bincount(graph.ends.ravel())[graph.ends] > 1).all(axis=0) & (step > 1)
        dropped = _apart(graph.ends, np.where(backward, 100, moves.drop - lenience) * spare)
        graph = advance(near, moves.absent[:, added], dropped, least=0.01)
    return graph


def refine(data: Observations, graph: Graph) -> Laplace:
    """Add, drop and swap links until no move pays."""
    tries, seen = np.zeros(data.prior.shape, int), list[Laplace]()
    for step in range(_FINE_STEPS):
        if step % 3 == 2:
            graph = with_gains(Laplace(data, graph))
        near = Laplace(data, _with_noise(data, graph, rough=False))
        moves = near.moves(candidates(near, tries >= _TRIES))
        added, dropped = _choose(near.graph, moves)
        if not seen or near.merit > seen[0].merit - 5:
            seen = [near]
        calm = abs(near.residual.energy.sum() / data.frames / data.metered.sum() - 1) < 0.02
        if step >= 2 and calm and near.expected_gain < 5 and len(added) + len(dropped) == 0:
            break
        tries[*graph.ends[:, dropped]] += 1
        graph = advance(near, moves.absent[:, added], dropped, 1e-4 if step < _PASSIVE_STEPS else None)
    return seen[0]


def candidates(near: Laplace, barred: Bools | None = None) -> Ints:
    """The absent pairs worth weighing: close in voltage, two links apart, or with a steep likelihood."""
    data, linked = near.data, near.graph.linked
    pairs, steep = np.array(np.triu_indices(data.buses, 1)), np.zeros(linked.shape)
    slope = (near.residual.score(pairs) * np.conj(near.usual)).real.clip(0)
    steep[*pairs] = slope**2 / (near.residual.information(pairs) + 1e-300)
    chosen = (linked.astype(np.float32) @ linked > 0) | (data.prior > 0)
    steepest = np.argsort(-steep - steep.T, axis=1)[:, :3]
    np.put_along_axis(chosen, np.c_[data.nearest[:, :_NEAR], steepest], True, axis=1)
    chosen = (chosen | chosen.T) & ~linked
    return np.array(np.nonzero(np.triu(chosen if barred is None else chosen & ~barred, 1)))


def _with_noise(data: Observations, graph: Graph, *, rough: bool) -> Graph:
    residual = graph.residual(data.voltage, data.current)
    return graph._replace(noise=estimate_noise(data, residual, rough=rough))


def _tree(data: Observations, rng: np.random.Generator) -> Graph:
    """The closest pairs that join all buses, and for an idle bus those whose voltages its own lies among."""
    buses, distance = data.buses, data.distance
    closest = distance.min(axis=1)
    shaken = np.triu(distance / closest.min() * rng.lognormal(0, 0.2, distance.shape), 1)
    linked = minimum_spanning_tree(shaken).toarray() > 0
    least = rng.uniform(0.05, 0.25)
    for bus in np.flatnonzero(data.idle):
        others = data.nearest[bus, : 2 * _NEAR]
        gaps = (data.voltage[others] - data.voltage[bus]).T / np.sqrt(data.frames * closest[bus])
        design = np.r_[gaps.real, gaps.imag, np.full((1, len(others)), 10)]
        shares = nnls(design, np.r_[np.zeros(2 * len(gaps)), 10], maxiter=1000)[0]
        linked[bus, others[shares > least]] = True
    ends = np.array(np.nonzero(np.triu(linked | linked.T)))
    size = np.sqrt(np.quantile(data.variance[data.metered], 0.6) / np.median(closest))
    series = np.full(ends.shape[1], size * np.exp(1j * np.angle(slab.typical(np.empty(0, complex)))))
    current = data.variance * ~data.idle + least_noise(data)
    noise = Noise(np.full(buses, np.quantile(closest, 0.1) / 4), current)
    return Graph(ends, series, np.zeros(buses, complex), np.ones(buses, complex), noise)


def _along(series: Complexes, usual: complex) -> Bools:
    return np.asarray((series * np.conj(usual)).real > 0)


def _apart(ends: Ints, merit: np.ndarray) -> Ints:
    """The best moves that pay and share no bus, since each was weighed with the others not made."""
    taken: set[int] = set()
    chosen = []
    for move in np.argsort(-merit)[: np.count_nonzero(merit > 0)].tolist():
        if taken.isdisjoint(buses := ends[:, move].tolist()):
            taken.update(buses)
            chosen.append(move)
    return np.array(chosen, int)


def _choose(graph: Graph, moves: Moves) -> tuple[Ints, Ints]:
    """The candidates to add, and the links to drop."""
    links, absent = len(moves.drop), len(moves.add)
    added = np.r_[np.arange(absent), np.full(links, -1), moves.rival.ravel()]
    dropped = np.r_[np.full(absent, -1), np.arange(links), np.repeat(np.arange(links), moves.rival.shape[1])]
    nowhere = np.zeros((2, 1), int)
    new, old = np.c_[moves.absent, nowhere][:, added], np.c_[graph.ends, nowhere][:, dropped]
    touched = np.r_[np.where(added < 0, old, new), np.where(dropped < 0, new, old)]
    chosen = _apart(touched, np.r_[moves.add, moves.drop, moves.swap.ravel()] - 0.1)
    return added[chosen][added[chosen] >= 0], dropped[chosen][dropped[chosen] >= 0]
