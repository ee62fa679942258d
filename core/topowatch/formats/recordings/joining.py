"""How the series of several files meet, and the runs of rows of one."""

from collections.abc import Sequence

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.formats.recordings.series import repeats
from topowatch.formats.recordings.spool import Series
from topowatch.formats.tables.cells import natural_order

Labelled = Sequence[tuple[str, Series]]  # the label is "" where a table gives none

_LOOK_BACK = 1000  # frames, enough to tell a series' pace


def join_files(files: Sequence[Labelled]) -> Labelled:
    """Join series by label. One with no label joins the first that it does not contradict."""
    labelled: dict[str, Series] = {}
    for label, part in (series for file in files for series in file if series[0]):
        labelled[label] = (
            overlay(labelled[label], _snapped(part, labelled[label])) if label in labelled else part
        )
    joined = sorted(labelled.items(), key=lambda found: (found[1].t[0], natural_order(found[0])))
    for file in files:
        first = 0  # a file's own series stay apart, and in their order
        for part in (part for label, part in file if not label):
            for place, (label, base) in enumerate(joined[first:], first):
                if _agree(base, snapped := _snapped(part, base)):
                    joined[place], first = (label, overlay(base, snapped)), place + 1
                    break
            else:
                joined.append(("", part))
                first = len(joined)
    return joined


def continued(base: Series, more: Series) -> Series | None:
    """A series and the next rows of its file; None if they contradict it."""
    snapped = _snapped(more, base)
    if not _agree(base, snapped):
        return None
    both = overlay(base, snapped)
    t = both.t.copy()  # a frame that was cut in two has the time of its earliest row
    t[both.t.searchsorted(snapped.t)] = np.minimum(more.t, snapped.t)
    return both.moved(t)


def overlay(base: Series, other: Series) -> Series:
    cut = base.t.searchsorted(other.t[0])
    t = np.r_[base.t[:cut], np.union1d(base.t[cut:], other.t)]
    return Series(t, base.pieces + other.pieces, base.exact or other.exact)


def _agree(base: Series, other: Series) -> bool:
    channels = range(min(p.channels.start for p in other.pieces), max(p.channels.stop for p in other.pieces))
    for batch in other.batches():
        t = other.t[batch]
        shared = slice(base.t.searchsorted(t[0]), base.t.searchsorted(t[-1], "right"))
        frame, channel, value = base.read(shared, channels)
        if len(frame):
            own_frame, own_channel, own_value = other.read(batch)
            place = np.unique(np.r_[base.t[shared][frame], t[own_frame]], return_inverse=True)[1]
            later, earlier = repeats(place * (1 << 31) + np.r_[channel, own_channel])
            value = np.r_[value, own_value]
            if ((value[later] != value[earlier]) & (later >= len(frame)) & (earlier < len(frame))).any():
                return False
    return True


def _snapped(other: Series, base: Series) -> Series:
    """Move to each time of `base` the nearest of `other`, if it lies within a quarter of a frame."""
    if other.exact or base.exact:
        return other
    t, grid = other.t, base.t[max(base.t.searchsorted(other.t[0]) - _LOOK_BACK, 0) :]
    frame_s = min((float(np.median(np.diff(times))) for times in (t, grid) if len(times) > 1), default=0.0)
    nearest = _nearest(t, grid)
    mutual = _nearest(grid, t)[nearest] == np.arange(len(t))
    return other.moved(np.where(mutual & (np.abs(grid[nearest] - t) <= frame_s / 4), grid[nearest], t))


def _nearest(t: Floats, grid: Floats) -> Ints:
    return np.searchsorted(grid[:-1] + np.diff(grid) / 2, t)
