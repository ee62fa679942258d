"""When readings arrive by the caller's clock, which tells a flowing feed from a paused or dead one."""

from collections import deque

from msgspec import Struct

_MIN_PAUSE_S = 1.0


class ArrivalsState(Struct):
    now: float | None
    last: float
    last_frame: float | None
    gaps: list[float]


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

    def checkpoint(self) -> ArrivalsState:
        return ArrivalsState(self._now, self._last, self._last_frame, list(self._gaps))

    def restore(self, saved: ArrivalsState) -> None:
        self._now, self._last, self._last_frame = saved.now, saved.last, saved.last_frame
        self._gaps = deque(saved.gaps, self._gaps.maxlen)

    @property
    def stale(self) -> bool:
        return self.silence > self.stale_after

    @property
    def paused(self) -> bool:
        """Whether the next frame is well overdue."""
        silence = self.silence
        return silence > self.stale_after or (
            silence > _MIN_PAUSE_S and silence > 2 * max(self._gaps, default=0.0)
        )

    @property
    def silence(self) -> float:
        return 0.0 if self._now is None else self._now - self._last
