"""Inference on a whole recording."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.frames import Frames, as_frames, join_series
from topowatch.learning.expected import check_ids
from topowatch.models import Model
from topowatch.options import Options, check_count, id_list
from topowatch.parsing import parse_options
from topowatch.playback import DevicePlayback, FramePlayback, Playback
from topowatch.recorded import Progress, Recorded, within

DEFAULT_HEARTBEAT = 10
_LOADED_VALUES = 20_000_000  # directed dynamics are fitted to all their frames at once, up to this many


def infer(
    data: Any,
    *,
    model: str | Model,
    t: Any = None,
    nodes: Any = None,
    branches: Any = None,
    devices: Any = None,
    columns: str | Mapping[str, str] | None = None,
    **options: Any,
) -> Estimate:
    """The network as of the last frame.

    `data` maps fields to (frames, nodes) arrays, or is a file's path, a DataFrame, or a list of these.
    Besides the inference options, `start` and `until` keep a span of time, and `budget` acts out the
    interrogation of that many nodes, with the other responses hidden but for every `heartbeat`-th frame.
    `progress` is called now and then with a stage's name and the part of it that is done.
    """
    run = _Run.parse(model, options)
    return run.last(run.read(data, t, nodes, branches, devices, columns))


def interrogate(
    data: Any,
    *,
    model: str | Model,
    t: Any = None,
    nodes: Any = None,
    branches: Any = None,
    devices: Any = None,
    columns: str | Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator[Estimate]:
    """Like `infer` with a budget (all nodes if none is given), but yields the estimate after each reply."""
    run = _Run.parse(model, options)
    recording = run.read(data, t, nodes, branches, devices, columns)
    budget = len(recording.columns) if run.budget is None else run.budget
    playback = replace(run, budget=budget).play(recording)
    return (playback.estimate() for _ in playback.spend(budget))


def infer_with_recording(
    data: Any, *, model: str | Model, columns: str | Mapping[str, str] | None = None, **options: Any
) -> tuple[Estimate, Options, Recorded]:
    """Like `infer` on files or DataFrames, for those who also want to show the readings."""
    run = _Run.parse(model, options)
    recording = run.read(data, None, None, None, None, columns)
    return run.last(recording), run.options, recording


def infer_by(
    data: Any, by: str, *, model: str | Model, columns: str | Mapping[str, str] | None = None, **options: Any
) -> dict[str, Estimate]:
    """One estimate for each value of the column `by` in files or DataFrames."""
    from topowatch.formats.recordings.reader import open_recordings

    run = _Run.parse(model, options)
    groups = open_recordings(_listed(data), run.options, by, columns=columns, progress=run.progress)
    return {name: run.last(recording) for name, recording in groups.items()}


@dataclass(frozen=True)
class _Run:
    options: Options
    given: Mapping[str, Any]  # the same as keywords, with their files already read
    start: float | None = None
    until: float | None = None
    budget: int | None = None
    heartbeat: int | None = None
    metered: Any = None
    progress: Progress | None = None

    @classmethod
    def parse(cls, model: str | Model, given: dict[str, Any]) -> "_Run":
        own = {field.name: given.pop(field.name, None) for field in fields(cls)[2:]}
        options = parse_options(model, **given)
        for name in ("start", "until"):
            if own[name] is not None and not isinstance(own[name], Real):
                raise InputError(f"{name} is {own[name]!r}; give the time in seconds")
        for name in ("budget", "heartbeat"):
            if own[name] is not None:
                check_count(name, own[name], 0)
        if own["metered"] is not None and not options.model.electrical:
            raise InputError(f"option 'metered' does not fit the model {options.model.name!r}; leave it out")
        if own["budget"] is not None and not options.model.response:
            raise InputError(f"a budget hides responses, and {options.model.name} has none; leave it out")
        read = ("network", "channels", "prior", "planned")
        return cls(options, given | {name: getattr(options, name) or None for name in read}, **own)

    def read(self, data: Any, t: Any, nodes: Any, branches: Any, devices: Any, columns: Any) -> Recorded:
        sources, options = _listed(_named_arrays(data, self.options.model)), self.options
        if sources and all(isinstance(source, Mapping) for source in sources):
            if columns is not None:
                raise InputError(
                    "columns renames the columns of a table; with arrays, give the fields their own names"
                )
            if options.channels is None:
                parts = [(*_by_label(source, nodes), branches, devices) for source in sources]
            elif nodes is None and branches is None and devices is None:
                parts = [options.channels.apply(source) for source in sources]
            else:
                raise InputError("channels says which node each array is; leave nodes and branches out")
            return join_series([_in_order(as_frames(options, t, *part)) for part in parts])
        if not sources or not all(
            isinstance(source, str | os.PathLike) or hasattr(source, "iloc") for source in sources
        ):
            raise InputError(
                "data must be a mapping of fields to arrays, a path, a DataFrame, or a list of one of these"
            )
        if any(given is not None for given in (t, nodes, branches, devices)):
            raise InputError("t, nodes and branches go with arrays; a table has them as columns")
        from topowatch.formats.recordings.reader import open_recordings

        return open_recordings(sources, options, columns=columns, progress=self.progress)[""]

    def last(self, recording: Recorded) -> Estimate:
        playback = self.play(recording)
        for _ in playback.spend(self.budget or 0):
            pass
        return playback.estimate()

    def play(self, recording: Recorded) -> Playback:
        heartbeat = self.heartbeat
        if self.budget is None and heartbeat is not None:
            raise InputError("heartbeat says which responses a budget leaves visible; give a budget too")
        if self.budget is not None and heartbeat is None:
            heartbeat = DEFAULT_HEARTBEAT
        metered = None if self.metered is None else _metered(self.metered, recording)
        read = {
            name: getattr(recording, name) for name in ("left_out", "warnings") if hasattr(recording, name)
        }
        recording, model = _span(recording, self.start, self.until), self.options.model
        _check_complete(recording, self.options, hides=self.budget is not None)
        check_ids(self.options, [column.node for column in recording.columns])

        def begin() -> Playback:
            kind = DevicePlayback if self.options.grid else FramePlayback
            return kind(recording, heartbeat, model, metered=metered, **read, **self.given)

        fits = model.directed and len(recording) * len(recording.columns) <= _LOADED_VALUES
        if len(recording) > self.options.window and not fits:
            playback = begin()
        elif (playback := begin()).load():
            return playback
        elif playback.frames:
            playback = begin()
        playback.play(self.budget or 0, self.progress)
        return playback


def _listed(data: Any) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]


def _named_arrays(data: Any, model: Model) -> Any:
    """A plain (frames, nodes) array is the model's one field, and a stack or a list of them is series."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    if not isinstance(first, np.ndarray | list | tuple) or not len(first):
        return data
    if len(model.required) > 1 or model.electrical:
        raise InputError(
            f"{model.name} has the fields {', '.join(model.fields)}; give a mapping of them to arrays"
        )
    return [{model.state[0]: series} for series in (data if np.ndim(data[0]) == 2 else [data])]


def _by_label(fields: Mapping[str, Any], nodes: Any) -> tuple[Mapping[str, Any], Any]:
    """Fields given as DataFrames are matched by their labels, and their columns name the nodes."""
    tables = {name: table for name, table in fields.items() if hasattr(table, "columns")}
    if not tables:
        return fields, nodes
    called, first = next(iter(tables.items()))
    for name, table in tables.items():
        for own, wanted in zip(table.axes, first.axes, strict=True):
            if not own.equals(wanted) and not (own.is_unique and set(own) == set(wanted)):
                raise InputError(f"{name} and {called} have different rows or columns; give both the same")
        tables[name] = table.reindex_like(first).to_numpy(na_value=np.nan)
    return {**fields, **tables}, list(first.columns) if nodes is None else nodes


def _in_order(frames: Frames) -> Frames:
    frames = frames.select(np.argsort(frames.t, kind="stable"))
    for repeated in frames.t[1:][np.diff(frames.t) == 0]:
        raise InputError(
            f"t={repeated:.15g} comes twice; give each series as a recording of its own, in a list"
        )
    return frames


def _metered(given: Any, recording: Recorded) -> tuple[str, ...]:
    metered, recorded = id_list("metered", given), {column.node for column in recording.columns}
    for absent in (node for node in metered if node not in recorded):
        raise InputError(f"metered names bus {absent!r}, which is not in the recording; check its id")
    return metered


def _span(recording: Recorded, start: float | None, until: float | None) -> Recorded:
    if start is None and until is None:
        return recording
    t = recording.t
    kept = within(recording, -np.inf if start is None else start, np.inf if until is None else until)
    if len(t) and not len(kept):
        raise InputError(
            f"no frame is in that span of time; the recording runs from {t.min():.15g} to {t.max():.15g}"
        )
    return kept


def _check_complete(recording: Recorded, options: Options, hides: bool) -> None:
    model = options.model
    if not len(recording) or len(recording.columns) < 2:
        size = f"{len(recording)} frames of {len(recording.columns)} nodes"
        raise InputError(f"the recording has {size}; give at least one frame of two nodes")
    recorded = {column.node for column in recording.columns}
    for name, named in options.named_nodes.items():
        for node in (node for node in named if node not in recorded):
            raise InputError(f"{name} names {node!r}, which is not in the recording; check its id")
    absent = list(dict.fromkeys([*options.required, *model.response * (hides and not model.electrical)]))
    for batch in recording.batches() if absent else ():
        values = recording.rows(batch)[2]
        if not (absent := [name for name in absent if np.isnan(values[model.fields.index(name)]).all()]):
            break
    if absent and absent[0] not in options.required:
        raise InputError(f"a budget hides responses, and the recording has no {absent[0]}; leave it out")
    if absent:
        raise InputError(f"the recording has no {absent[0]}; {model.name} needs {', '.join(model.required)}")
