"""The channels that are left out, and their way back."""

import numpy as np

from topowatch.arrays import Ints
from topowatch.grid.circuits import Grid
from topowatch.grid.episode import Episode
from topowatch.grid.examiner import Survey
from topowatch.grid.inquiry import Fault, offset
from topowatch.posterior import Suspect

_AGREES = 14.0  # squared standard deviations
_BIAS = 0.006


class Suspects:
    """Channels go by their meter rows."""

    def __init__(self) -> None:
        self.unwell: dict[int, str] = {}  # by their readings alone
        self.convicted: dict[int, Fault] = {}  # by the physics
        self.since: dict[int, float] = {}

    def convict(self, episode: Episode) -> None:
        self.convicted |= {row: fault for row, fault in episode.faults.items() if episode.fits}

    def left_out(self, grid: Grid) -> Ints:
        reasons = {row: fault.reason for row, fault in self.convicted.items()} | self._unwell
        # Power is worked out from the voltage, but a clock turns the current with it.
        buses = [
            row for row, reason in reasons.items() if row < grid.buses and reason not in ("clock", "missing")
        ]
        derived = grid.buses + np.flatnonzero(np.isin(np.r_[np.arange(grid.buses), grid.end_bus], buses))
        rows = np.array([row for row, reason in reasons.items() if reason != "missing"], np.int64)
        return np.union1d(rows, derived)

    def acquit(self, survey: Survey) -> bool:
        """Let back the channels that agree with the rest again, and say whether there were any."""
        found, summary, grid = survey.inquiry.screen, survey.everything, survey.inquiry.grid
        recovered = []
        for row, fault in self.convicted.items():
            off = np.nan_to_num(offset(row < grid.buses, summary.mean[row], found.fitted[row]))
            size = 1 if row < grid.buses else np.hypot(*found.fitted[row]) + grid.scale
            variance = found.fitted_variance[row] + summary.variance[row] + (_BIAS * size) ** 2
            healthy, faulty = (off**2 / variance).sum(), ((off - fault.offset) ** 2 / variance).sum()
            if not np.isnan(summary.mean[row]).all() and healthy < min(_AGREES, faulty):
                recovered.append(row)
        for row in recovered:
            del self.convicted[row]
        return bool(recovered)

    def listed(self, grid: Grid, episode: Episode | None, t: float) -> list[Suspect]:
        """One entry for each bus or circuit end."""
        faults = (episode.faults if episode else {}) | self.convicted
        dead = dict.fromkeys(episode.dead_sensors if episode else (), "zero")
        reasons = {row: fault.reason for row, fault in faults.items()} | dead | self._unwell
        began = episode.since if episode else t
        self.since = {row: self.since.get(row, t if row in self._unwell else began) for row in reasons}
        listed: dict[tuple[str, str | None], Suspect] = {}
        for row in sorted(reasons):
            node, branch = channel_of(grid, row)
            listed.setdefault(
                (node, branch), Suspect(node=node, branch=branch, reason=reasons[row], since=self.since[row])
            )
        return list(listed.values())

    @property
    def _unwell(self) -> dict[int, str]:
        return {row: reason for row, reason in self.unwell.items() if reason != "dark"}


def channel_of(grid: Grid, row: int) -> tuple[str, str | None]:
    if row < grid.rows.flow:
        return grid.network.nodes[row % grid.buses], None
    end = row - grid.rows.flow
    return grid.network.nodes[grid.end_bus[end]], grid.branch_ids[end // 2]
