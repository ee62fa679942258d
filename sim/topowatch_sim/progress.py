"""What a daemon has found so far, set against the truth of the feed that it watches."""

from dataclasses import dataclass
from typing import NamedTuple

from topowatch_sim.client import Body
from topowatch_sim.feed import Feed
from topowatch_sim.scoring import mistakes


class TrueChange(NamedTuple):
    kind: str  # "cut" or "added"
    ends: tuple[str, ...]
    probability: float | None  # None until it is reported
    delay_frames: int | None


@dataclass(frozen=True)
class Progress:
    nodes: list[str]
    frames: int
    settled: bool  # with every frame that was sent taken in
    edges: int  # in the truth
    found: int
    false: int
    asked: list[str]  # in order, with repeats
    wrong_nodes: set[str]  # the ends of missed and false edges
    changes: list[TrueChange]
    false_changes: int

    @property
    def reported(self) -> int:
        return sum(change.probability is not None for change in self.changes)

    @classmethod
    def of(cls, feed: Feed, topology: Body, events: list[Body]) -> "Progress":
        scenario, frames = feed.scenario, topology.get("frames", 0)
        first, truth = scenario.truth(0), scenario.truth(max(frames - 1, 0))
        change_at, edges = max(scenario.networks), topology.get("edges", [])
        missed, false = mistakes(edges, truth)
        claims = {(_kind(change), _ends(change)): change for change in topology.get("changes", [])}
        raised = {event["change"]: event["t"] for event in events if event["type"] == "change"}
        changes = []
        for kind, pairs in (("cut", first.edges - truth.edges), ("added", truth.edges - first.edges)):
            for columns in sorted(sorted(map(scenario.nodes.index, pair)) for pair in pairs):
                ends = tuple(scenario.nodes[column] for column in columns)
                claim = claims.pop((kind, frozenset(ends)), {})
                t = raised.get(claim.get("id"))
                delay = None if t is None else int(feed.t.searchsorted(t, side="right")) - change_at
                changes.append(TrueChange(kind, ends, claim.get("probability"), delay))
        return cls(
            nodes=scenario.nodes,
            frames=frames,
            settled=frames == feed.sent and topology.get("settled", False),
            edges=len(truth.weights),
            found=len(truth.weights) - missed,
            false=false,
            asked=list(feed.asked),
            wrong_nodes={node for pair in truth.edges ^ set(map(_ends, edges)) for node in pair},
            changes=changes,
            false_changes=len(claims),
        )


def _ends(link: Body) -> frozenset[str]:
    return frozenset((link["source"], link["target"]))


def _kind(change: Body) -> str:
    return {"opened": "cut", "closed": "added"}.get(change["kind"], str(change["kind"]))
