"""A table's column of times, as seconds."""

import re

import numpy as np
import pandas as pd

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.tables.cells import NUMBER, distinct_text, numbers
from topowatch.formats.tables.layout import MISSING, Table, folded

CALENDAR = (3e8, 5e9)  # Unix seconds from 1979 to 2128
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNIT_NAMES = {"s": "s|secs?|seconds?", "ms": "ms|msecs?|milli(second)?s", "us": "[uμ]s", "ns": "ns"}
# A date that is not ISO 8601, by how it is written, and the orders that its parts can then be in.
_DATES = {
    r"[0-9]{1,2}[- /][A-Za-z]{3}[- /]": ("%d %b",),
    r"[A-Za-z]{3} [0-9]{1,2}\.? ": ("%b %d",),
    r"[0-9]{1,2}\.[0-9]{1,2}\.": ("%d %m",),
    r"[0-9]{1,2}/[0-9]{1,2}/|[0-9]{1,2}-[0-9]{1,2}-": ("%d %m", "%m %d"),
}
_HALF_DAY = r"(?i) ([0-9]{1,2})(:[0-9:.]+) ?([AP])M"
_SERIAL_DAYS = (36_526, 54_789)  # the years 2000 to 2049, as a spreadsheet counts
_SERIAL_STEP = 9e-4  # over a minute in days; in seconds, quicker than any feed
_SAY = 'say how it is written, as in --time-format "%d/%m/%Y %H:%M:%S"'


def seconds(table: Table, column: str, form: str | None = None) -> Floats:
    """A column of numbers or of dates, which are UTC by default; NaN where missing.

    `form` is a unit for numbers (s, ms, us or ns), or a pattern as `strptime` takes it.
    """
    cells = table.cells[column]
    if cells.dtype.kind == "m":
        return np.asarray(cells.dt.total_seconds())
    if form in _PER_SECOND:
        return numbers(table, column) / _PER_SECOND[form]
    if "date" in table.cells:
        day, hour = (part.astype("string").fillna("").str.strip() for part in (table.cells["date"], cells))
        cells = (day + " " + hour).where(hour.str.match("[0-9]{1,2}:") | bool(form), hour)
    elif cells.dtype.kind in "fiu" and not form:
        return _from_numbers(table, column)
    codes, text = distinct_text(cells)
    missing = text.isin(MISSING)
    if form and cells.dtype.kind != "M":
        times, advice = (
            _by_pattern(text, form),
            f"it does not fit the time format {form!r}, so correct either",
        )
    elif text[~missing].head(1).str.fullmatch(NUMBER).all():
        return _from_numbers(table, column)
    else:
        iso, doubtful = _as_iso(text)
        doubt = "the day and the month could be either way round, or the year first"
        table.refuse(doubtful.to_numpy(bool)[codes], f"{doubt}; write it in ISO 8601, or {_SAY}", column)
        # Without the date's dashes pandas would take a stray number for a year.
        dated = iso.where(iso.str.match(r"[0-9]{4}[-/][0-9]|[0-9]{8}T"))
        times = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce")
        advice = f"give every time in seconds, or in ISO 8601 like 2024-01-31T12:00:00Z, or {_SAY}"
    table.refuse((times.isna() & ~missing).to_numpy(bool)[codes], advice, column)
    # Whole seconds apart, because a float cannot hold the nanoseconds since 1970.
    whole, fraction = divmod(times - pd.Timestamp(0, tz="UTC"), pd.Timedelta(seconds=1))
    return (whole + fraction / pd.Timedelta(seconds=1)).to_numpy(float)[codes]


def _by_pattern(text: "pd.Series[str]", form: str) -> "pd.Series[pd.Timestamp]":
    """Many programs write a fraction of a second only where there is one."""
    whole = re.sub("%S[.,]%f", "%S", form)
    try:
        exact, *others = (
            pd.to_datetime(text, format=pattern, utc=True, errors="coerce").dt.as_unit("us")
            for pattern in (form, whole, whole.replace("%S", "%S.%f"))
        )
    except (ValueError, re.error) as error:
        advice = f"give s, ms, us, ns, or a pattern like %d/%m/%Y %H:%M:%S ({error})"
        raise InputError(f"the time format {form!r} cannot be used; {advice}") from None
    return exact.fillna(others[0]).fillna(others[1])


def _from_numbers(table: Table, column: str) -> Floats:
    """The unit is the one that the header names, or else the one that makes a Unix time of today."""
    t, called = numbers(table, column), folded(table.header[table.places[column]])
    times = np.unique(t[np.isfinite(t)])
    for unit, names in _UNIT_NAMES.items():
        if not len(times) or re.fullmatch(rf"(.*[^a-z])?({names})\W?", called):
            return t / _PER_SECOND[unit]
    middle = times[len(times) // 2]
    if middle > 1e11:
        for per_second in _PER_SECOND.values():
            if CALENDAR[0] < middle / per_second < CALENDAR[1]:
                return t / per_second
        table.refuse(
            t > 1e11, "it is no Unix time, so give its unit or its pattern with --time-format", column
        )
    # A serial date could be the seconds since midnight, and is often rounded so far that frames merge.
    quick = np.ptp(times) < _SERIAL_STEP * (len(times) - 1)
    serial = called != "t" and _SERIAL_DAYS[0] <= times[0] and times[-1] < _SERIAL_DAYS[1]
    if (serial and (quick or re.search("date|stamp", called))) or (
        "date" in table.cells and times[-1] < 1 and quick  # a time of day is a share of one
    ):
        raise table.error(
            int(np.nanargmin(t)),
            f"{table.called(column)} is {times[0]:.15g}, which looks like a spreadsheet's count of days; "
            "format it as yyyy-mm-dd hh:mm:ss.000, or, if it is in seconds, add --time-format s",
        )
    return t


def _as_iso(text: "pd.Series[str]") -> tuple["pd.Series[str]", "pd.Series[bool]"]:
    """The spellings of historians, such as 26-Apr-07 7:15 PM UTC, and which of them could be two dates."""
    text = text.str.replace(r" ?(UTC|GMT)$", "Z", regex=True).str.replace(",", ".")
    doubtful = pd.Series(False, text.index)
    for start, orders in _DATES.items():
        pattern = rf"^((?:{start})(?:[0-9]{{4}}|[0-9]{{2}}))\.?([ T].*|)$"
        if not (found := text.str.match(pattern)).any():
            continue
        parts = text[found].str.extract(pattern)
        date = parts[0].str.replace("[-/. ]+", " ", regex=True)
        year = " %Y" if date.str.contains("[0-9]{4}$").any() else " %y"
        days = [pd.to_datetime(date, format=order + year, errors="coerce") for order in orders]
        best = min(days, key=lambda day: day.isna().sum())
        if year == " %y" and len(orders) > 1:
            # The year may come first. That is usual with dashes, and likely if it puts the days closer.
            rival = pd.to_datetime(date, format="%y %m %d", errors="coerce")
            days += [rival] * ("-" in parts[0].iloc[0] or rival.std() < best.std())
        for other in (day for day in days if day.notna().all()):
            doubtful[found] |= other != best
        text[found] = best.dt.strftime("%Y-%m-%d").fillna("") + parts[1]
    if text.str.contains("[AaPp][Mm]").any():
        text = text.str.replace(
            _HALF_DAY, lambda at: f" {int(at[1]) % 12 + 12 * (at[3] in 'Pp'):02}{at[2]}", regex=True
        )
    return text, doubtful
