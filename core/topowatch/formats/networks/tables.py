"""Branch tables and edge lists."""

import re
from dataclasses import replace

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.errors import InputError
from topowatch.formats.cells import labels, natural_order, numbers
from topowatch.formats.networks.assembly import Branches, Buses, assemble, ends
from topowatch.formats.networks.matpower import turns
from topowatch.formats.tables import Layout, Source, Table, read_table
from topowatch.network import Network

_SPELLINGS = {
    "source": ("source", "from_bus", "from"),
    "target": ("target", "to_bus", "to"),
    "line": ("line", "branch"),
    "name": ("name",),
    "in_service": ("in_service", "status"),
}
_NUMERIC = {
    **{name: (name,) for name in ("weight", "r_pu", "x_pu", "b_pu", "base_mva")},
    "tap": ("tap", "ratio"),
    "shift_deg": ("shift_deg",),
}
_NO_UNIT = ("r", "x", "b", "shift", "angle")
_STATUS = dict.fromkeys(("", "1", "true", "yes", "closed"), True)
_STATUS |= dict.fromkeys(("0", "false", "no", "open"), False)
_FORMS = "give source,target[,weight], or from_bus,to_bus,r_pu,x_pu[,b_pu,tap,shift_deg]"
_USUAL_BASE_MVA = 100.0


def read_branches(source: Source) -> Network:
    table = _read(source)
    one, other = _texts(table, "source"), _texts(table, "target")
    for row in (row for row, pair in enumerate(zip(one, other, strict=True)) if not all(pair)):
        raise table.error(row, "an end of the link is missing; give both")
    nodes = sorted({*one, *other}, key=natural_order)
    ids = [id or str(row + 1) for row, id in enumerate(_texts(table, "line"))]
    names = [name or None for name in _texts(table, "name")]
    if "x_pu" in table.cells:
        return _branch_table(table, nodes, Branches(ids, one, other, 0, names=names))
    if {"r_pu", "b_pu", "tap"} & set(table.cells):
        raise InputError(f"{table.name}: there is no column x_pu; {_FORMS}")

    # A node's effect on itself is no link.
    kept = [row for row in range(len(ids)) if one[row] != other[row]]
    ids, one, other = ([column[row] for row in kept] for column in (ids, one, other))
    return Network(
        nodes,
        [None] * len(nodes),
        ids,
        [names[row] for row in kept],
        *ends(table.name, nodes, ids, one, other),
        in_service=_in_service(table)[kept],
        weight=_values(table, "weight", np.nan)[kept],
        electrical=None,
    )


def _read(source: Source) -> Table:
    """The rows that are not blank, with each column under one name."""
    spellings = _SPELLINGS | _NUMERIC
    known = [*(name for names in spellings.values() for name in names), *_NO_UNIT]
    numeric = [name for names in _NUMERIC.values() for name in names]
    table = read_table(source, Layout({name: name for name in known}, (), numeric))
    found = {name: [spelt for spelt in names if spelt in table.cells] for name, names in spellings.items()}
    for name, spelt in found.items():
        if len(spelt) > 1:
            raise InputError(f"{table.name}: columns {' and '.join(spelt)} mean the same; keep one")
        if not spelt and name in ("source", "target"):
            raise InputError(f"{table.name}: there is no column {' or '.join(spellings[name])}; {_FORMS}")
    for name in (name for name in _NO_UNIT if name in table.cells):
        raise InputError(f"{table.name}: column {name} does not say its unit; {_FORMS}")
    table = replace(table, cells=table.cells.rename(columns={s[0]: name for name, s in found.items() if s}))
    blank = np.all([labels(table, name).rows_of("") for name in table.cells], axis=0)
    return replace(table, cells=table.cells[~blank])


def _branch_table(table: Table, nodes: list[str], branches: Branches) -> Network:
    for column in (column for column in ("r_pu", "x_pu") if column in table.cells):
        for row in np.flatnonzero(np.isnan(numbers(table, column))).tolist():
            raise table.error(row, f"{column} is missing; give every branch its impedance")
    bases = np.unique(_values(table, "base_mva", _USUAL_BASE_MVA))
    if len(bases) > 1 or (bases <= 0).any():
        raise InputError(f"{table.name}: base_mva is not one positive number; give the same in every row")
    leg = 0.5j * _values(table, "b_pu", 0)
    branches = replace(
        branches,
        impedance=_values(table, "r_pu", 0) + 1j * _values(table, "x_pu", 0),
        shunt_source=leg,
        shunt_target=leg,
        tap=turns(_values(table, "tap", 0), _values(table, "shift_deg", 0)),
        in_service=_in_service(table),
    )
    return assemble(table.name, Buses(nodes), branches, float(bases.max(initial=0)))


def _texts(table: Table, column: str) -> list[str]:
    codes, names = labels(table, column)
    if all(re.fullmatch(r"[0-9]+\.0+|", name) for name in names):  # saved from a matrix of floats
        names = [name.partition(".")[0] for name in names]
    return [names[code] for code in codes.tolist()]


def _values(table: Table, column: str, default: float) -> Floats:
    values = numbers(table, column) if column in table.cells else np.full(len(table.cells), np.nan)
    for row in np.flatnonzero(np.isinf(values)).tolist():
        raise table.error(row, f"{column} is infinite; give a finite number")
    return np.where(np.isnan(values), default, values)


def _in_service(table: Table) -> Bools:
    texts = _texts(table, "in_service")
    for row in (row for row, text in enumerate(texts) if text.lower() not in _STATUS):
        raise table.error(row, f"the status is {texts[row][:40]!r}; give 1 for in service, or 0")
    return np.array([_STATUS[text.lower()] for text in texts], bool)
