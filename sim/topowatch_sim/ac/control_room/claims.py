"""Which of an estimator's changes are true ones."""

from collections.abc import Iterable, Mapping
from typing import Any

from topowatch_sim.ac.scenario import Entry
from topowatch_sim.scoring import claim_for


def group(claim: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [claim, *claim.get("alternatives", [])]


def subject(change: Mapping[str, Any]) -> tuple[Any, ...]:
    """What a change is about: a circuit, a bus that split, or a pair that a new line joins."""
    return (
        (change["branch"],) if change.get("branch") else tuple(sorted([change["source"], change["target"]]))
    )


def is_wrong(claim: Mapping[str, Any], true: Iterable[Mapping[str, Any]]) -> bool:
    return set(map(subject, true)).isdisjoint(map(subject, group(claim)))


def named(true: list[Entry], claims: list[Entry]) -> dict[str, Entry]:
    """The claim for each true change that has one, by the true one's id. A claim counts once."""
    unused, found = sorted(claims, key=lambda claim: len(group(claim))), {}
    for change in true:
        if claim := claim_for(change, unused):
            unused.remove(claim)
            found[change["id"]] = claim
    return found


def suspects(events: Iterable[Mapping[str, Any]]) -> list[Entry]:
    """Every device and channel that these events leave out. One event may list several."""
    lists = {"suspect_device": "devices", "suspect_channel": "channels"}
    return [entry for event in events if event["type"] in lists for entry in event[lists[event["type"]]]]
