"""The answer: the network as of one frame."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.events import Change, Event
from topowatch.models import MODELS
from topowatch.posterior import Caveat, Posterior

if TYPE_CHECKING:
    from os import PathLike

    import networkx
    import pandas
    from matplotlib.figure import Figure
    from scipy.sparse import csr_array

    from topowatch.narx.dynamics import Dynamics

SCHEMA = 1
_RANKED = 10  # the length of measure_next
_LINK_KEYS = ("source", "target", "probability", "weight", "weight_sd")


class NoDynamics(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and inspectors can look at any estimate."""


@dataclass(frozen=True, eq=False)
class Estimate:
    model: str
    nodes: list[str] = field(repr=False)
    posterior: Posterior = field(repr=False)
    min_probability: float
    t: float | None
    frames: int
    settled: bool
    stale: bool
    changes: list[Change] = field(repr=False)
    events: list[Event] = field(repr=False)
    interrogated: list[str] = field(repr=False)

    @cached_property
    def probability(self) -> "csr_array":
        return self._matrix(self.posterior.probability)

    @cached_property
    def weight(self) -> "csr_array":
        return self._matrix(self.posterior.weight)

    @cached_property
    def weight_sd(self) -> "csr_array":
        return self._matrix(self.posterior.weight_sd)

    @cached_property
    def sign(self) -> "csr_array":
        """+1 where the source activates the target and -1 where it represses, if the edge exists."""
        return self._matrix(self._dynamics("sign").sign)

    @property
    def equations(self) -> dict[str, str]:
        """By node. Inputs have none, nor has a node with too few frames."""
        equations = self._dynamics("equations").equations
        return {self.nodes[node]: equation.text(node, self.nodes) for node, equation in equations.items()}

    def predict(self, values: Any = None) -> Floats:
        """Each of (frames, nodes) `values` from the frames before it; with none, the recording's next frame.

        NaN stands where a node has no equation, or a value that it needs is missing.
        """
        return self._dynamics("predict").predict(values)

    def simulate(
        self,
        frames: int,
        start: Any = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        noise: bool = False,
        seed: int = 0,
    ) -> Floats:
        """The (frames, nodes) values that follow `start`, which is by default the recording's end.

        `inputs` sets any node to a number, or to one for each frame. Other inputs keep their last value.
        """
        return self._dynamics("simulate").simulate(frames, start, inputs, noise, seed)

    @property
    def directed(self) -> bool:
        return MODELS[self.model].directed

    @property
    def prior_probability(self) -> float:
        return self.posterior.prior_probability

    @property
    def warnings(self) -> list[Caveat]:
        return self.posterior.warnings

    @property
    def edges(self) -> list[dict[str, Any]]:
        """The pairs at or above `min_probability`."""
        return self._links(self.min_probability)

    @property
    def uncertain_edges(self) -> int:
        """How many pairs have a probability between 0.1 and 0.9."""
        return int(np.count_nonzero(np.abs(self.posterior.probability - 0.5) < 0.4))

    @property
    def measure_next(self) -> list[str]:
        improvement = self.posterior.improvement
        return [
            self.nodes[node]
            for node in np.argsort(-improvement, kind="stable")[:_RANKED]
            if improvement[node] > 0
        ]

    def node_posteriors(self, min_probability: float = 0.05) -> dict[str, dict[str, Any]]:
        """Each node's row of the posterior, down to `min_probability`."""
        rows = zip(self.nodes, self._noise(), self.posterior.improvement.tolist(), strict=True)
        found: dict[str, dict[str, Any]] = {
            node: {"node": node, "t": self.t, "noise_sd": noise, "expected_improvement": gain, "links": []}
            for node, noise, gain in rows
        }
        for link in self._links(min(min_probability, self.min_probability)):
            found[link["source"]]["links"].append(link)
            found[link["target"]]["links"].append(link)
        return found

    def to_dict(self) -> dict[str, Any]:
        """NetworkX node-link JSON."""
        return {
            "schema": SCHEMA,
            "model": self.model,
            "directed": self.directed,
            "multigraph": False,
            "t": self.t,
            "frames": self.frames,
            "settled": self.settled,
            "stale": self.stale,
            "nodes": self._node_entries(),
            "edges": self.edges,
            "changes": self.changes,
            "suspect_channels": self.posterior.suspects,
            "suspect_devices": self.posterior.suspect_devices,
            "disputed": self.posterior.disputed,
            "de_energised": self.posterior.de_energised,
            "unobservable": self.posterior.unobservable,
            "islands": self._islands(),
            "interrogated": self.interrogated,
            "measure_next": self.measure_next,
            "warnings": self.warnings,
        }

    def to_networkx(self) -> "networkx.Graph[str]":
        import networkx

        graph: networkx.Graph[str] = networkx.node_link_graph(self.to_dict(), edges="edges")
        return graph

    def to_pandas(self) -> "pandas.DataFrame":
        """One row per edge."""
        import pandas

        return pandas.DataFrame(self.edges, columns=[*_LINK_KEYS, *["sign"] * self.directed])

    def plot(self, path: "str | PathLike[str] | None" = None) -> "Figure":
        """Draw the graph with its doubts and changes, and save it if a path is given."""
        from topowatch.formats.results.plot import draw

        return draw(self, path)

    def _dynamics(self, wanted: str) -> "Dynamics":
        if not self.directed:
            raise NoDynamics(f"{wanted} is for the model narx, and this estimate is of {self.model}")
        if self.posterior.dynamics is None:
            raise NoDynamics(f"{wanted} needs some frames, and none has come yet")
        dynamics: Dynamics = self.posterior.dynamics
        return dynamics

    def _node_entries(self) -> list[dict[str, Any]]:
        rows = zip(self.nodes, self._noise(), self.posterior.node_details or repeat({}), strict=False)
        return [{"id": node, "noise_sd": sd, **details} for node, sd, details in rows]

    def _noise(self) -> list[float | None]:
        return [None if math.isnan(sd) else sd for sd in self.posterior.noise_sd.tolist()]

    def _links(self, min_probability: float) -> list[dict[str, Any]]:
        belief = self.posterior
        kept = belief.probability >= min_probability
        ends = [[self.nodes[node] for node in end[kept]] for end in (belief.source, belief.target)]
        values = [value[kept].tolist() for value in (belief.probability, belief.weight, belief.weight_sd)]
        links = [dict(zip(_LINK_KEYS, link, strict=True)) for link in zip(*ends, *values, strict=True)]
        if belief.link_details is not None:
            for link, index in zip(links, np.flatnonzero(kept).tolist(), strict=True):
                link.update(belief.link_details[index])
        return links

    def _islands(self) -> list[list[str]]:
        """The parts that opened links have cut off. A part whose links are merely unknown is no island."""
        if self.posterior.islands is not None:
            return self.posterior.islands
        opened = [
            (change["source"], change["target"]) for change in self.changes if change["kind"] == "opened"
        ]
        if not opened:
            return []
        from scipy.sparse.csgraph import connected_components

        _, labels = connected_components(self.probability >= 0.5, directed=False)
        part = dict(zip(self.nodes, labels.tolist(), strict=True))
        severed = {part[end] for ends in opened if part[ends[0]] != part[ends[1]] for end in ends}
        severed.discard(int(np.bincount(labels).argmax()))
        return [[node for node in self.nodes if part[node] == label] for label in sorted(severed)]

    def _matrix(self, values: Floats) -> "csr_array":
        from scipy.sparse import csr_array

        source, target, size = self.posterior.source, self.posterior.target, len(self.nodes)
        if self.directed:
            return csr_array((values, (source, target)), shape=(size, size))
        return csr_array(
            (np.tile(values, 2), (np.r_[source, target], np.r_[target, source])), shape=(size, size)
        )
