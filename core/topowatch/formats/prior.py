"""What the user believes of single links before seeing the data."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from topowatch.errors import InputError
from topowatch.formats.tables.cells import ids, numbers
from topowatch.formats.tables.layout import Layout
from topowatch.formats.tables.table import read_table

_COLUMNS = ("source", "target", "probability")
_LAYOUT = Layout(
    {name: name for name in _COLUMNS},
    _COLUMNS,
    ("probability",),
    advice="a prior needs the columns source, target and probability",
)


def read_prior(given: Any, *, directed: bool) -> tuple[tuple[str, str, float], ...]:
    """`given` is a path, a DataFrame, or a list of rows. Each link comes back once."""
    if not isinstance(given, str | os.PathLike | pd.DataFrame) and (given := _as_frame(given)).empty:
        return ()
    table = read_table(given, _LAYOUT)
    rows = zip(
        ids(table, "source"), ids(table, "target"), numbers(table, "probability").tolist(), strict=True
    )
    links: dict[tuple[str, ...], tuple[str, str, float]] = {}
    for row, (source, target, probability) in enumerate(rows):
        # A blank row, or the diagonal of a matrix that was melted into a table.
        if source == target and (source or pd.isna(probability)):
            continue
        if not (source and target):
            raise table.error(row, "an end of the link is missing; give both")
        if not 0 <= probability <= 1:
            shown = "missing" if pd.isna(probability) else f"{probability:g}"
            raise table.error(row, f"the prior probability is {shown}; give a number from 0 to 1")
        pair = (source, target) if directed else tuple(sorted((source, target)))
        if (earlier := links.setdefault(pair, (source, target, probability))[2]) != probability:
            raise table.error(
                row, f"the link of {source!r} and {target!r} already has the prior {earlier:g}; give it one"
            )
    return tuple(links.values())


def _as_frame(given: Any) -> pd.DataFrame:
    rows = list(given) if isinstance(given, Iterable) else [given]
    rows = [[row.get(name) for name in _COLUMNS] if isinstance(row, Mapping) else row for row in rows]
    if any(isinstance(row, str) or not hasattr(row, "__len__") or len(row) != 3 for row in rows):
        raise InputError("prior must be a file, a DataFrame, or a list of (source, target, probability)")
    return pd.DataFrame(rows, columns=list(_COLUMNS))
