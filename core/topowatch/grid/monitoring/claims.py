"""From the explanations that a search has fitted to the changes that may be claimed, and how surely."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from topowatch.grid.estimation.topology import Coupler, Element, State
from topowatch.grid.hypotheses.branches import Altered, Closed, OpenAllAlong, Opened
from topowatch.grid.hypotheses.buses import AREA, Unexplained
from topowatch.grid.hypotheses.climbing import MARGIN
from topowatch.grid.hypotheses.hypothesis import Hypothesis, Support
from topowatch.grid.hypotheses.search import BEATEN, Search
from topowatch.grid.hypotheses.sensors import BadChannel
from topowatch.grid.monitoring.belief import Belief, Contradiction
from topowatch.grid.monitoring.evidence import CERTAIN, Witness
from topowatch.grid.monitoring.groups import LIKELY, SURE, Changes, Group, claim, differs, grouped
from topowatch.grid.priors import LOG_ODDS

_UNTESTED = 0.75  # the most for a claim that no rival has been set against
_MOST_WITNESSED = 40


class Caution(NamedTuple):
    """Why less may be said than the fit would have it."""

    least_log_odds: float | None = None  # most readings have yet to come, so only what is plain is said
    announced: Collection[Element] = ()  # they are not held back again
    hurried: bool = False  # it is the first look, and a change that is metered need not wait for the rest
    ahead: bool = False  # the step may yet prove to be a fault, so only that is worth looking for
    swinging: bool = False  # the swing after another change can pass for a lesser one


NO_CAUTION = Caution()


@dataclass(frozen=True, eq=False)
class Claims:
    search: Search
    posterior: Mapping[Support, float]
    belief: Belief
    since: float
    caution: Caution
    _witnesses: dict[tuple[Search, Support], Witness] = field(default_factory=dict, init=False)

    @cached_property
    def groups(self) -> list[Group]:
        """The likeliest first."""
        explanations = [(chance, self._changes[support]) for support, chance in self.posterior.items()]
        found = [
            self._discounted(self._witnessed(group) if place < _MOST_WITNESSED else group)
            for place, group in enumerate(grouped(explanations, self.since))
        ]
        return sorted(filter(self._may_be_made, found), key=lambda group: -group.probability)

    def is_read(self, group: Group) -> bool:
        """Whether a reading of its own shows a change."""
        case, (element, state, _) = self.search.case, group.lead
        if not isinstance(element, int) or state.share not in (0, 1):
            return False
        # A device that has to be faulty for the change to fit is no witness to it.
        sound = ~case.buses_where(self.search.view.ignored & case.reads_live)[case.topology.ends[element]]
        own = ((case.loaded_ends if state.share else case.idle_ends)[element] & sound).any()
        dead = (case.buses_where(case.summary.dead) & ~self.search.view.fit.energised)[
            case.topology.ends[element]
        ]
        return bool(own or dead.any() or case.reported[element] == bool(state.share))

    def contradictions(self, reported_open: np.ndarray) -> dict[int, Contradiction]:
        """Of these branches, those that the analogs show to be closed."""
        view, found = self.search.view, dict[int, Contradiction]()
        for branch in reported_open[view.problem.model.closed[reported_open]].tolist():
            against = -float(view.switching_gain[branch])
            if view.voltage_seen_beyond[branch]:
                against = max(against, LOG_ODDS.analog + 2 * MARGIN)
            if against > LOG_ODDS.analog:
                opened = view.support | {Opened(branch)}
                witnessed = len(found) < _MOST_WITNESSED
                evidence = (
                    self._witness(self.search, view.support).evidence(opened, opened) if witnessed else {}
                )
                probability = float(expit(against - LOG_ODDS.status_for))
                found[branch] = Contradiction(probability, self.since, evidence)
        return found

    def _discounted(self, group: Group) -> Group:
        if self.is_read(group):
            return group
        group, case = group.tempered(), self.search.case
        untested = any(self._buses(group).intersection(one.buses(case)) for one in self.search.unchallenged)
        return group.scaled(min(_UNTESTED / group.probability, 1.0)) if untested else group

    def _may_be_made(self, group: Group) -> bool:
        caution, case, read = self.caution, self.search.case, self.is_read(group)
        grid = case.grid
        if differs(grid, group.lead) and (
            (not read and self._unexplained & self._buses(group))
            or (caution.swinging and group.probability < LIKELY)
        ):
            return False
        unsteady = caution.swinging and group.probability <= SURE
        if (
            not isinstance(group.lead.element, int)
            and differs(grid, group.lead)
            and (unsteady or self._is_in_dark(group))
        ):
            return False
        restless = caution.swinging or self.belief.disturbed
        if not read and group.lead.element in self.faint and (group.lead.probability <= SURE or restless):
            return False
        if caution.least_log_odds is None or (read and group.probability > LIKELY):
            return True
        if any(option.element in caution.announced and differs(grid, option) for option in group.options):
            return True
        # A split has so many partitions that one will fit a part of the readings.
        if isinstance(group.lead.element, Coupler) and differs(grid, group.lead):
            return False
        near, view = case.topology.around(self._buses(group), 2 * AREA), self.search.view
        strained = any(
            near.intersection(one.buses(case)) for one in view.of_family(BadChannel, Unexplained, Altered)
        )
        return not strained and group.evidence.get("log_odds", 0) > caution.least_log_odds

    def _is_in_dark(self, group: Group) -> bool:
        """Beside a blackout's unread buses, a closing can pass for a split or a new circuit."""
        case = self.search.case
        read = case.buses_where(case.reads_live | case.summary.dead)
        near = case.topology.around(self._buses(group), AREA)
        return any(not read[bus] for bus in near.intersection(self.belief.disturbed_at(self.since)))

    @cached_property
    def _unexplained(self) -> set[int]:
        view = self.search.view
        buses = {one.subject for one in view.of_family(Unexplained)}.union(self.belief.unexplained)
        return view.fit.topology.around(buses, AREA)

    @cached_property
    def faint(self) -> set[int]:
        """A new impedance, or a circuit open all along, is what any small error in the model looks like."""
        found = {one for support in self.posterior for one in support}
        faint = {one.subject for one in found if isinstance(one, Altered | OpenAllAlong)}
        return faint - {one.subject for one in self.search.view.of_family(Opened, Closed)}

    @cached_property
    def _changes(self) -> dict[Support, Changes]:
        """Of every support that was fitted, the likeliest first."""
        scorer, before = self.search.scorer, self.search.case.topology
        found, read_from_fit = dict[Support, Changes](), dict[Hypothesis, dict[Element, State]]()
        for support, fit in sorted(scorer.fits.items(), key=lambda item: -item[1].score):
            after = fit.topology
            states = {element: after.state_of(element) for element in (*after.states, *before.states)}
            changes = {one: state for one, state in states.items() if state != before.state_of(one)}
            if fit.score > scorer.score(self.search.best) - 2 * MARGIN:
                for one in (one for one in support if type(one).new_states is not Hypothesis.new_states):
                    if one not in read_from_fit:
                        read_from_fit[one] = one.new_states(scorer.view(support))
                    changes |= read_from_fit[one]
            found[support] = changes
        return found

    @cached_property
    def _made(self) -> dict[Support, set[object]]:
        return {one: {claim(*change) for change in changes.items()} for one, changes in self._changes.items()}

    def _buses(self, group: Group) -> set[int]:
        if isinstance(element := group.lead.element, int):
            return set(self.search.case.topology.ends[element].tolist())
        return {element.bus} if isinstance(element, Coupler) else {element.source, element.target}

    def _witnessed(self, group: Group) -> Group:
        case, scorer, buses = self.search.case, self.search.scorer, self._buses(group)
        claims = {claim(*option[:2]) for option in group.options}
        support = next(one for one, made in self._made.items() if claim(*group.lead[:2]) in made)
        causes = [one for one in support if one.changes_topology]
        own = [one for one in causes if buses <= set(one.buses(case))]
        without = support.difference(own or [one for one in causes if len(one.buses(case)) == 1] or causes)
        other = next((one for one, made in self._made.items() if not claims & made), without)
        lead = min(scorer.score(support) - scorer.score(other, support), CERTAIN)
        for area, local in reversed(self.search.areas):  # the readings that tell are those of its own area
            if own and area.own(frozenset(own)) == frozenset(own):
                part, here = (
                    area.inward(frozenset(own)),
                    [area.inward(one) for one in (support, without, other)],
                )
                if lead < BEATEN or not part <= local.best or (rival := local.best_without(part)) is None:
                    return self._with_evidence(group, local, here[0], here[1], here[2], lead)
                beaten = local.scorer.score(local.best) - local.scorer.score(rival) > BEATEN
                return self._with_evidence(
                    group, local, local.best, local.best - part, rival, None if beaten else lead
                )
        return self._with_evidence(group, self.search, support, without, other)

    def _with_evidence(
        self,
        group: Group,
        search: Search,
        support: Support,
        without: Support,
        other: Support,
        lead: float | None = None,
    ) -> Group:
        """`without` differs from `support` only in the group's claim, and `other` is the best that lacks it.

        `lead` is the log odds against that one, if the whole grid has told them better than this search.
        """
        scorer = search.scorer
        for one in (support, without, other):
            scorer.score(one, support if support in scorer.fits else search.best)
        evidence = self._witness(search, support).evidence(without, max(without, other, key=scorer.score))
        evidence["log_odds"] = evidence["log_odds"] if lead is None else lead
        likelihood = [scorer.score(one) - scorer.log_prior(one) for one in (support, without)]
        # The search has fitted more variations of the best explanation than of its rival, which flatters it.
        fair = float(expit(evidence["log_odds"] + math.log(group.probability / group.lead.probability)))
        return group.scaled(min(fair / group.probability, 1.0))._replace(
            evidence=evidence,
            seen=bool(likelihood[0] - likelihood[1] > LOG_ODDS.analog or (lead or 0.0) > BEATEN),
        )

    def _witness(self, search: Search, support: Support) -> Witness:
        if (search, support) not in self._witnesses:
            self._witnesses[search, support] = Witness(search.scorer, support)
        return self._witnesses[search, support]
