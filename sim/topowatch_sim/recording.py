"""What every scenario has in common, and a scenario as a file."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TextIO

import numpy as np

from topowatch.arrays import Bools, Floats, Ints

# As docs/mqtt.md has them: the simulator takes nothing from the models under test.
_RESPONSES = ("payoff", "p_pu", "q_pu", "p_mw", "q_mvar", "i_mag_pu", "i_mag_a", "i_ang_rad", "i_ang_deg")


class Playable(Protocol):
    """Anything that can be passed on as `topowatch.infer(it.fields, **it.keywords)`.

    The keywords hold `model` and `nodes`, and may hold `t`, `branches`, `devices` and `metered`.
    """

    @property
    def fields(self) -> Mapping[str, Floats]: ...

    @property
    def keywords(self) -> Mapping[str, Any]: ...


class Simulated(Playable, Protocol):
    def truth_dict(self, frame: int = -1) -> dict[str, Any]:
        """The network at a frame in the estimate's form, with its `changes` if there can be any."""


@dataclass(frozen=True, eq=False)
class Recording:
    fields: Mapping[str, Floats]  # each (frames, columns)
    t: Floats | Ints
    nodes: list[str]  # of each column
    branches: list[str | None]
    devices: list[str | None]
    streaming: Bools  # the other columns are dark until they are asked for

    @classmethod
    def of(cls, scenario: Playable) -> "Recording":
        fields, keywords = scenario.fields, scenario.keywords
        nodes, t, metered = list(keywords["nodes"]), keywords.get("t"), keywords.get("metered")
        return cls(
            fields,
            np.arange(len(next(iter(fields.values())))) if t is None else np.asarray(t),
            nodes,
            list(keywords.get("branches") or [None] * len(nodes)),
            list(keywords.get("devices") or [None] * len(nodes)),
            np.isin(nodes, nodes if metered is None else list(metered)),
        )

    @property
    def responses(self) -> list[str]:
        return [name for name in self.fields if name in _RESPONSES]

    @property
    def streaming_nodes(self) -> set[str]:
        return {self.nodes[column] for column in np.flatnonzero(self.streaming)}

    def streamed(self, frame: int, heartbeat: int) -> dict[str, Floats]:
        """What the streaming columns send: responses only at frames 0, `heartbeat`, ..., and none for 0."""
        beats = heartbeat and not frame % heartbeat
        return {
            name: rows[frame, self.streaming]
            for name, rows in self.fields.items()
            if beats or name not in _RESPONSES
        }


def write_long_csv(scenario: Playable, file: TextIO, heartbeat: int = 1) -> None:
    """A row for each frame and streaming column. `t` is the frame's number unless the scenario has times."""
    recording, writer = Recording.of(scenario), csv.writer(file, lineterminator="\n")
    ids: dict[str, Sequence[str | None]]
    ids = {"node": recording.nodes, "branch": recording.branches, "device": recording.devices}
    keys = [key for key in ids if any(ids[key])]
    columns = [[ids[key][column] for key in keys] for column in np.flatnonzero(recording.streaming).tolist()]
    writer.writerow(["t", *keys, *recording.fields])
    for frame, t in enumerate(recording.t.tolist()):
        sent, absent = recording.streamed(frame, heartbeat), np.full(len(columns), np.nan)
        cells = np.stack([sent.get(name, absent) for name in recording.fields], axis=1)
        rows = np.where(np.isnan(cells), None, cells).tolist()  # type: ignore[call-overload]
        writer.writerows([t, *column, *row] for column, row in zip(columns, rows, strict=True))
