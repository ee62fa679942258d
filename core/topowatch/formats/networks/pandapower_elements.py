"""Each kind of pandapower element, in per unit."""

import cmath
import json
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from topowatch.errors import InputError
from topowatch.formats.networks.elements import Branch, Bus, Elements, Generator, star, with_size

_SIDES = ("hv", "mv", "lv")
_SWITCHED = {"l": "line", "t": "trafo", "t3": "trafo3w"}
_SWITCH_ANGLE = math.atan(1 / 2)  # pandapower's default: a switch's resistance is twice its reactance

Row = dict[str, Any]


class Case(Elements):
    def __init__(self, where: str, base_mva: float, frequency_hz: float) -> None:
        super().__init__(where, base_mva, frequency_hz)
        self._open: set[tuple[str, str]] = set()  # an element, and the bus where its switch is open

    def readers(self) -> dict[str, Callable[[str, Row], None]]:
        branches = {"line": self._line, "trafo": self._trafo, "trafo3w": self._trafo3w}
        others = {"impedance": self._impedance, "tcsc": self._tcsc, "dcline": self._dcline}
        loads = ("load", "motor", "storage", "asymmetric_load", "ward", "xward", "shunt")
        sources = dict.fromkeys(("sgen", "asymmetric_sgen", "gen", "ext_grid"), self._source)
        first = {"bus": self._bus, "bus_geodata": self._place, "switch": self._switch}
        return {**first, **branches, **dict.fromkeys(loads, self._load), **others, **sources}

    def _bus(self, id: str, row: Row) -> None:
        self.add_bus(id.removeprefix("bus-"), Bus(_name(row), float(row["vn_kv"]), bool(row["in_service"])))
        self._place(id, row)

    def _place(self, id: str, row: Row) -> None:
        """Version 3 has a GeoJSON point in the bus table, and version 2 a table of x and y."""
        with suppress(LookupError, TypeError, ValueError):  # a drawing is no reason to refuse a net
            point = json.loads(row["geo"]) if isinstance(row.get("geo"), str) else row.get("geo")
            x, y = point["coordinates"][:2] if point else (row["x"], row["y"])
            self.buses[id.partition("-")[2]].coordinates = float(x), float(y)

    def _rating(self, bus: Bus, current_ka: float) -> float:
        return math.sqrt(3) * bus.base_kv * current_ka / self.base_mva

    def _at(self, id: str, row: Row, column: str) -> tuple[str, Bus]:
        if (bus := str(int(row[column]))) not in self.buses:
            raise InputError(f"{self.where}: {id} is at bus {bus}, which is not in the bus table; correct it")
        return bus, self.buses[bus]

    def _switch(self, id: str, row: Row) -> None:
        source, bus = self._at(id, row, "bus")
        if row["et"] == "b":
            impedance = cmath.rect(row.get("z_ohm", 0) * self.base_mva / bus.base_kv**2, _SWITCH_ANGLE)
            target = self._at(id, row, "element")[0]
            switch = Branch(id, _name(row), source, target, bool(row["closed"]), impedance, switch=True)
            self.branches.append(switch._replace(rating=self._rating(bus, row.get("in_ka", 0))))
        elif not row["closed"]:
            self._open.add((f"{_SWITCHED[row['et']]}-{int(row['element'])}", source))

    def _switched(self, element: str, branch: Branch) -> None:
        self.add_switched(branch, *((element, end) not in self._open for end in branch.ends))

    def _line(self, id: str, row: Row) -> None:
        (source, bus), (target, _) = self._at(id, row, "from_bus"), self._at(id, row, "to_bus")
        self._open |= {(id, end) for end in (source, target) if not self.buses[end].in_service}
        base_ohm, length, parallel = bus.base_kv**2 / self.base_mva, row["length_km"], row.get("parallel", 1)
        impedance = complex(row["r_ohm_per_km"], row["x_ohm_per_km"]) * length / parallel / base_ohm
        siemens = complex(
            row.get("g_us_per_km", 0) * 1e-6, math.tau * self.frequency_hz * row["c_nf_per_km"] * 1e-9
        )
        leg = siemens * length * parallel * base_ohm / 2
        rating = self._rating(bus, row.get("max_i_ka", 0) * row.get("df", 1) * parallel)
        self._switched(
            id,
            Branch(
                id, _name(row), source, target, bool(row["in_service"]), impedance, leg, leg, rating=rating
            ),
        )

    def _trafo(self, id: str, row: Row) -> None:
        rated = [row[f"vn_{side}_kv"] * _tap(row, side) for side in ("hv", "lv")]
        rated[0] *= cmath.rect(1, math.radians(row.get("shift_degree", 0)))
        ends, parallel = (
            [self._at(id, row, f"{side}_bus")[0] for side in ("hv", "lv")],
            row.get("parallel", 1),
        )
        impedance = with_size(row["vkr_percent"], row["vk_percent"]) / 100 / row["sn_mva"] / parallel
        winding = self._winding(id, row, ends, rated, impedance, _iron(row, "sn_mva") * parallel)
        self._switched(
            id, winding._replace(rating=row["sn_mva"] * row.get("df", 1) * parallel / self.base_mva)
        )

    def _trafo3w(self, id: str, row: Row) -> None:
        self.add_bus(id, Bus(_name(row), self._at(id, row, "hv_bus")[1].base_kv, bool(row["in_service"])))
        pairs = (
            with_size(row[f"vkr_{one}_percent"], row[f"vk_{one}_percent"])
            / 100
            / min(row[f"sn_{one}_mva"], row[f"sn_{other}_mva"])
            for one, other in zip(_SIDES, ("mv", "lv", "hv"), strict=True)
        )
        for side, impedance in zip(_SIDES, star(*pairs), strict=True):
            tap, at_star = _tap(row, side), row.get("tap_at_star_point")
            outer = row[f"vn_{side}_kv"] * (1 if at_star else tap)
            outer *= cmath.rect(1, -math.radians(row.get(f"shift_{side}_degree", 0)))
            order = 1 if side == "hv" else -1
            ends = [self._at(id, row, f"{side}_bus")[0], id][::order]
            rated = [outer, row["vn_hv_kv"] / (tap if at_star else 1)][::order]
            iron = _iron(row, "sn_hv_mva") if side == row.get("loss_side", "hv") else 0
            winding = self._winding(f"{id}-{side}", row, ends, rated, impedance, iron)
            self._switched(id, winding._replace(rating=row[f"sn_{side}_mva"] / self.base_mva))

    def _winding(
        self, id: str, row: Row, ends: list[str], rated_kv: list[complex], impedance: complex, iron: complex
    ) -> Branch:
        """pandapower's T model as a pi section. `impedance` and `iron` are per unit on 1 MVA."""
        high, low = (kv / self.buses[end].base_kv for kv, end in zip(rated_kv, ends, strict=True))
        scale = abs(low) ** 2 * self.base_mva
        impedance, iron = impedance * scale, iron / scale
        near = complex(
            impedance.real * row.get("leakage_resistance_ratio_hv", 0.5),
            impedance.imag * row.get("leakage_reactance_ratio_hv", 0.5),
        )
        far = impedance - near
        series = impedance + near * far * iron
        near, far = (far * iron / series, near * iron / series) if series else (iron, 0j)
        return Branch(
            id, _name(row), ends[0], ends[1], bool(row["in_service"]), series, near, far, high / low, True
        )

    def _impedance(self, id: str, row: Row) -> None:
        forward, backward = (complex(row[f"r{way}_pu"], row[f"x{way}_pu"]) for way in ("ft", "tf"))
        if not cmath.isclose(forward, backward, rel_tol=1e-6):
            raise InputError(
                f"{self.where}: {id} differs by direction, which no circuit does; make the two equal"
            )
        scale = self.base_mva / row["sn_mva"]
        near, far = (complex(row.get(f"g{end}_pu", 0), row.get(f"b{end}_pu", 0)) / scale for end in "ft")
        source, target = self._at(id, row, "from_bus")[0], self._at(id, row, "to_bus")[0]
        self.branches.append(
            Branch(id, _name(row), source, target, bool(row["in_service"]), forward * scale, near, far)
        )

    def _tcsc(self, id: str, row: Row) -> None:
        if row["in_service"]:
            raise InputError(f"{self.where}: {id} has no fixed reactance; replace it with an impedance")

    def _dcline(self, id: str, row: Row) -> None:
        if row["in_service"]:
            sent = abs(row["p_mw"])
            received = sent * (1 - row["loss_percent"] / 100) - row["loss_mw"]
            for end, power in zip(
                ("from", "to")[:: 1 if row["p_mw"] >= 0 else -1], (-sent, received), strict=True
            ):
                at, bus = self._at(id, row, f"{end}_bus")
                self.generators.append(Generator(at, power, p_range=(power, power)))
                bus.setpoint = float(row[f"vm_{end}_pu"])

    def _source(self, id: str, row: Row) -> None:
        kind, (at, bus) = id.partition("-")[0], self._at(id, row, "bus")
        nominal, on = _power(kind, row), bool(row["in_service"])
        power = nominal * row.get("scaling", 1)
        # With no limits given, a static generator gives at most its rating, at the reactive power listed.
        static = kind.endswith("sgen")
        most: float = max(row.get("sn_mva") or (0 if static else math.inf), nominal.real, power.real)
        least = -most if kind == "ext_grid" else min(power.real, 0)
        p_range = row.get("min_p_mw", least), row.get("max_p_mw", most)
        q_low, q_high = (min(power.imag, 0), max(power.imag, 0)) if static else (-math.inf, math.inf)
        q_range = row.get("min_q_mvar", q_low), row.get("max_q_mvar", q_high)
        self.generators.append(Generator(at, power, on, p_range, q_range))
        if on:
            bus.setpoint = float(row.get("vm_pu", bus.setpoint))
            bus.slack |= kind == "ext_grid" or bool(row.get("slack"))
            bus.slack_angle = math.radians(row["va_degree"]) if "va_degree" in row else bus.slack_angle

    def _load(self, id: str, row: Row) -> None:
        if not row["in_service"]:
            return
        kind, bus = id.partition("-")[0], self._at(id, row, "bus")[1]
        power = _power(kind, row) * row.get("scaling", 1) / self.base_mva
        if kind == "shunt":
            bus.shunt += (
                power.conjugate() * row.get("step", 1) * (bus.base_kv / row.get("vn_kv", bus.base_kv)) ** 2
            )
        else:
            bus.load += power
            bus.shunt += complex(row.get("pz_mw", 0), -row.get("qz_mvar", 0)) / self.base_mva


def _name(row: Row) -> str | None:
    return str(row.get("name", "")).strip() or None


def _power(kind: str, row: Row) -> complex:
    if kind == "motor":
        drawn = row["pn_mech_mw"] * row["loading_percent"] / row["efficiency_percent"]
        return with_size(drawn, drawn / row["cos_phi"])
    parts = (
        ("_a", "_b", "_c") if kind.startswith("asymmetric") else ("s",) if kind.endswith("ward") else ("",)
    )
    return sum(complex(row.get(f"p{part}_mw", 0), row.get(f"q{part}_mvar", 0)) for part in parts)


def _iron(row: Row, rating: str) -> complex:
    return with_size(row["pfe_kw"] / 1000, -abs(row["i0_percent"]) / 100 * row[rating])


def _tap(row: Row, side: str) -> complex:
    """What the tap changers on this side multiply its rated voltage by."""
    factor = complex(1)
    for tap in ("tap", "tap2"):
        if row.get(f"{tap}_side") != side or f"{tap}_pos" not in row or f"{tap}_neutral" not in row:
            continue
        steps = row[f"{tap}_pos"] - row[f"{tap}_neutral"]
        rise, angle = (
            steps * row.get(f"{tap}_step_percent", 0) / 100,
            math.radians(row.get(f"{tap}_step_degree", 0)),
        )
        # Before version 3, a flag told the two kinds apart.
        kind = row.get(f"{tap}_changer_type") or {True: "Ideal", False: "Ratio"}.get(
            row.get(f"{tap}_phase_shifter", "")
        )
        if kind == "Ideal":
            factor *= cmath.rect(1, steps * angle if angle else 2 * math.asin(rise / 2))
        elif kind in ("Ratio", "Symmetrical"):
            factor *= 1 + cmath.rect(rise, angle)
    return factor
