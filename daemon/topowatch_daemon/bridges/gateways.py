"""Messages from VILLASnode and Telegraf, read through the channel map. It has no clock and no socket."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from paho.mqtt.client import topic_matches_sub

from topowatch.errors import InputError
from topowatch.formats.recordings.channels import ChannelMap
from topowatch.frames import MAX_NODES
from topowatch_daemon.bridges.gateway_formats import Sample, telegraf_samples, villas_samples

Observation = tuple[Any, ...]  # the arguments of `Tracker.observe`

_FILTER = re.compile(r"(([^+#/\0]*|\+)/)*([^+#/\0]*|\+|#)")
_DISTRUST_S = 10.0  # of the feed's time, around a column's last clash
_OPEN_TIMES = 1024  # of frames whose readings come in several messages


class _Route(NamedTuple):
    names: dict[str, str]  # for each of the map's columns that a device gives, its own name for it
    channels: ChannelMap  # every channel of the nodes that these columns belong to


class Gateways:
    def __init__(self, villas: Sequence[str], telegraf: Sequence[str], channels: ChannelMap | None) -> None:
        self.topics = list(dict.fromkeys([*villas, *telegraf]))
        for topic in self.topics:
            if not topic or not _FILTER.fullmatch(topic):
                raise InputError(f"{topic!r} is not an MQTT topic filter; give one like pmu/north or pmu/+")
        if self.topics and channels is None:
            raise InputError("--villas and --telegraf need to know each value's node; give --channels MAP")
        if both := set(villas) & set(telegraf):
            raise InputError(f"{min(both)!r} is given to both --villas and --telegraf; keep one")
        self._villas, self._channels = tuple(villas), channels
        self._words = set(channels.columns if channels else ())  # all else in a message is of no account
        for column in list(self._words):
            for device, name in _cuts(column):
                self._words |= {device, *device.split(), name}
        self._dotted = {word.replace(".", "/"): word for word in self._words if "." in word}
        self._route = lru_cache(maxsize=8192)(self._find_route)
        self._widths: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._latest: dict[str, tuple[Sample, str, Any]] = {}  # by column, with its topic and value
        self._clashes: dict[str, tuple[float, str]] = {}
        self._open: dict[float, dict[str, Any]] = {}

    def matches(self, topic: str) -> bool:
        return _matches(self.topics, topic)

    def decode(self, topic: str, payload: bytes) -> list[Observation]:
        """The arguments of `Tracker.observe`, for each sample. A bad message raises InputError."""
        villas = _matches(self._villas, topic)
        samples = villas_samples(payload) if villas else telegraf_samples(payload)
        routed, words = [], self._words
        for sample in samples:
            called = frozenset(words.intersection((topic, self._dotted.get(topic), *sample.labels)))
            if route := self._route(called, frozenset(words.intersection(sample.values))):
                routed.append((sample, route))
        if samples and not routed:
            raise InputError(
                f"no column of the channel map is in this message, which has "
                f"{', '.join(map(repr, list(samples[0].values)[:8])) or 'no values'}; "
                "name one in the map as COLUMN or TOPIC:COLUMN, or leave the topic out"
            )
        for sample, route in routed:
            if villas:
                self._check_width(topic, sample)
            self._note_clashes(topic, sample, route)
        return [found for sample, route in routed if (found := self._observation(sample, route))]

    def _find_route(self, called: frozenset[str], own: frozenset[str]) -> _Route | None:
        """For a device that is `called` these things, and has its `own` names for its values."""
        if self._channels is None:
            return None
        names = {}
        for column in self._channels.columns:
            if column in own:
                names[column] = column
            for device, name in _cuts(column):
                if name in own and (device in called or called.issuperset(device.split())):
                    names[column] = name
        everything = self._channels.channels
        targets = {c.target for c in everything if c.column in names or c.status in names}
        wanted = [channel for channel in everything if channel.target in targets]
        return _Route(names, ChannelMap(wanted, self._channels.name)) if wanted else None

    def _check_width(self, topic: str, sample: Sample) -> None:
        """VILLASnode leaves a NaN out of `data`, which moves every later value up a place."""
        if len(self._widths) > MAX_NODES:
            self._widths.clear()
        width, widths = int(next(reversed(sample.values)).partition(".")[0]) + 1, self._widths[topic]
        widths[width] += 1
        if width < (usual := max(widths, key=lambda seen: (widths[seen], seen))):
            raise InputError(
                f"data has {width} values, not the usual {usual}, so their places are unknown; "
                "send every signal in every sample"
            )

    def _note_clashes(self, topic: str, sample: Sample, route: _Route) -> None:
        for column, name in route.names.items():
            value = sample.values[name]
            before, its_topic, its_value = self._latest.get(column, (sample, topic, value))
            self._latest[column] = sample, topic, value
            again = before.t == sample.t and its_value != value
            if (its_topic != topic and abs(sample.t - before.t) < _DISTRUST_S) or (
                again and before.labels != sample.labels
            ):
                cause = f"several devices give the column {column!r}; say which is meant in the channel map"
                self._clashes[column] = sample.t, f"{cause}, as TOPIC:{name} or TAG=VALUE:{name}"
            elif again and sample.whole_seconds:
                cause = f"Telegraf's timestamps are whole seconds, which merges the frames of {column!r}"
                self._clashes[column] = sample.t, f'{cause}; set json_timestamp_units = "1us" in its output'
        for column in route.names:
            # The sample that comes first is no likelier to be the right one than those that clash with it.
            if (clash := self._clashes.get(column)) and abs(sample.t - clash[0]) < _DISTRUST_S:
                raise InputError(clash[1])

    def _observation(self, sample: Sample, route: _Route) -> Observation | None:
        cells = {column: [sample.values[name]] for column, name in route.names.items()}
        if len(cells) < len(route.channels.columns):  # a phase, or a status, may come in a message of its own
            cells = self._open[sample.t] = self._open.get(sample.t, {}) | cells
            if len(self._open) > _OPEN_TIMES:
                del self._open[next(iter(self._open))]
            awaited = [c.status for c in route.channels.channels if c.status and c.status not in cells]
            if (unheard := [status for status in awaited if status not in self._latest]) and len(
                self._open
            ) > 2:
                raise InputError(f"the status column {unheard[0]!r} has never come; correct the channel map")
            cells = cells | {status: [math.inf] for status in awaited}
        fields, *ids = route.channels.apply(cells)
        if not any((block == block).any() for block in fields.values()):
            return None
        return sample.t, {name: block[0] for name, block in fields.items()}, *ids


def _matches(patterns: Sequence[str], topic: str) -> bool:
    """RabbitMQ delivers each dot in a topic as a slash."""
    return any(topic_matches_sub(form, topic) for one in patterns for form in {one, one.replace(".", "/")})


def _cuts(column: str) -> list[tuple[str, str]]:
    """Each way to read it as DEVICE:NAME, since either part may hold a colon."""
    return [(column[: cut.start()], column[cut.end() :]) for cut in re.finditer(":", column)]
