"""Gene expression as it is measured: short, coarse and noisy series, with the proteins unseen."""

from dataclasses import dataclass

import numpy as np

from topowatch.arrays import Floats

_STEPS = 20  # of the integrator, between samples
_SETTLING = 30  # samples
_BASAL = 0.05


@dataclass(frozen=True, eq=False)
class Expression:
    """Pass it on as `topowatch.infer(expression.recordings, model="narx")`."""

    values: Floats  # (series, frames, genes)
    sign: Floats  # [source, target]

    @property
    def recordings(self) -> list[dict[str, Floats]]:
        return [{"value": series} for series in self.values]


def expression(
    genes: int = 10,
    series: int = 5,
    frames: int = 21,
    *,
    seed: int = 0,
    process_noise: float = 0.05,
    measurement_noise: float = 0.05,
    interval: float = 1.0,
    hubs: bool = False,
    pushed: int | None = None,
) -> Expression:
    """Continuous-time transcription and translation, sampled every `interval`; half-lives are 0.7 to 2.3.

    Each series starts at rest. A third of the genes, drawn anew, have their transcription raised or lowered
    for its first half, or `pushed` frames. With `hubs`, a few genes do most of the regulating.
    """
    rng = np.random.default_rng([seed, *b"expression"])
    sign = _regulators(genes, hubs, rng)
    source, target = np.nonzero(sign)
    threshold, hill = rng.uniform(0.2, 0.7, len(source)), rng.uniform(1.0, 4.0, len(source))
    share = rng.uniform(0.5, 1.0, len(source))
    mixing = np.zeros((len(source), genes))
    mixing[np.arange(len(source)), target] = share / np.bincount(target, share)[target]
    basal = np.where(sign.any(axis=0), _BASAL, rng.uniform(0.3, 0.7, genes))
    decay = rng.uniform(0.3, 1.0, (2, 1, genes))

    push = np.zeros((series, genes))
    for row in push:
        chosen = rng.choice(genes, max(1, round(genes / 3)), replace=False)
        row[chosen] = rng.choice([-1.0, 1.0], len(chosen)) * rng.uniform(0.2, 0.8, len(chosen))

    state, dt = np.full((2, series, genes), 0.5), interval / _STEPS  # mRNA and protein
    samples = []
    for frame in range(-_SETTLING, frames):
        samples.append(state[0])
        for _ in range(_STEPS):
            bound = 1 / (1 + (state[1][:, source] / threshold) ** hill)
            rate = basal + np.where(sign[source, target] > 0, 1 - bound, bound) @ mixing
            made = np.stack([np.maximum(rate + push * (0 <= frame < (pushed or frames // 2)), 0.0), state[0]])
            jitter = process_noise * np.sqrt(decay * (made + state) * dt) * rng.normal(size=state.shape)
            state = np.maximum(state + decay * (made - state) * dt + jitter, 0.0)
    true = np.stack(samples[_SETTLING:], axis=1)
    error = rng.normal(0.0, measurement_noise, (2, *true.shape))
    return Expression(np.maximum(true * np.exp(error[0]) + error[1] / 2, 0.0), sign)


def _regulators(genes: int, hubs: bool, rng: np.random.Generator) -> Floats:
    sign = np.zeros((genes, genes))
    appeal = 1 / rng.permutation(np.arange(1.0, genes + 1)) if hubs else np.ones(genes)
    for target in range(genes):
        odds = appeal * (np.arange(genes) != target)
        count = min(rng.choice(4, p=[0.1, 0.4, 0.3, 0.2]), genes - 1)
        sources = rng.choice(genes, count, replace=False, p=odds / odds.sum())
        sign[sources, target] = rng.choice([-1.0, 1.0], count)
    return sign


class Knockouts:
    """A linear network with hubs and weak links, on which each experiment holds one node at zero."""

    def __init__(self, nodes: int = 15, frames: int = 20, *, seed: int = 0) -> None:
        self._rng = rng = np.random.default_rng([seed, *b"knockouts"])
        self._frames, self.sign = frames, _regulators(nodes, True, rng)
        taps = self.sign * rng.uniform(0.15, 0.4, self.sign.shape) + np.diag(rng.uniform(0.2, 0.5, nodes))
        self._taps = taps * min(1, 0.9 / np.abs(np.linalg.eigvals(taps)).max())
        self._rest = rng.uniform(5, 10, nodes)  # in deviations of the noise

    def record(self, held: int | None = None) -> dict[str, Floats]:
        """One series, in which the node `held` is knocked out after the first few frames."""
        x, marks = self._rng.normal(size=(2, _SETTLING + self._frames, len(self._rest)))
        marks[:] = 0.0
        if held is not None:
            marks[_SETTLING + 3 :, held] = 1.0
        for frame in range(1, len(x)):
            x[frame] = np.where(marks[frame], -self._rest, x[frame] + x[frame - 1] @ self._taps)
        return {"value": (x + self._rest)[_SETTLING:], "held": marks[_SETTLING:]}
