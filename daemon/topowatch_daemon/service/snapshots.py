"""The estimate as it is published. Most of a large one stays the same from frame to frame."""

from typing import Any, NamedTuple

import msgspec

from topowatch.estimate import Estimate
from topowatch.events import Event
from topowatch.posterior import Posterior
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.posteriors import NodePosterior, has_moved

_PASSING = ("t", "frames", "settled", "stale", "interrogated")  # the rest follows the posterior and changes


class Snapshot(NamedTuple):
    topology: bytes
    events: list[Event]
    nodes: int
    asking: list[str]  # the nodes whose replies are awaited


class Posteriors(NamedTuple):
    moved: dict[str, bytes]


class Snapshots:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._encoded: dict[str, Any] = {}
        self._source: tuple[Posterior | None, list[Any]] = None, []
        self._published: dict[str, NodePosterior] = {}
        self._published_from: Posterior | None = None

    def of(self, estimate: Estimate, asking: list[str]) -> Snapshot:
        metrics = self._metrics
        if self._source != (estimate.posterior, estimate.changes):
            self._source, document = (estimate.posterior, estimate.changes), estimate.to_dict()
            self._encoded = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in document.items()}
            for gauge, key in (
                (metrics.nodes, "nodes"),
                (metrics.edges, "edges"),
                (metrics.changes, "changes"),
                (metrics.suspect_channels, "suspect_channels"),
                (metrics.unobservable, "unobservable"),
            ):
                gauge.set(len(document[key]))
            metrics.uncertain_edges.set(estimate.uncertain_edges)
        metrics.settled.set(estimate.settled)
        metrics.stale.set(estimate.stale)
        topology = msgspec.json.encode(self._encoded | {key: getattr(estimate, key) for key in _PASSING})
        return Snapshot(topology, estimate.events, len(estimate.nodes), asking)

    def is_new(self, estimate: Estimate) -> bool:
        """Whether `posteriors` may have anything to say."""
        return estimate.posterior is not self._published_from

    def posteriors(self, estimate: Estimate) -> Posteriors:
        self._published_from = estimate.posterior
        moved = {
            node: row
            for node, row in estimate.node_posteriors().items()
            if has_moved(self._published.get(node), row, estimate.min_probability)
        }
        self._published |= moved
        return Posteriors({node: msgspec.json.encode(row) for node, row in moved.items()})
