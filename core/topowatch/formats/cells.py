"""A table's columns as numbers, times and ids."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Floats, Ints
from topowatch.formats.tables import MISSING, Table
from topowatch.frames import Column

_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


class Labels(NamedTuple):
    codes: Ints  # per row, an index into names
    names: list[str]  # in natural order; an empty cell is ""

    def rows_of(self, name: str) -> Bools:
        rows: Bools = self.codes == (self.names.index(name) if name in self.names else -1)
        return rows


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sorting key under which "bus9" comes before "bus10"."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def column_order(column: Column) -> tuple[Any, ...]:
    return natural_order(column.node), natural_order(column.branch or "")


def labels(table: Table, column: str) -> Labels:
    """A column of ids, as text. One that the table lacks is empty throughout."""
    if column not in table.cells:
        return Labels(np.zeros(len(table.cells), np.intp), [""])
    codes, distinct = pd.factorize(table.cells[column], use_na_sentinel=False)
    texts = [_as_text(cell) for cell in distinct.tolist()]
    names = sorted(set(texts), key=natural_order)
    return Labels(pd.Index(names).get_indexer(pd.Index(texts))[codes], names)


def numbers(table: Table, column: str) -> Floats:
    """A column of numbers with decimal points or decimal commas; NaN where missing."""
    cells = table.cells[column]
    if cells.dtype.kind in "fiu":
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    codes, text = _distinct_text(cells)
    text = text.str.replace("\N{MINUS SIGN}", "-")
    missing = text.isin(MISSING)

    def refuse(bad: "pd.Series[bool]", advice: str) -> None:
        _refuse(table, column, codes, text, bad, advice)

    refuse(~missing & ~text.str.fullmatch(_NUMBER), "give a plain finite number, or leave the cell empty")
    comma = text.str.contains(",", regex=False)
    if comma.any():
        unclear = table.delimiter != ";" and text[comma].str.fullmatch(_MAYBE_THOUSANDS).all()
        if unclear or text.str.contains(".", regex=False).any():
            refuse(comma, "the comma may mark thousands, so write the column with decimal points")
    values: Floats = text.mask(missing, "nan").str.replace(",", ".").to_numpy(object).astype(float)
    return values[codes]


def seconds(table: Table, column: str) -> Floats:
    """A column of numbers or of ISO 8601 times, which are UTC by default; NaN where missing."""
    cells = table.cells[column]
    if cells.dtype.kind == "m":
        return np.asarray(cells.dt.total_seconds())
    if cells.dtype.kind in "fiu":
        return numbers(table, column)
    codes, text = _distinct_text(cells)
    missing = text.isin(MISSING)
    if text[~missing].head(1).str.fullmatch(_NUMBER).all():
        return numbers(table, column)
    # Without the date's dashes pandas would take a stray number for a year.
    dated = text.where(text.str.match(r"[0-9]{4}[-/][0-9]|[0-9]{8}T"))
    times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
    advice = "give every time in seconds, or every time in ISO 8601, like 2024-01-31T12:00:00Z"
    _refuse(table, column, codes, text, times.isna() & ~missing, advice)
    elapsed = times - pd.Timestamp(0, tz="UTC")
    # Whole seconds apart, because a float cannot hold the nanoseconds since 1970.
    whole, fraction = divmod(elapsed, pd.Timedelta(seconds=1))
    unix_s: Floats = (whole + fraction / pd.Timedelta(seconds=1)).to_numpy(float)
    return unix_s[codes]


def _as_text(cell: Any) -> str:
    if pd.isna(cell):
        return ""
    # A DataFrame's whole numbers turn to floats as soon as one cell is missing.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _distinct_text(cells: "pd.Series[Any]") -> tuple[Ints, "pd.Series[str]"]:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return codes, pd.Series(distinct).astype("string").fillna("").str.strip()


def _refuse(
    table: Table, column: str, codes: Ints, text: "pd.Series[str]", bad: "pd.Series[bool]", advice: str
) -> None:
    if bad.any():
        row = int(bad.to_numpy(bool)[codes].argmax())
        raise table.error(row, f"{column} is {text[codes[row]][:40]!r}; {advice}")
