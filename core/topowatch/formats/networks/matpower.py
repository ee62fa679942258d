"""MATPOWER's tables, as PYPOWER holds them or a `.mat` file does."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.networks.assembly import Branches, Buses, assemble, positions, totals
from topowatch.network import Network

BUNDLED = ("ieee14", "ieee30", "ieee39", "ieee57", "ieee118", "ieee300")
_PV, _SLACK, _ISOLATED = 2, 3, 4


def bundled(name: str) -> Network:
    case = name.replace("ieee", "case")
    return from_case(name, getattr(importlib.import_module(f"pypower.{case}"), case)())


def from_case(where: str, case: Mapping[str, Any]) -> Network:
    base = _table(where, case, "baseMVA", 1)
    if base.size != 1 or not 0 < base.item() < np.inf:
        raise InputError(f"{where}: baseMVA is not one positive number; correct it")
    base_mva = float(base.item())
    number, kind, p, q, g, b, _, _, _, base_kv = _table(where, case, "bus", 10).T
    source, target, r, x, charging, _, _, _, ratio, shift, status = _table(where, case, "branch", 11).T
    gen = _table(where, {"gen": [], **case}, "gen", 8)
    gen = gen[gen[:, 7] > 0]

    ids = _ids(where, number)
    at = positions(where, ids, _ids(where, gen[:, 0]), "a generator")
    setpoint = np.full(len(ids), np.nan)
    setpoint[at] = gen[:, 5]
    generation = totals(len(ids), at, gen[:, 1] + 1j * gen[:, 2])
    links = _table(where, {"dcline": [], **case}, "dcline", 7)
    sender, receiver, _, sent, received, q_sender, q_receiver = links[links[:, 2] > 0].T
    at = positions(where, ids, _ids(where, np.r_[sender, receiver]), "a DC line")
    generation += totals(len(ids), at, np.r_[1j * q_sender - sent, 1j * q_receiver + received])
    buses = Buses(
        ids,
        _names(case.get("bus_name"), len(ids)),
        in_service=kind != _ISOLATED,
        base_kv=base_kv,
        shunt=(g + 1j * b) / base_mva,
        load=(p + 1j * q) / base_mva,
        generation=generation / base_mva,
        setpoint=np.where(np.isin(kind, (_PV, _SLACK)), setpoint, np.nan),
        slack=kind == _SLACK,
    )
    branches = Branches(
        [str(row + 1) for row in range(len(r))],
        _ids(where, source),
        _ids(where, target),
        impedance=r + 1j * x,
        shunt_source=0.5j * charging,
        shunt_target=0.5j * charging,
        tap=turns(ratio, shift),
        in_service=status > 0,
        names=_names(case.get("branch_name"), len(r)),
    )
    return assemble(where, buses, branches, base_mva)


def turns(ratio: Floats, shift_deg: Floats) -> np.ndarray:
    """A ratio of 0 marks a line."""
    return np.where(ratio == 0, 1, ratio) * np.exp(1j * np.radians(shift_deg))


def _table(where: str, case: Mapping[str, Any], name: str, columns: int) -> Floats:
    if name not in case:
        raise InputError(
            f"{where}: there is no {name}; give a whole MATPOWER case, with baseMVA, bus and branch"
        )
    try:
        table = np.atleast_2d(np.asarray(case[name], float))
    except (TypeError, ValueError):
        raise InputError(f"{where}: {name} is not a table of numbers; correct it") from None
    if not table.size:
        return np.empty((0, columns))
    if table.ndim > 2 or table.shape[1] < columns:
        raise InputError(
            f"{where}: {name} has {table.shape[1]} columns; give MATPOWER's first {columns} or more"
        )
    return table[:, :columns]


def _ids(where: str, numbers: Floats) -> list[str]:
    whole = (np.abs(numbers) < 2**53) & (numbers == np.round(numbers))
    if not whole.all():
        raise InputError(f"{where}: {numbers[whole.argmin()]} is not a bus number; give whole numbers")
    return [str(number) for number in numbers.astype(int).tolist()]


def _names(names: Any, count: int) -> list[str | None] | None:
    if names is None or np.size(names) != count:
        return None
    return [str(name).strip() or None for name in np.ravel(names)]
