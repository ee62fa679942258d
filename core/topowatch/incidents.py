"""Changes that begin together, told as one incident."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypedDict

from topowatch.events import Change
from topowatch.text import counted

_TOGETHER_S = 1.0
_SCAN_S = 5.0  # RTUs see one event at moments up to a scan apart, so neighbours get this long
_NAMED = 3  # dead buses in a sentence


class Incident(TypedDict):
    summary: str
    since: float
    changes: list[str]  # their ids
    de_energised: list[str]
    load_lost_mw: float | None  # None if no bus is dead, or the model gives no loads


def find_incidents(
    changes: Sequence[Change], names: Mapping[str, str | None] | None = None
) -> list[Incident]:
    """Oldest first. Each change is in exactly one. `names` are the nodes' names, by id."""
    groups: list[list[Change]] = []
    for change in sorted(changes, key=lambda change: change["since"]):
        if group := next((group for group in reversed(groups) if _belongs(change, group)), None):
            group.append(change)
        else:
            groups.append([change])
    # A circuit that was already open borders a dead area too, but the area died with the last one to open.
    last = {_dead_area(change): group for group in groups for change in group}
    return [
        _incident(group, [area for area in last if area and last[area] is group], names or {})
        for group in groups
    ]


def _dead_area(change: Change) -> tuple[str, ...]:
    return tuple(change.get("de_energised") or ())


def _buses(change: Change) -> set[str]:
    return {change["source"], change["target"], *_dead_area(change)}


def _belongs(change: Change, group: Sequence[Change]) -> bool:
    delay = change["since"] - group[0]["since"]
    if delay >= _SCAN_S or bool(change.get("planned")) != bool(group[0].get("planned")):
        return False
    return delay < _TOGETHER_S or any(_buses(change) & _buses(other) for other in group)


def _incident(
    group: Sequence[Change], areas: Sequence[tuple[str, ...]], names: Mapping[str, str | None]
) -> Incident:
    bordering = [change for change in group if _dead_area(change) in areas]
    others = [change for change in group if _dead_area(change) not in areas]
    dead = [bus for area in areas for bus in area]
    loads = {_dead_area(change): change.get("load_lost_mw") for change in bordering}
    known = [load for load in loads.values() if load is not None]
    lost = sum(known) if known else None
    parts = [_blackout([_called(bus, names) for bus in dead], len(bordering), lost)] if dead else []
    if others:
        parts.append(_switching(others, names))
    return Incident(
        summary="; ".join(parts) + " (planned)" * bool(group[0].get("planned")),
        since=group[0]["since"],
        changes=[change["id"] for change in group],
        de_energised=dead,
        load_lost_mw=lost,
    )


def _blackout(buses: Sequence[str], circuits: int, lost_mw: float | None) -> str:
    listed = [*buses[:_NAMED], f"{len(buses) - _NAMED} more"] if len(buses) > _NAMED + 1 else buses
    who = f"substation {buses[0]} is" if len(buses) == 1 else f"substations {_and(listed)} are"
    load = "" if lost_mw is None else f", {lost_mw:,.0f} MW" if lost_mw >= 10 else f", {lost_mw:.2g} MW"
    return f"{who} dead: {counted(circuits, 'circuit')}{load}"


def _switching(changes: Sequence[Change], names: Mapping[str, str | None]) -> str:
    links = [change for change in changes if change["source"] != change["target"]]
    parts = [
        f"bus {_called(one['source'], names)} {'split' if one['kind'] == 'split' else 'rejoined'}"
        for one in changes
        if one["source"] == one["target"]
    ]
    noun = "circuit" if any(change.get("branch") is not None for change in links) else "link"
    # A place is named only if it holds whichever candidate is the true one.
    ends = [{one["source"], one["target"]} for link in links for one in (link, *link.get("alternatives", ()))]
    shared = sorted(set.intersection(*ends)) if ends else []
    where = f" {'at' if len(shared) == 1 else 'between'} {_and([_called(bus, names) for bus in shared])}"
    kinds = Counter(change["kind"] for change in links)
    if kinds:
        parts.append(_and([f"{counted(n, noun)} {kind}" for kind, n in kinds.items()]) + where * bool(shared))
    return "; ".join(parts)


def _called(node: str, names: Mapping[str, str | None]) -> str:
    return f"{name} ({node})" if (name := names.get(node)) and name != node else node


def _and(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)
