"""Buses and branches, in per unit, checked and joined into a Network."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from pypower.idx_gen import GEN_BUS, GEN_STATUS, PG, PMAX, QG, QMAX, QMIN

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.network import Electrical, Network

SWITCH_IMPEDANCE = 1e-4  # pu; a branch with no more than this, and no tap or charging, is a switch
_TIE = 1e-7j  # pu; the impedance of a branch for which the file gives none


@dataclass(frozen=True, eq=False)
class Buses:
    """Each quantity is one value for all buses, or one for each."""

    ids: list[str]
    names: list[str | None] | None = None
    in_service: ArrayLike = True
    base_kv: ArrayLike = np.nan
    shunt: ArrayLike = 0
    load: ArrayLike = 0
    setpoint: ArrayLike = np.nan
    slack: ArrayLike = False
    slack_angle: ArrayLike = 0
    coordinates: ArrayLike = np.nan


@dataclass(frozen=True, eq=False)
class Branches:
    ids: list[str]
    source: Sequence[str]
    target: Sequence[str]
    impedance: ArrayLike
    shunt_source: ArrayLike = 0
    shunt_target: ArrayLike = 0
    tap: ArrayLike = 1
    transformer: ArrayLike = False  # where the file says so
    in_service: ArrayLike = True
    names: list[str | None] | None = None
    rating: ArrayLike = np.nan  # 0 is none too
    switch: ArrayLike | None = None  # None leaves it to the impedance


def generator_row(
    bus: int,
    power: complex,
    base_mva: float,
    in_service: bool = True,
    p_range: tuple[float, float] = (-np.inf, np.inf),
    q_range: tuple[float, float] = (-np.inf, np.inf),
) -> list[float]:
    """MATPOWER's first ten columns, in MW and Mvar, for a unit at the bus in this position."""
    return [bus, power.real, power.imag, *q_range[::-1], 1, base_mva, in_service, *p_range[::-1]]


def assemble(
    where: str,
    buses: Buses,
    branches: Branches,
    base_mva: float,
    frequency_hz: float = np.nan,
    generators: Floats | None = None,
    case_tables: dict[str, Floats] | None = None,
) -> Network:
    def per_bus(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
        return np.full(len(buses.ids), values, dtype)

    def per_branch(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
        return np.full(len(branches.ids), values, dtype)

    source, target = ends(where, buses.ids, branches.ids, branches.source, branches.target)
    impedance, tap = per_branch(branches.impedance, complex), per_branch(branches.tap, complex)
    legs = per_branch(branches.shunt_source, complex), per_branch(branches.shunt_target, complex)
    live = per_bus(buses.in_service, bool)
    units = np.empty((0, PMAX + 1)) if generators is None else generators

    def of_units(values: np.ndarray) -> Floats:
        return np.bincount(units[:, GEN_BUS].astype(int), values, len(live)) / base_mva

    active, reactive = (of_units(np.where(units[:, GEN_STATUS] > 0, units[:, part], 0)) for part in (PG, QG))
    shunt, load, generation = (
        np.where(live, per_bus(values, complex), 0)
        for values in (buses.shunt, buses.load, active + 1j * reactive)
    )
    unknown = ~np.isfinite(impedance + tap + legs[0] + legs[1])
    refuse(where, "branch", branches.ids, unknown, "has a value that is not a finite number; correct it")
    refuse(where, "branch", branches.ids, tap == 0, "has a turns ratio of 0; correct it")
    unknown = ~np.isfinite(shunt + load + generation)
    refuse(where, "bus", buses.ids, unknown, "has a shunt, load or generator that is not finite; correct it")
    if not load.any() and not generation.any():
        load[:] = np.nan

    base_kv, setpoint = per_bus(buses.base_kv, float), per_bus(buses.setpoint, float)
    base_kv[~(base_kv > 0)] = np.nan
    setpoint[~(live & (setpoint > 0))] = np.nan
    steps = np.abs(base_kv[source] - base_kv[target]) > 0
    transformer = per_branch(branches.transformer, bool) | (tap != 1) | steps
    absent = np.abs(impedance) < 1e-5 * abs(_TIE)  # a star point's arm may be 0 but for rounding
    impedance[absent] = _TIE
    small = absent | (np.abs(impedance) <= SWITCH_IMPEDANCE) & (legs[0] == 0) & (legs[1] == 0)
    rating, slack = per_branch(branches.rating, float), per_bus(buses.slack, bool) & live
    coordinates = np.full((len(live), 2), buses.coordinates, float)
    coordinates[~np.isfinite(coordinates).all(axis=1)] = np.nan
    electrical = Electrical(
        base_mva=base_mva,
        frequency_hz=frequency_hz,
        series=1 / impedance,
        shunt_source=legs[0],
        shunt_target=legs[1],
        tap=tap,
        transformer=transformer,
        base_kv=base_kv,
        bus_shunt=shunt,
        load=load,
        generation=generation,
        setpoint=setpoint,
        slack=slack,
        rating=np.where((rating > 0) & (rating < np.inf), rating, np.nan),
        switch=(small if branches.switch is None else absent | per_branch(branches.switch, bool))
        & ~transformer,
        capacity=None if generators is None else of_units(np.fmax(units[:, PMAX], 0)),
        q_range=None if generators is None else np.c_[of_units(units[:, QMIN]), of_units(units[:, QMAX])],
        slack_angle=np.where(slack, np.nan_to_num(per_bus(buses.slack_angle, float)), 0),
        generators=generators,
        case_tables=case_tables,
    )
    return Network(
        nodes=buses.ids,
        node_names=buses.names or [None] * len(buses.ids),
        branches=branches.ids,
        branch_names=branches.names or [None] * len(branches.ids),
        source=source,
        target=target,
        in_service=per_branch(branches.in_service, bool) & live[source] & live[target],
        weight=per_branch(np.nan, float),
        electrical=electrical,
        coordinates=None if np.isnan(coordinates).all() else coordinates,
    )


def ends(
    where: str, buses: list[str], branches: list[str], source: Sequence[str], target: Sequence[str]
) -> tuple[Ints, Ints]:
    if not branches:
        raise InputError(f"{where}: there are no branches; give a whole network model")
    for kind, ids in (("bus", buses), ("branch", branches)):
        if len(set(ids)) < len(ids):
            name, times = Counter(ids).most_common(1)[0]
            raise InputError(f"{where}: {kind} {name} is listed {times} times; give each its own id")
    one, other = (positions(where, buses, end, "a branch") for end in (source, target))
    refuse(where, "branch", branches, one == other, "joins a bus to itself; correct its ends, or remove it")
    return one, other


def positions(where: str, buses: list[str], wanted: Sequence[str], user: str) -> Ints:
    index = {bus: at for at, bus in enumerate(buses)}
    try:
        return np.array([index[bus] for bus in wanted], np.intp)
    except KeyError as error:
        raise InputError(
            f"{where}: {user} is at bus {error.args[0]}, which is not listed; add it, or correct the id"
        ) from None


def totals(count: int, at: Ints, values: ArrayLike) -> np.ndarray:
    """The sum at each bus of what is connected there."""
    total = np.zeros(count, complex)
    np.add.at(total, at, np.asarray(values, complex))
    return total


def refuse(where: str, kind: str, ids: Sequence[str], bad: Bools, cause: str) -> None:
    if bad.any():
        raise InputError(f"{where}: {kind} {ids[int(bad.argmax())]} {cause}")
