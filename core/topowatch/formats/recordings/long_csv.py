"""The long form: one row for each time and node."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.recordings.rows import Rows, is_part, refuse, refuse_empty
from topowatch.formats.tables.cells import alike, branch_labels, labels, numbers
from topowatch.formats.tables.layout import MISSING, Table
from topowatch.frames import BadCell, Column, as_frames
from topowatch.options import Options


def long_rows(table: Table, options: Options) -> Rows:
    exact = any(map(is_part, labels(table, "series").names))
    node, branch = labels(table, "node"), labels(table, "branch") if exact else branch_labels(table)
    pairs, place = np.unique(node.codes * len(branch.names) + branch.codes, return_inverse=True)
    columns = [
        Column(node.names[own], branch.names[circuit] or None)
        for own, circuit in zip(*np.divmod(pairs, len(branch.names)), strict=True)
    ]
    _check_ids(table, options, columns, place)
    values = np.full((len(options.model.fields), len(place)), np.nan)
    for name, field in options.model.spellings.items():
        if name in table.cells:
            slot, cells = (
                values[options.model.fields.index(field)],
                checked_cells(table, name, options, field),
            )
            if name != field:
                cells = cells * _units(table, options, name, columns, place[~np.isnan(cells)])[place]
            np.copyto(slot, cells, where=np.isnan(slot))
    refuse_empty(table, "node", ~np.isnan(values).all(axis=0) & node.rows_of(""))
    return Rows.checked(table, columns, place, values)


def checked_cells(table: Table, column: str, options: Options, field: str) -> Floats:
    """A column as values of one field. An action is its row of the payoff matrix."""
    if field == "action":
        codes, names = labels(table, column)
        cells = np.array([_action(text, options) for text in names], object)
    else:
        codes, cells = np.arange(len(table.cells)), numbers(table, column)
    try:  # each cell as a frame of one node, whichever it is
        frames = as_frames(replace(options, network=None), None, {field: cells[:, None]})
    except BadCell as bad:
        raise table.error(int((codes == bad.frame).argmax()), f"{column} {bad.cause}") from None
    values: Floats = frames.values[options.model.fields.index(field), 0, codes]
    return values


def check_spelling(table: Table, t: Floats) -> None:
    """Ids that look alike and never share a time are probably one node, whose readings would be split."""
    node = labels(table, "node")
    for pair in alike(node.names):
        if not np.isin(t[node.rows_of(pair[0])], t[node.rows_of(pair[1])]).any():
            rarer, usual = sorted(pair, key=lambda spelling: node.rows_of(spelling).sum())
            refuse(table, node.rows_of(rarer), f"node {rarer!a} looks like {usual!a}; spell each id one way")


def _units(table: Table, options: Options, name: str, columns: Sequence[Column], used: Ints) -> Floats:
    """For each column, what one of the unit in this field's name is in the model's own."""
    unit, slot = np.ones(len(columns)), options.model.fields.index(options.model.spellings[name])
    if named := [at for at in np.flatnonzero(np.bincount(used)).tolist() if columns[at].node]:
        ids = zip(*(columns[at] for at in named), strict=True)
        try:
            unit[named] = as_frames(options, 0, {name: unit[named]}, *ids).values[slot, :, 0]
        except InputError as error:
            raise InputError(f"{table.name}: {error}") from None
    return unit


def _action(text: str, options: Options) -> str | int | None:
    if text in options.actions:
        return text
    if text in MISSING:
        return None
    whole = text.removesuffix(".0").removesuffix(",0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text


def _check_ids(table: Table, options: Options, columns: Sequence[Column], place: Ints) -> None:
    def check(some: Sequence[Column]) -> None:
        if named := [column for column in some if column.node]:
            nothing = {options.model.fields[0]: np.full(len(named), np.nan)}
            as_frames(options, 0, nothing, *zip(*named, strict=True))

    try:
        check(columns)
    except InputError as together:
        for index, column in enumerate(columns):
            try:
                check([column])
            except InputError as error:
                raise table.error(int((place == index).argmax()), str(error)) from None
        raise InputError(f"{table.name}: {together}") from None
