"""The log posterior of a set of hypotheses: their prior, and the evidence of the fit that they lead to."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.grid_model import padded
from topowatch.grid.estimation.least_squares import (
    EstimationProblem,
    Linearised,
    ModelErrors,
    Table,
    estimate_state,
)
from topowatch.grid.estimation.measurement_model import Model, unknowns
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.estimation.topology import OPEN, NewCircuit, Topology
from topowatch.grid.hypotheses.comparison import FLOWING, Comparison
from topowatch.grid.hypotheses.hypothesis import Draft, Fit, Support, View, in_order
from topowatch.grid.hypotheses.tables import power_size, referred
from topowatch.grid.priors import CASE, DRIFT, LOG_ODDS

_NEW_CIRCUIT_ERROR = 0.3  # of its impedance, which was read from the same data
_ISLAND_VOLTAGE = 0.05
_BENT = 0.25  # in log voltage: a fit that a wild reading has moved this far hides that reading
_BEHIND = 1.5  # the reactance behind a bus, over that of its own branches in parallel
_FAR = 50.0  # in chi-squared
_KEPT_VIEWS = 4
_LINEAR_ERROR, _OCCAM = (
    0.25,
    3.0,
)  # by how much one step may undersell a fit: a share of its gain, and besides


class Posed(NamedTuple):
    problem: EstimationProblem
    energised: Bools
    log_odds: float  # of what the fit leaves out
    ignored: Ints  # rows


class Processed(NamedTuple):
    """What follows from a topology."""

    topology: Topology
    energised: Bools
    islanded: Bools  # live, with no infeed
    log_odds: float
    model: Model


class Scorer:
    def __init__(self, case: Comparison) -> None:
        self.case = case
        self.fits: dict[Support, Fit] = {}
        self.best: Support = frozenset()
        self.viewed = 0
        self._blocks: Floats | None = None  # every fit works in the same memory
        self._bounds: dict[Support, float] = {}
        self._priors: dict[Support, float] = {}
        self._views: dict[Support, View] = {}
        self._topologies: dict[object, Topology] = {}
        self._processed: dict[object, Processed] = {}
        self._unmetered: dict[object, Sensitivities] = {}
        self._quiet: dict[Support, tuple[EstimationProblem, Linearised, dict[bytes, float]]] = {}

    @property
    def tried(self) -> int:
        return len(self.fits) + len(self._bounds)

    def score(self, support: Support, near: Support | None = None) -> float:
        """The fit starts from that of `near`, which must have been scored."""
        if support not in self.fits:
            self._fit(support, None if near is None else self.fits[near], -math.inf)
        return self.fits[support].score

    def known(self, support: Support) -> float:
        """The most that it can score, as far as it has been tried."""
        return self.fits[support].score if support in self.fits else self._bounds.get(support, math.inf)

    def reaches(self, support: Support, near: Support, floor: float) -> bool:
        """Fit a support, unless its first Gauss-Newton step shows that it would score below `floor`."""
        if support not in self.fits and self.known(support) > floor:
            # The bound leaves out the determinants, by which only a level, drop or closing gains much.
            bounded = near < support and all(one.about for one in support - near)
            self._fit(support, self.fits[near], floor if bounded else -math.inf)
        return support in self.fits

    def _fit(self, support: Support, near: Fit | None, floor: float) -> None:
        problem, energised, log_odds, ignored = self.problem(support)
        start = self.case.start if near is None else self._start(near, problem.topology)
        first, log_odds = problem.linearise(start, self._blocks), log_odds + self.log_prior(support)
        self._blocks = first.factor if self._blocks is None else max(self._blocks, first.factor, key=len)
        if near and start is near.solution.x and not (problem.topology.closed > near.topology.closed).any():
            gain = (near.solution.misfit - first.misfit) / 2
            bound = near.score + log_odds - near.log_odds + gain + _LINEAR_ERROR * abs(gain) + _OCCAM
            if bound <= floor:
                self._bounds[support] = bound
                return
        rival = self.fits[self.best].solution.misfit + _FAR if self.fits else math.inf
        solution = estimate_state(problem, start, rival, first)
        if not solution.converged and start is not self.case.start:
            solution = estimate_state(problem, self.case.start, rival)
        score = solution.log_evidence + log_odds
        if len(ignored):
            score += self._usual_log_density(frozenset(one for one in support if one.is_ambient), ignored)
        self._bounds.pop(support, None)
        self.fits[support] = Fit(problem.topology, energised, solution, float(score), log_odds)
        if len(self.fits) == 1 or score > self.fits[self.best].score:
            self.best = support

    def log_prior(self, support: Support) -> float:
        if support not in self._priors:
            ordered = in_order(support)
            self._priors[support] = sum(
                one.log_prior(self.case, ordered[:at]) for at, one in enumerate(ordered)
            )
        return self._priors[support]

    def view(self, support: Support) -> View:
        if support not in self._views:
            self.score(support)
            if len(self._views) >= _KEPT_VIEWS:
                del self._views[next(iter(self._views))]
            fit, self.viewed = self.fits[support], self.viewed + 1
            x = self.case.start if self._is_bent(fit) else fit.solution.x
            self._views[support] = View(
                self.case, support, fit, self.problem(support)[0], x, self.view, self._without_meters
            )
        return self._views[support]

    def forget_views(self) -> None:
        self._views.clear()

    def problem(self, support: Support) -> Posed:
        case, grid = self.case, self.case.grid
        table = Table(case.table.quantity, case.table.value.copy(), case.table.variance.copy())
        draft = Draft(case, case.topology, table, np.full(grid.branches, CASE.impedance), case.loading)
        for one in in_order(support):
            one.apply(draft)
        key = draft.topology.key, tuple(draft.de_energised), tuple(draft.false_devices)
        if key not in self._processed:
            self._processed[key] = self._process(draft)
        topology, energised, islanded, log_odds, model = self._processed[key]
        if energised[case.bus[case.died]].any() and any(one.moves_grid for one in support):
            log_odds += LOG_ODDS.coincidence
        for spare in (spare for spare in topology.spares if isinstance(spare, NewCircuit)):
            branch = topology.branch_of(spare)
            draft.impedance_error[branch] = _NEW_CIRCUIT_ERROR
            table.variance[grid.at.balance[topology.ends[branch]]] += (
                topology.closed[branch] * abs(_NEW_CIRCUIT_ERROR * spare.leg) ** 2
            )

        dead = np.flatnonzero(~energised)
        table.variance[grid.at.schedule[dead]] = table.variance[grid.at.setpoint[dead]] = np.inf
        table.value[grid.at.balance[dead]] = 0.0
        if islanded.any():  # an island finds a balance and a voltage of its own
            size = power_size(case.load[islanded]) + power_size(case.generation[islanded])
            table.variance[grid.at.schedule[islanded]] += size**2
            table.variance[grid.at.setpoint[islanded], 1] += _ISLAND_VOLTAGE**2

        ignored = case.meters[np.unique(np.concatenate(draft.ignored)) if draft.ignored else slice(0)]
        table.variance[ignored] = np.inf
        errors = self._errors._replace(impedance=np.maximum(draft.impedance_error, self._errors.impedance))
        problem = EstimationProblem(
            topology,
            model._replace(loading=draft.loading),
            table,
            errors,
            referred(topology, case.channels, case.summary, table.value),
        )
        return Posed(problem, energised, draft.log_likelihood + log_odds, ignored)

    def _usual_log_density(self, ambient: Support, rows: Ints) -> float:
        """The peak of these rows' density, given the other readings, if nothing had happened."""
        if ambient not in self._quiet:
            problem = self.problem(ambient)[0]
            self._quiet[ambient] = problem, problem.linearise(self.case.start), {}
        problem, linear, known = self._quiet[ambient]
        if (key := rows.tobytes()) not in known:
            known[key] = (problem.without(rows, linear).log_volume - linear.log_volume) / 2
        return known[key]

    def _process(self, draft: Draft) -> Processed:
        case, grid = self.case, self.case.grid
        honest = ~np.isin(case.device, draft.false_devices) if draft.false_devices else np.True_
        reads_live, reads_dead = (
            case.buses_where(case.reads_live & honest),
            case.buses_where(case.summary.dead & honest),
        )
        topology, blackout = self._known(draft.topology), np.zeros(grid.buses, bool)
        if draft.de_energised:
            blackout[draft.de_energised] = True
            boundary = np.flatnonzero(
                topology.present & topology.closed & (blackout[topology.ends].sum(axis=1) == 1)
            )
            parted = topology.changed((topology.element_of(branch), OPEN) for branch in boundary.tolist())
            # Nothing says that a circuit is open unless its other end is known to be live.
            supplied = parted.anywhere_in_island(reads_live | grid.slack) | (parted.islands.label == 0)
            boundary = boundary[(supplied & ~blackout)[topology.ends[boundary]].any(axis=1)]
            topology = self._known(
                topology.changed((topology.element_of(branch), OPEN) for branch in boundary.tolist())
            )
        energised = topology.energised(reads_live, reads_dead | blackout, case.earlier.dead)

        sourceless = energised & (topology.islands.label > 0) & ~topology.anywhere_in_island(grid.sources)
        carrying = case.ends_where(case.reads_flow & honest).all(axis=1) & ~topology.closed
        impossible = np.count_nonzero(carrying) + np.count_nonzero((sourceless | blackout) & reads_live)
        dead_sensors = np.count_nonzero(case.summary.dead & honest & energised[case.bus])
        islanded = energised & (topology.islands.label > 0) & ~topology.anywhere_in_island(grid.slack)
        new_islands = len(
            np.unique(topology.islands.label[islanded & reads_live & (case.topology.islands.label == 0)])
        )
        log_odds = LOG_ODDS.impossible * impossible + LOG_ODDS.dead_sensor * dead_sensors
        # Generators that are cut off with no load or sensor look like idle ones, unless they were running.
        shown = reads_live | reads_dead | (grid.load != 0)
        if case.baseline:
            shown |= np.hypot(*case.baseline.fitted[grid.at.injection].T) > FLOWING * grid.scale
        shown[topology.ends[case.reported == 0]] = True
        unshown = (
            (topology.islands.label > 0)
            & (case.topology.islands.label == 0)
            & ~topology.anywhere_in_island(shown)
        )
        log_odds += LOG_ODDS.impossible * bool(unshown.any())
        unprompted = case.log_odds == LOG_ODDS.without_step
        log_odds += new_islands * (LOG_ODDS.impossible if unprompted else LOG_ODDS.live_island)
        idling = case.earlier.dead if case.baseline else ~topology.anywhere_in_island(grid.load != 0)
        log_odds += LOG_ODDS.black_start * bool((islanded & reads_live & idling).any())
        branches = topology.branches._replace(legs=topology.branches.legs * energised[topology.ends])
        shunts = padded(grid.electrical.bus_shunt.astype(complex)) * energised
        model = Model(branches, topology.closed & energised[branches.source], shunts, case.loading)
        return Processed(topology, energised, islanded, log_odds, model)

    def _known(self, topology: Topology) -> Topology:
        """The same topology, with what has been worked out about it."""
        return self._topologies.setdefault(topology.key, topology)

    @cached_property
    def _errors(self) -> ModelErrors:
        """A unit at a reactive limit, or one that is off unseen, lets its voltage go by X dQ - dV, where X
        is the grid's reactance behind its bus. That sum is the same whether or not it does.
        """
        case, grid = self.case, self.case.grid
        nothing = np.zeros((grid.buses, 2))
        if not case.baseline:
            return ModelErrors(0 * case.start, np.zeros(grid.branches), nothing, nothing)
        impedance = DRIFT.unseen_impedance * ~case.baseline.observed
        admittance = np.repeat(case.topology.closed / np.abs(case.topology.branches.impedance), 2)
        reactance = _BEHIND / (np.bincount(case.topology.ends.ravel(), admittance, grid.buses) + grid.scale)
        share = DRIFT.unregulated * (case.baseline.regulating & ~grid.slack)
        dependence = DRIFT.voltage_dependence * power_size(case.load)
        return ModelErrors(case.start, impedance, dependence, np.stack([share * reactance, -share], axis=1))

    def _start(self, near: Fit, topology: Topology) -> Floats:
        """A fit that began from a change which it lacks would go on leaning toward that change."""
        switched = near.topology.closed != topology.closed
        undone = switched & (near.topology.closed != self.case.topology.closed)
        if self._is_bent(near):
            return self.case.start
        x, pair = near.solution.x, np.flatnonzero(switched)
        if len(pair) == 2 and undone.any() and np.array_equal(*topology.ends[pair]):  # for its twin
            x = x.copy()
            x[pair] = x[pair[::-1]]
            return x
        return self.case.start if undone.any() else x

    def _is_bent(self, fit: Fit) -> bool:
        lift = unknowns(self.case.grid, fit.solution.x - self.case.start).voltage[fit.energised, 1]
        return (
            not fit.solution.converged
            or bool(np.abs(lift).max(initial=0) > _BENT)
            or not math.isfinite(fit.score)
        )

    def _without_meters(self, view: View) -> Sensitivities:
        """It hardly depends on anything but the topology."""
        key = view.fit.topology.key
        if key not in self._unmetered:
            if len(self._unmetered) >= _KEPT_VIEWS:
                del self._unmetered[next(iter(self._unmetered))]
            self._unmetered[key] = Sensitivities(
                view.problem, view.problem.without_meters(view.sensitivities.linear)
            )
        return self._unmetered[key]
