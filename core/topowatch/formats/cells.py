"""A table's columns as numbers, times and ids."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from topowatch.arrays import Bools, Floats, Ints
from topowatch.formats.layout import MISSING, Table
from topowatch.formats.spreadsheet import unguarded
from topowatch.frames import Column

_NUMBER = r"[+-]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:[eE][+-]?[0-9]+)?"
_MAYBE_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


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
    return _labels(codes, [text_of(table, cell) for cell in distinct.tolist()])


def branch_labels(table: Table) -> Labels:
    """The column `branch`. Where it has gaps, R fills them with NA and pandas writes 37 as 37.0."""
    codes, names = labels(table, "branch")
    return _labels(
        codes, ["" if name in MISSING else re.sub(r"^([0-9]+)[.,]0$", r"\1", name) for name in names]
    )


def text_of(table: Table, cell: Any) -> str:
    if not isinstance(cell, str):
        # A DataFrame's whole numbers turn to floats as soon as one cell is missing.
        return (
            "" if pd.isna(cell) else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
        )
    return cell if table.verbatim else unguarded(cell.strip()) if table.delimiter else cell.strip()


def flags(table: Table, column: str) -> Floats:
    """A column of status words, as 1 where the value is bad and 0 elsewhere."""
    codes, text = _distinct_text(table.cells[column])
    words = text.str.casefold()
    good = text.isin(MISSING) | words.str.fullmatch(r"(0x)?0+([.,]0*)?|good|ok|false")
    known = good | words.str.fullmatch(
        rf"{_NUMBER}|0x[0-9a-f]+|bad|true|invalid|suspect|questionable|uncertain"
    )
    _refuse(table, column, codes, text, ~known, "give 0 for a good value, and another number for a bad one")
    bad: Floats = (~good).to_numpy(float)[codes]
    return bad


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
    point = text.str.contains(".", regex=False)
    if comma.any():
        settled = table.delimiter == ";" or column in table.comma_columns
        if point.any() or (not settled and text[comma].str.fullmatch(_MAYBE_THOUSANDS).all()):
            refuse(comma, "the comma may mark thousands, so write the column with decimal points")
        table.comma_columns.add(column)
    elif (
        table.delimiter == ";"
        and point.any()
        and text[point].str.fullmatch(_MAYBE_THOUSANDS).all()
        and re.search("[0-9],[0-9]", table.text)
    ):
        refuse(point, "the point may mark thousands, so give the whole file one decimal mark")
    values: Floats = text.mask(missing, "nan").str.replace(",", ".").to_numpy(object).astype(float)
    return values[codes]


def seconds(table: Table, column: str) -> Floats:
    """A column of numbers or of ISO 8601 times, which are UTC by default; NaN where missing."""
    cells = table.cells[column]
    if cells.dtype.kind == "m":
        return np.asarray(cells.dt.total_seconds())
    if "date" in table.cells:
        day, hour = (part.astype("string").fillna("").str.strip() for part in (table.cells["date"], cells))
        cells = (day + " " + hour).where(hour.str.match("[0-9]{1,2}:"), hour)
    elif cells.dtype.kind in "fiu":
        return numbers(table, column)
    codes, text = _distinct_text(cells)
    missing = text.isin(MISSING)
    if text[~missing].head(1).str.fullmatch(_NUMBER).all():
        return numbers(table, column)
    # Without the date's dashes pandas would take a stray number for a year.
    iso = _as_iso(text)
    dated = iso.where(iso.str.match(r"[0-9]{4}[-/][0-9]|[0-9]{8}T"))
    times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
    advice = "give every time in seconds, or every time in ISO 8601, like 2024-01-31T12:00:00Z"
    _refuse(table, column, codes, text, times.isna() & ~missing, advice)
    elapsed = times - pd.Timestamp(0, tz="UTC")
    # Whole seconds apart, because a float cannot hold the nanoseconds since 1970.
    whole, fraction = divmod(elapsed, pd.Timedelta(seconds=1))
    unix_s: Floats = (whole + fraction / pd.Timedelta(seconds=1)).to_numpy(float)
    return unix_s[codes]


def _as_iso(text: "pd.Series[str]") -> "pd.Series[str]":
    """The spellings of historians that leave no doubt: 26-Apr-2007, 26.04.2007, a decimal comma, UTC."""

    def year_first(date: re.Match[str]) -> str:
        month = date[2].casefold()
        return f"{date[3]}-{_MONTHS.index(month) + 1 if month in _MONTHS else month:0>2}-{date[1]:0>2}"

    for pattern in (
        r"^([0-9]{1,2})[- ]([A-Za-z]{3})[- ]([0-9]{4})",
        r"^([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{4})",
    ):
        if text.str.match(pattern).any():
            text = text.str.replace(pattern, year_first, regex=True)
    return text.str.replace(r" ?(UTC|GMT)$", "Z", regex=True).str.replace(",", ".")


def _labels(codes: Ints, texts: list[str]) -> Labels:
    names = sorted(set(texts), key=natural_order)
    place = {name: index for index, name in enumerate(names)}
    return Labels(np.array([place[text] for text in texts], np.intp)[codes], names)


def _distinct_text(cells: "pd.Series[Any]") -> tuple[Ints, "pd.Series[str]"]:
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    return codes, pd.Series(distinct).astype("string").fillna("").str.strip()


def _refuse(
    table: Table, column: str, codes: Ints, text: "pd.Series[str]", bad: "pd.Series[bool]", advice: str
) -> None:
    if bad.any():
        row = int(bad.to_numpy(bool)[codes].argmax())
        raise table.error(row, f"{column} is {text[codes[row]][:40]!r}; {advice}")
