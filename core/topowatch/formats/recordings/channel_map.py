"""A channel map: which node and field each named column of a device or a file is."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.status import good_values, is_bad
from topowatch.formats.tables.layout import folded
from topowatch.frames import Column
from topowatch.models import MODELS

FIELDS = {name: field for model in MODELS.values() for name, field in model.spellings.items()}
ANGLE_OF = {"v_mag_pu": "v_ang_rad", "i_mag_pu": "i_ang_rad"}
POWERS = ("p_pu", "q_pu")
PHASES = ("a", "b", "c")
_LEAD_RAD = np.array([0.0, 2 * np.pi / 3, -2 * np.pi / 3])  # turns each phase onto phase a

Mapped = tuple[dict[str, Any], list[str], list[str | None], list[str | None]]


class Channel(NamedTuple):
    column: str  # as the map writes it, perhaps FILE:COLUMN
    node: str
    field: str  # with its unit
    branch: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    phase: str = ""
    status: str = ""
    device: str | None = None
    good: tuple[str, ...] = ()  # the values of its status that mean so; none: the usual ones

    @property
    def target(self) -> Column:
        return Column(self.node, self.branch, None if self.device == self.node else self.device)


class ChannelMap:
    def __init__(self, channels: Sequence[Channel], name: str = "the channel map") -> None:
        self.name, self.channels = name, tuple(channels)
        self.columns = list(dict.fromkeys(filter(None, (n for c in channels for n in (c.column, c.status)))))
        self._files = {
            folded(name[:at]) for name in self.columns for at, mark in enumerate(name) if mark == ":"
        }
        self.targets, self._target = _numbered(channel.target for channel in channels)
        self._fields, self._field = _numbered(channel.field for channel in channels)
        self._rules, self._rule = _numbered(good_values(c.status, c.good) for c in channels)
        self._scale, self._offset = np.array([(c.scale, c.offset) for c in channels]).T
        self._locate = lru_cache(maxsize=1024)(self.locate)  # a feed names the same columns in every frame

        # The channels of one three-phase quantity, by magnitude or angle and by phase; -1 where it has none.
        quantities, self._quantity = _numbered(
            (c.target, ANGLE_OF.get(FIELDS[c.field], FIELDS[c.field])) for c in channels
        )
        self._phase = np.array([PHASES.index(c.phase) if c.phase else -1 for c in channels])
        self._is_angle = np.array([is_angle(c.field) for c in channels], np.intp)
        self._members, phased = np.full((len(quantities), 2, 3), -1), np.flatnonzero(self._phase >= 0)
        self._members[self._quantity[phased], self._is_angle[phased], self._phase[phased]] = phased
        self._rad = np.array([np.pi / 180 if c.field.endswith("_deg") else 1.0 for c in channels])
        self._summed = np.array([3.0 if FIELDS[c.field] in POWERS else 1.0 for c in channels])

    def __reduce__(self) -> tuple[Any, ...]:
        return ChannelMap, (self.channels, self.name)

    def apply(self, cells: Mapping[str, Any], file: str | None = None) -> Mapped:
        """The arguments of `as_frames` after the time, from columns that each hold one value per frame.

        `file` is what FILE:COLUMN is compared with: a path, a topic or a device's name. An infinite
        status is bad whatever the map says.
        """
        located, count = self._locate(tuple(cells), file), np.size(next(iter(cells.values()), ()))
        absent = np.full(count, np.nan)
        actions = [row for row, channel in enumerate(self.channels) if channel.field == "action"]
        own, states = (
            [absent if n is None else cells[n] for n in names] for names in zip(*located, strict=True)
        )
        numbers = [absent if row in actions else cell for row, cell in enumerate(own)] if actions else own
        try:
            values, status = np.array([*numbers, *states], float).reshape(2, len(own), count)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"every column in {self.name} must hold one number for each frame") from None
        bad = np.zeros(status.shape, bool)
        for number, rule in enumerate(self._rules):
            bad[self._rule == number] = is_bad(status[self._rule == number], rule)
        row, frame = np.nonzero(~np.isnan(values) & ~bad)
        frames, rows, value = self.convert(frame, row, values[row, frame])
        blocks = np.full((len(self._fields), count, len(self.targets)), np.nan)
        # In reverse, so that the first value stands.
        blocks[self._field[rows[::-1]], frames[::-1], self._target[rows[::-1]]] = value[::-1]
        fields = {
            n: b.astype(object) if n == "action" else b for n, b in zip(self._fields, blocks, strict=True)
        }
        for at in actions:
            if located[at][0] is not None:
                fields["action"][~bad[at], self._target[at]] = np.array(own[at], object).ravel()[~bad[at]]
        nodes, branches, devices = map(list, zip(*self.targets, strict=True))
        return fields, nodes, branches, devices

    def locate(self, names: Iterable[str], file: str | None = None) -> list[tuple[str | None, str | None]]:
        """For each channel, which of `names` holds its value and which its status."""
        prefixes = ["", *(f"{called}:" for called in _names_of(file) if folded(called) in self._files)]
        exact = {prefix + name: name for name in names for prefix in prefixes}
        loose = {folded(spelling): name for spelling, name in exact.items()}
        taken = {exact[column] for column in self.columns if column in exact}

        def find(column: str) -> str | None:
            if not column or column in exact:
                return exact.get(column)
            name = loose.get(folded(column))
            return None if name in taken else name

        return [(find(channel.column), find(channel.status)) for channel in self.channels]

    def convert(self, frame: Ints, row: Ints, cell: Floats) -> tuple[Ints, Ints, Floats]:
        """Scale the cells of the map's rows, and make one reading of each quantity's phases.

        A phasor is the positive sequence (A + aB + a^2 C) / 3, where a turns by 120 degrees. A magnitude with
        no angle is the phases' mean, and a power is three times that. One phase alone stands for all.
        """
        value = cell * self._scale[row] + self._offset[row]
        if not (phased := self._phase[row] >= 0).any():
            return frame, row, value
        own, count = row[phased], len(self._members)
        keys, place = np.unique(frame[phased] * count + self._quantity[own], return_inverse=True)
        members = self._members[keys % count]
        parts = np.where(members < 0, [[1.0], [0.0]], np.nan)  # (readings, magnitude or angle, phase)
        turned = value[phased] * self._rad[own] + self._is_angle[own] * _LEAD_RAD[self._phase[own]]
        parts[place[::-1], self._is_angle[own][::-1], self._phase[own][::-1]] = turned[::-1]
        given = (members >= 0).any(axis=1)
        mean = (given * parts[:, 0] * np.exp(1j * parts[:, 1])).sum(axis=1) / given.sum(axis=1)
        rows = members.max(axis=2).T
        size = np.where(rows[1] < 0, mean.real, np.abs(mean)) * self._summed[rows[0]]
        values = np.array([size, np.angle(mean) / self._rad[rows[1]]])
        kept = (rows >= 0) & ~np.isnan(values)
        frames = np.broadcast_to(keys // count, kept.shape)[kept]
        return (
            np.r_[frame[~phased], frames],
            np.r_[row[~phased], rows[kept]],
            np.r_[value[~phased], values[kept]],
        )


def _numbered(items: Iterable[Any]) -> tuple[tuple[Any, ...], Ints]:
    """The distinct items, and each item's place among them."""
    places: dict[Any, int] = {}
    numbers = np.array([places.setdefault(item, len(places)) for item in items])
    return tuple(places), numbers


def is_angle(field: str) -> bool:
    return field.endswith(("_rad", "_deg"))


def _names_of(file: str | None) -> list[str]:
    """What a map may call this file: its path or any tail of it, with or without the extensions."""
    if not file:
        return []
    parts = PurePath(file).parts
    tails = [file, *(PurePath(*parts[start:]).as_posix() for start in range(len(parts)))]
    unzipped = [tail.removesuffix(".gz") for tail in tails]
    return list(dict.fromkeys([*tails, *unzipped, *(t.removesuffix(PurePath(t).suffix) for t in unzipped)]))
