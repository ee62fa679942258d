"""What a device's status word, or a historian's text in place of a number, says about a reading."""

import re
from collections.abc import Collection

import numpy as np

from topowatch.arrays import Bools, Floats
from topowatch.formats.tables.cells import NUMBER, labels
from topowatch.formats.tables.layout import MISSING, Table

# The states that historians and spreadsheets write where they have no number.
STATE_TEXT = (
    "[-?*\N{EN DASH}\N{EM DASH}]+"
    r"|#[A-Z/0]+[!?]|-?1\.#(IND|QNAN)0*|\[-[0-9]+\].*|[^0-9]*\b("
    r"no.?(good.)?(data|sample|value|result|signal)|time.?out|timed.out|bad|comms?|fail(ed|ure)?|shut(down)?"
    r"|scan.off|configure|pt.created|not.(connect(ed)?|available)|disconnected|out.of.serv(ice)?"
    r"|(over|under|out.of).?range|error|off.?line|invalid|unit.down|questionable|suspect|uncertain|stale"
    r"|missing|unknown|unavailable|(in.)?transit|intermediate)\b[^0-9]*"
)
# A channel map has said that the column holds numbers, so there any word is such a state.
ANY_STATE_TEXT = f"{STATE_TEXT}|[^0-9\N{FULLWIDTH DIGIT ZERO}-\N{FULLWIDTH DIGIT NINE}]+"

_C37_118 = "c37.118"
_STAT = "perhaps c37.118"  # no map can list it, since spaces separate what it lists
_INVALID = 0x8000  # as in C37.118's STAT
_UNUSABLE = 0xF030  # an error or test mode, no synchronisation, sorted by arrival, or unlocked for 10 s
_TIME_ERROR, _OVER_100_US = 0x01C0, 0x0140
_NOTICES = 0x0E00  # a trigger, a coming change of configuration, or data modified by a concentrator
_WORDS = {"good": np.nan, "ok": np.nan, "false": 0.0, "true": 1.0}


def status_numbers(table: Table, column: str, good: Collection[str]) -> Floats:
    """A column of status words as numbers, which are NaN where a cell is empty or says that all is well."""
    codes, words = labels(table, column)
    values = [_number(word.strip().casefold(), good) for word in words]
    advice = "list the values that mean good in the channel map's column `good`"
    table.refuse(np.array([value is None for value in values], bool)[codes], advice, column)
    return np.array(values, float)[codes]


def good_values(column: str, listed: tuple[str, ...]) -> tuple[str, ...]:
    """Those that the channel map lists. STAT is C37.118's own name for its status word."""
    return listed or ((_STAT,) if re.search("(?i)(^|[^a-z])stat($|[^a-z])", column) else ())


def is_bad(status: Floats, good: Collection[str]) -> Bools:
    """Unless the map says otherwise, 0 is good, and so is a word that can only be a usable STAT."""
    word = np.where(np.abs(status) < 1 << 16, status, _INVALID).astype(np.int64)
    usable = (word & _UNUSABLE == 0) & (word & _TIME_ERROR < _OVER_100_US)
    if not good or _STAT in good:
        # Small numbers are other systems' codes too: to OPC, 192 is good and 64 is uncertain.
        usable &= (status == 0) | (word & (_NOTICES | (_TIME_ERROR if good else 0)) > 0)
    elif _C37_118 not in good:
        usable = np.isin(status, np.array([_number(text, good) for text in good], float))
    return ~usable & ~np.isnan(status)


def may_mean_good(status: float) -> bool:
    """Whether a status that counts as bad is a small code, to which each system gives its own meaning."""
    return 0 < status < 0x1000


def _number(word: str, good: Collection[str]) -> float | None:
    if word in _WORDS:
        return _WORDS[word]
    if re.fullmatch(rf"{NUMBER}|0x[0-9a-f]+", word):
        return float(int(word, 16) if word.startswith("0x") else word.replace(",", "."))
    if word in MISSING or word in good or re.match(r"good[_ ]", word):
        return np.nan
    return _INVALID if good or re.fullmatch(STATE_TEXT, word.replace("_", " "), re.IGNORECASE) else None
