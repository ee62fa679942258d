"""Arithmetic on phasors, shared by the estimators for `ac`. NaN is a missing reading, and stays one."""

import numpy as np

from topowatch.arrays import Complexes, Floats

DEAD_PU = 0.1  # a bus with less voltage is de-energised, or its sensor is dead; its angle means nothing


def wrap(angle_rad: Floats) -> Floats:
    """The same angle, from -pi up to pi."""
    return (angle_rad + np.pi) % (2 * np.pi) - np.pi


def phasor(magnitude: Floats, angle_rad: Floats) -> Complexes:
    """A magnitude of zero needs no angle."""
    return np.asarray(magnitude * np.exp(1j * np.where(magnitude == 0, 0, angle_rad)))


def complex_power(voltage: Complexes, current: Complexes) -> Complexes:
    """S = P + jQ = V conj(I)."""
    return voltage * np.conj(current)


def current_from_power(voltage: Complexes, power: Complexes) -> Complexes:
    """I = conj(S / V), which is unknown at a dead bus."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.conj(power / np.where(np.abs(voltage) < DEAD_PU, np.nan, voltage)))
