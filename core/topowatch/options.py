"""The inference options, shared by `serve`, `infer` and Python."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from topowatch.errors import InputError
from topowatch.models import MODELS, Model, find_model

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from topowatch.formats.recordings.channels import ChannelMap
    from topowatch.network import Network

METHODS = tuple(dict.fromkeys(method for model in MODELS.values() for method in model.methods))
BASES = ("auto", "linear", "hill", "polynomial")
MAX_LAGS = 50
STRATEGIES = ("ei", "paper", "random")
MAX_WINDOW = 100_000
_MIN_HELD = 64  # frames: in fewer, a change would be folded away before it could be told


class PlannedOutage(NamedTuple):
    branch: str
    start: float  # infinite where it is open-ended
    until: float
    note: str = ""


@dataclass(frozen=True)
class Options:
    model: Model
    window: int = 600
    method: str = "auto"
    strategy: str = "ei"
    seed: int = 0
    min_probability: float = 0.5
    payoffs: tuple[tuple[float, ...], ...] = ()  # row: own action; column: the neighbour's
    actions: tuple[str, ...] = ()
    network: "Network | None" = None
    channels: "ChannelMap | None" = None
    lags: int | None = None  # None: chosen from the data
    basis: Any = "auto"  # one of BASES, or a mapping of names to the user's own functions
    inputs: tuple[str, ...] = ()  # nodes that drive others, and have no equation of their own
    sources: tuple[str, ...] = ()  # the only nodes that may drive others; none: all
    prior: tuple[tuple[str, str, float], ...] = ()  # source, target and the probability of a link
    planned: tuple[PlannedOutage, ...] = ()
    time_format: str | None = None  # of a recording's times, where they are ambiguous
    delimiter: str | None = None
    executor: "Executor | None" = None  # for offline work that splits

    @property
    def held(self) -> int:
        """The frames kept whole, which a short window does not lessen."""
        return max(self.window, _MIN_HELD)

    @classmethod
    def parse(cls, model: str, **given: Any) -> "Options":
        """Check options as a user gives them. `None` leaves the default."""
        found = find_model(model)
        given = {name: value for name, value in given.items() if value is not None}
        known = [field.name for field in fields(cls)]
        for name in given:
            if name not in known:
                near = get_close_matches(name, known, n=1)
                hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}"
                raise InputError(f"there is no option {name!r}; {hint}")
            if name not in found.options and any(name in other.options for other in MODELS.values()):
                raise InputError(f"option {name!r} does not fit the model {model!r}; leave it out")
        if "payoffs" in found.options:
            given["payoffs"] = _payoff_matrix(given.get("payoffs"))
            given["actions"] = _action_names(given.get("actions"), len(given["payoffs"]))
        for name in {"inputs", "sources"} & set(given):
            given[name] = id_list(name, given[name])
        if "network" in given:
            given["network"] = _network(found, given["network"])
        if "channels" in given:
            from topowatch.formats.recordings.channels import read_channel_map

            given["channels"] = read_channel_map(given["channels"], found)
        return cls(found, **given)

    def __post_init__(self) -> None:
        check_count("window", self.window, 4, MAX_WINDOW)
        check_count("seed", self.seed, 0)
        if not isinstance(self.min_probability, Real) or not 0 <= self.min_probability <= 1:
            raise InputError(f"min_probability is {self.min_probability!r}; give a number from 0 to 1")
        if self.lags is not None:
            check_count("lags", self.lags, 1, MAX_LAGS)
        own_basis = isinstance(self.basis, Mapping) and self.basis and all(map(callable, self.basis.values()))
        for name, value, choices in (
            ("method", self.method, self.model.methods),
            ("strategy", self.strategy, STRATEGIES),
            ("basis", "auto" if own_basis else self.basis, BASES),
        ):
            if value not in choices:
                raise InputError(
                    f"there is no {name} {value!r} for {self.model.name}; choose one of {', '.join(choices)}"
                )


def check_count(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name} is {value!r}; give a whole number {span}")


def check_positive(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} is {value!r}; give a number above 0")


def id_list(name: str, given: Any) -> tuple[str, ...]:
    if not isinstance(given, Iterable):
        raise InputError(f"{name} is {given!r}; give node ids, like A,B")
    ids = (str(node).strip() for node in (given.split(",") if isinstance(given, str) else given))
    return tuple(dict.fromkeys(filter(None, ids)))


def _network(model: Model, given: Any) -> "Network":
    from topowatch.formats.networks import read_network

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
