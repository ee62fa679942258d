"""The inference options as plain data. `parsing` makes them from what a user gives."""

import math
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from topowatch.errors import InputError
from topowatch.models import MODELS, Model

if TYPE_CHECKING:  # it loads numpy, which `topowatch --help` should not wait for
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
    channels: Any = None  # a `ChannelMap`, which only the readers of files and feeds look into
    lags: int | None = None  # None: chosen from the data
    basis: Any = "auto"  # one of BASES, or a mapping of names to the user's own functions
    inputs: tuple[str, ...] = ()  # nodes that drive others, and have no equation of their own
    sources: tuple[str, ...] = ()  # the only nodes that may drive others; none: all
    prior: tuple[tuple[str, str, float], ...] = ()  # source, target and the probability of a link
    planned: tuple[PlannedOutage, ...] = ()
    time_format: str | None = None  # of a recording's times, where they are ambiguous
    delimiter: str | None = None
    executor: Executor | None = None  # for offline work that splits

    @property
    def held(self) -> int:
        """The frames kept whole, which a short window does not lessen."""
        return max(self.window, _MIN_HELD)

    @property
    def named_nodes(self) -> dict[str, tuple[str, ...]]:
        """The node ids that each option names. A whole recording must have them all."""
        in_prior = tuple(dict.fromkeys(node for link in self.prior for node in link[:2]))
        return {"inputs": self.inputs, "sources": self.sources, "prior": in_prior}

    @property
    def grid(self) -> "Network | None":
        """The grid model, if the readings are tested against one."""
        return self.network if self.model.electrical else None

    @property
    def required(self) -> tuple[str, ...]:
        """The fields that a recording cannot do without. Against a grid model, any one will do."""
        return () if self.grid else self.model.required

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
