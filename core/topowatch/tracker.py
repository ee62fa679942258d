"""Observations, replies, ticks and acknowledgements in; events and requests out."""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import ValidationError
from threadpoolctl import ThreadpoolController

from topowatch.acquisition import WORTH_ASKING, Strategy, strategy_for
from topowatch.arrays import Bools
from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.events import KEPT_EVENTS, Event, Outcome, Request
from topowatch.frames import Column, Frames, as_frames, as_id, as_reply
from topowatch.models import Model
from topowatch.options import PlannedOutage, check_positive
from topowatch.parsing import parse_options
from topowatch.posterior import Caveat, Posterior
from topowatch.registry import estimator_for, most_nodes
from topowatch.text import first_few
from topowatch.tracking.arrivals import Arrivals
from topowatch.tracking.asking import Asking
from topowatch.tracking.checkpoint import Announced, Checkpoint, read_announced, read_checkpoint, strays_of
from topowatch.tracking.columns import Sample
from topowatch.tracking.estimator import Readings
from topowatch.tracking.faults import Faults
from topowatch.tracking.intake import Intake, Listener, Rename
from topowatch.tracking.ledger import OPENS_AT, Ledger, News
from topowatch.tracking.packing import pack, unpack
from topowatch.tracking.release import Release
from topowatch.tracking.renumbering import Renumbering, circuits_of
from topowatch.tracking.requests import Requests
from topowatch.tracking.scans import ScanBuffer
from topowatch.tracking.silence import Silence
from topowatch.tracking.window import Window

_MIN_FRAMES_TO_ASK = 3
_NODES_PER_REPLY = 400  # a larger network takes several replies between solves
_CROWD_FRAMES = 4  # between looks at whether the window has outgrown its length
_REVIEW_S, _REVIEW_FRAMES = 0.5, 16  # between looks at holes, silence and the plan: on a grid, and elsewhere

# The matrix products are small. On a busy machine, threads that wait for each other cost more than they save.
_one_blas_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


class Tracker:
    """Follows one network. It has no clock but `tick`, and is not thread-safe."""

    def __init__(
        self,
        model: str | Model,
        *,
        ask: str | Collection[str] | None = None,
        ask_rate: float | None = None,
        ask_timeout: float | None = None,
        stale_after: float | None = None,
        **options: Any,
    ) -> None:
        self.options = parse_options(model, **options)
        self._strategy = self._choose_strategy()
        self._allowed = _allowed_nodes(ask)
        self._requests = Requests(
            _positive("ask_rate", ask_rate, 50), _positive("ask_timeout", ask_timeout, 5)
        )
        self._arrivals = Arrivals(_positive("stale_after", stale_after, 10))
        self._ledger, self._faults = Ledger(self.options), Faults()
        self._history: deque[Event] = deque(maxlen=KEPT_EVENTS)
        self._fresh: list[Event] = []
        self._event_count = self._solves = 0
        self._revision = 0, (0, 0, False, False)
        self._open_intake()

    def _open_intake(self) -> None:
        self._estimator = estimator_for(self.options)
        self._intake = Intake(
            self.options,
            Listener(self._note_stored, self._note_gap, self._begin_again),
            stepwise=self._estimator.stepwise,
            by_device=self.options.grid is not None,
            most_nodes=most_nodes(self.options),
        )
        self._begin()

    def _begin(self) -> None:
        self._release, self._silence = Release(self._intake, self._estimator.stepwise), Silence()
        self._asking = Asking(self.options, self._intake, self._allowed)
        self._solved_inputs = 0
        self._posterior = Posterior.blank(0)
        self._preview = -1, self._posterior
        self._amended: tuple[Posterior, object, Posterior] = self._posterior, None, self._posterior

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
        return self.take(as_frames(self.options, t, fields, nodes, branches, devices, keep_unknown=True))

    def take(self, frames: Frames) -> Outcome:
        """Like `observe`, for readings that have been checked."""
        if not frames.values.size:
            raise InputError("there are no readings; give at least one node and one frame")
        before = self._intake.accepted, self.frames
        for frame, time in enumerate(frames.t.tolist()):
            accepted = self._intake.accepted
            self._intake.admit(
                Sample(time, frames.columns, frames.values[:, :, frame]), self._arrivals.silence
            )
            if self._intake.accepted > accepted:
                self._advance()
        if self._intake.accepted > before[0]:
            self._arrivals.note(new_frame=self.frames > before[1])
        return self._outcome()

    def reply(self, node: str, payload: Mapping[str, Any], *, asked: bool = False) -> Outcome:
        """Take a node's answer to a request: `{"id": ..., "t": [...], <field>: [...]}`.

        With `asked`, the caller vouches that there was a request, though this tracker made none.
        """
        node, requests = as_id(node), self._requests
        reply = as_reply(self.options, node, payload)
        if node not in requests.sent and not (asked and node in self._window.node_index):
            self._intake.reject(
                "unsolicited", f"node {node!r} replied but was never asked; send readings as observations"
            )
            return self._outcome()
        request = requests.sent[node].request if node in requests.pending else None
        answers = request is not None and payload.get("id") in (request["id"], None)
        if self._asking.take(node, reply, request["to"] if request and answers else None):
            if answers or request is None:
                requests.answer(node)
            self._weigh_replies()
        elif answers:
            requests.fail(node, "empty")
        return self._outcome()

    def tick(self, now: float) -> Outcome:
        """Tell the time, in seconds on any steady clock, for time-outs, the rate limit and staleness."""
        self._requests.tick(now)
        self._arrivals.tick(now)
        if self._arrivals.paused and self.frames:
            if self._solved_inputs != self._intake.accepted:
                if self._estimator.stepwise:
                    self._release_frames(finished=True)
                if self._estimator.stepwise or self._askable().any():
                    self._solve()
            self._intake.report_holes(self._intake.clock.newest, self._arrivals.silence)
        return self._outcome()

    def dispatched(self, now: float) -> None:
        """Tell when the requests just returned have left. Otherwise their time runs from the next tick."""
        self._requests.date(now)

    def acknowledge(self, ids: Iterable[str], note: str = "") -> Outcome:
        """Make these changes, and no others, part of the normal topology."""
        done = self._ledger.acknowledge([ids] if isinstance(ids, str) else list(ids))
        self._announce(("acknowledged", change | {"note": note}) for change in done)
        return self._outcome()

    def plan(self, outages: Sequence[PlannedOutage]) -> Outcome:
        """Put these planned outages in place of the earlier ones."""
        self._ledger.plan = tuple(outages)
        if (newest := self._intake.newest) is not None:
            self._announce(self._ledger.mark_planned(newest))
        return self._outcome()

    def estimate(self) -> Estimate:
        """The present answer. Asking for it has no effect on later events."""
        if self._preview[0] != self._intake.accepted:
            with _one_blas_thread():
                posterior = self._estimator.preview(self._readings(), self._rng())
            # Until it has solved again, what was worth measuring before a restart still is.
            remembered = self._posterior.improvement
            if not self._solves and remembered.any() and remembered.shape == posterior.improvement.shape:
                posterior = replace(posterior, improvement=remembered)
            self._preview = self._intake.accepted, posterior
        return Estimate(
            model=self.options.model.name,
            nodes=self._window.nodes[: len(self._preview[1].noise_sd)],
            posterior=self._with_own_findings(self._preview[1]),
            min_probability=self.options.min_probability,
            t=self._intake.newest,
            frames=self.frames,
            settled=self._settled,
            stale=self._stale,
            changes=self._ledger.changes,
            events=list(self._history),
            interrogated=list(self._requests.sent),
            accepted=self._ledger.accepted,
        )

    def readings(self) -> list[Frames]:
        """The window's frames, as views that the next input may change, and then each device's scans."""
        window, held = self._window, self._window.view()
        frames = [Frames(held.t, held.series.astype(np.int64), tuple(held.columns), held.values)]
        scans = self._intake.scans.by_device(window.t_offset, self._intake.clock.series_start, window.series)
        return [block for block in (*frames, *scans) if block.values.size]

    def checkpoint(self) -> bytes:
        """All that `restore` needs, as MessagePack."""
        return pack(self._state())

    def restore(self, checkpoint: bytes | bytearray, *, readings: bool = True) -> bool:
        """Go on from a checkpoint, on a new tracker, whose network may have been updated since.

        False if the estimator's memory was of no use, so that it was rebuilt from the window. Without
        `readings`, only the changes, acknowledgements and events come back.
        """
        options = self.options
        saved = read_checkpoint(checkpoint, len(options.model.fields))
        if saved.model != options.model.name:
            raise InputError(f"the checkpoint is of the model {saved.model}; give that model")
        changes, had_model = saved.announced.changes, saved.announced.against_model
        if (changes.open or changes.accepted) and had_model != (options.network is not None):
            raise InputError(
                f"its changes were found {'against' if had_model else 'without'} a network model, "
                f"and would be lost; {'give the network' if had_model else 'leave the network out'}"
            )
        renumbering = Renumbering(saved.circuits, options.network)
        if renumbering.is_another_network:
            raise InputError("it was kept for a network with other branches; give that network")
        if saved.plan is not None:
            renamed = ((one, renumbering.branch(one.branch)) for one in saved.plan)
            self._ledger.plan = tuple(one._replace(branch=branch) for one, branch in renamed if branch)
        self._history.extend(saved.events)
        self._arrivals.restore(saved.arrivals)
        strays = set() if options.grid else strays_of(saved, most_nodes(options))
        rename = renumbering.column if options.grid else partial(_unless, strays)
        recalled = readings and self._take_up(saved, rename, same_ids=renumbering.same and not strays)
        self._stand_by(saved.announced, renumbering, rebuilt=not recalled)
        return recalled

    def ledger(self) -> Announced:
        """What the events so far have said. It is small enough to be kept with each of them."""
        changes, faults = self._ledger.checkpoint(), self._faults.checkpoint()
        return Announced(changes, faults, self._event_count, self.options.network is not None)

    def adopt(self, ledger: Any, events: Iterable[Event]) -> None:
        """Stand by what was announced, even if replaying the same input has led this release elsewhere."""
        self._history = deque(events, KEPT_EVENTS)
        announced, network = read_announced(ledger, list(self._history)), self.options.network
        if pack(announced) != pack(self.ledger()):
            self._stand_by(announced, Renumbering(circuits_of(network), network), rebuilt=True)

    @property
    def awaited(self) -> list[Request]:
        """The requests that have neither a reply nor a time-out yet."""
        return [sent.request for node, sent in self._requests.sent.items() if node in self._requests.pending]

    @property
    def activity(self) -> tuple[int, ...]:
        """A tick that leaves this as it was can be left out of a replay, if a tick precedes each input."""
        asking = self._requests.count, len(self._requests.pending), len(self._asking.paying)
        return self._solves, self._event_count, *asking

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
            self._intake.accepted + self._solved_inputs + self.rejected["unknown_bus"],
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
        if self.options.grid:
            ScanBuffer(self.options.model).warm_up()

    def _choose_strategy(self) -> Strategy:
        return strategy_for(self.options)

    @property
    def _window(self) -> Window:
        return self._intake.window

    @property
    def _is_quiet(self) -> bool:
        """Whether no more readings are expected soon."""
        return self._arrivals.paused

    def _note_stored(self, sample: Sample, position: float | None) -> None:
        if position is not None:
            self._release.note(position)

    def _note_gap(self, since: float, to: float, new_series: bool) -> None:
        self._record({"type": "gap", "t": to, "from": since, "to": to})

    def _advance(self) -> None:
        """Do what the newest readings call for."""
        intake, release = self._intake, self._release
        if not intake.aligned:
            return
        self._release_frames(finished=intake.recorded and not intake.by_device)
        if intake.by_device and release.needs_solve:
            self._solve(release.first_waiting)
        if release.is_review_due(
            _REVIEW_S if intake.by_device else _REVIEW_FRAMES * (intake.clock.period or math.inf)
        ):
            self._review()

    def _release_frames(self, finished: bool) -> None:
        """Hand the estimator each frame that has become complete, and solve where it says so."""
        window, release, before = self._window, self._release, self._release.state.count
        while (frame := release.next_frame(finished)) is not None:
            if self._estimator.take(window.view(frame, frame + 1)):
                self._solve(frame + 1)
        crowded = (
            release.state.count // _CROWD_FRAMES > before // _CROWD_FRAMES
            and len(window) > 1.25 * window.held + 4
        )
        if crowded and 5 * self._outdated() > len(window):
            self._solve(release.first_waiting)

    def _outdated(self) -> int:
        return self._window.outdated(self._release.state.position, self._intake.delay)

    def _weigh_replies(self) -> None:
        asking = self._asking
        if len(asking.unsolved) > len(self._window.nodes) // _NODES_PER_REPLY or not asking.paying:
            self._solve()

    def _solve(self, stop: int | None = None) -> None:
        window, intake, asking, rng = self._window, self._intake, self._asking, self._rng()
        self._solves += 1
        final = stop is None and self._is_quiet
        # A stepwise estimator would take the frames that are still filling, and never see the rest of them.
        readings = self._readings(self._release.first_waiting if self._estimator.stepwise else stop)
        readings = replace(readings, final=final, leaving=min(self._outdated(), len(readings)))
        with _one_blas_thread():
            posterior = self._posterior = self._estimator.solve(readings, rng)
        self._release.solved()
        revised = readings.revised < math.inf
        self._announce(
            self._ledger.update(
                posterior.findings or [],
                posterior.restored,
                intake.newest or 0.0,
                revised=revised,
                doubted=posterior.doubted,
            )
        )
        self._report_faults(final)
        if final or (stop is None and not self._estimator.stepwise):
            self._solved_inputs = intake.accepted
        self._preview = -1 if stop is not None or posterior.provisional else intake.accepted, posterior
        asking.unsolved.clear()
        if readings.leaving:
            window.drop(readings.leaving)
        worth = posterior.improvement >= WORTH_ASKING
        askable = self._askable() if worth.any() else worth
        # The improvement says how many to ask, and the strategy whom.
        count = np.count_nonzero(worth & askable)
        asking.paying = (
            self._strategy(posterior, np.flatnonzero(askable), rng)[:count].tolist() if count else []
        )

    def _review(self) -> None:
        """Look for holes in the feed, devices that have stopped, and outages that have overrun."""
        intake = self._intake
        present = intake.present(self._release.state.position)
        intake.report_holes(present)
        if intake.by_device:
            self._silence.review(intake, present)
            self._report_faults(final=False)
            self._announce(self._ledger.mark_planned(intake.newest or present))
        else:
            self._forget_absent_nodes()

    def _forget_absent_nodes(self) -> None:
        """A node with no link, and no reading left in the window, is as if it had never come."""
        window, posterior = self._window, self._posterior
        if not self._solves or not (absent := self._intake.absent_nodes()):
            return
        linked = posterior.probability >= OPENS_AT
        absent -= {
            window.nodes[at] for at in np.r_[posterior.source[linked], posterior.target[linked]].tolist()
        }
        absent -= {change[end] for change in self._ledger.changes for end in ("source", "target")}
        if absent := absent - set(self.options.network.nodes if self.options.network else ()):
            state = self._state()
            self._open_intake()
            self._take_up(state, partial(_unless, absent), same_ids=False)
            self._solve(self._release.first_waiting)

    def _report_faults(self, final: bool) -> None:
        if self.options.model.electrical:
            posterior = self._with_own_findings(self._posterior)
            for event in self._faults.update(posterior, self._intake.newest or 0.0, final=final):
                self._record(event)

    def _with_own_findings(self, posterior: Posterior) -> Posterior:
        """Add what only the tracker knows. The same posterior is answered with the same one again."""
        own = devices, channels, warnings = self._silence.devices, self._silence.channels, self._warnings()
        if not (devices or channels or warnings):
            return posterior
        if posterior is not self._amended[0] or own != self._amended[1]:
            by_device = {(one["node"], one["device"]): one for one in (*posterior.suspect_devices, *devices)}
            by_channel = {(one["node"], one["branch"]): one for one in (*posterior.suspects, *channels)}
            amended = replace(
                posterior,
                suspect_devices=list(by_device.values()),
                suspects=list(by_channel.values()),
                warnings=[*posterior.warnings, *warnings],
            )
            self._amended = posterior, own, amended
        return self._amended[2]

    def _warnings(self) -> list[Caveat]:
        if not (nodes := list(dict.fromkeys(column.node for column in self._intake.strangers))):
            return []
        named = first_few(nodes, 10)
        message = f"readings of {named} are not used: the network has no such bus, or no such branch at it"
        return [Caveat(code="unknown_bus", message=message, nodes=nodes)]

    def _readings(self, stop: int | None = None) -> Readings:
        window, intake = self._window, self._intake
        return replace(
            window.view(0, stop, tuple(self._asking.replied)),
            scans=intake.scans.view(window.t_offset) if intake.scans.columns else None,
            revised=self._release.state.revised if intake.by_device else math.inf,
            announced=self._ledger.announced,
        )

    def _state(self) -> Checkpoint:
        return Checkpoint(
            self.options.model.name,
            circuits_of(self.options.network),
            self._intake.checkpoint(),
            self._release.state,
            self._arrivals.checkpoint(),
            self._requests.checkpoint(),
            self._asking.checkpoint(),
            self.ledger(),
            list(self._history),
            self._solved_inputs,
            self._posterior.ripe,
            (type(self._estimator).__name__, pack(self._estimator.memory())),
            self._posterior.improvement,
            self._silence.checkpoint(),
            list(self._ledger.plan),
        )

    def _take_up(self, saved: Checkpoint, rename: Rename, *, same_ids: bool) -> bool:
        """Fill an empty tracker with saved readings. False if its estimator had to be rebuilt from them."""
        self._intake.restore(saved.intake, rename, same_ids=same_ids)
        self._release.state = saved.release
        self._requests.restore(saved.requests, self._window.node_index)
        self._asking.restore(saved.asking)
        if saved.silence is not None:
            self._silence.restore(saved.silence, rename, self._intake)
        self._solved_inputs = saved.solved if same_ids else -1
        self._posterior = replace(self._posterior, ripe=saved.ripe)
        if saved.improvement is not None and same_ids:
            self._posterior = replace(self._posterior, improvement=saved.improvement)
        taken = self._readings(self._release.first_waiting)
        with _one_blas_thread():
            if same_ids and saved.estimator[0] == type(self._estimator).__name__:
                try:
                    self._estimator.recall(unpack(saved.estimator[1]), taken)
                except ValidationError:  # it was written by another version
                    self._estimator = estimator_for(self.options)
                else:
                    if self.options.grid:  # its suspects stand until it next solves
                        known = self._estimator.preview(taken, self._rng())
                        self._posterior = replace(
                            known, ripe=saved.ripe, improvement=self._posterior.improvement
                        )
                    return True
            self._rebuild(replace(taken, revised=math.inf))
        return False

    def _rebuild(self, taken: Readings) -> None:
        estimator, scans = self._estimator, self._intake.scans
        for frame in range(len(taken)):
            if estimator.take(taken.span(frame, frame + 1)) and estimator.stepwise:
                so_far = scans.view(self._window.t_offset, taken.position[frame])
                estimator.solve(replace(taken.span(0, frame + 1), scans=so_far), self._rng())
        if len(taken) or taken.scans:
            self._posterior = estimator.solve(replace(taken, final=True), self._rng())

    def _stand_by(self, announced: Announced, renumbering: Renumbering, *, rebuilt: bool) -> None:
        self._ledger.restore(announced.changes, renumbering, rebuilt=rebuilt)
        self._ledger.confirm(self._posterior.findings or [])
        self._faults.restore(announced.faults, renumbering)
        self._event_count = announced.events

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(
            [self.options.seed, self._release.state.count, len(self._asking.replied)]
        )

    def _askable(self) -> Bools:
        return self._asking.askable({(one["node"], one["device"]) for one in self._silence.devices})

    @property
    def _may_ask(self) -> bool:
        # A reply is only as long as the feed so far. While that is short and still growing, waiting is free.
        return self._posterior.ripe or (self._arrivals.paused and self.frames >= _MIN_FRAMES_TO_ASK)

    def _next_requests(self) -> list[Request]:
        paying, nodes = self._asking.paying, self._window.nodes
        if not (paying and self._may_ask and self._requests.may_send):
            return []
        for node in [node for node in paying if self._requests.is_free(nodes[node])]:
            if span := self._asking.span(node):
                return [self._requests.send(nodes[node], *span)]
            paying.remove(node)
        return []

    @property
    def _settled(self) -> bool:
        if not self.frames:
            return False
        nodes, requests = self._window.nodes, self._requests
        # A node that has failed to answer is retried, but nobody should wait on it.
        wanted = (*requests.pending, *(nodes[at] for at in self._asking.paying))
        if any(not requests.failures[node] for node in wanted):
            return False
        return (
            self._posterior.ripe or self._solved_inputs == self._intake.accepted or not self._askable().any()
        )

    @property
    def _stale(self) -> bool:
        return self.frames > 0 and self._arrivals.stale

    def _announce(self, news: Iterable[News]) -> None:
        for kind, change in news:
            self._record({"type": kind, **change, "t": self._intake.newest, "change": change["id"]})

    def _record(self, event: Event) -> None:
        self._event_count += 1
        event["id"] = f"e{self._event_count}"
        self._history.append(event)
        self._fresh.append(event)

    def _outcome(self) -> Outcome:
        events, self._fresh = self._fresh, []
        return Outcome(events, self._next_requests())


def _unless(nodes: Collection[str], column: Column) -> Column | None:
    return None if column.node in nodes else column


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
