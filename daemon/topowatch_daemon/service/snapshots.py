"""The estimate as it is published. Most of a large one stays the same from frame to frame."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from topowatch.estimate import Estimate
from topowatch.events import Event
from topowatch.posterior import Posterior
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.posteriors import same_links

_PASSING = ("t", "frames", "settled", "stale", "interrogated")  # the rest follows the posterior and changes
_BEHIND = {
    "code": "behind",
    "message": "The estimate is far behind the feed, so a recent change may be missing from it.",
}


class Snapshot(NamedTuple):
    estimate: Estimate
    topology: bytes
    asking: list[str]  # the nodes whose replies are awaited

    @property
    def events(self) -> list[Event]:
        return self.estimate.events

    def as_behind(self) -> "Snapshot":
        document: dict[str, Any] = msgspec.json.decode(self.topology, type=dict[str, msgspec.Raw])
        document |= {"stale": True, "warnings": [_BEHIND, *self.estimate.warnings]}
        return Snapshot(replace(self.estimate, stale=True), msgspec.json.encode(document), self.asking)


class Snapshots:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._encoded: dict[str, Any] = {}
        self._source: tuple[Posterior | None, list[Any]] = None, []

    def of(self, estimate: Estimate, asking: list[str]) -> Snapshot:
        ledger = [estimate.changes, estimate.accepted]
        if not same_links(estimate.posterior, self._source[0]) or ledger != self._source[1]:
            self._source, document = (estimate.posterior, ledger), estimate.to_dict()
            self._encoded = {key: msgspec.Raw(msgspec.json.encode(value)) for key, value in document.items()}
            self._metrics.describe(document, estimate.uncertain_edges)
        passing = {key: getattr(estimate, key) for key in _PASSING}
        return Snapshot(estimate, msgspec.json.encode(self._encoded | passing), asking)
