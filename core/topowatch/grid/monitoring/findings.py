"""What is believed, in the form that the tracker publishes."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.grid.estimation.grid_model import Grid, padded
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.estimation.topology import (
    OPEN,
    Coupler,
    Element,
    NewCircuit,
    Topology,
    normal_state,
    normally_energised,
)
from topowatch.grid.measurements.channels import INJECTION, UNKNOWN_BRANCH, Channels
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.examination import Assessment
from topowatch.grid.monitoring.groups import BELIEVED, LIKELY, Group, Option
from topowatch.grid.priors import CASE
from topowatch.phasors import wrap
from topowatch.posterior import Candidate, Caveat, Dispute, Finding, Posterior, Suspect, SuspectDevice

_UNSEEN, _SEEN = 0.99, 0.9999  # how far the model alone is trusted, and with the data
_SMALL_GROUP = 3  # the options of a larger one have hardly been seen
_DISPUTED = 0.75
_KNOWN_ANGLE_RAD = 0.2
_STALE = 0.1  # of the model's load


@dataclass(frozen=True, eq=False)
class Findings:
    belief: Belief
    channels: Channels
    last: Assessment | None  # the newest that fitted
    poor_fit: bool
    unwell: Mapping[int, tuple[str, float]]  # by channel: the reason, and since when

    @property
    def grid(self) -> Grid:
        return self.belief.grid

    @cached_property
    def groups(self) -> list[Group]:
        """Whatever the search has found, a circuit that is metered to carry power is not open.
        Nor is one said to be that may have been restored.
        """
        carrying = set() if self.last is None else set(np.flatnonzero(self.last.carrying).tolist())
        return [
            group
            for group in self.belief.groups
            if group.lead.element not in self.belief.doubted
            and (group.lead.state.share or group.lead.element not in carrying)
        ]

    def posterior(self, improvement: Floats) -> Posterior:
        grid, network = self.grid, self.grid.network
        added = [group for group in self.groups if isinstance(group.lead.element, NewCircuit)]
        topology = Topology(grid).changed(
            group.lead[:2]
            for group in [*added, *self._believed]
            if not isinstance(group.lead.element, Coupler)
        )
        present = np.flatnonzero(topology.present)
        ends, series = np.sort(topology.ends[present], axis=1), 1 / topology.nominal.impedance[present]
        pairs, pair_of = np.unique(ends[:, 0] * grid.buses + ends[:, 1], return_inverse=True)

        observed, switched = self._observed(topology)[present], np.zeros(len(present))
        normal = np.r_[network.in_service, np.zeros(len(topology.spares), bool)]
        for group in self.groups:
            for option in (
                one for one in group.options if isinstance(one.element, int) or one.element in topology.spares
            ):
                branch = topology.branch_of(option.element)
                switched[branch] += option.probability * ((option.state.share != 0) != normal[branch])
                observed[branch] = (
                    group.seen
                    and group.probability >= BELIEVED
                    and (option.probability >= BELIEVED or len(group.options) <= _SMALL_GROUP)
                )
        kept = np.minimum(np.where(observed, _SEEN, _UNSEEN), np.maximum(1 - switched, 0))
        closed = np.where(normal, kept, 1 - kept)
        probability = 1 - np.exp(np.bincount(pair_of, np.log(np.maximum(1 - closed, 1e-300))))
        for group in self.groups:  # if one of two parallel circuits is open, the other is not
            twins = [option.element for option in group.options if isinstance(option.element, int)]
            if len(set(twins)) > 1 and len(pair := set(pair_of[twins].tolist())) == 1:
                probability[pair.pop()] = _SEEN

        admittance = series * topology.status[present]
        whole = np.abs(np.bincount(pair_of, admittance.real) + 1j * np.bincount(pair_of, admittance.imag))
        weight = np.where(whole > 0, whole, np.bincount(pair_of, np.abs(series)))
        ids = [
            *network.branches,
            *(spare.branch for spare in topology.spares if isinstance(spare, NewCircuit)),
        ]
        details: list[dict[str, Any]] = [{"circuits": []} for _ in range(len(pairs))]
        for pair, name, chance, seen in zip(
            pair_of.tolist(), ids, closed.tolist(), observed.tolist(), strict=True
        ):
            details[pair]["circuits"].append({"branch": name, "probability": chance, "observed": seen})
        suspects, devices = self._suspects()
        return Posterior(
            pairs // grid.buses,
            pairs % grid.buses,
            probability,
            weight,
            CASE.impedance * weight,
            0.0,
            self._noise_sd(),
            improvement,
            warnings=self._warnings(),
            provisional=True,  # a preview adds the present state
            link_details=details,
            node_details=[{"name": name} if name else {} for name in network.node_names],
            findings=[
                Finding(tuple(map(self._candidate, g.options)), g.probability, g.since, self._details(g))
                for g in self.groups
            ],
            suspects=suspects,
            suspect_devices=devices,
            disputed=self._disputes(),
            doubted=frozenset(map(self._circuit, self.belief.doubted)),
            restored=frozenset(map(self._circuit, self.belief.restored)),
            de_energised=[network.nodes[bus] for bus in np.flatnonzero(self._de_energised).tolist()],
            unobservable=[
                {
                    "source": network.nodes[network.source[k]],
                    "target": network.nodes[network.target[k]],
                    "branch": network.branches[k],
                }
                for k in np.flatnonzero(~observed[: grid.modelled_branches]).tolist()
            ],
            islands=self._islands(),
        )

    @cached_property
    def _believed(self) -> list[Group]:
        return [group for group in self.groups if group.probability >= BELIEVED]

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self.grid).changed(group.lead[:2] for group in self._believed)

    @cached_property
    def _de_energised(self) -> Bools:
        """A bus that any device reads as live is never called dead, even if that device is suspect."""
        grid = self.grid
        if self.last is None:
            return np.zeros(grid.modelled_buses, bool)
        summary = self.last.everything
        bus = self.channels.bus[: len(summary.mean)]
        dead = np.zeros(grid.buses, bool)
        dead[[*self.belief.surely_dead, *self.belief.dead.intersection(bus[summary.dead].tolist())]] = True
        dead[bus[::2][summary.read[::2]]] = False
        return (dead & normally_energised(grid))[: grid.modelled_buses]

    def _observed(self, topology: Topology) -> Bools:
        observed = np.zeros(self.grid.branches, bool)
        if self.last and not self.poor_fit:
            modelled = slice(self.grid.modelled_branches)
            observed[modelled] = (self.last.observed & (self.last.topology.closed == topology.closed))[
                modelled
            ]
            observed[np.isin(topology.ends, list(self.belief.unexplained)).any(axis=1)] = False
        return observed

    def _ends(self, element: Element) -> tuple[str, str]:
        network = self.grid.network
        if isinstance(element, int):
            return network.nodes[network.source[element]], network.nodes[network.target[element]]
        ends = (
            (element.bus, element.bus) if isinstance(element, Coupler) else (element.source, element.target)
        )
        return network.nodes[ends[0]], network.nodes[ends[1]]

    def _circuit(self, element: Element) -> tuple[str, str, int]:
        circuits = self.grid.network.circuits
        if isinstance(element, int):
            return circuits[element]
        one, other = sorted(self._ends(element))
        return one, other, sum(key[:2] == (one, other) for key in circuits)

    def _candidate(self, option: Option) -> Candidate:
        element, network, share = option.element, self.grid.network, option.state.share
        place = self._circuit(element), *self._ends(element)
        if isinstance(element, Coupler):
            return Candidate(
                "split", *place, None, network.node_names[element.bus], option.probability, None, None
            )
        if isinstance(element, NewCircuit):
            return Candidate(
                "added", *place, element.branch, None, option.probability, abs(element.series * share), None
            )
        series = float(abs(self.grid.electrical.series[element]))
        normal = series * abs(normal_state(self.grid, element).share)
        kind = "opened" if share == 0 else "altered" if normal else "closed"
        names = network.branches[element], network.branch_names[element]
        return Candidate(
            kind, *place, *names, option.probability, series * abs(share) or None, normal or None
        )

    def _details(self, group: Group) -> dict[str, Any]:
        (element, state, _), grid, network = group.lead, self.grid, self.grid.network
        details: dict[str, Any] = {"evidence": dict(group.evidence)} if group.evidence else {}
        if isinstance(element, Coupler):
            ends = Topology(grid).ends_at(element.bus).tolist()
            details["sections"] = [
                [
                    network.branches[end // 2]
                    for end in ends
                    if (end in element.ends) == far and network.in_service[end // 2]
                ]
                for far in (False, True)
            ]
        if isinstance(element, int):
            reported = self._reported(group)
            details["reported"] = (
                all(reported.values()) == bool(state.share) if reported and state.share in (0, 1) else None
            )
            open_ends = {self.channels.end[row] % 2 for row, closed in reported.items() if not closed}
            closed_ends = {self.channels.end[row] % 2 for row, closed in reported.items() if closed}
            by_status = (
                min(open_ends) if len(open_ends) == 1 and closed_ends - open_ends and not state.share else -1
            )
            if (end := state.open_at if state.open_at >= 0 else by_status) >= 0:
                details["open_at"] = self._ends(element)[end]
        last = self.last
        if last is None or state.share or last.topology.state_of(element).share:
            return details
        branch = last.topology.branch_of(element)
        buses = last.topology.ends[branch]
        if last.energised[buses].all():
            source, target = unknowns(grid, last.x).voltage[buses]
            source = source - [
                last.topology.nominal.log_tap[branch].imag,
                last.topology.nominal.log_tap[branch].real,
            ]
            angle = (
                float(np.degrees(wrap(source[0] - target[0])))
                if last.across_sd[branch] < _KNOWN_ANGLE_RAD
                else None
            )
            details["across"] = {"angle_deg": angle, "v_mag_pu": float(np.exp(source[1]) - np.exp(target[1]))}
        elif len(
            dead := [bus for bus in buses.tolist() if bus < grid.modelled_buses and self._de_energised[bus]]
        ):
            label = self._topology.islands.label[: grid.modelled_buses]
            area = np.flatnonzero(self._de_energised & (label == label[dead[0]]))
            details["de_energised"] = [network.nodes[bus] for bus in area.tolist()]
            details["load_lost_mw"] = float(last.load[area].sum() * grid.electrical.base_mva)
        return details

    def _reported(self, group: Group) -> dict[int, bool]:
        """By channel: the status of its likeliest branch, if that has been read since the change."""
        rows = np.flatnonzero(self.channels.end // 2 == group.lead.element).tolist()
        read = ((row, self.belief.status.get(row)) for row in rows)
        return {row: status.closed for row, status in read if status and status.t >= group.since}

    def _disputes(self) -> list[Dispute]:
        found: dict[tuple[int, str], Dispute] = {}

        def add(
            row: int, reported: str, probability: float, since: float, evidence: Mapping[str, Any]
        ) -> None:
            node, branch, _ = self.channels.describe(row)
            dispute = Dispute(
                branch=branch or "", node=node, reported=reported, probability=probability, since=since
            )
            if evidence:
                dispute["evidence"] = dict(evidence)
            found[int(self.channels.end[row]), node] = dispute

        for group in self._believed:
            if (
                isinstance(group.lead.element, int)
                and not group.lead.state.share
                and group.lead.probability >= _DISPUTED
            ):
                reported = self._reported(group)
                for row in (
                    reported if all(reported.values()) else ()
                ):  # one open end is enough to open a circuit
                    add(row, "closed", group.lead.probability, group.since, group.evidence)
        for branch, contradiction in self.belief.contradicted.items():
            for row in (
                np.flatnonzero(self.channels.end // 2 == branch).tolist()
                if self._topology.closed[branch]
                else ()
            ):
                if row in self.belief.status and not self.belief.status[row].closed:
                    add(row, "open", *contradiction)
        return list(found.values())

    def _suspects(self) -> tuple[list[Suspect], list[SuspectDevice]]:
        channels, devices = self.channels, {}
        reasons = {fault.row: (fault.reason, fault.since) for fault in self.belief.faults} | dict(self.unwell)
        for fault in self.belief.faults:
            node, _, device = channels.describe(fault.row)
            whole = (
                fault.reason == "clock"
                and np.count_nonzero(channels.device == channels.device[fault.row]) > 2
            )
            if fault.reason == "forged" or whole:
                entry = SuspectDevice(
                    device=device,
                    node=node,
                    reason=fault.reason,
                    probability=fault.probability,
                    since=fault.since,
                )
                devices[channels.device[fault.row]] = entry
        frozen = [row for row, (reason, _) in self.unwell.items() if reason == "frozen"]
        for number, count in Counter(channels.device[frozen].tolist()).items():
            if count > 2:  # it is holding its readings
                row = next(row for row in frozen if channels.device[row] == number)
                node, _, device = channels.describe(row)
                held = SuspectDevice(
                    device=device, node=node, reason="forged", probability=1.0, since=self.unwell[row][1]
                )
                devices.setdefault(number, held)
        listed: dict[tuple[str, str | None], Suspect] = {}
        for row, (reason, since) in sorted(reasons.items()):
            node, branch, _ = channels.describe(row)
            if channels.device[row] not in devices:
                listed.setdefault(
                    (node, branch), Suspect(node=node, branch=branch, reason=reason, since=since)
                )
        return list(listed.values()), list(devices.values())

    def _islands(self) -> list[list[str]]:
        """The parts that changes have cut off. One that the model has apart already is none of them."""
        grid, dead = self.grid, padded(self._de_energised)
        ends = Topology(grid).ends[: grid.modelled_branches]
        around_dead = [(branch, OPEN) for branch in np.flatnonzero(dead[ends].sum(axis=1) == 1).tolist()]
        # Crews act on "cut off", so a lesser claim makes no island.
        sure = [g.lead[:2] for g in self._believed if g.probability >= LIKELY or g.lead.state.share]
        topology = Topology(grid).changed([*sure, *around_dead])
        # An area that is believed dead has been judged bus by bus.
        unsure = np.isin(np.arange(grid.modelled_buses), list(self.belief.dead)) & ~self._de_energised
        label, normal = (one.islands.label[: grid.modelled_buses] for one in (topology, Topology(grid)))
        whole = np.bincount(label)[label] == np.bincount(normal)[normal]
        apart = (normal > 0) & (whole | topology.anywhere_in_island(grid.slack)[: grid.modelled_buses])
        found: dict[int, list[str]] = {}
        for bus in np.flatnonzero((label > 0) & ~apart & ~unsure).tolist():
            found.setdefault(label[bus], []).append(grid.network.nodes[bus])
        return list(found.values())

    def _noise_sd(self) -> Floats:
        noise_sd = np.full(self.grid.modelled_buses, np.nan)
        if self.last:
            jitter = self.last.everything.jitter
            rows = (
                np.flatnonzero(
                    (self.channels.end[1 : len(jitter) : 2] == INJECTION) & self.last.everything.read[1::2]
                )
                * 2
                + 1
            )
            noise_sd[self.channels.bus[rows]] = np.sqrt(jitter[rows].mean(axis=1))
        return noise_sd

    def _warnings(self) -> list[Caveat]:
        nodes, warnings = self.grid.network.nodes, []
        if self.poor_fit:
            message = "nothing explains the readings, so no change can be told; run `topowatch check`"
            warnings.append(Caveat(code="poor_fit", message=message))
        if buses := [nodes[bus] for bus in sorted(self.belief.unexplained)]:
            message = (
                f"something near bus {', '.join(buses)} fits no known event, so no change is named there; "
                "look at that substation"
            )
            warnings.append(Caveat(code="unexplained", message=message, nodes=buses))
        if branches := [self.grid.network.branches[branch] for branch in sorted(self.belief.doubted)]:
            message = (
                "after the disturbance, the sensors cannot tell whether these circuits are open: "
                f"{', '.join(branches)}; treat them and their buses as live"
            )
            warnings.append(Caveat(code="restoration_unseen", message=message, branches=branches))
        placed = self.last.topology if self.last else self._topology
        rows = np.flatnonzero(self.channels.ends_in(placed) == UNKNOWN_BRANCH).tolist()
        if unknown := sorted({self.channels.describe(row)[1] or "" for row in rows}):
            names = ", ".join(map(repr, unknown[:10]))
            message = f"the network has no branch {names}, so those readings are not used"
            warnings.append(Caveat(code="unknown_branch", message=message, branches=unknown))
        if self.last and abs(level := float(unknowns(self.grid, self.last.x).levels[0])) > _STALE:
            message = (
                f"the load is about {1 + level:.0%} of the model's, so today's operating point "
                "has been estimated; with few sensors, a fresher case would show more circuits"
            )
            warnings.append(Caveat(code="stale_case", message=message))
        for lead in (self._candidate(group.lead) for group in self.groups if group.probability < BELIEVED):
            what = (
                f"bus {lead.source}"
                if lead.kind == "split"
                else f"the branch from {lead.source} to {lead.target}"
            )
            message = (
                f"{what} may have been {lead.kind}, but another cause, such as a change in load, "
                "explains the data as well; read a bus in measure_next"
            )
            ends = list(dict.fromkeys([lead.source, lead.target]))
            warnings.append(
                Caveat(
                    code="ambiguous",
                    message=message,
                    nodes=ends,
                    branches=[lead.branch] if lead.branch else [],
                )
            )
        return warnings
