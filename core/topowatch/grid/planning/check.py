"""Before going live: is each channel what it claims to be, and what can these sensors see?"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any, TypedDict

import numpy as np

from topowatch.errors import InputError
from topowatch.frames import Column, Frames
from topowatch.grid.estimation.grid_model import Grid
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.hypotheses.climbing import finished
from topowatch.grid.measurements.channels import (
    I_ANG,
    INJECTION,
    UNKNOWN_BRANCH,
    V_ANG,
    V_MAG,
    Channels,
    P,
    Q,
)
from topowatch.grid.measurements.new_circuits import metered_circuits
from topowatch.grid.measurements.summary import ScanSpan, Summary, summarise
from topowatch.grid.monitoring.base_case import power_flow
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.examination import fit_model, survey
from topowatch.grid.monitoring.faults import Fault
from topowatch.grid.monitoring.findings import Findings
from topowatch.grid.monitoring.groups import BELIEVED
from topowatch.grid.planning.placement import best_sites, hideable
from topowatch.grid.planning.units import corrected, corrections
from topowatch.grid.priors import LOG_ODDS, SENSORS
from topowatch.models import MODELS
from topowatch.network import Network
from topowatch.phasors import wrap
from topowatch.tracking.estimator import Readings, Scans

_IN_DEGREES = 20.0  # times the usual noise in angle
_UNWELL = {
    "dead": ("zero", "reads zero; check its wiring, and that the bus is live"),
    "frozen": ("frozen", "repeats one value while the others move; check the device"),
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
    for absent in (bus for bus in metered or () if bus not in network.node_index):
        raise InputError(
            f"metered names bus {absent!r}, which the network lacks; leave it out to list the ids"
        )
    grid = Grid.of(network)
    readings = _planned(grid, metered or ()) if recording is None else _readings(recording, metered)
    fixes = [] if recording is None else corrections(grid, readings)
    problems = [Problem(code=fix.code, node=None, branch=None, message=fix.message) for fix in fixes]

    frames, scans = _by_kind(corrected(readings, fixes))
    channels, belief = Channels(grid), Belief(grid)
    summary = summarise(channels, frames, scans, ScanSpan(-np.inf, np.inf, -np.inf))
    new = metered_circuits(belief.topology, channels, frames)
    outcome, found = finished(survey(belief, channels, summary, 0.0, LOG_ODDS.at_start, None, new))
    belief = belief.after(outcome)

    causes = {fault.row: _described(grid, fault) for fault in outcome.faults}
    causes |= {
        row: _UNWELL[reason]
        for row, reason in (dict.fromkeys(found.dead_sensors, "dead") | summary.unwell).items()
    }
    for row, (code, cause) in sorted((causes | dict(_oddities(channels, summary))).items()):
        node, branch, device = channels.describe(row)
        what = f"flow into branch {branch}" if branch else "injection" if row % 2 else "voltage"
        what = f"device {device}" if code == "forged" else what
        problems.append(
            Problem(
                code=code,
                node=node,
                branch=None if code == "forged" else branch,
                message=f"the {what} at bus {node} {cause}",
            )
        )
    for row in np.flatnonzero(channels.ends_in(found.topology) == UNKNOWN_BRANCH).tolist():
        node, branch, _ = channels.describe(row)
        message = f"the network has no branch {branch}, which bus {node} reports; correct the id or the model"
        problems.append(Problem(code="unknown_branch", node=node, branch=branch, message=message))
    seen = Findings(belief, channels, found if found.fits else None, not found.fits, {}).posterior(
        np.zeros(0)
    )
    for warning in (warning for warning in seen.warnings if warning["code"] == "unexplained"):
        problems.append(
            Problem(code="unexplained", node=warning["nodes"][0], branch=None, message=warning["message"])
        )
    for dispute in seen.disputed:
        claim = f"bus {dispute['node']} reports branch {dispute['branch']} {dispute['reported']}"
        message = f"{claim}, and the analogs say otherwise"
        problems.append(
            Problem(code="disputed", node=dispute["node"], branch=dispute["branch"], message=message)
        )
    if not found.fits:
        message = "nothing explains these readings; check that the ids are this model's, and the units"
        problems.append(Problem(code="poor_fit", node=None, branch=None, message=message))

    view = fit_model(belief, channels, summary, found).view if found.fits else None
    circuits, sites = hideable(view) if view else ([], [])
    keys = ("kind", "source", "target", "branch", "probability")
    return {
        "metered": [network.nodes[bus] for bus in np.unique(channels.bus[summary.read]).tolist()],
        "problems": problems,
        "changes": [
            {key: getattr(one.candidates[0], key) for key in keys}
            for one in seen.findings or ()
            if one.probability >= BELIEVED
        ],
        "unobservable": seen.unobservable,
        "measure_next": best_sites(view) if view else [],
        "hideable": circuits,
        "protect_next": sites,
    }


def _readings(recording: Frames, metered: Collection[str] | None) -> Readings:
    columns, t = list(recording.columns), recording.t
    values = recording.values.copy()
    values[:, [metered is not None and column.node not in metered for column in columns]] = np.nan
    nodes, position = list(dict.fromkeys(column.node for column in columns)), np.arange(float(len(t)))
    return Readings(nodes, columns, t, position, 0 * t, values, np.zeros(values.shape[1:], bool))


def _by_kind(readings: Readings) -> tuple[Readings, Scans | None]:
    """A device that gives no angle is an RTU."""
    angled = np.isfinite(readings.values[[V_ANG, I_ANG]]).sum(axis=(0, 2))
    pmus = {(column.node, column.device) for column, has in zip(readings.columns, angled, strict=True) if has}
    is_pmu = np.array([(column.node, column.device) in pmus for column in readings.columns], bool)
    framed, scanned = (
        [readings.columns[place] for place in np.flatnonzero(own)] for own in (is_pmu, ~is_pmu)
    )
    position = np.tile(readings.position, (len(scanned), 1))
    scans = Scans(
        scanned,
        position,
        np.ascontiguousarray(readings.values[:, ~is_pmu]),
        float(readings.position[-1]),
        0.0,
    )
    frames = replace(
        readings, columns=framed, values=readings.values[:, is_pmu], requested=readings.requested[is_pmu]
    )
    return frames.span(0, len(frames) * bool(framed)), scans if scanned else None


def _planned(grid: Grid, metered: Collection[str]) -> Readings:
    """What PMUs at those buses would read at the model's own operating point."""
    if not grid.has_operating_point:
        raise InputError("the network has no loads, which coverage depends on; give a recording too")
    buses, x = grid.modelled_buses, unknowns(grid, power_flow(grid))
    # Flawless readings would promise more than real sensors give.
    angle, size = x.voltage[:buses].T + np.random.default_rng(0).normal(0, SENSORS.pmu_bias, (2, buses))
    values = np.full((len(MODELS["ac"].fields), buses, 1), np.nan)
    values[[V_MAG, V_ANG, P, Q], :, 0] = np.exp(size), angle, *x.injection[:buses].T
    frame = Frames(np.zeros(1), np.zeros(1, np.int64), tuple(map(Column, grid.network.nodes)), values)
    return _readings(frame, metered)


def _oddities(channels: Channels, summary: Summary) -> Iterator[tuple[int, tuple[str, str]]]:
    """Signs of a mistake that too few sensors may leave the physics unable to prove."""
    grid, angles = channels.grid, np.flatnonzero(~np.isnan(summary.mean[::2, 0])) * 2
    if len(angles):
        for row in angles[
            summary.jitter[angles, 0] > _IN_DEGREES**2 * np.median(summary.jitter[angles, 0])
        ].tolist():
            yield row, ("units", "has an angle that seems to be in degrees; end its field's name in _deg")
    rows = np.flatnonzero((channels.end == INJECTION) & (np.arange(len(channels)) % 2 == 1))
    load, generation = grid.load.real[channels.bus[rows]], grid.generation.real[channels.bus[rows]]
    usual, one_sided = generation - load, np.minimum(load, generation) < 0.01 * grid.scale
    opposite = (np.abs(summary.mean[rows, 0] + usual) < 0.25 * np.abs(usual)) & (
        np.abs(usual) > 0.1 * grid.scale
    )
    for row in rows[opposite & one_sided & ~grid.slack[channels.bus[rows]]].tolist():
        yield row, ("reversed", "is the opposite of the model's; power into the network is positive")


def _described(grid: Grid, fault: Fault) -> tuple[str, str]:
    read, offset = np.array(fault.read[0]), np.array(fault.offset[0])
    if fault.reason == "forged":
        return (
            "forged",
            "disagrees with its neighbours; check that it is on this bus, and can be trusted",
        )
    if fault.reason == "clock":
        hertz = grid.electrical.frequency_hz
        lead = f", which is {wrap(offset)[0] / (2e-3 * np.pi * hertz):.2g} ms" if hertz > 0 else ""
        return (
            "clock",
            f"is turned by {np.degrees(wrap(offset)[0]):.3g} degrees{lead}; check its clock and phase",
        )
    if fault.reason == "reversed":
        return "reversed", "is reversed; swap its leads, or add 180 degrees"
    if fault.reason == "zero":
        return "zero", "reads zero although power flows; check its wiring"
    if fault.reason != "ratio":
        return fault.reason, "disagrees with the other sensors; check which circuit and phase it is on"
    ratio = np.hypot(*read) / (np.hypot(*(read - offset)) + 1e-12) if fault.row % 2 else np.exp(offset[1])
    hint = (
        "it is phase to neutral, so scale it by 1.732"
        if abs(ratio * np.sqrt(3) - 1) < 0.03
        else "check its ratio"
    )
    return "ratio", f"reads {ratio:.3g} times what it should; {hint}"
