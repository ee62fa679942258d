"""What an estimator believes. Nodes are indices here; the estimate gives them their ids."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.operating_point import OperatingPoint


class Caveat(TypedDict):
    code: str
    message: str
    nodes: NotRequired[list[str]]
    branches: NotRequired[list[str]]


def cannot_tell(warnings: Iterable[Mapping[str, Any]]) -> bool:
    """Whether finding no change is no all-clear."""
    return any(warning["code"] in ("poor_fit", "unexplained", "restoration_unseen") for warning in warnings)


class Candidate(NamedTuple):
    """One way in which a link may differ from the user's model."""

    kind: str
    circuit: tuple[str, str, int]  # as in `Network.circuits`; a split has its bus twice
    source: str
    target: str
    branch: str | None
    name: str | None
    probability: float
    weight: float | None
    normal_weight: float | None


class Finding(NamedTuple):
    """A difference from the user's model: one of some candidates that the data cannot tell apart."""

    candidates: tuple[Candidate, ...]  # likeliest first
    probability: float  # of the group
    since: float
    details: Mapping[str, Any] = {}  # further keys of the change, as plain data


class Suspect(TypedDict):
    node: str
    branch: str | None
    reason: str
    since: float


class SuspectDevice(TypedDict):
    device: str
    node: str
    reason: str  # forged, clock or silent
    probability: float
    since: float


class Dispute(TypedDict):
    """A breaker status that the measurements contradict."""

    branch: str
    node: str
    reported: str  # closed or open
    probability: float
    since: float
    evidence: NotRequired[dict[str, Any]]


class LinkDetails(Protocol):
    """Further keys for each pair's entry in the estimate."""

    def __getitem__(self, pair: int, /) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Posterior:
    """Each pair is listed at most once; an undirected one with `source < target`."""

    source: Ints
    target: Ints
    probability: Floats
    weight: Floats  # given that the link exists
    weight_sd: Floats
    prior_probability: float  # of any one link; pairs that are no likelier may be left out
    noise_sd: Floats  # per node; NaN where there is no response
    improvement: Floats  # per node: how many wrong edges its reply is expected to put right
    ripe: bool = True  # whether enough frames have passed for a reply to identify a node's links
    warnings: list[Caveat] = field(default_factory=list)
    provisional: bool = False  # good enough to choose a request by, but a preview would do better
    link_details: LinkDetails | None = None
    node_details: list[dict[str, Any]] | None = None
    findings: list[Finding] | None = None  # from an estimator that itself works from the user's model
    suspects: list[Suspect] = field(default_factory=list)
    suspect_devices: list[SuspectDevice] = field(default_factory=list)
    disputed: list[Dispute] = field(default_factory=list)
    doubted: frozenset[tuple[str, str, int]] = (
        frozenset()
    )  # those whose changes are withheld, though not undone
    # The circuits that were seen to change back. Any other finding that has gone was mistaken.
    restored: frozenset[tuple[str, str, int]] = frozenset()
    de_energised: list[str] = field(default_factory=list)
    operating_point: Callable[[], OperatingPoint] | None = None  # solved on demand, from a snapshot
    unobservable: list[dict[str, Any]] = field(default_factory=list)
    islands: list[list[str]] | None = None  # None: as the opened links imply
    same_frame: list[dict[str, Any]] = field(default_factory=list)  # pairs with no direction
    dynamics: Any = None  # the fitted equations of a directed model

    @classmethod
    def blank(cls, nodes: int) -> "Posterior":
        ends, values = np.empty(0, np.int64), np.empty(0)
        return cls(
            ends, ends, values, values, values, 0.0, np.full(nodes, np.nan), np.zeros(nodes), ripe=False
        )

    def link(self, source: int, target: int) -> tuple[float, float, float]:
        """A pair's probability, weight and weight_sd; zeros if it is left out."""
        for index in np.flatnonzero((self.source == source) & (self.target == target)):
            return float(self.probability[index]), float(self.weight[index]), float(self.weight_sd[index])
        return 0.0, 0.0, 0.0
