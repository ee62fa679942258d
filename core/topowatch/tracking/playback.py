"""A tracker fed from a full recording, which can act out interrogation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from topowatch.acquisition import Strategy, strategy_for
from topowatch.arrays import Floats
from topowatch.frames import Frames
from topowatch.posterior import Posterior
from topowatch.tracking.clock import JUMP_FRAMES
from topowatch.tracking.tracker import Tracker


class Playback(Tracker):
    """Responses are hidden from the estimator but for every `heartbeat`-th frame; None hides nothing."""

    def __init__(self, recording: Frames, heartbeat: int | None, model: str, **options: Any) -> None:
        super().__init__(model, ask="none" if heartbeat is None else "all", **options)
        self._recording = self._streamed = recording
        self._columns = self._window.locate(recording.columns)
        steps = np.diff(recording.t)
        period = np.sort(steps[steps > 0])[np.count_nonzero(steps > 0) // 2] if (steps > 0).any() else np.inf
        self._breaks = set(
            (np.flatnonzero(np.diff(recording.series) | (steps > JUMP_FRAMES * period)) + 1).tolist()
        )
        if heartbeat is not None:
            hidden = np.arange(len(recording)) % heartbeat > 0 if heartbeat else np.ones(len(recording), bool)
            self._streamed = replace(recording, values=recording.values.copy())
            self._streamed.values[len(self.options.model.state) :, :, hidden] = np.nan

    def load(self) -> bool:
        """Solve the whole recording at once. False if the network changed in it, so that it needs `play`."""
        for start, stop in pairwise([0, *sorted(self._breaks), len(self._streamed)]):
            self._append(start, stop)
        self._solve()
        return all(event["type"] == "gap" for event in self._history)

    def play(self, budget: int) -> None:
        """Go frame by frame as a live feed would, answering the requests of up to `budget` distinct nodes."""
        for frame in range(len(self._streamed)):
            self._append(frame, frame + 1)
            self._advance()
            while self._paying and self._may_ask:
                column = self._paying.pop(0)
                if column in self._replied or len(self._replied) < budget:
                    self._answer(column)

    def spend(self, budget: int) -> Iterator[None]:
        """Ask new nodes, whether or not it pays, until `budget` have been asked. Yields after each."""
        count = len(self._window.nodes)
        for column in list(self._replied):
            self._answer(column)
        while len(self._replied) < min(budget, count):
            if self._solved_inputs != self._intake.accepted and not self._unsolved_replies:
                self._solve()
            unasked = np.setdiff1d(np.arange(count), list(self._replied))
            self._answer(int(self._strategy(self._posterior, unasked, self._rng())[0]))
            yield

    def _answer(self, column: int) -> None:
        window = self._window
        self._requests.send(window.nodes[column], float(window.t[0]), float(window.t[-1]))
        self._requests.answer(window.nodes[column])
        self._fill(column, slice(None), np.arange(len(window)), self._in_window()[:, column])

    def _in_window(self) -> Floats:
        return self._recording.values[:, :, self.frames - len(self._window) : self.frames]

    def _choose_strategy(self) -> Strategy:
        def oracle(posterior: Posterior) -> tuple[Floats, Floats]:
            return self._estimator.misfit(replace(self._readings(), values=self._in_window()), posterior)

        return strategy_for(self.options, oracle)

    def _append(self, start: int, stop: int) -> None:
        if start in self._breaks:
            self._intake.begin_series(float(self._streamed.t[start]))
        self._intake.extend(
            self._streamed.t[start:stop], self._columns, self._streamed.values[:, :, start:stop]
        )
