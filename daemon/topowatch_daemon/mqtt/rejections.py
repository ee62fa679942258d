"""Count every rejected message, and log each cause without flooding the log."""

import logging
import threading
from collections import Counter, defaultdict

from prometheus_client import Counter as CounterMetric

REASONS = ("malformed", "oversize", "rate", "overflow", "retained", "fault")  # the tracker adds its own
LINES_PER_PERIOD = 30  # for each reason
PERIOD_S = 60.0

log = logging.getLogger(__name__)


class Rejections:
    def __init__(self, total: CounterMetric) -> None:
        self._total = total
        self._logged: defaultdict[str, set[str]] = defaultdict(set)
        self._unlogged: Counter[str] = Counter()
        self._lock = threading.Lock()  # both the event loop and the worker reject

    def add(self, reason: str, topic: str, cause: str, count: int = 1) -> None:
        line = f"on {topic[:300]!r}: {cause[:600]}"
        with self._lock:
            logged = self._logged[reason]
            if line in logged or len(logged) >= LINES_PER_PERIOD:
                self._unlogged[reason] += count
            else:
                logged.add(line)
                log.warning("rejected (%s) %s", reason, line)
        self._total.labels(reason).inc(count)

    def end_period(self) -> None:
        with self._lock:
            for reason, count in self._unlogged.items():
                log.warning("%d more rejected (%s) than are logged above", count, reason)
            self._logged.clear()
            self._unlogged.clear()
