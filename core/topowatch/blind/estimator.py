"""The estimator for `ac` with no network model."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
from scipy.special import expit

from topowatch.arrays import Floats
from topowatch.blind.circuits import Circuits, total
from topowatch.blind.injections import Injections
from topowatch.blind.phasors import Phasors, mean
from topowatch.blind.stretch import LEAST_FRAMES, MAX_BUSES, link_odds
from topowatch.options import Options
from topowatch.posterior import Caveat, Posterior
from topowatch.tracking.estimator import Readings, Shift

_CIRCUIT_FRAMES = 30  # between looks at the circuits, which are cheap
_LEAST_LISTED = 1e-3
_MODEL = "give the grid's model as the network, or record while the loads vary more"
_DOUBTS = {
    "few_frames": f"the links cannot be told from fewer than {LEAST_FRAMES} frames with the voltage and "
    "injection of most buses; give more, or the grid's model as the network",
    "constant_states": f"the grid hardly moves, or moves in only a few ways, so its links cannot be told; {_MODEL}",
    "faint_links": f"the voltages vary too little beside their noise for the links to be told; {_MODEL}",
    "poor_fit": "no links account for the injections, so buses may be absent from the data, or units or signs "
    "wrong; check them, or give the grid's model as the network",
    "too_many_buses": f"links are found from injections for at most {MAX_BUSES} buses; "
    "give the grid's model as the network",
}


class BlindGrid:
    """Finds links from the injections at varied operating points, and from per-circuit currents."""

    stepwise = True

    def __init__(self, options: Options) -> None:
        self._injections, self._circuits = Injections(options.held), Circuits()
        self._due = False  # a fit to the injections
        self._unsolved = 0

    def take(self, frame: Readings) -> bool:
        self._due |= self._injections.take(frame)
        self._unsolved += 1
        if self._unsolved == _CIRCUIT_FRAMES and any(column.branch for column in frame.columns):
            return True
        return self._due

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        shifts = []
        circuits = len(readings) and any(column.branch for column in readings.columns)
        if self._due or not circuits or self._unsolved != _CIRCUIT_FRAMES:
            shifts = self._injections.solve(readings, rng)
        if circuits:
            switched = self._circuits.update(Phasors.of(readings), readings.t)
            named = self._circuits.by_pair()
            shifts = switched + [shift for shift in shifts if shift[:2] not in named]
        self._due, self._unsolved = False, 0
        return self._posterior(readings), shifts

    def preview(self, readings: Readings, rng: np.random.Generator) -> Posterior:
        """The last solve's answer; a fit takes too long to repeat for every frame."""
        if self._injections.doubt is None and self._injections.latest is None and len(readings):
            return deepcopy(self).solve(readings, rng)[0]
        return self._posterior(readings)

    def retire(self, readings: Readings) -> None:
        """The last fit outlives its frames, until a later one can replace it."""

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        latest = self._injections.latest
        phasors = Phasors.of(readings, latest and latest.reference())
        left = np.nan_to_num(phasors.injection - mean(phasors.injection)[:, None])
        if latest is not None:
            left[latest.sample.buses] = latest.residual(phasors).raw * latest.sample.metered[:, None]
        norm = np.linalg.norm(left, axis=1)
        return norm, norm / np.sqrt(2 * len(readings))

    def memory(self) -> dict[str, Any]:
        return {
            "injections": self._injections.memory(),
            "circuits": self._circuits.memory(),
            "unplaced": self._circuits.unplaced,
            "due": self._due,
            "unsolved": self._unsolved,
        }

    def recall(self, memory: dict[str, Any], readings: Readings) -> None:
        self._injections.recall(memory["injections"])
        self._circuits = Circuits(memory["circuits"])
        self._circuits.unplaced, self._due, self._unsolved = memory["unplaced"], memory["due"], memory["unsolved"]

    def warm_up(self) -> None:
        """Nothing here is compiled."""

    def _posterior(self, readings: Readings) -> Posterior:
        nodes, latest = len(readings.nodes), self._injections.latest
        links: dict[tuple[int, int], tuple[float, float, float]] = {}
        noise_sd, details = np.full(nodes, np.nan), {}
        if latest is not None:
            buses, (graph, *values) = latest.sample.buses, latest.fit
            listed = np.nonzero(values[0] > _LEAST_LISTED)
            pairs = zip(buses[listed[0]].tolist(), buses[listed[1]].tolist(), strict=True)
            links = dict(zip(pairs, zip(*(part[listed].tolist() for part in values), strict=True), strict=True))
            noise_sd[buses] = np.sqrt(graph.noise.voltage / 2)
        for pair, circuits in self._circuits.by_pair().items():
            chances = [circuit.sure * circuit.closed for circuit in circuits]
            if max(chances) >= links.get(pair, (0,))[0] or all(circuit.closed < 0.2 for circuit in circuits):
                weights = total(circuits) if total(circuits)[0] else (circuits[0].weight, circuits[0].weight_sd)
                links[pair] = max(chances), *weights
            rows = zip(circuits, chances, strict=True)
            details[pair] = {"circuits": [{"branch": c.branch, "probability": p, "observed": True} for c, p in rows]}
        pairs_listed = sorted(links)
        source, target = np.array(pairs_listed, int).reshape(-1, 2).T
        probability, weight, weight_sd = np.array([links[pair] for pair in pairs_listed]).reshape(-1, 3).T
        return Posterior(
            source,
            target,
            probability,
            weight,
            weight_sd,
            float(expit(link_odds(nodes))),
            noise_sd,
            _improvement(readings),
            ripe=len(readings) >= 2 * LEAST_FRAMES,
            warnings=list(self._caveats(readings)),
            link_details=[details.get(pair, {}) for pair in pairs_listed],
        )

    def _caveats(self, readings: Readings) -> Iterator[Caveat]:
        injections, latest = self._injections, self._injections.latest
        if unplaced := self._circuits.unplaced:
            yield Caveat(
                code="unplaced_circuits",
                message=f"the far ends of {unplaced} circuits cannot be told: they have no sensor, or the grid "
                "moves too little; give a circuit the same id at both ends, or the grid's model as the network",
            )
        if latest is None:
            if not (injections.doubt == "few_frames" and any(column.branch for column in readings.columns)):
                yield Caveat(code=(code := injections.doubt or "few_frames"), message=_DOUBTS[code])
            return
        if injections.changed:
            yield Caveat(
                code="outdated",
                message="the grid or a sensor has changed, and the frames since do not yet show how; "
                "these are the links from before",
            )
        if latest.loud.any():
            yield Caveat(
                code="unexplained_nodes",
                message=f"links do not account for the readings of {_some(readings, latest.sample.buses[latest.loud])}, "
                "so distrust those nearby; a sensor may be failing, or a neighbour absent from the data",
            )
        if len(dark := np.setdiff1d(np.arange(len(readings.nodes)), latest.sample.buses[latest.sample.metered])):
            yield Caveat(
                code="few_responses",
                message=f"the voltage or injection of {_some(readings, dark)} is mostly missing, "
                "so links there may be missed",
            )


def _improvement(readings: Readings) -> Floats:
    """A bus's equation needs its current, so each bus that mostly lacks one is worth about a link."""
    lacking = (np.isnan(readings.values[2:]).all(axis=0) & ~readings.requested).sum(axis=1)
    index = {node: at for at, node in enumerate(readings.nodes)}
    least = np.ones(len(index))
    np.minimum.at(least, [index[column.node] for column in readings.columns], lacking / max(len(readings), 1))
    return np.where(least > 0.5, least, 0)


def _some(readings: Readings, nodes: np.ndarray) -> str:
    return ", ".join(repr(readings.nodes[node]) for node in nodes[:5]) + ", ..." * (len(nodes) > 5)
