"""The parts of the live page that are words, as HTML, and what the drawing needs besides the estimate."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from topowatch.network import Network
from topowatch_daemon.service.daemon import Service
from topowatch_daemon.service.snapshots import Snapshot
from topowatch_daemon.web.rendering import render
from topowatch_daemon.web.situation import Entry, Situation, candidates, claim_key
from topowatch_daemon.web.traces import SPAN_S, Trace, traces
from topowatch_daemon.web.wording import SIGNS

_PATIENCE_S = 1.0
_KEPT = 32  # answers, for all screens together

_decode = lru_cache(maxsize=3)(msgspec.json.decode)  # every screen asks for the same estimate and state


class Choice(msgspec.Struct):
    """What one screen has open."""

    node: str | None = None
    claim: str | None = None
    events: int = 30  # rows of the timeline


class Views:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._running: dict[Hashable, asyncio.Future[Any]] = {}
        self._answers: dict[Hashable, Any] = {}  # the least recently asked first

    async def of(self, snapshot: Snapshot, choice: Choice) -> dict[str, Any]:
        service, node = self._service, choice.node
        estimate = await asyncio.to_thread(_decode, snapshot.topology)
        state = await self._latest("state", service.state)
        situation = Situation(estimate, snapshot.events, service.options.network, state and _decode(state))
        claim = situation.claims.get(choice.claim) if choice.claim else None
        links, plotted = [], []
        if claim and claim.get("evidence"):
            plotted = await self._latest(("claim", choice.claim), lambda: self._traces(claim))
        elif node is not None:
            posterior = await self._latest(("node", node), lambda: service.posterior(node))
            links = situation.links_at(node, posterior and _decode(posterior))
        return await asyncio.to_thread(_parts, situation, snapshot.asking, choice, links, claim, plotted)

    async def _traces(self, claim: Entry) -> list[Trace]:
        blocks = await self._service.readings(claim["since"] - SPAN_S, claim["since"] + SPAN_S)
        return await asyncio.to_thread(traces, claim, blocks, self._service.options)

    async def _latest(self, key: Hashable, ask: Callable[[], Awaitable[Any]]) -> Any:
        """The answer, or the previous one if it is slow to come. A busy daemon must not seem lost."""
        if key not in self._running:
            self._running[key] = asyncio.ensure_future(ask())
        answer = self._running[key]
        await asyncio.wait([answer], timeout=_PATIENCE_S)
        previous = self._answers.pop(key, None)
        if answer.done():
            self._running.pop(key, None)
        self._answers[key] = answer.result() if answer.done() else previous
        if len(self._answers) > _KEPT:
            oldest = next(iter(self._answers))
            del self._answers[oldest]
            self._running.pop(oldest, None)
        return self._answers[key]


def coordinates(network: Network | None) -> list[tuple[str, float, float]]:
    """The id, x and y of each node that the model places."""
    if network is None or network.coordinates is None:
        return []
    places = zip(network.nodes, network.coordinates.tolist(), strict=True)
    return [(node, x, y) for node, (x, y) in places if math.isfinite(x + y)]


def _parts(
    situation: Situation,
    asking: list[str],
    choice: Choice,
    links: list[Entry],
    claim: Entry | None,
    plotted: list[Trace] | None,
) -> dict[str, Any]:
    now, detail = time.time(), ""
    if claim:
        detail = render("claim.html", situation, now, claim=claim, traces=plotted)
    elif choice.node in situation.nodes:
        detail = render("node.html", situation, now, id=choice.node, links=links)
    return {
        "verdict": render("verdict.html", situation, now),
        "facts": render("facts.html", situation, now),
        "findings": render("findings.html", situation, now, asking=asking, rows=max(choice.events, 1)),
        "detail": detail,
        "faint": [link for link in links if link.get("faint")],
        "tags": list(_tags(situation)),
        "urgent": situation.urgent,
    }


def _tags(situation: Situation) -> Iterator[dict[str, Any]]:
    """What the drawing says of links, the most urgent first. The classes are those of style.js."""

    def tag(link: Entry, label: str, claim: Entry | None, **flags: Any) -> dict[str, Any]:
        ends = {key: link[key] for key in ("source", "target", "branch")}
        classes = [name for name, flag in flags.items() if flag]
        return ends | {"label": label, "claim": claim and claim_key(claim), "classes": classes}

    estimate = situation.estimate
    for change in (*estimate["changes"], *estimate["accepted"]):
        expected, group = change.get("planned") or change not in estimate["changes"], candidates(change)
        for one in group:
            name = "" if change.get("de_energised") else f" {change['id']}"  # so many would hide the dead bus
            label = SIGNS[one["kind"]] + name + " ?" * (len(group) > 1)
            flags = {one["kind"]: True, "candidate": len(group) > 1}
            yield tag(one, label, change, change=not expected, expected=expected, **flags)
    for dispute in situation.disputes:
        yield tag(dispute, "≠", dispute, disputed=True)
    for flow in situation.loaded:
        yield tag(flow, f"▲ {flow['loading']:.0%}", None, loaded=True, overloaded=flow["loading"] > 1)
