"""From the options as a user gives them, files included, to checked `Options`."""

import math
import re
from dataclasses import fields
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from topowatch.errors import InputError
from topowatch.formats.networks import read_network
from topowatch.models import MODELS, Model, Pairwise, find_model
from topowatch.network import Network
from topowatch.options import Options, id_list

_TIME_UNITS = ("s", "ms", "us", "ns")
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def parse_options(model: str | Model, **given: Any) -> Options:
    """`None` leaves an option at its default. A value that was parsed before may be given again."""
    found = find_model(model)
    given = {name: value for name, value in given.items() if value is not None}
    for name in given:
        _check_name(name, found)
    if "payoffs" in found.options:
        given["payoffs"] = _payoff_matrix(given.get("payoffs"))
        given["actions"] = _action_names(given.get("actions"), len(given["payoffs"]))
    for name in {"inputs", "sources"} & set(given):
        given[name] = id_list(name, given[name])
    if "time_format" in given:
        _check_time_format(given["time_format"])
    if "delimiter" in given:
        given["delimiter"] = _delimiter(given["delimiter"])
    if "network" in given:
        given["network"] = _network(found, given["network"])
    # The readers of tables load pandas, which most daemons never need.
    if "channels" in given:
        if isinstance(found, Pairwise):
            raise InputError("channels does not fit a model of your own; name the columns as its fields")
        from topowatch.formats.recordings.channels import read_channel_map

        given["channels"] = read_channel_map(given["channels"], found)
    if "prior" in given:
        from topowatch.formats.prior import read_prior

        given["prior"] = read_prior(given["prior"], directed=found.directed)
    if "planned" in given:
        from topowatch.formats.planned import read_planned

        given["planned"] = read_planned(given["planned"], given.get("network"))
    return Options(found, **given)


def _check_name(name: str, model: Model) -> None:
    known = [field.name for field in fields(Options)]
    if name not in known:
        near = get_close_matches(name, known, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}"
        raise InputError(f"there is no option {name!r}; {hint}")
    if name not in model.options and any(name in other.options for other in MODELS.values()):
        raise InputError(f"option {name!r} does not fit the model {model.name!r}; leave it out")


def _check_time_format(given: Any) -> None:
    """A format must be able to read a time that it has written."""
    if given in _TIME_UNITS:
        return
    try:
        written = datetime(2001, 2, 3, tzinfo=UTC).strftime(given)
        datetime.strptime(written, given)
    except (TypeError, ValueError, re.error):
        written = given
    if written == given:
        raise InputError(
            f"time_format is {given!r}; give strftime's codes, like '%d/%m/%Y %H:%M:%S.%f', "
            "or a unit: s, ms, us or ns"
        )


def _delimiter(given: Any) -> str:
    mark = _DELIMITERS.get(given.lower(), given) if isinstance(given, str) else ""
    if len(mark) != 1 or not mark.isascii() or mark.isalnum() or mark in '"\r\n':
        raise InputError(f"delimiter is {given!r}; give one character, such as ';', or the word tab or space")
    return mark


def _network(model: Model, given: Any) -> Network:
    network = read_network(given)
    if model.electrical and network.electrical is None:
        raise InputError(
            f"the network {given} is an edge list, and {model.name} needs impedances; "
            "give a MATPOWER, PSS/E or pandapower file, or a branch table"
        )
    return network


def _payoff_matrix(given: Any) -> tuple[tuple[float, ...], ...]:
    advice = 'give a square matrix with a row for each own action, like "50,-50;100,0"'
    if given is None:
        raise InputError(f"matrix-game needs payoffs; {advice}")
    try:
        rows = [row.split(",") for row in given.split(";")] if isinstance(given, str) else given
        matrix = tuple(tuple(float(cell) for cell in row) for row in rows)
    except (TypeError, ValueError):
        raise InputError(f"payoffs {given!r} are not numbers; {advice}") from None
    if len(matrix) < 2 or any(len(row) != len(matrix) for row in matrix):
        raise InputError(f"payoffs {given!r} are not a square of two or more rows; {advice}")
    cells = [cell for row in matrix for cell in row]
    if not all(map(math.isfinite, cells)) or not any(cells):
        raise InputError(f"payoffs {given!r} must be finite and not all zero; {advice}")
    return matrix


def _action_names(given: Any, count: int) -> tuple[str, ...]:
    if given is None:
        given = range(count)
    names = tuple(str(name).strip() for name in (given.split(",") if isinstance(given, str) else given))
    if len(names) != count or len(set(names) - {""}) != count:
        raise InputError(
            f"actions {given!r} do not name the {count} rows of payoffs; give {count} distinct names"
        )
    return names
