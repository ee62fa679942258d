"""Which series a reading belongs to, and which frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from topowatch.arrays import Floats, Ints
from topowatch.errors import InputError
from topowatch.formats.tables.times import CALENDAR

_FEW = 1 / 4  # of the readings: fewer repeats than this are slips within one run
_MOST_INTERLEAVED = 9  # series; more rows at each time are likelier to have stamps that are too coarse
_MANY_SERIES = 100
_STAMP_UNITS = {1.0: "second", 60.0: "minute"}


class Readings(NamedTuple):
    """A table's readings. Of two for one channel and time, the first stands."""

    t: Floats  # per row
    owner: Ints  # per row: the node or the tag that it is about. A wide table has one owner
    row: Ints  # per reading, as are the rest
    channel: Ints
    value: Floats

    def split(self, codes: Ints) -> Iterator[tuple[int, "Readings"]]:
        """The rows that have each code, if they hold a reading."""
        if len(self.row) and (codes == codes[0]).all():
            yield int(codes[0]), self
            return
        rows_of = pd.Series(codes).groupby(codes).indices
        for code, own in pd.Series(self.row).groupby(codes[self.row]).indices.items():
            rows = rows_of[code]
            row = rows.searchsorted(self.row[own])
            yield int(code), Readings(self.t[rows], self.owner[rows], row, self.channel[own], self.value[own])

    def repeated(self) -> tuple[Ints, Ints]:
        """The readings whose time and channel came before, and where they last came."""
        return repeats(pd.factorize(self.t)[0][self.row] * (self.channel.max() + 1) + self.channel)

    def contradictions(self) -> int:
        later, earlier = self.repeated()
        return int((self.value[later] != self.value[earlier]).sum())


def repeats(key: Ints) -> tuple[Ints, Ints]:
    """The places whose key came before, and where it last came."""
    order = np.argsort(key, kind="stable") if (np.diff(np.sort(key)) == 0).any() else key[:0]
    again = key[order[1:]] == key[order[:-1]]
    return order[1:][again], order[:-1][again]


def tell_apart(readings: Readings, *, grid: bool, labelled: bool) -> tuple[list[Readings], str]:
    """The series of rows that give some reading two values, and a warning if that was a guess.

    Time may have started again, a few stamps may be repeated within one run, the stamps may be too coarse for
    the rate, or several runs may have been sorted by time. A `grid` has no such runs.
    """
    t, (later, earlier) = readings.t, readings.repeated()
    stamp = pd.factorize(t)[0] * (readings.owner.max() + 1) + readings.owner
    turn = pd.Series(stamp).groupby(stamp).cumcount().to_numpy()
    before = _previous(readings.owner)
    step = np.where(before < 0, np.nan, t - t[before])
    # An event's time comes twice or thrice, and the time before it only once.
    isolated = (turn[before] == 0) | (step == 0)
    twice, most = before[(turn == 1) & (step == 0)], int(turn[readings.row].max()) + 1
    events = most <= 3 and (isolated[twice] & (before[twice] >= 0)).sum() > len(twice) / 2
    few = events or len(later) < _FEW * len(readings.row)
    runs = _runs(readings, later, earlier, _previous(stamp), step)
    restarted = len(np.unique(readings.owner[step < 0])) > 0.75 * len(np.unique(readings.owner))
    # The state after an event stands, so the one before goes last.
    superseded = earlier[(step[readings.row[later]] == 0) & isolated[readings.row[earlier]] & (not labelled)]
    order = np.argsort(np.isin(np.arange(len(readings.row)), superseded), kind="stable")
    after = Readings(t, readings.owner, readings.row[order], readings.channel[order], readings.value[order])
    if not labelled and 0 < runs[-1] <= turn[np.isfinite(t)].max() and (restarted or not few):
        many = f"time starts again {runs[-1]:,} times, so the rows were read as that many separate series"
        return [part for _, part in after.split(runs)], many * bool(runs[-1] >= _MANY_SERIES)
    if few:
        return [after], ""

    stamps = np.unique(t[readings.row])
    unit = _STAMP_UNITS.get(np.diff(stamps).min(initial=np.inf)) if not (stamps % 1).any() else None
    coarse = not runs[-1] and (grid or (unit and CALENDAR[0] < stamps[0] < CALENDAR[1]))
    shared = f"up to {most} rows share each time stamp"
    if coarse and unit and (spread := _spread(t, stamp, turn, stamps)) is not None:
        return [readings._replace(t=spread)], f"{shared}, so they were spread evenly over its {unit}"
    if labelled and not coarse:
        return [readings], ""
    if coarse or ((grid or not runs[-1]) and most > _MOST_INTERLEAVED):
        raise InputError(
            f"{shared} and differ, so the stamps are too coarse to put them in order; export the times "
            "with their fractions, or tell the rows apart with a column called series" + " or device" * grid
        )
    guess = f"{shared}, so they were read as {most} separate series; a column called series would settle it"
    return [part for _, part in readings.split(turn)], guess


def _previous(key: Ints) -> Ints:
    previous, (later, earlier) = np.full(len(key), -1), repeats(key)
    previous[later] = earlier
    return previous


def _runs(readings: Readings, later: Ints, earlier: Ints, repeated: Ints, step: Floats) -> Ints:
    """Each row's run, if a new one begins where a channel returns to an earlier time with another value."""
    t, owner, row, _, value = readings
    differ = value[later] != value[earlier]
    clash = np.full(len(t), -1)  # the latest earlier row that this one contradicts
    np.maximum.at(clash, row[later[differ]], row[earlier[differ]])
    start, starts = 0, np.zeros(len(t), np.intp)
    for at in np.flatnonzero((clash >= 0) & (step != 0)).tolist():
        if clash[at] >= start:
            # In a game, the first rows of a new series may equal the old ones by chance.
            cut = at
            while repeated[cut - 1] >= start and (t[cut - 1] == t[at]) != (owner[cut - 1] == owner[at]):
                cut -= 1
            start, starts[cut] = cut, 1
    return starts.cumsum()


def _spread(t: Floats, stamp: Ints, turn: Ints, stamps: Floats) -> Floats | None:
    """Evenly spaced times, unless rows are lacking: then nobody can tell which rows are of one frame."""
    count = pd.Series(stamp).groupby(stamp).transform("size").to_numpy()
    fullest = pd.Series(count).groupby(t, dropna=False).transform("max").to_numpy()
    inner, most = (t > stamps[0]) & (t < stamps[-1]), count[np.isfinite(t)].max()
    if not inner.any() or ((count != np.where(inner, most, fullest)) & np.isfinite(t)).any():
        return None
    if np.nanargmin(t) > np.nanargmax(t):  # the newest row comes first
        turn = count - 1 - turn
    return t + np.diff(stamps).min() * (turn + (t == stamps[0]) * (most - count)) / most


def settle_jitter(readings: Readings) -> Floats:
    """Give the rows of one frame one time, their earliest, where they lie within a quarter of a frame."""
    t, owner, row, channel, _ = readings
    times, owners = np.unique(t[row]), np.count_nonzero(np.bincount(owner))
    # The devices of a wide table may each have rows of their own.
    full = len(times) * (owners if owners > 1 else 0.75 * np.count_nonzero(np.bincount(channel)))
    if full <= (len(t) if owners > 1 else len(row)):
        return t
    channels, place = np.divmod(np.sort(channel * len(times) + times.searchsorted(t)[row]), len(times))
    consecutive = (np.diff(channels) == 0) & (np.diff(place) > 0)
    if not consecutive.any():
        return t
    earlier, later = place[:-1][consecutive], place[1:][consecutive]
    quarter = np.median(times[later] - times[earlier]) / 4
    opens = np.r_[True, np.diff(times) > quarter]
    frame, first = opens.cumsum() - 1, times[opens]
    one = times[np.r_[opens[1:], True]] - first <= quarter
    one[frame[later[frame[earlier] == frame[later]]]] = False  # two readings of one channel
    return np.where(one[frame], first[frame], times)[times.searchsorted(t).clip(max=len(times) - 1)]
