"""Readings as complex numbers, with the angle that all of them share taken out."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Ints
from topowatch.tracking.estimator import Readings

_DEAD_PU = 0.2  # a voltage below this is a dead bus or a dead sensor


class Phasors(NamedTuple):
    """NaN where missing."""

    voltage: Complexes  # (nodes, frames)
    injection: Complexes  # (nodes, frames)
    flow: Complexes  # (circuit ends, frames)
    node: Ints  # of each circuit end
    branch: list[str]

    @classmethod
    def of(cls, readings: Readings, reference: Complexes | None = None) -> "Phasors":
        """Each frame is turned to lie as near as it can to the `reference` voltages, or else to the rest."""
        v_mag, v_ang, i_mag, i_ang, p, q = readings.values[:6]
        index = {node: at for at, node in enumerate(readings.nodes)}
        node = np.array([index[column.node] for column in readings.columns], int)
        circuit = np.array([column.branch is not None for column in readings.columns], bool)
        voltage, injection = np.full((2, len(index), len(readings)), np.nan, complex)
        live = (v_mag > _DEAD_PU) & ~np.isnan(v_ang)
        # A bus's voltage may come with any of its columns.
        for column in (at for at in np.flatnonzero(circuit & live.any(axis=1))):
            voltage[node[column], live[column]] = (v_mag[column] * np.exp(1j * v_ang[column]))[live[column]]
        buses = node[~circuit]
        own = v_mag[~circuit] * np.exp(1j * v_ang[~circuit])
        voltage[buses] = np.where(live[~circuit], own, voltage[buses])
        current = i_mag * np.exp(1j * np.where(i_mag == 0, 0, i_ang))
        with np.errstate(invalid="ignore"):
            current = np.where(np.isnan(current), np.conj((p + 1j * q) / voltage[node]), current)
        injection[buses] = current[~circuit]

        known = np.nan_to_num(voltage)
        if reference is None:
            fullest = known[:, np.count_nonzero(known, axis=0).argmax()]
            reference = (known * _turn(known, fullest)).sum(axis=1) / np.count_nonzero(known, axis=1).clip(1)
        turn = _turn(known[: len(reference)], reference)
        branches = [column.branch for column in readings.columns if column.branch is not None]
        return cls(voltage * turn, injection * turn, current[circuit] * turn, node[circuit], branches)


def mean(values: Complexes) -> Complexes:
    """Of each row's readings; 0 where it has none."""
    return np.asarray(np.nansum(values, axis=-1) / np.count_nonzero(~np.isnan(values), axis=-1).clip(1))


def lag_one(values: Complexes) -> float:
    """The median row's correlation from frame to frame."""
    energy = np.sum(np.abs(values) ** 2, axis=1)
    lagged = np.sum(values[:, 1:] * values[:, :-1].conj(), axis=1).real
    return float(np.median(lagged[energy > 0] / energy[energy > 0]).clip(0, 1)) if energy.any() else 0.0


def independent_share(noise: Complexes, signal: Complexes) -> float:
    """What a frame is worth, where the noise wanders. That costs only as far as the signal does too."""
    both = lag_one(noise) * lag_one(signal)
    return max((1 - both) / (1 + both), 1e-6)


def _turn(voltage: Complexes, reference: Complexes) -> Complexes:
    return np.asarray(np.exp(-1j * np.angle(reference.conj() @ voltage)))
