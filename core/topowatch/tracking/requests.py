"""Requests in flight: the rate limit, time-outs and back-off."""

import math
from collections import Counter
from typing import NamedTuple

from topowatch.events import Request

_PATIENCE_S = 0.15  # a reply shapes the next choice, so wait this long for it before asking on
_MAX_BACK_OFF = 64  # time-outs


class _Sent(NamedTuple):
    request: Request
    at: float


class Requests:
    """Until the first `tick` there is no clock: one request at a time, and nothing times out."""

    def __init__(self, rate: float, timeout: float) -> None:
        self.outcomes: Counter[str] = Counter()
        self.sent: dict[str, _Sent] = {}  # the latest request to each node, in the order of first asking
        self.pending: set[str] = set()
        self.failures: Counter[str] = Counter()
        self._rate, self._timeout = rate, timeout
        self._retry_at: dict[str, float] = {}
        self._now = self._last_sent = -math.inf
        self._count = 0

    def tick(self, now: float) -> None:
        if self._now == -math.inf:
            self.sent = {node: sent._replace(at=now) for node, sent in self.sent.items()}
            self._retry_at = dict.fromkeys(self._retry_at, now + self._timeout)
        self._now = now
        for node in [node for node in self.pending if now - self.sent[node].at >= self._timeout]:
            self.fail(node, "timeout")

    @property
    def may_send(self) -> bool:
        if self._now == -math.inf:
            return not self.pending
        awaited = any(
            self._now - self.sent[node].at < _PATIENCE_S for node in self.pending if not self.failures[node]
        )
        return not awaited and self._now - self._last_sent >= 1 / self._rate - 1e-9

    def is_free(self, node: str) -> bool:
        return node not in self.pending and (node not in self._retry_at or self._now > self._retry_at[node])

    def send(self, node: str, start: float, end: float) -> Request:
        self._count += 1
        request: Request = {"node": node, "id": f"a{self._count}", "from": start, "to": end}
        self.sent[node] = _Sent(request, self._now)
        self.pending.add(node)
        self._last_sent = self._now
        return request

    def answer(self, node: str) -> None:
        """A reply with data. One that comes after its time-out was counted already, but ends the back-off."""
        self.outcomes["answered"] += node in self.pending
        self.pending.discard(node)
        self.failures.pop(node, None)
        self._retry_at.pop(node, None)

    def fail(self, node: str, outcome: str) -> None:
        self.outcomes[outcome] += 1
        self.pending.discard(node)
        self._retry_at[node] = self._now + self._timeout * min(2 ** self.failures[node], _MAX_BACK_OFF)
        self.failures[node] += 1
