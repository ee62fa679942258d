"""What is refused on arrival, before it costs the journal or the worker anything."""

from topowatch.frames import MAX_NODES

MAX_MESSAGE_BYTES = 16 * 2**20
MAX_OBS_BYTES = 2**18
RATE = 2000  # messages a second, on one node's topic; each KiB counts as a further message
BURST = 400_000  # what a broker hands over after an outage must fit


class Limits:
    def __init__(self) -> None:
        self._spent_until: dict[tuple[str, str], float] = {}

    def refusal(self, kind: str, node: str, size: int, now: float) -> tuple[str, str] | None:
        """The reason and the cause, if this message is past a limit."""
        if size > (limit := MAX_OBS_BYTES if kind == "obs" else MAX_MESSAGE_BYTES):
            return "oversize", f"it has {size:,} bytes, and the limit is {limit:,}; split it"
        if kind not in ("obs", "reply"):
            return None
        key = kind, node[:1000]
        until = max(self._spent_until.get(key, now), now) + (1 + size // 1024) / RATE
        if until > now + BURST / RATE:
            return "rate", f"this topic has long had more than {RATE:,} messages a second; check its device"
        if len(self._spent_until) > 2 * MAX_NODES and key not in self._spent_until:
            self._spent_until.clear()
        self._spent_until[key] = until
        return None
