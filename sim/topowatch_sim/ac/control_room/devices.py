"""PMUs and RTUs: where they are, and what they make of the true grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.control_room.conditions import Conditions
from topowatch_sim.ac.plant import Plant
from topowatch_sim.ac.sensors import SensorFailure, Wander, fail, wrapped

PMU_FIELDS = ("v_mag_pu", "v_ang_rad", "i_mag_pu", "i_ang_rad")
RTU_FIELDS = ("v_mag_pu", "p_pu", "q_pu", "closed")
_PMU_SHARE = (0.1, 0.2)
_LAG_ONE = 0.85  # of a PMU's wander, at 30 frames a second
_DEAD_VOLTAGE_PU = 1e-4  # the noise that a PMU reads with nothing there
_VOLTAGE_STEP_PU = 0.001
_VOLTAGE_ERROR = 0.3  # an RTU's errors in voltage, as a share of those in power
_DEAD_BAND = (0.01, 2.0)  # a share of the power, and a number of rounding steps
_INTEGRITY_SCANS = 10  # an RTU with a dead band sends everything afresh this often


class Exact(NamedTuple):
    """What perfect sensors would read. A circuit's ends are numbered 2 * branch and 2 * branch + 1."""

    voltage: Complexes  # (frames, buses)
    injection: Complexes  # (frames, buses), of all of a bus's busbars
    current: Complexes  # (frames, ends)
    power: Complexes  # (frames, ends)
    closed: Bools  # (ends,)

    @classmethod
    def of(cls, plant: Plant, frames: Ints, buses: int) -> "Exact":
        grid, (voltage, current) = plant.grid, plant.run(frames)
        ends = np.stack([grid.source, grid.target], axis=1).ravel()[: current.shape[1]]
        injection = plant.flow.power(voltage.T).T
        for spare in range(buses, len(grid.buses)):
            if grid.home[spare] != spare:
                injection[:, grid.home[spare]] += injection[:, spare]
        closed = np.repeat(grid.closed, 2)[: len(ends)] & ~grid.open_end[ends]
        return cls(
            voltage[:, :buses], injection[:, :buses], current, voltage[:, ends] * current.conj(), closed
        )

    def held(self, turn: Complexes) -> "Exact":
        """The last of these frames, again for each `turn` of all its angles."""
        still = np.ones((len(turn), 1))
        voltage, current = (np.outer(turn, phasors[-1]) for phasors in (self.voltage, self.current))
        return Exact(voltage, still * self.injection[-1], current, still * self.power[-1], self.closed)


class Lie(NamedTuple):
    buses: Ints
    how: str
    shown: Exact


class Columns(NamedTuple):
    """What one kind of device measures: a column for a bus, or for one end of a circuit."""

    bus: Ints
    end: Ints  # -1 for the bus itself
    nodes: list[str]
    branches: list[str | None]
    devices: list[str]

    @classmethod
    def of(cls, model: Grid, kind: str, bus: Ints, end: Ints) -> "Columns":
        nodes = [model.buses[one] for one in bus.tolist()]
        branches = [None if one < 0 else model.branches[one // 2] for one in end.tolist()]
        return cls(bus, end, nodes, branches, [kind + node for node in nodes])

    def select(self, kept: Ints) -> "Columns":
        nodes, branches, devices = ([ids[one] for one in kept.tolist()] for ids in self[2:])
        return Columns(self.bus[kept], self.end[kept], nodes, branches, devices)


def power_step(flows: Complexes, base_mva: float) -> float:
    """The last digit of a power reading: near a hundredth of the usual flow, and 0.1 MW at most."""
    size = np.abs(flows[np.abs(flows) > 1e-6]) * base_mva
    return float(min(10 ** np.floor(np.log10(np.median(size) / 100)), 0.1) / base_mva)


def end_buses(model: Grid) -> Ints:
    return np.stack([model.source, model.target], axis=1).ravel()


def pmu_sites(model: Grid, conditions: Conditions, rng: np.random.Generator) -> Ints:
    """The buses of the highest voltage. Among equals, those with many circuits are likelier."""
    given = rng.uniform(*_PMU_SHARE) if conditions.pmus is None else conditions.pmus
    if not isinstance(given, int | float):
        return np.array(sorted(map(model.bus, given)), np.int64)
    count = given if isinstance(given, int) else round(given * len(model.buses))
    circuits = np.bincount(end_buses(model), minlength=len(model.buses))
    return np.sort(np.lexsort((-circuits * rng.uniform(0.2, 1.0, len(circuits)), -model.base_kv))[:count])


class Pmus:
    """Each gives its bus's voltage and some of its circuits' currents. A dark bus's recorder has them all."""

    def __init__(
        self, model: Grid, conditions: Conditions, dark: Ints, step_pu: float, rng: np.random.Generator
    ) -> None:
        sites, at = np.setdiff1d(pmu_sites(model, conditions, rng), dark), end_buses(model)
        recorders = dark[:0] if conditions.rtus else dark
        wired = np.isin(at, sites) & (rng.random(len(at)) < conditions.pmu_currents) | np.isin(at, recorders)
        sites, ends = np.union1d(sites, recorders), np.flatnonzero(wired)
        self.columns = Columns.of(model, "pmu", np.r_[sites, at[ends]], np.r_[np.full(len(sites), -1), ends])
        self._sites, self._ends, self._rng = sites, ends, rng
        is_bus = self.columns.end < 0
        self._bias = conditions.pmu_bias * rng.standard_normal((2, 1, len(is_bus)))
        self._noise = np.where(is_bus, conditions.voltage_noise, conditions.current_noise)
        self._floor = np.where(is_bus, _DEAD_VOLTAGE_PU, step_pu / 10)
        self._wander = Wander(rng, 2 * len(is_bus), _LAG_ONE ** (30 / conditions.settings.rate))
        self._last: Floats | None = None

    def read(self, first: int, true: Exact, lies: Sequence[Lie], failures: Sequence[SensorFailure]) -> Floats:
        """(PMU_FIELDS, frames, columns), from frame `first` on."""
        phasor, columns, rng = self._phasors(true), self.columns, self._rng
        owned = [np.isin(columns.bus, lie.buses) for lie in lies]
        for lie, own in zip(lies, owned, strict=True):
            phasor[:, own] = self._phasors(lie.shown)[:, own]
        frames, size = phasor.shape
        phasor += self._floor * rng.standard_normal((frames, 2 * size)).view(complex)
        wander = self._wander.draw(frames).reshape(frames, 2, size).swapaxes(0, 1)
        error = self._bias + self._noise * (wander + rng.standard_normal(wander.shape))
        polar = np.stack([np.abs(phasor) * (1 + error[0]), wrapped(np.angle(phasor) + error[1])])
        for failure in failures:
            owners = list(zip(columns.nodes, columns.branches, strict=True))
            fail(failure, first, polar, self._last, owners, len(self._sites))
        for lie, own in zip(lies, owned, strict=True):
            if lie.how == "silent":
                polar[:, :, own] = np.nan
            elif lie.how == "hold" and self._last is not None:
                polar[:, :, own] = self._last[:, None, own]
        self._last = polar[:, -1].copy()
        return np.concatenate([np.where(kept, polar, np.nan) for kept in (columns.end < 0, columns.end >= 0)])

    def _phasors(self, exact: Exact) -> Complexes:
        return np.hstack([exact.voltage[:, self._sites], exact.current[:, self._ends]])


class Scans(NamedTuple):
    """RTU readings in the long form. A scan's rows are together, and cover all of its RTU's columns."""

    t: Floats  # (rows,): the stamp
    column: Ints  # (rows,)
    values: Floats  # (RTU_FIELDS, rows); NaN for what is not measured, or not sent


class Rtus:
    """One at every bus, each with its own period, phase and lateness."""

    def __init__(
        self, model: Grid, conditions: Conditions, dark: Ints, step_pu: float, rng: np.random.Generator
    ) -> None:
        buses, at = len(model.buses), end_buses(model)
        bus, end = np.r_[np.arange(buses), at], np.r_[np.full(buses, -1), np.arange(len(at))]
        share = np.where(end < 0, conditions.rtu_injections, conditions.rtu_flows)
        powers = rng.random(len(bus)) < share
        measured = np.stack([end < 0, powers, powers, (end >= 0) & conditions.status])
        order = np.argsort(bus, kind="stable")
        order = order[measured[:, order].any(axis=0) & conditions.rtus]
        self.columns, self._measured = Columns.of(model, "rtu", bus[order], end[order]), measured[:, order]
        self.period_s = rng.uniform(*conditions.scan_s, buses)
        self._next_s = self.period_s * rng.random(buses)
        self._late_s = conditions.late_s * rng.random(buses)
        style = rng.random(buses)
        style[dark] = 1.0
        self._banded, self._omits = style < conditions.dead_bands, style < conditions.dead_bands / 2
        self._scans, self._integrity = np.zeros(buses, int), rng.integers(_INTEGRITY_SCANS, size=buses)
        scale = np.array([[_VOLTAGE_ERROR], [1.0], [1.0], [0.0]])
        self._gain = 1 + conditions.rtu_bias * scale * rng.standard_normal(self._measured.shape)
        self._noise, self._rate, self._rng = conditions.rtu_noise * scale, conditions.settings.rate, rng
        self._step = np.array([[_VOLTAGE_STEP_PU], [step_pu], [step_pu], [1.0]])
        self._sent = np.full(self._measured.shape, np.nan)

    def prime(self, true: Exact) -> None:
        """Take the readings that an RTU holds if it is forged before its first scan."""
        every = np.arange(len(self.columns.bus))
        self._sent = self._measure(self._exact(true, 0 * every, every), every)

    def scan(self, first: int, true: Exact, lies: Sequence[Lie], status: Floats) -> Scans:
        """The scans in frames that span less than a period. `status` overrides an end's, or is NaN."""
        frame = np.floor(self._next_s * self._rate).astype(int) - first
        due = frame < len(true.voltage)
        column = np.flatnonzero(due[self.columns.bus])
        bus, end = self.columns.bus[column], self.columns.end[column]
        exact = self._exact(true, frame[bus], column)
        owned = [np.isin(bus, lie.buses) for lie in lies]
        for lie, own in zip(lies, owned, strict=True):
            exact[:, own] = self._exact(lie.shown, frame[bus[own]], column[own])
        exact[3] = np.where(np.isnan(status[end]), exact[3], status[end])
        values, sent = self._measure(exact, column), self._sent[:, column]

        band = _DEAD_BAND[1] * self._step + _DEAD_BAND[0] * np.abs(sent) * [[0], [1], [1], [0]]
        band[3] = 0
        afresh = (self._scans == 0) | (self._scans % _INTEGRITY_SCANS == self._integrity)
        quiet = (np.abs(values - sent) <= band) & (self._banded & ~afresh)[bus]
        values = np.where(quiet, sent, values)
        omitted = quiet & self._omits[bus]
        for lie, own in zip(lies, owned, strict=True):
            if lie.how in ("hold", "silent"):
                values[:, own] = sent[:, own]
                omitted[:, own] |= lie.how == "silent"
        self._sent[:, column] = values
        stamp = np.round(self._next_s + self._late_s * self._rng.uniform(0.8, 1.0, len(due)), 3)
        self._next_s[due] += self.period_s[due]
        self._scans[due] += 1
        return Scans(stamp[bus], column, np.where(omitted, np.nan, values))

    def _exact(self, exact: Exact, frame: Ints, column: Ints) -> Floats:
        bus, end = self.columns.bus[column], self.columns.end[column]
        power = np.where(end < 0, exact.injection[frame, bus], exact.power[frame, end])
        return np.stack([np.abs(exact.voltage[frame, bus]), power.real, power.imag, exact.closed[end]])

    def _measure(self, exact: Floats, column: Ints) -> Floats:
        noise = self._noise * self._rng.standard_normal(exact.shape)
        floor = self._step * [[0], [0.7], [0.7], [0]] * self._rng.standard_normal(exact.shape)
        steps = np.rint((exact * (self._gain[:, column] + noise) + floor) / self._step)
        return np.where(self._measured[:, column], np.round(steps * self._step, 12) + 0.0, np.nan)
