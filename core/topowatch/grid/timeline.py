"""When the grid last stepped, and when it is time to look at it."""

import math
from collections import deque
from dataclasses import dataclass, field

from topowatch.grid.detector import REACH
from topowatch.grid.episode import Span

_FAULT_CYCLES = 6.02
_LEAST_FRAMES, _FIRST_LOOK = 4, 8
_UNTRIED, _LEAST_ODDS = 3, 0.01  # the steps in which a change is as likely as not
ODDS_AT_START = 0.04  # that the model is wrong from the first frame
_MATURE = 32  # frames after a step, from when they can serve as the baseline for the next
_LONGEST_CHAIN = 32  # frames: steps that follow each other for longer are set against a newer baseline


@dataclass
class Timeline:
    frames: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=REACH + 2))  # position, t
    before: Span | None = None  # the steady frames before the step
    start: tuple[float, float] = (-math.inf, -math.inf)  # the first steady frame since
    steady: int = 0  # frames
    chain: int = 0  # frames since `before`
    young: bool = True  # the step is still being looked at
    abrupt: bool = True  # its frame is certain
    quiet: int = 0  # steps since a branch last changed
    looked: int = 0  # how many steady frames there were at the last look

    @property
    def position(self) -> float:
        return self.frames[-1][0] if self.frames else -math.inf

    @property
    def held_s(self) -> float:
        return self.frames[-1][1] - self.start[1]

    @property
    def ready(self) -> bool:
        """Whether the step has lasted too long to be a fault that was cleared."""
        # Time that runs backward is a new series, and no fault.
        return self.before is None or (self.steady >= _LEAST_FRAMES and not 0 <= self.held_s <= self._fault_s)

    @property
    def branch_odds(self) -> float:
        """The more steps that have passed with no change to a branch, the less likely is one at the next."""
        odds = max(min(1.0, _UNTRIED / max(self.quiet, 1)), _LEAST_ODDS)
        return odds if self.before else ODDS_AT_START

    @property
    def due(self) -> bool:
        least = _FIRST_LOOK if self.before is None else 0
        return self.young and self.ready and self.steady >= max(min(2 * self.looked, _MATURE), least)

    @property
    def _fault_s(self) -> float:
        """Sensors on a 60 Hz grid report 30, 60 or 120 times a second. Any other grid may be at 50 Hz."""
        rate = (self.steady - 1) / self.held_s if self.held_s else 0.0
        return _FAULT_CYCLES / (60 if any(abs(rate - usual) < 0.5 for usual in (30, 60, 120)) else 50)

    def advance(self, position: float, t: float) -> None:
        if not self.frames:
            self.start = position, t
        self.frames.append((position, t))
        self.steady += 1
        self.chain += 1

    def step(self, age: int, *, abrupt: bool) -> None:
        """The last `age` frames differ from those before them."""
        if age >= min(self.steady, len(self.frames)):
            return
        if not self.young or (self.looked and (self.before is None or self.chain > _LONGEST_CHAIN)):
            self.before, self.chain = (self.start[0], self.frames[-age - 1][0]), age
            self.quiet += 1
        self.start, self.steady, self.looked = self.frames[-age], age, 0
        self.young, self.abrupt = True, abrupt

    def relocate(self, age: int) -> None:
        """More frames have placed a faint step better."""
        if self.before and 0 < age < len(self.frames) and self.frames[-age - 1][0] > self.before[0]:
            self.before = self.before[0], self.frames[-age - 1][0]
            self.start, self.steady, self.chain = self.frames[-age], age, age

    def note_look(self) -> None:
        self.looked = self.steady
        self.young = self.young and self.steady < _MATURE
