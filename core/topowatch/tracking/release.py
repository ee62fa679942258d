"""When a frame is complete enough to go to the estimator."""

import math
from typing import Any

from topowatch.tracking.window import Window

_OPEN_FRAMES = 2  # the newest frames may still be arriving node by node
_MOST_PATIENCE = 12  # frames that a slow device may hold the others up
_LONGEST_WAIT = 60  # frames; longer than a wrong clock can run ahead unrefused
_USUAL = 16  # frames that say which columns stream
_RELAXES_AFTER = 256  # frames


class Release:
    """A stepwise estimator sees each frame once, so it must get it neither late nor half filled."""

    def __init__(self, window: Window, stepwise: bool) -> None:
        self.count = 0
        self._window, self._stepwise = window, stepwise
        self._position = -math.inf  # of the newest frame released
        self._patience = _OPEN_FRAMES

    @property
    def first_waiting(self) -> int:
        return int(self._window.position.searchsorted(self._position, "right"))

    def next_frame(self, period: float | None, finished: bool) -> int | None:
        """The next frame to take, if it is due. With `finished`, no more readings are expected."""
        window, frame = self._window, self.first_waiting
        newer = len(window) - frame - 1
        if newer < 0 or not (self._due(frame, newer, period, finished)):
            return None
        self._position = window.position.item(frame)
        self.count += 1
        if self.count % _RELAXES_AFTER == 0:
            self._patience = max(_OPEN_FRAMES, self._patience - 1)
        return frame

    def note(self, frame: int) -> None:
        """A reading has been stored in this frame. If that came too late, wait longer from now on."""
        lateness = len(self._window) - frame
        if self._patience < lateness <= _MOST_PATIENCE and frame < self.first_waiting:
            self._patience = lateness

    def checkpoint(self) -> list[Any]:
        return [self.count, self._position, self._patience]

    def restore(self, saved: list[Any]) -> None:
        self.count, self._position, self._patience = saved

    def _due(self, frame: int, newer: int, period: float | None, finished: bool) -> bool:
        if not self._stepwise:
            return newer >= _OPEN_FRAMES
        if finished or newer >= _LONGEST_WAIT:
            return True
        window, before = self._window, slice(max(0, frame - _USUAL), frame)
        reported = window.reported
        usual = max(reported[before].tolist(), default=0.0)
        # Most of the feed must have moved on, and not just a device whose clock runs ahead.
        if newer >= self._patience and 2 * reported[frame + self._patience :].max() >= usual:
            return True
        if frame < _OPEN_FRAMES or period is None or reported[frame] < usual:
            return False
        follows = window.position[frame] - window.position[frame - 1] < 1.5 * period
        return bool(follows and (window.reports[:, frame] >= window.reports[:, before].max(axis=1)).all())
