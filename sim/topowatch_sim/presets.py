"""The scenarios that the command line knows by name."""

from collections.abc import Callable

from topowatch.errors import InputError
from topowatch_sim import networks, scenarios
from topowatch_sim.networks import Network
from topowatch_sim.scenarios import Scenario

_PRESETS: dict[str, tuple[Callable[[int, int], Network], Callable[..., Scenario]]] = {
    "sine": (lambda size, _: networks.ieee(size), scenarios.sine),
    "ultimatum": (lambda size, seed: networks.barabasi_albert(size, 2, seed=seed), scenarios.ultimatum),
}


def preset(
    name: str,
    frames: int,
    noise: float = 0.01,
    *,
    seed: int = 0,
    size: int = 118,
    change_at: int | None = None,
    cut: int = 10,
    add: int = 3,
) -> Scenario:
    """`sine` runs on an IEEE grid, and `ultimatum` on a scale-free graph with two links per new player."""
    if change_at is not None and not 0 < change_at < frames:
        raise InputError(
            f"a change at frame {change_at} would not be seen; give a frame from 1 to {frames - 1}"
        )
    draw, play = _PRESETS[name]
    try:
        network = draw(size, seed)
        changes = {} if change_at is None else {change_at: networks.rewire(network, cut, add, seed=seed)}
    except ValueError as error:
        raise InputError(str(error)) from None
    return play(network, frames, noise, seed=seed, changes=changes)
