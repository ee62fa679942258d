"""Plainly faulty channels, which a search would be slow to find."""

import numpy as np

from topowatch.arrays import Ints
from topowatch.grid.causes import WILD_SIZE, Cause, Kind
from topowatch.grid.comparison import Comparison

MOST_FAULTY = 0.3  # of the voltage meters
_WILD = (0.6, 0.15)  # in angle and log magnitude
_VOLTAGE_ERROR, _MODEL_ERROR = 0.005, 0.03
_CONTRADICTS = 4.0  # times those errors
_FLAWLESS = 0.005  # the same, where neither sensors nor model have any
_SEVERAL = 4


def wild_voltages(comparison: Comparison) -> list[Cause]:
    """Those so far off that a fit to them would lose its way."""
    buses = comparison.grid.buses
    off = np.where(np.isfinite(comparison.fixed), comparison.value, np.nan)[:buses] - comparison.start
    turns = np.exp(1j * off[:, 0])
    wild = np.abs(np.c_[np.angle(turns * np.nansum(turns).conj()), off[:, 1]]) > _WILD
    found = np.flatnonzero(wild.any(axis=1)).tolist()
    if len(found) > MOST_FAULTY * comparison.metered.sum() + 1:
        return []
    return [(Kind.VOLTAGE if wild[bus, 1] else Kind.CLOCK, bus, WILD_SIZE) for bus in found]


def contradicted_flows(comparison: Comparison) -> Ints:
    """The rows of flow meters that disagree with their voltages, if too many do for lines to be the cause."""
    grid, mean, wiring = comparison.grid, comparison.summary.mean, comparison.grid.wiring
    read = (mean[grid.rows.flow :] @ np.array([1, 1j])).reshape(-1, 2)
    if comparison.baseline or np.count_nonzero(~np.isnan(read)) < _SEVERAL:
        return np.empty(0, np.int64)
    status = comparison.status.copy()
    status[grid.named_spares] = 1
    voltage = np.exp(mean[: grid.buses, 1] + 1j * mean[: grid.buses, 0])[grid.end_bus].reshape(-1, 2)
    series, inner = (
        (grid.series * status)[:, None],
        voltage / np.c_[wiring.tap, np.ones(len(voltage))],
    )
    due = inner * np.conj(series * (inner - inner[:, ::-1])) + np.abs(voltage) ** 2 * wiring.legs.conj()
    off = np.abs(read - due) / (_VOLTAGE_ERROR * np.abs(grid.series)[:, None] + _MODEL_ERROR * np.abs(due))
    # Zero may mean an open circuit, and two ends that agree may mean an altered one.
    agree = np.abs((read - due).sum(axis=1)) < 0.2 * np.abs(read - due).sum(axis=1)
    judged = (
        ~np.isnan(off) & (series != 0) & (np.abs(read) > 0.05 * np.abs(due)) & ~(agree[:, None] & (off > 1))
    )
    if judged.sum() < _SEVERAL:
        return np.empty(0, np.int64)
    flawless = np.quantile(off[judged], 0.25) < _FLAWLESS
    opposed = np.abs(read.sum(axis=1) - due.sum(axis=1)) > np.abs(read).sum(axis=1) / 2 + 0.1 * grid.scale
    worse = opposed[:, None] & (off > off[:, ::-1])
    ends = np.flatnonzero(judged & (worse | (off > (20 * _FLAWLESS if flawless else _CONTRADICTS))))
    return grid.rows.flow + ends[: len(ends) * (len(ends) >= _SEVERAL)]
