"""What happens to messages on their way. Each function returns them in their new order of arrival."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np

from topowatch_sim.ac.control_room.telemetry import Message


def delayed(messages: Iterable[Message], devices: Collection[str], seconds: float) -> list[Message]:
    """These devices' concentrator is slower than the others'."""
    return _changed(messages, devices, lambda one: one._replace(arrival=one.arrival + seconds))


def batched(
    messages: Iterable[Message], gateways: Sequence[Collection[str]], every_s: float = 10.0
) -> list[Message]:
    """Each gateway holds its devices' messages, and flushes them at a phase of its own."""
    for number, devices in enumerate(gateways):
        phase = every_s * (number + 0.5) / len(gateways)

        def flushed(one: Message, phase: float = phase) -> Message:
            return one._replace(arrival=one.arrival + (phase - one.arrival) % every_s)

        messages = _changed(messages, devices, flushed)
    return list(messages)


def repeated_second(messages: Iterable[Message], devices: Collection[str], at: float) -> list[Message]:
    """These devices stamp the second from `at` as the second before it, as at a leap second."""
    return _changed(messages, devices, lambda one: one._replace(t=one.t - 1) if at <= one.t < at + 1 else one)


def buffered(
    messages: Iterable[Message], devices: Collection[str], start: float, until: float, speed: float = 2.0
) -> list[Message]:
    """A gateway is cut off. It then sends its buffer at `speed` times real time, beside the live messages."""

    def kept(one: Message) -> Message:
        return (
            one._replace(arrival=until + (one.arrival - start) / speed)
            if start <= one.arrival < until
            else one
        )

    return _changed(messages, devices, kept)


def stalled(
    messages: Iterable[Message], devices: Collection[str], seconds: float = 0.8, every_s: float = 3.0
) -> list[Message]:
    """These devices' link stalls again and again, and loses nothing."""
    return _changed(
        messages,
        devices,
        lambda one: one._replace(arrival=one.arrival + max(seconds - one.arrival % every_s, 0)),
    )


def absurd_frame(messages: Iterable[Message], at: float) -> list[Message]:
    """Every magnitude in the first PMU frame from this time on is a million times too large."""
    spoiled = list(messages)
    index, one = next((i, one) for i, one in enumerate(spoiled) if one.t >= at and "i_mag_pu" in one.fields)
    fields = {name: cells * 1e6 if "_mag_" in name else cells for name, cells in one.fields.items()}
    spoiled[index] = one._replace(fields=fields)
    return spoiled


def _changed(
    messages: Iterable[Message], devices: Collection[str], change: Callable[[Message], Message]
) -> list[Message]:
    return sorted(_parted(messages, set(devices), change), key=lambda message: message.arrival)


def _parted(
    messages: Iterable[Message], devices: set[str], change: Callable[[Message], Message]
) -> Iterator[Message]:
    for message in messages:
        struck = np.array([device in devices for device in message.devices])
        if not struck.all():
            yield _part(message, ~struck)
        if struck.any():
            yield change(_part(message, struck))


def _part(message: Message, kept: np.ndarray) -> Message:
    if kept.all():
        return message
    nodes, branches, devices = (np.array(ids, object)[kept].tolist() for ids in message[3:])
    fields = {name: cells[kept] for name, cells in message.fields.items()}
    return Message(message.arrival, message.t, fields, nodes, branches, devices)
