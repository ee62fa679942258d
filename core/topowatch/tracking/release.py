"""When a frame is complete enough to go to the estimator, and when late readings and scans need a solve."""

import math

from msgspec import Struct

from topowatch.tracking.intake import Intake

_OPEN_FRAMES = 2  # the newest frames may still be arriving node by node
_MOST_PATIENCE = 12  # frames that a slow device may hold the others up
_USUAL = 16  # frames that say which columns stream
_RELAXES_AFTER = 256  # frames
_REVISION_S = 0.5
_SCAN_S, _SLOWEST_SCAN_S, _NODES_PER_SCAN_S = 0.25, 4.0, 2000

Progress = tuple[float, float]  # the positions of the newest frame released and of the newest scan
_NO_PROGRESS = (-math.inf, -math.inf)


class ReleaseState(Struct):
    count: int = 0
    position: float = -math.inf  # of the newest frame released
    patience: int = _OPEN_FRAMES
    revised: float = math.inf  # the position of the oldest released frame that has gained readings
    revised_at: Progress = _NO_PROGRESS
    solved_scans: tuple[int, float] = (0, -math.inf)  # how many there had been, and the newest
    reviewed_at: Progress = _NO_PROGRESS


class Release:
    """A stepwise estimator sees each frame once, so it must get it neither late nor half filled."""

    def __init__(self, intake: Intake, stepwise: bool, state: ReleaseState | None = None) -> None:
        self.state = state or ReleaseState()
        self._intake, self._stepwise = intake, stepwise

    @property
    def first_waiting(self) -> int:
        return int(self._intake.window.position.searchsorted(self.state.position, "right"))

    @property
    def progress(self) -> Progress:
        return self.state.position, self._intake.scans.newest

    def next_frame(self, finished: bool) -> int | None:
        """The next frame to take, if it is due. With `finished`, no more readings are expected."""
        window, state = self._intake.window, self.state
        frame = size = len(window)
        while frame and size - frame <= _OPEN_FRAMES and window.time_of(frame - 1)[1] > state.position:
            frame -= 1  # seldom more wait, and this is quicker than a search
        frame = self.first_waiting if size - frame > _OPEN_FRAMES else frame
        if frame == size or not self._is_due(frame, size - frame - 1, finished):
            return None
        state.position = window.position.item(frame)
        state.count += 1
        if state.count % _RELAXES_AFTER == 0:
            state.patience = max(_OPEN_FRAMES, state.patience - 1)
        return frame

    def note(self, position: float) -> None:
        """A reading has been stored in the frame here. If that came a little too late, wait longer."""
        state, window = self.state, self._intake.window
        if position > state.position:
            return
        lateness = len(window) - int(window.position.searchsorted(position))
        if state.patience < lateness <= _MOST_PATIENCE:
            state.patience = lateness
        if state.revised == math.inf:
            state.revised_at = self.progress
        state.revised = min(state.revised, position)

    @property
    def needs_solve(self) -> bool:
        """A burst of late readings does not move the feed's time on, so the solve comes after it."""
        intake, state = self._intake, self.state
        if state.revised < math.inf and self._has_passed(state.revised_at, _REVISION_S):
            return True
        count, newest = state.solved_scans
        if intake.scanned == count:
            return False
        interval = min(max(_SCAN_S, len(intake.window.nodes) / _NODES_PER_SCAN_S), _SLOWEST_SCAN_S)
        # RTUs that scan in step do not move the time on either, but they come to the end of a round.
        return intake.scans.newest >= newest + interval or intake.scanned - count >= intake.scan_round

    def solved(self) -> None:
        self.state.revised = self._intake.scans.revised = math.inf
        self.state.solved_scans = self._intake.scanned, self._intake.scans.newest

    def is_review_due(self, interval: float) -> bool:
        if due := self._has_passed(self.state.reviewed_at, interval):
            self.state.reviewed_at = self.progress
        return due

    def _has_passed(self, since: Progress, interval: float) -> bool:
        return self.state.position > since[0] + interval or self._intake.scans.newest > since[1] + interval

    def _is_due(self, frame: int, newer: int, finished: bool) -> bool:
        if not self._stepwise:
            return newer >= _OPEN_FRAMES
        intake, window, patience = self._intake, self._intake.window, self.state.patience
        if finished or (newer >= patience and intake.has_moved_on(frame, frame + patience)):
            return True
        # Otherwise it must follow on from the last frame, and have every column that the last ones had.
        reported, period = window.reported, intake.clock.period
        if frame < _OPEN_FRAMES or period is None or reported.item(frame) < reported.item(frame - 1):
            return False
        before = slice(max(0, frame - _USUAL), frame)
        follows = window.position[frame] - window.position[frame - 1] < 1.5 * period
        return bool(follows and (window.reports[:, frame] >= window.reports[:, before].max(axis=1)).all())
