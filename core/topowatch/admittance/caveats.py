"""Why the links cannot be told, where they cannot."""

from collections.abc import Iterator

import numpy as np

from topowatch.admittance.circuits import Circuits
from topowatch.admittance.injections import Injections
from topowatch.admittance.phasors import has_circuits
from topowatch.admittance.segment import LEAST_FRAMES, MAX_BUSES
from topowatch.arrays import Ints
from topowatch.posterior import Caveat
from topowatch.text import first_few
from topowatch.tracking.estimator import Readings

_MODEL = "give the grid's model as the network"
_REFUSALS = {
    "few_frames": f"the links cannot be told from fewer than {LEAST_FRAMES} frames with the voltage and "
    f"injection of most buses; give more, or {_MODEL}",
    "constant_states": "the grid hardly moves, or moves in only a few ways, so its links cannot be told; "
    f"record while the loads vary more, or {_MODEL}",
    "faint_links": "the voltages vary too little beside their noise for the links to be told; "
    f"check that a load's injection is negative, record while the loads vary more, or {_MODEL}",
    "poor_fit": "no links account for the injections, so buses may be absent from the data, or units or "
    f"signs wrong; check them, or {_MODEL}",
    "too_many_buses": f"links are found from injections for at most {MAX_BUSES} buses; {_MODEL}",
}


def caveats(injections: Injections, circuits: Circuits, readings: Readings) -> Iterator[Caveat]:
    def some(nodes: Ints) -> str:
        return first_few(readings.nodes[node] for node in nodes)

    if circuits.unplaced:
        yield Caveat(
            code="unplaced_circuits",
            message=f"the far ends of {circuits.unplaced} circuits cannot be told: they have no sensor, or "
            f"the grid moves too little; give a circuit the same id at both ends, or {_MODEL}",
        )
    if (latest := injections.latest) is None:
        code = injections.state.refusal or "few_frames"
        if code != "few_frames" or not has_circuits(readings):
            yield Caveat(code=code, message=_REFUSALS[code])
        else:
            yield Caveat(
                code="circuits_only",
                message="the data cannot tell of any circuit that has no current sensor; "
                f"give the buses' injections too, or {_MODEL}",
            )
        return
    buses = latest.sample.buses
    if injections.changed:
        yield Caveat(
            code="outdated",
            message="the grid or a sensor has changed, and the frames since do not yet show how; "
            "these are the links from before",
        )
    if latest.hidden is not None:
        sign = (
            f"the links among {some(buses[latest.hidden])} look like those through one bus"
            if latest.hidden
            else "the injections do not sum to zero"
        )
        yield Caveat(
            code="hidden_node",
            message=f"{sign}, so a bus seems to be absent from the data, and links that it could explain are "
            f"doubted; add its readings, or {_MODEL}",
            nodes=[readings.nodes[bus] for bus in buses[latest.hidden]],
        )
    if latest.loud.any():
        yield Caveat(
            code="unexplained_nodes",
            message=f"links do not account for the readings of {some(buses[latest.loud])}, so distrust those "
            "nearby; a sensor may be failing, or a neighbour absent from the data",
        )
    if len(dark := np.setdiff1d(np.arange(len(readings.nodes)), buses[latest.sample.metered])):
        yield Caveat(
            code="few_responses",
            message=f"the voltage or injection of {some(dark)} is mostly missing, "
            "so links there may be missed, and its neighbours look linked",
        )
