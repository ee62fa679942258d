"""The long form: one row for each time and node."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from topowatch.arrays import Bools, Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.cells import Labels, labels, numbers, seconds
from topowatch.formats.series import number_series, settle_jitter
from topowatch.formats.tables import MISSING, Layout, Source, Table, read_table
from topowatch.frames import LARGEST, BadCell, Column, Frames, as_frames
from topowatch.options import Options

Renames = str | Mapping[str, str] | None

_KEYS = ("t", "node", "branch", "series")
_GROUP = "by"
_LARGE = 50_000_000  # cells; a block this large must be at least a tenth full


@dataclass(frozen=True, eq=False)
class Rows:
    """A table's checked rows."""

    table: Table
    fields: set[str]  # the model's fields that have a column
    t: Floats
    columns: list[Column]
    column: Ints  # per row, an index into columns
    series: Labels
    group: Labels
    values: Floats  # (the model's fields, rows)

    def split(self) -> dict[str, list[tuple[str, Frames]]]:
        """Each group's series, with their labels; "" where the table gives none."""
        named = np.flatnonzero(np.array([bool(column.node) for column in self.columns])[self.column])
        found = {
            self.group.names[code]: self._series(rows) for code, rows in _by_code(self.group.codes, named)
        }
        return {group: series for group, series in found.items() if series}

    def _series(self, rows: Ints) -> list[tuple[str, Frames]]:
        nodes = np.unique(self.column[rows])
        rows = rows[~np.isnan(self.values[:, rows]).all(axis=0)]
        if "series" in self.table.cells:
            parts = [(self.series.names[code], part) for code, part in _by_code(self.series.codes, rows)]
        else:
            series = np.zeros(len(self.t), np.intp)
            series[rows] = number_series(self.t[rows], self.column[rows], self.values[:, rows])
            parts = [("", part) for _, part in _by_code(series, rows)]
        return [(label, self._frames(part, nodes)) for label, part in parts]

    def _frames(self, rows: Ints, nodes: Ints) -> Frames:
        t, frame = np.unique(
            settle_jitter(self.t[rows], self.column[rows], self.values[:, rows]), return_inverse=True
        )
        if len(t) * len(nodes) > max(_LARGE, 10 * len(rows)):
            raise InputError(
                f"{self.table.name}: {len(rows):,} rows are spread over {len(t):,} times and {len(nodes):,} "
                "nodes; give the readings of one frame the same t"
            )
        cell = np.searchsorted(nodes, self.column[rows]) * len(t) + frame
        block = np.full((len(self.values), len(nodes), len(t)), np.nan)
        for field, values in zip(block, self.values[:, rows], strict=True):
            present = ~np.isnan(values)
            # Of the writes to one cell the last is kept, so in reverse the first value stands.
            np.put(field, cell[present][::-1], values[present][::-1])
        columns = tuple(self.columns[node] for node in nodes)
        return Frames(t, np.zeros(len(t), np.int64), columns, block)


def long_layout(options: Options, renames: Renames, by: str | None) -> Layout:
    names = (*_KEYS, *options.model.spellings)
    given = _parse_renames(renames, names)
    taken = {header.casefold() for header in given.values()}
    headers = {name: name for name in names if name not in taken} | given
    if by is not None:
        headers[_GROUP] = headers.get(by, by)
    numeric = [name for name in options.model.spellings if name != "action"]
    return Layout(headers, ["t", "node", *given, *([] if by is None else [_GROUP])], numeric)


def read_rows(source: Source, options: Options, layout: Layout) -> Rows:
    table = read_table(source, layout)
    spellings = {name: field for name, field in options.model.spellings.items() if name in table.cells}
    if not spellings:
        raise InputError(
            f"{table.name}: no column holds a field of {options.model.name}; name them "
            f"{', '.join(options.model.fields)}, or say which they are with columns FIELD=NAME"
        )
    t = seconds(table, "t")
    node, branch, series, group = (labels(table, name) for name in ("node", "branch", "series", _GROUP))
    pairs, place = np.unique(node.codes * len(branch.names) + branch.codes, return_inverse=True)
    columns = [
        Column(node.names[own], branch.names[circuit] or None)
        for own, circuit in zip(*np.divmod(pairs, len(branch.names)), strict=True)
    ]
    _check_ids(table, options, columns, place)
    values = np.full((len(options.model.fields), len(t)), np.nan)
    for name, field in spellings.items():
        slot = values[options.model.fields.index(field)]
        np.copyto(slot, _checked_field(table, options, name, columns, place), where=np.isnan(slot))

    used = ~np.isnan(values).all(axis=0)
    _refuse(table, used & ~(np.abs(t) < LARGEST), "t is missing or infinite; give every reading its time")
    for name, column in (("node", node), ("series", series), (_GROUP, group)):
        if name in table.cells:
            _refuse(
                table, used & column.rows_of(""), f"{layout.headers[name]} is empty; fill it in on every row"
            )
    _check_spelling(table, t, node)
    if not used.any():
        raise InputError(f"{table.name}: there are no readings; give a row for each node and time")
    return Rows(table, set(spellings.values()), t, columns, place, series, group, values)


def _parse_renames(renames: Renames, names: tuple[str, ...]) -> dict[str, str]:
    advice = "give NAME=HEADER pairs, like t=round,node=player"
    if isinstance(renames, str):
        pairs = [part.partition("=")[::2] for part in renames.split(",") if part.strip()]
    elif renames is None or isinstance(renames, Mapping):
        pairs = list((renames or {}).items())
    else:
        raise InputError(f"columns is {renames!r}; {advice}")
    given = {str(name).strip(): str(header).strip() for name, header in pairs}
    if not all(given.values()) or len({header.casefold() for header in given.values()}) < len(pairs):
        raise InputError(f"columns is {renames!r}; {advice}, using each name and header once")
    for name in given:
        if name not in names:
            raise InputError(f"columns renames {name!r}, which is not one of {', '.join(names)}; {advice}")
    return given


def _checked_field(table: Table, options: Options, name: str, columns: list[Column], place: Ints) -> Floats:
    """One column of the table, in the model's own unit."""
    field = options.model.spellings[name]
    if name == "action":
        codes, names = labels(table, name)
        cells = np.array([_action(text, options) for text in names], object)
    else:
        codes, cells = np.arange(len(table.cells)), numbers(table, name)
    slot = options.model.fields.index(field)
    try:  # each cell as a frame of one node, whichever it is
        checked = as_frames(replace(options, network=None), None, {field: cells[:, None]}).values[
            slot, 0, codes
        ]
    except BadCell as bad:
        raise table.error(int((codes == bad.frame).argmax()), f"{name} {bad.cause}") from None
    if name == field:
        return checked
    used = [at for at in np.unique(place[~np.isnan(checked)]).tolist() if columns[at].node]
    unit = np.ones(len(columns))
    if used:
        nodes, branches = zip(*(columns[at] for at in used), strict=True)
        try:
            unit[used] = as_frames(options, 0, {name: np.ones(len(used))}, nodes, branches).values[slot, :, 0]
        except InputError as error:
            raise InputError(f"{table.name}: {error}") from None
    return checked * unit[place]


def _action(text: str, options: Options) -> str | int | None:
    if text in options.actions:
        return text
    if text in MISSING:
        return None
    whole = text.removesuffix(".0").removesuffix(",0")
    return int(whole) if whole.removeprefix("-").isdecimal() else text


def _check_ids(table: Table, options: Options, columns: list[Column], place: Ints) -> None:
    for index, (node, branch) in enumerate(columns):
        try:
            if node:
                as_frames(options, 0, {options.model.fields[0]: [None]}, [node], [branch])
        except InputError as error:
            raise table.error(int((place == index).argmax()), str(error)) from None


def _check_spelling(table: Table, t: Floats, node: Labels) -> None:
    """Ids that look alike and never share a time are probably one node, whose readings would be split."""
    seen: dict[str, str] = {}
    for name in node.names:
        alike = seen.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        if alike != name and not np.isin(t[node.rows_of(name)], t[node.rows_of(alike)]).any():
            rarer, usual = sorted((alike, name), key=lambda spelling: node.rows_of(spelling).sum())
            _refuse(table, node.rows_of(rarer), f"node {rarer!a} looks like {usual!a}; spell each id one way")


def _refuse(table: Table, bad: Bools, cause: str) -> None:
    if bad.any():
        raise table.error(int(bad.argmax()), cause)


def _by_code(codes: Ints, rows: Ints) -> list[tuple[int, Ints]]:
    """The rows that have each code, in their own order."""
    rows = rows[np.argsort(codes[rows], kind="stable")]
    parts = np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1)
    return [(int(codes[part[0]]), part) for part in parts if len(part)]
