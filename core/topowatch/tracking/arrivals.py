"""When readings arrive by the caller's clock, which tells a flowing feed from a paused or dead one."""

from collections import deque
from typing import Any

_MIN_PAUSE_S = 1.0


class Arrivals:
    def __init__(self, stale_after: float) -> None:
        self.stale_after = stale_after
        self._now: float | None = None
        self._last = 0.0
        self._gaps: deque[float] = deque(maxlen=5)
        self._last_frame: float | None = None

    def tick(self, now: float) -> None:
        if self._now is None:
            self._last = now
        self._now = now

    def note(self, new_frame: bool) -> None:
        if self._now is None:
            return
        self._last = self._now
        if new_frame:
            if self._last_frame is not None:
                self._gaps.append(self._now - self._last_frame)
            self._last_frame = self._now

    def checkpoint(self) -> list[Any]:
        return [self._now, self._last, self._last_frame, list(self._gaps)]

    def restore(self, saved: list[Any]) -> None:
        self._now, self._last, self._last_frame, gaps = saved
        self._gaps.extend(gaps)

    @property
    def stale(self) -> bool:
        return self._silence > self.stale_after

    @property
    def paused(self) -> bool:
        """Whether the next frame is well overdue."""
        silence = self._silence
        return silence > self.stale_after or (
            silence > _MIN_PAUSE_S and silence > 2 * max(self._gaps, default=0.0)
        )

    @property
    def _silence(self) -> float:
        return 0.0 if self._now is None else self._now - self._last
