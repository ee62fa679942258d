"""MATPOWER's tables, as PYPOWER holds them or a `.mat` file does."""

import importlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from pypower.idx_brch import BR_B, BR_R, BR_STATUS, BR_X, F_BUS, RATE_A, SHIFT, T_BUS, TAP
from pypower.idx_bus import BASE_KV, BS, BUS_I, BUS_TYPE, GS, NONE, PD, PV, QD, REF, VA
from pypower.idx_gen import GEN_BUS, GEN_STATUS, PMIN, VG

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.networks.assembly import (
    SWITCH_IMPEDANCE,
    Branches,
    Buses,
    assemble,
    generator_row,
    positions,
)
from topowatch.network import Network

BUNDLED = ("ieee14", "ieee30", "ieee39", "ieee57", "ieee118", "ieee300")
_UNRATED = (9900, 9999, 99999)  # MVA; what cases write for no limit, besides 0


def bundled(name: str) -> Network:
    case = name.replace("ieee", "case")
    return from_case(name, getattr(importlib.import_module(f"pypower.{case}"), case)())


def from_case(where: str, case: Mapping[str, Any]) -> Network:
    base = _table(where, case, "baseMVA", 1)
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise InputError(f"{where}: baseMVA is not one positive number; correct it")
    base_mva = float(base.item())
    bus, branch = _table(where, case, "bus", 10), _table(where, case, "branch", 11)
    gen = _table(where, {"gen": [], **case}, "gen", 8)
    own = {"bus": bus, "gen": gen, "branch": branch}
    with suppress(InputError):  # costs are only passed on
        if len(costs := _table(where, case, "gencost", 5)) > 0 and len(costs) in (len(gen), 2 * len(gen)):
            own["gencost"] = costs

    numbers = _ids(where, bus[:, BUS_I])
    generators = _generators(where, case, gen, numbers, base_mva)
    running = generators[: len(gen)][gen[:, GEN_STATUS] > 0]
    setpoint, kind = np.full(len(bus), np.nan), bus[:, BUS_TYPE]
    setpoint[running[:, GEN_BUS].astype(int)] = running[:, VG]
    buses = Buses(
        numbers,
        _names(case.get("bus_name"), len(bus)),
        in_service=kind != NONE,
        base_kv=bus[:, BASE_KV],
        shunt=(bus[:, GS] + 1j * bus[:, BS]) / base_mva,
        load=(bus[:, PD] + 1j * bus[:, QD]) / base_mva,
        setpoint=np.where(np.isin(kind, (PV, REF)), setpoint, np.nan),
        slack=kind == REF,
        slack_angle=np.radians(bus[:, VA]),
    )
    impedance, ratio = branch[:, BR_R] + 1j * branch[:, BR_X], branch[:, TAP]
    branches = Branches(
        _own_ids(where, case, "branch_id", len(branch)) or [str(row + 1) for row in range(len(branch))],
        _ids(where, branch[:, F_BUS]),
        _ids(where, branch[:, T_BUS]),
        impedance=impedance,
        shunt_source=0.5j * branch[:, BR_B],
        shunt_target=0.5j * branch[:, BR_B],
        tap=turns(ratio, branch[:, SHIFT]),
        # A line's ratio is 0, so a ratio of 1 marks a transformer, unless the file gives every branch one.
        transformer=(ratio != 0) & (ratio == 0).any() & (np.abs(impedance) > SWITCH_IMPEDANCE),
        in_service=branch[:, BR_STATUS] > 0,
        names=_names(case.get("branch_name"), len(branch)),
        rating=np.where(np.isin(branch[:, RATE_A], _UNRATED), 0, branch[:, RATE_A]) / base_mva,
    )
    network = assemble(where, buses, branches, base_mva, generators=generators, case_tables=own)
    return replace(network, nodes=_own_ids(where, case, "bus_id", len(bus)) or numbers)


def _generators(
    where: str, case: Mapping[str, Any], gen: Floats, buses: list[str], base_mva: float
) -> Floats:
    """The case's units, and then one for each end of a DC line."""
    links = _table(where, {"dcline": [], **case}, "dcline", 7)[:, :7]
    ends = [
        generator_row(bus, power, base_mva, True, (power.real, power.real))
        for sender, receiver, _, sent, received, q_sender, q_receiver in links[links[:, 2] > 0].tolist()
        for bus, power in ((sender, complex(-sent, q_sender)), (receiver, complex(received, q_receiver)))
    ]
    plain = np.array([generator_row(0, 0, base_mva)] * len(gen) + ends).reshape(-1, PMIN + 1)
    table = np.pad(plain, ((0, 0), (0, max(gen.shape[1] - plain.shape[1], 0))))
    table[: len(gen), : gen.shape[1]] = gen
    table[:, GEN_BUS] = positions(where, buses, _ids(where, table[:, GEN_BUS]), "a generator or DC line")
    return table


def turns(ratio: Floats, shift_deg: Floats) -> np.ndarray:
    """A ratio of 0 marks a line."""
    return np.where(ratio == 0, 1, ratio) * np.exp(1j * np.radians(shift_deg))


def _table(where: str, case: Mapping[str, Any], name: str, columns: int) -> Floats:
    if name not in case:
        raise InputError(
            f"{where}: there is no {name}; give a whole MATPOWER case, with baseMVA, bus and branch"
        )
    try:
        table = np.array(case[name], float, ndmin=2)
    except (TypeError, ValueError):
        raise InputError(f"{where}: {name} is not a table of numbers; correct it") from None
    if not table.size:
        return np.empty((0, columns))
    if table.ndim > 2 or table.shape[1] < columns:
        raise InputError(
            f"{where}: {name} has {table.shape[1]} columns; give MATPOWER's first {columns} or more"
        )
    return table


def _ids(where: str, numbers: Floats) -> list[str]:
    whole = (np.abs(numbers) < 2**53) & (numbers == np.round(numbers))
    if not whole.all():
        raise InputError(f"{where}: {numbers[whole.argmin()]} is not a bus number; give whole numbers")
    return [str(number) for number in numbers.astype(int).tolist()]


def _names(names: Any, count: int) -> list[str | None] | None:
    if names is None or np.size(names) != count:
        return None
    return [str(name).strip() or None for name in np.ravel(names)]


def _own_ids(where: str, case: Mapping[str, Any], name: str, count: int) -> list[str] | None:
    """A corrected case lists its model's ids, where they are not MATPOWER's numbers."""
    if name not in case:
        return None
    ids = [id for id in _names(case[name], count) or () if id]
    if len(set(ids)) != count:
        raise InputError(f"{where}: {name} does not give each of the {count} rows its own id; correct it")
    return ids
