"""The corrected case: today's topology and operating point, as a MATPOWER file.

The model's own tables are the starting point, so that its limits, areas and costs stay as they are.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from pypower.idx_brch import ANGMAX, ANGMIN, BR_B, BR_R, BR_STATUS, BR_X, F_BUS, RATE_A, SHIFT, T_BUS, TAP
from pypower.idx_bus import BASE_KV, BS, BUS_I, BUS_TYPE, GS, NONE, PD, PQ, PV, QD, REF, VA, VM
from pypower.idx_gen import GEN_BUS, GEN_STATUS, PG, PMAX, PMIN, QG, QMAX, QMIN, VG
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from topowatch.arrays import Bools, Complexes, Floats, Ints
from topowatch.formats.networks.assembly import generator_row, totals
from topowatch.network import Electrical
from topowatch.operating_point import OperatingPoint

_PLAIN_BUS = (0, PQ, 0, 0, 0, 0, 1, 1, 0, 0, 1, 1.1, 0.9)
_GEN_COLUMNS = 21
_HEADINGS = {
    "bus": "bus_i type Pd Qd Gs Bs area Vm Va baseKV zone Vmax Vmin",
    "gen": "bus Pg Qg Qmax Qmin Vg mBase status Pmax Pmin",
    "branch": "fbus tbus r x b rateA rateB rateC ratio angle status angmin angmax",
    "gencost": "model startup shutdown n parameters",
}
_NO_LIMIT = 99999.0  # MW or Mvar; PYPOWER cannot share reactive power among infinite ranges
_LEAST_IMPEDANCE = 1e-6  # pu; below it, rounding errors exceed a power flow's usual tolerance of 1e-8
_IDLE = 0.01  # pu; less than this, and under a tenth of the model's dispatch, is noise about a stopped unit


class _Buses(NamedTuple):
    """The model's buses, and then each section that a split has parted from one."""

    origin: Ints  # the model's bus
    ends: Ints  # (branches, 2)
    live: Bools
    voltage: Complexes
    shunt: Complexes
    injection: Complexes


def corrected_case(point: OperatingPoint) -> str:
    """Buses, generators and branches are in the model's order. What the model lacks comes after them."""
    network, grid = point.network, point.network.electrical
    assert grid is not None
    own, mva, closed = grid.case_tables or {}, grid.base_mva, point.status != 0
    charging = _charging(grid)
    buses = _buses(point, grid, charging)
    ids = _with_sections(network.nodes, buses.origin)
    numbers = _numbers(ids)

    bus = _starting(own.get("bus"), _PLAIN_BUS, len(network.nodes))[buses.origin]
    gen, load, slack = _dispatch(point, grid, buses)
    at = gen[:, GEN_BUS].astype(int)
    regulating = np.isfinite(grid.setpoint)[buses.origin] | np.isin(bus[:, BUS_TYPE], (PV, REF))
    regulating &= np.bincount(at, gen[:, GEN_STATUS], len(ids)) > 0
    switch = closed & (False if grid.switch is None else grid.switch)
    bus[:, BUS_TYPE] = np.where(buses.live, _bus_types(slack, regulating, buses.ends[switch]), NONE)
    bus[:, BUS_I], bus[:, BASE_KV] = numbers, np.nan_to_num(grid.base_kv)[buses.origin]
    bus[:, [PD, QD, GS, BS]] = (np.c_[load, buses.shunt].view(float) * mva).round(6)
    bus[:, VM], bus[:, VA] = np.abs(buses.voltage), np.angle(buses.voltage, deg=True)
    gen[:, VG] = np.where(gen[:, GEN_STATUS] > 0, bus[at, VM], gen[:, VG])
    gen[:, GEN_BUS] = numbers[at]

    branch = _branch_table(point, grid, charging)
    branch[:, [F_BUS, T_BUS]] = numbers[buses.ends]
    tables = {"bus": bus, "gen": gen, "branch": branch}
    if "gencost" in own:
        tables["gencost"] = _costs(own["gencost"], len(own["gen"]), len(gen))

    texts: dict[str, Sequence[str | None]] = {
        "bus_name": [network.node_names[bus] for bus in buses.origin],
        "branch_name": network.branch_names,
        # With these, the file can be the next model for the same meters.
        "bus_id": ids if ids != list(map(str, numbers.tolist())) else [],
        "branch_id": network.branches
        if network.branches != [str(row + 1) for row in range(len(branch))]
        else [],
    }
    return "\n".join(
        [
            "function mpc = corrected",
            f"% The topology and operating point that topowatch estimated at t = {point.t:.13g}.",
            "mpc.version = '2';",
            f"mpc.baseMVA = {mva:.12g};",
            *(_matrix(name, table) for name, table in tables.items()),
            *(_cells(name, cells) for name, cells in texts.items() if any(cells)),
            "",
        ]
    )


def _charging(grid: Electrical) -> Floats:
    """The susceptance of each leg, where MATPOWER's two are equal. The rest becomes shunts at the buses."""
    source, target = grid.shunt_source.imag, grid.shunt_target.imag
    return np.where(np.abs(source) < np.abs(target), source, target)


def _buses(point: OperatingPoint, grid: Electrical, charging: Floats) -> _Buses:
    network, sections = point.network, point.sections
    origin = np.array([*range(len(network.nodes)), *(section.bus for section in sections)])
    ends = np.c_[network.source, network.target]
    for extra, section in enumerate(sections, len(network.nodes)):
        moved = ends[section.branches]
        ends[section.branches] = np.where(moved == section.bus, extra, moved)
    voltage = np.r_[point.voltage * point.energised, [section.voltage for section in sections]]
    live, squared = voltage != 0, np.abs(voltage) ** 2
    shunt = np.r_[point.shunt, np.zeros(len(sections))]
    # Taken from the flows, so that a power flow gives those back: S_i = sum of S_ij + |V_i|^2 conj(y_i).
    injection = totals(len(origin), ends.ravel(), point.flow.ravel()) + squared * shunt.conj()

    legs = np.c_[grid.shunt_source, grid.shunt_target] - 1j * charging[:, None]
    legs[:, 0] /= np.abs(point.tap) ** 2
    # A circuit that is open at one end still draws its charging at the other.
    drawn = point.flow.conj() / np.where(live, squared, 1)[ends]
    shunt = shunt + totals(
        len(origin), ends.ravel(), np.where(point.status[:, None] != 0, legs, drawn).ravel()
    )
    return _Buses(origin, ends, live, voltage, shunt, injection)


def _dispatch(point: OperatingPoint, grid: Electrical, buses: _Buses) -> tuple[Floats, Complexes, Bools]:
    """The generator table with positions for bus numbers, each bus's load, and which buses are slack."""
    count, mva, injection = len(buses.origin), grid.base_mva, buses.injection
    gen = _starting(grid.generators, [0] * _GEN_COLUMNS, 0)
    load = np.r_[np.nan_to_num(point.load), np.zeros(len(point.sections))]
    slack = np.r_[grid.slack, np.zeros(len(point.sections), bool)]
    for extra, bus in list(enumerate(buses.origin))[len(point.load) :]:
        # The units go with the section that gives more. The other has its own part of the load.
        giver, taker = (extra, bus) if injection[extra].real > max(injection[bus].real, 0) else (bus, extra)
        gen[gen[:, GEN_BUS] == bus, GEN_BUS] = giver
        slack[[giver, taker]] = slack[bus], False
        if buses.live[taker]:
            part = -injection[taker] if injection[taker].real < 0 else 0
            load[[giver, taker]] = load[bus] - part, part
    generation = np.where(buses.live, injection + load, 0)

    equipped = np.isin(np.arange(count), gen[:, GEN_BUS])
    slack &= buses.live
    island = _components(count, buses.ends[(point.status != 0) & buses.live[buses.ends].all(axis=1)])
    for part in np.setdiff1d(island[buses.live], island[slack]):
        slack[max(np.flatnonzero(island == part), key=lambda bus: (equipped[bus], generation[bus].real))] = (
            True
        )
    added = [generator_row(bus, 0, mva) for bus in np.flatnonzero(slack & ~equipped).tolist()]
    gen = np.r_[gen, _starting(np.array(added) if added else None, [0] * gen.shape[1], 0)]
    limits = [QMAX, QMIN, PMAX, PMIN]
    gen[:, limits] = np.nan_to_num(gen[:, limits], posinf=_NO_LIMIT, neginf=-_NO_LIMIT)

    at = gen[:, GEN_BUS].astype(int)
    on = gen[:, GEN_STATUS] > 0

    def total(values: Floats | Bools) -> Floats:
        return np.bincount(at, values, count)[at]

    output = generation[at] * mva
    noise = np.where(total(on) > 0, np.abs(total(on * gen[:, PG])) / 10, np.inf).clip(max=_IDLE * mva)
    running = buses.live[at] & (slack[at] | (np.abs(output) >= noise))
    # The meters see only a bus's total. Units that the model has off start if the others cannot give it.
    short = (total(on) == 0) | (output.real > total(on * gen[:, PMAX].clip(min=0)) + _IDLE * mva)
    on = running & (on | short)
    for column, wanted, size in (
        (PG, output.real, np.abs(np.where(short, gen[:, PMAX], gen[:, PG]))),
        (QG, output.imag, gen[:, QMAX] - gen[:, QMIN]),
    ):
        weight = on * size.clip(min=1e-12)
        gen[:, column] = (wanted * weight / np.where(on, total(weight), 1)).round(6)
    gen[:, GEN_STATUS] = on
    generating = np.bincount(at, on, count) > 0
    return gen, np.where(generating | ~buses.live, load, -injection), slack


def _bus_types(slack: Bools, regulating: Bools, switches: Ints) -> Ints:
    """Of buses that closed switches join, one holds the voltage. Two would fight across no impedance."""
    wanted = np.select([slack, regulating], [REF, PV], PQ)
    order = np.argsort(-wanted, kind="stable")
    first = order[np.unique(_components(len(slack), switches)[order], return_index=True)[1]]
    types = np.full(len(slack), PQ)
    types[first] = wanted[first]
    return types


def _branch_table(point: OperatingPoint, grid: Electrical, charging: Floats) -> Floats:
    plain = np.zeros(ANGMAX + 1)
    plain[[ANGMIN, ANGMAX]] = -360, 360
    own, closed = (grid.case_tables or {}).get("branch"), point.status != 0
    branch = _starting(own, plain, len(closed))[:, : len(plain)]
    impedance = 1 / (grid.series * np.where(closed, point.status, 1))
    impedance *= np.maximum(_LEAST_IMPEDANCE / np.abs(impedance), 1)
    branch[:, BR_R], branch[:, BR_X], branch[:, BR_B] = impedance.real, impedance.imag, 2 * charging
    if own is None and grid.rating is not None:
        branch[:, RATE_A] = np.nan_to_num(grid.rating) * grid.base_mva
    line = (point.tap == 1) & (~grid.transformer if own is None else branch[:, TAP] == 0)
    branch[:, TAP], branch[:, SHIFT] = np.where(line, 0, np.abs(point.tap)), np.angle(point.tap, deg=True)
    branch[:, BR_STATUS] = closed
    return branch


def _starting(own: Floats | None, plain: Iterable[float], rows: int) -> Floats:
    """The model's table, widened with plain values and without a solver's results; or else plain rows."""
    table = np.tile(np.array(plain, float), (rows if own is None else len(own), 1))
    if own is not None:
        table[:, : own.shape[1]] = own[:, : table.shape[1]]
    return table


def _costs(costs: Floats, units: int, wanted: int) -> Floats:
    """Added units cost nothing. A second block of rows is for reactive power."""
    free = _starting(np.tile([2.0, 0, 0, 1], (wanted - units, 1)), [0] * costs.shape[1], 0)
    return np.vstack([np.r_[block, free] for block in np.split(costs, len(costs) // units)])


def _components(count: int, ends: Ints) -> Ints:
    graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _with_sections(nodes: list[str], origin: Ints) -> list[str]:
    ids = list(nodes)
    for bus in origin[len(nodes) :]:
        id = f"{nodes[bus]}-split"
        while id in ids:
            id += "+"
        ids.append(id)
    return ids


def _numbers(ids: list[str]) -> Ints:
    """An id that MATPOWER can take is kept. The others follow the highest of those."""
    numbers = np.array([int(id) if re.fullmatch("[1-9][0-9]{0,6}", id) else 0 for id in ids])
    return np.where(numbers > 0, numbers, numbers.max() + np.cumsum(numbers == 0))


def _matrix(name: str, table: Floats) -> str:
    row = "\t%.13g" * table.shape[1] + ";\n"
    rows = "".join(row % tuple(values) for values in (table + 0.0).tolist())  # adding 0 turns -0 into 0
    heading = _HEADINGS[name].replace(" ", "\t")
    return f"\n%\t{heading}\nmpc.{name} = [\n{rows}];"


def _cells(name: str, texts: Iterable[str | None]) -> str:
    """A name stays text, though MATLAB runs the file."""
    printable = ("".join(c if c.isprintable() else " " for c in text or "") for text in texts)
    rows = "".join("\t'{}';\n".format(text.replace("'", "''")) for text in printable)
    return f"\nmpc.{name} = {{\n{rows}}};"
