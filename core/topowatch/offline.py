"""Inference on a whole recording."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from topowatch.errors import InputError
from topowatch.estimate import Estimate
from topowatch.frames import Frames, as_frames, join_series
from topowatch.options import Options, check_count, id_list
from topowatch.tracking.playback import Playback

DEFAULT_HEARTBEAT = 10


def infer(
    data: Any,
    *,
    model: str,
    t: Any = None,
    nodes: Any = None,
    branches: Any = None,
    columns: str | Mapping[str, str] | None = None,
    **options: Any,
) -> Estimate:
    """The network as of the last frame.

    `data` maps fields to (frames, nodes) arrays, or is a long CSV's path, a DataFrame, or a list of these.
    Besides the inference options, `start` and `until` keep a span of time, and `budget` acts out the
    interrogation of that many nodes, with the other responses hidden but for every `heartbeat`-th frame.
    """
    recording = _read(data, _inference_options(model, options), t, nodes, branches, columns)
    return _last(recording, model, **options)


def interrogate(
    data: Any,
    *,
    model: str,
    t: Any = None,
    nodes: Any = None,
    branches: Any = None,
    columns: str | Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator[Estimate]:
    """Like `infer` with a budget (all nodes if none is given), but yields the estimate after each reply."""
    recording = _read(data, _inference_options(model, options), t, nodes, branches, columns)
    if options.get("budget") is None:
        options["budget"] = len(recording.columns)
    playback = _play(recording, model, **options)
    return (playback.estimate() for _ in playback.spend(options["budget"]))


def infer_by(
    data: Any, by: str, *, model: str, columns: str | Mapping[str, str] | None = None, **options: Any
) -> dict[str, Estimate]:
    """One estimate for each value of the column `by` in long CSV files or DataFrames."""
    from topowatch.formats.recordings import read_groups

    groups = read_groups(_listed(data), _inference_options(model, options), by, columns=columns)
    return {name: _last(recording, model, **options) for name, recording in groups.items()}


def _inference_options(model: str, given: Mapping[str, Any]) -> Options:
    own = ("start", "until", "budget", "heartbeat", "metered")
    return Options.parse(model, **{name: value for name, value in given.items() if name not in own})


def _listed(data: Any) -> list[Any]:
    return list(data) if isinstance(data, list | tuple) else [data]


def _read(data: Any, options: Options, t: Any, nodes: Any, branches: Any, columns: Any) -> Frames:
    sources = _listed(data)
    if sources and all(isinstance(source, Mapping) for source in sources):
        if columns is not None:
            raise InputError(
                "columns renames the columns of a table; with arrays, give the fields their own names"
            )
        return join_series([_in_order(as_frames(options, t, source, nodes, branches)) for source in sources])
    if not sources or not all(
        isinstance(source, str | os.PathLike) or hasattr(source, "iloc") for source in sources
    ):
        raise InputError(
            "data must be a mapping of fields to arrays, a path, a DataFrame, or a list of one of these"
        )
    if any(given is not None for given in (t, nodes, branches)):
        raise InputError("t, nodes and branches go with arrays; a table has them as columns")
    from topowatch.formats.recordings import read_recording

    return read_recording(sources, options, columns=columns)


def _in_order(frames: Frames) -> Frames:
    frames = frames.select(np.argsort(frames.t, kind="stable"))
    for repeated in frames.t[1:][np.diff(frames.t) == 0]:
        raise InputError(
            f"t={repeated:.15g} comes twice; give each series as a recording of its own, in a list"
        )
    return frames


def _last(recording: Frames, model: str, **options: Any) -> Estimate:
    playback = _play(recording, model, **options)
    for _ in playback.spend(options.get("budget") or 0):
        pass
    return playback.estimate()


def _play(
    recording: Frames,
    model: str,
    *,
    start: float | None = None,
    until: float | None = None,
    budget: int | None = None,
    heartbeat: int | None = None,
    metered: Any = None,
    **options: Any,
) -> Playback:
    parsed = Options.parse(model, **options)
    options |= {"network": parsed.network, "channels": parsed.channels}
    if metered is not None:
        options["metered"] = _metered(metered, recording, parsed)
    if budget is not None:
        check_count("budget", budget, 0)
        heartbeat = DEFAULT_HEARTBEAT if heartbeat is None else heartbeat
        check_count("heartbeat", heartbeat, 0)
    elif heartbeat is not None:
        raise InputError("heartbeat says which responses a budget leaves visible; give a budget too")
    recording = _span(recording, start, until)
    _check_complete(recording, parsed)

    if (
        len(recording) <= parsed.window
        and (playback := Playback(recording, heartbeat, model, **options)).load()
    ):
        return playback
    playback = Playback(recording, heartbeat, model, **options)
    playback.play(budget or 0)
    return playback


def _metered(given: Any, recording: Frames, options: Options) -> tuple[str, ...]:
    if not options.model.electrical:
        raise InputError(f"option 'metered' does not fit the model {options.model.name!r}; leave it out")
    metered, recorded = id_list("metered", given), {column.node for column in recording.columns}
    for absent in (node for node in metered if node not in recorded):
        raise InputError(f"metered names bus {absent!r}, which is not in the recording; check its id")
    return metered


def _span(recording: Frames, start: float | None, until: float | None) -> Frames:
    if start is None and until is None:
        return recording
    t = recording.t
    kept = recording.select(
        (t >= (-np.inf if start is None else start)) & (t <= (np.inf if until is None else until))
    )
    if len(t) and not len(kept):
        raise InputError(
            f"no frame is in that span of time; the recording runs from {t.min():.15g} to {t.max():.15g}"
        )
    return kept


def _check_complete(recording: Frames, options: Options) -> None:
    if not len(recording) or len(recording.columns) < 2:
        size = f"{len(recording)} frames of {len(recording.columns)} nodes"
        raise InputError(f"the recording has {size}; give at least one frame of two nodes")
    for name, values in zip(options.model.fields, recording.values, strict=True):
        if name in options.model.required and np.isnan(values).all():
            raise InputError(
                f"the recording has no {name}; {options.model.name} needs {', '.join(options.model.required)}"
            )
