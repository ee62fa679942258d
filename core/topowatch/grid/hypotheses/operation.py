"""Normal operation: what moves the flows while every circuit stays as it is."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.estimation.grid_model import Numbering, padded, pairs
from topowatch.grid.hypotheses.comparison import Comparison, Scatter
from topowatch.grid.hypotheses.hypothesis import (
    STRAINED,
    Draft,
    Hypothesis,
    Move,
    Turn,
    View,
    branch_name,
    bus_name,
    largest,
)
from topowatch.grid.hypotheses.tables import power_size
from topowatch.grid.priors import CASE, LOG_ODDS, RATES

_TRIED = 2  # of each family, and one more for each `_BUSES_PER_TRY`
_BUSES_PER_TRY = 100
_UNITS = 10  # among which a redispatch is looked for
_FINE = 300  # numbers: so many tell a level to half a step
_IMMATERIAL = 0.004  # for each channel: a level that gains less decides nothing at any one place
_WORTH_A_FIT = 2.0  # less gain could not pay any prior


class Spread(NamedTuple):
    rows: Ints  # per subject
    sd: Floats  # (subjects, 2); 0 for one that the family does not apply to
    members: Ints


class Slab(Hypothesis, frozen=True):
    """Extra variance in one row of the table. Its variant is one of several sizes, for a heavy tail."""

    sizes: ClassVar[tuple[float, ...]]
    screen_error = 0.05

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        raise NotImplementedError

    @classmethod
    def table(cls, case: Comparison) -> Spread:
        if cls not in case.cache:
            rows, sd = cls.spread(case)
            case.cache[cls] = Spread(rows, sd, np.flatnonzero(sd.any(axis=1)))
        return case.cache[cls]

    @property
    def is_gross(self) -> bool:
        return bool(self.variant > 1)

    @classmethod
    def population(cls, case: Comparison) -> int:
        return len(cls.table(case).members)

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return super().log_prior(case, earlier) - math.log(len(self.sizes))

    def apply(self, draft: Draft) -> None:
        rows, sd, _ = self.table(draft.case)
        draft.table.variance[rows[self.subject]] += (self.variant * sd[self.subject]) ** 2

    def gain_if_dropped(self, view: View) -> float:
        rows, sd, _ = self.table(view.case)
        removed = -((self.variant * sd[None, None, self.subject]) ** 2)
        return float(view.sensitivities.gain_from_variance(rows[[self.subject]], removed)[0, 0])

    @classmethod
    def gains(cls, view: View) -> Floats:
        """(sizes, members)"""
        rows, sd, members = cls.table(view.case)
        return view.sensitivities.gain_from_variance(
            rows[members], np.multiply.outer(cls.sizes, sd[members]) ** 2
        )

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        gains, members = cls.gains(view), cls.table(view.case).members
        for place, gain in largest(gains.max(axis=0), tried(view.case), _WORTH_A_FIT):
            yield Move(gain, (cls(int(members[place]), cls.sizes[gains[:, place].argmax()]),))


class LoadChange(Slab, frozen=True):
    rate, sizes = RATES.load, (0.15, 0.4, 1.2)

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        size = np.maximum(power_size(case.load), 0.5 * power_size(case.grid.load))
        return case.grid.at.schedule, size * (size[:, 1:] > 0.02 * case.grid.scale)

    def describe(self, case: Comparison) -> str:
        return f"a change of load at bus {bus_name(case, self.subject)}"


class GenerationChange(Slab, frozen=True):
    rate, sizes = RATES.generation, (0.1, 0.4, 1.5, 8.0)

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        grid = case.grid
        generates = grid.regulated | (grid.generation != 0) | (grid.capacity > 0)
        return grid.at.schedule, np.maximum(power_size(case.generation), 0.5 * grid.scale) * generates[
            :, None
        ]

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        second = sum(isinstance(one, GenerationChange) for one in earlier) == 1
        return super().log_prior(case, earlier) + second * min(
            LOG_ODDS.redispatch, math.log(self.population(case.whole))
        )

    @classmethod
    def close_look(cls, view: View) -> Iterator[Move]:
        """Redispatch: d from one unit to another, of which neither may pay by itself.

        With g and M the score and information of their difference, it gains about g^2 / (2 M).
        """
        if not view.case.baseline:
            return
        (rows, sd, members), found = cls.table(view.case), view.sensitivities
        score, own = found.residuals[0][rows[members], 0], found.residuals[1][rows[members], 0, 0]
        units = members[places := np.argsort(-(score**2) / (own + 1e-12), kind="stable")[:_UNITS]]
        variance = found.linear.variance[rows[units], 0]
        covariance = np.array([found.covariance_with(row, 0)[rows[units], 0] for row in rows[units].tolist()])
        information = np.add.outer(own[places], own[places]) + 2 * covariance / np.outer(variance, variance)
        difference, information = np.subtract.outer(score[places], score[places]), information.clip(1e-12)
        for pair, gain in largest(np.triu(difference**2 / information / 2, 1).ravel(), _TRIED, STRAINED):
            moved, both = (
                abs(difference.flat[pair] / information.flat[pair]),
                units[list(divmod(pair, len(units)))],
            )
            sizes = np.abs(np.log(np.outer(sd[both, 0], cls.sizes) / moved)).argmin(axis=1)
            yield Move(
                gain, tuple(cls(int(unit), cls.sizes[size]) for unit, size in zip(both, sizes, strict=True))
            )

    def describe(self, case: Comparison) -> str:
        return f"a change of generation at bus {bus_name(case, self.subject)}"


class SetpointChange(Slab, frozen=True):
    """A generator's set point moves, or it was not holding its voltage."""

    rate, sizes = RATES.setpoint, (0.002, 0.01, 0.05)
    mimics_topology = False

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        return case.grid.at.setpoint, np.outer(case.grid.regulated, [0.0, 1.0])

    def describe(self, case: Comparison) -> str:
        return f"a change in the voltage that bus {bus_name(case, self.subject)} holds"


class ShuntSwitched(Slab, frozen=True):
    rate, sizes = RATES.shunt, (0.3, 1.0, 4.0)

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        return case.grid.at.balance, np.outer(
            padded(np.ones(case.grid.modelled_buses)), [0.0, case.grid.scale]
        )

    def describe(self, case: Comparison) -> str:
        return f"a switched shunt at bus {bus_name(case, self.subject)}"


class TapMoved(Slab, frozen=True):
    about = "branch"
    rate, sizes = RATES.tap, (0.012, 0.05)

    @classmethod
    def spread(cls, case: Comparison) -> tuple[Ints, Floats]:
        tapped = padded(case.grid.electrical.transformer) & case.topology.closed
        shifts = case.topology.nominal.log_tap.imag != 0
        return case.grid.at.drop, np.stack([2.0 * (tapped & shifts), tapped], axis=1)

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return tuple(case.topology.ends[self.subject].tolist())

    def describe(self, case: Comparison) -> str:
        return f"a tap change on {branch_name(case, self.subject)}"


class UnitsOff(Hypothesis, frozen=True):
    """Today's commitment: its variant lists the buses whose generators are off.

    A wide prior on a unit's output has no spike at zero. Without this, only an open transformer would.
    """

    about, turn = None, Turn.OVERRIDE
    LEAST_LEVELS: ClassVar[dict[int, int]] = {Scatter.GENERATION: 0, Scatter.SETPOINT: -1}

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return len(self.variant) * LOG_ODDS.unit_off + any(map(self.rules_out, earlier)) * LOG_ODDS.impossible

    @staticmethod
    def rules_out(other: Hypothesis) -> bool:
        """Where some units are off, so are others that the data does not show."""
        least = UnitsOff.LEAST_LEVELS.get(other.subject, -math.inf)
        return isinstance(other, Level) and other.variant < least

    @staticmethod
    def left(case: Comparison) -> tuple[Floats, Floats]:
        """Per bus: the injection without its generators, and that injection's variance."""
        return -pairs(case.load), (CASE.load * power_size(case.load)) ** 2 + (
            CASE.floor * case.grid.scale
        ) ** 2

    def apply(self, draft: Draft) -> None:
        at, units, (value, variance) = draft.case.grid.at, list(self.variant), self.left(draft.case)
        draft.table.value[at.schedule[units]], draft.table.variance[at.schedule[units]] = (
            value[units],
            variance[units],
        )
        draft.table.variance[at.setpoint[units], 1] = CASE.voltage**2
        draft.loading = draft.loading.copy()
        draft.loading[units, :, 1] = 0.0

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return ()

    def renumbered(self, numbering: Numbering) -> Hypothesis | None:
        units = tuple(bus for bus in numbering.bus[list(self.variant)].tolist() if bus >= 0)
        return UnitsOff(0, units) if units else None

    def describe(self, case: Comparison) -> str:
        return "a generator that is off"

    def gain_if_dropped(self, view: View) -> float:
        return -math.inf  # the screen revises it

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        """The Bayes factor is the posterior density at zero output over the prior's (Savage and Dickey)."""
        case, at, found = view.case, view.case.grid.at, view.sensitivities
        if case.baseline:
            return
        present, (value, variance) = view.of_family(cls), cls.left(case)
        off = np.isin(np.arange(case.grid.buses), present[0].variant if present else ())
        replaced = (*present, *(one for one in view.of_family(Level) if cls.rules_out(one)))
        zero = value + case.loading[:, :, 1] * -view.fitted[at.levels[0], 1]
        spread, prior = found.fitted_variance[at.schedule] + variance, found.linear.variance[at.schedule, 0]
        squares = (view.fitted[at.schedule] - zero) ** 2 / spread
        with np.errstate(divide="ignore"):
            gains = (
                (view.problem.table.value[at.schedule, 0] - zero[:, 0]) ** 2 / prior
                - squares[:, 0]
                + np.log(prior / spread[:, 0])
            ) / 2
        runs = (case.generation.real > 0.05 * case.grid.scale) & ~case.grid.slack & view.fit.energised
        gains = np.where(runs & ~off & (spread[:, 0] < prior), gains, 0)
        units, near, total = set(np.flatnonzero(off).tolist()), set[int](), 0.0
        for place, (bus, gain) in enumerate(largest(gains, len(gains), 1 - LOG_ODDS.unit_off)):
            if place < _TRIED:
                yield Move(
                    gain - LOG_ODDS.observed,
                    (cls(0, tuple(sorted({*np.flatnonzero(off).tolist(), bus}))),),
                    replaced,
                )
            # Neighbouring units can stand in for each other, unless each is seen by itself.
            if squares[bus, 1] < 9 and (bus not in near or spread[bus, 0] < prior[bus] / 50):
                units, near, total = units | {bus}, near | case.topology.around([bus], 2), total + 2 * gain
        yield Move(total, (cls(0, tuple(sorted(units))),) * bool(units), replaced)
        for bus, square in largest(found.squared_residuals(at.schedule) * off, _TRIED, 9.0):
            running = tuple(one for one in present[0].variant if one != bus)
            yield Move(square / 2, (cls(0, running),) * bool(running), replaced)


class Trip(Hypothesis, frozen=True):
    """A bus loses its generator, or else its load. Only a step can show it."""

    rate, turn = RATES.trip, Turn.OVERRIDE

    @property
    def is_gross(self) -> bool:
        return True

    @staticmethod
    def generating(case: Comparison) -> np.ndarray:
        return np.abs(case.generation.real) > 0.05 * case.grid.scale

    @classmethod
    def lost(cls, case: Comparison) -> tuple[Floats, Floats]:
        """Per bus: the change in its injection, and that change's variance."""
        if cls not in case.cache:
            assert case.baseline
            lost = np.where(cls.generating(case), -case.generation, case.load)
            left = np.abs(case.generation - case.load + lost)[:, None]
            doubt = (CASE.load * left + CASE.floor * case.grid.scale) ** 2
            case.cache[cls] = pairs(lost), doubt + case.baseline.variance[case.grid.at.injection]
        return case.cache[cls]

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return super().log_prior(case, earlier) + LOG_ODDS.shed * (case.grid.generation[self.subject] == 0)

    def apply(self, draft: Draft) -> None:
        case, bus, (change, doubt) = draft.case, self.subject, self.lost(draft.case)
        draft.table.value[case.grid.at.schedule[bus]] += change[bus]
        draft.table.variance[case.grid.at.schedule[bus]] += doubt[bus]
        if self.generating(case)[bus]:  # its Q and its voltage change places as unknowns
            draft.table.variance[case.grid.at.schedule[bus], 1] = doubt[bus, 1]
            draft.table.variance[case.grid.at.setpoint[bus], 1] = np.inf

    def describe(self, case: Comparison) -> str:
        what = "generator" if self.generating(case)[self.subject] else "load"
        return f"the loss of the {what} at bus {bus_name(case, self.subject)}"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        case, at = view.case, view.case.grid.at
        if not case.baseline:
            return
        change, doubt = cls.lost(case)
        gains = view.sensitivities.gain_from_shift(at.schedule, change, doubt)
        held = SetpointChange.table(case).members
        gains[held] += cls.generating(case)[held] * SetpointChange.gains(view).max(axis=0).clip(0)
        for bus, gain in largest(
            gains * (np.hypot(*change.T) > 0.02 * case.grid.scale), _TRIED, _WORTH_A_FIT
        ):
            yield Move(gain, (cls(bus),))


class Level(Hypothesis, frozen=True):
    """A whole class of errors is 2 ** variant times as large as the priors have it."""

    about = None
    # The least and most variant: against the model, and against a baseline.
    _RANGES: ClassVar = {
        Scatter.LOAD: ((-3, 2), (-4, 5)),
        Scatter.GENERATION: ((-5, 1), (-4, 6)),
        Scatter.SETPOINT: ((-7, 1), (-5, 3)),
        Scatter.TAP: ((-5, 1), (0, 0)),
        Scatter.SHUNT: ((-4, 0), (0, 0)),
        Scatter.PMU: ((-6, 2), (0, 2)),
        Scatter.PMU_VOLTAGE: ((-6, 2), (0, 0)),
        Scatter.PMU_FLOOR: ((0, 2), (0, 0)),
        Scatter.RTU: ((-1, 2), (-1, 2)),
        Scatter.SWING: ((0, 0), (0, 4)),
        Scatter.SCAN_TIME: ((-2, 3), (-2, 4)),
        Scatter.RTU_VOLTAGE: ((0, 2), (0, 0)),
        Scatter.RTU_FLOOR: ((0, 3), (0, 0)),
        Scatter.IMPEDANCE: ((-6, 1), (0, 2)),
    }

    @property
    def is_ambient(self) -> bool:
        return bool(self.variant > 0)

    @property
    def is_gross(self) -> bool:
        return self.subject in (Scatter.LOAD, Scatter.GENERATION) and bool(self.variant > 3)

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        flawless = self.variant < -1 and self.subject in (Scatter.PMU, Scatter.IMPEDANCE, Scatter.LOAD)
        flawless |= self.variant < 0 and self.subject == Scatter.PMU_VOLTAGE
        if case.baseline or self.variant > 0:
            return LOG_ODDS.level
        return LOG_ODDS.flawless if flawless else LOG_ODDS.fresher

    def apply(self, draft: Draft) -> None:
        rows, variance = draft.case.scatter[Scatter(self.subject)]
        draft.table.variance[rows] += (4.0**self.variant - 1) * variance
        if self.subject == Scatter.IMPEDANCE:
            draft.impedance_error *= 2.0**self.variant
            if (
                self.variant < -1 and not draft.case.baseline
            ):  # a case with flawless impedances has today's taps
                rows, variance = draft.case.scatter[Scatter.TAP]
                draft.table.variance[rows] -= (1 - 4.0**self.variant) * np.minimum(
                    variance, draft.table.variance[rows]
                )

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return ()

    def describe(self, case: Comparison) -> str:
        return "small changes all over the grid"

    def gain_if_dropped(self, view: View) -> float:
        return -math.inf  # the screen moves it back

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        """MacKay's update: a class with variances s is scaled by rho = sum(s g^2) / sum(s M).

        The denominator d is how many numbers the data has determined, and a factor f gains about
        d (rho - rho / f - log f) / 2.
        """
        case, (score, information) = view.case, view.sensitivities.residuals
        present = {one.subject: one for one in view.of_family(cls)}
        moves = []
        for kind, (rows, variance) in case.scatter.items():
            now = present[kind].variant if kind in present else 0
            variance = variance * 4.0**now
            variance *= (
                view.problem.table.variance[rows] > 0.99 * variance
            )  # another hypothesis may have overridden it
            if kind == Scatter.IMPEDANCE:
                rows = np.r_[rows, case.grid.at.drop]
                own = view.problem.errors.impedance[:, None] < 1.01 * CASE.impedance * 2.0**now
                variance = np.r_[variance, view.problem.impedance_variance(view.x) * own]
            determined = float(np.vdot(variance, information[rows][:, [0, 1], [0, 1]]))
            if determined < 1e-6:
                continue
            rho = max(float(np.vdot(variance, score[rows] ** 2)) / determined, 1e-6)
            least, most = cls._RANGES[kind][bool(case.baseline)]
            if view.of_family(UnitsOff):
                least = max(least, UnitsOff.LEAST_LEVELS.get(kind, least))
            # The update falls short where other errors hide this class's.
            step = 0.5 if determined > _FINE else 1
            wanted = min(max(now + step * round(1.5 * math.log(rho, 4) / step), least), most)
            for variant in {wanted, wanted - step * int(np.sign(wanted - now))} - {now}:
                factor = min(4.0 ** (variant - now), rho) if rho > 1 else max(4.0 ** (variant - now), rho)
                gain = max(determined, 1) * (rho - rho / factor - math.log(factor)) / 2
                added, dropped = (cls(kind, variant),) * bool(variant), (present[kind],) if now else ()
                if gain < _IMMATERIAL * case.channels_read:
                    continue
                yield (move := Move(gain, added, dropped))
                if variant == wanted and gain > -LOG_ODDS.level:
                    moves.append(move)
        if len(moves) > 1:
            yield Move(*(sum(parts[1:], parts[0]) for parts in zip(*moves, strict=True)))


def tried(case: Comparison) -> int:
    return _TRIED + case.grid.buses // _BUSES_PER_TRY
