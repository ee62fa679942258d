"""Text that stays text, and keeps its spaces, in a CSV file."""

import re

# Apostrophes already there are counted in, so that the marks can be taken off again.
_RISKY_START = re.compile(r"'*(?:[=@\s]|[+-](?![0-9]+\Z))")
_RISKY_END = re.compile(r"\s'*\Z")


def guarded(text: str) -> str:
    """With an apostrophe before what a spreadsheet would take for a formula, or a reader would trim."""
    return "'" * bool(_RISKY_START.match(text)) + text + "'" * bool(_RISKY_END.search(text))


def unguarded(text: str) -> str:
    if text.endswith("'") and _RISKY_END.search(text):
        text = text[:-1]
    return text[1:] if text.startswith("'") and _RISKY_START.match(text) else text
