"""The scenarios that the command line knows by name."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

from topowatch.errors import InputError
from topowatch_sim import dynamics, networks, scenarios
from topowatch_sim.recording import Simulated

_FLAGS = {"size": "nodes", "change_at": "change-at"}


def preset(name: str, frames: int, noise: float | None = None, *, seed: int = 0, **options: Any) -> Simulated:
    """An option that is None or left out takes the scenario's own default."""
    if (change_at := options.get("change_at")) is not None and not 0 < change_at < frames:
        raise InputError(
            f"a change at frame {change_at} would not be seen; give a frame from 1 to {frames - 1}"
        )
    return _made(name, partial(_PRESETS[name], frames), seed=seed, noise=noise, **options)


def ems(*, seed: int = 0, **options: Any) -> Any:
    """The `Telemetry` of the scenario ems, which has messages in place of frames."""
    return _made("ems", _ems, seed=seed, **options)


def _made(name: str, make: Callable[..., Any], **options: Any) -> Any:
    given = {option: value for option, value in options.items() if value is not None}
    for option in sorted(given.keys() - signature(make).parameters):
        raise InputError(f"--{_FLAGS.get(option, option)} does not fit the scenario {name}; leave it out")
    try:
        return make(**given)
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

    return attack(
        _grid(size, network),
        seed=seed,
        frames=frames,
        change_at=change_at or 2 * frames // 3,
        cut=cut,
        add=add,
        metered=metered,
        noise=noise,
        response=response,
    )


def _ems(
    *,
    seed: int,
    size: int | None = None,
    network: str | None = None,
    seconds: float = 48.0,
    cut: int = 2,
    metered: float = 0.1,
    rate: float = 30.0,
    restore: bool = False,
) -> Any:
    from topowatch_sim.ac.attack import hidden_attack

    case = _grid(size, network)
    return hidden_attack(case, seed=seed, seconds=seconds, cut=cut, restore=restore, pmus=metered, rate=rate)


def _grid(size: int | None, network: str | None) -> str:
    from topowatch_sim.ac.cases import BUNDLED

    if size and network:
        raise InputError("--nodes and --network both choose the grid; give one of them")
    if size and f"ieee{size}" not in BUNDLED:
        raise InputError(f"there is no IEEE case of {size} buses; the cases are {', '.join(BUNDLED)}")
    return network or f"ieee{size or 118}"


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
