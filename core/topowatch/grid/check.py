"""Before going live: is each channel what it claims to be, and what can these sensors see?"""

from collections.abc import Collection, Iterator
from typing import Any, TypedDict

import numpy as np

from topowatch.errors import InputError
from topowatch.frames import Column, Frames
from topowatch.grid.belief import belief
from topowatch.grid.circuits import Grid
from topowatch.grid.comparison import with_model
from topowatch.grid.episode import Episode
from topowatch.grid.evidence import Evidence
from topowatch.grid.examiner import Examiner, Survey
from topowatch.grid.groups import BELIEVED
from topowatch.grid.health import Health
from topowatch.grid.inquiry import Fault
from topowatch.grid.meters import Meters
from topowatch.grid.siting import best_sites
from topowatch.grid.spares import from_meters
from topowatch.grid.summary import Summary
from topowatch.grid.suspects import Suspects, channel_of
from topowatch.grid.timeline import ODDS_AT_START
from topowatch.grid.units import corrected, corrections
from topowatch.network import Network
from topowatch.tracking.estimator import Readings

_IN_DEGREES = 20.0  # times the usual noise in angle
_UNWELL = {
    "dark": ("zero", "reads zero; check its wiring, and that the bus is live"),
    "frozen": ("frozen", "repeats one value while the others move; check the device"),
    "missing": ("missing", "has stopped reporting; check its link"),
    "range": ("units", "is far outside what a grid can have; check its unit and scale"),
}


class Problem(TypedDict):
    code: str
    node: str | None
    branch: str | None
    message: str


def check(
    network: Network, recording: Frames | None = None, metered: Collection[str] | None = None
) -> dict[str, Any]:
    """Check a short, steady recording, or else sensors that are planned at the `metered` buses."""
    assert network.electrical
    for absent in (bus for bus in metered or () if bus not in network.node_index):
        raise InputError(
            f"metered names bus {absent!r}, which the network lacks; leave it out to list the ids"
        )
    grid = Grid(network, network.electrical)
    readings = _planned(grid, metered or ()) if recording is None else _readings(recording, metered)
    fixes = [] if recording is None else corrections(grid, readings)
    readings = corrected(readings, fixes)
    problems = [Problem(code=fix.code, node=None, branch=None, message=fix.message) for fix in fixes]

    grid = grid.with_spares(from_meters(grid, Meters.of(grid, readings.columns), readings))
    meters, health, suspects = Meters.of(grid, readings.columns), Health(), Suspects()
    for values in np.ascontiguousarray(readings.values.transpose(2, 0, 1)):
        health.changed(meters, values)
    suspects.unwell = health.states(meters)
    examiner = Examiner(grid)
    episode = Episode(
        None, (readings.position[0], readings.position[-1]), float(readings.t[0]), ODDS_AT_START
    )
    examiner.examine(episode, readings, [], suspects.left_out(grid))
    survey, grid = examiner.survey, examiner.grid
    assert survey

    causes = {row: _UNWELL[reason] for row, reason in suspects.unwell.items()} | dict(_oddities(grid, survey))
    causes = {row: _described(grid, survey, row, fault) for row, fault in episode.faults.items()} | causes
    for row, (code, cause) in sorted(causes.items()):
        node, branch = channel_of(grid, row)
        what = (
            "voltage"
            if row < grid.buses
            else "injection"
            if row < grid.rows.flow
            else f"flow into branch {branch}"
        )
        problems.append(
            Problem(code=code, node=node, branch=branch, message=f"the {what} at bus {node} {cause}")
        )
    for column in np.flatnonzero(meters.row < 0).tolist():
        node, branch, _ = readings.columns[column]
        message = f"the network has no branch {branch}, which bus {node} reports; correct the id or the model"
        problems.append(Problem(code="unknown_branch", node=node, branch=branch, message=message))
    if not episode.fits:
        message = "nothing explains these readings; check that the ids are this model's, and the units"
        problems.append(Problem(code="poor_fit", node=None, branch=None, message=message))

    groups, nothing = [g for g in episode.groups if g.probability >= BELIEVED], np.zeros(grid.buses)
    seen = belief(grid, groups, survey.inquiry.observed() & episode.fits, nothing, nothing, [], [])
    keys = ("kind", "source", "target", "branch", "probability")
    return {
        "metered": [network.nodes[bus] for bus in np.flatnonzero(survey.inquiry.comparison.metered)],
        "problems": problems,
        "changes": [
            {key: getattr(found.candidates[0], key) for key in keys} for found in seen.findings or ()
        ],
        "unobservable": seen.unobservable,
        "measure_next": best_sites(survey.inquiry) if episode.fits else [],
    }


def _readings(recording: Frames, metered: Collection[str] | None) -> Readings:
    columns, t = list(recording.columns), recording.t
    values = recording.values.copy()
    values[:, [metered is not None and column.node not in metered for column in columns]] = np.nan
    nodes, position = list(dict.fromkeys(column.node for column in columns)), np.arange(float(len(t)))
    return Readings(nodes, columns, t, position, 0 * t, values, np.zeros(values.shape[1:], bool))


def _planned(grid: Grid, metered: Collection[str]) -> Readings:
    """What those sensors would read at the model's own operating point."""
    if not grid.has_operating_point:
        raise InputError("the network has no loads, which coverage depends on; give a recording too")
    blank = np.full((grid.rows.usual_voltage, 2), np.nan)
    comparison = with_model(grid, grid.as_modelled, Summary(blank, blank, np.zeros(grid.buses, bool)))
    fitted = Evidence(comparison, 0).screen(frozenset()).fitted
    # Flawless readings would promise more than real sensors give.
    errors = np.random.default_rng(0).normal(0, 0.003, (2, grid.buses))
    (angle, size), power = fitted[: grid.buses].T + errors, fitted[grid.buses : grid.rows.flow].T
    values = np.array([np.exp(size), angle, np.nan * size, np.nan * size, *power])[:, :, None]
    frame = Frames(np.zeros(1), np.zeros(1, np.int64), tuple(map(Column, grid.network.nodes)), values)
    return _readings(frame, metered)


def _oddities(grid: Grid, survey: Survey) -> Iterator[tuple[int, tuple[str, str]]]:
    """Signs of a mistake that too few sensors may leave the physics unable to prove."""
    mean, comparison = survey.everything.mean, survey.inquiry.comparison
    jitter = np.where(np.isnan(mean[: grid.buses, 0]), np.nan, survey.noise.jitter[: grid.buses, 0])
    if not np.isnan(jitter).all():
        for bus in np.flatnonzero(jitter > _IN_DEGREES**2 * np.nanmedian(jitter)).tolist():
            yield bus, ("units", "has an angle that seems to be in degrees; end its field's name in _deg")
    usual, read = (comparison.generation - comparison.load).real, mean[grid.buses : grid.rows.flow, 0]
    opposite = (np.abs(read + usual) < 0.25 * np.abs(usual)) & (np.abs(usual) > 0.1 * grid.scale)
    for bus in np.flatnonzero(opposite & ~grid.electrical.slack).tolist():
        yield (
            grid.buses + bus,
            ("reversed", "is the opposite of the model's; power into the network is positive"),
        )


def _described(grid: Grid, survey: Survey, row: int, fault: Fault) -> tuple[str, str]:
    if fault.reason == "clock":
        hertz = grid.electrical.frequency_hz
        lead = f", which is {fault.offset[0] / (2e-3 * np.pi * hertz):.2g} ms" if hertz > 0 else ""
        return (
            "clock",
            f"is turned by {np.degrees(fault.offset[0]):.3g} degrees{lead}; check its clock and phase",
        )
    if fault.reason == "reversed":
        return "reversed", "is reversed; swap its leads, or add 180 degrees"
    if fault.reason == "zero":
        return "zero", "reads zero although power flows; check its wiring"
    if fault.reason != "ratio":
        return fault.reason, "disagrees with the other sensors; check which circuit and phase it is on"
    read, due = survey.everything.mean[row], survey.inquiry.screen.fitted[row]
    ratio = np.exp(fault.offset[1]) if row < grid.buses else np.hypot(*read) / (np.hypot(*due) + 1e-12)
    hint = (
        "it is phase to neutral, so scale it by 1.732"
        if abs(ratio * np.sqrt(3) - 1) < 0.03
        else "check its ratio"
    )
    return "ratio", f"reads {ratio:.3g} times what it should; {hint}"
