"""The rows of units or descriptions that a historian puts under the header."""

import re
from collections.abc import Mapping, Sequence

from topowatch.errors import InputError
from topowatch.formats.tables.layout import MISSING, Selection

_SPELLINGS = {
    "pu": r"p\.?u\.?|per.unit",
    "rad": r"rad(ians?)?",
    "deg": r"deg(rees?)?|°",
    "kv": "kv",
    "v": r"v|volts?",
    "a": r"a|amp(ere)?s?",
    "ka": "ka",
    "mw": "mw",
    "kw": "kw",
    "mvar": "mvar",
    "kvar": "kvar",
}


def is_units_row(where: str, cells: Sequence[str], selection: Selection) -> bool:
    """Whether the row has words, but no time and no number."""
    if selection.fields is None:
        return False
    found = {name: cells[at].strip() for name, at in selection.places.items() if at < len(cells)}
    words = [found[name] for name in selection.numeric if found.get(name, "") not in MISSING]
    if not words or re.search("[0-9]", found.get("t", "")) or any(map(_is_number, words)):
        return False
    check_units(where, found, selection)
    return True


def check_units(where: str, found: Mapping[str, str], selection: Selection) -> None:
    """Refuse a column whose unit, as `found` gives it, belies the field that it is read as."""
    for name, field in (selection.fields or {}).items():
        wanted, given = field.rpartition("_")[2], found.get(name, "").strip("[]()")
        units = [unit for unit, form in _SPELLINGS.items() if re.fullmatch(form, given, re.IGNORECASE)]
        if wanted in _SPELLINGS and units and wanted not in units:
            raise InputError(
                f"{where}: the unit of {name} is {given!r}, but it is read as {field}; "
                "give it a field in that unit, or a scale in a channel map"
            )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+0-9.,eE ]*[0-9][.,]?", cell))
