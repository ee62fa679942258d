"""The tracker's checkpoint: its part of the journal's format. These are methods of `Tracker`, kept apart."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from topowatch.errors import InputError
from topowatch.events import Event
from topowatch.frames import Column
from topowatch.registry import estimator_for
from topowatch.tracking.normal import NormalTopology
from topowatch.tracking.packing import pack, unpack
from topowatch.tracking.renumbering import Renumbering, circuits_of

if TYPE_CHECKING:
    from topowatch.tracking.tracker import Tracker


def checkpoint(tracker: "Tracker") -> bytes:
    return pack(
        {
            "model": tracker.options.model.name,
            "circuits": circuits_of(tracker.options.network),
            "window": tracker._window.checkpoint(),
            "intake": tracker._intake.checkpoint(),
            "release": tracker._release.checkpoint(),
            "arrivals": tracker._arrivals.checkpoint(),
            "requests": tracker._requests.checkpoint(),
            "ledger": tracker.ledger(),
            "events": list(tracker._history),
            "asking": [
                [tracker._window.nodes[node] for node in nodes]
                for nodes in (tracker._replied, sorted(tracker._unsolved_replies), tracker._paying)
            ],
            "solved": [tracker._solved_inputs, tracker._posterior.ripe],
            "estimator": [type(tracker._estimator).__name__, pack(tracker._estimator.memory())],
        }
    )


def restore(tracker: "Tracker", checkpoint: bytes | bytearray) -> bool:
    saved, window, options = unpack(checkpoint), tracker._window, tracker.options
    if saved["model"] != options.model.name:
        raise InputError(f"the checkpoint is of the model {saved['model']}; give that model")
    normal = saved["ledger"]["normal"]
    if any(normal.get(key) for key in (("departures",) if options.network else ("open", "accepted"))):
        raise InputError(
            f"its changes were found {'without' if options.network else 'against'} a network model, "
            f"and would be lost; {'leave the network out' if options.network else 'give the network'}"
        )
    renumbering = Renumbering(saved["circuits"], options.network)
    if renumbering.is_another_network:
        raise InputError("it was kept for a network with other branches; give that network")
    rename = renumbering.column if options.model.electrical else Column
    columns = [rename(*column) for column in saved["window"]["columns"]]
    places = window.restore(saved["window"], columns)
    tracker._intake.restore(saved["intake"], places, same_ids=renumbering.same)
    tracker._release.restore(saved["release"])
    tracker._arrivals.restore(saved["arrivals"])
    tracker._requests.restore(saved["requests"], window.node_index)
    replied, unsolved, paying = (
        [window.node_index[node] for node in nodes if node in window.node_index] for nodes in saved["asking"]
    )
    tracker._replied, tracker._unsolved_replies = dict.fromkeys(replied), set(unsolved)
    tracker._paying = [
        node for node in paying if tracker._allowed is None or window.nodes[node] in tracker._allowed
    ]
    tracker._solved_inputs, ripe = saved["solved"]
    tracker._posterior = replace(tracker._posterior, ripe=ripe)
    recalled = _recall(tracker, *saved["estimator"])
    tracker._history.extend(saved["events"])
    _adopt(tracker, saved["ledger"], renumbering, rebuilt=not recalled)
    if not renumbering.same:
        tracker._solved_inputs = -1
    return recalled


def ledger(tracker: "Tracker") -> dict[str, Any]:
    suspects = sorted(tracker._suspects, key=str)
    return {"normal": tracker._normal.checkpoint(), "suspects": suspects, "events": tracker._event_count}


def adopt(tracker: "Tracker", ledger: dict[str, Any], events: Iterable[Event]) -> None:
    tracker._history.clear()
    tracker._history.extend(events)
    if ledger["events"] != tracker._event_count or pack(ledger) != pack(tracker.ledger()):
        network = tracker.options.network
        _adopt(tracker, ledger, Renumbering(circuits_of(network), network), rebuilt=True)


def _recall(tracker: "Tracker", estimator: str, memory: bytes) -> bool:
    taken = tracker._readings(tracker._release.first_waiting)
    # Whatever another release makes of this memory, it is only a cache.
    with suppress(Exception):
        if estimator == type(tracker._estimator).__name__:
            tracker._estimator.recall(unpack(memory), taken)
            return True
    tracker._estimator = estimator_for(tracker.options)
    for frame in range(len(taken)):
        due = tracker._estimator.take(taken.span(frame, frame + 1))
        if (due and tracker._estimator.stepwise) or frame == len(taken) - 1:
            tracker._estimator.solve(taken.span(0, frame + 1), tracker._rng())
    return False


def _adopt(tracker: "Tracker", ledger: dict[str, Any], renumbering: Renumbering, rebuilt: bool) -> None:
    if isinstance(tracker._normal, NormalTopology):
        tracker._normal.restore(ledger["normal"])
    else:
        tracker._normal.restore(ledger["normal"], renumbering, rebuilt=rebuilt)
        if rebuilt:
            tracker._normal.confirm(tracker._findings(tracker.estimate().posterior, []))
    suspects = (renumbering.column(*channel) for channel in ledger["suspects"])
    tracker._suspects = {(column.node, column.branch) for column in suspects if column}
    tracker._event_count = ledger["events"]
