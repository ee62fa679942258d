"""The Prometheus metrics. No label holds a node or an edge."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from topowatch.estimate import Estimate
from topowatch.events import Event
from topowatch.posterior import cannot_tell
from topowatch.tracking.intake import REJECTIONS
from topowatch_daemon.mqtt.rejections import REASONS

_NAMESPACE = "topowatch"
_OUTCOMES = ("answered", "empty", "timeout")
_EVENT_TYPES = (
    "change",
    "cleared",
    "acknowledged",
    "disputed",
    "suspect_channel",
    "suspect_device",
    "recovered",
    "planned",
    "overrun",
    "gap",
)
_OUTPUTS = ("events", "topology", "posterior", "interrogate", "status")
_DEVICE_REASONS = ("forged", "clock", "silent")
# The gauges that count one of the estimate's lists: its key, the gauge's name, and what it means.
_LISTS = (
    ("nodes", "nodes", "Nodes in the estimate."),
    ("edges", "edges", "Edges in the estimate."),
    ("changes", "changes", "Open differences from the normal topology."),
    ("suspect_channels", "suspect_channels", "Channels whose readings are in doubt."),
    ("disputed", "disputed_statuses", "Breaker statuses that the measurements contradict."),
    ("de_energised", "de_energised_buses", "Buses with no voltage."),
    ("unobservable", "unobservable_branches", "Branches that rest on the model alone."),
)
_BUCKETS_S = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class Metrics:
    def __init__(self, model: str) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace=_NAMESPACE, registry=registry)
        build = Info("build", "The running version and model.", namespace=_NAMESPACE, registry=registry)
        build.info({"version": version("topowatch"), "model": model})

        self.frames = Counter("frames", "Frames accepted.", namespace=_NAMESPACE, registry=registry)
        self.rejected = self._counters(
            "messages_rejected", "Input left unused.", "reason", (*REASONS, *REJECTIONS)
        )
        self.interrogations = self._counters(
            "interrogations", "Requests that have ended.", "outcome", _OUTCOMES
        )
        self.refused = self._counters(
            "publications_refused", "Messages that the broker did not take.", "topic", _OUTPUTS
        )
        self._events = self._counters("events", "Events raised.", "type", _EVENT_TYPES)
        self._planned_events = Counter(
            "planned_change_events",
            "Change events that a planned outage covered.",
            namespace=_NAMESPACE,
            registry=registry,
        )

        self._lists = {key: self._gauge(name, meaning) for key, name, meaning in _LISTS}
        self._uncertain_edges = self._gauge(
            "uncertain_edges", "Pairs with a probability between 0.1 and 0.9."
        )
        self._planned = self._gauge("planned_changes", "Open changes that a planned outage covers.")
        self._overrun = self._gauge("overrun_outages", "Circuits still open after their planned outage.")
        self._suspect_devices = self._gauge("suspect_devices", "Whole devices in doubt.", "reason")
        for reason in _DEVICE_REASONS:
            self._suspect_devices.labels(reason)
        self._cannot_tell = self._gauge(
            "cannot_tell", "1 when a change may have happened that cannot be named."
        )
        self._overloaded = self._gauge("overloaded_circuits", "Circuits that carry more than their rating.")
        self._highest_loading = self._gauge(
            "highest_loading_ratio", "The largest flow, as a share of its rating."
        )
        self._settled = self._gauge("settled", "1 when no request would pay.")
        self._stale = self._gauge("stale", "1 when the feed has stopped, or the estimate is far behind it.")
        self.lag = self._gauge("lag_seconds", "How long input has waited that the estimate does not show.")
        self.unpublished = self._gauge("unpublished_events", "Events that the broker has not yet taken.")
        self.plan_unreadable = self._gauge(
            "plan_unreadable", "1 when the file of planned outages cannot be used."
        )
        self.backlog = self._gauge("backlog_frames", "Frames received and not yet taken in.")
        self.connected = self._gauge("broker_connected", "1 when connected and subscribed.")
        self.last_frame = self._gauge(
            "last_frame_timestamp_seconds", "When the newest frame arrived; 0 if none has."
        )
        self.update = Histogram(
            "update_seconds",
            "Time to take in a message or renew the estimate.",
            buckets=_BUCKETS_S,
            namespace=_NAMESPACE,
            registry=registry,
        )

    def count(self, event: Event) -> None:
        if event["type"] == "change" and event.get("planned"):
            self._planned_events.inc()
        self._events.labels(event["type"]).inc()

    def describe(self, document: dict[str, Any], uncertain_edges: int) -> None:
        """From the lists of an estimate."""
        self._planned.set(sum(bool(change.get("planned")) for change in document["changes"]))
        for key, gauge in self._lists.items():
            gauge.set(len(document[key]))
        self._uncertain_edges.set(uncertain_edges)
        self._cannot_tell.set(cannot_tell(document["warnings"]))
        reasons = [device["reason"] for device in document["suspect_devices"]]
        for reason in _DEVICE_REASONS:
            self._suspect_devices.labels(reason).set(reasons.count(reason))

    def show(self, estimate: Estimate) -> None:
        """From what may move while the posterior stays the same."""
        self._settled.set(estimate.settled)
        self._stale.set(estimate.stale)
        unplanned = {change["id"] for change in estimate.changes if not change.get("planned")}
        events = estimate.events if unplanned else ()
        self._overrun.set(len(unplanned & {one["change"] for one in events if one["type"] == "overrun"}))

    def show_loading(self, state: dict[str, Any] | None) -> None:
        loading = [circuit["loading"] or 0.0 for circuit in state["circuits"]] if state else []
        self._overloaded.set(sum(share > 1 for share in loading))
        self._highest_loading.set(max(loading, default=0.0))

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(name, meaning, labels, namespace=_NAMESPACE, registry=self.registry)

    def _counters(self, name: str, meaning: str, label: str, values: Iterable[str]) -> Counter:
        counter = Counter(name, meaning, [label], namespace=_NAMESPACE, registry=self.registry)
        for value in values:  # a series that starts at 1 hides its first increase from rate()
            counter.labels(value)
        return counter
