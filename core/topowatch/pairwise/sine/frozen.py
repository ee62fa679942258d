"""A phase angle that stops dead while the others turn is a failed sensor, and would pass for cut lines."""

import numpy as np

from topowatch.arrays import Bools, Floats

_REPEATS = 3  # of one value, in a row


def has_moved(angle_rad: Floats, before: Bools) -> Bools:
    """Per node: whether it has varied in these (nodes, frames), or `before`. A reference bus never does."""
    moved: Bools = (np.abs(np.diff(angle_rad)) > 0).sum(axis=1) > 0
    moved[: len(before)] |= before
    return moved


def without_frozen(angle_rad: Floats, moved_before: Bools) -> Floats:
    same = np.diff(angle_rad) == 0
    if same.shape[1] < _REPEATS or not same.any():
        return angle_rad
    same &= has_moved(angle_rad, moved_before)[:, None] & (same.mean(axis=0) < 0.5)
    begins = np.lib.stride_tricks.sliding_window_view(same, _REPEATS, axis=1).all(axis=2)
    frozen = np.zeros(angle_rad.shape, bool)
    for lag in range(_REPEATS + 1):
        frozen[:, lag : lag + same.shape[1] - _REPEATS + 1] |= begins
    return np.where(frozen, np.nan, angle_rad)
