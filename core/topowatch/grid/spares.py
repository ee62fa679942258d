"""Circuits that the model lacks, as the data suggests them. The search decides whether they are real."""

from collections import defaultdict
from itertools import combinations

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch.grid.causes import SWITCHING_KINDS, Kind
from topowatch.grid.circuits import Grid, Spare
from topowatch.grid.inquiry import Inquiry
from topowatch.grid.meters import Meters, read_frames
from topowatch.tracking.estimator import Readings

_MOST_BUSES, _MOST_SPARES = 8, 3
_LOSSES = 0.3  # the most of the power into a circuit that fails to come out
_LEAST_FLOW = 0.02  # of a typical injection
_CLEARLY_BEST = 100.0  # in squared residual
_LEAST_FRAMES = 8


def from_meters(grid: Grid, meters: Meters, readings: Readings) -> list[Spare]:
    """For currents that are reported under a branch id which the model does not have."""
    columns = np.flatnonzero(meters.row < 0)
    if not len(columns):
        return []
    rows = np.full(len(meters.row), -1)
    rows[columns] = grid.buses + np.arange(len(columns))
    frames, _ = read_frames(meters._replace(size=grid.buses + len(columns), row=rows), readings.values)
    voltage, power = _phasors(frames[:, : grid.buses]), frames[:, grid.buses :] @ np.array([1, 1j])
    ends: defaultdict[str | None, list[tuple[int, Complexes]]] = defaultdict(list)
    for place, column in enumerate(columns.tolist()):
        if readings.columns[column].branch not in grid.branch_ids:
            ends[readings.columns[column].branch].append((int(meters.bus[column]), power[:, place]))
    spares = (_metered_spare(branch, sides, voltage, grid.scale) for branch, sides in ends.items())
    return [spare for spare in spares if spare]


def _metered_spare(
    branch: str | None, sides: list[tuple[int, Complexes]], voltage: Complexes, scale: float
) -> Spare | None:
    if len(sides) == 2:
        (near, drawn), (far, returned) = sides
        table = np.c_[voltage[:, near], voltage[:, far], drawn, returned]
        if len(table := table[np.isfinite(table).all(axis=1)]):
            readings = table[-_LEAST_FRAMES:].mean(axis=0)
            if _balances(readings[2], readings[3], scale):
                return _between(near, far, branch, readings)
    # One of two meters may be faulty. A sound one shows a line with little shunt.
    found = [_by_regression(near, branch, voltage, drawn) for near, drawn in sides]
    return min(filter(None, found), key=lambda spare: abs(spare.leg), default=None)


def _balances(drawn: complex, returned: complex, scale: float) -> bool:
    return abs(drawn.real + returned.real) < _LOSSES * abs(drawn.real) and abs(drawn) > _LEAST_FLOW * scale


def from_leaks(inquiry: Inquiry) -> list[Spare]:
    """For metered buses in pairs, where power vanishes at one and appears at the other."""
    scorer, causes, grid, comparison = inquiry.scorer, inquiry.causes, inquiry.grid, inquiry.comparison
    best, rows = inquiry.best, grid.rows
    odd = scorer.of_kinds(best, Kind.LEAK, Kind.SHUNT, Kind.POWER, Kind.ALTERED, Kind.TAP)
    if len(odd) < 2:
        return []
    kept = frozenset(scorer.of_kinds(best, *SWITCHING_KINDS, *([] if comparison.baseline else [Kind.LEVEL])))
    metered = np.isfinite(comparison.fixed[rows.injection : rows.flow]).all(axis=1) & comparison.metered
    leaks = np.flatnonzero(
        (causes.kind == Kind.LEAK) & (causes.size == causes.size[causes.kind == Kind.LEAK].max())
    )
    for _ in range(_MOST_BUSES // 2):
        gains = np.where(metered, scorer.gains(kept)[leaks], -np.inf)
        if gains.max() < -5:
            break
        kept |= {int(leaks[gains.argmax()])}
    fitted = scorer.screen(kept).fitted
    voltage = _phasors(fitted[: grid.buses])
    lost = (comparison.value - np.pad(fitted, [(0, rows.stop - len(fitted)), (0, 0)])) @ np.array([1, 1j])
    found = []
    for near, far in combinations(causes.subject[scorer.of_kinds(kept, Kind.LEAK)].tolist(), 2):
        drawn, returned = lost[rows.injection + near], lost[rows.injection + far]
        spare = _between(near, far, None, np.array([voltage[near], voltage[far], drawn, returned]))
        inductive = -2.0 < np.angle(spare.series) < -0.5
        if inductive and _balances(drawn, returned, grid.scale):
            found.append(spare)
    return found[:_MOST_SPARES]


def _phasors(rows: Floats) -> Complexes:
    phasors: Complexes = np.exp(rows[..., 1] + 1j * rows[..., 0])
    return phasors


def _between(near: int, far: int, branch: str | None, readings: Complexes) -> Spare:
    """The pi section that draws these powers at these voltages: both voltages, then both powers."""
    voltage, current = readings[:2], np.conj(readings[2:] / readings[:2])
    leg = current.sum() / voltage.sum()
    series = (current[0] - leg * voltage[0]) / (voltage[0] - voltage[1] or 1e-9)
    return Spare(near, far, branch, complex(series), complex(leg))


def _by_regression(near: int, branch: str | None, voltage: Complexes, power: Complexes) -> Spare | None:
    """With one end metered: the far end is the bus whose voltage moves with the current."""
    known = np.isfinite(power * voltage[:, near])
    voltage, own = voltage[known], voltage[known, near]
    if known.sum() < _LEAST_FRAMES:
        return None
    others, drawn = voltage / own[:, None], np.conj(power[known]) / np.abs(own) ** 2
    moved, change = others - others.mean(axis=0), drawn - drawn.mean()
    slope = moved.conj().T @ change / ((np.abs(moved) ** 2).sum(axis=0) + 1e-300)
    left = np.nan_to_num((np.abs(change[:, None] - moved * slope) ** 2).sum(axis=0), nan=np.inf)
    far, second = np.argsort(left)[:2].tolist()
    if far == near or not _CLEARLY_BEST * left[far] < left[second] < np.inf:
        return None
    leg = drawn.mean() + slope[far] * (1 - others[:, far].mean())
    return Spare(near, far, branch, complex(-slope[far]), complex(leg))
