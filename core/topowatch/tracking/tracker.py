"""Observations, replies, ticks and acknowledgements in; events and requests out."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from topowatch.acquisition import WORTH_ASKING, Strategy, strategy_for
from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.events import Change, Event, Outcome, Request
from topowatch.frames import Column, Frames, as_frames, as_id, as_reply
from topowatch.options import Options, check_positive
from topowatch.posterior import Finding, Posterior
from topowatch.registry import estimator_for
from topowatch.tracking import saving
from topowatch.tracking.arrivals import Arrivals
from topowatch.tracking.clock import Sample
from topowatch.tracking.departures import Departures
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.expected import unmatched
from topowatch.tracking.intake import Intake
from topowatch.tracking.normal import NormalTopology
from topowatch.tracking.release import Release
from topowatch.tracking.requests import Requests
from topowatch.tracking.window import Window

_MIN_FRAMES_TO_ASK = 3
_NODES_PER_REPLY = 400  # a larger network takes several replies between solves
KEPT_EVENTS = 10_000

# The matrix products are small. On a busy machine, threads that wait for each other cost more than they save.
_one_blas_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


class Tracker:
    """Follows one network. It has no clock but `tick`, and is not thread-safe."""

    def __init__(
        self,
        model: str,
        *,
        ask: str | Collection[str] | None = None,
        ask_rate: float | None = None,
        ask_timeout: float | None = None,
        stale_after: float | None = None,
        **options: Any,
    ) -> None:
        self.options = Options.parse(model, **options)
        self._strategy = self._choose_strategy()
        self._allowed = _allowed_nodes(ask)
        self._requests = Requests(
            _positive("ask_rate", ask_rate, 50), _positive("ask_timeout", ask_timeout, 5)
        )
        self._arrivals = Arrivals(_positive("stale_after", stale_after, 10))
        self._estimator = estimator_for(self.options)
        self._window = Window(self.options, self._estimator.stepwise)
        self._intake = Intake(self._window, self._record, self._begin_again)
        self._normal = NormalTopology() if self.options.network is None else Departures()
        self._suspects: set[tuple[str, str | None]] = set()
        self._history: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._fresh: list[Event] = []
        self._event_count = 0
        self._solves = 0
        self._revision = 0, (0, 0, False, False)
        self._begin()

    def _begin(self) -> None:
        network = self.options.network
        if network is not None and self.options.model.electrical:
            self._window.locate([Column(node) for node in network.nodes])
        self._release = Release(self._window, self._estimator.stepwise)
        self._replied: dict[int, None] = {}  # nodes, in order
        self._unsolved_replies: set[int] = set()
        self._solved_inputs = 0
        self._posterior = Posterior.blank(0)
        self._paying: list[int] = []  # the nodes worth asking, best first
        self._preview = -1, self._posterior
        self._warned = self._posterior, self._posterior
        self._askable_at = -1, np.zeros(0, bool)

    def _begin_again(self) -> None:
        self._estimator = estimator_for(self.options)
        self._begin()

    def observe(
        self,
        t: Any,
        fields: Mapping[str, Any],
        nodes: Iterable[Any] | None = None,
        branches: Iterable[Any] | None = None,
        devices: Iterable[Any] | str | None = None,
    ) -> Outcome:
        """Take one frame, or part of one, or a block of (frames, nodes) arrays."""
        if t is None:
            raise InputError("t is missing; give the time in seconds")
        return self.take(as_frames(self.options, t, fields, nodes, branches, devices))

    def take(self, frames: Frames) -> Outcome:
        """Like `observe`, for readings that have been checked."""
        intake = self._intake
        if not frames.values.size:
            raise InputError("there are no readings; give at least one node and one frame")
        before = intake.accepted, intake.frames
        for frame, time in enumerate(frames.t.tolist()):
            if (stored := intake.admit(Sample(time, frames.columns, frames.values[:, :, frame]))) is not None:
                self._release.note(stored)
            self._advance()
        if intake.accepted > before[0]:
            self._arrivals.note(new_frame=intake.frames > before[1])
        return self._outcome()

    def reply(self, node: str, payload: Mapping[str, Any]) -> Outcome:
        """Take a node's answer to a request: `{"id": ..., "t": [...], <field>: [...]}`."""
        node = as_id(node)
        reply = as_reply(self.options, node, payload)
        if node not in self._requests.sent:
            self._intake.reject(
                "unsolicited", f"node {node!r} replied but was never asked; send readings as observations"
            )
            return self._outcome()
        request, window = self._requests.sent[node].request, self._window
        frames = window.match(reply.t, self._intake.tolerance)
        values = reply.values[:, :, frames >= 0]
        answers = node in self._requests.pending and payload.get("id") in (request["id"], None)
        model = self.options.model
        if np.isnan(values if model.electrical else values[len(model.state) :]).all():
            if answers:
                self._requests.fail(node, "empty")
            return self._outcome()
        known, columns = window.t[window.first_open :], window.locate(reply.columns)
        covered = slice(
            0, window.first_open + int(known.searchsorted(request["to"], "right")) if answers else 0
        )
        if answers or node not in self._requests.pending:
            self._requests.answer(node)
        self._fill(window.node_index[node], columns, covered, frames[frames >= 0], values)
        return self._outcome()

    def tick(self, now: float) -> Outcome:
        """Tell the time, in seconds on any steady clock, for time-outs, the rate limit and staleness."""
        self._requests.tick(now)
        self._arrivals.tick(now)
        unsolved = self._arrivals.paused and self._solved_inputs != self._intake.accepted
        if unsolved and self._estimator.stepwise:
            self._advance(paused=True)
        if unsolved and (self._estimator.stepwise or self._askable().any()):
            self._solve()
        return self._outcome()

    def dispatched(self, now: float) -> None:
        """Tell when the requests just returned have left. Otherwise their time runs from the next tick."""
        self._requests.date(now)

    def acknowledge(self, ids: Iterable[str], note: str = "") -> Outcome:
        """Make these changes, and no others, part of the normal topology."""
        for change in self._normal.acknowledge([ids] if isinstance(ids, str) else list(ids)):
            self._announce("acknowledged", change | {"note": note})
        return self._outcome()

    def estimate(self) -> Estimate:
        """The present answer. Asking for it has no effect on later events."""
        if self._preview[0] != self._intake.accepted:
            with _one_blas_thread():
                posterior = self._estimator.preview(self._readings(), self._rng())
            self._preview = self._intake.accepted, self._with_unmatched(posterior)
        return Estimate(
            model=self.options.model.name,
            nodes=self._window.nodes[: len(self._preview[1].noise_sd)],
            posterior=self._preview[1],
            min_probability=self.options.min_probability,
            t=self._window.newest,
            frames=self.frames,
            settled=self._settled,
            stale=self._stale,
            changes=self._normal.changes,
            events=list(self._history),
            interrogated=list(self._requests.sent),
        )

    def checkpoint(self) -> bytes:
        """All that `restore` needs, as MessagePack."""
        return saving.checkpoint(self)

    def restore(self, checkpoint: bytes | bytearray) -> bool:
        """Go on from a checkpoint, on a new tracker, whose network may have been updated since.

        False if the estimator's memory was of no use, so that it was rebuilt from the window.
        """
        with _one_blas_thread():
            return saving.restore(self, checkpoint)

    def ledger(self) -> dict[str, Any]:
        """What the events so far have said. It is small enough to be kept with each of them."""
        return saving.ledger(self)

    def adopt(self, ledger: dict[str, Any], events: Iterable[Event]) -> None:
        """Stand by what was announced, even if replaying the same input has led this release elsewhere."""
        saving.adopt(self, ledger, events)

    @property
    def awaited(self) -> list[Request]:
        """The requests that have neither a reply nor a time-out yet."""
        return [sent.request for node, sent in self._requests.sent.items() if node in self._requests.pending]

    @property
    def activity(self) -> tuple[int, ...]:
        """A tick that leaves this as it was can be left out of a replay, if a tick precedes each input."""
        return self._solves, self._requests.count, len(self._requests.pending), len(self._paying)

    @property
    def stale_after(self) -> float:
        return self._arrivals.stale_after

    @property
    def frames(self) -> int:
        return self._intake.frames

    @property
    def rejected(self) -> Counter[str]:
        """Input that was well formed but of no use, by reason."""
        return self._intake.rejected

    @property
    def last_rejection(self) -> str:
        return self._intake.last_rejection

    @property
    def interrogations(self) -> Counter[str]:
        """How many requests were `answered`, `empty`, or met a `timeout`."""
        return self._requests.outcomes

    @property
    def revision(self) -> int:
        """Grows whenever the estimate would differ from the one at the last look."""
        state = (
            self._intake.accepted + self._solved_inputs,
            self._event_count + len(self._requests.sent),
            self._settled,
            self._stale,
        )
        if state != self._revision[1]:
            self._revision = self._revision[0] + 1, state
        return self._revision[0]

    def warm_up(self) -> None:
        """Compile or load the numerical kernels now, so that the first frame does not wait for them."""
        estimator_for(self.options).warm_up()

    def _choose_strategy(self) -> Strategy:
        return strategy_for(self.options)

    def _advance(self, paused: bool = False) -> None:
        """Hand the estimator each frame that has become complete, and solve where it says so."""
        window, intake = self._window, self._intake
        if not (intake.aligned or paused):
            return
        while (frame := self._release.next_frame(intake.period, paused or intake.recorded)) is not None:
            if self._estimator.take(window.view(frame, frame + 1)):
                self._solve(frame + 1)
        if len(window) > 1.25 * window.held + 4:
            self._solve(self._release.first_waiting)

    def _fill(self, node: int, columns: Ints, covered: slice, frames: Any, values: Floats) -> None:
        for place, column in enumerate(columns.tolist()):
            self._window.fill(column, covered, frames, values[:, place])
        self._replied[node] = None
        self._unsolved_replies.add(node)
        self._intake.accepted += 1
        self._paying = [other for other in self._paying if other != node]
        if len(self._unsolved_replies) > len(self._window.nodes) // _NODES_PER_REPLY or not self._paying:
            self._solve()

    def _solve(self, stop: int | None = None) -> None:
        window, rng = self._window, self._rng()
        self._solves += 1
        # A stepwise estimator would take the frames that are still filling, and never see the rest of them.
        live = self._estimator.stepwise and not self._intake.recorded
        readings = self._readings(self._release.first_waiting if live else stop)
        with _one_blas_thread():
            self._posterior, shifts = self._estimator.solve(readings, rng)
        for kind, change in self._compare(shifts):
            self._announce(kind, change)
        suspects = {(suspect["node"], suspect["branch"]): suspect for suspect in self._posterior.suspects}
        for channel, suspect in suspects.items():
            if channel not in self._suspects:
                self._record({"type": "suspect_channel", **suspect, "t": window.newest})
        self._suspects = set(suspects)
        if stop is None:
            self._solved_inputs = self._intake.accepted
        self._preview = (
            (-1 if stop or self._posterior.provisional else self._intake.accepted),
            self._with_unmatched(self._posterior),
        )
        self._unsolved_replies.clear()
        if (outdated := min(len(window) - window.held, len(readings))) > 0:
            self._estimator.retire(window.view(0, outdated))
            window.drop(outdated)
        worth = self._posterior.improvement >= WORTH_ASKING
        askable = self._askable() if worth.any() else worth
        # The improvement says how many to ask, and the strategy whom.
        count = np.count_nonzero(worth & askable)
        self._paying = (
            self._strategy(self._posterior, np.flatnonzero(askable), rng)[:count].tolist() if count else []
        )

    def _with_unmatched(self, posterior: Posterior) -> Posterior:
        """An estimator that returns the same posterior again is answered with the same one too."""
        if posterior is not self._warned[0]:
            absent = unmatched(self.options, self._window.nodes) if self.frames else []
            warned = replace(posterior, warnings=[*posterior.warnings, *absent]) if absent else posterior
            self._warned = posterior, warned
        return self._warned[1]

    def _compare(self, shifts: list[Shift]) -> list[tuple[str, Change]]:
        """The changes that the last solve opens and clears."""
        posterior, window = self._posterior, self._window
        if isinstance(self._normal, NormalTopology):
            return self._normal.update(posterior, shifts, window.nodes)
        return self._normal.update(self._findings(posterior, shifts), window.newest or 0.0)

    def _findings(self, posterior: Posterior, shifts: list[Shift]) -> list[Finding]:
        if posterior.findings is not None:
            return posterior.findings
        from topowatch.tracking.differences import differences  # SciPy is slow to load

        return differences(self.options, posterior, shifts, self._readings())

    def _readings(self, stop: int | None = None) -> Readings:
        return self._window.view(0, stop, tuple(self._replied))

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self.options.seed, self._release.count, len(self._replied)])

    def _askable(self) -> Bools:
        if self._askable_at[0] != self._intake.accepted:
            askable = ~self._window.streaming()
            if self._allowed is not None:
                askable &= np.array([node in self._allowed for node in self._window.nodes], bool)
            self._askable_at = self._intake.accepted, askable
        return self._askable_at[1]

    @property
    def _may_ask(self) -> bool:
        # A reply is only as long as the feed so far. While that is short and still growing, waiting is free.
        return self._posterior.ripe or (self._arrivals.paused and self.frames >= _MIN_FRAMES_TO_ASK)

    def _next_requests(self) -> list[Request]:
        if not (self._paying and self._may_ask and self._requests.may_send):
            return []
        window = self._window
        for node in list(self._paying):
            if self._requests.is_free(window.nodes[node]):
                if not len(times := window.unrequested(node)):
                    self._paying.remove(node)
                    continue
                start = window.t[window.first_open] if node not in self._replied else times[0]
                return [self._requests.send(window.nodes[node], float(start), float(window.t[-1]))]
        return []

    @property
    def _settled(self) -> bool:
        if not self.frames:
            return False
        nodes, requests = self._window.nodes, self._requests
        # A node that has failed to answer is retried, but nobody should wait on it.
        if any(
            not requests.failures[node] for node in (*requests.pending, *(nodes[k] for k in self._paying))
        ):
            return False
        return (
            self._posterior.ripe or self._solved_inputs == self._intake.accepted or not self._askable().any()
        )

    @property
    def _stale(self) -> bool:
        return self.frames > 0 and self._arrivals.stale

    def _announce(self, kind: str, change: Change) -> None:
        self._record({"type": kind, **change, "t": self._window.newest, "change": change["id"]})

    def _record(self, event: Event) -> None:
        self._event_count += 1
        event["id"] = f"e{self._event_count}"
        self._history.append(event)
        self._fresh.append(event)

    def _outcome(self) -> Outcome:
        events, self._fresh = self._fresh, []
        return Outcome(events, self._next_requests())


def _positive(name: str, given: float | None, default: float) -> float:
    if given is None:
        return default
    check_positive(name, given)
    return given


def _allowed_nodes(ask: str | Collection[str] | None) -> frozenset[str] | None:
    if not isinstance(ask, str):
        return None if ask is None else frozenset(map(as_id, ask))
    if ask not in ("all", "none"):
        raise InputError(f"ask is {ask!r}; give 'all', 'none' or a list of node ids")
    return None if ask == "all" else frozenset()
