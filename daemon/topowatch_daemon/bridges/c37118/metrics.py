"""The bridge's Prometheus metrics, read from its counts at each scrape."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector


class Counts(NamedTuple):
    received: int
    published: int
    lost: Mapping[str, int]  # by reason
    flagged: Mapping[str, int]  # by station
    skipped_bytes: int
    queued: int
    last_frame: float
    broker_connected: bool


class _Collector(Collector):
    def __init__(self, counts: Callable[[], Counts]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        counts, prefix = self._counts(), "topowatch_bridge_"
        for name, meaning, value in (
            ("frames_received", "Data frames read from the device.", counts.received),
            ("frames_published", "Frames that the broker has taken.", counts.published),
            ("skipped_bytes", "Bytes that failed the checksum.", counts.skipped_bytes),
        ):
            yield CounterMetricFamily(prefix + name, meaning, value)
        for name, meaning, label, values in (
            ("frames_lost", "Frames that were not passed on.", "reason", counts.lost),
            ("frames_flagged", "Frames that a station marked as unusable.", "station", counts.flagged),
        ):
            family = CounterMetricFamily(prefix + name, meaning, labels=[label])
            for key, count in values.items():
                family.add_metric([key], count)
            yield family
        for name, meaning, level in (
            ("queued_frames", "Frames that wait for the broker.", counts.queued),
            ("last_frame_timestamp_seconds", "When the newest frame came; 0 if none has.", counts.last_frame),
            ("broker_connected", "1 when connected to the broker.", counts.broker_connected),
        ):
            yield GaugeMetricFamily(prefix + name, meaning, level)


def serve_metrics(host: str, port: int, counts: Callable[[], Counts]) -> None:
    """From a thread, until the program ends."""
    registry = CollectorRegistry()
    registry.register(_Collector(counts))
    start_http_server(port, host, registry)
