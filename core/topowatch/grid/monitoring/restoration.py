"""What may be said during a blackout and its restoration. Crews act on "open" and "dead".

With few sensors the blackout's extent is a guess, and circuits close unseen. The estimator goes on with its
best guess, but says only what the readings still bear out.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from topowatch.grid.estimation.topology import normally_energised
from topowatch.grid.hypotheses.branches import Closed
from topowatch.grid.hypotheses.buses import AREA, Blackout, Unexplained
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Support
from topowatch.grid.hypotheses.search import Search
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.groups import BELIEVED, Group, differs
from topowatch.grid.priors import LOG_ODDS

_SURE, _PLAUSIBLE = 0.99, 0.1
_UNLIKELY, _RULED_OUT = -4.6, -50.0  # in log evidence; the second is for a fit that is itself in doubt
_MOST_FITTED = 40  # the rest are doubted untested


def disturbed(search: Search) -> frozenset[int]:
    """The buses at which this examination has found a blackout, or what may be one."""
    case, best, energised = search.case, search.best, np.ones(search.case.grid.buses, bool)
    for support, probability in search.posterior().items():
        if support == best or (case.baseline and probability > _PLAUSIBLE):
            energised &= search.scorer.fits[support].energised
    died = (
        ~energised
        & (~case.earlier.dead | case.buses_where(case.summary.dead))
        & normally_energised(case.grid)
    )
    topology = search.view.fit.topology  # an island that no sensor shows to be live may as well be dead
    parted = (topology.islands.label > 0) & (case.topology.islands.label == 0)
    died |= parted & ~topology.anywhere_in_island(case.buses_where(case.reads_live) | case.grid.slack)
    suspects: set[Hypothesis] = {one for one in best if isinstance(one, Unexplained)}
    if case.baseline and any(one.changes_topology for one in best) and any(one.is_gross for one in best):
        suspects |= {one for one in best if one.is_gross or one.changes_topology}
    return frozenset(np.flatnonzero(died).tolist()).union(*(one.buses(case) for one in suspects))


def doubted(search: Search, belief: Belief, inferred: Sequence[Group], since: float) -> frozenset[int]:
    """The branches that may well be as the model has them. No reading shows the `inferred` changes.

    A step puts a branch in doubt unless the readings rule out its closing, and a survey may end the doubt.
    """
    case = search.case
    still_dead = np.flatnonzero(case.earlier.dead & normally_energised(case.grid)).tolist()
    if not (
        near := case.topology.around([*disturbed(search), *belief.disturbed_at(since), *still_dead], AREA)
    ):
        return belief.doubted
    standing = {
        branch: group
        for group in belief.groups
        if isinstance(branch := group.lead.element, int)
        and not group.lead.state.share
        and case.reported[branch] != 0
        and (branch in belief.doubted or near.intersection(case.topology.ends[branch].tolist()))
    }
    at_step = case.log_odds != LOG_ODDS.without_step
    tested = [branch for branch in standing if at_step != (branch in belief.doubted)]
    metered, flowing = case.branches_where(case.reads_nothing), case.branches_where(case.reads_flow)
    reads_dead = (case.buses_where(case.summary.dead) & ~search.view.fit.energised)[case.topology.ends]
    possible = [
        branch
        for branch in tested
        if standing[branch].probability >= BELIEVED
        and not (flowing[branch] and standing[branch].lead.state.open_at < 0)
    ]
    ruled_out = {branch for branch in possible if metered[branch] or reads_dead[branch].any()}
    # A step that is put down to something elsewhere leans less on what is guessed here.
    causes = {bus for one in search.best if one.mimics_topology for bus in one.buses(case)}
    bar = _UNLIKELY if case.baseline and causes and not causes & near else _RULED_OUT
    beside = case.topology.around(causes) if case.baseline else set()  # its closing may be what was seen
    unread = [
        branch
        for branch in possible
        if branch not in ruled_out and beside.isdisjoint(case.topology.ends[branch].tolist())
    ]
    ruled_out.update(branch for branch in unread[:_MOST_FITTED] if _closing_gain(search, branch) < bar)
    guessed = {
        one.element
        for group in inferred
        if isinstance((one := group.lead).element, int)
        and group.probability < _SURE
        and not one.state.share
        and differs(case.grid, one)
    }
    reported = set(np.flatnonzero(case.reported == 0).tolist())
    return frozenset(belief.doubted.union(tested) - ruled_out - reported | guessed)


def surely_dead(
    search: Search, posterior: Mapping[Support, float], belief: Belief, doubted: frozenset[int]
) -> frozenset[int]:
    """An area that was dead before is no longer surely so once a circuit into it is in doubt."""
    case, fits, topology = search.case, search.scorer.fits, search.view.fit.topology
    live = sum(probability * fits[support].energised for support, probability in posterior.items())
    sure = set(np.flatnonzero(np.asarray(live)[: case.grid.modelled_buses] < (1 - _SURE) ** 2).tolist())
    entered = np.zeros(case.grid.buses, bool)
    entered[topology.ends[sorted(doubted)].ravel()] = case.log_odds != LOG_ODDS.without_step
    kept = belief.surely_dead - set(np.flatnonzero(topology.anywhere_in_island(entered)).tolist())
    return frozenset(sure - belief.dead | kept - set(np.flatnonzero(search.view.fit.energised).tolist()))


def _closing_gain(search: Search, branch: int) -> float:
    """In log evidence. If it leads to a dead area, it may bring back only the first bus there."""
    scorer, best, fit = search.scorer, search.best, search.view.fit
    ends, label = fit.topology.ends[branch], fit.topology.islands.label[: search.case.grid.modelled_buses]
    live = fit.energised[ends]
    if fit.topology.closed[branch] or not live.any():
        return 0.0
    if live.all():
        return float(search.view.switching_gain[branch])
    first = int(ends[~live][0])
    rest = np.flatnonzero(label == fit.topology.islands.label[first]).tolist()
    closed = best.union([Closed(branch), *map(Blackout, rest)]) - {Blackout(first)}
    return scorer.score(closed, best) - scorer.log_prior(closed) - fit.score + scorer.log_prior(best)
