"""A tracker fed from a full recording, which can act out interrogation."""

from collections.abc import Collection, Iterator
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
    """Responses are hidden from the estimator but for every `heartbeat`-th frame; None hides nothing.

    With `metered`, those nodes stream, and the others are dark until they are asked.
    """

    def __init__(
        self,
        recording: Frames,
        heartbeat: int | None,
        model: str,
        *,
        metered: Collection[str] | None = None,
        **options: Any,
    ) -> None:
        recorded = {column.node for column in recording.columns}
        self._hidden = (
            recorded - set(metered or ()) if heartbeat is not None or metered is not None else set()
        )
        super().__init__(model, ask=self._hidden, **options)
        self._recording = self._streamed = recording
        self._columns = self._window.locate(recording.columns)
        steps = np.diff(recording.t)
        period = np.sort(steps[steps > 0])[np.count_nonzero(steps > 0) // 2] if (steps > 0).any() else np.inf
        self._breaks = set(
            (np.flatnonzero(np.diff(recording.series) | (steps > JUMP_FRAMES * period)) + 1).tolist()
        )
        if metered is not None:
            self._streamed = replace(recording, values=recording.values.copy())
            self._streamed.values[:, [column.node in self._hidden for column in recording.columns]] = np.nan
        elif heartbeat is not None:
            hidden = np.arange(len(recording)) % heartbeat > 0 if heartbeat else np.ones(len(recording), bool)
            self._streamed = replace(recording, values=recording.values.copy())
            self._streamed.values[len(self.options.model.state) :, :, hidden] = np.nan

    def load(self) -> bool:
        """Solve the whole recording at once. False if the network changed in it, so that it needs `play`."""
        if self._estimator.stepwise:
            return False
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
                node = self._paying.pop(0)
                if node in self._replied or len(self._replied) < budget:
                    self._answer(node)
        if self._estimator.stepwise:
            self._solve()

    def spend(self, budget: int) -> Iterator[None]:
        """Ask new nodes, whether or not it pays, until `budget` have been asked. Yields after each."""
        hidden = [self._window.node_index[node] for node in self._hidden]
        for node in list(self._replied):
            self._answer(node)
        while len(self._replied) < min(budget, len(hidden)):
            if self._solved_inputs != self._intake.accepted and not self._unsolved_replies:
                self._solve()
            unasked = np.setdiff1d(hidden, list(self._replied)).astype(int)
            self._answer(int(self._strategy(self._posterior, unasked, self._rng())[0]))
            yield

    def _answer(self, node: int) -> None:
        window = self._window
        self._requests.send(window.nodes[node], float(window.t[0]), float(window.t[-1]))
        self._requests.answer(window.nodes[node])
        own = np.isin(self._columns, window.columns_of[node])
        self._fill(node, self._columns[own], slice(None), np.arange(len(window)), self._in_window()[:, own])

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
