"""Devices that have fallen silent or have a wrong clock, each judged by its own period and delay."""

import math

import numpy as np
from msgspec import Struct

from topowatch.arrays import Bools, Floats, Ints
from topowatch.frames import Column, Device
from topowatch.posterior import Suspect, SuspectDevice
from topowatch.tracking.channels import DELAY_MARGIN
from topowatch.tracking.clock import LATENESS_S
from topowatch.tracking.intake import Intake, Rename

_MISSED_FRAMES = 5
_BLANK_FRAMES = 10  # a channel that is listed with no value is not late, so it gets no more patience
_RECORDED_PATIENCE_S = 1.0  # in a recording nothing is late
_FEWEST_REPORTS = 5  # before anything is expected of a channel
WRONG_STAMPS = 3  # in a row, before a clock is blamed
_REGULAR = 0.1  # an RTU's channel that skips more of its scans than this reports by exception
_BY_CHANCE = 1e-7  # that a sound channel skips so many scans in a row
_TOGETHER = 2  # missed scans, for a channel that stopped when a silent one did


class SilenceState(Struct):
    stopped: list[tuple[Column, float]] = []
    clocks: list[tuple[Device, float]] = []


class Silence:
    def __init__(self) -> None:
        self.devices: list[SuspectDevice] = []
        self.channels: list[Suspect] = []
        self.clocks: dict[Device, float] = {}  # since when
        self._stopped: dict[Column, float] = {}  # its newest time when it was found silent

    def review(self, intake: Intake, present: float) -> None:
        """`present` is a time that the feed has surely reached."""
        channels, index = intake.channels, intake.channels.column_index
        patience = _RECORDED_PATIENCE_S if intake.recorded else intake.clock.patience
        # After a new series has begun a channel has no time, and one that was silent still is.
        self._stopped = {
            column: latest
            for column, latest in self._stopped.items()
            if column in index and channels.latest[index[column]] in (latest, -math.inf)
        }
        # Nobody is blamed for a time in which the whole feed was lost.
        overdue = present - np.maximum(channels.latest, intake.clock.resumed) - DELAY_MARGIN * channels.delay
        # Of gateways that send batches in turn, the first has had no occasion to show how late it can be.
        overdue[channels.latest <= intake.clock.joined] -= LATENESS_S
        overdue[[index[column] for column in self._stopped]] = -np.inf
        missed = (overdue - patience / 2) / channels.step
        suspects = np.flatnonzero(missed > np.where(channels.framed, _MISSED_FRAMES / 2, _TOGETHER - 1))
        if len(suspects):
            for at in suspects[_have_stopped(intake, suspects, overdue[suspects], patience)].tolist():
                self._stopped[channels.columns[at]] = float(channels.latest[at])
        for at in _blank_channels(intake):
            self._stopped.setdefault(channels.columns[at], float(channels.latest[at]))
        if not intake.recorded:
            wrong = (device for device, (_, run) in intake.clock.claims.items() if run >= WRONG_STAMPS)
            self.clocks = {device: self.clocks.get(device, present) for device in wrong}
        self.list_suspects(intake)

    def list_suspects(self, intake: Intake) -> None:
        channels, silent = intake.channels, dict[Device, float]()
        for column, latest in self._stopped.items():
            silent[column.sender] = max(silent.get(column.sender, -math.inf), latest)
        # A device is silent as a whole unless it has said something since its channels stopped.
        for device, latest in list(silent.items()):
            own = list(channels.of_device(device))
            going = [at for at in own if channels.columns[at] not in self._stopped]
            slack = 1.5 * channels.step[own].min(initial=1.0)
            spoken = channels.blank[own] if len(own) == 1 else channels.latest[going]
            if spoken.max(initial=-np.inf) > latest + slack:
                del silent[device]
        faults = {device: ("silent", since) for device, since in silent.items()}
        faults |= {device: ("clock", since) for device, since in self.clocks.items()}
        self.devices = [
            SuspectDevice(device=device, node=node, reason=reason, probability=1.0, since=since)
            for (node, device), (reason, since) in faults.items()
        ]
        self.channels = [
            Suspect(node=column.node, branch=column.branch, reason="missing", since=latest)
            for column, latest in self._stopped.items()
            if column.sender not in faults
        ]

    def checkpoint(self) -> SilenceState:
        return SilenceState(list(self._stopped.items()), list(self.clocks.items()))

    def restore(self, saved: SilenceState, rename: Rename, intake: Intake) -> None:
        self._stopped = {now: latest for column, latest in saved.stopped if (now := rename(column))}
        self.clocks = dict(saved.clocks)
        self.list_suspects(intake)


def _blank_channels(intake: Intake) -> list[int]:
    """PMU channels that are sent with no value. A device whose several channels all are may yet be late."""
    channels = intake.channels
    since = np.maximum(channels.latest, intake.clock.resumed) + DELAY_MARGIN * channels.delay
    with np.errstate(invalid="ignore"):
        blank = channels.framed & (channels.blank - since >= _BLANK_FRAMES * channels.step)
    alone = np.bincount(channels.device)[channels.device] == 1
    found = np.flatnonzero(blank & (alone | (channels.per_device(1.0 - blank)[channels.device] > 0)))
    if not len(found):
        return []
    reports = intake.window.analog_reports([channels.columns[at] for at in found.tolist()])
    return found[reports >= _FEWEST_REPORTS].tolist()


def _have_stopped(intake: Intake, suspects: Ints, overdue: Floats, patience: float) -> Bools:
    """Which of these channels, all somewhat overdue, have been silent for longer than chance allows."""
    channels = intake.channels
    period, allowed = channels.step[suspects], np.full(len(suspects), np.inf)  # in periods
    columns, framed = [channels.columns[at] for at in suspects.tolist()], channels.framed[suspects]
    if framed.any():
        reports = intake.window.analog_reports([columns[at] for at in np.flatnonzero(framed)])
        allowed[framed] = np.where(reports >= _FEWEST_REPORTS, _MISSED_FRAMES, np.inf)
    if not framed.all():
        rows = intake.scans.locate([columns[at] for at in np.flatnonzero(~framed)])
        period[~framed], allowed[~framed] = _scan_habits(intake.scans.position[rows])
        # If any channel of a device has a dead band, a silence of the others proves nothing while it speaks.
        speaking = channels.per_device(channels.latest)[channels.device[suspects]]
        partial = ~framed & (speaking > channels.latest[suspects] + period / 2)
        for at in np.flatnonzero(partial & (overdue > allowed * period)).tolist():
            own = [channels.columns[k] for k in channels.of_device(columns[at].sender)]
            rows = intake.scans.locate([column for column in own if column in intake.scans.column_index])
            if np.isinf(_scan_habits(intake.scans.position[rows])[1]).any():
                allowed[at] = np.inf
    stopped: Bools = overdue > np.maximum(allowed * period, patience)
    if stopped.any():
        # Channels that stop together are one failure, though the slower ones would be sure of it later.
        latest, began = channels.latest[suspects], np.median(channels.latest[suspects[stopped]])
        devices = channels.per_device(channels.latest)[channels.device[suspects]]
        with_them = (np.abs(latest - began) <= period + patience / 4) & (devices <= latest + period / 2)
        stopped |= with_them & np.isfinite(allowed) & (overdue > _TOGETHER * period)
    return stopped


def _scan_habits(position: Floats) -> tuple[Floats, Floats]:
    """Per column: its period, and how many scans in a row it could miss by chance."""
    with np.errstate(invalid="ignore"):
        steps = np.sort(np.nan_to_num(np.diff(position), nan=np.inf, posinf=np.inf), axis=1)
    count = np.isfinite(steps).sum(axis=1)
    period = steps[np.arange(len(steps)), count // 3]
    skips = (np.isfinite(steps) & (steps > 1.6 * period[:, None])).sum(axis=1)
    # By the rule of succession, a scan is skipped with probability (skips + 1) / (count + 2).
    allowed = math.log(_BY_CHANCE) / np.log((skips + 1) / (count + 2))
    return period, np.where((count >= _FEWEST_REPORTS - 1) & (skips <= _REGULAR * count), allowed, np.inf)
