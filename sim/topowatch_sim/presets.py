"""The scenarios that the command line knows by name."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from topowatch.errors import InputError
from topowatch_sim import dynamics, networks, scenarios
from topowatch_sim.recording import Simulated

_FLAGS = {"size": "nodes", "change_at": "change-at"}


def preset(name: str, frames: int, noise: float | None = None, *, seed: int = 0, **options: Any) -> Simulated:
    """An option that is None or left out takes the scenario's own default."""
    given = {option: value for option, value in (options | {"noise": noise}).items() if value is not None}
    for option in given.keys() - signature(_PRESETS[name]).parameters:
        raise InputError(f"--{_FLAGS.get(option, option)} does not fit the scenario {name}; leave it out")
    if (change_at := given.get("change_at")) is not None and not 0 < change_at < frames:
        raise InputError(
            f"a change at frame {change_at} would not be seen; give a frame from 1 to {frames - 1}"
        )
    try:
        return _PRESETS[name](frames, seed=seed, **given)
    except ValueError as error:
        raise InputError(str(error)) from None


def _attack(
    frames: int,
    *,
    seed: int,
    noise: float = 0.001,
    size: int | None = None,
    network: str | None = None,
    change_at: int | None = None,
    cut: int = 5,
    add: int = 0,
    metered: float = 1.0,
    response: str = "current",
) -> Simulated:
    from topowatch_sim.ac.attack import attack
    from topowatch_sim.ac.cases import BUNDLED

    if size and network:
        raise InputError("--nodes and --network both choose the grid; give one of them")
    if size and f"ieee{size}" not in BUNDLED:
        raise InputError(f"there is no IEEE case of {size} buses; the cases are {', '.join(BUNDLED)}")
    return attack(
        network or f"ieee{size or 118}",
        seed=seed,
        frames=frames,
        change_at=change_at or 2 * frames // 3,
        cut=cut,
        add=add,
        metered=metered,
        noise=noise,
        response=response,
    )


def _pairwise(draw: Callable[[int, int], networks.Network], play: Callable[..., Simulated]) -> Any:
    def scenario(
        frames: int,
        *,
        seed: int,
        noise: float = 0.01,
        size: int = 118,
        change_at: int | None = None,
        cut: int = 10,
        add: int = 3,
    ) -> Simulated:
        network = draw(size, seed)
        changes = {} if change_at is None else {change_at: networks.rewire(network, cut, add, seed=seed)}
        return play(network, frames, noise, seed=seed, changes=changes)

    return scenario


_PRESETS: dict[str, Callable[..., Simulated]] = {
    "attack": _attack,
    "sine": _pairwise(lambda size, _: networks.ieee(size), scenarios.sine),
    "ultimatum": _pairwise(
        lambda size, seed: networks.barabasi_albert(size, 2, seed=seed), scenarios.ultimatum
    ),
    "repressilator": dynamics.repressilator,
    "ring": dynamics.ring,
}
