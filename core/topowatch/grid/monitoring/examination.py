"""One steady state, set against the model (a survey) or against the state before it (a step)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.topology import OPEN, NewCircuit, Topology
from topowatch.grid.hypotheses.branches import Altered
from topowatch.grid.hypotheses.buses import Unexplained
from topowatch.grid.hypotheses.climbing import Work, finished
from topowatch.grid.hypotheses.comparison import FLOWING, Baseline, Comparison
from topowatch.grid.hypotheses.devices import FalseDevice
from topowatch.grid.hypotheses.hypothesis import View
from topowatch.grid.hypotheses.operation import UnitsOff
from topowatch.grid.hypotheses.search import Progress, Search
from topowatch.grid.hypotheses.sensors import BadChannel
from topowatch.grid.hypotheses.tables import with_baseline, with_model
from topowatch.grid.measurements.channels import INJECTION, Channels
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.monitoring.base_case import fluctuation, power_flow
from topowatch.grid.monitoring.belief import Belief, Outcome
from topowatch.grid.monitoring.claims import NO_CAUTION, Caution, Claims
from topowatch.grid.monitoring.faults import find_faults, left_out, recovered
from topowatch.grid.monitoring.interrogation import expected_improvement
from topowatch.grid.monitoring.observability import observed
from topowatch.grid.monitoring.restoration import Restoration
from topowatch.grid.priors import LOG_ODDS
from topowatch.phasors import wrap

_POOR_FIT = 4.0  # chi-squared for each number read
_MOST_FAULTY = 0.3  # of the voltages
_MOVED, _DRIFT = 30.0, 0.01  # squared standard deviations, after allowing this share of every power


@dataclass(frozen=True, eq=False)
class Assessment:
    """The grid as an examination left it."""

    fits: bool  # whether anything explains the readings well enough to be believed
    topology: Topology
    x: Floats
    energised: Bools
    observed: Bools  # per branch
    across_sd: Floats  # per branch: of the angle across it
    load: Floats  # per bus: today's, or what it had when it was last live
    dead_sensors: list[int]  # channels
    carrying: Bools  # per branch: power is metered at both ends
    improvement: Floats
    progress: Progress
    baseline: Baseline | None  # the fit to the model: its own, or that of the state before
    everything: Summary  # with the channels that were left out


def survey(
    belief: Belief,
    channels: Channels,
    everything: Summary,
    since: float,
    log_odds: float,
    last: Assessment | None,
    new: Sequence[NewCircuit] = (),
    known: Progress | None = None,
    caution: Caution = NO_CAUTION,
) -> Work[tuple[Outcome, Assessment]]:
    case = _against_model(belief, channels, everything, log_odds, last, new)
    search = yield from Search(case, known or _carried(last)).run()
    outcome, assessment = _judge(search, belief, everything, since, None, caution)
    if assessment.fits:
        outcome = replace(
            outcome, recovered=recovered(belief.faults, search.view, everything), rechecked=True
        )
    return outcome, assessment


def fit_model(
    belief: Belief,
    channels: Channels,
    everything: Summary,
    last: Assessment | None,
    new: Sequence[NewCircuit] = (),
) -> Search:
    """Today's operating point, with the topology as it is believed to be."""
    case = _against_model(belief, channels, everything, LOG_ODDS.without_step, last, new)
    return finished(Search(case, _carried(last), topology=False).run())


def fitted(
    belief: Belief,
    channels: Channels,
    everything: Summary,
    last: Assessment | None,
    new: Sequence[NewCircuit],
) -> Assessment:
    return _assess(fit_model(belief, channels, everything, last, new), everything, None)


def examine_step(
    belief: Belief,
    channels: Channels,
    baseline: Baseline,
    everything: Summary,
    since: float,
    known: Progress | None,
    caution: Caution,
) -> Work[tuple[Outcome, Assessment]]:
    summary = everything.without(left_out(belief.faults, channels, everything))
    earlier = belief.earlier(channels, baseline.topology)
    case = with_baseline(channels, baseline, summary, belief.log_odds_at_step, earlier)
    search = Search(case, known or Progress())
    if caution.hurried and (((yield from search.glance()) and _fits(search.view)) or caution.ahead):
        return _judge(search, belief, everything, since, baseline, caution._replace(least_log_odds=math.inf))
    yield from search.run()
    return _judge(search, belief, everything, since, baseline, caution)


def baseline_of(view: View) -> Baseline:
    case = view.case
    faulty: list[Ints] = [np.flatnonzero(view.ignored)]
    faulty += [case.summary.depending_on(one.subject, case.channels) for one in view.of_family(BadChannel)]
    summary = case.summary.without(np.concatenate(faulty))
    found, fit, regulating = view.sensitivities, view.fit, case.grid.regulated.copy()
    for units in view.of_family(UnitsOff):
        regulating[list(units.variant)] = False
    return Baseline(
        fit.topology,
        summary,
        fit.solution.x,
        found.fitted,
        found.fitted_variance,
        fit.energised,
        regulating,
        observed(view),
        fluctuation(case.grid),
    )


def has_moved(one: Summary, other: Summary, channels: Channels) -> bool:
    """Whether a fit to one would not do for the other."""
    one, other = (summary.widened(max(len(one.mean), len(other.mean))) for summary in (one, other))
    same = (np.isnan(one.mean) == np.isnan(other.mean)).all() and (one.dead == other.dead).all()
    if not same or not np.array_equal(one.closed, other.closed, equal_nan=True):
        return True
    change = one.mean - other.mean
    size = np.minimum(*(np.hypot(*np.nan_to_num(summary.mean).T) for summary in (one, other)))[:, None]
    if len(angles := change[::2, 0][~np.isnan(change[::2, 0])]):
        change[::2, 0] = wrap(change[::2, 0] - np.angle(np.exp(1j * angles).sum()))
    size[::2] = 0.05
    # A light flow between heavy loads moves with them. One that stops or starts has moved, however light.
    carried = fluctuation(channels.grid)[channels.quantities(channels.end)[: len(size)]]
    carried[::2] = 0.0
    drift = _DRIFT**2 * (size**2 + carried * (size > FLOWING * channels.grid.scale))
    return bool((change**2 > _MOVED * (one.variance + other.variance + drift)).any())


def _against_model(
    belief: Belief,
    channels: Channels,
    everything: Summary,
    log_odds: float,
    last: Assessment | None,
    new: Sequence[NewCircuit],
) -> Comparison:
    topology = belief.topology.changed((circuit, OPEN) for circuit in new)
    summary = everything.without(left_out(belief.faults, channels, everything))
    start = last.x if last and last.fits else power_flow(belief.grid)
    earlier = belief.earlier(channels, topology)
    return with_model(topology, channels, summary, start, fluctuation(belief.grid), log_odds, earlier)


def _carried(last: Assessment | None) -> Progress:
    """Today's differences from the model outlast a change of topology."""
    best = last.progress.best if last and last.fits else frozenset()
    kept = frozenset(one for one in best if not one.is_event() and not isinstance(one, Unexplained))
    return Progress(kept, standing=kept)


def _assess(search: Search, everything: Summary, baseline: Baseline | None) -> Assessment:
    case, view = search.case, search.view
    grid, fit, fits = case.grid, view.fit, _fits(search.view)
    honest = ~view.ignored
    for liar in view.of_family(FalseDevice):
        honest[case.device == liar.subject] = False
    own = baseline or baseline_of(view)
    seen = own.observed & observed(view) if baseline else own.observed.copy()
    load = case.load.real * (1 if baseline else 1 + view.fitted[grid.at.levels[0], 0])
    return Assessment(
        fits,
        fit.topology,
        fit.solution.x,
        fit.energised,
        seen & fits,
        np.sqrt(view.sensitivities.fitted_variance[grid.at.drop, 0]),
        np.where(own.energised, load, grid.load.real),
        np.flatnonzero(case.summary.dead & honest & fit.energised[case.bus]).tolist(),
        np.asarray(case.ends_where(case.reads_flow & honest).all(axis=1)),
        np.zeros(grid.modelled_buses),
        search.progress,
        own,
        everything,
    )


def _judge(
    search: Search,
    belief: Belief,
    everything: Summary,
    since: float,
    baseline: Baseline | None,
    caution: Caution,
) -> tuple[Outcome, Assessment]:
    case, view, fit, posterior = search.case, search.view, search.view.fit, search.posterior()
    assessment = _assess(search, everything, baseline)
    stepped = case.log_odds != LOG_ODDS.without_step
    if not assessment.fits:
        return Outcome(since, stepped), assessment
    assessment = replace(assessment, improvement=expected_improvement(search, posterior))
    for rival in search.scorer.fits.values():
        if rival.score > fit.score + LOG_ODDS.observed:
            assessment.observed[rival.topology.closed != fit.topology.closed] = False

    claims, early = Claims(search, posterior, belief, since, caution), caution.least_log_odds is not None
    restoration = Restoration(claims)
    rows = np.flatnonzero(~np.isnan(everything.closed) & (case.end > INJECTION))
    return Outcome(
        since,
        stepped,
        claims.groups,
        find_faults(view, posterior, since, not baseline and belief.checked_at == -math.inf),
        (),
        frozenset(() if early else (one.subject for one in view.of_family(Unexplained))),
        dict(zip(rows.tolist(), (everything.closed[rows] == 1).tolist(), strict=True)),
        claims.contradictions(np.unique(case.end[rows[everything.closed[rows] == 0]] // 2)),
        frozenset(np.flatnonzero(~fit.energised[: case.grid.modelled_buses]).tolist()),
        restoration.surely_dead,
        restoration.doubted,
        restoration.disturbed,
    ), assessment


def _fits(view: View) -> bool:
    case, solution = view.case, view.fit.solution
    faulty = np.count_nonzero(case.reads_live & view.ignored)
    misread = np.count_nonzero(case.summary.dead & view.fit.energised[case.bus])
    few_faults = faulty + misread <= _MOST_FAULTY * np.count_nonzero(case.reads_live) + 1
    # Batches of wiring mistakes are common, but then the other channels make sense.
    patched = np.count_nonzero(view.ignored) > _MOST_FAULTY / 2 * np.count_nonzero(case.cells) + 10
    few_faults &= not (patched and view.of_family(Unexplained, Altered))
    alive = case.reads_live.any() or not case.summary.dead.any()
    return bool(
        solution.converged and solution.misfit < _POOR_FIT * (case.cells.sum() + 10) and few_faults and alive
    )
