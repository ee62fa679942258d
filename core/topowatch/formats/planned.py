"""The outages that an operator has planned."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from topowatch.errors import InputError
from topowatch.formats.tables.cells import ids, labels
from topowatch.formats.tables.layout import Layout
from topowatch.formats.tables.table import read_table
from topowatch.formats.tables.times import seconds
from topowatch.network import Network
from topowatch.options import PlannedOutage

_COLUMNS = ("branch", "from", "to", "note")
_LAYOUT = Layout(
    {name: name for name in _COLUMNS},
    _COLUMNS[:3],
    (),
    advice="planned outages need the columns branch, from and to",
)


def read_planned(given: Any, network: Network | None) -> tuple[PlannedOutage, ...]:
    """`given` is a path, a DataFrame, or a list of rows. A branch is its id, or else its name."""
    if network is None:
        raise InputError("planned outages name the branches of a grid model; give a network too")
    if not isinstance(given, str | os.PathLike | pd.DataFrame) and (given := _as_frame(given)).empty:
        return ()
    table = read_table(given, _LAYOUT)
    if table.cells.empty:
        return ()
    starts, ends, notes = seconds(table, "from"), seconds(table, "to"), labels(table, "note")
    outages = []
    for row, branch in enumerate(ids(table, "branch")):
        if not branch and np.isnan([starts[row], ends[row]]).all():
            continue
        named = [
            at for at, name in zip(network.branches, network.branch_names, strict=True) if name == branch
        ]
        if branch not in network.branch_index and len(named) != 1:
            raise table.error(
                row, f"the network has no branch {branch!r}; `topowatch check --network` lists the ids"
            )
        if ends[row] < starts[row]:
            raise table.error(
                row, f"the outage of branch {branch!r} ends before it begins; correct its times"
            )
        span = float(np.fmax(starts[row], -np.inf)), float(np.fmin(ends[row], np.inf))
        branch = branch if branch in network.branch_index else named[0]
        outages.append(PlannedOutage(branch, *span, notes.names[notes.codes[row]]))
    return tuple(outages)


def _as_frame(given: Any) -> pd.DataFrame:
    rows = list(given) if isinstance(given, Iterable) else [given]
    rows = [[row.get(name) for name in _COLUMNS] if isinstance(row, Mapping) else row for row in rows]
    if any(isinstance(row, str) or not hasattr(row, "__len__") or len(row) not in (3, 4) for row in rows):
        raise InputError("planned must be a file, a DataFrame, or a list of (branch, from, to)")
    rows = [[None if cell in (np.inf, -np.inf) else cell for cell in (*row, "")[:4]] for row in rows]
    return pd.DataFrame(rows, columns=list(_COLUMNS))
