"""Links from currents that are measured circuit by circuit."""

from collections import defaultdict

import msgspec
import numpy as np

from topowatch.admittance.phasors import Phasors, independent_share, mean
from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.tracking.estimator import Shift

_NO_FLOW = 0.01  # of the median circuit's current
_NEVER_FLOWED = 0.3  # the chance that such a circuit is closed, with no load or a dead sensor
_RUN = 5  # frames
_LEAST_FRAMES = 12
_STEADY_ERROR = 0.005  # in a difference of voltages, in per unit
_INDUCTIVE = np.exp(1.2j)


class Circuit(msgspec.Struct):
    branch: str
    rows: list[int]  # its ends among the flows; the first is at `near`
    near: int
    far: int
    sure: float  # that it goes to `far`
    closed: float = _NEVER_FLOWED
    weight: float = 0.0
    weight_sd: float = 0.0


class CircuitsMemory(msgspec.Struct):
    known: list[Circuit]
    trust: float
    unplaced: int


class Circuits:
    def __init__(self) -> None:
        self._known: dict[int, Circuit] = {}
        self._trust = 1.0
        self.unplaced = 0  # circuits whose far end is not known

    def memory(self) -> CircuitsMemory:
        return CircuitsMemory(list(self._known.values()), self._trust, self.unplaced)

    def recall(self, memory: CircuitsMemory) -> None:
        self._known = {circuit.rows[0]: circuit for circuit in memory.known}
        self._trust, self.unplaced = memory.trust, memory.unplaced

    def chance(self, circuit: Circuit) -> float:
        """That it links its pair. Where many far ends cannot be found, those that are may be bystanders."""
        return circuit.sure * circuit.closed * (self._trust if len(circuit.rows) == 1 else 1)

    def by_pair(self) -> dict[tuple[int, int], list[Circuit]]:
        pairs = defaultdict(list)
        for circuit in self._known.values():
            pairs[min(circuit.near, circuit.far), max(circuit.near, circuit.far)].append(circuit)
        for circuits in pairs.values():
            # Under ids of their own, a circuit's two ends are found apart. Count the end with more.
            nears = [circuit.near for circuit in circuits if len(circuit.rows) == 1]
            fuller = max(nears, key=nears.count, default=None)
            circuits[:] = [circuit for circuit in circuits if len(circuit.rows) > 1 or circuit.near == fuller]
        return pairs

    def update(self, phasors: Phasors, t: Floats) -> list[Shift]:
        size = np.abs(phasors.flow)
        if np.isnan(size).all():
            return []
        least = _NO_FLOW * np.median(mean(size + 0j).real[~np.isnan(size).all(axis=1)])
        carrying, idle = size > least, size <= least
        self._place(phasors, carrying)
        shifts = []
        for pair, circuits in self.by_pair().items():
            weight, weight_sd = total(circuits)
            times = [_follow(circuit, phasors, carrying, idle) for circuit in circuits]
            shifts += [Shift(*pair, float(t[at]), weight, weight_sd) for at in times if at is not None][:1]
        return shifts

    def _place(self, phasors: Phasors, carrying: Bools) -> None:
        ends = defaultdict(list)
        placed_rows = {row for circuit in self._known.values() for row in circuit.rows}
        for row, branch in enumerate(phasors.branch):
            if (
                row in placed_rows or not np.isnan(phasors.flow[row]).all()
            ):  # a breaker's status is no current
                ends[branch].append(row)
        local = max(map(len, ends.values())) > 2  # each bus numbers its own circuits
        alone = []
        for branch, rows in ends.items():
            if local or len(rows) == 1:
                alone += [row for row in rows if row not in self._known or self._known[row].sure < 0.99]
            elif rows[0] not in self._known or self._known[rows[0]].rows != rows:
                near, far = phasors.node[rows].tolist()
                self._known[rows[0]] = Circuit(branch, rows, near, far, 0.999)
        fits = {
            row: _drops(phasors.voltage[phasors.node[row]], phasors.voltage, phasors.flow[row], carrying[row])
            for row in alone
            if carrying[row].sum() >= _LEAST_FRAMES
        }
        floor = _noise_floor(phasors.voltage) if fits else 0
        for row, fitted in fits.items():
            far, sure = _far_end(int(phasors.node[row]), *fitted, floor)
            if sure > (self._known[row].sure if row in self._known else 0.05):
                self._known[row] = Circuit(phasors.branch[row], [row], int(phasors.node[row]), far, sure)
        self.unplaced = sum(row not in self._known or self._known[row].sure < 0.5 for row in alone)
        placed = sum(len(circuit.rows) == 1 and circuit.sure >= 0.5 for circuit in self._known.values())
        self._trust = (placed / max(placed + self.unplaced, 1)) ** 0.5


def total(circuits: list[Circuit]) -> tuple[float, float]:
    """The weight of a pair's closed circuits, and its deviation."""
    closed = [circuit for circuit in circuits if circuit.closed > 0.5]
    return float(sum(c.weight for c in closed)), float(np.linalg.norm([c.weight_sd for c in closed]))


def _follow(circuit: Circuit, phasors: Phasors, carrying: Bools, idle: Bools) -> int | None:
    """Bring a circuit's state and weight up to date. Returns the frame at which it opened or closed."""
    near, far = phasors.voltage[[circuit.near, circuit.far]]
    off, on = (np.asarray(state[circuit.rows].any(axis=0)) for state in (idle, carrying))
    seen = np.flatnonzero(off | on)
    if not len(seen):
        return None
    state, switched = off[seen], None
    first = int(np.flatnonzero(state != state[-1]).max(initial=-1)) + 1
    now, earlier = seen[first:], seen[:first][state[:first] != state[-1]]
    # A dead sensor moves no voltage.
    if len(now) >= _RUN and len(earlier) >= _RUN and _stepped(near - far, earlier, now):
        if (circuit.closed > 0.5) == state[-1]:
            switched = int(now[0])
        circuit.closed = 0.01 if state[-1] else 1.0
    elif circuit.closed == _NEVER_FLOWED and on[seen].mean() > 0.5:
        circuit.closed = 1.0
    row = max(circuit.rows, key=lambda row: int(carrying[row].sum()))
    if (usable := carrying[row] & ~np.isnan(near + far)).any():
        impedance, sd, _, _ = _drops(near, far[None], phasors.flow[row], usable)
        # The steady drop is a second measure, for a grid that is too quiet to give the first.
        drop, flow = (near - far)[usable].mean(), abs(phasors.flow[row, usable].mean())
        steady = abs((drop / near[usable].mean()).imag) / flow + 1e-6
        error, size = min(
            (float(sd[0] / (abs(impedance[0]) + 1e-12)) + 0.01, float(abs(impedance[0]))),
            (float(_STEADY_ERROR / (steady * flow) + 0.1), float(steady)),
        )
        if not circuit.weight or error < 1.5 * circuit.weight_sd / circuit.weight:
            circuit.weight, circuit.weight_sd = 1 / size, error / size
    return switched


def _stepped(drop: Complexes, earlier: Ints, now: Ints) -> bool:
    parts = [drop[frames][~np.isnan(drop[frames])] for frames in (earlier, now)]
    if min(map(len, parts)) < 2:
        return False
    step, error = (
        abs(parts[1].mean() - parts[0].mean()),
        np.sqrt(sum(part.var() / len(part) for part in parts)),
    )
    return bool(step > 4 * error and step > 0.15 * min(abs(part.mean()) for part in parts))


def _drops(
    near: Complexes, fars: Complexes, flow: Complexes, frames: Bools
) -> tuple[Complexes, Floats, Floats, Floats]:
    """Per far bus: the impedance from flow to drop, its error, the misfit, and the frames' worth."""
    known = frames & ~np.isnan(near + fars)
    count = known.sum(axis=1)
    # The midpoint's voltage takes up charging and taps, and its noise is independent of the drop's.
    parts = (np.where(known, part, np.nan) for part in (near - fars, (near + fars) / 2, flow))
    drop, middle, current = (np.nan_to_num(part - mean(part)[:, None]) for part in parts)
    drop, current = (part - _slope(middle, part)[:, None] * middle for part in (drop, current))
    impedance = _slope(current, drop)
    left = drop - impedance[:, None] * current
    misfit = np.where(count >= _LEAST_FRAMES, np.sum(np.abs(left) ** 2, axis=1) / (count - 3).clip(1), np.inf)
    best = [int(np.where(misfit > 0, misfit, np.inf).argmin())]
    worth = count * (share := independent_share(left[best], current[best]))
    sd = np.sqrt(misfit / share) / (np.linalg.norm(current, axis=1) + 1e-30)
    return impedance, np.where(worth >= _LEAST_FRAMES / 2, sd, np.inf), misfit, worth


def _slope(regressor: Complexes, values: Complexes) -> Complexes:
    return np.asarray(
        np.sum(regressor.conj() * values, axis=1) / (np.sum(np.abs(regressor) ** 2, axis=1) + 1e-60)
    )


def _noise_floor(voltage: Complexes) -> float:
    """The variance of a voltage's noise, from the quietest pattern among a few buses that are close."""
    known = voltage[np.isnan(voltage).mean(axis=1) < 0.2]
    known = known[:, ~np.isnan(known).any(axis=0)] if np.isnan(known).any(axis=0).mean() < 0.5 else known
    centred = np.nan_to_num(known - mean(known)[:, None])
    buses, frames = centred.shape
    if buses < 3 or frames < _LEAST_FRAMES:
        return 0.0
    covariance, size = centred @ centred.conj().T / frames, min(buses - 1, frames // 4, 12)
    own = np.diag(covariance).real
    groups = np.argsort(own[:, None] + own - 2 * covariance.real, axis=1)[:, :size]
    least = np.linalg.eigvalsh(covariance[groups[:, :, None], groups[:, None, :]])[:, 0]
    return float(np.quantile(least, 0.2) / (1 - np.sqrt(size / frames)) ** 2)


def _far_end(
    near: int, impedance: Complexes, sd: Floats, misfit: Floats, worth: Floats, floor: float
) -> tuple[int, float]:
    """The bus whose voltage is the near one's less a drop that follows the flow, down to the noise."""
    misfit = np.where(np.arange(len(misfit)) == near, np.inf, misfit + 1e-30)
    if not np.isfinite(misfit).any():
        return near, 0.0
    excess = (np.log(misfit / misfit.min()) * np.sqrt(worth.clip(1)) - 2).clip(0)
    # Beyond a bus with no injection the next one fits as well, so the nearer is preferred.
    chance = np.exp(-(excess**2) / 2) / (np.abs(impedance) + np.minimum(sd, 1) + 1e-9) ** 3
    chance *= np.where((impedance / _INDUCTIVE).real > -2 * sd, 1, 1e-3)
    far = int(chance.argmax())
    if misfit[far] > 3 * floor + 1e-12 or (impedance[far] / _INDUCTIVE).real < 5 * sd[far]:
        return near, 0.0
    return far, float(min(chance[far] / chance.sum(), 0.995))
