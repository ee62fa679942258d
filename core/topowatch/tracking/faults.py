"""Events for suspect devices, suspect channels and disputed status. Faults that come together are one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from msgspec import Struct, structs

from topowatch.events import Event
from topowatch.frames import Column
from topowatch.posterior import Posterior
from topowatch.tracking.renumbering import Renumbering

_LISTS = {"suspect_device": "devices", "suspect_channel": "channels", "disputed": "disputes"}
_TOGETHER_S = 5.0  # devices that failed together come back within a scan or two of each other


class Fault(Struct):
    type: str  # of the event that told of it
    told: dict[str, Any]
    batch: int = 0  # shared by the faults of one event
    ended: float | None = None  # while the rest of its batch is waited for

    @property
    def key(self) -> tuple[Any, ...]:
        own = "device" if self.type == "suspect_device" else "branch"
        return self.type, self.told["node"], self.told[own]


class Faults:
    def __init__(self) -> None:
        self._faults: dict[tuple[Any, ...], Fault] = {}

    def update(self, posterior: Posterior, t: float, *, final: bool) -> Iterator[Event]:
        """`final` says that no more readings are expected soon, so that nothing is worth waiting for."""
        listed: dict[str, Iterable[Mapping[str, Any]]] = {
            "suspect_device": posterior.suspect_devices,
            "suspect_channel": posterior.suspects,
            "disputed": posterior.disputed,
        }
        found = (Fault(kind, dict(told)) for kind, each in listed.items() for told in each)
        present = {fault.key: fault for fault in found}
        failed = {(told["node"], told["device"]) for told in posterior.suspect_devices}
        for key, fault in list(self._faults.items()):
            if key in present:
                fault.told, fault.ended = present[key].told, None
            elif fault.type == "suspect_channel" and any(node == key[1] for node, _ in failed):
                del self._faults[key]  # its whole device has failed, which is no recovery
            elif fault.ended is None:
                fault.ended = t
        yield from self._recoveries(t, final)
        fresh = defaultdict(list)
        for key, fault in present.items():
            if key not in self._faults:  # each circuit's dispute is an alarm of its own
                fresh[fault.type, fault.type == "disputed" and fault.told["branch"]].append(fault)
        for faults in fresh.values():
            batch = 1 + max((fault.batch for fault in self._faults.values()), default=0)
            self._faults |= {fault.key: structs.replace(fault, batch=batch) for fault in faults}
            yield _event(faults[0].type, faults, t)

    def checkpoint(self) -> list[Fault]:
        return list(self._faults.values())

    def restore(self, saved: list[Fault], renumbering: Renumbering) -> None:
        self._faults = {}
        for fault in saved:
            if column := renumbering.column(Column(fault.told["node"], fault.told.get("branch"))):
                told = fault.told | ({"branch": column.branch} if column.branch else {})
                renamed = structs.replace(fault, told=told)
                self._faults[renamed.key] = renamed

    def _recoveries(self, t: float, final: bool) -> Iterator[Event]:
        ended = [fault for fault in self._faults.values() if fault.ended is not None]
        waiting = {fault.batch for fault in self._faults.values() if fault.ended is None and not final}
        waiting -= {one.batch for one in ended if one.ended is not None and abs(t - one.ended) >= _TOGETHER_S}
        groups = defaultdict(list)
        for fault in (fault for fault in ended if fault.batch not in waiting):
            groups[fault.type, fault.type == "disputed" and fault.batch].append(self._faults.pop(fault.key))
        for faults in groups.values():
            yield _event("recovered", faults, t) | {"of": faults[0].type}


def _event(kind: str, faults: list[Fault], t: float) -> Event:
    return {"type": kind, **faults[0].told, _LISTS[faults[0].type]: [one.told for one in faults], "t": t}
