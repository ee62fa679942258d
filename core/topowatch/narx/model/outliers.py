"""Wild cells, such as glitches and sentinels. They are treated as missing, unless other nodes respond."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import median_filter

from topowatch.arrays import Bools, Floats
from topowatch.narx.model.record import Record

_FEWEST = 12  # frames
_APART = 5.0  # times as far from a node's median as all the nearer values
_MOST_APART = 0.25  # of a node's values
_SPIKE = 5.0  # typical steps away from the median of the frames around it
_BRIEF = 3  # frames, both in a spike and before a response
_SPELL = 21  # frames
_CLIPPED, _ECHO = 4.0, 5.0  # standard scores: of one response, and of all together; so one is not enough


def wild_cells(record: Record) -> Bools:
    """(nodes, frames)."""
    if len(record) < _FEWEST:
        return np.zeros(record.values.shape, bool)
    apart = _unanswered(record, _apart(record))
    rest = record.without(apart)
    return apart | _unanswered(rest, _spikes(rest))


def running_median(values: Floats, width: int) -> Floats:
    """Along each row. scipy is several times faster on one dimension than on two."""
    return np.array([median_filter(row, width, mode="mirror") for row in values])


def _apart(record: Record) -> Bools:
    """Values beyond a wide gap in a node's distribution, if they are brief or all the same."""
    found = np.zeros(record.values.shape, bool)
    for node in np.flatnonzero(record.known.sum(axis=1) >= _FEWEST):
        values = record.values[node]
        distance = np.abs(values - np.median(values[record.known[node]]))
        ranked = np.sort(distance[record.known[node]])
        ranked = ranked[-int(_MOST_APART * len(ranked)) - 1 :]
        if len(gaps := np.flatnonzero((ranked[1:] > _APART * ranked[:-1]) & (ranked[:-1] > 0))):
            far = distance > ranked[gaps[0]]
            run = np.cumsum(~far)
            # A series may well start far out, and take some frames to settle.
            starting = np.bincount(run, far & (record.depth < _BRIEF))[run] > 0
            far &= ~starting | (distance > ranked[gaps[0]] * _APART**2)
            run = np.cumsum(~far)
            brief = np.bincount(run, far)[run] <= _BRIEF
            found[node] = far & (brief | (values == np.roll(values, 1)) | (values == np.roll(values, -1)))
    return found


def _spikes(record: Record) -> Bools:
    """Hampel's filter. A series may well start or end far out, so its ends are spared."""
    values, width, found = record.filled, 2 * _BRIEF + 1, np.zeros(record.values.shape, bool)
    inner = record.depth[width - 1 :] >= width - 1
    if inner.any():
        step = _typical(np.diff(values)[:, record.depth[1:] > 0])
        # In a loud spell, large steps are the rule.
        step = np.maximum(step, running_median(np.abs(np.diff(values)), _SPELL) / 0.675)
        around = np.sort(sliding_window_view(values, width, axis=1))[:, :, _BRIEF]
        far = np.abs(values[:, _BRIEF:-_BRIEF] - around) > _SPIKE * step[:, _BRIEF - 1 : -_BRIEF]
        # The crest of a smooth wave is far from the median too, but is reached by ordinary steps.
        sudden = sliding_window_view(np.abs(np.diff(values)) > (_SPIKE - 1) * step, _BRIEF, axis=1).any(
            axis=2
        )
        found[:, _BRIEF:-_BRIEF] = far & inner & np.asarray(sudden)[:, :-_BRIEF]
    return found


def _unanswered(record: Record, suspect: Bools) -> Bools:
    """Without the cells of a node whose outliers keep moving another node, and without those responses."""
    suspect = suspect & record.known & ~record.held
    onsets = suspect & ~np.roll(suspect, 1, axis=1)
    wild, last = suspect.copy(), len(record) - 1
    if not len(sources := np.flatnonzero(onsets.sum(axis=1) > 1)):
        return wild
    change = record.filled - record.filled.take(record.earlier(1), axis=1)
    score = (change / _typical(change)).clip(-_CLIPPED, _CLIPPED)
    for source in sources:
        (frames,) = np.nonzero(onsets[source])
        # A node that was hit in the same frame only comes back afterwards.
        way = np.sign(change[source, frames]) * (np.abs(score[:, frames]) < _CLIPPED) * ~suspect[:, frames]
        later = (frames + np.arange(1, _BRIEF + 1)[:, None]).clip(max=last)
        echo = np.abs((score[:, later] * way[:, None]).sum(axis=2)).max(axis=1) / np.sqrt(len(frames))
        if (responding := echo > _ECHO).any():
            wild[source] = False
            wild[np.ix_(responding, later.ravel())] = False
    return wild


def _typical(changes: Floats) -> Floats:
    """Each node's standard deviation, were its changes normal; infinite if it mostly stands still."""
    sd = np.quantile(np.abs(changes), 0.9, axis=1, keepdims=True) / 1.645
    return np.where(sd > 0, sd, np.inf)
