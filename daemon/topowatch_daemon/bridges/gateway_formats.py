"""The JSON that VILLASnode and Telegraf publish, as samples of named values."""

import cmath
import math
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

import msgspec

from topowatch.errors import InputError

_Stamp = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]


class Sample(NamedTuple):
    t: float
    labels: tuple[str, ...]  # what, besides its topic, tells its device from others
    values: dict[str, Any]
    whole_seconds: bool = False  # its time can hold no fraction


class _Complex(msgspec.Struct):
    real: float
    imag: float


class _Times(msgspec.Struct):
    origin: tuple[_Stamp, Annotated[int, msgspec.Meta(ge=0, lt=10**9)]]


class _Signals(msgspec.Struct):
    ts: _Times
    data: list[float | bool | _Complex | None]


class _Metric(msgspec.Struct):
    fields: dict[str, float | bool | str | None]
    timestamp: float | str
    name: str = ""
    tags: dict[str, str] = {}


class _Batch(msgspec.Struct):
    metrics: list[_Metric] | None = None


_VILLAS = msgspec.json.Decoder(_Signals | list[_Signals])
_METRICS = msgspec.json.Decoder(_Metric)
_BATCH = msgspec.json.Decoder(_Batch)


def villas_samples(payload: bytes) -> list[Sample]:
    """A value is named by its place in `data`, from 0."""
    found = _decode(_VILLAS, payload, 'VILLASnode\'s format "json", with ts.origin and data')
    samples = []
    for signals in found if isinstance(found, list) else [found]:
        values: dict[str, Any] = {}
        for index, value in enumerate(signals.data):
            if isinstance(value, _Complex):
                values[f"{index}.real"], values[f"{index}.imag"] = value.real, value.imag
                values[f"{index}.mag"] = math.hypot(value.real, value.imag)
                values[f"{index}.ang_rad"] = cmath.phase(complex(value.real, value.imag))
            else:
                values[str(index)] = value
        seconds, nanoseconds = signals.ts.origin
        samples.append(Sample(seconds + nanoseconds / 1e9, (), values))
    return samples


def telegraf_samples(payload: bytes) -> list[Sample]:
    form = 'Telegraf\'s data_format "json", with fields and timestamp'
    metrics = _decode(_BATCH, payload, form).metrics
    samples = []
    for metric in [_decode(_METRICS, payload, form)] if metrics is None else metrics:
        t, whole_seconds = _telegraf_time(metric.timestamp)
        labels = (metric.name, *sorted(f"{tag}={value}" for tag, value in metric.tags.items()))
        samples.append(Sample(t, labels, metric.fields, whole_seconds))
    return samples


def _telegraf_time(stamp: float | str) -> tuple[float, bool]:
    if isinstance(stamp, str):
        try:
            moment = datetime.fromisoformat(stamp)
        except ValueError:
            raise InputError(
                f"the timestamp {stamp[:40]!r} is not ISO 8601; leave json_timestamp_format unset"
            ) from None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), not moment.microsecond
    if not 0 <= stamp < 1e19:
        raise InputError(f"the timestamp {stamp:g} is no Unix time; set the device's clock")
    if stamp < 1e10:
        return stamp, stamp.is_integer()
    # The unit is any power of ten, and is not sent. Unix seconds have ten digits from 2001 to 2286.
    return stamp / 10 ** (len(str(int(stamp))) - 10), False


def _decode(decoder: msgspec.json.Decoder[Any], payload: bytes, form: str) -> Any:
    try:
        return decoder.decode(payload)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{error}; send {form}") from None
