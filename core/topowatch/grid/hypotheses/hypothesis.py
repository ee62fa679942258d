"""What every family of hypotheses defines: its prior, its effect on the table, its screen and its wording."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.grid_model import Numbering
from topowatch.grid.estimation.least_squares import EstimationProblem, Solution, Table
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.estimation.topology import Element, State, Topology
from topowatch.grid.hypotheses.comparison import Comparison

STRAINED = 8.0  # a gain in log evidence, below which no joint move is looked for
_FREED_DROP = 0.1  # per unit, and radians
_SEEN_DROP = 0.03


class Turn(IntEnum):
    """The order in which hypotheses are applied, after the changes of topology."""

    ADD = 0  # it adds variance to rows
    OVERRIDE = 1  # it sets rows outright
    SENSOR = 2  # its prior depends on all the others


class Hypothesis(msgspec.Struct, frozen=True):
    """One thing that may have happened. Two of a family with the same subject exclude each other."""

    subject: int
    variant: Any = 0

    about: ClassVar[str | None] = "bus"  # what its subject numbers, as `Numbering` has it; if it has a place
    changes_topology: ClassVar[bool] = False
    mimics_topology: ClassVar[bool] = True  # so that it may be standing in for a change
    turn: ClassVar[Turn] = Turn.ADD
    screen_error: ClassVar[float] = 0.25  # the share of its gain by which the screen may undersell a move
    rate: ClassVar[float]  # the odds of one of the family, anywhere
    further_rate: ClassVar[float | None] = None  # of each one more, if that differs

    @property
    def identity(self) -> tuple[str, int]:
        return type(self).__name__, self.subject

    @property
    def channel(self) -> int | None:
        """The one that it blames."""
        return None

    @property
    def is_ambient(self) -> bool:
        """Whether it only says that the whole grid is noisier than usual."""
        return False

    @property
    def is_gross(self) -> bool:
        """Whether it moves so much power that, beside a change of topology, it may stand for a blackout."""
        return False

    @property
    def moves_grid(self) -> bool:
        """Whether it is something that happened at a place, other than to a sensor."""
        return bool(self.about) and self.turn is not Turn.SENSOR

    @classmethod
    def is_event(cls) -> bool:
        """Whether it would be announced. The others are nuisances."""
        return cls.changes_topology or cls.turn is Turn.SENSOR

    def is_metered(self, case: Comparison) -> bool:
        """Whether a meter of its own shows it."""
        return False

    @classmethod
    def population(cls, case: Comparison) -> int:
        """How many subjects it has."""
        return case.grid.modelled_buses

    def log_prior(self, case: Comparison, earlier: "list[Hypothesis]") -> float:
        """Given those before it in a support. The prior is on how many of a family there are, and all sets of
        that many share it: the odds of the (k + 1)th of n are rate * (k + 1) / (n - k).
        """
        count = sum(type(one) is type(self) for one in earlier)
        rate = self.further_rate if count and self.further_rate else self.rate
        return math.log(rate * (count + 1) / max(self.population(case.whole) - count, count + 1))

    def apply(self, draft: "Draft") -> None:
        raise NotImplementedError

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return (self.subject,)

    def reach(self, case: Comparison) -> set[int]:
        return case.topology.around(self.buses(case))

    def renumbered(self, numbering: Numbering) -> "Hypothesis | None":
        subject = int(getattr(numbering, self.about)[self.subject]) if self.about else self.subject
        return msgspec.structs.replace(self, subject=subject) if subject >= 0 else None

    def describe(self, case: Comparison) -> str:
        raise NotImplementedError

    def look_alikes(self, case: Comparison) -> "list[Hypothesis]":
        """Those that are always fitted in its place, since a linear screen may not see how alike they are."""
        return []

    def new_states(self, view: "View") -> dict[Element, State]:
        """Any change to a branch that has to be read from the fit."""
        return {}

    def gain_if_dropped(self, view: "View") -> float:
        """An estimate of the rise in log evidence without it."""
        return math.inf

    @classmethod
    def screen(cls, view: "View") -> "Iterable[Move]":
        """The family's most promising moves, from the linearised fit alone."""
        return ()

    @classmethod
    def close_look(cls, view: "View") -> "Iterable[Move]":
        """Moves that take more work to find. Every change of topology is set against them."""
        return ()

    @classmethod
    def joint_moves(cls, view: "View") -> "Iterable[Move]":
        """Moves of several hypotheses at once, for where no single one explains the readings."""
        return ()


Support = frozenset[Hypothesis]


class Move(NamedTuple):
    gain: float  # the expected rise in log evidence, without the prior
    add: tuple[Hypothesis, ...]
    drop: tuple[Hypothesis, ...] = ()


@dataclass(eq=False)
class Draft:
    """A comparison, as the hypotheses of one support change it."""

    case: Comparison
    topology: Topology
    table: Table
    impedance_error: Floats
    loading: Floats
    ignored: list[Ints] = field(default_factory=list)  # channels
    false_devices: list[int] = field(default_factory=list)
    de_energised: list[int] = field(default_factory=list)
    log_likelihood: float = 0.0  # of the readings that the fit does not explain

    def switch(self, element: Element, state: State) -> None:
        self.topology = self.topology.changed([(element, state)])


class Fit(NamedTuple):
    topology: Topology
    energised: Bools
    solution: Solution
    score: float  # the log posterior, up to a constant
    log_odds: float  # the part of it that needs no fit


@dataclass(frozen=True, eq=False)
class View:
    """One support's fit, linearised, as the families' screens see it."""

    case: Comparison
    support: Support
    fit: Fit
    problem: EstimationProblem
    x: Floats  # where it is linearised
    of: "Callable[[Support], View]"
    unmetered: Callable[["View"], Sensitivities]

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return Sensitivities(self.problem, self.problem.linearise(self.x))

    @property
    def fitted(self) -> Floats:
        return self.sensitivities.fitted

    @cached_property
    def ignored(self) -> Bools:
        """Per channel: a hypothesis has left it out."""
        return (self.case.cells > 0) & np.isinf(self.problem.table.variance[self.case.meters]).all(axis=1)

    @cached_property
    def squared_residuals(self) -> Floats:
        """Per channel."""
        squares, read = np.zeros(len(self.case.meters)), np.flatnonzero(self.case.cells)
        squares[read] = self.sensitivities.squared_residuals(self.case.meters[read])
        return squares

    @cached_property
    def freeing_gain(self) -> Floats:
        """Per branch: the gain if any voltage could stand across it."""
        drop = self.case.grid.at.drop
        return self.sensitivities.gain_from_variance(drop, np.full((1, len(drop), 2), _FREED_DROP**2))[0]

    @cached_property
    def strain(self) -> Floats:
        """Per bus: the sum of that over its branches."""
        return np.bincount(
            self.fit.topology.ends.ravel(), np.repeat(self.freeing_gain.clip(0), 2), self.case.grid.buses
        ).astype(float)

    @cached_property
    def leaking_gain(self) -> Floats:
        """Per bus: the gain if any power could leave it unmetered."""
        grid = self.case.grid
        return self.sensitivities.gain_from_variance(
            grid.at.balance, np.full((1, grid.buses, 2), (3 * grid.scale) ** 2)
        )[0]

    @cached_property
    def switching_gain(self) -> Floats:
        """Per branch: the gain from opening it if it is closed, or from closing it if it is open."""
        at, found, topology = self.case.grid.at, self.sensitivities, self.fit.topology
        volume = found.switching.log_volume - self.unmetered(self).switching.log_volume
        gain = np.nan_to_num(-(found.switching.misfit + volume) / 2, nan=-np.inf, posinf=-np.inf)
        # A bridge has no other path for its power, so what is beyond it is simply lost.
        bridges = np.flatnonzero(topology.islands.far_end >= 0)
        far = 2 * bridges + topology.islands.far_end[bridges]
        parted = found.gain_from_shift(
            at.balance[topology.ends.ravel()[far]],
            -self.fitted[at.flow[far]],
            self.problem.table.variance[at.series[bridges]],
        ) + np.maximum(self.freeing_gain[bridges], 0)
        # Unless it lies between two infeeds.
        gain[bridges] = np.maximum(parted, gain[bridges]) if self.case.grid.shares_supply.any() else parted
        gain[~topology.present | ~self.fit.energised[topology.ends].all(axis=1)] = -np.inf
        return gain

    @cached_property
    def voltage_seen_beyond(self) -> Bools:
        """Per branch: it is a bridge, and a voltage is measured on both sides of it."""
        information = self.sensitivities.residuals[1][self.case.grid.at.drop]
        seen = np.diagonal(information, axis1=1, axis2=2).max(axis=1) > _SEEN_DROP**-2
        return seen & (self.fit.topology.islands.far_end >= 0)

    def of_family(self, *families: type[Hypothesis]) -> list[Hypothesis]:
        return in_order(one for one in self.support if isinstance(one, families))


def in_order(hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
    """Changes to the topology come first, since the priors of the others depend on them."""
    return sorted(hypotheses, key=lambda one: (not one.changes_topology, one.turn, one.identity))


def largest(gains: Floats, count: int, least: float = -np.inf) -> Iterator[tuple[int, float]]:
    """Places and values, the largest first."""
    places = np.flatnonzero(gains > least)
    if len(places) > count:
        places = np.sort(places[np.argpartition(-gains[places], count)[:count]])
    places = places[np.argsort(-gains[places], kind="stable")]
    return zip(places.tolist(), gains[places].tolist(), strict=True)


def bus_name(case: Comparison, bus: int) -> str:
    grid = case.grid
    if bus >= grid.modelled_buses:  # the far section of a split
        bus = int(case.topology.ends[grid.modelled_branches + bus - grid.modelled_buses, 0])
    return grid.network.nodes[bus]


def branch_name(case: Comparison, branch: int) -> str:
    source, target = (bus_name(case, bus) for bus in case.topology.ends[branch].tolist())
    if branch < case.grid.modelled_branches:
        return f"circuit {case.grid.network.branches[branch]} ({source} to {target})"
    return f"the coupler at bus {source}" if source == target else f"a new circuit from {source} to {target}"
