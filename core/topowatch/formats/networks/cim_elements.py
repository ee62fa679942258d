"""Each kind of element in pypowsybl's grid model (IIDM), in per unit."""

import cmath
import math
import warnings
from collections.abc import Iterator
from typing import Any

from topowatch.formats.networks.elements import Branch, Bus, Elements, Generator
from topowatch.formats.networks.node_breaker import reduced
from topowatch.network import Network

_BASE_MVA = 100.0
_SIDES = {"NONE": "", "ONE": "1", "TWO": "2", "THREE": "3"}

Row = dict[str, Any]


class Case(Elements):
    """A node takes the id of what is first connected to it: a busbar section, an injection, or a circuit."""

    def __init__(self, where: str, model: Any, places: dict[str, tuple[float, float]]) -> None:
        super().__init__(where, _BASE_MVA, math.nan)
        self._model, self._levels = model, dict(_rows(model.get_voltage_levels))
        self._positions = places | {
            id: (row["latitude"], row["longitude"])
            for id, row in model.get_extensions("substationPosition").iterrows()
        }
        self._nodes: dict[tuple[str, int | str], str] = {}
        self._solved = dict(_rows(model.get_buses))
        self._limits: dict[tuple[str, str], list[tuple[str, float]]] = {}
        limits = model.get_loading_limits().reset_index()
        for limit in limits[limits.acceptable_duration < 0].itertuples():  # the permanent ones
            self._limits.setdefault((limit.element_id, _SIDES[limit.side]), []).append(
                (limit.type, limit.value)
            )
        self._disconnectors: set[str] = set()

    def reduced(self) -> Network:
        model = self._model
        for id, row in _rows(model.get_bus_breaker_view_buses):
            if not self._has_nodes(row["voltage_level_id"]):
                self._node(row["voltage_level_id"], id, id, row["name"])
        for id, row in _rows(model.get_busbar_sections):
            self._at(id, row)
        busbars = set(self.buses)
        self._injections()
        self._circuits()
        self._switches()
        self.locate(
            {
                id: self._positions.get(self._levels[level]["substation_id"])
                for (level, _), id in self._nodes.items()
            }
        )
        return reduced(self, busbars, self._disconnectors)

    def _has_nodes(self, level: str) -> bool:
        return bool(self._levels[level]["topology_kind"] == "NODE_BREAKER")

    def _node(self, level: str, node: int | str, id: str = "", name: str = "") -> str:
        if (level, node) not in self._nodes:
            self._nodes[level, node] = id = id or f"{level}:{node}"
            self.add_bus(id, Bus(name or None, self._levels[level]["nominal_v"]))
        return self._nodes[level, node]

    def _at(self, id: str, row: Row, side: str = "", circuit: bool = False) -> tuple[str, bool]:
        """A terminal's node, and whether it is connected to it. Where there are nodes, switches decide."""
        level, name = row[f"voltage_level{side}_id"], row["name"]
        if circuit:
            id, name = f"{id}:{side or 1}", name and f"{name} at {self._levels[level]['name'] or level}"
        if self._has_nodes(level):
            return self._node(level, row[f"node{side}"], id, name), True
        return self._node(level, row[f"bus_breaker_bus{side}_id"] or id, id, name), row[f"connected{side}"]

    def _injections(self) -> None:
        model = self._model
        for id, row in _rows(model.get_generators):
            self._unit(id, row, complex(row["target_p"], row["local_target_q"]), (row["min_p"], row["max_p"]))
        self._choose_slack()
        for id, row in _rows(model.get_batteries):
            self._unit(id, row, complex(row["target_p"], row["local_target_q"]), (row["min_p"], row["max_p"]))
        for id, row in _rows(model.get_static_var_compensators):
            squared = self._levels[row["voltage_level_id"]]["nominal_v"] ** 2
            row |= {"min_q": row["b_min"] * squared, "max_q": row["b_max"] * squared}
            self._unit(id, row, complex(0, -row["local_target_q"]), (0, 0))
        self._converters()
        for id, row in _rows(model.get_loads):
            at, connected = self._at(id, row)
            self.buses[at].load += connected * _known(complex(row["p0"], row["q0"])) / _BASE_MVA
        for id, row in _rows(model.get_shunt_compensators):
            at, connected = self._at(id, row)
            siemens = _known(complex(row["g"], row["b"]))
            self.buses[at].shunt += connected * siemens * self.buses[at].base_kv ** 2 / _BASE_MVA

    def _unit(self, id: str, row: Row, power: complex, p_range: tuple[float, float]) -> None:
        at, connected = self._at(id, row)
        q_range = _limit(row, "min_q", -math.inf), _limit(row, "max_q", math.inf)
        self.generators.append(Generator(at, _known(power), connected, p_range, q_range))
        regulating = row.get("regulating") and row["regulation_mode"] == "VOLTAGE"
        if regulating and connected and (own := self._solved.get(row["bus_id"])):
            # The regulated bus may be another, so a voltage for the unit's own comes first.
            held = self._solved.get(row.get("regulated_bus_id", ""), own)
            remote = row["regulation_value"] / self._levels[held["voltage_level_id"]]["nominal_v"]
            local, solved = (kv / self.buses[at].base_kv for kv in (row["local_target_v"], own["v_mag"]))
            choices = (remote, local) if held is own else (local, solved, remote)
            self.buses[at].setpoint = next((pu for pu in choices if pu > 0), math.nan)

    def _choose_slack(self) -> None:
        """The file's own choice if that is a generator, or else the largest of the main island."""
        named = set(self._model.get_extensions("slackTerminal").element_id)
        ranks = [
            (id in named, not math.isnan(self.buses[unit.bus].setpoint), unit.power.real, unit.bus)
            for (id, row), unit in zip(_rows(self._model.get_generators), self.generators, strict=True)
            if self._solved.get(row["bus_id"], {}).get("synchronous_component") == 0
        ]
        if ranks:
            self.buses[max(ranks)[-1]].slack = True

    def _converters(self) -> None:
        model = self._model
        stations = dict(_rows(model.get_vsc_converter_stations)) | dict(
            _rows(model.get_lcc_converter_stations)
        )
        for _, link in _rows(model.get_hvdc_lines):
            forward = link["converters_mode"] == "SIDE_1_RECTIFIER_SIDE_2_INVERTER"
            sender, receiver = (link[f"converter_station{side}_id"] for side in ("12" if forward else "21"))
            sent = link["target_p"] * link["connected1"] * link["connected2"]
            direct = sent * (1 - stations[sender]["loss_factor"] / 100)
            direct -= link["r"] * (direct / link["nominal_v"]) ** 2
            for id, power in (
                (sender, -sent),
                (receiver, direct * (1 - stations[receiver]["loss_factor"] / 100)),
            ):
                row = stations[id]
                # A line-commutated converter draws reactive power whichever way it works.
                reactive = row.get(
                    "local_target_q", -abs(power) * math.tan(math.acos(row.get("power_factor", 1)))
                )
                self._unit(id, row, complex(power, reactive), (-link["max_p"], link["max_p"]))

    def _circuits(self) -> None:
        model = self._model
        for id, row in _rows(model.get_lines):
            legs = complex(row["g1"], row["b1"]), complex(row["g2"], row["b2"])
            ends = [self._at(id, row, side, circuit=True) for side in "12"]
            self._join(
                id, row["name"], ends, complex(row["r"], row["x"]), legs, self._rating(id, row, "1", "2")
            )
        for id, row in _rows(model.get_2_windings_transformers):
            ends = [self._at(id, row, side, circuit=True) for side in "12"]
            self._winding(id, row, "", ends, self._rating(id, row, "1", "2"))
        for id, row in _rows(model.get_3_windings_transformers):
            self.add_bus(id, Bus(row["name"] or None, row["rated_u0"]))
            for side in "123":
                ends = [self._at(id, row, side, circuit=True), (id, True)]
                self._winding(f"{id}-{side}", row, side, ends, self._rating(id, row, side))
        abroad = dict(_rows(model.get_boundary_lines_generation))
        for id, row in _rows(model.get_boundary_lines):
            self._boundary_line(id, row, abroad.get(id))

    def _boundary_line(self, id: str, row: Row, generation: Row | None) -> None:
        """Two of them meet as a tie line. Beyond one alone, the other grid gives or takes any power."""
        near = self._at(id, row, circuit=True)
        far = f"{row['tie_line_id'] if row['paired'] else id}:boundary"
        self.buses.setdefault(far, Bus(row["pairing_key"] or None, self.buses[near[0]].base_kv))
        if not row["paired"]:
            power = -_known(complex(row["p0"], row["q0"]))
            power += _known(complex(generation["target_p"], generation["target_q"])) if generation else 0
            self.generators.append(Generator(far, power, near[1]))
        legs, rating = (complex(row["g"], row["b"]), 0j), self._rating(id, row, "")
        self._join(id, row["name"], [near, (far, True)], complex(row["r"], row["x"]), legs, rating)

    def _winding(self, id: str, row: Row, side: str, ends: list[tuple[str, bool]], rating: float) -> None:
        r, x, g, b = (row[f"{name}{side}_at_current_tap"] for name in "rxgb")
        ratio = cmath.rect(row[f"rho{side}"], math.radians(row[f"alpha{side}"]))
        rating = row[f"rated_s{side}"] if math.isnan(rating) else rating
        self._join(id, row["name"], ends, complex(r, x), (complex(g, b), 0j), rating, ratio)

    def _join(
        self,
        id: str,
        name: str,
        ends: list[tuple[str, bool]],
        ohms: complex,
        siemens: tuple[complex, complex],
        rating_mva: float,
        ratio: complex | None = None,
    ) -> None:
        """In IIDM the pi section sees `ratio` times the source's voltage, at the target's voltage level."""
        (source, near), (target, far) = ends
        source_kv, target_kv = self.buses[source].base_kv, self.buses[target].base_kv
        base_ohm, tap = target_kv**2 / _BASE_MVA, target_kv / source_kv / (ratio or 1)
        legs = siemens[0] * base_ohm, siemens[1] * base_ohm
        branch = Branch(
            id, name or None, source, target, True, ohms / base_ohm, *legs, tap, ratio is not None
        )
        self.add_switched(branch._replace(rating=rating_mva / _BASE_MVA), near, far)

    def _rating(self, id: str, row: Row, *sides: str) -> float:
        """The least permanent limit in MVA, with a current's at the nominal voltage."""
        found = []
        for side in sides:
            per_ampere = math.sqrt(3) * self._levels[row[f"voltage_level{side}_id"]]["nominal_v"] / 1000
            limits = self._limits.get((id, side), ())
            found += [value * (per_ampere if kind == "CURRENT" else 1) for kind, value in limits if value > 0]
        return min(found, default=math.nan)

    def _switches(self) -> None:
        for id, row in _rows(self._model.get_switches):
            level = row["voltage_level_id"]
            column = "node{}" if self._has_nodes(level) else "bus_breaker_bus{}_id"
            source, target = (self._node(level, row[column.format(side)]) for side in "12")
            self.branches.append(
                Branch(id, row["name"] or None, source, target, not row["open"], 0, switch=True)
            )
            if self._has_nodes(level) and (row["kind"] == "DISCONNECTOR" or row["fictitious"]):
                self._disconnectors.add(id)
        for level in filter(self._has_nodes, self._levels):
            wires = self._model.get_node_breaker_topology(level).internal_connections
            for one, other in dict.fromkeys(zip(wires.node1.tolist(), wires.node2.tolist(), strict=True)):
                id, ends = f"{level}:{one}-{other}", (self._node(level, one), self._node(level, other))
                self.branches.append(Branch(id, None, *ends, True, 0, switch=True))
                self._disconnectors.add(id)


def _rows(table: Any) -> Iterator[tuple[str, Row]]:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of columns not used here
        return iter(table(all_attributes=True).to_dict("index").items())


def _known(value: complex) -> complex:
    """A set point that does not apply, like the reactive power of a unit that holds its voltage, is NaN."""
    return complex(*(0 if math.isnan(part) else part for part in (value.real, value.imag)))


def _limit(row: Row, name: str, default: float) -> float:
    """The largest double stands for no limit."""
    values = (row.get(column, math.nan) for column in (f"{name}_at_target_p", name))
    return next((value for value in values if abs(value) < 1e30), default)
