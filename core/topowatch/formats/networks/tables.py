"""Branch tables and edge lists."""

from dataclasses import replace

import numpy as np

from topowatch.arrays import Bools
from topowatch.errors import InputError
from topowatch.formats.networks.assembly import Branches, Buses, assemble, ends
from topowatch.formats.networks.matpower import turns
from topowatch.formats.tables.cells import ids, labels, natural_order, numbers, numbers_or
from topowatch.formats.tables.layout import Layout, Table
from topowatch.formats.tables.table import Source, read_table
from topowatch.network import Network

_SPELLINGS = {
    "source": ("source", "from_bus", "from"),
    "target": ("target", "to_bus", "to"),
    "line": ("line", "branch"),
    "name": ("name",),
    "in_service": ("in_service", "status"),
}
_NUMERIC = {
    **{
        name: (name,)
        for name in ("weight", "r_pu", "x_pu", "b_pu", "rating_mva", "base_mva", "from_kv", "to_kv")
    },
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
    one, other = ids(table, "source"), ids(table, "target")
    for row in (row for row, pair in enumerate(zip(one, other, strict=True)) if not all(pair)):
        raise table.error(row, "an end of the link is missing; give both")
    nodes = sorted({*one, *other}, key=natural_order)
    lines = [id or str(row + 1) for row, id in enumerate(ids(table, "line"))]
    names = [name or None for name in ids(table, "name")]
    if "x_pu" in table.cells:
        return _branch_table(table, nodes, Branches(lines, one, other, 0, names=names))
    if {"r_pu", "b_pu", "tap"} & set(table.cells):
        raise InputError(f"{table.name}: there is no column x_pu; {_FORMS}")

    # A node's effect on itself is no link.
    kept = [row for row in range(len(lines)) if one[row] != other[row]]
    lines, one, other = ([column[row] for row in kept] for column in (lines, one, other))
    return Network(
        nodes,
        [None] * len(nodes),
        lines,
        [names[row] for row in kept],
        *ends(table.name, nodes, lines, one, other),
        in_service=_in_service(table)[kept],
        weight=numbers_or(table, "weight", np.nan)[kept],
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
    bases = np.unique(numbers_or(table, "base_mva", _USUAL_BASE_MVA))
    if len(bases) > 1 or (bases <= 0).any():
        raise InputError(f"{table.name}: base_mva is not one positive number; give the same in every row")
    base_mva, leg = float(bases.max(initial=0)), 0.5j * numbers_or(table, "b_pu", 0)
    branches = replace(
        branches,
        impedance=numbers_or(table, "r_pu", 0) + 1j * numbers_or(table, "x_pu", 0),
        shunt_source=leg,
        shunt_target=leg,
        tap=turns(numbers_or(table, "tap", 0), numbers_or(table, "shift_deg", 0)),
        in_service=_in_service(table),
        rating=numbers_or(table, "rating_mva", 0) / base_mva,
    )
    buses = Buses(nodes, base_kv=_base_kv(table, nodes, branches))
    return assemble(table.name, buses, branches, base_mva)


def _base_kv(table: Table, nodes: list[str], branches: Branches) -> list[float]:
    found: dict[str, float] = {}
    for column, buses in (("from_kv", branches.source), ("to_kv", branches.target)):
        for row, (bus, kv) in enumerate(zip(buses, numbers_or(table, column, 0).tolist(), strict=True)):
            if kv and found.setdefault(bus, kv) != kv:
                raise table.error(
                    row, f"bus {bus} has {kv:g} kV here, and {found[bus]:g} elsewhere; give one"
                )
    return [found.get(node, np.nan) for node in nodes]


def _in_service(table: Table) -> Bools:
    texts = ids(table, "in_service")
    for row in (row for row, text in enumerate(texts) if text.lower() not in _STATUS):
        raise table.error(row, f"the status is {texts[row][:40]!r}; give 1 for in service, or 0")
    return np.array([_STATUS[text.lower()] for text in texts], bool)
