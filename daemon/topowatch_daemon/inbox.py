"""The bounded queue from the event loop to the worker."""

import threading
from collections import Counter, deque

from topowatch_daemon.messages import Message
from topowatch_daemon.rejections import Rejections

MAX_MESSAGE_BYTES = 4 * 2**20
CAPACITY_BYTES = 64 * 2**20
_OVERHEAD_BYTES = 256  # what a queued message holds beyond its topic and payload


class Inbox:
    def __init__(self, rejections: Rejections, capacity_bytes: int = CAPACITY_BYTES) -> None:
        self._rejections = rejections
        self._free_bytes = capacity_bytes
        self._messages: deque[Message] = deque()
        self._filled = threading.Condition()
        self.waiting: Counter[str] = Counter()  # by kind

    def put(self, message: Message) -> None:
        if len(message.payload) > MAX_MESSAGE_BYTES:
            cause = f"it has {len(message.payload):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}; split it"
            self._rejections.add("oversize", message.topic, cause)
            return
        with self._filled:
            if _size(message) <= self._free_bytes:
                self._free_bytes -= _size(message)
                self._messages.append(message)
                self.waiting[message.kind] += 1
                self._filled.notify()
                return
        cause = "the queue is full; publish less often, or whole frames instead of a message for each node"
        self._rejections.add("overflow", message.topic, cause)

    def take(self, timeout_s: float) -> Message | None:
        with self._filled:
            if not self._filled.wait_for(lambda: self._messages, timeout_s):
                return None
            message = self._messages.popleft()
            self._free_bytes += _size(message)
            self.waiting[message.kind] -= 1
            return message


def _size(message: Message) -> int:
    return len(message.node) + len(message.payload) + _OVERHEAD_BYTES
