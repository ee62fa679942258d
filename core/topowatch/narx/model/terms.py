"""The functions of the past that an equation is a sum of."""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError

Functions = Mapping[str, Callable[[Floats], Any]]
HILL = ("repression", "activation")


class Shape(NamedTuple):
    """A function of one value: a `power`, a Hill `repression` or `activation`, or the user's `own`."""

    kind: str = "power"
    power: float = 1
    name: str = ""

    def __call__(
        self, x: Floats, scale: Any = 1.0, origin: Any = 0.0, own: Functions | None = None
    ) -> Floats:
        with np.errstate(all="ignore"):
            if self.kind == "own":
                return _own(self.name, (own or {})[self.name], x)
            x = (x - origin) / scale
            if self.kind in HILL and (self.power % 1 or np.any(origin)):
                x = np.maximum(x, 0)
            raised: Floats = x**self.power if self.power % 1 else reduce(np.multiply, [x] * int(self.power))
            if self.kind == "power":
                return raised
            return (raised if self.kind == "activation" else 1.0) / (1 + raised)


LINEAR = Shape()


class Term(NamedTuple):
    """`shape` of `source` at `lag` frames ago, times `partner` then. With no source, it is an offset."""

    source: int
    lag: int = 1
    shape: Shape = LINEAR
    scale: float = 1.0  # a Hill function's threshold
    partner: int = -1
    start: float = -math.inf  # it acts from this position in the feed
    stop: float = math.inf  # until just before this one
    origin: float = 0.0  # from which the source is measured
    partner_origin: float = 0.0

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(node for node in (self.source, self.partner) if node >= 0)

    @property
    def current(self) -> bool:
        return self.stop == math.inf

    @property
    def linear(self) -> bool:
        return self.shape == LINEAR and self.partner < 0 <= self.source

    def of(self, past: Floats, own: Functions) -> Floats:
        """Its value, where `past[node]` is a node's value `lag` frames ago."""
        if self.source < 0:
            return np.ones(past.shape[1:])
        value = self.shape(past[self.source], self.scale, self.origin, own)
        return value * (past[self.partner] - self.partner_origin) if self.partner >= 0 else value

    def text(self, x: str, other: str = "") -> str:
        """The formula, given how to write its source and its partner."""
        kind, power, name = self.shape
        if kind == "own":
            return name if x == "x" else f"{name}({x})"
        x = _measured_from(x, self.origin)
        if self.partner >= 0:
            return f"{x}*{_measured_from(other, self.partner_origin)}"
        scale = f"{self.scale:.4g}"
        base = x if scale == "1" else f"({x}/{scale})"
        raised = base if power == 1 else f"{base}^{power:.3g}"
        return raised if kind == "power" else f"{raised if kind == 'activation' else 1}/(1+{raised})"


def offset(start: float, stop: float) -> Term:
    return Term(-1, 0, start=float(start), stop=float(stop))


def _measured_from(x: str, origin: float) -> str:
    return f"({x}{-origin:+.7g})" if origin else x


def _own(name: str, function: Callable[[Floats], Any], x: Floats) -> Floats:
    try:
        return np.asarray(function(x.flatten()), float).reshape(x.shape)
    except Exception as error:
        raise InputError(
            f"the basis function {name!r} failed ({error}); it must take an array of one node's values, "
            "and return as many numbers"
        ) from error
