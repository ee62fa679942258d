"""A channel map, set against what a device sends."""

import logging
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from topowatch.errors import InputError
from topowatch.formats.recordings.channels import Mapped, read_channel_map
from topowatch_daemon.bridges.c37118.configuration import Configuration
from topowatch_daemon.bridges.c37118.stream import Block

log = logging.getLogger(__name__)


class DeviceMap:
    def __init__(self, path: Path, source: str) -> None:
        self._channels, self._source = read_channel_map(path, None), source
        self.fields = list(dict.fromkeys(channel.field for channel in self._channels.channels))

    def check(self, configuration: Configuration, *, first: bool) -> None:
        """A mistake in the map stops the start. A device that loses a channel later stops nothing."""
        located = self._channels.locate(configuration.columns, self._source)
        lacking = [
            column
            for channel, found in zip(self._channels.channels, located, strict=True)
            for column, name in zip((channel.column, channel.status), found, strict=True)
            if column and name is None
        ]
        if not lacking:
            return
        # One map may serve several devices, each with stations of its own.
        stations = tuple(f"{station.casefold()}." for station in configuration.statuses)
        own = [column for column in lacking if column.casefold().startswith(stations)]
        if not own and any(name for name, _ in located):
            log.warning("%d columns of the map are not this device's, such as %r", len(lacking), lacking[0])
            return
        column = (own or lacking)[0]
        near = get_close_matches(column, configuration.columns, n=1)
        advice = f"did you mean {near[0]!r}?" if near else "--print-map lists its channels"
        problem = f"{self._channels.name}: {self._source} has no channel {column!r}; {advice}"
        if first:
            raise InputError(problem)
        log.warning(problem)

    def apply(self, block: Block) -> Mapped:
        cells = dict(zip(block.configuration.columns, block.values.T, strict=True))
        fields, nodes, branches, devices = self._channels.apply(cells, self._source)
        # Another device's nodes are left out, so that this one's clock is not taken for theirs.
        heard = np.flatnonzero(~np.isnan(list(fields.values())).all(axis=(0, 1))).tolist()
        fields = {name: values[:, heard] for name, values in fields.items()}
        return fields, [nodes[k] for k in heard], [branches[k] for k in heard], [devices[k] for k in heard]
