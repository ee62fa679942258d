"""The one ledger of changes: findings in, events out. Normal is the model, plus what was acknowledged."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from msgspec import Struct, structs

from topowatch.errors import InputError
from topowatch.events import Change
from topowatch.options import Options, PlannedOutage
from topowatch.posterior import Candidate, Finding
from topowatch.tracking.clock import LATENESS_S
from topowatch.tracking.renumbering import Renumbering

OPENS_AT = 0.5
CLEARS_BELOW = 0.2
_UNDONE = {"opened": "closed", "closed": "opened", "added": "opened", "altered": "altered", "split": "closed"}
_SAME_WEIGHT = 0.1

News = tuple[str, Change]  # the type of an event, and what it tells


class Entry(Struct):
    id: str
    finding: Finding
    undoes: str | None = None  # the id of the accepted change that this one reverses
    inherited: bool = False  # the estimator was rebuilt, and has yet to find it again
    taken_in: bool = False  # an updated model includes it
    planned: bool = False


class ChangesState(Struct):
    issued: int = 0
    open: list[Entry] = []
    accepted: list[Entry] = []


class Ledger:
    def __init__(self, options: Options) -> None:
        self.plan: tuple[PlannedOutage, ...] = options.planned
        # With no network, the estimator itself takes an acknowledged change into what it knows as normal.
        self._has_model, self._on_grid = options.network is not None, options.grid is not None
        self._open: list[Entry] = []
        self._accepted: list[Entry] = []
        self._issued = 0

    @property
    def changes(self) -> list[Change]:
        return list(map(self._change, self._open))

    @property
    def accepted(self) -> list[Change]:
        """The acknowledged differences from the model that still hold."""
        undone = {entry.undoes for entry in self._open}
        return [self._change(entry) for entry in self._accepted if entry.id not in undone]

    @property
    def announced(self) -> tuple[Finding, ...]:
        return tuple(entry.finding for entry in self._open)

    def update(
        self,
        findings: Sequence[Finding],
        restored: Collection[object],
        t: float,
        *,
        revised: bool = False,
        doubted: Collection[object] = (),
    ) -> list[News]:
        """Open and clear changes, given every difference from normal and the circuits that changed back.

        Once late readings have `revised` the past, a change may turn out to have begun at another time.
        An accepted change stays accepted while its circuit is `doubted`.
        """
        left, news = [finding for finding in findings if finding.probability >= CLEARS_BELOW], list[News]()
        accepted = [(entry, _continued(entry, left, restored, same_weight=True)) for entry in self._accepted]
        for entry in [entry for entry in self._open if entry.undoes is None]:
            if (now := _continued(entry, left, restored, same_weight=False)) is None:
                news.append(self._close(entry, _is_among(entry, restored)))
            else:
                moved = revised and abs(now.since - entry.finding.since) < LATENESS_S
                entry.finding = now if moved else now._replace(since=entry.finding.since)
        fresh = [Entry("", finding) for finding in left if finding.probability >= OPENS_AT]
        moving = {finding.candidates[0].circuit for finding in (*left, *self.announced)}
        for entry, now in accepted:
            reversal = next((other for other in self._open if other.undoes == entry.id), None)
            if reversal and now:  # it was put back, and has gone again: that is a new outage
                news.append(self._close(reversal, restored=True))
                self._accepted.remove(entry)
                fresh.append(Entry("", now))
            elif (
                reversal or now or entry.finding.candidates[0].circuit in moving or _is_among(entry, doubted)
            ):
                continue
            elif _is_among(entry, restored):
                fresh.append(Entry("", _inverse(entry.finding, t), undoes=entry.id))
            else:
                self._accepted.remove(entry)
                news.append(("cleared", self._change(entry) | {"cause": "withdrawn"}))
        for entry in fresh:
            self._issued += 1
            entry.id = f"c{self._issued}"
        self._open += fresh
        news += [told for told in self.mark_planned(t) if told[1]["id"] not in {one.id for one in fresh}]
        return news + [("change", self._change(entry)) for entry in fresh]

    def confirm(self, findings: Sequence[Finding]) -> None:
        """What a rebuilt estimator has found again, it may clear from now on."""
        left = list(findings)
        for entry in (*self._accepted, *self._open):
            _continued(entry, left, (), same_weight=False)

    def mark_planned(self, t: float) -> Iterator[News]:
        """Each outage in force covers one open circuit. Yields the changes that gain or lose that cover."""
        due = {outage.branch for outage in self.plan if outage.start <= t <= outage.until}
        for entry in self._open:
            candidates = entry.finding.candidates
            likely = (c for c in candidates if 2 * c.probability >= candidates[0].probability)
            covered = next((c.branch for c in likely if c.kind == "opened" and c.branch in due), None)
            due -= {covered}
            if entry.planned != (covered is not None):
                entry.planned = covered is not None
                yield "planned" if entry.planned else "overrun", self._change(entry)

    def acknowledge(self, ids: Sequence[str]) -> list[Change]:
        """Make these changes normal. One that has cleared, or was acknowledged before, is passed over."""
        issued = {f"c{number + 1}" for number in range(self._issued)}
        for unknown in (given for given in ids if not isinstance(given, str) or given not in issued):
            listed = ", ".join(entry.id for entry in self._open) or "none"
            raise InputError(f"there is no change {unknown!r:.40}; the open changes are: {listed}")
        done = [entry for entry in self._open if entry.id in ids]
        for entry in done:
            self._open.remove(entry)
            # One of two twin circuits may be acknowledged after the other, so groups stay.
            reversed_, circuit = {other.undoes for other in self._open}, entry.finding.candidates[0].circuit
            self._accepted = [
                old
                for old in self._accepted
                if old.id != entry.undoes
                and (old.id in reversed_ or {c.circuit for c in old.finding.candidates} != {circuit})
            ]
            if entry.undoes is None and self._has_model:
                self._accepted.append(entry)
        return list(map(self._change, done))

    def checkpoint(self) -> ChangesState:
        return ChangesState(self._issued, self._open, self._accepted)

    def restore(self, saved: ChangesState, renumbering: Renumbering, *, rebuilt: bool) -> None:
        """What was accepted is let go once the model includes it.

        An estimator that was `rebuilt` may have lost the evidence, so its silence clears nothing.
        """

        def carried(entry: Entry, taken_in: bool) -> Entry:
            inherited = (entry.inherited or rebuilt) and self._has_model and not taken_in
            finding = renumbering.finding(entry.finding)
            return structs.replace(entry, finding=finding, inherited=inherited, taken_in=taken_in)

        self._issued = saved.issued
        self._accepted = [
            carried(one, False) for one in saved.accepted if not renumbering.includes(one.finding)
        ]
        self._open = [
            carried(one, one.taken_in or (one.undoes is None and renumbering.includes(one.finding)))
            for one in saved.open
        ]
        for entry in self._open:
            if entry.undoes not in {one.id for one in self._accepted}:
                entry.undoes = None

    def _close(self, entry: Entry, restored: bool) -> News:
        self._open.remove(entry)
        if entry.taken_in:  # it has not been undone, so this is no all-clear
            return "acknowledged", self._change(entry) | {"note": "now in the network model"}
        return "cleared", self._change(entry) | {"cause": "restored" if restored else "withdrawn"}

    def _change(self, entry: Entry) -> Change:
        finding = entry.finding
        lead, *others = (_described(candidate, finding.since) for candidate in finding.candidates)
        change = {"id": entry.id} | lead | {"probability": finding.probability, "alternatives": others}
        if self._on_grid:
            change |= {"reported": None, "planned": entry.planned}
        return change | dict(finding.details)


def _continued(
    entry: Entry, findings: list[Finding], restored: Collection[object], *, same_weight: bool
) -> Finding | None:
    """Take from `findings` what the entry now is. None if it holds no longer."""
    found = _take(findings, entry.finding, same_weight=same_weight)
    if entry.inherited and (found is None or found.probability < OPENS_AT):
        return None if _is_among(entry, restored) else entry.finding
    entry.inherited = False
    return found


def _is_among(entry: Entry, circuits: Collection[object]) -> bool:
    return any(candidate.circuit in circuits for candidate in entry.finding.candidates)


def _take(findings: list[Finding], known: Finding, *, same_weight: bool) -> Finding | None:
    """Remove and return the finding that continues `known`: its likeliest candidate was one of those.

    Failing that, it is of the same time, and a look-alike has only taken the lead in its group.
    """
    named = {(candidate.circuit, candidate.kind): candidate for candidate in known.candidates}
    matches: list[tuple[float, int]] = []
    for at, finding in enumerate(findings):
        lead = finding.candidates[0]
        if (was := named.get((lead.circuit, lead.kind))) is None:
            if finding.since == known.since and any((c.circuit, c.kind) in named for c in finding.candidates):
                matches.append((0.0, at))
            continue
        weighed = same_weight and lead.kind == "altered" and was.weight and lead.weight
        if not weighed or abs((lead.weight or 0) / (was.weight or 1) - 1) <= _SAME_WEIGHT:
            matches.append((-was.probability, at))
    return findings.pop(min(matches)[1]) if matches else None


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
