"""MATPOWER cases in MATLAB files. A `.m` file is a program: only one that just lists tables is read."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.networks.matpower import from_case
from topowatch.network import Network

_TABLES = ("baseMVA", "bus", "gen", "branch", "dcline")
_TEXT = r"""'(?:[^'\n]|'')*+'|"[^"\n]*+\""""
_BLOCK_COMMENT = re.compile(r"^[ \t]*%\{[ \t]*$.*?(?:^[ \t]*%\}[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(rf"({_TEXT})|[%#].*|(\.\.\.).*")
_BETWEEN = re.compile(r"(?:[\s;,]+|\.\.\.)*+")
_STATEMENT = re.compile(
    rf"""function\b(?:\.\.\.\n|.)*+
    | (?P<last>end|endfunction|return)\b
    | (?P<name>[A-Za-z][\w.]*+) [ \t]*=[ \t]* (?:\.\.\.\s*)?
      (?P<value> \[[^\]=]*+\] | \{{(?:{_TEXT}|[^}}'"=])*+\}} | {_TEXT} | [-+.\deE]++ )
      (?=[ \t]*(?:[;,\n]|\Z))""",
    re.VERBOSE,
)
_SAVE = "run it in MATLAB or Octave, and save the result with savecase('case.mat', mpc)"


def read_m(path: Path) -> Network:
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("\N{NO-BREAK SPACE}", " ")
    if "%{" in text:
        text = _BLOCK_COMMENT.sub(lambda block: "\n" * block[0].count("\n"), text)
    text = _COMMENT.sub(r"\1\2", text)
    case: dict[str, Any] = {}
    at, line = 0, 1
    while (start := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", at, start)
        if (statement := _STATEMENT.match(text, start)) is None:
            raise InputError(f"{path}, line {line}: {_not_data(text[start:], bool(case))}")
        if statement["last"]:
            break
        # Version 1 has no structure around its tables.
        name = (statement["name"] or "").split(".", 1)[-1]
        if name in _TABLES:
            case[name] = _matrix(path, line, statement["value"])
        elif name == "gencost":
            with suppress(InputError):  # costs are only passed on
                case[name] = _matrix(path, line, statement["value"])
        elif name in ("bus_name", "branch_name", "bus_id", "branch_id"):
            case[name] = [cell[1:-1].replace("''", "'") for cell in re.findall(_TEXT, statement["value"])]
        at, line = statement.end(), line + statement[0].count("\n")
    return from_case(str(path), case)


def read_mat(path: Path) -> Network:
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except Exception:  # SciPy raises whatever a damaged file leads it to
        raise InputError(
            f"{path}: this is cut short, or not a MAT-file of version 7 or older; "
            "save it with save('case.mat', 'mpc', '-v7')"
        ) from None
    cases = {name: value for name, value in variables.items() if isinstance(value, dict) and "bus" in value}
    if len(cases) > 1:
        raise InputError(f"{path}: there are several cases ({', '.join(cases)}); save one alone")
    return from_case(str(path), next(iter(cases.values()), variables))


def _not_data(rest: str, is_case: bool) -> str:
    first = rest.partition("\n")[0].strip()[:50]
    if re.match(r"[\w.]+\s*=\s*(\[[^\]=]*+|\{[^}=]*+)(=|\Z)", rest):
        return f"the table begun by {first!r} is never closed; the file may be cut short, so copy it again"
    if not is_case and "mpc." not in rest:
        return f"{first!r} is not part of a MATPOWER case; give a file that sets mpc.bus and mpc.branch"
    return f"{first!r} is code, which may change the tables (to convert ohms or kW, say); {_SAVE}"


def _matrix(path: Path, line: int, value: str) -> Floats:
    # A continued line's break becomes a form feed, which parts cells and still counts as a line.
    lines = value.strip("[]").replace("...\n", "\f").replace(",", " ").split("\n")
    rows = []
    for text in lines:
        rows += [(line, row.replace("\f", " ")) for row in text.split(";") if row.strip()]
        line += 1 + text.count("\f")
    if not rows:
        return np.empty((0, 0))
    try:
        return np.loadtxt([row for _, row in rows], ndmin=2, comments=None)
    except ValueError:
        width = len(rows[0][1].split())
    for line, row in rows:
        try:
            count = np.loadtxt([row], comments=None).size
        except ValueError:
            shown = " ".join(row.split())[:60]
            raise InputError(
                f"{path}, line {line}: {shown!r} is not plain numbers; correct it, or if it is code, {_SAVE}"
            ) from None
        if count != width:
            break
    raise InputError(
        f"{path}, line {line}: the row has {count} values, and the first has {width}; correct it"
    )
