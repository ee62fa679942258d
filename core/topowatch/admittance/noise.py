"""The sensors' noise, from the residual."""

import numpy as np
from scipy.optimize import nnls

from topowatch.admittance.graph import Observations
from topowatch.admittance.likelihood import Noise, Residual
from topowatch.arrays import Floats

_LEAST = 1e-5  # the voltage noise assumed of exact data, in per unit
_FASTEST_FALL = 0.1


def least_noise(data: Observations) -> Floats:
    """In each current. An unmetered bus's is so loud that its equation says nothing."""
    share = np.select([data.idle, data.metered], [1e-14, 1e-9], 1e8)
    return np.asarray(share * data.variance.mean())


def estimate_noise(data: Observations, residual: Residual, *, rough: bool) -> Noise:
    """One step of Fisher scoring. A bus that is far louder than the rest gets a level of its own.

    While the graph is `rough`, its misfit passes for noise in the currents. An idle bus's current is taken
    as exact, and no other as mostly noise, or the bus could escape its equation by losing all of its links.
    """
    buses, matrix, precision, old = data.buses, residual.matrix, residual.precision, residual.noise
    mixed = matrix.conj().T @ precision
    # Every voltage's variance, then every current's.
    fisher = np.abs(np.block([[mixed @ matrix, mixed], [mixed.conj().T, precision]])) ** 2
    seen = np.sum(np.abs(np.r_[residual.pull, residual.weighted]) ** 2, axis=1) / data.frames
    none, metered = np.zeros(buses), (data.metered & ~data.idle).astype(float)
    shapes = [np.r_[none + 1, none], np.r_[none, metered * (data.variance if rough else data.power)]]
    if not rough:
        shapes.append(np.r_[none, metered])
        pooled = _fitted(np.transpose(shapes), fisher, seen)
        expected, levels = np.sqrt(np.diag(fisher)), np.r_[old.voltage, old.current]
        own = levels + (seen - expected) / np.maximum(expected, 1e-150) ** 2
        loud = (own - pooled) * expected > 0.5 + 5 / np.sqrt(data.frames)
        shapes += list(np.eye(2 * buses)[loud & np.r_[none + 1, metered].astype(bool)])
    voltage, current = _fitted(np.transpose(shapes), fisher, seen).reshape(2, buses)
    current = current if rough else np.minimum(current, data.variance / 2)
    return Noise(
        np.maximum(voltage, max(_FASTEST_FALL * float(np.median(old.voltage)), _LEAST**2)),
        np.maximum(current + least_noise(data), _FASTEST_FALL * old.current * metered),
    )


def _fitted(shapes: Floats, fisher: Floats, seen: Floats) -> Floats:
    """The sum of the shapes, none of them negative, that accounts best for what is seen."""
    curvature = shapes.T @ fisher @ shapes
    scale = np.sqrt(np.diag(curvature)) + 1e-150
    root = np.linalg.cholesky(curvature / np.outer(scale, scale) + 1e-9 * np.eye(len(scale)))
    amounts = nnls(root.T, np.linalg.solve(root, shapes.T @ seen / scale), maxiter=30 * len(scale))[0]
    return np.asarray(shapes @ (amounts / scale))
