"""PSS/E RAW files."""

import cmath
import math
from collections import Counter, deque
from pathlib import Path
from typing import Any

import numpy as np

from topowatch.formats.networks.elements import Branch, Bus, Elements, Generator, star, with_size
from topowatch.formats.networks.node_breaker import reduced
from topowatch.formats.networks.psse_records import Record, Substation, read_records
from topowatch.network import Network

_GENERATOR, _SLACK, _ISOLATED = 2, 3, 4
_BREAKER = 2
_BUSBAR_SWITCHES = 4  # a bay's node has at most a breaker and a disconnector to each of two busbars
_OTHER_ENDS = {"B": 1, "2": 1, "3": 2}  # how many further buses a terminal's record lists, by its type
_STATUS = range(2)
_WINDING_OUT = (4, 2, 3)  # the status of a three-winding transformer with only that winding out


def read_raw(path: Path) -> Network:
    head, version, sections, substations = read_records(path)
    case = _Case(str(path), head.number(1, 100), head.number(5) or math.nan, version)
    for record in sections["bus"]:
        case.bus(record)
    for substation in substations:
        case.substation(substation)
    case.locate(case.places)
    for name, add in (
        ("load", case.load),
        ("fixed shunt", case.fixed_shunt),
        ("switched shunt", case.switched_shunt),
        ("generator", case.generator),
        ("branch", case.line),
        ("switching device", case.switch),
        ("impedance correction", case.correction),
    ):
        for record in sections[name]:
            add(record)
    lines = deque(sections["transformer"])
    while lines:
        case.transformer(*(lines.popleft() for _ in range(4 if lines[0].bus(2) == "0" else 5)))
    return reduced(case, case.busbars, case.disconnectors) if case.terminals else case.network()


class _Case(Elements):
    """Fields are counted from 0. Version 34 has twelve ratings for three, and 35 adds node numbers."""

    def __init__(self, where: str, base_mva: float, frequency_hz: float, version: int) -> None:
        super().__init__(where, base_mva, frequency_hz)
        self._version = version
        self._held: dict[str, float] = {}  # the solved voltage of each bus whose generators control it
        self._corrections: dict[float, list[tuple[float, complex]]] = {}
        # From the substation data.
        self.places: dict[str, tuple[float, float] | None] = {}
        self.busbars: set[str] = set()
        self.disconnectors: set[str] = set()
        self.terminals: dict[tuple[str, ...], str] = {}  # the node, by bus, type or other buses, and id

    def bus(self, record: Record) -> None:
        kind, old = record.code(3, range(1, 5)), self._version == 30
        shunt = record.pair(4) / self.base_mva if old else 0
        bus = Bus(record.text(1) or None, record.number(2), kind != _ISOLATED, shunt, slack=kind == _SLACK)
        bus.slack_angle = math.radians(record.number(9 if old else 8))
        self.add_bus(record.bus(0), bus)
        self.busbars.add(record.bus(0))
        if kind in (_GENERATOR, _SLACK):
            self._held[record.bus(0)] = record.number(8 if old else 7, 1)

    def substation(self, substation: Substation) -> None:
        """A bus keeps its number for the node with the most closed switches. The others are BUS-NODE."""
        head, nodes, switches, terminals = substation
        ends = [(record.bus(at), record.code(5, range(3)) > 0) for record in switches for at in (0, 1)]
        degree, closed = Counter(node for node, _ in ends), Counter(node for node, on in ends if on)
        ids: dict[str, str] = {}
        for record in sorted(nodes, key=lambda record: (not record.code(3, _STATUS), -closed[record.bus(0)])):
            node, bus, id = record.bus(0), self._at(record, 2), record.bus(2)
            if id in self.places:
                id, on = f"{id}-{node}", bus.in_service and record.code(3, _STATUS) == 1
                self.add_bus(id, Bus(record.text(1) or None, bus.base_kv, on, slack_angle=bus.slack_angle))
            ids[node], self.places[id] = id, (head.number(2), head.number(3))
            if degree[node] >= _BUSBAR_SWITCHES:
                self.busbars.add(id)

        def node_at(record: Record, at: int) -> str:
            if record.bus(at) not in ids:
                raise record.error(f"node {record.bus(at)} is not in its substation; add it, or correct it")
            return ids[record.bus(at)]

        for record in switches:
            id = "-".join([head.bus(0), record.bus(0), record.bus(1), record.text(2, "1")])
            on, impedance = record.code(5, range(3)) > 0, 1j * record.number(7)
            switch = Branch(id, record.text(3) or None, node_at(record, 0), node_at(record, 1), on, impedance)
            self.branches.append(switch._replace(rating=record.number(8) / self.base_mva, switch=True))
            if record.code(4, range(1, 4)) != _BREAKER:
                self.disconnectors.add(id)
        for record in terminals:
            count = _OTHER_ENDS.get(kind := record.text(2).upper(), 0)
            what = sorted(record.bus(3 + at) for at in range(count)) or [kind]
            self.terminals[record.bus(0), *what, record.text(3 + count, "1")] = node_at(record, 1)

    def load(self, record: Record) -> None:
        if record.code(2, _STATUS):
            power = record.pair(5) + record.pair(7) + record.pair(9).conjugate()
            embedded = record.pair(14) if self._version >= 34 and record.number(16) else 0
            self.buses[self._node(record, "L", record.text(1, "1"))].load += (
                power - embedded
            ) / self.base_mva

    def fixed_shunt(self, record: Record) -> None:
        bus = self.buses[self._node(record, "F", record.text(1, "1"))]
        bus.shunt += record.code(2, _STATUS) * record.pair(3) / self.base_mva

    def switched_shunt(self, record: Record) -> None:
        on = self._version < 32 or record.code(4 if self._version == 35 else 3, _STATUS)
        susceptance = record.number({30: 7, 31: 7, 35: 11}.get(self._version, 9))
        bus = self.buses[self._node(record, "S", record.text(1, "1") if self._version == 35 else "1")]
        bus.shunt += on * 1j * susceptance / self.base_mva

    def generator(self, record: Record) -> None:
        id, node = record.bus(0), self._node(record, "M", record.text(1, "1"))
        bus, status = self.buses[node], 15 if self._version == 35 else 14
        on = record.code(status, _STATUS) == 1
        p_range = record.number(status + 3, -math.inf), record.number(status + 2, math.inf)
        q_range = record.number(5, -math.inf), record.number(4, math.inf)
        self.generators.append(Generator(node, record.pair(2), on, p_range, q_range))
        if on and id in self._held:  # the scheduled voltage may be another bus's
            bus.setpoint = record.number(6, 1) if record.bus(7) in ("0", id) else self._held[id]
            if self.buses[id].slack:
                self.buses[id].slack, bus.slack = False, True

    def line(self, record: Record) -> None:
        named = self._version >= 34
        at, charging = 19 if named else 9, 0.5j * record.number(5)
        self._join(
            record,
            record.text(6) if named else "",
            in_service=record.code(at + 4, _STATUS) == 1,
            impedance=complex(record.number(3), record.number(4, None)),
            shunt_source=charging + record.pair(at),
            shunt_target=charging + record.pair(at + 2),
            rating=record.number(6 + named) / self.base_mva,
        )

    def switch(self, record: Record) -> None:
        self._join(
            record,
            record.text(20),
            in_service=record.code(16, range(3)) > 0,
            impedance=1j * record.number(3),
            rating=record.number(4) / self.base_mva,
            switch=True,
        )

    def correction(self, record: Record) -> None:
        """A table of the factor on a transformer's impedance, by its ratio or angle."""
        values = [record.number(at) for at in range(len(record.fields))]
        width = 3 if self._version >= 34 else 2
        if len(values) % width or not self._corrections:
            self._corrections[values.pop(0)] = []
        points = [values[at : at + width] for at in range(0, len(values), width)]
        table = next(reversed(self._corrections.values()))
        table += [(point[0], complex(*point[1:])) for point in points if any(point[1:])]

    def transformer(self, record: Record, impedances: Record, *windings: Record) -> None:
        ends = [record.bus(at) for at in range(len(windings))]
        id, name = "-".join([*ends, record.text(3, "1")]), record.text(10) or None
        ends, status = self._ends(ends, record.text(3, "1")), record.code(11, range(5))
        ratios = [self._ratio(record, at, winding) for at, winding in enumerate(windings)]
        magnetising = self._magnetising(record, impedances, windings[0])
        if len(windings) == 2:
            impedance = self._impedance(record, impedances, 0) * abs(ratios[1]) ** 2
            arms = [(id, ends[1], status > 0, impedance, ratios[0] / abs(ratios[1]))]
        else:
            self.add_bus(id, Bus(name, math.nan, status > 0))
            legs = star(*(self._impedance(record, impedances, at) for at in (0, 3, 6)))
            arms = [
                (f"{id}-{at + 1}", id, status not in (0, _WINDING_OUT[at]), legs[at], ratios[at])
                for at in range(3)
            ]
        for at, (arm, target, closed, impedance, tap) in enumerate(arms):
            impedance *= self._factor(windings[at], ratios[at])
            # PSS/E puts the magnetising branch at the first bus, in front of the tap.
            leg = magnetising * abs(tap) ** 2 if at == 0 else 0
            rating = windings[at].number(3) / self.base_mva
            self.branches.append(
                Branch(arm, name, ends[at], target, closed, impedance, leg, 0, tap, True, rating)
            )

    def _join(self, record: Record, name: str, **values: Any) -> None:
        buses, circuit = [record.bus(0), record.bus(1)], record.text(2, "1")
        source, target = self._ends(buses, circuit)
        self.branches.append(Branch("-".join([*buses, circuit]), name or None, source, target, **values))

    def _ends(self, buses: list[str], circuit: str) -> list[str]:
        return [self.terminals.get((bus, *sorted({*buses} - {bus}), circuit), bus) for bus in buses]

    def _node(self, record: Record, kind: str, id: str) -> str:
        self._at(record)
        return self.terminals.get((record.bus(0), kind, id), record.bus(0))

    def _at(self, record: Record, at: int = 0) -> Bus:
        if record.bus(at) not in self.buses:
            raise record.error(f"bus {record.bus(at)} is not in the bus data; add it, or correct the number")
        return self.buses[record.bus(at)]

    def _base_kv(self, record: Record, at: int) -> float:
        if not (base_kv := self._at(record, at).base_kv) > 0:
            raise record.error(
                f"the transformer is given in kV, and bus {record.bus(at)} has no base kV; add it"
            )
        return base_kv

    def _rated(self, record: Record, at: int, winding: Record) -> float:
        """A winding's rated voltage, in per unit of its bus's."""
        return winding.number(1) / self._base_kv(record, at) if winding.number(1) else 1

    def _ratio(self, record: Record, at: int, winding: Record) -> complex:
        unit = record.code(4, range(1, 4))
        if unit == 2:
            ratio = winding.number(0) / self._base_kv(record, at) or 1
        else:
            ratio = (winding.number(0) or 1) * (self._rated(record, at, winding) if unit == 3 else 1)
        if not ratio > 0:
            raise winding.error(f"the winding's ratio is {ratio:g}; give a positive number")
        return cmath.rect(ratio, math.radians(winding.number(2)))

    def _impedance(self, record: Record, impedances: Record, at: int) -> complex:
        unit, first, second = (
            record.code(5, range(1, 4)),
            impedances.number(at),
            impedances.number(at + 1, None),
        )
        if unit == 1:
            return complex(first, second)
        rating = impedances.number(at + 2) or self.base_mva
        own = (
            complex(first, second) if unit == 2 else with_size(first / 1e6 / rating, second)
        )  # loss in watts
        return own * self.base_mva / rating

    def _magnetising(self, record: Record, impedances: Record, winding: Record) -> complex:
        if record.code(6, range(1, 3)) == 1:
            return record.pair(7)
        mva = with_size(record.number(7) / 1e6, -record.number(8) * (impedances.number(2) or self.base_mva))
        return mva / self.base_mva / self._rated(record, 0, winding) ** 2

    def _factor(self, winding: Record, ratio: complex) -> complex:
        ratings = 12 if self._version >= 34 else 3
        table = self._corrections.get(winding.number(10 + ratings + (self._version == 35)))
        if not table:
            return 1
        shifter = abs(winding.number(3 + ratings)) in (3, 5)
        steps, factors = zip(*table, strict=True)
        return complex(np.interp(winding.number(2) if shifter else abs(ratio), steps, factors))
