"""Readings as complex numbers, with the angle that all of them share taken out."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Ints
from topowatch.frames import Column
from topowatch.phasors import DEAD_PU, current_from_power, phasor
from topowatch.tracking.estimator import Readings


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
        read = np.where(v_mag < DEAD_PU, np.nan, phasor(v_mag, v_ang))
        live = ~np.isnan(read)
        # A bus's voltage may come with any of its columns.
        for column in np.flatnonzero(circuit & live.any(axis=1)):
            voltage[node[column], live[column]] = read[column, live[column]]
        buses = node[~circuit]
        voltage[buses] = np.where(live[~circuit], read[~circuit], voltage[buses])
        current = phasor(i_mag, i_ang)
        current = np.where(np.isnan(current), current_from_power(voltage[node], p + 1j * q), current)
        injection[buses] = current[~circuit]

        known = np.nan_to_num(voltage)
        if reference is None:
            fullest = known[:, np.count_nonzero(known, axis=0).argmax()]
            reference = (known * _turn(known, fullest)).sum(axis=1) / np.count_nonzero(known, axis=1).clip(1)
        turn = _turn(known[: len(reference)], reference)
        branches = [column.branch for column in readings.columns if column.branch is not None]
        return cls(voltage * turn, injection * turn, current[circuit] * turn, node[circuit], branches)


def choose_devices(readings: Readings) -> Ints:
    """(2, places): the column to take the voltage from, and the current, at each bus and circuit end.

    Each device has a steady error of its own, so a blend of two would step whenever one missed a frame.
    The first is taken that is nearly as complete as any.
    """
    places = defaultdict(list)
    for at, column in enumerate(readings.columns):
        places[column.node, column.branch].append(at)
    v_mag, v_ang, i_mag, i_ang, p, q = ~np.isnan(readings.values[:6])
    counts = (v_mag & v_ang).sum(axis=1), (i_mag & i_ang | p & q).sum(axis=1)
    chosen = [
        [own[np.argmax(count[own] >= 0.8 * count[own].max())] for own in places.values()] for count in counts
    ]
    return np.array(chosen, int).reshape(2, -1)


def by_place(readings: Readings, chosen: Ints) -> Readings:
    """With one column for each place, and no status."""
    values = np.concatenate([readings.values[:2, chosen[0]], readings.values[2:6, chosen[1]]])
    columns = [Column(readings.columns[at].node, readings.columns[at].branch) for at in chosen[0].tolist()]
    return replace(readings, columns=columns, values=values, requested=readings.requested[chosen[1]])


def has_circuits(readings: Readings) -> bool:
    """Whether any current is measured circuit by circuit."""
    return not np.isnan(
        readings.values[2:6, [column.branch is not None for column in readings.columns]]
    ).all()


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
