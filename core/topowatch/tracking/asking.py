"""Who is worth asking, for which times, and where a reply's readings go."""

import math
from collections.abc import Collection

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats
from topowatch.frames import Device, Frames
from topowatch.options import Options
from topowatch.tracking.channels import RTU
from topowatch.tracking.clock import LATENESS_S
from topowatch.tracking.intake import Intake

_REPLY_SCANS = 24  # a longer reply is thinned, so that it does not push every other scan out


class AskingState(Struct):
    replied: list[str]
    unsolved: list[str]
    paying: list[str]
    covered: dict[str, float] = {}


class Asking:
    def __init__(self, options: Options, intake: Intake, allowed: Collection[str] | None) -> None:
        self.replied: dict[int, None] = {}  # nodes, in order
        self.unsolved: set[int] = set()  # those that have replied since the last solve
        self.paying: list[int] = []  # the nodes worth asking, best first
        self._model, self._intake, self._allowed = options.model, intake, allowed
        self._covered: dict[str, float] = {}  # the position up to which a node's reply went to the scans
        self._askable = -1, np.zeros(0, bool)

    def askable(self, silent: Collection[Device]) -> Bools:
        """Per node: whether it may be asked. One whose responses stream is not, unless they have stopped."""
        intake, window, scans = self._intake, self._intake.window, self._intake.scans
        if self._askable[0] != intake.accepted:
            askable = np.full(len(window.nodes), bool(self._model.response))
            if self._allowed is not None:
                askable &= np.array([node in self._allowed for node in window.nodes], bool)
            if askable.any():
                askable &= ~window.streaming()
                scanning = np.asarray(~np.isnan(scans.values[window.responses, :, -8:]).all(axis=(0, 2)))
                for node in np.unique(scans.owner[scanning]).tolist():
                    own = (scans.columns[at] for at in scans.columns_of[node] if scanning[at])
                    if any(one in intake.channels.column_index and one.sender not in silent for one in own):
                        askable[window.node_index[scans.nodes[node]]] = False
            self._askable = intake.accepted, askable
        return self._askable[1]

    def span(self, node: int) -> tuple[float, float] | None:
        """The times to ask a node for. None if it has given all of them, or has said that it cannot."""
        intake, window = self._intake, self._intake.window
        if (newest := intake.newest) is None:
            return None
        covered = self._covered.get(window.nodes[node], -math.inf) + window.t_offset
        if self._has_frames and covered == -math.inf:
            if not len(times := window.unrequested(node)):
                return None
            return float(times[0] if node in self.replied else window.t[window.first_recent]), newest
        start = max(covered, newest - LATENESS_S, intake.clock.series_start)
        return (start, newest) if covered < newest - (intake.clock.scan_period or 1.0) else None

    def take(self, node: str, reply: Frames, until: float | None) -> bool:
        """Store a reply, which had no more for the times up to `until`. False if it brought nothing."""
        intake, window = self._intake, self._intake.window
        frames, given = window.match(reply.t, intake.tolerance), ~np.isnan(reply.values)
        framed = np.ones(len(reply.columns), bool)
        if intake.by_device:
            angled = np.asarray(given[intake.angles][:, :, frames >= 0].any(axis=(0, 2)))
            devices = {column.sender for column, has in zip(reply.columns, angled, strict=True) if has}
            framed = np.array(
                [c.sender in devices or intake.channels.kind_of(c) > RTU for c in reply.columns]
            )
        useful = given if self._model.electrical else given[window.responses]
        in_frames = bool(useful[:, framed][:, :, frames >= 0].any())
        if in_frames:
            known = window.t[window.first_open :]
            stop = 0 if until is None else window.first_open + int(known.searchsorted(until, "right"))
            places = np.flatnonzero(framed)
            for at, column in zip(places, window.locate([reply.columns[at] for at in places]), strict=True):
                window.fill(column, slice(0, stop), frames[frames >= 0], reply.values[:, at, frames >= 0])
        if not self._scan(reply, ~framed & given.any(axis=(0, 2))) and not in_frames:
            return False
        if in_frames:
            self._covered.pop(node, None)
        elif until is not None:
            self._covered[node] = until - window.t_offset
        self.note_reply(window.node_index[node])
        return True

    def note_reply(self, node: int) -> None:
        self.replied[node] = None
        self.unsolved.add(node)
        self.paying = [other for other in self.paying if other != node]
        self._intake.accepted += 1

    def checkpoint(self) -> AskingState:
        nodes = self._intake.window.nodes
        listed = ([nodes[at] for at in each] for each in (self.replied, sorted(self.unsolved), self.paying))
        return AskingState(next(listed), next(listed), next(listed), self._covered)

    def restore(self, saved: AskingState) -> None:
        index = self._intake.window.node_index
        self.replied = {index[node]: None for node in saved.replied if node in index}
        self.unsolved = {index[node] for node in saved.unsolved if node in index}
        allowed = (node for node in saved.paying if self._allowed is None or node in self._allowed)
        self.paying, self._covered = [index[node] for node in allowed if node in index], saved.covered

    @property
    def _has_frames(self) -> bool:
        window, newest = self._intake.window, self._intake.newest or 0.0
        return window.first_open < len(window) and window.t[-1] >= newest - LATENESS_S

    def _scan(self, reply: Frames, columns: Bools) -> bool:
        intake, window = self._intake, self._intake.window
        newest = (intake.newest or 0.0) + intake.clock.patience
        values: Floats = reply.values[:, columns]
        usable = (
            ~np.isnan(values).all(axis=(0, 1))
            & (reply.t <= newest)
            & (reply.t >= newest - intake.clock.reach)
        )
        times = [at for at in np.flatnonzero(usable).tolist() if not window.is_late(reply.t[at], 0.0)]
        if times:
            places = intake.scans.locate([reply.columns[at] for at in np.flatnonzero(columns)])
            for at in times[:: -(1 + len(times) // _REPLY_SCANS)]:
                has = ~np.isnan(values[:, :, at]).all(axis=0)
                intake.scans.put(window.position_of(reply.t.item(at)), places[has], values[:, has, at])
        return bool(times)
