"""Requests in flight: the rate limit, time-outs and back-off."""

import math
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from msgspec import Struct

from topowatch.events import Request

_PATIENCE_S = 0.15  # a reply shapes the next choice, so wait this long for it before asking on
_MAX_BACK_OFF = 64  # time-outs


class _Sent(NamedTuple):
    request: Request
    at: float


class RequestsState(Struct):
    outcomes: dict[str, int]
    sent: dict[str, _Sent]
    pending: list[str]
    undated: list[str]
    failures: dict[str, int]
    retry_at: dict[str, float]
    clock: tuple[float, float, int]  # the time, that of the last request, and how many there have been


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
        self._undated: list[str] = []  # sent since the time was last told
        self.count = 0

    def tick(self, now: float) -> None:
        if self._now == -math.inf:
            self._retry_at = dict.fromkeys(self._retry_at, now + self._timeout)
        self._now = now
        if self._undated:
            self.date(now)
        if self.pending:
            for node in sorted(node for node in self.pending if now - self.sent[node].at >= self._timeout):
                self.fail(node, "timeout")

    def date(self, now: float) -> None:
        """A time-out runs from when its request left, which a solve may have put off."""
        for node in self._undated:
            self.sent[node] = self.sent[node]._replace(at=now)
        self._undated.clear()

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
        self.count += 1
        request: Request = {"node": node, "id": f"a{self.count}", "from": start, "to": end}
        self.sent[node] = _Sent(request, self._now)
        self.pending.add(node)
        self._undated.append(node)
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

    def checkpoint(self) -> RequestsState:
        return RequestsState(
            dict(self.outcomes),
            self.sent,
            sorted(self.pending),
            self._undated,
            dict(self.failures),
            self._retry_at,
            (self._now, self._last_sent, self.count),
        )

    def restore(self, saved: RequestsState, nodes: Container[str]) -> None:
        """Requests to any but `nodes` are forgotten."""
        self.outcomes, self.failures = Counter(saved.outcomes), Counter(saved.failures)
        self.sent = {node: sent for node, sent in saved.sent.items() if node in nodes}
        self.pending = set(saved.pending) & self.sent.keys()
        self._undated = [node for node in saved.undated if node in nodes]
        self._retry_at = saved.retry_at
        self._now, self._last_sent, self.count = saved.clock
