"""Buses and branches, in per unit, checked and joined into a Network."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from topowatch.arrays import Bools, Ints
from topowatch.errors import InputError
from topowatch.network import Electrical, Network


@dataclass(frozen=True, eq=False)
class Buses:
    """Each quantity is one value for all buses, or one for each."""

    ids: list[str]
    names: list[str | None] | None = None
    in_service: ArrayLike = True
    base_kv: ArrayLike = np.nan
    shunt: ArrayLike = 0
    load: ArrayLike = 0
    generation: ArrayLike = 0
    setpoint: ArrayLike = np.nan
    slack: ArrayLike = False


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


def assemble(
    where: str, buses: Buses, branches: Branches, base_mva: float, frequency_hz: float = np.nan
) -> Network:
    def per_bus(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
        return np.full(len(buses.ids), values, dtype)

    def per_branch(values: ArrayLike, dtype: DTypeLike) -> np.ndarray:
        return np.full(len(branches.ids), values, dtype)

    source, target = ends(where, buses.ids, branches.ids, branches.source, branches.target)
    impedance, tap = per_branch(branches.impedance, complex), per_branch(branches.tap, complex)
    legs = per_branch(branches.shunt_source, complex), per_branch(branches.shunt_target, complex)
    live = per_bus(buses.in_service, bool)
    shunt, load, generation = (
        np.where(live, per_bus(values, complex), 0) for values in (buses.shunt, buses.load, buses.generation)
    )
    unknown = ~np.isfinite(impedance + tap + legs[0] + legs[1])
    refuse(where, "branch", branches.ids, unknown, "has a value that is not a finite number; correct it")
    refuse(where, "branch", branches.ids, tap == 0, "has a turns ratio of 0; correct it")
    advice = "has no impedance; merge its two buses, or give it a reactance such as 0.0001 pu"
    refuse(where, "branch", branches.ids, impedance == 0, advice)
    unknown = ~np.isfinite(shunt + load + generation)
    refuse(where, "bus", buses.ids, unknown, "has a shunt, load or generator that is not finite; correct it")
    if not load.any() and not generation.any():
        load[:] = np.nan

    base_kv, setpoint = per_bus(buses.base_kv, float), per_bus(buses.setpoint, float)
    base_kv[~(base_kv > 0)] = np.nan
    setpoint[~(live & (setpoint > 0))] = np.nan
    steps = np.abs(base_kv[source] - base_kv[target]) > 0
    electrical = Electrical(
        base_mva=base_mva,
        frequency_hz=frequency_hz,
        series=1 / impedance,
        shunt_source=legs[0],
        shunt_target=legs[1],
        tap=tap,
        transformer=per_branch(branches.transformer, bool) | (tap != 1) | steps,
        base_kv=base_kv,
        bus_shunt=shunt,
        load=load,
        generation=generation,
        setpoint=setpoint,
        slack=per_bus(buses.slack, bool) & live,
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
