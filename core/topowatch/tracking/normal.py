"""How the present network differs from the normal one."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from topowatch.errors import InputError
from topowatch.events import Change
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Shift

OPENS_AT = 0.5
CLEARS_BELOW = 0.2
_SAME_WEIGHT = 0.05  # a link that comes back within this share of its weight is as it was


@dataclass
class _Departure:
    normal: Shift  # the first shift, which holds the normal weight
    since: float
    change: Change | None = None


class NormalTopology:
    """Normal is whatever was learned, so only the links that have shifted need remembering."""

    def __init__(self) -> None:
        self._departures: dict[tuple[int, int], _Departure] = {}
        self._opened = 0

    @property
    def changes(self) -> list[Change]:
        found = [dict(departure.change) for departure in self._departures.values() if departure.change]
        return sorted(found, key=lambda change: int(change["id"][1:]))

    def update(
        self, posterior: Posterior, shifts: Iterable[Shift], nodes: Sequence[str]
    ) -> list[tuple[str, Change]]:
        """Open and clear changes, and return each with the type of its event."""
        for shift in shifts:
            departure = self._departures.setdefault(
                (shift.source, shift.target), _Departure(shift, shift.since)
            )
            departure.since = shift.since
        news = []
        for pair, departure in list(self._departures.items()):
            link = posterior.link(*pair)
            kinds = _kinds(departure.normal, *link)
            if change := departure.change:
                change.update(
                    probability=kinds[change["kind"]], weight=None if change["kind"] == "opened" else link[1]
                )
                if change["probability"] < CLEARS_BELOW:
                    news.append(("cleared", change))
                    departure.change = None
            kind = max(kinds, key=kinds.__getitem__)
            if departure.change is None and kinds[kind] >= OPENS_AT:
                self._opened += 1
                departure.change = {
                    "id": f"c{self._opened}",
                    "kind": kind,
                    "source": nodes[pair[0]],
                    "target": nodes[pair[1]],
                    "branch": None,
                    "probability": kinds[kind],
                    "since": departure.since,
                    "weight": None if kind == "opened" else link[1],
                    "normal_weight": departure.normal.weight_before or None,
                    "alternatives": [],
                }
                news.append(("change", departure.change))
            if departure.change is None and kinds[kind] < CLEARS_BELOW:
                del self._departures[pair]
        return news

    def acknowledge(self, ids: Sequence[str]) -> list[Change]:
        """Make these changes normal. One that has cleared, or was acknowledged before, is passed over."""
        check_issued(ids, self._opened, self.changes)
        done = {pair: d.change for pair, d in self._departures.items() if d.change and d.change["id"] in ids}
        for pair in done:
            del self._departures[pair]
        return list(done.values())

    def checkpoint(self) -> dict[str, Any]:
        departures = [[one.normal, one.since, one.change] for one in self._departures.values()]
        return {"issued": self._opened, "departures": departures}

    def restore(self, saved: dict[str, Any]) -> None:
        self._opened = saved["issued"]
        self._departures = {
            (normal[0], normal[1]): _Departure(Shift(*normal), since, change and dict(change))
            for normal, since, change in saved.get("departures", ())
        }


def check_issued(ids: Sequence[str], issued: int, changes: Sequence[Change]) -> None:
    known = {f"c{number + 1}" for number in range(issued)}
    for unknown in (given for given in ids if not isinstance(given, str) or given not in known):
        listed = ", ".join(change["id"] for change in changes) or "none"
        raise InputError(f"there is no change {unknown!r:.40}; the open changes are: {listed}")


def _kinds(normal: Shift, probability: float, weight: float, weight_sd: float) -> dict[str, float]:
    if not normal.weight_before:
        return {"added": probability}
    excess = abs(weight - normal.weight_before) - _SAME_WEIGHT * abs(normal.weight_before)
    spread = math.hypot(weight_sd, normal.weight_before_sd, 1e-9 * normal.weight_before)
    # Three standard errors, so that a weight measured over the few frames since a reclosure raises nothing.
    differs = math.erfc((3 - excess / spread) / math.sqrt(2)) / 2
    return {"opened": 1 - probability, "altered": probability * differs}
