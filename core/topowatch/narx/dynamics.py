"""The fitted equations together, as a model that can predict and simulate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.narx.model.equation import Equation
from topowatch.narx.model.terms import Functions
from topowatch.options import check_count


@dataclass(frozen=True, eq=False)
class Dynamics:
    nodes: list[str]
    equations: dict[int, Equation]
    own: Functions
    recent: Floats  # (frames, nodes): the recording's end, back to its last gap
    level: Floats  # per node: its last known value
    sign: Floats  # per pair of the posterior

    @property
    def texts(self) -> dict[str, str]:
        return {self.nodes[node]: one.text(node, self.nodes) for node, one in self.equations.items()}

    @property
    def lags(self) -> int:
        return max((term.lag for one in self.equations.values() for term, _ in one.present()), default=1) or 1

    def predict(self, values: Any = None) -> Floats:
        if values is None:
            return self._next(self._padded(self.recent)[: -self.lags - 1 : -1])
        padded = self._padded(self._frames("values", values))
        past = np.array([padded[self.lags - lag : -lag].T for lag in range(1, self.lags + 1)])
        return self._next(past).T

    def simulate(
        self, frames: int, start: Any, inputs: Mapping[str, Any] | None, noise: bool, seed: int
    ) -> Floats:
        check_count("frames", frames, 1)
        check_count("seed", seed, 0)
        past = self.recent if start is None else self._frames("start", start)
        lags, driven = self.lags, list(self.equations)
        path: Floats = np.r_[
            past[np.arange(len(past) - lags, len(past)).clip(0)], np.empty((frames, len(self.nodes)))
        ]
        if start is None:
            path[:lags] = np.where(np.isnan(path[:lags]), self.level, path[:lags])
        path[lags:] = path[lags - 1]
        for node, given in (inputs or {}).items():
            if node not in self.nodes:
                raise InputError(f"inputs names {node!r}, which is not a node; check its id")
            try:
                path[lags:, self.nodes.index(node)] = np.asarray(given, float)
            except (TypeError, ValueError):
                raise InputError(
                    f"input {node!r} must be one number, or one for each of {frames} frames"
                ) from None
            driven = [other for other in driven if self.nodes[other] != node]
        sd = np.array([self.equations[node].noise_sd * noise for node in driven])
        for frame, error in enumerate(np.random.default_rng(seed).normal(0.0, sd, (frames, len(sd))), lags):
            path[frame, driven] = self._next(path[frame - lags : frame][::-1])[driven] + error
        return path[lags:]

    def _next(self, past: Floats) -> Floats:
        found = np.full(past.shape[1:], np.nan)
        with np.errstate(all="ignore"):
            for node, equation in self.equations.items():
                found[node] = equation.next(past, self.own)
        return found

    def _padded(self, values: Floats) -> Floats:
        return np.concatenate([np.full((self.lags, len(self.nodes)), np.nan), values])

    def _frames(self, name: str, given: Any) -> Floats:
        advice = f"{name} must be numbers, (frames, {len(self.nodes)}), in the order of the estimate's nodes"
        if isinstance(given, Mapping):
            given = given.get("value")
        elif hasattr(given, "iloc") and set(self.nodes) <= set(getattr(given, "columns", ())):
            given = given[self.nodes]
        try:
            values = np.atleast_2d(np.asarray(given, float))
        except (TypeError, ValueError):
            raise InputError(advice) from None
        if values.shape[1:] != (len(self.nodes),) or not len(values):
            raise InputError(f"{advice}; its shape is {values.shape}")
        return values
