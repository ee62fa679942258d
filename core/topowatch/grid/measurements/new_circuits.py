"""Circuits that the model lacks, as their own meters show them. The search decides whether they are real."""

from collections import defaultdict

import numpy as np

from topowatch.arrays import Complexes
from topowatch.grid.estimation.topology import NewCircuit, Topology
from topowatch.grid.measurements.channels import UNKNOWN_BRANCH, Channels
from topowatch.grid.measurements.frames import read_frames
from topowatch.tracking.estimator import Readings

_LOSSES = 0.3  # the most of the power into a circuit that fails to come out
_LEAST_FLOW = 0.02  # typical injections
_CLEARLY_BEST = 100.0  # in squared residual
_LEAST_FRAMES = 8


def metered_circuits(topology: Topology, channels: Channels, frames: Readings) -> list[NewCircuit]:
    """For PMU currents that are reported under a branch id which the model does not have."""
    source = channels.source("frames", frames.columns)
    unknown = np.flatnonzero(channels.ends_in(topology)[2 * source.column + 1] == UNKNOWN_BRANCH)
    if not len(unknown) or not len(frames):
        return []
    rows = read_frames(source, frames.values)
    voltage, sites = np.full((len(rows), source.buses), np.nan, complex), np.unique(source.site)
    sites = sites[~np.isnan(rows[:, 2 * sites]).any(axis=2).all(axis=0)]
    voltage[:, source.bus[sites]] = rows[:, 2 * sites, 1] * np.exp(1j * rows[:, 2 * sites, 0])
    ends: defaultdict[str | None, list[tuple[int, Complexes]]] = defaultdict(list)
    for column in unknown.tolist():
        power = rows[:, 2 * column + 1] @ np.array([1, 1j])
        ends[frames.columns[column].branch].append((int(source.bus[column]), power))
    placed = {spare.branch for spare in topology.spares if isinstance(spare, NewCircuit)}
    found = (
        _circuit(branch, sides, voltage, topology.grid.scale)
        for branch, sides in ends.items()
        if branch not in placed
    )
    return [circuit for circuit in found if circuit]


def is_balanced(drawn: Complexes, scale: float) -> bool:
    """Whether two powers could be those into the ends of one circuit."""
    return bool(abs(drawn.real.sum()) < _LOSSES * abs(drawn[0].real) and abs(drawn[0]) > _LEAST_FLOW * scale)


def circuit_between(
    source: int, target: int, branch: str | None, voltage: Complexes, drawn: Complexes
) -> NewCircuit:
    """The pi section that draws these powers at these voltages."""
    current = np.conj(drawn / voltage)
    leg = current.sum() / voltage.sum()
    series = (current[0] - leg * voltage[0]) / (voltage[0] - voltage[1] or 1e-9)
    return NewCircuit(source, target, branch, complex(series), complex(leg))


def _circuit(
    branch: str | None, sides: list[tuple[int, Complexes]], voltage: Complexes, scale: float
) -> NewCircuit | None:
    if len(sides) == 2:
        (near, drawn), (far, returned) = sides
        table = np.c_[voltage[:, near], voltage[:, far], drawn, returned]
        if len(table := table[np.isfinite(table).all(axis=1)]):
            readings = table[-_LEAST_FRAMES:].mean(axis=0)
            if is_balanced(readings[2:], scale):
                return circuit_between(near, far, branch, readings[:2], readings[2:])
    # One of two meters may be faulty. A sound one shows a line with little shunt.
    found = [_by_regression(near, branch, voltage, drawn) for near, drawn in sides]
    return min(filter(None, found), key=lambda circuit: abs(circuit.leg), default=None)


def _by_regression(near: int, branch: str | None, voltage: Complexes, power: Complexes) -> NewCircuit | None:
    """With one end metered: the far end is the bus whose voltage moves with the current."""
    known = np.isfinite(power * voltage[:, near])
    voltage, own = voltage[known], voltage[known, near]
    if known.sum() < _LEAST_FRAMES:
        return None
    others, drawn = voltage / own[:, None], np.conj(power[known]) / np.abs(own) ** 2
    moved, change = others - others.mean(axis=0), drawn - drawn.mean()
    with np.errstate(invalid="ignore"):
        slope = moved.conj().T @ change / ((np.abs(moved) ** 2).sum(axis=0) + 1e-300)
    left = np.nan_to_num(
        (np.abs(change[:, None] - moved * slope) ** 2).sum(axis=0), nan=np.inf, posinf=np.inf
    )
    far, second = np.argsort(left)[:2].tolist()
    if far == near or not _CLEARLY_BEST * left[far] < left[second] < 1e300:
        return None
    leg = drawn.mean() + slope[far] * (1 - others[:, far].mean())
    return NewCircuit(near, far, branch, complex(-slope[far]), complex(leg))
