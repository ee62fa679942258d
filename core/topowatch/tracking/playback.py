"""A tracker fed from a full recording, which can act out interrogation."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from topowatch.acquisition import Strategy, strategy_for
from topowatch.arrays import Floats
from topowatch.posterior import Posterior
from topowatch.recorded import Progress, Recorded, blocks
from topowatch.tracking.clock import JUMP_FRAMES
from topowatch.tracking.tracker import Tracker

_PROGRESS_FRAMES = 32


class Playback(Tracker):
    """Responses are hidden from the estimator but for every `heartbeat`-th frame; None hides nothing.

    With `metered`, those nodes stream, and the others are dark until they are asked.
    """

    def __init__(
        self,
        recording: Recorded,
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
        self._recording, self._heartbeat = recording, heartbeat
        self._columns = self._window.locate(recording.columns)
        steps = np.diff(recording.t)
        period = np.sort(steps[steps > 0])[np.count_nonzero(steps > 0) // 2] if (steps > 0).any() else np.inf
        self._breaks = set(
            (np.flatnonzero(np.diff(recording.series) | (steps > JUMP_FRAMES * period)) + 1).tolist()
        )
        self._dark = (
            None if metered is None else [column.node in self._hidden for column in recording.columns]
        )
        self._held = 0, recording.select(slice(0, 0)).values  # from this frame on, with nothing hidden

    def load(self) -> bool:
        """Solve the whole recording at once. False if the network changed in it, so that it needs `play`."""
        if self._estimator.stepwise:
            return False
        shown = self._shown(self._recording.select(slice(None)).values)
        for start, stop in pairwise([0, *sorted(self._breaks), len(self._recording)]):
            self._append(shown[:, :, start:stop])
        self._solve()
        return all(event["type"] == "gap" for event in self._history)

    def play(self, budget: int, progress: Progress | None = None) -> None:
        """Go frame by frame as a live feed would, answering the requests of up to `budget` distinct nodes."""
        for block in blocks(self._recording):
            shown = self._shown(block.values)
            for frame in range(len(block)):
                self._append(shown[:, :, frame : frame + 1])
                self._advance()
                while self._paying and self._may_ask:
                    node = self._paying.pop(0)
                    within = node in self._replied or len(self._replied) < budget
                    if within and len(self._window.unrequested(node)):
                        self._answer(node)
                if progress is not None and not self.frames % _PROGRESS_FRAMES:
                    progress("Inferring", self.frames / len(self._recording))
        if self._estimator.stepwise or self.options.network is not None:
            self._solve()

    def spend(self, budget: int) -> Iterator[None]:
        """Ask new nodes, whether or not it pays, until `budget` have been asked. Yields after each."""
        hidden = [self._window.node_index[node] for node in self._hidden]
        for node in list(self._replied):
            self._catch_up(node)
        if self._replied:
            self._solve()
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

    def _catch_up(self, node: int) -> None:
        """Bring in what a node that has been asked has buffered since."""
        window, values = self._window, self._in_window()
        for place in np.flatnonzero(np.isin(self._columns, window.columns_of[node])):
            window.fill(self._columns[place], slice(None), np.arange(len(window)), values[:, place])
        self._intake.accepted += 1

    def _in_window(self) -> Floats:
        """The recording's own values for the frames of the window, which only ever moves on."""
        (first, held), start = self._held, self.frames - len(self._window)
        if self.frames > first + held.shape[2]:
            ahead = slice(start, self.frames + len(self._window))
            first, held = self._held = start, self._recording.select(ahead).values
        return held[:, :, start - first : self.frames - first]

    def _choose_strategy(self) -> Strategy:
        def oracle(posterior: Posterior) -> tuple[Floats, Floats]:
            return self._estimator.misfit(replace(self._readings(), values=self._in_window()), posterior)

        return strategy_for(self.options, oracle)

    def _shown(self, values: Floats) -> Floats:
        """What would have streamed of the next frames."""
        if self._dark is not None:
            values = values.copy()
            values[:, self._dark] = np.nan
        elif self._heartbeat is not None:
            values, frames = values.copy(), self.frames + np.arange(values.shape[2])
            hidden = frames % self._heartbeat > 0 if self._heartbeat else slice(None)
            values[self._window.responses, :, hidden] = np.nan
        return values

    def _append(self, values: Floats) -> None:
        start = self.frames
        t = self._recording.t[start : start + values.shape[2]]
        if start in self._breaks:
            self._intake.begin_series(float(t[0]))
        self._intake.extend(t, self._columns, values)
