"""An estimate and its history, arranged as the page and the report tell them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

from topowatch.events import Change, Event
from topowatch.incidents import Incident, find_incidents
from topowatch.network import Network
from topowatch.posterior import cannot_tell

Entry = Mapping[str, Any]

HEAVY_LOADING = 0.8  # of a circuit's rating


def claim_key(claim: Entry) -> str:
    """What names a change or a dispute, in the estimate and in its events alike."""
    if "kind" in claim:
        return claim.get("change") or claim["id"]
    return f"status-{claim['branch']}"


def candidates(change: Entry) -> list[Entry]:
    """Each with its own probability. The change's is that of them all."""
    others = change.get("alternatives") or []
    rest = max(change["probability"] - sum(one["probability"] for one in others), 0.0)
    return [{**change, "probability": rest}, *others]


def by_reason(suspects: Iterable[Entry]) -> dict[str, list[Entry]]:
    """The rarest reason first, so that one forged device is not lost among a hundred silent ones."""
    found = defaultdict(list)
    for suspect in suspects:
        found[suspect["reason"]].append(suspect)
    return dict(sorted(found.items(), key=lambda item: len(item[1])))


@dataclass(frozen=True, eq=False)
class Situation:
    estimate: Entry  # as `Estimate.to_dict` gives it
    events: Sequence[Event]  # oldest first
    network: Network | None
    state: Entry | None  # as `Estimate.state` gives it

    @cached_property
    def nodes(self) -> dict[str, Entry]:
        return {node["id"]: node for node in self.estimate["nodes"]}

    @cached_property
    def incidents(self) -> list[tuple[Incident, list[Change]]]:
        """Oldest first, each with its changes."""
        changes = {change["id"]: change for change in self.estimate["changes"]}
        names = {name: node.get("name") for name, node in self.nodes.items()}
        found = find_incidents(self.estimate["changes"], names)
        return [(incident, [changes[name] for name in incident["changes"]]) for incident in found]

    @cached_property
    def disputes(self) -> list[Entry]:
        """One for each circuit, oldest first. As in an event, `disputes` lists those of its ends."""
        ends = defaultdict(list)
        for dispute in sorted(self.estimate["disputed"], key=lambda dispute: dispute["since"]):
            ends[dispute["branch"]].append(dispute)
        return [self.circuit(both[0]) | {"disputes": both} for both in ends.values()]

    @cached_property
    def claims(self) -> dict[str, Entry]:
        """Every change and dispute that was ever claimed, by key. One that no longer stands has `ended`."""
        found: dict[str, Entry] = {}
        for event in filter(_is_of_claim, self.events):
            key = claim_key(event)
            if event["type"] in ("change", "disputed"):
                found[key] = event
            elif event["type"] in ("cleared", "acknowledged", "recovered"):
                found[key] = {**found.get(key, event), "ended": event}
            else:
                found.setdefault(key, event)
        for change in self.estimate["accepted"]:
            found[change["id"]] = {**found.get(change["id"], {}), **change, "accepted": True}
        return found | {claim_key(one): one for one in (*self.estimate["changes"], *self.disputes)}

    @cached_property
    def timeline(self) -> list[list[Event]]:
        """The events in rows, oldest first. A run of sensors' events is one row, and so buries nothing."""
        rows: list[list[Event]] = []
        for of_sensors, run in groupby(self.events, _is_of_sensors):
            if of_sensors:
                rows.append([{**event, **one} for event in run for one in _sensors(event)])
            else:
                rows += ([event] for event in run)
        return rows

    @cached_property
    def live_islands(self) -> list[list[str]]:
        dead = set(self.estimate["de_energised"])
        return [island for island in self.estimate["islands"] if not dead.issuperset(island)]

    @cached_property
    def buses(self) -> dict[str, Entry]:
        return {bus["id"]: bus for bus in self.state["buses"]} if self.state else {}

    @cached_property
    def flows(self) -> dict[str, Entry]:
        return {circuit["branch"]: circuit for circuit in self.state["circuits"]} if self.state else {}

    @cached_property
    def loaded(self) -> list[Entry]:
        """The heavily loaded circuits, the worst first."""
        heavy = [flow for flow in self.flows.values() if (flow["loading"] or 0) >= HEAVY_LOADING]
        return sorted(heavy, key=lambda flow: -flow["loading"])

    @property
    def overloaded(self) -> list[Entry]:
        return [flow for flow in self.loaded if flow["loading"] > 1]

    @property
    def urgent(self) -> bool:
        """Whether anything has happened to the network that nobody expected."""
        unplanned = any(not change.get("planned") for change in self.estimate["changes"])
        return unplanned or bool(self.estimate["disputed"] or self.overloaded)

    @property
    def unexplained(self) -> bool:
        """Whether the readings fit nothing known, so that finding no change is no all-clear."""
        return cannot_tell(self.estimate["warnings"])

    def circuit(self, entry: Entry) -> dict[str, Any]:
        """`entry`, with the ends and the name of its branch. An old event's may have left the model."""
        network = self.network
        if network is None or (index := network.branch_index.get(entry["branch"])) is None:
            return {"source": entry["node"], "target": entry["node"], **entry}
        source, target = (network.nodes[end[index]] for end in (network.source, network.target))
        return {**entry, "source": source, "target": target, "name": network.branch_names[index]}

    def claims_at(self, node: str) -> list[Entry]:
        """The standing changes and disputes that touch a node."""
        return [
            claim
            for claim in (*self.estimate["changes"], *self.disputes, *self.estimate["accepted"])
            if any(node in (one["source"], one["target"]) for one in candidates(claim))
        ]

    def links_at(self, node: str, posterior: Entry | None) -> list[Entry]:
        """A node's edges and its links that are too `faint` to be edges, the likeliest first."""
        links = {_ends(link): {**link, "faint": True} for link in (posterior["links"] if posterior else ())}
        links |= {_ends(edge): edge for edge in self.estimate["edges"] if node in _ends(edge)}
        return sorted(links.values(), key=lambda link: -round(link["probability"], 2))


def _ends(link: Entry) -> tuple[str, str]:
    return link["source"], link["target"]


def _sensors(event: Event) -> list[Entry]:
    return event.get("channels") or event.get("devices") or [{}]


def _is_of_claim(event: Event) -> bool:
    return "change" in event or "reported" in event


def _is_of_sensors(event: Event) -> bool:
    return event["type"] in ("suspect_channel", "suspect_device", "recovered") and not _is_of_claim(event)
