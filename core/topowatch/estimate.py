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
from topowatch.incidents import find_incidents
from topowatch.models import MODELS
from topowatch.posterior import Caveat, Dispute, Posterior, SuspectDevice

if TYPE_CHECKING:
    from os import PathLike

    import networkx
    import pandas
    from matplotlib.figure import Figure
    from scipy.sparse import csr_array

SCHEMA = 1
_RANKED = 10  # the length of measure_next
_SHOWN = 20  # links, changes or warnings in the repr
_LINK_KEYS = ("source", "target", "probability", "weight", "weight_sd")


class NoDynamics(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr` and inspectors can look at any estimate."""


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    model: str
    nodes: list[str]
    posterior: Posterior
    min_probability: float
    t: float | None
    frames: int
    settled: bool
    stale: bool
    changes: list[Change]
    events: list[Event]
    interrogated: list[str]
    accepted: list[Change] = field(default_factory=list)

    def __repr__(self) -> str:
        arrow, edges = "->" if self.directed else "--", self.edges
        sections = {
            "changes": [_link_line(change, arrow, change["kind"]) for change in self.changes],
            "links": [
                _link_line(edge, arrow, f"weight {(edge.get('sign') or 1) * edge['weight']:.3g}")
                for edge in sorted(edges, key=lambda edge: -edge["probability"])
            ],
            "same frame": [_link_line(pair, "--") for pair in self.same_frame],
            "warnings": [f"{warning['code']}: {warning['message']}" for warning in self.warnings],
        }
        lines = [
            f"Estimate(model={self.model!r}, nodes={len(self.nodes)}, links={len(edges)}, "
            f"frames={self.frames}, t={self.t}, settled={self.settled}, stale={self.stale})"
        ]
        for title, entries in sections.items():
            more = [f"and {len(entries) - _SHOWN:,} more"] * (len(entries) > _SHOWN)
            lines += [f"{title}:"] * bool(entries) + [f"  {entry}" for entry in entries[:_SHOWN] + more]
        return "\n".join(lines)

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
        return dict(self._dynamics("equations").texts)

    def predict(self, values: Any = None) -> Any:
        """Each of (frames, nodes) `values` from the frames before it; with none, the recording's next frame.

        A DataFrame comes back as one, with the same rows and columns. NaN stands where a node has no
        equation, or a value that it needs is missing.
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
    ) -> Any:
        """The (frames, nodes) values that follow `start`, which is by default the recording's end.

        `inputs` sets any node to a number, or to one for each frame. Other inputs keep their last value.
        If `start` is a DataFrame, so is the result.
        """
        return self._dynamics("simulate").simulate(frames, start, inputs, noise, seed)

    def state(self) -> dict[str, Any]:
        """The grid's estimated voltages and flows."""
        if self.posterior.operating_point is None:
            raise InputError(
                "state needs the model ac, a network with impedances, and some frames; "
                f"this estimate is of {self.model}, from {self.frames:,} frames"
            )
        from topowatch.state import state_document

        return state_document(self.posterior.operating_point())

    @property
    def directed(self) -> bool:
        return self.model in MODELS and MODELS[self.model].directed

    @property
    def same_frame(self) -> list[dict[str, Any]]:
        """The pairs that move together within a frame, at or above `min_probability`."""
        return [pair for pair in self.posterior.same_frame if pair["probability"] >= self.min_probability]

    @property
    def disputed(self) -> list[Dispute]:
        return self.posterior.disputed

    @property
    def suspect_devices(self) -> list[SuspectDevice]:
        return self.posterior.suspect_devices

    @property
    def de_energised(self) -> list[str]:
        return self.posterior.de_energised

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
        nodes = self._node_entries()
        return {
            "schema": SCHEMA,
            "model": self.model,
            "directed": self.directed,
            "multigraph": False,
            "t": self.t,
            "frames": self.frames,
            "settled": self.settled,
            "stale": self.stale,
            "nodes": nodes,
            "edges": self.edges,
            "same_frame": self.same_frame,
            "changes": self.changes,
            "accepted": self.accepted,
            "incidents": find_incidents(self.changes, {node["id"]: node.get("name") for node in nodes}),
            "suspect_channels": self.posterior.suspects,
            "suspect_devices": self.suspect_devices,
            "disputed": self.disputed,
            "de_energised": self.de_energised,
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
        from topowatch.formats.results.plot import POSSIBLE, draw

        return draw(self.to_dict(), self._links(POSSIBLE), path)

    def _dynamics(self, wanted: str) -> Any:
        if not self.directed:
            raise NoDynamics(f"{wanted} is for the model narx, and this estimate is of {self.model}")
        if self.posterior.dynamics is None:
            raise NoDynamics(f"{wanted} needs some frames, and none has come yet")
        return self.posterior.dynamics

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


def _link_line(link: Mapping[str, Any], arrow: str, note: str = "") -> str:
    return f"{link['source']} {arrow} {link['target']}  p={link['probability']:.2f}  {note}".rstrip()
