"""A tracker's checkpoint, which is its part of the journal's format, and the reading of version 0.1's."""

import math
from typing import Any

import numpy as np
from msgspec import Struct

from topowatch.arrays import Floats
from topowatch.events import Event
from topowatch.options import PlannedOutage
from topowatch.posterior import Candidate
from topowatch.tracking.arrivals import ArrivalsState
from topowatch.tracking.asking import AskingState
from topowatch.tracking.faults import Fault
from topowatch.tracking.intake import IntakeState
from topowatch.tracking.ledger import ChangesState
from topowatch.tracking.packing import pack, typed, unpack
from topowatch.tracking.release import ReleaseState
from topowatch.tracking.renumbering import Circuit
from topowatch.tracking.requests import RequestsState
from topowatch.tracking.silence import SilenceState


class Announced(Struct):
    """What the events so far have said."""

    changes: ChangesState
    faults: list[Fault]
    events: int  # how many there have been
    against_model: bool


class Checkpoint(Struct):
    model: str
    circuits: list[Circuit]
    intake: IntakeState
    release: ReleaseState
    arrivals: ArrivalsState
    requests: RequestsState
    asking: AskingState
    announced: Announced
    events: list[Event]
    solved: int  # the inputs that the last solve had
    ripe: bool
    estimator: tuple[str, bytes]  # its class, and its memory, which is only a cache
    improvement: Floats | None = None
    silence: SilenceState | None = None
    plan: list[PlannedOutage] | None = None


def read_checkpoint(packed: bytes | bytearray, fields: int) -> Checkpoint:
    """`fields` is how many the model has now."""
    saved = unpack(packed)
    return typed(saved if "announced" in saved else _upgraded(saved, fields), Checkpoint)


def read_announced(ledger: Any, events: list[Event]) -> Announced:
    saved = unpack(pack(ledger))
    return typed(saved if "changes" in saved else _upgraded_ledger(saved, events), Announced)


def strays_of(saved: Checkpoint, most_nodes: int) -> set[str]:
    """The nodes that would not be let in now. Version 0.1 counted a node from its first message."""
    window = saved.intake.window
    nodes = list(dict.fromkeys(column.node for column in window.columns))
    if saved.intake.channels is not None or window.reports.shape[1] < 2:
        return set(nodes[most_nodes:])
    listed = np.count_nonzero(window.reports, axis=1).tolist()
    steady = {column.node for column, frames in zip(window.columns, listed, strict=True) if frames > 1}
    return set(nodes) - set([node for node in nodes if node in steady][:most_nodes])


def _upgraded(saved: dict[str, Any], fields: int) -> dict[str, Any]:
    def samples(old: list[Any]) -> list[Any]:
        absent = (np.full((fields - len(values), len(ids)), np.nan) for _, ids, values in old)
        return [[t, ids, np.r_[values, next(absent)]] for t, ids, values in old]

    intake, clock, window = saved["intake"], saved["intake"]["clock"], saved["window"]
    if not intake["frames"]:
        window["series"][2] = math.nan
    return saved | {
        "intake": intake
        | {
            "window": window,
            "early": intake["early"] and samples(intake["early"]),
            "checked": clock["times"][0],
            "clock": dict(zip(("newest", "series_start", "leap"), clock["times"], strict=True))
            | {"steps": clock["steps"], "held": samples(clock["held"])},
        },
        "release": dict(zip(("count", "position", "patience"), saved["release"], strict=True)),
        "arrivals": dict(zip(ArrivalsState.__struct_fields__, saved["arrivals"], strict=True)),
        "asking": dict(zip(("replied", "unsolved", "paying"), saved["asking"], strict=True)),
        "announced": _upgraded_ledger(saved["ledger"], saved["events"]),
        "solved": saved["solved"][0],
        "ripe": saved["solved"][1],
    }


def _upgraded_ledger(saved: dict[str, Any], events: list[Event]) -> dict[str, Any]:
    def finding(old: list[Any]) -> list[Any]:
        return [[[one[key] for key in Candidate._fields] for one in old[0]], old[1], old[2]]

    def acknowledged(number: int, old: list[Any]) -> str:
        """It kept no id with an accepted change, but the event has one."""
        keys = ("kind", "source", "target")
        told = (event for event in reversed(events) if event["type"] == "acknowledged")
        same = (e for e in told if e["since"] == old[2] and all(e[key] == old[0][0][key] for key in keys))
        ids = [event["change"] for event in same if event["change"] not in names]
        return ids[0] if ids else f"c0.{number + 1}"

    normal, names = saved["normal"], list[str]()
    for number, old in enumerate(normal.get("accepted", ())):
        names.append(acknowledged(number, old))
    inherited = normal.get("inherited", ())
    accepted = [
        {"id": name, "finding": finding(old), "inherited": old in inherited}
        for name, old in zip(names, normal.get("accepted", ()), strict=True)
    ]
    opened = [
        {
            "id": name,
            "finding": finding(old),
            "undoes": names[normal["undone"][name]] if name in normal.get("undone", ()) else None,
            "inherited": old in inherited,
            "taken_in": name in normal.get("taken_in", ()),
        }
        for name, old in normal.get("open", {}).items()
    ]
    learned = [change for _, _, change in normal.get("departures", ()) if change]
    for change in sorted(learned, key=lambda change: int(change["id"][1:])):
        lead = change | {"circuit": [change["source"], change["target"], -1], "name": None}
        opened.append(
            {"id": change["id"], "finding": finding([[lead], change["probability"], change["since"]])}
        )
    faults = [
        {"type": "suspect_channel", "told": {"node": node, "branch": branch}}
        for node, branch in saved["suspects"]
    ]
    return {
        "changes": {"issued": normal["issued"], "open": opened, "accepted": accepted},
        "faults": faults,
        "events": saved["events"],
        "against_model": "departures" not in normal,
    }
