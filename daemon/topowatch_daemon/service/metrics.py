"""The Prometheus metrics. No label holds a node or an edge."""

from collections.abc import Iterable
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from topowatch.tracking.intake import REJECTIONS
from topowatch_daemon.mqtt.rejections import REASONS

_NAMESPACE = "topowatch"
_OUTCOMES = ("answered", "empty", "timeout")
_EVENT_TYPES = ("change", "cleared", "acknowledged", "suspect_channel", "gap")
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
        self.events = self._counters("events", "Events raised.", "type", _EVENT_TYPES)

        self.nodes = self._gauge("nodes", "Nodes in the estimate.")
        self.edges = self._gauge("edges", "Edges in the estimate.")
        self.uncertain_edges = self._gauge("uncertain_edges", "Pairs with a probability between 0.1 and 0.9.")
        self.changes = self._gauge("changes", "Open differences from the normal topology.")
        self.suspect_channels = self._gauge("suspect_channels", "Channels whose readings are in doubt.")
        self.unobservable = self._gauge("unobservable_branches", "Branches that rest on the model alone.")
        self.settled = self._gauge("settled", "1 when no request would pay.")
        self.stale = self._gauge("stale", "1 when the feed has stopped.")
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

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, namespace=_NAMESPACE, registry=self.registry)

    def _counters(self, name: str, meaning: str, label: str, values: Iterable[str]) -> Counter:
        counter = Counter(name, meaning, [label], namespace=_NAMESPACE, registry=self.registry)
        for value in values:  # a series that starts at 1 hides its first increase from rate()
            counter.labels(value)
        return counter
