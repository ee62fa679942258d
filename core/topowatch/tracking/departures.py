"""Changes where the user has given a model: normal is that model, plus what was acknowledged."""

from collections.abc import Sequence
from typing import Any

from topowatch.events import Change
from topowatch.posterior import Candidate, Finding
from topowatch.tracking.normal import CLEARS_BELOW, OPENS_AT, check_issued
from topowatch.tracking.renumbering import Renumbering

_UNDONE = {"opened": "closed", "closed": "opened", "added": "opened", "altered": "altered"}
_SAME_WEIGHT = 0.1


class Departures:
    def __init__(self) -> None:
        self._open: dict[str, Finding] = {}  # by the change's id
        self._accepted: list[Finding] = []
        self._undone: dict[str, Finding] = {}  # the accepted finding that an open change undoes
        self._inherited: list[Finding] = []  # what an estimator that was rebuilt has yet to find again
        self._taken_in: list[str] = []  # open changes that an updated model includes
        self._opened = 0

    @property
    def changes(self) -> list[Change]:
        return [_change(name, finding) for name, finding in self._open.items()]

    def update(self, findings: Sequence[Finding], t: float) -> list[tuple[str, Change]]:
        """Open and clear changes, given every difference from the model. Returns the events' types too."""
        left, news = [finding for finding in findings if finding.probability >= CLEARS_BELOW], []
        self.confirm(left)
        for old in self._inherited:
            _take(left, old, same_weight=False)
        left += self._inherited
        undone = [accepted for accepted in self._accepted if _take(left, accepted, same_weight=True) is None]
        for name, finding in list(self._open.items()):
            if name in self._undone:
                now = finding if self._undone[name] in undone else None
            else:
                now = _take(left, finding, same_weight=False)
            if now is None:
                del self._open[name]
                self._undone.pop(name, None)
                if name in self._taken_in:  # it has not been undone, so this is no all-clear
                    news.append(
                        ("acknowledged", _change(name, finding) | {"note": "now in the network model"})
                    )
                else:
                    news.append(("cleared", _change(name, finding) | {"probability": 0.0}))
            else:
                self._open[name] = now._replace(since=finding.since)
        fresh: list[tuple[Finding, Finding | None]] = [(f, None) for f in left if f.probability >= OPENS_AT]
        moved = {finding.candidates[0].circuit for finding in (*left, *self._open.values())}
        for accepted in undone:
            if accepted not in self._undone.values() and accepted.candidates[0].circuit not in moved:
                fresh.append((_inverse(accepted, t), accepted))
        for finding, undoes in fresh:
            self._opened += 1
            self._open[name := f"c{self._opened}"] = finding
            if undoes:
                self._undone[name] = undoes
            news.append(("change", _change(name, finding)))
        return news

    def confirm(self, findings: Sequence[Finding]) -> None:
        """What the estimator has found again, it may clear from now on."""
        sure = [finding for finding in findings if finding.probability >= OPENS_AT]
        self._inherited = [old for old in self._inherited if _take(sure, old, same_weight=False) is None]

    def acknowledge(self, ids: Sequence[str]) -> list[Change]:
        """Make these changes normal. One that has cleared, or was acknowledged before, is passed over."""
        check_issued(ids, self._opened, self.changes)
        done = [change for change in self.changes if change["id"] in ids]
        for change in done:
            finding = self._open.pop(change["id"])
            if change["id"] in self._undone:
                self._accepted.remove(self._undone.pop(change["id"]))
            else:
                circuit = finding.candidates[0].circuit
                # One of two twin circuits may be acknowledged after the other, so groups stay.
                self._accepted = [
                    old
                    for old in self._accepted
                    if {c.circuit for c in old.candidates} != {circuit} or old in self._undone.values()
                ]
                self._accepted.append(finding)
        return done

    def checkpoint(self) -> dict[str, Any]:
        return {
            "issued": self._opened,
            "open": {name: _plain(finding) for name, finding in self._open.items()},
            "accepted": list(map(_plain, self._accepted)),
            "undone": {name: self._accepted.index(finding) for name, finding in self._undone.items()},
            "inherited": list(map(_plain, self._inherited)),
            "taken_in": [name for name in self._taken_in if name in self._open],
        }

    def restore(self, saved: dict[str, Any], renumbering: Renumbering, *, rebuilt: bool = False) -> None:
        """What was accepted is let go once the model includes it.

        An estimator that was `rebuilt` may have lost the evidence, so its silence clears nothing.
        """
        accepted = {
            place: renumbering.finding(finding)
            for place, finding in enumerate(map(_finding, saved.get("accepted", ())))
            if not renumbering.includes(finding)
        }
        was_open, undone = saved.get("open", {}), saved.get("undone", {})
        self._opened, self._accepted = saved["issued"], list(accepted.values())
        self._open = {name: renumbering.finding(_finding(one)) for name, one in was_open.items()}
        self._undone = {name: accepted[place] for name, place in undone.items() if place in accepted}
        self._taken_in = [
            name
            for name, one in was_open.items()
            if name in saved.get("taken_in", ())
            or (name not in undone and renumbering.includes(_finding(one)))
        ]
        inherited = saved.get("inherited", ())
        if rebuilt:
            inherited = [one for name, one in was_open.items() if name not in undone]
        self._inherited = [
            renumbering.finding(one) for one in map(_finding, inherited) if not renumbering.includes(one)
        ]
        if rebuilt:
            self._inherited += [one for one in self._accepted if one not in self._undone.values()]


def _plain(finding: Finding) -> list[Any]:
    return [[candidate._asdict() for candidate in finding.candidates], finding.probability, finding.since]


def _finding(plain: list[Any]) -> Finding:
    candidates, probability, since = plain
    named = tuple(Candidate(**one | {"circuit": tuple(one["circuit"])}) for one in candidates)
    return Finding(named, probability, since)


def _take(findings: list[Finding], known: Finding, *, same_weight: bool) -> Finding | None:
    """Remove and return the finding that continues `known`: its likeliest candidate was one of those."""
    named = {(candidate.circuit, candidate.kind): candidate for candidate in known.candidates}
    matches: list[tuple[float, int, Finding]] = []
    for finding in findings:
        lead = finding.candidates[0]
        if (was := named.get((lead.circuit, lead.kind))) is None:
            continue
        weighed = same_weight and lead.kind == "altered" and was.weight and lead.weight
        if not weighed or abs((lead.weight or 0) / (was.weight or 1) - 1) <= _SAME_WEIGHT:
            matches.append((-was.probability, len(matches), finding))
    if not matches:
        return None
    findings.remove(found := min(matches)[2])
    return found


def _inverse(accepted: Finding, t: float) -> Finding:
    candidates = [
        c._replace(kind=_UNDONE[c.kind], weight=c.normal_weight, normal_weight=c.weight)
        for c in accepted.candidates
    ]
    return Finding(tuple(candidates), accepted.probability, t)


def _described(candidate: Candidate, since: float) -> dict[str, Any]:
    keys = ("kind", "source", "target", "branch", "probability", "weight", "normal_weight")
    named = {"name": candidate.name} if candidate.name else {}
    return {key: getattr(candidate, key) for key in keys} | {"since": since} | named


def _change(name: str, finding: Finding) -> Change:
    lead, *others = (_described(candidate, finding.since) for candidate in finding.candidates)
    return {"id": name} | lead | {"probability": finding.probability, "alternatives": others}
