"""A channel map's file, read and checked."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from topowatch.errors import InputError
from topowatch.formats.recordings.channel_map import (
    ANGLE_OF,
    FIELDS,
    PHASES,
    POWERS,
    Channel,
    ChannelMap,
    Mapped,
    is_angle,
)
from topowatch.formats.tables.cells import alike, ids, numbers_or, optional_labels
from topowatch.formats.tables.layout import MISSING, Layout, Table, folded
from topowatch.formats.tables.table import read_table
from topowatch.frames import Column, as_id
from topowatch.models import Model

__all__ = ["Channel", "ChannelMap", "Mapped", "read_channel_map"]

_TEXT = ("column", "node", "field", "branch", "device", "phase", "status", "good")
_LAYOUT = Layout(
    {name: name for name in (*_TEXT, "scale", "offset")},
    _TEXT[:3],
    ("scale", "offset"),
    advice="a channel map needs the columns column, node and field",
)


def read_channel_map(given: Any, model: Model | None) -> ChannelMap:
    """`given` is a path, a DataFrame or a `ChannelMap`. With no model, the fields of any are taken."""
    if isinstance(given, ChannelMap):
        return given
    table = read_table(given, _LAYOUT)
    optional = [optional_labels(table, name) for name in _TEXT[3:]]
    text = [
        *(ids(table, name) for name in _TEXT[:3]),
        *([names[at] for at in codes] for codes, names in optional),
    ]
    scale, offset = numbers_or(table, "scale", 1).tolist(), numbers_or(table, "offset", 0).tolist()
    found: dict[int, Channel] = {}
    for row, (column, node, field, branch, device, phase, status, good) in enumerate(zip(*text, strict=True)):
        if {node, field} - set(MISSING):  # a column that is listed and given neither is not wanted
            place = column, node, folded(field), branch or None
            listed = tuple(re.findall(r"[^\s|;,]+", good.casefold()))
            found[row] = Channel(
                *place, scale[row], offset[row], phase.casefold(), status, device or None, listed
            )
            try:
                _check(found[row], model)
            except InputError as error:
                raise table.error(row, str(error)) from None
    if not found:
        raise InputError(f"{table.name}: there are no channels; give each column a node and a field")
    _check_together(table, found)
    return ChannelMap(list(found.values()), table.name if table.delimiter else "the channel map")


def _check(channel: Channel, model: Model | None) -> None:
    for name in ("column", "node", "field"):
        if not getattr(channel, name):
            raise InputError(f"{name} is empty; give every channel its column, node and field")
    known = list(model.spellings if model else FIELDS)
    if channel.field not in known:
        near = get_close_matches(channel.field, known, n=1)
        hint = f"did you mean {near[0]!r}? " if near else ""
        owner = f" of {model.name}" if model else ""
        raise InputError(f"{channel.field!r} is not a field{owner}; {hint}choose one of {', '.join(known)}")
    as_id(channel.node)
    if channel.branch and as_id(channel.branch, "branch") and model and not model.electrical:
        raise InputError(f"the model {model.name} has no readings per branch; leave the branch out")
    if channel.scale == 0:
        raise InputError("scale is 0; leave it empty for 1")
    if channel.phase and channel.phase not in PHASES:
        raise InputError(
            f"phase is {channel.phase!r}; give a, b or c, or leave it empty for positive sequence"
        )
    if channel.phase and not (is_angle(channel.field) or FIELDS[channel.field] in (*ANGLE_OF, *POWERS)):
        raise InputError(f"{channel.field} has no phases; leave the phase empty")


def _check_together(table: Table, found: Mapping[int, Channel]) -> None:
    readings: dict[tuple[Column, str], list[Channel]] = {}
    for row, channel in found.items():
        others = readings.setdefault((channel.target, FIELDS[channel.field]), [])
        for other in others:
            files = {c.column.partition(":")[0] for c in (channel, other) if ":" in c.column}
            if channel.phase or other.phase:
                apart = len({channel.phase, other.phase} - {""}) == 2
            else:
                apart = len(files) == 2 and channel.column.partition(":")[2] == other.column.partition(":")[2]
            if not apart:
                raise table.error(
                    row,
                    f"{other.column!r} already gives {other.field} of node {channel.node!r}; keep one, "
                    "or tell them apart by branch, phase or device",
                )
            if channel.phase and channel.field != other.field:
                raise table.error(row, f"the other phases are {other.field}; give all three one field")
        others.append(channel)
    for pair in alike(channel.node for channel in found.values()):
        first, second = ({(at.branch, name) for at, name in readings if at.node == node} for node in pair)
        if first.isdisjoint(second):
            row = next(row for row, channel in found.items() if channel.node == pair[1])
            raise table.error(row, f"node {pair[1]!a} looks like {pair[0]!a}; spell each id one way")
    for row, channel in found.items():
        field = FIELDS[channel.field]
        own = {c.phase for c in readings[channel.target, field]}
        angles = {c.phase for c in readings.get((channel.target, ANGLE_OF.get(field, "")), [])}
        what = f"{channel.field} of node {channel.node!r}"
        if len(own) == 2:
            raise table.error(row, f"{what} lacks phase {min(set(PHASES) - own)}; give all three, or one")
        if angles and angles != own:
            raise table.error(row, f"{what} and its angle have different phases; give both the same ones")
