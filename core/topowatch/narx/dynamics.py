"""The fitted equations together, as a model that can predict and simulate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.narx.labelled import Given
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
        return max((equation.lags for equation in self.equations.values()), default=1)

    def predict(self, values: Any = None) -> Any:
        if values is None:
            return self._predicted(np.r_[self.recent, self.recent[-1:]])[-1]
        given = Given("values", values, self.nodes)
        found, t = np.empty(given.values.shape), given.times()
        for rows in given.series():
            found[rows] = self._predicted(given.values[rows], None if t is None else t[rows])
        return given.in_place(found)

    def simulate(
        self, frames: int, start: Any, inputs: Mapping[str, Any] | None, noise: bool, seed: int
    ) -> Any:
        check_count("frames", frames, 1)
        check_count("seed", seed, 0)
        given = None if start is None else Given("start", start, self.nodes)
        past = self.recent if given is None else given.values[given.series()[-1]]
        lags, driven = self.lags, list(self.equations)
        path: Floats = np.r_[
            past[np.arange(len(past) - lags, len(past)).clip(0)], np.empty((frames, len(self.nodes)))
        ]
        if start is None:
            path[:lags] = np.where(np.isnan(path[:lags]), self.level, path[:lags])
        path[lags:] = path[lags - 1]
        for node, values in (inputs or {}).items():
            if node not in self.nodes:
                raise InputError(f"inputs names {node!r}, which is not a node; check its id")
            try:
                path[lags:, self.nodes.index(node)] = np.asarray(values, float)
            except (TypeError, ValueError):
                raise InputError(
                    f"input {node!r} must be one number, or one for each of {frames} frames"
                ) from None
            driven = [other for other in driven if self.nodes[other] != node]
        sd = np.array([self.equations[node].noise_sd * noise for node in driven])
        errors = np.random.default_rng(seed).normal(0.0, sd, (frames, len(sd)))
        before = past - self._by_terms(past)
        for column, place in enumerate(driven):
            errors[:, column] = self.equations[place].carried_on(before[:, place], errors[:, column])
        for frame, error in enumerate(errors, lags):
            path[frame, driven] = self._next(path[frame - lags : frame][::-1])[driven] + error
        return path[lags:] if given is None else given.following(path[lags:])

    def _predicted(self, values: Floats, t: Floats | None = None) -> Floats:
        found = self._by_terms(values)
        for node, equation in self.equations.items():
            if t is not None:
                found[1:, node] = equation.after(np.diff(t), values[:-1, node], found[1:, node])
            found[:, node] += equation.expected_errors(values[:, node] - found[:, node])
        return found

    def _by_terms(self, values: Floats) -> Floats:
        lags = self.lags
        padded = np.concatenate([np.full((lags, len(self.nodes)), np.nan), values])
        return self._next(np.array([padded[lags - lag : -lag].T for lag in range(1, lags + 1)])).T

    def _next(self, past: Floats) -> Floats:
        found = np.full(past.shape[1:], np.nan)
        with np.errstate(all="ignore"):
            for node, equation in self.equations.items():
                found[node] = equation.next(past, self.own)
        return found
