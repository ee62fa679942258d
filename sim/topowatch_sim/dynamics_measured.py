"""Directed networks as they are measured: with shared causes, faults, and sampling that is slow or uneven.

Each condition draws its own network, strengths and nuisance from the seed. Some nodes have no link at all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import expm
from scipy.signal import lfilter

from topowatch.arrays import Floats

Random = np.random.Generator
_SETTLING = 100  # frames


@dataclass(frozen=True, eq=False)
class Measured:
    """Pass it on as `topowatch.infer(measured.recordings, model="narx", t=measured.t)`."""

    values: Floats  # (series, frames, nodes)
    sign: Floats  # [source, target]
    t: Floats | None = None

    @property
    def recordings(self) -> list[dict[str, Floats]]:
        return [{"value": series} for series in self.values]


def measured(condition: str, *, seed: int = 0, **size: Any) -> Measured:
    return CONDITIONS[condition](np.random.default_rng([seed, *condition.encode()]), **size)


def _links(rng: Random, nodes: int, share: float = 0.7) -> Floats:
    """A random forest of signed links, [source, target], in which `share` of the nodes have a source."""
    links, order = np.zeros((nodes, nodes)), rng.permutation(nodes)
    for place in range(1, nodes):
        if place == 1 or rng.random() < share:
            source = order[rng.integers(max(place - 2, 0), place)]
            links[source, order[place]] = rng.uniform(0.35, 0.6) * rng.choice([-1, 1, 1])
    return links


def _run(taps: Floats, drive: Floats) -> Floats:
    """x[t] = x[t-1] @ taps + drive[t], for a drive of (..., frames, nodes)."""
    x = drive.copy()
    for frame in range(1, x.shape[-2]):
        x[..., frame, :] += x[..., frame - 1, :] @ taps
    return x


def _linear(
    rng: Random, nodes: int, frames: int, series: int = 1, drive: Any = 0.0, noise: Any = None
) -> Measured:
    links, shape = _links(rng, nodes), (series, _SETTLING + frames, nodes)
    shocks = (noise or rng.standard_normal)(size=shape)
    shocks[:, _SETTLING:] += drive
    x = _run(links + np.diag(rng.uniform(0.2, 0.7, nodes)), shocks)
    return Measured(x[:, _SETTLING:], np.sign(links))


def _with(rng: Random, nuisance: Floats) -> Measured:
    """A (series, frames, nodes) nuisance either drives the nodes, or is added to their readings."""
    (series, frames, nodes), drives = nuisance.shape, rng.random() < 0.5
    found = _linear(rng, nodes, frames, series, nuisance * drives / 2)
    return Measured(found.values + nuisance * (not drives), found.sign)


def _plain(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    return _linear(rng, nodes, frames)


def _pulses(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    age = np.linspace(0, 1, frames // 4)[:, None]
    pulse = np.exp(-0.5 * ((age - rng.uniform(0.15, 0.85, nodes)) / rng.uniform(0.04, 0.15, nodes)) ** 2)
    return _with(rng, np.tile(pulse * 10 ** rng.uniform(0.7, 1.5), (4, 1, 1)))


def _cycle(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    period = rng.choice([24, 48, rng.uniform(7, 40)])
    wave = np.sin(2 * np.pi * np.arange(frames)[:, None] / period + rng.uniform(0, 2 * np.pi, nodes))
    wave = (wave, np.maximum(wave, 0) * 2, np.tanh(3 * wave))[rng.integers(3)]
    return _with(rng, (wave * rng.uniform(0.5, 1.5, nodes) * 10 ** rng.uniform(0.2, 1))[None])


def _trend(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    age = np.linspace(0, 1, frames)[:, None] ** rng.choice([1, 1, 2, 0.5])
    return _with(rng, (age * rng.normal(size=nodes) * 10 ** rng.uniform(0.7, 2))[None])


def _drift(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    walk = rng.normal(size=(1, frames, 1)).cumsum(axis=1)
    return _with(rng, walk * rng.uniform(0.3, 1, nodes))


def _batches(rng: Random, nodes: int = 6, frames: int = 300, labelled: bool = True) -> Measured:
    count = int(rng.choice([3, 5, 10] if labelled else [3, 5]))
    levels = (rng.normal(size=(count, 1, nodes)) + rng.normal(size=(count, 1, 1))) * rng.uniform(2, 6)
    levels = np.repeat(levels, frames // count, axis=1)
    return _with(rng, levels if labelled else levels.reshape(1, -1, nodes))


def _hidden(rng: Random, nodes: int = 6, frames: int = 300, delays: int = 1) -> Measured:
    memory = rng.uniform(0.7, 0.97)
    driver = lfilter([1], [1, -memory], rng.normal(size=_SETTLING + frames))
    loading = rng.uniform(0.5, 1.2, nodes) * (rng.permutation(nodes) < rng.integers(2, nodes + 1))
    seen = _SETTLING + np.arange(frames)[:, None] - rng.integers(delays, size=nodes)
    return _linear(rng, nodes, frames, drive=driver[seen] * loading)


def _glitch(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    found, frame = _linear(rng, nodes, frames), rng.integers(20, frames - 20)
    found.values[0, frame : frame + rng.integers(1, 3)] += rng.uniform(0.5, 1.5, nodes) * 10 ** rng.uniform(
        1, 3
    )
    return found


def _sentinels(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    found = _linear(rng, nodes, frames)
    for _ in range(rng.integers(1, 6)):
        frame = rng.integers(frames)
        found.values[0, frame : frame + rng.choice([1, 1, 8]), rng.integers(nodes)] = -9999
    return found


def _heavy(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    noise = (partial(rng.standard_t, 2), rng.lognormal, partial(rng.standard_t, 3))[rng.integers(3)]
    return _linear(rng, nodes, frames, noise=noise)


def _volatility(rng: Random, frames: int) -> Floats:
    found: Floats = np.exp(lfilter([0.15], [1, -0.97], rng.normal(size=frames)))[:, None]
    return found


def _bursts(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    return _linear(rng, nodes, frames, noise=lambda size: rng.normal(size=size) * _volatility(rng, size[1]))


def _slow(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    links = _links(rng, nodes, 0.9)
    taps = links + np.diag(rng.uniform(-0.1, 0.1, nodes) + rng.uniform(0.4, 0.8))
    x = _run(taps, rng.normal(size=(1, _SETTLING + 4 * frames, nodes)))
    return Measured(x[:, _SETTLING::4], np.sign(links))


def _instant(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    """About half of the links act within the frame."""
    links = _links(rng, nodes, 0.9)
    fast = rng.random(links.shape) < 0.5
    mixing = np.linalg.inv(np.eye(nodes) - 1.6 * links * fast)
    taps = (links * ~fast + np.diag(rng.uniform(0.2, 0.7, nodes))) @ mixing
    x = _run(taps, rng.normal(size=(1, _SETTLING + frames, nodes)) @ mixing)
    return Measured(x[:, _SETTLING:], np.sign(links))


def _continuous(rng: Random, nodes: int, t: Floats, series: int, speed: float, kick: float) -> Measured:
    """An Ornstein-Uhlenbeck network, sampled exactly. Each series starts `kick` deviations from rest."""
    links = _links(rng, nodes)
    rates = speed * (2 * links - np.diag(rng.uniform(0.6, 1.4, nodes)))
    x = np.empty((series, len(t), nodes))
    x[:, 0] = (kick * rng.normal(size=nodes) + (1 + kick) * rng.normal(size=(series, nodes))) / speed**0.5
    for frame, step in enumerate(np.diff(t), 1):
        block = expm(step * np.block([[-rates.T, np.eye(nodes)], [0 * rates, rates]]))  # Van Loan's method
        taps = block[nodes:, nodes:]
        covariance = taps.T @ block[:nodes, nodes:]
        shocks = rng.multivariate_normal(np.zeros(nodes), (covariance + covariance.T) / 2, series)
        x[:, frame] = x[:, frame - 1] @ taps + shocks
    return Measured(x, np.sign(links), t)


def _doubling(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    t = np.array([0.0, 1, 2, 4, 8, 12, 24, 48])
    return _continuous(rng, nodes, t, frames // len(t), rng.uniform(0.05, 0.25), rng.uniform(0, 4))


def _irregular(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    return _continuous(rng, nodes, rng.gamma(1.5, 1 / 1.5, frames).cumsum(), 1, rng.uniform(0.15, 0.4), 0)


def _hill_ring(rng: Random, nodes: int = 6, frames: int = 300) -> Measured:
    sign = np.roll(np.diag(np.r_[-1.0, rng.choice([-1.0, 1.0], nodes - 1)]), 1, axis=1)
    power, noise = rng.choice([2, 3, 4], nodes), rng.choice([0.05, 0.1, 0.3])
    x = rng.uniform(0, 4, (frames, nodes))
    for frame in range(1, frames):
        free = 1 / (1 + (np.maximum(x[frame - 1], 0) / 2) ** power)
        made = np.roll(np.where(sign.sum(axis=1) > 0, 1 - free, free), 1)
        x[frame] = 0.5 * x[frame - 1] + 2 * made + rng.normal(0, noise, nodes)
    return Measured(x[None] + rng.choice([10, 1000]), sign)


def _returns(rng: Random, nodes: int = 25, frames: int = 1000) -> Measured:
    """Three heavy-tailed factors with clustered volatility, and weak lagged links between what is left."""
    taps = np.zeros((3, nodes, nodes))
    for _ in range(round(0.8 * nodes)):
        source, target = rng.choice(nodes, 2, replace=False)
        taps[rng.choice(3, p=[0.6, 0.2, 0.2]), source, target] = rng.uniform(0.08, 0.4)
    own = rng.standard_t(6, (frames, nodes)) * rng.uniform(0.4, 0.8, nodes)
    for frame in range(3, frames):
        own[frame] += np.einsum("ls,lst->t", own[frame - 3 : frame][::-1], taps)
    factors = lfilter([1], [1, -0.1], rng.standard_t(5, (frames, 3)) * _volatility(rng, frames), axis=0)
    loading = rng.normal([[1.0], [0.3], [0.2]], [[0.2], [0.4], [0.3]], (3, nodes))
    return Measured((own + factors @ loading)[None], np.sign(taps.sum(axis=0)))


def _imaging(rng: Random, nodes: int = 10, frames: int = 200) -> Measured:
    """Fast activity with on-off inputs, blurred by each node's own slow response and read every 2 or 3 s."""
    links, step, every = np.abs(_links(rng, nodes, 1.0)), 0.1, int(rng.choice([20, 30]))
    count = (frames + 20) * every
    inputs = np.zeros((count, nodes))
    for moment, draw in enumerate(rng.random((count - 1, nodes)), 1):
        inputs[moment] = np.where(inputs[moment - 1], draw > step / 2.5, draw < step / 10)
    taps = expm(step * rng.choice([1.0, 10.0]) * (links - np.eye(nodes)))
    activity = _run(taps, inputs + rng.normal(0, 0.1, inputs.shape))
    age = np.arange(0, 25, step)[:, None] / rng.normal(1, 0.07, nodes)
    response = age**5 * np.exp(-age) / 120 - age**15 * np.exp(-age) / 1.3e12 / 6
    blood = np.array([np.convolve(*pair)[:count] for pair in zip(activity.T, response.T, strict=True)]).T
    seen = blood[20 * every :: every]
    return Measured((seen / seen.std(axis=0) + rng.normal(0, rng.uniform(0.1, 0.4), seen.shape))[None], links)


CONDITIONS: dict[str, Callable[..., Measured]] = {
    "nothing shared": _plain,
    "pulses in replicates": _pulses,
    "cycle": _cycle,
    "trend": _trend,
    "shared random drift": _drift,
    "batches": _batches,
    "unlabelled batches": partial(_batches, labelled=False),
    "hidden driver": _hidden,
    "hidden driver with delays": partial(_hidden, delays=3),
    "shared glitch": _glitch,
    "sentinels": _sentinels,
    "heavy tails": _heavy,
    "shared bursts": _bursts,
    "sampled 4 times too slowly": _slow,
    "effects within a frame": _instant,
    "times 0, 1, 2, 4 to 48": _doubling,
    "random times": _irregular,
    "Hill ring on a baseline": _hill_ring,
    "stock returns": _returns,
    "brain imaging": _imaging,
}
