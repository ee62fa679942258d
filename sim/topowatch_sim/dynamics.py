"""Time series of directed networks with a known truth, in the set-up of Jin et al.

The dynamics are written here afresh, so that a mistake in the library's dictionaries cannot cancel itself.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from topowatch.arrays import Floats

_DECAY = np.array([0.3, 0.4, 0.5, 0.2, 0.4, 0.6])
_TRANSCRIPTION, _TRANSLATION = np.array([4.0, 3.0, 5.0]), np.array([1.4, 1.5, 1.6])
_REPRESSOR, _HILL = np.array([5, 3, 4]), np.array([1, 2, 2])
_STIMULUS = 0.01
_MAX_ORDER = 5
_MAX_POLE = 0.9
_FREQUENCIES = 1024
_LOOP_GAIN = 0.95


@dataclass(frozen=True, eq=False)
class Recording:
    """Pass it on as `topowatch.infer(recording.fields, **recording.keywords)`."""

    nodes: list[str]
    values: Floats  # (frames, nodes)
    sign: Floats  # [source, target]: +1 activates, -1 represses, 0 is no link
    noise_sd: float
    inputs: list[str] = field(default_factory=list)
    # By (source, target, function, lag), with each node's own past. A constant's source is -1.
    coefficients: dict[tuple[int, int, str, int], float] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def fields(self) -> dict[str, Floats]:
        return {"value": self.values}

    @property
    def keywords(self) -> dict[str, Any]:
        return {"model": "narx", "nodes": self.nodes, "inputs": self.inputs}

    def truth_dict(self, frame: int = -1, t: float | None = None) -> dict[str, Any]:
        """The truth in the estimate's JSON form. `t` defaults to the frame's number."""
        frame = range(len(self))[frame]
        return {
            "schema": 1,
            "model": "narx",
            "directed": True,
            "multigraph": False,
            "t": float(frame) if t is None else t,
            "frames": frame + 1,
            "nodes": [
                {"id": node, "noise_sd": None if node in self.inputs else self.noise_sd}
                for node in self.nodes
            ],
            "edges": [self._edge(*pair) for pair in np.argwhere(self.sign).tolist()],
        }

    def _edge(self, source: int, target: int) -> dict[str, Any]:
        return {
            "source": self.nodes[source],
            "target": self.nodes[target],
            "probability": 1.0,
            "sign": int(self.sign[source, target]),
            "terms": [
                {"function": function, "lag": lag, "coefficient": coefficient}
                for (*pair, function, lag), coefficient in self.coefficients.items()
                if pair == [source, target]
            ],
        }


def repressilator(frames: int = 50, noise: float = 1e-3, *, seed: int = 0) -> Recording:
    """Three genes' mRNAs (x1 to x3) and proteins (x4 to x6). `noise` is the process noise's variance.

    The stimulus u is constant, so no recording can show its link, and the truth leaves that out.
    """
    rng = np.random.default_rng([seed, *b"repressilator"])
    x = np.empty((frames, 6))
    x[0] = rng.uniform(0.0, 1.0, 6)
    for k in range(frames - 1):
        made = np.r_[_TRANSCRIPTION / (1 + x[k, _REPRESSOR] ** _HILL), _TRANSLATION * x[k, :3]]
        made[0] += _STIMULUS
        x[k + 1] = (1 - _DECAY) * x[k] + made + rng.normal(0.0, np.sqrt(noise), 6)

    sign = np.zeros((7, 7))
    coefficients = {(node, node, "x", 1): 1 - decay for node, decay in enumerate(_DECAY.tolist())}
    coefficients[-1, 0, "1", 0] = _STIMULUS
    for gene, (repressor, hill) in enumerate(zip(_REPRESSOR.tolist(), _HILL.tolist(), strict=True)):
        function = "1/(1+x)" if hill == 1 else f"1/(1+x^{hill})"
        coefficients[repressor, gene, function, 1] = float(_TRANSCRIPTION[gene])
        coefficients[gene, gene + 3, "x", 1] = float(_TRANSLATION[gene])
        sign[repressor, gene], sign[gene, gene + 3] = -1, 1
    nodes = [*(f"x{k}" for k in range(1, 7)), "u"]
    values = np.c_[x, np.full(frames, _STIMULUS)]
    return Recording(nodes, values, sign, float(np.sqrt(noise)), ["u"], coefficients)


def ring(
    frames: int = 65, noise: float = 0.01, *, seed: int = 0, size: int = 10, strong: bool = False
) -> Recording:
    """A linear ring with random filters of order 1 to 5, and a white input u of unit variance into y1.

    `noise` is the process noise's variance, so 0.01 is 20 dB. Each link's filter has a peak gain of 1, but
    for the one that closes the loop, which brings the loop's peak gain to just below 1. The filter takes
    in the target's own dynamics; with `strong` it is the link's taps alone, and the signal seldom fades.
    """
    rng = np.random.default_rng([seed, *b"ring"])
    taps = np.zeros((_MAX_ORDER, size + 1, size + 1))  # [lag - 1, source, target]
    loop = np.ones(_FREQUENCIES // 2 + 1)
    for target in range(size):
        own = _stable_polynomial(rng)
        taps[: len(own) - 1, target, target] = -own[1:]
        link = taps[:, (target - 1) % size, target] = _unit_filter(np.ones(1) if strong else own, rng)
        loop = loop * _gain(link, own)
        if not target:
            taps[:, size, target] = _unit_filter(np.ones(1) if strong else own, rng)
    taps[:, size - 1, 0] *= _LOOP_GAIN / loop.max()

    y = np.zeros((_MAX_ORDER + frames, size + 1))
    y[_MAX_ORDER:] = rng.normal(0.0, np.r_[np.full(size, np.sqrt(noise)), 1.0], (frames, size + 1))
    for k in range(_MAX_ORDER, len(y)):
        y[k] += np.einsum("ls,lst->t", y[k - _MAX_ORDER : k][::-1], taps)

    coefficients = {
        (source, target, "x", lag + 1): float(taps[lag, source, target])
        for lag, source, target in np.argwhere(taps).tolist()
    }
    sign = np.sign(taps.sum(axis=0)) * (1 - np.eye(size + 1))
    nodes = [*(f"y{k + 1}" for k in range(size)), "u"]
    return Recording(nodes, y[_MAX_ORDER:], sign, float(np.sqrt(noise)), ["u"], coefficients)


def _stable_polynomial(rng: np.random.Generator) -> Floats:
    order = int(rng.integers(1, _MAX_ORDER + 1))
    pairs = rng.uniform(0.0, _MAX_POLE, order // 2) * np.exp(1j * rng.uniform(0.0, np.pi, order // 2))
    return np.real(np.poly(np.r_[pairs, pairs.conj(), rng.uniform(-_MAX_POLE, _MAX_POLE, order % 2)]))


def _unit_filter(denominator: Floats, rng: np.random.Generator) -> Floats:
    taps = rng.normal(size=_MAX_ORDER) * (np.arange(_MAX_ORDER) < rng.integers(1, _MAX_ORDER + 1))
    return taps / float(_gain(taps, denominator).max())


def _gain(numerator: Floats, denominator: Floats) -> Floats:
    return np.abs(np.fft.rfft(numerator, _FREQUENCIES) / np.fft.rfft(denominator, _FREQUENCIES))
