"""A channel map: which node and field each named column of a device or a file is."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch.formats.recordings.phases import ANGLE_OF, POWERS, lead_rad, positive_sequence
from topowatch.formats.tables.layout import folded
from topowatch.frames import Column
from topowatch.models import MODELS

FIELDS = {name: field for model in MODELS.values() for name, field in model.spellings.items()}

Mapped = tuple[dict[str, Any], list[str], list[str | None]]


class Channel(NamedTuple):
    column: str  # as the map writes it, perhaps FILE:COLUMN
    node: str
    field: str  # with its unit
    branch: str | None = None
    scale: float = 1.0
    offset: float = 0.0
    phase: str = ""
    status: str = ""


class ChannelMap:
    def __init__(self, channels: Sequence[Channel], name: str = "the channel map") -> None:
        self.name, self.channels = name, tuple(channels)
        self.columns = list(dict.fromkeys(filter(None, (n for c in channels for n in (c.column, c.status)))))
        self._files = {
            folded(name[:at]) for name in self.columns for at, mark in enumerate(name) if mark == ":"
        }
        self.targets = tuple(dict.fromkeys(Column(channel.node, channel.branch) for channel in channels))
        self._scale, self._offset = np.array([(c.scale, c.offset) for c in channels]).T[:, :, None]
        self._locate = lru_cache(maxsize=1024)(self.locate)  # a feed names the same columns in every frame

        place = {target: index for index, target in enumerate(self.targets)}
        # Per field, (channel, target) pairs: in layers, because several files may give one reading.
        plain: dict[tuple[str, int], list[tuple[int, int]]] = {}
        phased: dict[tuple[int, str], dict[str, list[int]]] = {}
        layers: dict[tuple[int, str], int] = {}
        for row, channel in sorted(enumerate(channels), key=lambda found: found[1].phase):
            target, field = place[Column(channel.node, channel.branch)], FIELDS[channel.field]
            if channel.phase:
                group = phased.setdefault((target, ANGLE_OF.get(field, field)), {})
                group.setdefault(channel.field, []).append(row)
            else:
                layer = layers[target, field] = layers.get((target, field), -1) + 1
                plain.setdefault((channel.field, layer), []).append((row, target))
        self._plain = [(field, np.array(pairs).T) for (field, _), pairs in plain.items()]
        alike: dict[tuple[tuple[str, ...], int], list[tuple[int, list[list[int]]]]] = {}
        for (target, _), group in phased.items():
            names = tuple(sorted(group, key=is_angle))
            alike.setdefault((names, len(group[names[0]])), []).append((target, [group[n] for n in names]))
        self._phased = [
            (names, np.array([target for target, _ in found]), np.array([rows for _, rows in found]))
            for (names, _), found in alike.items()
        ]
        self._lead_rad = np.array([lead_rad(channel.phase or "a") for channel in channels])

    def __reduce__(self) -> tuple[Any, ...]:
        return ChannelMap, (self.channels, self.name)

    def apply(self, cells: Mapping[str, Any], file: str | None = None) -> Mapped:
        """The fields, nodes and branches of `as_frames`, from columns that each hold one value per frame.

        `file` is what FILE:COLUMN is compared with: a path, a topic or a device's name.
        """
        located = self._locate(tuple(cells), file)
        used = list(dict.fromkeys(name for pair in located for name in pair if name is not None))
        count = np.size(next(iter(cells.values()), ()))
        text = {name for (name, _), c in zip(located, self.channels, strict=True) if c.field == "action"}
        block = np.full((len(used) + 1, count), np.nan)
        try:
            if used:
                block[:-1] = np.reshape(
                    np.array([block[-1] if name in text else cells[name] for name in used], float),
                    (-1, count),
                )
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"every column in {self.name} must hold one number for each frame") from None
        place: dict[str | None, int] = {name: index for index, name in enumerate(used)}
        place[None] = len(used)
        values, status = (block[[place[name] for name in names]] for names in zip(*located, strict=True))
        if not text:
            return self.combine(values, status)
        words = np.full(values.shape, None, object)
        for row, (name, _) in enumerate(located):
            if name is not None and name in text:
                words[row] = cells[name]
        return self.combine(values, status, words)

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

    def combine(self, values: Floats, status: Floats, actions: Any = None) -> Mapped:
        """As `apply`, from each channel's cells and its status, both (channels, frames)."""
        bad = np.abs(status) > 0
        values = np.where(bad, np.nan, values * self._scale + self._offset)
        fields: dict[str, Any] = {}

        def field(name: str) -> Any:
            if name not in fields:
                kind = object if name == "action" else float
                fields[name] = np.full((len(self.targets), values.shape[1]), np.nan, kind)
            return fields[name]

        for name, (rows, targets) in self._plain:
            known = field(name)[targets]
            given = np.where(bad[rows], np.nan, actions[rows]) if name == "action" else values[rows]
            fields[name][targets] = np.where(known != known, given, known)
        for names, targets, rows in self._phased:
            first, last = values[rows[:, 0]], values[rows[:, -1]]  # (targets, phases, frames)
            if FIELDS[names[0]] in POWERS:
                field(names[0])[targets] = 3 * first.mean(axis=1)
            elif not is_angle(names[-1]):
                field(names[0])[targets] = first.mean(axis=1)
            else:
                unit = np.pi / 180 if names[-1].endswith("_deg") else 1.0
                size = first if len(names) > 1 else np.ones_like(last)
                size, angle = positive_sequence(size, last * unit + self._lead_rad[rows[:, -1], None])
                field(names[0])[targets] = size
                field(names[-1])[targets] = angle / unit
        nodes, branches, _ = zip(*self.targets, strict=True)
        return {name: block.T for name, block in fields.items()}, list(nodes), list(branches)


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
