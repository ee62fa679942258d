"""What is believed of the grid, and how one examination changes it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Bools
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.topology import Element, Topology
from topowatch.grid.hypotheses.comparison import Earlier
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.monitoring.faults import Fault
from topowatch.grid.monitoring.groups import BELIEVED, LIKELY, Group, folded
from topowatch.grid.priors import LOG_ODDS

_UNEXPLAINED_S = 300.0  # how long a place stays in doubt, if nothing more is seen there
_DISTURBED_S = 3600.0
_PERSISTS_S = 10.0  # longer than a swing
_DOUBT_S = 60.0  # how long a change that is not believed is still spoken of
_UNTRIED = 3  # the steps in which a change is as likely as the priors have it


class Status(NamedTuple):
    closed: bool
    t: float  # the start of the steady state in which it was last read


class Contradiction(NamedTuple):
    """A circuit is reported open, and the analogs show it closed."""

    probability: float
    since: float
    evidence: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Outcome:
    """Of one examination. It holds only what is new."""

    since: float
    stepped: bool = False
    groups: Sequence[Group] = ()
    faults: Sequence[Fault] = ()
    recovered: Sequence[Fault] = ()
    unexplained: frozenset[int] = frozenset()  # buses
    status: Mapping[int, bool] = field(default_factory=dict)  # by channel
    contradicted: Mapping[int, Contradiction] = field(default_factory=dict)  # by branch
    dead: frozenset[int] | None = None  # buses; None if nothing fitted, so that this and the next two stand
    surely_dead: frozenset[int] = frozenset()
    doubted: frozenset[int] = frozenset()
    disturbed: frozenset[int] = frozenset()  # buses
    rechecked: bool = False  # whether the faults were


@dataclass(frozen=True, eq=False)
class Belief:
    grid: Grid
    groups: Sequence[Group] = ()
    faults: Sequence[Fault] = ()
    unexplained: Mapping[int, float] = field(default_factory=dict)  # by bus: when it last was
    status: Mapping[int, Status] = field(default_factory=dict)
    contradicted: Mapping[int, Contradiction] = field(default_factory=dict)
    restored: frozenset[Element] = frozenset()  # those that a step has put back
    quiet: int = 0  # steps since the topology last changed
    dead: frozenset[int] = frozenset()
    blacked_out: frozenset[int] = frozenset()  # the buses that have ever been dead
    surely_dead: frozenset[int] = frozenset()
    doubted: frozenset[int] = frozenset()  # the open branches that may have been restored unseen
    disturbed: Mapping[int, float] = field(default_factory=dict)  # by bus: when a blackout may have begun
    checked_at: float = -math.inf  # when the faults last were

    @property
    def confirmed_faults(self) -> list[Fault]:
        return [one for one in self.faults if one.confirmed or self.checked_at > one.since + _PERSISTS_S]

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.grid).changed(
            group.lead[:2] for group in self.groups if group.probability >= BELIEVED
        )

    @cached_property
    def key(self) -> tuple[object, ...]:
        """An examination stands for as long as the belief that it began from has this key."""
        return self.topology.key, frozenset((fault.row, fault.reason) for fault in self.faults)

    @property
    def was_dead(self) -> Bools:
        return np.isin(np.arange(self.grid.buses), list(self.dead))

    @property
    def log_odds_at_step(self) -> float:
        """The more steps that have passed with no change of topology, the less likely is one at the next."""
        return max(min(0.0, float(np.log(_UNTRIED / (self.quiet + 1)))), LOG_ODDS.least_at_step)

    def disturbed_at(self, t: float) -> dict[int, float]:
        return _recent(self.disturbed, frozenset(), t, _DISTURBED_S)

    def earlier(self, channels: Channels, topology: Topology) -> Earlier:
        ends, reported = channels.ends_in(topology), np.full(self.grid.branches, np.nan)
        rows = np.fromiter(self.status, int, len(self.status))
        closed = np.array([status.closed for status in self.status.values()], float)
        np.fmin.at(reported, ends[rows][ends[rows] >= 0] // 2, closed[ends[rows] >= 0])
        return Earlier(
            reported,
            self.was_dead,
            np.isin(np.arange(self.grid.buses), list(self.blacked_out)),
            frozenset(self.unexplained),
            frozenset(int(channels.bus[fault.row]) for fault in self.faults if fault.reason == "forged"),
            self.doubted,
        )

    def after(self, outcome: Outcome) -> "Belief":
        kept = [
            g for g in self.groups if g.probability >= BELIEVED or 0 <= outcome.since - g.since < _DOUBT_S
        ]
        doubts = [branch for branch in outcome.doubted - self.doubted if branch < self.grid.modelled_branches]
        stirred = outcome.disturbed.union(self.topology.ends[doubts].ravel().tolist())
        disturbed = _recent(self.disturbed, stirred, outcome.since, _DISTURBED_S)
        if not disturbed:  # what is still in doubt must be found afresh
            kept = [group for group in kept if group.lead.element not in outcome.doubted]
        groups = folded(self.grid, kept, outcome.groups)
        sure = {  # a lesser claim that ends was mistaken, unless it is seen to be put right
            option.element
            for group in (*self.groups, *outcome.groups)
            if group.probability >= LIKELY
            for option in group.options
        }
        now = {
            option.element for group in groups if group.probability >= BELIEVED for option in group.options
        }
        changed = any(group.probability >= BELIEVED for group in outcome.groups)
        standing = {
            branch: found._replace(since=self.contradicted.get(branch, found).since)
            for branch, found in outcome.contradicted.items()
        }
        return replace(
            self,
            groups=groups,
            faults=[*(fault for fault in self.faults if fault not in outcome.recovered), *outcome.faults],
            unexplained=_recent(self.unexplained, outcome.unexplained, outcome.since, _UNEXPLAINED_S),
            disturbed=disturbed,
            status={
                **self.status,
                **{row: Status(closed, outcome.since) for row, closed in outcome.status.items()},
            },
            contradicted=standing if outcome.status else self.contradicted,
            restored=(self.restored | (sure if outcome.stepped else set())) - now,
            quiet=0 if changed else self.quiet + outcome.stepped,
            dead=self.dead if outcome.dead is None else outcome.dead,
            surely_dead=(self if outcome.dead is None else outcome).surely_dead,
            doubted=(self if outcome.dead is None else outcome).doubted & {g.lead.element for g in groups},
            checked_at=outcome.since if outcome.rechecked else self.checked_at,
            blacked_out=self.blacked_out | self.dead,
        )


def _recent(
    times: Mapping[int, float], new: frozenset[int], now: float, lasting_s: float
) -> dict[int, float]:
    return {bus: t for bus, t in times.items() if abs(now - t) < lasting_s} | dict.fromkeys(new, now)
