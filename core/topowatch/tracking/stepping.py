"""Clocks that step back, as at a leap second, so that a device stamps new readings with old times."""

import numpy as np

from topowatch.tracking.channels import Channels
from topowatch.tracking.columns import Sample, Subsets, indices

LEAP_S = 1.0
_SLACK = 3.0  # periods, since a frame or two may be lost at the step
_MOST_HELD = 20_000


class Stepping:
    """A repeated second is put right. After any other step, the device's readings are in doubt.

    One reading that contradicts the past is a stray. A second one that follows on from it is a step.
    """

    def __init__(self, channels: Channels) -> None:
        self._held: dict[int, Sample] = {}  # the first contradicting sample, by its first column
        self._channels, self._subsets = channels, Subsets()
        self.active = False  # whether any channel has an offset or is in doubt

    def refresh(self) -> None:
        self.active = bool(self._channels.offset.any() or self._channels.doubt.any())

    def corrected(self, sample: Sample) -> list[Sample]:
        """The sample's parts at their true times."""
        channels = self._channels
        at = np.array([channels.column_index.get(column, -1) for column in sample.columns])
        stepped = (at >= 0) & (channels.offset[at] > 0)
        # A clock that skips a second has come back to the others'.
        own = at[stepped]
        skipped = sample.t + channels.offset[own] - channels.latest[own] - LEAP_S
        back = (skipped > -channels.step[own] / 2) & (skipped < _SLACK * channels.step[own])
        if back.any():
            channels.offset[own], stepped[:] = 0, False
            self.refresh()
        parts = [self._subsets.of(sample, kept) for kept in (~stepped, stepped)]
        return [part for part in (parts[0], parts[1]._replace(t=sample.t + LEAP_S)) if part.columns]

    def is_in_doubt(self, sample: Sample, lag: float) -> bool:
        places, _ = self._channels.find(sample)
        limit = self._channels.doubt[places].max(initial=0)
        if 0 < limit < lag:
            return True
        if limit:
            self._channels.doubt[places] = 0
            self.refresh()
        return False

    def contradiction(self, sample: Sample) -> list[Sample]:
        """Note a sample with new values at an old time. If a second was repeated, the samples to take."""
        channels = self._channels
        places = indices(channels.find(sample)[0])
        latest, period = float(channels.latest[places].max()), float(channels.step[places].min())
        first = self._held.pop(key := int(places[0]), None)
        if first is None or not 0 < sample.t - first.t <= _SLACK * period or first.bulk != sample.bulk:
            if len(self._held) < _MOST_HELD:
                self._held[key] = sample
            return []
        own = [at for device in {c.sender for c in sample.columns} for at in channels.of_device(device)]
        step = latest + period - first.t
        is_leap = abs(step - LEAP_S) < min(_SLACK * period, LEAP_S / 2) and not channels.offset[own].any()
        if is_leap:
            channels.offset[own] = LEAP_S
        else:
            channels.doubt[own] = channels.delay[own].max() + step / 2
        self.refresh()
        return [one._replace(t=one.t + LEAP_S) for one in (first, sample)] if is_leap else []
