"""Recordings with a known truth, in the set-up of Wan et al. (2024).

The physics is written here afresh, so that a mistake in the library's kernels cannot cancel itself.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch_sim.networks import Network

PRISONERS_DILEMMA = ((50.0, -50.0), (100.0, 0.0))

Changes = Mapping[int, Network]  # the network from each of these frames on
# What a node gets from a neighbour, or from each of several, over some frames and per unit of weight.
Gain = Callable[[slice, int, int | slice], Floats]


@dataclass(frozen=True, eq=False)
class Scenario:
    """Pass it on as `topowatch.infer(scenario.fields, **scenario.keywords)`."""

    model: str
    networks: Changes
    states: dict[str, Floats]  # each (frames, nodes)
    response_name: str
    response: Floats  # (frames, nodes), as measured
    noiseless: Floats  # (frames, nodes)
    noise_sd: Floats  # (nodes,)
    gain: Gain
    options: dict[str, Any] = field(default_factory=dict)  # those that the model needs

    def __len__(self) -> int:
        return len(self.response)

    @property
    def nodes(self) -> list[str]:
        return self.networks[0].nodes

    @property
    def fields(self) -> dict[str, Floats]:
        return self.states | {self.response_name: self.response}

    @property
    def keywords(self) -> dict[str, Any]:
        return {"model": self.model, "nodes": self.nodes, **self.options}

    def design(self) -> Floats:
        """(nodes, neighbours, frames): the paper's measurement matrix for each node, from the true states."""
        return np.stack([self.gain(slice(None), node, slice(None)) for node in range(len(self.nodes))])

    def truth(self, frame: int = -1) -> Network:
        """The network at a frame, counted from 0; by default the last."""
        frame = range(len(self))[frame]
        return self.networks[max(start for start in self.networks if start <= frame)]

    def truth_dict(self, frame: int = -1) -> dict[str, Any]:
        """The truth in the estimate's JSON form. Times are frames' numbers."""
        frame = range(len(self))[frame]
        noise = zip(self.nodes, self.noise_sd.tolist(), strict=True)
        return {
            "schema": 1,
            "model": self.model,
            "directed": False,
            "multigraph": False,
            "t": float(frame),
            "frames": frame + 1,
            "nodes": [{"id": node, "noise_sd": sd} for node, sd in noise],
            "edges": self.truth(frame).links(),
            "changes": self._changes(frame),
        }

    def _changes(self, frame: int) -> list[dict[str, Any]]:
        first, now = self.truth(0).edges, self.truth(frame).edges
        edges = {start: network.edges for start, network in sorted(self.networks.items()) if start <= frame}
        changes = []
        for kind, pairs in (("opened", first - now), ("added", now - first)):
            for columns in sorted(sorted(map(self.nodes.index, pair)) for pair in pairs):
                source, target = (self.nodes[column] for column in columns)
                pair = frozenset((source, target))
                since = max(b for a, b in pairwise(edges) if (pair in edges[a]) != (pair in edges[b]))
                changes.append({"kind": kind, "source": source, "target": target, "since": float(since)})
        return changes


def sine(
    network: Network, frames: int = 60, noise: float = 0.01, *, seed: int = 0, changes: Changes | None = None
) -> Scenario:
    """Lossless power flow between buses that each turn at a speed of their own.

    In every scenario, the noise's deviation is `noise` times the largest absolute response.
    """
    rng = _generator(seed)
    step_rad = 100 * np.pi + rng.normal(0.0, np.sqrt(20.0), len(network.nodes))
    angle_rad = (np.outer(step_rad, np.arange(1, frames + 1)) + np.pi) % (2 * np.pi) - np.pi
    networks = {0: network, **(changes or {})}
    return _measure("sine", networks, {"angle_rad": angle_rad}, "p_pu", partial(_flow, angle_rad), noise, rng)


def kuramoto(
    network: Network,
    frames: int = 1000,
    noise: float = 0.1,
    *,
    seed: int = 0,
    changes: Changes | None = None,
    coupling: float = 0.3,
    spread: float = 1.0,
    step: float = 0.1,
    jitter: float = 0.0,
    uneven: bool = False,
) -> tuple[Floats, Floats]:
    """The times and (frames, nodes) unwrapped phases of oscillators, by Euler-Maruyama in ten substeps.

    d(angle_i) = (frequency_i + coupling sum_j w_ij sin(angle_j - angle_i)) dt + noise dW. The frequencies are
    normal about 5 rad/s with deviation `spread`, and `jitter` is the deviation of the error in a reading.
    """
    rng, size = _generator(seed), len(network.nodes)
    frequency, angle = rng.normal(5.0, spread, size), rng.uniform(-np.pi, np.pi, size)
    steps = step * (rng.gamma(2.0, 0.5, frames) if uneven else np.ones(frames))
    angle_rad, weights, networks = np.empty((frames, size)), network.matrix(), changes or {}
    for frame, dt in enumerate(steps / 10):
        weights = networks[frame].matrix() if frame in networks else weights
        for kick in rng.normal(0.0, noise * np.sqrt(dt), (10, size)):
            turned = np.exp(1j * angle)
            angle = angle + dt * (frequency + coupling * (weights @ turned / turned).imag) + kick
        angle_rad[frame] = angle
    return steps.cumsum(), angle_rad + rng.normal(0.0, jitter, angle_rad.shape)


def ultimatum(
    network: Network, frames: int = 60, noise: float = 0.01, *, seed: int = 0, changes: Changes | None = None
) -> Scenario:
    """Each round, neighbours split 100 twice, once as proposer and once as responder."""
    rng = _generator(seed)
    shape = (2, len(network.nodes))
    start = rng.uniform(0.0, 100.0, (*shape, 1))
    offer, accept = (start + rng.uniform(-50.0, 50.0, (*shape, frames)).cumsum(axis=2)) % 100.0
    states = {"offer": offer, "accept": accept}
    winnings = partial(_split, offer, accept)
    return _measure("ultimatum", _unweighted(network, changes), states, "payoff", winnings, noise, rng)


def matrix_game(
    network: Network,
    frames: int = 60,
    noise: float = 0.01,
    *,
    seed: int = 0,
    changes: Changes | None = None,
    payoffs: Sequence[Sequence[float]] = PRISONERS_DILEMMA,
) -> Scenario:
    """Each round, every player draws one action and plays it against all its neighbours."""
    rng = _generator(seed)
    table = np.array(payoffs, float)
    action = rng.integers(len(table), size=(len(network.nodes), frames))
    states = {"action": action.astype(float)}
    winnings = partial(_payoff, table, action)
    scenario = _measure("matrix-game", _unweighted(network, changes), states, "payoff", winnings, noise, rng)
    return replace(scenario, options={"payoffs": table.tolist()})


def _flow(angle_rad: Floats, span: slice, bus: int, other: int | slice) -> Floats:
    return np.sin(angle_rad[bus, span] - angle_rad[other, span])


def _split(offer: Floats, accept: Floats, span: slice, player: int, other: int | slice) -> Floats:
    kept = np.where(offer[player, span] >= accept[other, span], 100.0 - offer[player, span], 0.0)
    taken = np.where(offer[other, span] >= accept[player, span], offer[other, span], 0.0)
    return kept + taken


def _payoff(table: Floats, action: Ints, span: slice, player: int, other: int | slice) -> Floats:
    return table[action[player, span], action[other, span]]


def _generator(seed: int) -> np.random.Generator:
    """A stream apart from those of the network and the inference, which are often given the same seed."""
    return np.random.default_rng([seed, *b"scenario"])


def _unweighted(network: Network, changes: Changes | None) -> Changes:
    return {start: graph.unweighted() for start, graph in {0: network, **(changes or {})}.items()}


def _measure(
    model: str,
    networks: Changes,
    states: Mapping[str, Floats],
    response_name: str,
    gain: Gain,
    noise: float,
    rng: np.random.Generator,
) -> Scenario:
    """Sum each node's gains and add noise. States come as (nodes, frames)."""
    if any(start < 0 or network.nodes != networks[0].nodes for start, network in networks.items()):
        raise ValueError("a change must come at frame 0 or later, and keep the same nodes")
    total = np.zeros(next(iter(states.values())).shape)
    starts = sorted(networks)
    for start, stop in zip(starts, [*starts[1:], None], strict=True):
        span = slice(start, stop)
        for (one, other), weight in networks[start].weights.items():
            total[one, span] += weight * gain(span, one, other)
            total[other, span] += weight * gain(span, other, one)
    noise_sd = noise * np.abs(total).max(initial=0.0)
    measured = total + rng.normal(0.0, noise_sd, total.shape)
    by_frame = {name: state.T for name, state in states.items()}
    return Scenario(
        model, networks, by_frame, response_name, measured.T, total.T, np.full(len(total), noise_sd), gain
    )
