"""Everything that could explain a misfit: changes to branches, and their rivals.

Most causes are a slab: they add variance to a few rows. Each comes in several sizes, for heavy tails.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.comparison import Comparison, Doubt, load_size
from topowatch.inference.compiled import compiled


class Kind(IntEnum):
    OPENED = 0
    CLOSED = 1  # or no longer altered
    ALTERED = 2
    LOAD = 3
    GENERATION = 4
    SETPOINT = 5  # a generator stops holding its voltage
    TRIP = 6  # a bus loses its generator, or else its load
    SHUNT = 7
    LEAK = 8
    TAP = 9
    CLOCK = 10
    VOLTAGE = 11
    POWER = 12  # a current or power meter
    SLIP = 13  # several clocks go wrong together
    LEVEL = 14  # a whole class of rows is off by more, or less, than is usual


Cause = tuple[int, int, float]  # a cause by its kind, subject and size, which another comparison may share

BRANCH_KINDS = (Kind.OPENED, Kind.CLOSED, Kind.ALTERED)
SWITCHING_KINDS = (Kind.OPENED, Kind.CLOSED)
RIVAL_KINDS = tuple(kind for kind in Kind if kind not in BRANCH_KINDS)
CHANNEL_KINDS = (Kind.CLOCK, Kind.VOLTAGE, Kind.POWER)

# The prior odds of one more of a kind, wherever it is. A level has odds of its own.
RATES = np.array([0.8, 0.3, 0.007, 0.6, 0.8, 1.0, 1.5, 1.5, 0.1, 1.5, 0.1, 0.1, 0.1, 0.05, 1.0])
WILD_SIZE = 1.5  # of the worst voltage fault
_SHEDDING = 0.3  # a whole load is lost less often than a generator
_EACH_SLIP, _SLIP_SIZE = 1.0, 5.0  # the cost, in log odds, of naming each clock, and of fitting their error
_SLIP_NOISE, _LEAST_SLIP = 5.0, 0.01  # standard deviations; radians
_NAMED = 8.0  # the log odds that a circuit exists, once someone has put a meter on it
_ADDED_RATE = 0.05
# Multiples of a class's usual variance.
FLAWLESS = 0.01
_LEVELS_WITH_MODEL = {
    Doubt.LOAD: (0.1, 6, 40),
    Doubt.GENERATION: (0.1, 10, 100),
    Doubt.SETPOINT: (0.001, 0.05, 10, 60),
    Doubt.SENSOR: (FLAWLESS, 0.1, 3, 10),
    Doubt.MODEL: (FLAWLESS, 6),
}
_LEVELS_WITH_BASELINE = {
    Doubt.LOAD: (0.1, 8, 80, 800),
    Doubt.GENERATION: (0.1, 12, 120, 1200),
    Doubt.SETPOINT: (10, 100, 1500, 20_000, 200_000),
    Doubt.SENSOR: (3, 15),
    Doubt.MODEL: (8,),
}
_LEVEL_ODDS, _IDEAL_ODDS = 0.2, 1e-3  # only simulations have flawless sensors, impedances and loads


@dataclass(frozen=True, eq=False)
class Causes:
    """A table with one entry for each cause. A support is a set of entries."""

    kind: Ints
    subject: Ints  # a branch, bus, meter row or class of doubt
    size: Floats
    log_odds: Floats  # besides that of the count of its kind
    cells: Ints  # (entries, 2): into the flattened rows
    variance: Floats  # (entries, 2): added to those cells
    restores: Bools  # it puts a branch back as the model has it
    counts: Ints  # per kind: how many subjects it has
    slipped: Ints  # the buses of the one SLIP

    @classmethod
    def of(cls, comparison: Comparison) -> "Causes":
        grid, rows, scale = comparison.grid, comparison.grid.rows, comparison.grid.scale
        parts: list[tuple[Floats | Ints, ...]] = []
        counts = np.ones(len(Kind), np.int64)

        def add(kind: Kind, subjects: Ints, cells: Ints, sd: Floats, sizes: tuple[float, ...]) -> None:
            counts[kind] = max(len(subjects), 1)
            cells, sd = np.broadcast_to(cells, (len(subjects), 2)), np.broadcast_to(sd, (len(subjects), 2))
            ones = np.ones(len(subjects))
            for size in sizes:
                parts.append(
                    (kind * ones, subjects, size * ones, -np.log(len(sizes)) * ones, cells, (size * sd) ** 2)
                )

        def both(row: Ints) -> Ints:
            return 2 * row[:, None] + np.arange(2)

        closed, buses = comparison.status != 0, np.arange(grid.buses)
        opening, closing = np.flatnonzero(closed), np.flatnonzero(comparison.status != 1)
        none = np.zeros(2, np.int64)
        add(Kind.OPENED, opening, none, 0.0 * none, (1,))
        parts[-1][3][grid.as_modelled[opening] == 0] += np.log(
            counts[Kind.OPENED]
        )  # it was closed against the model
        add(Kind.CLOSED, closing, none, 0.0 * none, (1,))
        # The data chose a spare's ends from all pairs of buses, unless its meters name it.
        unnamed = np.array([grid.branch_ids[branch] is None for branch in closing.tolist()], bool)
        parts[-1][3][unnamed] += np.log(
            _ADDED_RATE * counts[Kind.CLOSED] / (RATES[Kind.CLOSED] * grid.buses**2 / 2)
        )
        parts[-1][3][np.isin(closing, grid.named_spares)] += _NAMED
        add(Kind.ALTERED, opening, both(rows.error + 2 * opening), np.array([1, 0.15]), (0.4, 1.5))

        load, generation = load_size(comparison.load), load_size(comparison.generation)
        loaded, regulated = np.flatnonzero(load[:, 1] > 0.02 * scale), np.flatnonzero(grid.regulated)
        generating = np.flatnonzero(grid.regulated | (grid.generation != 0))
        output = np.maximum(generation[generating], 0.5 * scale)
        add(Kind.LOAD, loaded, both(rows.usual_injection + loaded), load[loaded], (0.15, 0.4, 1.2))
        add(Kind.GENERATION, generating, both(rows.usual_injection + generating), output, (0.1, 0.4, 1.5, 8))
        add(
            Kind.SETPOINT,
            regulated,
            both(rows.usual_voltage + regulated),
            np.array([0.0, 1]),
            (0.001, 0.005, 0.03),
        )
        lost = np.where(generation[:, :1] > 0.05 * scale, generation, load)
        losing = np.flatnonzero(lost[:, 1] > 0.02 * scale)
        add(Kind.TRIP, losing, both(rows.usual_injection + losing), lost[losing], (1,))
        parts[-1][3][grid.generation[losing] == 0] += np.log(_SHEDDING)
        add(Kind.SHUNT, buses, both(rows.leak + buses), np.array([0, scale]), (0.3, 1, 4))
        add(Kind.LEAK, buses, both(rows.leak + buses), np.full(2, scale), (0.5, 4, 40))
        tapped = np.flatnonzero(np.r_[grid.electrical.transformer, np.zeros(len(grid.spares), bool)] & closed)
        shifts = np.angle(grid.wiring.tap[tapped]) != 0
        add(
            Kind.TAP,
            tapped,
            both(rows.error + 2 * tapped + 1),
            np.c_[np.ones(len(tapped)), 2 * shifts],
            (0.012, 0.05),
        )

        metered = np.flatnonzero(np.isfinite(comparison.fixed[: rows.usual_voltage]).any(axis=1))
        voltages, powers = metered[metered < grid.buses], metered[metered >= grid.buses]
        add(Kind.CLOCK, voltages, both(voltages), np.array([1.0, 0]), (0.02, 0.15, WILD_SIZE))
        add(Kind.VOLTAGE, voltages, both(voltages), np.ones(2), (0.02, 0.15, WILD_SIZE))
        read = np.maximum(np.hypot(*comparison.value[powers].T), 0.3 * scale)
        add(Kind.POWER, powers, both(powers), read[:, None], (0.08, 0.4, 2, 20))
        slipped = slipped_clocks(comparison)
        add(Kind.SLIP, slipped[:1], none, 0.0 * none, (1,))
        parts[-1][3][:] = -np.log(max(len(voltages), 1)) - _EACH_SLIP * len(slipped) - _SLIP_SIZE

        for doubt, levels in (_LEVELS_WITH_BASELINE if comparison.baseline else _LEVELS_WITH_MODEL).items():
            add(Kind.LEVEL, np.array([doubt]), none, 0.0 * none, levels)
            for level, part in zip(levels, parts[-len(levels) :], strict=True):
                ideal = (
                    level < 1 and doubt not in (Doubt.GENERATION, Doubt.SETPOINT) and not comparison.baseline
                )
                part[3][:] = np.log(_IDEAL_ODDS if ideal else _LEVEL_ODDS)
        kind, subject, size, log_odds, cells, variance = map(np.concatenate, zip(*parts, strict=True))
        restores = np.zeros(len(kind), bool)
        restores[: len(opening) + len(closing)] = np.r_[
            grid.as_modelled[opening] == 0, grid.as_modelled[closing] == 1
        ]
        return cls(kind.astype(np.int64), subject, size, log_odds, cells, variance, restores, counts, slipped)

    def find(self, kind: int, subject: int, size: float) -> list[int]:
        """The entry, if there is one."""
        return np.flatnonzero((self.subject == subject) & (self.kind == kind) & (self.size == size)).tolist()

    def slab_gains(self, score: Floats, information: Floats) -> Floats:
        """The gain in log evidence that each entry's variance would bring, as if rows were independent."""
        return _slab_gains(self.cells, self.variance, score.ravel(), information.ravel())


def slipped_clocks(comparison: Comparison) -> Ints:
    """The buses whose angles have all turned by the same amount, if hardly any other has turned at all."""
    buses = np.flatnonzero(np.isfinite(comparison.fixed[: comparison.grid.buses, 0]))
    if not comparison.baseline or len(buses) < 4:
        return buses[:0]
    turn = comparison.value[buses, 0] - comparison.start[buses, 0]
    turn -= np.quantile(turn, 0.5, method="lower")
    spread = _SLIP_NOISE * np.sqrt(comparison.doubts[Doubt.SENSOR, buses, 0]) + _LEAST_SLIP / 2
    if (turned := np.abs(turn) > np.maximum(spread, _LEAST_SLIP)).sum() < 2:
        return buses[:0]
    alike = turned & (np.abs(turn - np.median(turn[turned])) < spread)
    return buses[alike] if alike.sum() >= max(2, 0.8 * turned.sum()) else buses[:0]


@compiled
def _slab_gains(cells: Ints, variance: Floats, score: Floats, information: Floats) -> Floats:
    gains = np.empty(len(cells))
    for entry in range(len(cells)):
        explained, volume = 0.0, 1.0
        for part in range(2):
            cell, slab = cells[entry, part], variance[entry, part]
            explained += score[cell] ** 2 * slab / (1 + slab * information[cell])
            volume *= 1 + slab * information[cell]
        gains[entry] = (explained - np.log(volume)) / 2
    return gains


@compiled
def level_gains(doubts: Floats, doubt: Ints, change: Floats, score: Floats, information: Floats) -> Floats:
    """Like `slab_gains`, for adding each `change` times a class's variance to all of its cells."""
    gains = np.zeros(len(doubt))
    for entry in range(len(doubt)):
        variance = doubts[doubt[entry]]
        for cell in range(len(score)):
            if variance[cell] > 0 and information[cell] > 0:
                slab = change[entry] * variance[cell]
                volume = max(1 + slab * information[cell], 0.1)
                gains[entry] += (score[cell] ** 2 * slab / volume - np.log(volume)) / 2
    return gains
