"""How loads and generators move between events. Powers are (buses, frames)."""

from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Complexes, Floats, Ints
from topowatch_sim.ac.cases import Grid
from topowatch_sim.ac.sensors import Wander
from topowatch_sim.ac.settings import Settings

_WALK_S = 2.4  # the time in which a walk covers `drift`
_RETURN_S = 30.0  # a walk's time constant, which keeps a long run's loads near their schedule
_MODES_HZ = ((0.25, 0.6), (0.6, 1.0), (1.0, 1.8))  # from whole areas against each other, to single plants
_DAMPING = (0.05, 0.15)
_FADED = 8.0  # time constants


@dataclass(frozen=True)
class Ramp:
    """The part of a change that is still to come."""

    start: int
    stop: int
    change: Complexes

    def power(self, frames: Ints) -> Complexes:
        return np.outer(self.change, np.minimum((frames + 1 - self.start) / (self.stop - self.start) - 1, 0))


class Swing:
    """Generators trade power in a few damped modes. It is a shape, not a model of the machines."""

    def __init__(
        self, start: int, rate: float, pattern: Floats, grid: Grid, rng: np.random.Generator
    ) -> None:
        """`pattern` is each generator's power at the start, which is split at random among the modes."""
        turn = 2 * np.pi * rng.uniform(*np.transpose(_MODES_HZ)) / rate
        self._poles = turn * (1j - rng.uniform(*_DAMPING, len(turn)))
        shapes = pattern[:, None] * rng.dirichlet(np.ones(len(turn)), len(pattern))
        inertia = grid.capacity * (pattern != 0)
        self._shapes = shapes - np.outer(inertia / inertia.sum(), shapes.sum(axis=0))
        self.start, self.stop = start, start + int(_FADED / -self._poles.real.max())

    def power(self, frames: Ints) -> Floats:
        swung: Floats = self._shapes @ np.exp(np.outer(self._poles, frames - self.start)).real
        return swung


class Schedule:
    """What each bus is to inject, before the slack takes up the difference."""

    def __init__(self, buses: int, settings: Settings, rng: np.random.Generator) -> None:
        self.passing: list[Ramp | Swing] = []
        self._settings, self._rng = settings, rng.spawn(1)[0]
        self._step = rng.standard_normal(buses)
        lag_one = np.exp(-1 / (_RETURN_S * settings.rate)) if settings.drift_kind == "walk" else 0.0
        self._wander = Wander(rng, buses, lag_one)

    def step(self, grid: Grid) -> None:
        if self._settings.drift_kind == "step":
            grid.load *= 1 + self._settings.drift * self._step

    def power(self, grid: Grid, frames: Ints) -> Complexes:
        """One column stands for all the frames if nothing moves."""
        settings, load, generation = self._settings, grid.load[:, None], grid.generation[:, None]
        if settings.drift and settings.drift_kind != "step":
            spread = np.sqrt(_RETURN_S / (2 * _WALK_S)) if settings.drift_kind == "walk" else 1.0
            load = load * (1 + settings.drift * spread * self._wander.draw(len(frames)).T)
        if settings.variation:
            p, q, output = 1 + settings.variation * self._rng.standard_normal((len(frames), len(load), 3)).T
            load = load.real * p + 1j * load.imag * q
            generation = follow(generation * output, (load.real - grid.load.real[:, None]).sum(axis=0), grid)
        self.passing = [one for one in self.passing if one.stop > frames[0]]
        power: Complexes = generation - load
        for one in self.passing:
            power = power + one.power(frames)
        return power


def follow(generation: Complexes, more: Floats | float, grid: Grid) -> Complexes:
    """Scale generation so that it totals the grid's own, and `more`."""
    scale = (grid.generation.real.sum() + more) / generation.real.sum(axis=0)
    scaled: Complexes = generation.real * scale + 1j * generation.imag
    return scaled
