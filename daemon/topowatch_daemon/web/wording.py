"""Numbers, times and codes as an operator reads them."""

import math
from datetime import UTC, datetime

_UNIX_TIMES = (1e9, 1e10)  # a smaller t is relative, or a round of a game

SIGNS = {"opened": "×", "closed": "+", "added": "+", "altered": "~", "split": "‖"}  # noqa: RUF001
UNDONE = {
    "opened": "is closed again",
    "closed": "is open again",
    "added": "is gone again",
    "altered": "has its normal weight again",
    "split": "is joined again",
}
_REASONS = {
    "clock": "wrong clock or phase",
    "forged": "false readings",
    "frozen": "frozen value",
    "inconsistent": "disagrees with the other sensors",
    "missing": "no readings",
    "range": "impossible values",
    "ratio": "wrong scale",
    "reversed": "reversed sign",
    "silent": "gone silent",
    "zero": "reads zero while live",
}


def reason(code: str) -> str:
    return _REASONS.get(code, code.replace("_", " "))


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith('s') else 's'}"


def number(value: float | None, digits: int = 3) -> str:
    return "unknown" if value is None else f"{float(f'{value:.{digits}g}') + 0.0:,.12g}"


def fixed(value: float, decimals: int) -> str:
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"  # adding zero drops the sign of -0


def percent(probability: float) -> str:
    """Rounded down, and never 100%: the words claim no more than the estimate."""
    if probability > 0.99:
        return ">99%"
    return "<1%" if probability < 0.01 else f"{math.floor(100 * probability + 1e-9)}%"


def odds(log_odds: float) -> str:
    if log_odds > math.log(1e6):
        return "over a million times as likely as"
    return "no likelier than" if log_odds < 0.1 else f"{number(math.exp(log_odds), 2)} times as likely as"


def moment(t: float, now: float | None) -> str:
    """A screen leaves out today's date. A record, which has no `now`, has the date and hundredths."""
    if not _UNIX_TIMES[0] <= t < _UNIX_TIMES[1]:
        return f"t\xa0=\xa0{round(t, 2):.15g}"
    when = datetime.fromtimestamp(round(t, 2), UTC)
    if now is None:
        return f"{when:%Y-%m-%d %H:%M:%S}.{when.microsecond // 10_000:02}\xa0UTC"
    today = when.date() == datetime.fromtimestamp(now, UTC).date()
    return f"{when:%H:%M:%S}\xa0UTC" if today else f"{when:%Y-%m-%d %H:%M:%S}\xa0UTC"
