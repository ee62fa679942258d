"""The readings that a claim rests on, as plots around the moment when it began."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Complexes, Floats
from topowatch.frames import Column, Frames
from topowatch.options import Options
from topowatch.phasors import DEAD_PU, complex_power, phasor, wrap
from topowatch_daemon.web.wording import fixed

SPAN_S = 15.0  # each side of the moment: a few scans of an RTU
_READINGS = 4  # of a claim's evidence
_POINTS = 60  # each side of the moment: two seconds of a PMU
_LEVELS = ("measured", "if_changed", "if_unchanged")

Reading = Mapping[str, Any]


class Plot(NamedTuple):
    """Places are percentages of the plot's width and height, from its top left."""

    points: list[tuple[float, float]]
    moment: float
    if_changed: float
    if_unchanged: float
    first_s: str  # the ends of the axes
    last_s: str
    low: str
    high: str


class Trace(NamedTuple):
    reading: Reading
    quantity: str
    unit: str
    levels: dict[str, str]  # measured, if_changed and if_unchanged, in that unit
    plot: Plot | None  # None if the readings of that time are gone


def traces(claim: Mapping[str, Any], blocks: Iterable[Frames], options: Options) -> list[Trace]:
    """The claim's most telling readings. `blocks` are the frames within `SPAN_S` of its `since`."""
    readings = (claim.get("evidence") or {}).get("readings", ())[:_READINGS]
    if not readings:
        return []
    channels = [_Channel(reading, options.model.fields) for reading in readings]
    columns: tuple[Column, ...] = ()
    for block in blocks:
        if block.columns is not columns:
            columns, places = block.columns, {column: place for place, column in enumerate(block.columns)}
        for channel in channels:
            channel.take(block, places)
    electrical = options.network.electrical if options.network else None
    return [
        channel.trace(claim["since"], electrical.base_mva if electrical else None) for channel in channels
    ]


class _Channel:
    def __init__(self, reading: Reading, fields: tuple[str, ...]) -> None:
        self._reading, self._fields = reading, fields
        self._t: list[Floats] = [np.empty(0)]
        self._values: list[Floats] = [np.empty(0)]
        self._places: Mapping[Column, int] = {}  # in the newest block
        self._first_angles: dict[Column, float] = {}  # from each other PMU to this one

    def take(self, block: Frames, places: Mapping[Column, int]) -> None:
        self._places = places
        field, branch = self._reading["field"], self._reading["branch"]
        values = self._field(block, field, branch)
        if field == "v_ang_rad":
            dead = self._field(block, "v_mag_pu", None) < DEAD_PU
            values = self._relative(block, np.where(dead, np.nan, values))
        elif field in ("p_pu", "q_pu"):
            power = complex_power(self._phasor(block, "v", None), self._phasor(block, "i", branch))
            values = np.where(np.isnan(values), power.real if field == "p_pu" else power.imag, values)
        read = ~np.isnan(values)
        self._t.append(block.t[read])
        self._values.append(values[read])

    def trace(self, since: float, base_mva: float | None) -> Trace:
        reading = self._reading
        quantity, unit, scale = _display(reading["field"], base_mva)
        levels = {name: scale * reading[name] for name in _LEVELS}
        t, values = np.concatenate(self._t) - since, scale * np.concatenate(self._values)
        order = np.argsort(t, kind="stable")
        before = int(np.count_nonzero(t < 0))
        near = order[max(before - _POINTS, 0) : before + _POINTS]
        t, values = t[near], values[near]
        if reading["field"] == "v_ang_rad" and len(t):  # its zero is arbitrary, so take the evidence's
            values += levels["measured"] - np.median(values[t >= min(t[-1], 0)])
        # Two digits of the difference that the evidence is about.
        gap = abs(levels["if_changed"] - levels["if_unchanged"]) or 1.0
        decimals = min(max(1 - math.floor(math.log10(gap)), 0), 5)
        plot = _plot(t, values, levels, decimals) if len(t) else None
        return Trace(
            reading, quantity, unit, {k: fixed(level, decimals) for k, level in levels.items()}, plot
        )

    def _field(self, block: Frames, field: str, branch: str | None) -> Floats:
        node, device = self._reading["node"], self._reading["device"]
        column = Column(node, branch, None if device == node else device)
        if column not in self._places:
            return np.full(len(block), np.nan)
        return block.values[self._fields.index(field), self._places[column]]

    def _phasor(self, block: Frames, kind: str, branch: str | None) -> Complexes:
        magnitude, angle = (self._field(block, f"{kind}_{part}", branch) for part in ("mag_pu", "ang_rad"))
        return phasor(magnitude, angle)

    def _relative(self, block: Frames, own: Floats) -> Floats:
        """Off nominal frequency all angles turn together, so give the median move against the other PMUs."""
        moves, aparts = [], own - block.values[self._fields.index("v_ang_rad")]
        for place in np.flatnonzero(~np.isnan(aparts).all(axis=1)).tolist():
            column, apart = block.columns[place], aparts[place]
            if column.node != self._reading["node"]:
                moves.append(wrap(apart - self._first_angles.setdefault(column, apart[~np.isnan(apart)][0])))
        relative = np.full(len(block), np.nan)
        if moves:
            shared = ~np.isnan(moves).all(axis=0)
            relative[shared] = np.nanmedian(np.array(moves)[:, shared], axis=0)
        return relative


def _display(field: str, base_mva: float | None) -> tuple[str, str, float]:
    """A field's name, the unit to show it in, and the factor to that unit."""
    return {
        "v_mag_pu": ("Voltage", "pu", 1.0),
        "v_ang_rad": ("Voltage angle", "degrees", math.degrees(1)),
        "p_pu": ("Active power", "MW" if base_mva else "pu", base_mva or 1.0),
        "q_pu": ("Reactive power", "Mvar" if base_mva else "pu", base_mva or 1.0),
    }[field]


def _plot(t: Floats, values: Floats, levels: Mapping[str, float], decimals: int) -> Plot:
    first, last = min(t[0], 0.0), max(t[-1], 0.0)
    low, high = min(values.min(), *levels.values()), max(values.max(), *levels.values())

    def x(t: Any) -> Any:
        return np.round(100 * (t - first) / (last - first or 1), 1).tolist()

    def y(value: Any) -> Any:
        return np.round(100 * (high - value) / (high - low or 1), 1).tolist()

    return Plot(
        list(zip(x(t), y(values), strict=True)),
        x(0.0),
        y(levels["if_changed"]),
        y(levels["if_unchanged"]),
        fixed(first, 1),
        fixed(last, 1),
        fixed(low, decimals),
        fixed(high, decimals),
    )
