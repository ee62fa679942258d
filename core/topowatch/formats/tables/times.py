"""A table's column of times, as seconds."""

import re

import numpy as np
import pandas as pd

from topowatch.arrays import Floats
from topowatch.formats.tables.cells import NUMBER, distinct_text, numbers, refuse_text
from topowatch.formats.tables.layout import MISSING, Table, folded

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAMED = r"^([0-9]{1,2})[- ]([A-Za-z]{3})[- ]([0-9]{4})"
_DOTTED = r"^([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{4})"
_SLASHED = r"^([0-9]{1,2})/([0-9]{1,2})/([0-9]{4})"
_HALF_DAY = r" ([0-9]{1,2})(:[0-9:.]+) ?([AP])M"
_SERIAL_DAYS = (36_526, 54_789)  # the years 2000 to 2049, as a spreadsheet counts
_SERIAL_STEP = 9e-4  # over a minute in days; in seconds, quicker than any feed


def seconds(table: Table, column: str) -> Floats:
    """A column of numbers or of ISO 8601 times, which are UTC by default; NaN where missing."""
    cells = table.cells[column]
    if cells.dtype.kind == "m":
        return np.asarray(cells.dt.total_seconds())
    if "date" in table.cells:
        day, hour = (part.astype("string").fillna("").str.strip() for part in (table.cells["date"], cells))
        cells = (day + " " + hour).where(hour.str.match("[0-9]{1,2}:"), hour)
    elif cells.dtype.kind in "fiu":
        return _plain_seconds(table, column)
    codes, text = distinct_text(cells)
    missing = text.isin(MISSING)
    if text[~missing].head(1).str.fullmatch(NUMBER).all():
        return _plain_seconds(table, column)
    iso = _as_iso(text)
    doubt = "the day and the month could be either way round, so write it in ISO 8601, like 2024-01-31 12:00"
    refuse_text(table, column, codes, text, iso.str.match(_SLASHED), doubt)
    # Without the date's dashes pandas would take a stray number for a year.
    dated = iso.where(iso.str.match(r"[0-9]{4}[-/][0-9]|[0-9]{8}T"))
    times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
    advice = "give every time in seconds, or every time in ISO 8601, like 2024-01-31T12:00:00Z"
    refuse_text(table, column, codes, text, times.isna() & ~missing, advice)
    elapsed = times - pd.Timestamp(0, tz="UTC")
    # Whole seconds apart, because a float cannot hold the nanoseconds since 1970.
    whole, fraction = divmod(elapsed, pd.Timedelta(seconds=1))
    unix_s: Floats = (whole + fraction / pd.Timedelta(seconds=1)).to_numpy(float)
    return unix_s[codes]


def _plain_seconds(table: Table, column: str) -> Floats:
    """A serial date could be the seconds since midnight, and is often rounded so far that frames merge."""
    t, called = numbers(table, column), table.header[table.places[column]].strip()
    times = np.unique(t[~np.isnan(t)])
    if not len(times) or re.fullmatch(r"t|(.*[^a-z])?(s|secs?|seconds?)\W?", folded(called)):
        return t
    quick = np.ptp(times) < _SERIAL_STEP * (len(times) - 1)
    serial = _SERIAL_DAYS[0] <= times[0] and times[-1] < _SERIAL_DAYS[1]
    if (serial and (quick or re.search("date|stamp", folded(called)))) or (
        "date" in table.cells and times[-1] < 1 and quick  # a time of day is a share of one
    ):
        raise table.error(
            int(np.nanargmin(t)),
            f"{called} is {times[0]:.15g}, which looks like a spreadsheet's count of days; "
            "format it as yyyy-mm-dd hh:mm:ss.000, or, if it is in seconds, call the column time_s",
        )
    return t


def _as_iso(text: "pd.Series[str]") -> "pd.Series[str]":
    """The spellings of historians that leave no doubt: 26-Apr-2007, 26.04.2007, 4/26/2007, PM, UTC."""
    text = text.str.replace(r" ?(UTC|GMT)$", "Z", regex=True).str.replace(",", ".")
    forms = {_NAMED: (1, 2), _DOTTED: (1, 2)}  # which groups are the day and the month
    if text.str.match(_SLASHED).any():
        first, second = text.str.extract(_SLASHED)[[0, 1]].astype(float).max() > 12
        forms |= {_SLASHED: (1, 2) if first else (2, 1)} if first != second else {}
    for pattern, groups in forms.items():

        def year_first(date: re.Match[str], groups: tuple[int, int] = groups) -> str:
            day, month = (date[group].casefold() for group in groups)
            return f"{date[3]}-{_MONTHS.index(month) + 1 if month in _MONTHS else month:0>2}-{day:0>2}"

        if text.str.match(pattern).any():
            text = text.str.replace(pattern, year_first, regex=True)
    if text.str.endswith("M").any():
        text = text.str.replace(
            _HALF_DAY, lambda hour: f" {int(hour[1]) % 12 + 12 * (hour[3] == 'P'):02}{hour[2]}", regex=True
        )
    return text
