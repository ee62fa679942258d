"""Checked readings, in the model's own fields and units."""

import reprlib
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.models import MODELS, Model
from topowatch.network import Network
from topowatch.options import Options

MAX_NODES = 20_000
MAX_COLUMNS = 100_000  # of nodes and their branches together
MAX_ID_LENGTH = 256
LARGEST = 1e60  # squares and their sums must stay finite
RANGES = {"offer": (0.0, 100.0), "accept": (0.0, 100.0)}
_PLAIN = frozenset([float, type(None)])
_BATCH_ROWS = 1 << 18
FLAGS = ("closed", "held")  # 1 or 0, or true or false
_CODED = {"action", *FLAGS, *RANGES}


class Column(NamedTuple):
    node: str
    branch: str | None = None
    device: str | None = None  # None: the node's own

    @property
    def sender(self) -> "Device":
        return self.node, self.device or self.node


Device = tuple[str, str]  # a node, and the id of one of its devices


@dataclass(frozen=True, eq=False)
class Frames:
    """A block of frames. NaN is a missing reading, and an action is its row of the payoff matrix."""

    t: Floats  # (frames,)
    series: Ints  # (frames,) never decreases; a step starts a new series
    columns: tuple[Column, ...]
    values: Floats  # (the model's fields, columns, frames)

    def __len__(self) -> int:
        return len(self.t)

    def select(self, frames: Any) -> "Frames":
        return Frames(self.t[frames], self.series[frames], self.columns, self.values[:, :, frames])

    def rows(self, frames: slice | Ints) -> tuple[Ints, Ints, Floats]:
        """The frame (from 0) and the column of each row that has a reading, in order, and (fields, rows)."""
        values = self.values[:, :, frames]
        frame, column = np.nonzero(~np.isnan(values).all(axis=0).T)
        return frame, column, values[:, column, frame]

    def batches(self) -> Iterator[slice]:
        step = max(_BATCH_ROWS // max(len(self.columns), 1), 1)
        return (slice(start, start + step) for start in range(0, len(self), step))


Known = TypeVar("Known")


class BadCell(InputError):
    """A value that cannot be used. A file reader turns its place into a line number."""

    def __init__(self, field: str, frame: int, column: int, cause: str, where: str = "") -> None:
        super().__init__(f"{field}{where} {cause}")
        self.field, self.frame, self.column, self.cause = field, frame, column, cause


class BoundedCache(Generic[Known]):
    """Each device lists the same columns in every message. This forgets all if it comes to hold too many."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Known] = {}
        self._size = 0

    def get(self, key: Hashable) -> Known | None:
        return self._known.get(key)

    def put(self, key: Hashable, known: Known, columns: int) -> Known:
        self._size += columns
        if self._size > 4 * MAX_COLUMNS:
            self._known, self._size = {}, columns
        self._known[key] = known
        return known


Layout = tuple[tuple[Column, ...], list[str]]  # and why the grid model has no place for any of them
_LAYOUTS = BoundedCache[Layout]()


def as_frames(
    options: Options,
    t: Any,
    fields: Mapping[str, Any],
    nodes: Iterable[Any] | None = None,
    branches: Iterable[Any] | None = None,
    devices: Iterable[Any] | str | None = None,
    *,
    keep_unknown: bool = False,
) -> Frames:
    """Check one frame (`t` a number, each field one value per column) or a block ((frames, columns) arrays).

    With no `t`, the frames of a block are numbered from 0. Fields that the model does not use are ignored.
    `devices` is one id for each column, or one for all. Only `ac` tells a node's devices apart.
    With `keep_unknown`, a column that the grid model has no place for is an error only if all are.
    """
    model = options.model
    if not isinstance(fields, Mapping):
        raise InputError(f"fields must map names to arrays, and this is a {type(fields).__name__}")
    cells = {name: _cells(name, fields[name]) for name in model.spellings if name in fields}
    if not cells:
        raise InputError(f"none of the fields of {model.name} is there; give {', '.join(model.fields)}")
    one_frame = type(t) is float or (t is not None and _cells("t", t).ndim == 0)
    if one_frame:
        cells = {name: block.reshape(1, -1) if block.ndim < 2 else block for name, block in cells.items()}
    shape = next(iter(cells.values())).shape
    if len(shape) != 2 or any(block.shape != shape for block in cells.values()):
        shapes = ", ".join(
            f"{name} {block.shape[1:] if one_frame else block.shape}" for name, block in cells.items()
        )
        wanted = "one value per node" if one_frame else "the same shape, (frames, nodes)"
        raise InputError(f"every field must have {wanted}; the shapes are {shapes}")
    times = _times(t, shape[0])
    columns, unknown = _columns(options, nodes, branches, devices, shape[1])
    if unknown and (not keep_unknown or len(unknown) == len(columns)):
        raise InputError(unknown[0])

    values = np.empty((len(model.fields), shape[1], shape[0]))
    values.fill(np.nan)
    # Floats in the model's own fields, as most feeds send, need only one test for all of them.
    plain = [
        name for name in model.fields if name in cells and cells[name].dtype == float and name not in _CODED
    ]
    for name in plain:
        values[model.fields.index(name)] = cells[name].T
    if np.count_nonzero(np.abs(values) > LARGEST):
        plain = []
    for name, block in cells.items() if len(plain) < len(cells) else ():
        if name not in plain:
            try:
                numbers = _converted(name, block, options, columns)
            except BadCell as bad:
                where = f" of node {columns[bad.column].node!r} at t={times[bad.frame]:.15g}"
                raise BadCell(name, bad.frame, bad.column, bad.cause, where) from None
            slot = values[model.fields.index(model.spellings[name])]
            np.copyto(slot, numbers.T, where=np.isnan(slot))
    return Frames(times, np.zeros(len(times), np.int64), columns, values)


def _converted(name: str, cells: Any, options: Options, columns: Sequence[Column]) -> Floats:
    model, field = options.model, options.model.spellings[name]
    if field == "action" and options.actions:
        return _action_rows(cells, options.actions)
    if field in FLAGS and (model.electrical or model.directed):
        return _flags(name, cells)
    # A user's own model may have a field of any name.
    numbers = _numbers(name, cells, RANGES.get(name) if model.name in MODELS else None)
    return numbers if name == field else numbers * _unit(name, options, columns, numbers)


def as_reply(options: Options, node: str, payload: Mapping[str, Any]) -> Frames:
    """Check a reply, whose `t` and fields each list one value per buffered frame."""
    if not isinstance(payload, Mapping) or _cells("t", payload.get("t")).ndim != 1:
        raise InputError(f"the reply of node {node!r} has no list of times; give t and each field as lists")
    circuits = payload.get("branches") or {}
    if not isinstance(circuits, Mapping) or not all(isinstance(part, Mapping) for part in circuits.values()):
        raise InputError(f"the branches in the reply of node {node!r} must map each id to its fields")
    parts, count = [payload, *circuits.values()], len(payload["t"])
    fields = {}
    for name in options.model.spellings:
        if any(name in part for part in parts):
            cells = [_cells(name, part.get(name, [None] * count)) for part in parts]
            if any(column.shape != (count,) for column in cells):
                raise InputError(f"{name} in the reply of node {node!r} must list one value for each time")
            fields[name] = np.stack(cells, axis=1)
    if not fields and not count:
        fields = {options.model.fields[0]: np.empty((0, len(parts)))}
    devices = [part.get("device", payload.get("device")) for part in parts]
    return as_frames(options, payload["t"], fields, [node] * len(parts), [None, *circuits], devices)


def join_series(recordings: Sequence[Frames]) -> Frames:
    """Recordings of one network, end to end, each as series of its own."""
    columns = tuple(dict.fromkeys(column for part in recordings for column in part.columns))
    place = {column: index for index, column in enumerate(columns)}
    values = np.full((len(recordings[0].values), len(columns), sum(map(len, recordings))), np.nan)
    series, start, first = [], 0, 0
    for part in recordings:
        values[:, [place[column] for column in part.columns], start : start + len(part)] = part.values
        series.append(part.series + first)
        start, first = start + len(part), first + int(part.series.max(initial=0)) + 1
    return Frames(np.concatenate([part.t for part in recordings]), np.concatenate(series), columns, values)


def as_id(value: Any, kind: str = "node") -> str:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_LENGTH:
        raise InputError(
            f"{reprlib.repr(value)} is not a {kind} id; give text of 1 to {MAX_ID_LENGTH} characters"
        )
    return str(value)


def _unit(name: str, options: Options, columns: Sequence[Column], numbers: Floats) -> Floats | float:
    """What one of the unit in this field's name is in the model's own, for each column."""
    if name.endswith("_deg"):
        return np.pi / 180
    network = options.network
    if network is None or network.electrical is None:
        raise InputError(f"{name} needs the bases of a network model; give a network, or use per unit")
    base_mva = network.electrical.base_mva
    if name in ("p_mw", "q_mvar"):
        return 1 / base_mva
    buses = [network.node_index.get(column.node, -1) for column in columns]
    base_kv = np.r_[network.electrical.base_kv, 1.0][buses]  # an unknown bus's readings are never used
    for column in np.flatnonzero(np.isnan(base_kv) & ~np.isnan(numbers).all(axis=0)).tolist():
        raise InputError(
            f"the network gives bus {columns[column].node!r} no base kV, which {name} needs; "
            "add it, or use per unit"
        )
    return 1 / base_kv if name == "v_mag_kv" else np.sqrt(3) * base_kv / (1000 * base_mva)


def _cells(name: str, given: Any) -> Any:
    """An array that keeps each cell's type: numpy would turn a list's `true` or `"1"` into a number."""
    if type(given) is np.ndarray:
        return given
    if hasattr(given, "filled"):  # masked cells are missing, whatever lies under the mask
        return np.where(np.ma.getmaskarray(given), None, given.data)
    if hasattr(getattr(given, "dtype", None), "tz"):  # pandas' times with a zone
        return np.asarray(given, "datetime64[ns]")
    if not isinstance(given, list | tuple):
        return np.asarray(given)
    if set(map(type, given)) <= _PLAIN:
        return np.array(given, float)
    try:
        cells = np.array(given, dtype=object)
    except ValueError:
        raise InputError(f"the rows of {name} differ in length; give one value per node") from None
    return cells.astype(float) if set(map(type, cells.flat)) <= _PLAIN else cells


def _is_number(cell: Any) -> bool:
    return isinstance(cell, Real) and not isinstance(cell, bool)


def _refuse(name: str, cells: Any, bad: Any, advice: str) -> None:
    if np.count_nonzero(bad):
        frame, column = map(int, np.argwhere(bad)[0])
        raise BadCell(name, frame, column, f"is {reprlib.repr(cells.item(frame, column))}; {advice}")


def _flags(name: str, cells: Any) -> Floats:
    if cells.dtype.kind in "fiub":
        usable = (cells == 0) | (cells == 1) | (cells != cells)
    else:
        each = [c is None or (isinstance(c, Real | np.bool_) and (c in (0, 1) or c != c)) for c in cells.flat]
        usable = np.array(each, bool).reshape(cells.shape)
    _refuse(name, cells, ~usable, "give 1 or 0, or leave it out")
    flags: Floats = cells.astype(float)
    return flags


def _numbers(name: str, cells: Any, span: tuple[float, float] | None) -> Floats:
    if cells.dtype.kind not in "fiu":
        usable = [cell is None or (_is_number(cell) and not abs(cell) > LARGEST) for cell in cells.flat]
        _refuse(
            name, cells, ~np.array(usable, bool).reshape(cells.shape), "give a finite number, or leave it out"
        )
    numbers: Floats = cells.astype(float, copy=False)
    low, high = span or (-LARGEST, LARGEST)
    advice = f"give a number from {low:g} to {high:g}, or leave it out"
    _refuse(name, cells, (numbers < low) | (numbers > high), advice)
    return numbers


def _action_rows(cells: Any, actions: tuple[str, ...]) -> Floats:
    rows: dict[Any, float] = {None: np.nan, "": np.nan} | {name: row for row, name in enumerate(actions)}
    numbered = all(name.removeprefix("-").isdecimal() for name in actions)
    rows |= {int(name) if numbered else row: row for row, name in enumerate(actions)}

    def row_of(cell: Any) -> float:
        if _is_number(cell) and cell != cell:
            return np.nan
        return rows.get(cell, -1) if cell is None or isinstance(cell, str | Real) else -1

    found = np.array([row_of(cell) for cell in cells.ravel().tolist()], float).reshape(cells.shape)
    advice = f"the actions are {', '.join(actions)}, so correct it or name the rows of payoffs with actions"
    _refuse("action", cells, found < 0, advice)
    return found


def _times(t: Any, count: int) -> Floats:
    if t is None:
        return np.arange(count, dtype=float)
    if type(t) is float and count == 1 and abs(t) < LARGEST:
        return np.array([t])
    cells = _cells("t", t)
    if cells.ndim > 1 or cells.size != count:
        raise InputError(f"t has {cells.size} values for {count} frames; give one time per frame")
    if cells.dtype.kind == "M":
        cells = (cells - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    for cell in cells.ravel().tolist():
        if not _is_number(cell) or not abs(cell) < LARGEST:
            raise InputError(f"t is {reprlib.repr(cell)}; give the time in seconds, as a finite number")
    times: Floats = cells.astype(float).reshape(count)
    return times


def _columns(
    options: Options,
    nodes: Iterable[Any] | None,
    branches: Iterable[Any] | None,
    devices: Iterable[Any] | str | None,
    count: int,
) -> Layout:
    limit = MAX_COLUMNS if options.model.electrical else MAX_NODES
    if count > limit:
        raise InputError(
            f"there are {count:,} nodes, and the limit is {limit:,}; split the network into areas"
        )
    for name, given in (("nodes", nodes), ("branches", branches)):
        if given is not None and not _is_list(given):
            raise InputError(f"{name} is {reprlib.repr(given)}; give a list of ids")
    network = options.grid
    if nodes is None:
        nodes = network.nodes if network and len(network.nodes) == count else map(str, range(count))
    ids = tuple(nodes)
    if not set(map(type, ids)) <= {str}:
        ids = tuple(map(as_id, ids))
    if len(ids) != count:
        raise InputError(
            f"there are {len(ids)} nodes but {count} values in each frame; give one value per node"
        )
    circuits = None if branches is None else tuple(branches)
    if circuits is not None and not set(map(type, circuits)) <= {str, type(None)}:
        circuits = tuple(None if branch is None else as_id(branch, "branch") for branch in circuits)
    sources = _devices(devices, count) if options.model.electrical else None
    key = options.model.electrical, network, ids, circuits, sources
    if (layout := _LAYOUTS.get(key)) is None:
        columns = _checked_columns(options.model, ids, circuits, sources)
        unknown = [cause for column in columns if network and (cause := misplaced(column, network))]
        layout = _LAYOUTS.put(key, (columns, unknown), count)
    return layout


def _is_list(given: Any) -> bool:
    return hasattr(given, "__iter__") and not isinstance(given, str)


def _devices(given: Any, count: int) -> tuple[str | None, ...] | None:
    if given is None:
        return None
    devices = (given,) * count if not _is_list(given) else tuple(given)
    if len(devices) != count:
        raise InputError(f"there are {len(devices)} devices for {count} nodes; give one for each")
    if set(map(type, devices)) <= {str, type(None)}:
        return devices
    return tuple(None if device is None else as_id(device, "device") for device in devices)


def _checked_columns(
    model: Model,
    nodes: tuple[str, ...],
    branches: tuple[str | None, ...] | None,
    devices: tuple[str | None, ...] | None,
) -> tuple[Column, ...]:
    if branches is not None and any(branches):
        if not model.electrical:
            raise InputError(f"the model {model.name} has no readings per branch; leave the branches out")
        if len(branches) != len(nodes):
            raise InputError(f"there are {len(branches)} branches for {len(nodes)} nodes; give one for each")
        columns = tuple(
            Column(as_id(node), as_id(branch, "branch") if branch else None)
            for node, branch in zip(nodes, branches, strict=True)
        )
    else:
        columns = tuple(Column(as_id(node)) for node in nodes)
    if devices is not None:
        columns = tuple(
            column._replace(device=as_id(device, "device")) if device and device != column.node else column
            for column, device in zip(columns, devices, strict=True)
        )
    if len(set(columns)) < len(columns):
        node, branch, device = Counter(columns).most_common(1)[0][0]
        where = (f" with branch {branch!r}" if branch else "") + (f" by device {device!r}" if device else "")
        raise InputError(f"node {node!r} is listed twice{where}; list each node once")
    return columns


def misplaced(column: Column, network: Network) -> str | None:
    """Why the grid model has no place for a column. A branch that it lacks may have been built since."""
    advice = "`topowatch check --network` lists the ids"
    if (bus := network.node_index.get(column.node)) is None:
        return f"the network has no bus {column.node!r}; {advice}"
    branch = network.branch_index.get(column.branch or "")
    if branch is not None and network.metered_end(bus, branch) is None:
        ends = network.source[branch], network.target[branch]
        return (
            f"branch {column.branch!r} joins buses {network.nodes[ends[0]]!r} and "
            f"{network.nodes[ends[1]]!r}, not {column.node!r}; {advice}"
        )
    return None
