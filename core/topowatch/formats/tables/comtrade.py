"""COMTRADE (IEEE C37.111): a .cfg with its .dat, or both in one .cff."""

import re
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from topowatch.errors import InputError


def comtrade_configuration(path: str) -> str | None:
    """The file that describes the record, if `path` is part of one."""
    file = Path(path)
    if file.suffix.lower() == ".dat":
        file = file.with_suffix(".CFG" if file.suffix.isupper() else ".cfg")
    return str(file) if file.suffix.lower() in (".cfg", ".cff") and file.is_file() else None


def read_comtrade(path: str) -> tuple[pd.DataFrame, list[str]]:
    """A column of Unix times and one for each channel, in primary values, and each column's unit."""
    import comtrade

    try:
        record = comtrade.load(path, use_numpy_arrays=True, use_double_precision=True, ignore_warnings=True)
    except FileNotFoundError as error:
        raise InputError(f"{path}: its data file {error.filename} is not there; copy both files") from None
    except (comtrade.ComtradeError, ValueError, IndexError, TypeError, OSError, MemoryError) as error:
        raise InputError(f"{path}: this is not a whole COMTRADE record ({error}); export it again") from None
    # The library leaves zeros in place of the samples that the data file lacks.
    if len(back := np.flatnonzero(np.diff(record.time) < 0)) or not record.time[1:].all():
        raise InputError(
            f"{path}: time stops after sample {back[0] + 1 if len(back) else 1} of {len(record.time)}, "
            "so the data file is cut short or damaged; copy it again"
        )
    channels = record.cfg.analog_channels
    ratios = [
        c.primary / c.secondary
        if c.pors.upper() == "S" and c.secondary and not re.match("(?i)deg|rad|°", c.uu)
        else 1.0
        for c in channels
    ]
    # The library reads the 2013 edition's offset from UTC, but has no public name for it.
    t = _unix_s(record.start_timestamp, str(getattr(record.cfg, "_time_code", ""))) + record.time
    columns = [t, *(values * ratio for values, ratio in zip(record.analog, ratios, strict=True))]
    names = ["time_s", *record.analog_channel_ids, *record.status_channel_ids]
    frame = pd.DataFrame(np.transpose([*columns, *record.status]), pd.RangeIndex(1, len(t) + 1), names)
    return frame, ["s", *(c.uu for c in channels), *[""] * record.status_count]


def _unix_s(start: datetime, time_code: str) -> float:
    """The 1991 edition has years of two digits. `time_code` is like -5 or +5h30."""
    if start.year < 100:
        start = start.replace(year=start.year + (1900 if start.year > 68 else 2000))
    ahead_s = 0
    if offset := re.fullmatch(r"(?i)([+-]?)([0-9]+)(?:h([0-9]*))?", time_code):
        ahead_s = int(offset[1] + "1") * (3600 * int(offset[2]) + 60 * int(offset[3] or 0))
    return start.replace(tzinfo=UTC).timestamp() - ahead_s
