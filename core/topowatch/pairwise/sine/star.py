"""Least squares for a node whose angle phi is unknown in every frame, by variable projection.

Its neighbours' responses are y_i = sum_j w_ij sin(angle_i - angle_j) + c_i sin(angle_i - phi) + offset_i.
"""

from typing import NamedTuple

import numpy as np
import scipy

from topowatch.arrays import Floats, Ints
from topowatch.pairwise.engines.incidence import pair_ends, pair_keys
from topowatch.pairwise.kernels import SineKernel
from topowatch.pairwise.observed import WILD, Observed

_GRID_RAD = np.linspace(-np.pi, np.pi, 24, endpoint=False)
_LASSO_STEPS, _STEPS = 6, 9
_KEPT_Z = 3.5  # the standard errors that a neighbour's other links must reach


class Star(NamedTuple):
    neighbours: Ints
    coupling: Floats  # c; all 0 before the first fit
    keys: Ints  # the links among the other nodes
    weight: Floats

    def centred_on(self, node: int) -> tuple[Ints, Floats]:
        """All links and their weights, if this node were the centre and had no others."""
        kept = (np.array(pair_ends(self.keys)) != node).all(axis=0)
        spokes = pair_keys(self.neighbours, np.full(len(self.neighbours), node))
        return np.r_[self.keys[kept], spokes], np.r_[self.weight[kept], self.coupling]

    def widened(self) -> "Star":
        """With any node that is linked to most neighbours, as one left out of the star would seem to be."""
        ends = np.array(pair_ends(self.keys))
        inside = np.isin(ends, self.neighbours)
        crossing = inside[0] != inside[1]
        outsider = np.where(inside[0], ends[1], ends[0])[crossing]
        joining = np.flatnonzero(np.bincount(outsider) > max(len(self.neighbours) / 2, 2))
        total = np.bincount(outsider, np.abs(self.weight[crossing]))[joining]
        return self._replace(neighbours=np.r_[self.neighbours, joining], coupling=np.r_[self.coupling, total])


def fit_star(observed: Observed, kernel: SineKernel, star: Star, noise: Floats) -> tuple[Star, Floats]:
    """The star less the links that it makes needless, and phi: NaN where under two neighbours respond."""
    group, coupling, keys, weight = star
    known, gain = observed.seen[group].sum(axis=0) > 1, kernel.gain
    precision = observed.seen * known / noise[:, None]
    angle_rad, offset = np.nan_to_num(kernel.angle_rad[group]), np.zeros(observed.nodes)
    for turn in range(_STEPS + 1):
        incidence, design = candidates = observed.candidates(keys)
        residual = observed.residual(candidates, weight) - offset[:, None] * gain
        if not coupling.any():
            about_mean = gain * np.sin(angle_rad - np.angle(np.exp(1j * angle_rad).sum(axis=0)))
            coupling = np.sqrt(
                _variance(residual[group], precision[group]) / _variance(about_mean, precision[group])
            )
        phi = _best_angle(angle_rad, coupling[:, None] * gain, residual[group], precision[group])
        if turn == _STEPS:
            break
        sine, slope = gain * np.sin(angle_rad - phi), np.zeros(residual.shape)
        slope[group] = coupling[:, None] * gain * np.cos(angle_rad - phi)
        residual[group] -= coupling[:, None] * sine
        trust = precision / np.maximum(residual**2 / (WILD**2 * _variance(residual, precision)[:, None]), 1)

        # The unknowns are the neighbours' links, the couplings, and the offsets of all nodes involved.
        # Each row of the Jacobian is one unknown's effect on one node.
        free = np.unique(incidence.pair[np.isin(incidence.node, group)])
        ends = np.flatnonzero(np.isin(incidence.pair, free))
        involved = np.union1d(incidence.node[ends], group)
        node = np.r_[incidence.node[ends], group, involved]
        jacobian = np.r_[design[ends], sine, np.tile(gain, (len(involved), 1))]
        unknown = np.r_[free.searchsorted(incidence.pair[ends]), len(free) + np.arange(len(node) - len(ends))]
        gather, weighted = np.eye(unknown.max() + 1)[:, unknown], trust[node] * jacobian
        normal = gather @ (weighted @ jacobian.T * (node == node[:, None])) @ gather.T
        # A shift of phi can stand in for the offsets, so their step is damped most.
        damping = np.where(np.arange(len(normal)) < len(free) + len(group), 1e-6, 0.1)
        normal += np.diag(damping * normal.diagonal() + 1e-100)
        cross = gather @ (weighted * slope[node])
        normal -= cross / np.maximum((trust * slope**2).sum(axis=0), 1e-100) @ cross.T
        spokes = len(free) + np.arange(len(group))
        normal[spokes, spokes] += 4 / np.median(coupling) ** 2  # damps the step
        present = np.r_[weight[free], coupling, offset[involved]]
        pull = gather @ (weighted * residual[node]).sum(axis=1) + normal @ present
        # A clique can stand in for any part of the star. Among such fits, the lasso takes the one with least.
        if turn < _LASSO_STEPS:
            pull[: len(free)] -= np.sqrt(normal.diagonal()[: len(free)])
            lowest = np.r_[np.zeros(len(free)), coupling / 3, offset[involved] - np.abs(residual).max()]
            root = np.linalg.cholesky(normal)
            fitted = (
                lowest
                + scipy.optimize.nnls(
                    root.T, np.linalg.solve(root, pull - normal @ lowest), maxiter=50 * len(pull)
                )[0]
            )
        else:
            covariance = np.linalg.inv(normal)
            fitted = _pruned(covariance @ pull, covariance, len(free))
        links, moved, offset[involved] = np.split(fitted, [len(free), len(free) + len(group)])
        coupling, weight = np.clip(moved, coupling / 3, 3 * coupling), weight.copy()
        weight[free] = links
        if turn >= _LASSO_STEPS - 1:
            keys, weight = keys[weight != 0], weight[weight != 0]
    return Star(group, coupling, keys, weight), np.where(known, phi, np.nan)


def _best_angle(angle_rad: Floats, amplitude: Floats, target: Floats, precision: Floats) -> Floats:
    """Minimise Re(first e^-i phi + second e^-2i phi), the misfit but for a constant: a grid, then Newton."""
    first = 2j * (precision * amplitude * target * np.exp(1j * angle_rad)).sum(axis=0)
    second = -(precision * amplitude**2 * np.exp(2j * angle_rad)).sum(axis=0) / 2
    turn = np.exp(-1j * _GRID_RAD)[:, None]
    phi: Floats = _GRID_RAD[(first * turn + second * turn**2).real.argmin(axis=0)]
    for _ in range(3):
        once, twice = first * np.exp(-1j * phi), second * np.exp(-2j * phi)
        curvature = np.maximum(-(once + 4 * twice).real, 1e-100)
        phi = phi - np.clip((once + 2 * twice).imag / curvature, -0.2, 0.2)
    return phi


def _pruned(estimate: Floats, covariance: Floats, links: int) -> Floats:
    """Backward elimination among the first `links` unknowns. Those that go are exactly 0."""
    kept = np.ones(len(estimate), bool)
    while len(left := np.flatnonzero(kept[:links])):
        z = estimate[left] / np.sqrt(np.maximum(covariance.diagonal()[left], 1e-300))
        if z.min() > _KEPT_Z:
            break
        kept[worst := left[z.argmin()]] = False
        shift = covariance[worst] / covariance[worst, worst]
        estimate, covariance = (
            estimate - shift * estimate[worst],
            covariance - np.outer(shift, covariance[worst]),
        )
    return estimate * kept


def _variance(values: Floats, weight: Floats) -> Floats:
    share = weight / np.maximum(weight.sum(axis=1, keepdims=True), 1e-300)
    centred = values - (share * values).sum(axis=1, keepdims=True)
    return np.asarray((share * centred**2).sum(axis=1) + 1e-100)
