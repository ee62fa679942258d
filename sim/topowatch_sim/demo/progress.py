"""What a daemon has found so far, set against the truth of the feed that it watches."""

from dataclasses import dataclass
from typing import NamedTuple, cast

from topowatch_sim.client import Body
from topowatch_sim.feed import Feed
from topowatch_sim.recording import Simulated
from topowatch_sim.scoring import claim_for


class TrueChange(NamedTuple):
    kind: str  # "cut", "added" or "altered"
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
    askable: bool  # the nodes have responses to give
    asked: list[str]  # in order, with repeats
    wrong_nodes: set[str]  # the ends of missed and false edges
    changes: list[TrueChange]
    false_changes: int

    @property
    def reported(self) -> int:
        return sum(change.probability is not None for change in self.changes)

    @classmethod
    def of(cls, feed: Feed, topology: Body, events: list[Body]) -> "Progress":
        frames = topology.get("frames", 0)
        truth = feed.retimed(cast(Simulated, feed.scenario).truth_dict(max(frames - 1, 0)))
        real, found = (_pairs(document, truth["directed"]) for document in (truth, topology))
        claims = topology.get("changes", [])
        raised = {event["change"]: event["t"] for event in events if event["type"] == "change"}
        changes, right = [], set()
        for change in truth.get("changes", []):
            claim = claim_for(change, claims) or {}
            right.add(claim.get("id"))
            t, began = raised.get(claim.get("id")), feed.t.searchsorted(change["since"])
            delay = None if t is None else int(feed.t.searchsorted(t, side="right") - began)
            kind = {"opened": "cut", "closed": "added"}.get(change["kind"], change["kind"])
            changes.append(
                TrueChange(kind, (change["source"], change["target"]), claim.get("probability"), delay)
            )
        return cls(
            nodes=[node["id"] for node in truth["nodes"]],
            frames=frames,
            settled=frames == feed.sent and topology.get("settled", False),
            edges=len(real),
            found=len(real & found),
            false=len(found - real),
            askable=bool(feed.recording.responses),
            asked=list(feed.asked),
            wrong_nodes={node for pair in real ^ found for node in pair},
            changes=changes,
            false_changes=sum(claim["id"] not in right for claim in claims),
        )


def _pairs(document: Body, directed: bool) -> set[tuple[str, ...]]:
    ends = ((edge["source"], edge["target"]) for edge in document.get("edges", []))
    return {pair if directed else tuple(sorted(pair)) for pair in ends}
