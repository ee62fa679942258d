"""Three phases as one positive-sequence reading."""

import numpy as np

from topowatch.arrays import Floats

PHASES = ("a", "b", "c")
_LEAD_RAD = np.array([0.0, 2 * np.pi / 3, -2 * np.pi / 3])  # turns each phase onto phase a

# The angle that goes with each magnitude, by the model's own names.
ANGLE_OF = {"v_mag_pu": "v_ang_rad", "i_mag_pu": "i_ang_rad"}
POWERS = ("p_pu", "q_pu")


def lead_rad(phase: str) -> float:
    return float(_LEAD_RAD[PHASES.index(phase)])


def positive_sequence(magnitude: Floats, turned_rad: Floats) -> tuple[Floats, Floats]:
    """The phases are along axis 1, each already turned by `lead_rad`. NaN if any is missing."""
    mean = (magnitude * np.exp(1j * turned_rad)).mean(axis=1)
    return np.abs(mean), np.angle(mean)
