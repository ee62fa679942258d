"""Which of a sample's columns belong to frames, and which to the scans. Only angles make frames."""

from typing import NamedTuple

import numpy as np

from topowatch.arrays import Bools
from topowatch.frames import Device
from topowatch.tracking.channels import ONE_ANGLE, PMU, RTU, Channels
from topowatch.tracking.columns import PerLayout, Places, Sample, indices


class Route(NamedTuple):
    places: Places  # among the channels
    framed: Bools | bool  # per column, unless all are alike
    kinds: frozenset[float]
    senders: frozenset[Device]
    device: int  # -1 if there are several


class Router:
    def __init__(self, channels: Channels, angles: list[int]) -> None:
        """`angles` are the rows of the fields that are angles."""
        self._channels, self._angles = channels, angles
        self._routes = PerLayout[Route]()

    def route(self, sample: Sample, tolerance: float) -> Route:
        route = self._routes.get(sample.columns) or self._work_out(sample)
        if RTU in route.kinds or ONE_ANGLE in route.kinds:
            angles = sample.values.take(self._angles, axis=0)
            in_question = ONE_ANGLE in route.kinds or np.count_nonzero(angles == angles)
            if in_question and self._sort(sample, route, np.logical_or.reduce(angles == angles), tolerance):
                self._routes = PerLayout()
                return self._work_out(sample)
        return route

    def _work_out(self, sample: Sample) -> Route:
        places = self._channels.place(sample.columns)
        kinds, devices = self._channels.kind[places], self._channels.device[places]
        framed = kinds > RTU
        route = Route(
            places,
            bool(framed[0]) if framed.all() or not framed.any() else framed,
            frozenset(kinds.tolist()),
            frozenset(column.sender for column in sample.columns),
            int(devices[0]) if (devices == devices[0]).all() else -1,
        )
        return self._routes.put(sample.columns, route)

    def _sort(self, sample: Sample, route: Route, angled: Bools, tolerance: float) -> bool:
        """Say anew what each device is: one stray angle must not make a PMU. False if none changes."""
        channels, places = self._channels, indices(route.places)
        kind, given = channels.kind[places], ~np.isnan(sample.values).all(axis=0)
        open_to_doubt = (angled & (kind == RTU)) | (given & (kind == ONE_ANGLE))
        if not open_to_doubt.any():
            return False
        with_angle, changed = set(channels.device[places[angled]].tolist()), False
        for device in {channels.columns[at].sender for at in places[open_to_doubt].tolist()}:
            own = list(channels.of_device(device))
            if channels.kind[own[0]] == RTU:
                channels.kind[own], changed = ONE_ANGLE, True
            elif abs(sample.t - channels.latest[own].max()) > tolerance:
                channels.kind[own], changed = PMU if channels.devices[device] in with_angle else RTU, True
        return changed
