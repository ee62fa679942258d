"""The log posterior of a set of hypotheses: their prior, and the evidence of the fit that they lead to."""

import math

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.grid_model import Grid, padded
from topowatch.grid.estimation.least_squares import EstimationProblem, Linearised, Table, estimate_state
from topowatch.grid.estimation.measurement_model import Model, unknowns
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.estimation.topology import OPEN, NewCircuit, Topology
from topowatch.grid.hypotheses.comparison import Comparison, power_size, referred
from topowatch.grid.hypotheses.hypothesis import Draft, Fit, Support, View, in_order
from topowatch.grid.priors import CASE, DRIFT, LOG_ODDS

_NEW_CIRCUIT_ERROR = 0.3  # of its impedance, which was read from the same data
_ISLAND_VOLTAGE = 0.05
_BENT = 0.25  # in log voltage: a fit that a wild reading has moved this far hides that reading
_KEPT_VIEWS = 4


class Scorer:
    def __init__(self, case: Comparison) -> None:
        self.case = case
        self.fits: dict[Support, Fit] = {}
        self.best: Support = frozenset()
        self._views: dict[Support, View] = {}
        self._topologies: dict[object, Topology] = {}
        self._processed: dict[object, tuple[Topology, Bools, Bools, float]] = {}
        self._unmetered: dict[object, Sensitivities] = {}
        self._quiet: dict[Support, tuple[EstimationProblem, Linearised, dict[bytes, float]]] = {}

    def score(self, support: Support, near: Support | None = None) -> float:
        """The fit starts from that of `near`, which must have been scored."""
        if support not in self.fits:
            problem, energised, log_likelihood = self.problem(support)
            start = self.case.start if near is None else self._start(self.fits[near], problem.topology)
            solution = estimate_state(problem, start)
            if not solution.converged and start is not self.case.start:
                solution = estimate_state(problem, self.case.start)
            score = solution.log_evidence + log_likelihood + self.log_prior(support)
            self.fits[support] = Fit(problem.topology, energised, solution, score)
            if len(self.fits) == 1 or score > self.fits[self.best].score:
                self.best = support
        return self.fits[support].score

    def log_prior(self, support: Support) -> float:
        ordered = in_order(support)
        return sum(one.log_prior(self.case, ordered[:place]) for place, one in enumerate(ordered))

    def view(self, support: Support) -> View:
        if support not in self._views:
            self.score(support)
            if len(self._views) >= _KEPT_VIEWS:
                del self._views[next(iter(self._views))]
            fit = self.fits[support]
            x = self.case.start if self._is_bent(fit) else fit.solution.x
            self._views[support] = View(
                self.case, support, fit, self.problem(support)[0], x, self.view, self._without_meters
            )
        return self._views[support]

    def problem(self, support: Support) -> tuple[EstimationProblem, Bools, float]:
        """Also which buses are energised, and the log likelihood of what the fit leaves out."""
        case, grid = self.case, self.case.grid
        table = Table(case.table.quantity, case.table.value.copy(), case.table.variance.copy())
        draft = Draft(case, case.topology, table, np.full(grid.branches, CASE.impedance), case.loading)
        for one in in_order(support):
            one.apply(draft)
        key = draft.topology.key, tuple(draft.de_energised), tuple(draft.false_devices)
        if key not in self._processed:
            self._processed[key] = self._process(draft)
        topology, energised, islanded, log_odds = self._processed[key]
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

        branches = topology.branches._replace(legs=topology.branches.legs * energised[topology.ends])
        model = Model(
            branches, topology.closed & energised[branches.source], _shunts(grid) * energised, draft.loading
        )
        if draft.ignored:
            rows = np.unique(case.meters[np.concatenate(draft.ignored)])
            table.variance[rows] = np.inf
            log_odds += self._usual_log_density(frozenset(one for one in support if one.is_ambient), rows)
        reference, dependence = self._reference()
        problem = EstimationProblem(
            topology,
            model,
            table,
            reference,
            draft.impedance_error,
            dependence,
            referred(topology, case.channels, case.summary, table.value),
        )
        return problem, energised, draft.log_likelihood + log_odds

    def _usual_log_density(self, ambient: Support, rows: Ints) -> float:
        """The peak of these rows' density, given the other readings, if nothing had happened."""
        if ambient not in self._quiet:
            problem = self.problem(ambient)[0]
            self._quiet[ambient] = problem, problem.linearise(self.case.start), {}
        problem, linear, known = self._quiet[ambient]
        if (key := rows.tobytes()) not in known:
            known[key] = (problem.without(rows, linear).log_volume - linear.log_volume) / 2
        return known[key]

    def _process(self, draft: Draft) -> tuple[Topology, Bools, Bools, float]:
        """The topology, its live buses and those of them with no infeed, and the log odds of all that."""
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
        # Against the model, generators that are cut off with no load or sensor look just like idle ones.
        shown = reads_live | reads_dead | (grid.load != 0)
        shown[topology.ends[case.reported == 0]] = True
        unshown = (
            (topology.islands.label > 0)
            & (case.topology.islands.label == 0)
            & ~topology.anywhere_in_island(shown)
        )
        log_odds += LOG_ODDS.impossible * (not case.baseline and unshown.any())
        return (
            topology,
            energised,
            islanded,
            log_odds
            + new_islands
            * (LOG_ODDS.impossible if case.log_odds == LOG_ODDS.without_step else LOG_ODDS.live_island),
        )

    def _known(self, topology: Topology) -> Topology:
        """The same topology, with what has been worked out about it."""
        return self._topologies.setdefault(topology.key, topology)

    def _reference(self) -> tuple[Floats, Floats]:
        case = self.case
        if Scorer not in case.cache:
            dependence = DRIFT.voltage_dependence * power_size(case.load) * bool(case.baseline)
            case.cache[Scorer] = case.start * bool(case.baseline), dependence
        return case.cache[Scorer]

    def _start(self, near: Fit, topology: Topology) -> Floats:
        """A fit that began from a change which it lacks would go on leaning toward that change."""
        undone = (near.topology.closed != self.case.topology.closed) & (
            near.topology.closed != topology.closed
        )
        return self.case.start if undone.any() or self._is_bent(near) else near.solution.x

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


def _shunts(grid: Grid) -> np.ndarray:
    return padded(grid.electrical.bus_shunt.astype(complex))
