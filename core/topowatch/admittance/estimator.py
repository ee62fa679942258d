"""The estimator for `ac` with no network model."""

from copy import deepcopy
from typing import Any

import msgspec
import numpy as np
from scipy.special import expit

from topowatch.admittance.caveats import caveats
from topowatch.admittance.circuits import Circuits, CircuitsMemory, total
from topowatch.admittance.injections import Injections, InjectionsMemory
from topowatch.admittance.phasors import Phasors, by_place, choose_devices, has_circuits, mean
from topowatch.admittance.segment import LEAST_FRAMES, link_odds
from topowatch.arrays import Floats, Ints
from topowatch.options import Options
from topowatch.posterior import Posterior
from topowatch.tracking.estimator import Readings, Shift
from topowatch.tracking.packing import typed

_CIRCUIT_FRAMES = 30  # between looks at the circuits, which are cheap
_LEAST_LISTED = 1e-3


class Memory(msgspec.Struct):
    injections: InjectionsMemory
    circuits: CircuitsMemory
    due: bool
    unsolved: int
    devices: Ints | None = None


class AdmittanceEstimator:
    """Finds links from the injections at varied operating points, and from per-circuit currents."""

    stepwise = True

    def __init__(self, options: Options) -> None:
        self._injections, self._circuits = Injections(options.held), Circuits()
        self._due = False  # a fit to the injections
        self._unsolved = 0
        self._devices: Ints | None = None  # as the last solve chose them

    def take(self, frame: Readings) -> bool:
        self._due |= self._injections.take(frame if self._devices is None else by_place(frame, self._devices))
        self._unsolved += 1
        return self._due or (self._unsolved >= _CIRCUIT_FRAMES and has_circuits(frame))

    def solve(self, readings: Readings, rng: np.random.Generator) -> tuple[Posterior, list[Shift]]:
        self._devices = choose_devices(readings)
        readings = by_place(readings, self._devices)
        shifts, circuits = [], has_circuits(readings)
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
        if self._injections.state.refusal is None and self._injections.latest is None and len(readings):
            return deepcopy(self).solve(readings, rng)[0]
        return self._posterior(by_place(readings, choose_devices(readings)))

    def retire(self, readings: Readings) -> None:
        """The last fit outlives its frames, until a later one can replace it."""

    def misfit(self, readings: Readings, posterior: Posterior) -> tuple[Floats, Floats]:
        latest = self._injections.latest
        phasors = Phasors.of(
            by_place(readings, choose_devices(readings)), latest.reference() if latest else None
        )
        left = np.nan_to_num(phasors.injection - mean(phasors.injection)[:, None])
        if latest is not None:
            left[latest.sample.buses] = latest.residual(phasors).raw * latest.sample.metered[:, None]
        norm = np.linalg.norm(left, axis=1)
        return norm, norm / np.sqrt(2 * len(readings))

    def memory(self) -> Memory:
        return Memory(
            self._injections.memory(), self._circuits.memory(), self._due, self._unsolved, self._devices
        )

    def recall(self, memory: Any, readings: Readings) -> None:
        saved = typed(memory, Memory)
        self._injections.recall(saved.injections)
        self._circuits.recall(saved.circuits)
        self._due, self._unsolved, self._devices = saved.due, saved.unsolved, saved.devices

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
            # The neighbours of a bus that is not seen look linked, and about four links are false for each.
            unseen = max(nodes - len(buses), latest.loud.sum() / 2)
            values[0] = np.minimum(latest.probability, len(buses) / (len(buses) + 4 * unseen))
            links = dict(
                zip(pairs, zip(*(part[listed].tolist() for part in values), strict=True), strict=True)
            )
            noise_sd[buses] = np.sqrt(graph.noise.voltage / 2)
        for pair, circuits in self._circuits.by_pair().items():
            chances = [self._circuits.chance(circuit) for circuit in circuits]
            if max(chances) >= links.get(pair, (0,))[0] or all(circuit.closed < 0.2 for circuit in circuits):
                weights = (
                    total(circuits) if total(circuits)[0] else (circuits[0].weight, circuits[0].weight_sd)
                )
                links[pair] = max(chances), *weights
            rows = zip(circuits, chances, strict=True)
            details[pair] = {
                "circuits": [{"branch": c.branch, "probability": p, "observed": True} for c, p in rows]
            }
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
            warnings=list(caveats(self._injections, self._circuits, readings)),
            link_details=[details.get(pair, {}) for pair in pairs_listed],
        )


def _improvement(readings: Readings) -> Floats:
    """A bus's equation needs its current, so each bus that mostly lacks one is worth about a link."""
    lacking = (np.isnan(readings.values[2:6]).all(axis=0) & ~readings.requested).sum(axis=1)
    index = {node: at for at, node in enumerate(readings.nodes)}
    least = np.ones(len(index))
    np.minimum.at(least, [index[column.node] for column in readings.columns], lacking / max(len(readings), 1))
    return np.where(least > 0.5, least, 0)
