"""One steady state, set against the model (a survey) or against the state before it (a step)."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from topowatch.arrays import Bools, Floats, Ints
from topowatch.grid.estimation.topology import OPEN, Coupler, Element, NewCircuit, State, Topology
from topowatch.grid.hypotheses.branches import Altered, Closed, OpenAllAlong, Opened
from topowatch.grid.hypotheses.buses import AREA, Unexplained
from topowatch.grid.hypotheses.comparison import Baseline, Comparison
from topowatch.grid.hypotheses.devices import FalseDevice
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Support, View
from topowatch.grid.hypotheses.operation import UnitsOff
from topowatch.grid.hypotheses.search import Progress, Search
from topowatch.grid.hypotheses.sensors import BadChannel
from topowatch.grid.hypotheses.tables import with_baseline, with_model
from topowatch.grid.measurements.channels import INJECTION, Channels
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.monitoring import restoration
from topowatch.grid.monitoring.base_case import fluctuation, power_flow
from topowatch.grid.monitoring.belief import Belief, Contradiction, Outcome
from topowatch.grid.monitoring.evidence import Witness
from topowatch.grid.monitoring.faults import find_faults, left_out, recovered
from topowatch.grid.monitoring.groups import Changes, Group, claim, differs, grouped
from topowatch.grid.monitoring.interrogation import expected_improvement
from topowatch.grid.monitoring.observability import observed
from topowatch.grid.priors import LOG_ODDS
from topowatch.phasors import wrap

_POOR_FIT = 4.0  # chi-squared for each number read
_MOST_FAULTY = 0.3  # of the voltages
_ANALOG = 4.6  # the log likelihood ratio at which the analogs speak for themselves: 100 to 1
_UNTESTED = 0.75  # the most for a claim that no rival has been set against
_LIKELY = 0.9
_SURE = 0.99
_MOST_WITNESSED = 40
_MOVED, _DRIFT = 30.0, 0.01  # squared standard deviations, after allowing this share of a power


class Early(NamedTuple):
    """What may be said before most of the readings have come."""

    least_log_odds: float  # for a claim that no reading shows
    announced: Collection[Element]  # they are not held back again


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
    early: Early | None = None,
) -> tuple[Outcome, Assessment]:
    case = _against_model(belief, channels, everything, log_odds, last, new)
    search = Search(case, known or _carried(last))
    outcome, assessment = _judge(search, belief, everything, since, None)
    if early:
        outcome = _plain(outcome, assessment, case, belief, early)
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
    return Search(case, _carried(last), topology=False)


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
    early: Early | None,
) -> tuple[Outcome, Assessment]:
    summary = everything.without(left_out(belief.faults, channels, everything))
    earlier = belief.earlier(channels, baseline.topology)
    case = with_baseline(channels, baseline, summary, belief.log_odds_at_step, earlier)
    outcome, assessment = _judge(Search(case, known or Progress()), belief, everything, since, baseline)
    return _plain(outcome, assessment, case, belief, early) if early else outcome, assessment


def _plain(
    outcome: Outcome, assessment: Assessment, case: Comparison, belief: Belief, early: Early
) -> Outcome:
    """More readings will soon say much more, so only what is plain is said now."""
    strained = any(isinstance(one, BadChannel | Unexplained | Altered) for one in assessment.progress.best)
    plain = [
        group
        for group in outcome.groups
        if (_is_read(case, assessment.energised, group) and group.probability > _LIKELY)
        or (not strained and group.evidence.get("log_odds", 0) > early.least_log_odds)
        or any(option.element in early.announced and differs(case.grid, option) for option in group.options)
    ]
    doubted = outcome.doubted & belief.doubted.union(group.lead.element for group in plain)
    return replace(outcome, groups=plain, unexplained=frozenset(), doubted=doubted)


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


def has_moved(one: Summary, other: Summary) -> bool:
    """Whether a fit to one would not do for the other."""
    one, other = (summary.widened(max(len(one.mean), len(other.mean))) for summary in (one, other))
    same = (np.isnan(one.mean) == np.isnan(other.mean)).all() and (one.dead == other.dead).all()
    if not same or not np.array_equal(one.closed, other.closed, equal_nan=True):
        return True
    change, size = one.mean - other.mean, np.hypot(*np.nan_to_num(one.mean).T)[:, None]
    if len(angles := change[::2, 0][~np.isnan(change[::2, 0])]):
        change[::2, 0] = wrap(change[::2, 0] - np.angle(np.exp(1j * angles).sum()))
    size[::2] = 0.05
    return bool((change**2 > _MOVED * (one.variance + other.variance + (_DRIFT * size) ** 2)).any())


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
    search: Search, belief: Belief, everything: Summary, since: float, baseline: Baseline | None
) -> tuple[Outcome, Assessment]:
    grid = search.case.grid
    case, view, fit, posterior = search.case, search.view, search.view.fit, search.posterior()
    assessment = _assess(search, everything, baseline)
    stepped = case.log_odds != LOG_ODDS.without_step
    if not assessment.fits:
        return Outcome(since, stepped), assessment
    assessment = replace(assessment, improvement=expected_improvement(search, posterior))

    faults = find_faults(view, posterior, since)
    unexplained = {one.subject for one in view.of_family(Unexplained)}
    near = fit.topology.around({*unexplained, *belief.unexplained}, AREA)
    altered: dict[Hypothesis, dict[Element, State]] = {}
    changes = {support: _changes(search, support, altered) for support in list(search.scorer.fits)}
    for rival in search.scorer.fits.values():
        if rival.score > fit.score + LOG_ODDS.observed:
            assessment.observed[rival.topology.closed != fit.topology.closed] = False
    groups = [
        group
        for group in grouped(
            [(probability, changes[support]) for support, probability in posterior.items()], since
        )
        if not near & _buses(case, group.lead.element)
        or _is_read(case, fit.energised, group)
        or not differs(grid, group.lead)
    ]
    groups = [
        _witnessed(search, changes, group) if place < _MOST_WITNESSED else group
        for place, group in enumerate(groups)
    ]
    read = [group for group in groups if _is_read(case, fit.energised, group)]
    inferred = [group.tempered() for group in groups if group not in read]
    # A new impedance, or a circuit that was open all along, is what any small error in the model looks like.
    faint = {
        one.subject for support in posterior for one in support if isinstance(one, Altered | OpenAllAlong)
    }
    faint -= {one.subject for one in view.of_family(Opened, Closed)}
    inferred = [
        group for group in inferred if group.lead.element not in faint or group.lead.probability > _SURE
    ]
    untested = {bus for one in search.unchallenged for bus in one.buses(case)}
    inferred = [
        group.scaled(min(_UNTESTED / group.probability, 1.0))
        if untested & _buses(case, group.lead.element)
        else group
        for group in inferred
    ]
    doubted = restoration.doubted(search, belief, inferred, since)
    rows = np.flatnonzero(~np.isnan(everything.closed) & (case.end > INJECTION))
    status = dict(zip(rows.tolist(), (everything.closed[rows] == 1).tolist(), strict=True))
    contradicted = _contradicted(
        search, view, np.unique(case.end[rows[everything.closed[rows] == 0]] // 2), since
    )
    return Outcome(
        since,
        stepped,
        sorted(read + inferred, key=lambda group: -group.probability),
        faults,
        (),
        frozenset(unexplained),
        status,
        contradicted,
        frozenset(np.flatnonzero(~fit.energised[: grid.modelled_buses]).tolist()),
        restoration.surely_dead(search, posterior, belief, doubted),
        doubted,
        restoration.disturbed(search),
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


def _changes(search: Search, support: Support, altered: dict[Hypothesis, dict[Element, State]]) -> Changes:
    before, after = search.case.topology, search.scorer.fits[support].topology
    elements = dict.fromkeys([*after.states, *before.states])
    changes = {
        element: after.state_of(element)
        for element in elements
        if after.state_of(element) != before.state_of(element)
    }
    if search.scorer.score(support) > search.scorer.score(search.best) - 10:
        for one in support:
            if type(one).new_states is not Hypothesis.new_states:
                changes |= (
                    altered[one]
                    if one in altered
                    else altered.setdefault(one, one.new_states(search.scorer.view(support)))
                )
    return changes


def _buses(case: Comparison, element: Element) -> set[int]:
    if isinstance(element, int):
        return set(case.topology.ends[element].tolist())
    return {element.bus} if isinstance(element, Coupler) else {element.source, element.target}


def _is_read(case: Comparison, energised: Bools, group: Group) -> bool:
    """Whether a reading of its own shows a change."""
    element, state, _ = group.lead
    if not isinstance(element, int) or state.share not in (0, 1):
        return False
    own = case.ends_where(case.reads_flow if state.share else case.reads_nothing)[element].any()
    dead = case.buses_where(case.summary.dead) & ~energised
    return bool(own or dead[case.topology.ends[element]].any() or case.reported[element] == bool(state.share))


def _witnessed(search: Search, changes: Mapping[Support, Changes], group: Group) -> Group:
    scorer, claims = search.scorer, {claim(*option[:2]) for option in group.options}
    ranked = sorted(changes, key=lambda support: -scorer.score(support))
    made = {support: {claim(*change) for change in changes[support].items()} for support in ranked}
    support = next(support for support in ranked if claim(*group.lead[:2]) in made[support])
    causes, buses = [one for one in support if one.changes_topology], _buses(search.case, group.lead.element)
    own = [one for one in causes if buses <= set(one.buses(search.case))]
    without = support.difference(own or [one for one in causes if len(one.buses(search.case)) == 1] or causes)
    scorer.score(without, support)
    rival = max([without, *[other for other in ranked if not claims & made[other]][:1]], key=scorer.score)
    likelihood = [scorer.score(one) - scorer.log_prior(one) for one in (support, without)]
    evidence = _witness(search, support).evidence(without, rival)
    # The search has fitted more variations of the best explanation than of its rival, which flatters it.
    fair = float(expit(evidence["log_odds"] + np.log(group.probability / group.lead.probability)))
    return group.scaled(min(fair / group.probability, 1.0))._replace(
        evidence=evidence, seen=likelihood[0] - likelihood[1] > _ANALOG
    )


def _contradicted(
    search: Search, view: View, reported_open: np.ndarray, since: float
) -> dict[int, Contradiction]:
    found: dict[int, Contradiction] = {}
    for branch in reported_open[view.problem.model.closed[reported_open]].tolist():
        if view.switching_gain[branch] < -_ANALOG or view.voltage_seen_beyond[branch]:
            opened = search.best | {Opened(branch)}
            evidence: dict[str, Any] = {}
            if len(found) < _MOST_WITNESSED:
                evidence = _witness(search, search.best).evidence(opened, opened)
            against = max(
                -float(view.switching_gain[branch]), _ANALOG + 10 * bool(view.voltage_seen_beyond[branch])
            )
            found[branch] = Contradiction(float(expit(against - LOG_ODDS.status_for)), since, evidence)
    return found


def _witness(search: Search, support: Support) -> Witness:
    if (Witness, support) not in search.case.cache:
        search.case.cache[Witness, support] = Witness(search.scorer, support)
    return search.case.cache[Witness, support]
