"""The incident report: one HTML file, with no script and nothing to fetch."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from importlib.metadata import version

from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.events import Event
from topowatch.formats.results.plot import as_picture
from topowatch.frames import Frames
from topowatch.options import Options
from topowatch_daemon.web.rendering import render
from topowatch_daemon.web.situation import Situation
from topowatch_daemon.web.traces import SPAN_S, traces


def incident_report(
    estimate: Estimate,
    events: Sequence[Event],
    readings: Callable[[float, float], Iterable[Frames]],
    options: Options,
    sources: Sequence[str],
) -> str:
    """`readings` gives the frames between two times, and `sources` says where they came from."""
    state = None
    with suppress(InputError):  # only a grid with a model has one
        state = estimate.state()
    situation = Situation(estimate.to_dict(), events, options.network, state)
    claims = sorted(situation.claims.values(), key=lambda claim: claim["since"])
    return render(
        "report.html",
        situation,
        None,
        claims=[
            (claim, traces(claim, readings(claim["since"] - SPAN_S, claim["since"] + SPAN_S), options))
            for claim in claims
        ],
        picture=b64encode(as_picture(estimate.plot(), "svg")).decode(),
        sources=sources,
        version=version("topowatch"),
    )
