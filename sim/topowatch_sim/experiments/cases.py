"""The recordings that experiments run on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from topowatch_sim import networks, scenarios
from topowatch_sim.networks import Network
from topowatch_sim.scenarios import Scenario


@dataclass(frozen=True)
class Case:
    """A seed draws the states and the noise, and the network unless that has a seed of its own."""

    name: str
    simulate: Callable[..., Scenario]
    network: Callable[..., Network]  # takes a seed
    noise: float = 0.01
    frames: int = 60
    spoil: Callable[..., Scenario] | None = None  # takes a scenario and a seed

    @property
    def label(self) -> str:
        return f"{self.name}, noise {self.noise:g}"

    def at(self, noise: float) -> "Case":
        return replace(self, noise=noise)

    def draw(self, seed: int, network_seed: int | None = None) -> Scenario:
        network = self.network(seed=seed if network_seed is None else network_seed)
        scenario = self.simulate(network, self.frames, self.noise, seed=seed)
        return self.spoil(scenario, seed=seed) if self.spoil else scenario


def grid(buses: int) -> Case:
    return Case(f"IEEE-{buses}", scenarios.sine, partial(_same_grid, buses))


def game(links: int, size: int = 118) -> Case:
    return Case(f"game c={links}", scenarios.ultimatum, partial(networks.barabasi_albert, size, links))


def _same_grid(buses: int, seed: int) -> Network:
    return networks.ieee(buses)


SPARSE_GAME, DENSE_GAME, GRID = game(1), game(2), grid(118)
