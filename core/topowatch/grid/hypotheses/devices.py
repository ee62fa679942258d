"""A whole device lies, to hide a trip or to fake one."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.hypotheses.branches import Opened
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import STRAINED, Draft, Hypothesis, Move, View, largest
from topowatch.grid.hypotheses.sensors import OUTLIER, SensorFault
from topowatch.grid.priors import DRIFT, LOG_ODDS, RATES

_SUSPECTED = 3  # substations, and pairs of them


class FalseDevice(SensorFault, frozen=True):
    """Its subject is a device. One that holds or replays its readings is the sharper case."""

    about, rate = "device", RATES.forged

    @classmethod
    def population(cls, case: Comparison) -> int:
        return max(len(case.channels.devices), case.grid.modelled_buses)

    @classmethod
    def log_likelihoods(cls, case: Comparison) -> Floats:
        if cls not in case.cache:
            devices, noise = len(case.channels.devices), np.full(case.change.shape, np.inf)
            if case.baseline:
                noise = case.summary.variance + case.baseline.summary.widened(len(noise)).variance
            size = np.hypot(*np.nan_to_num(case.summary.mean).T) + 3 * case.grid.scale
            size[::2] = 0.1
            read = np.isfinite(case.table.variance[case.meters])
            cells = np.bincount(case.device, case.cells, devices)
            # A forger could have moved a reading by any such amount, which spreads its density so much wider.
            width = np.nan_to_num(np.log1p(case.change**2 / (OUTLIER * noise)) / 2).sum(axis=1)
            # But one that fakes a trip has no such choice: the power flow gives its readings.
            width[np.isin(case.device, case.device[case.dropped])] = 0.0
            forged = (
                LOG_ODDS.forgery
                + cells * (LOG_ODDS.forged_reading - 0.5)
                - np.bincount(case.device, width, devices)
            )
            compared = np.bincount(case.device, ~np.isnan(case.change).all(axis=1), devices) > 0

            def still(variance: Floats) -> Floats:
                moved = np.nan_to_num(case.change**2 / variance, nan=1 - 2 * LOG_ODDS.forged_reading) * read
                # Stillness itself is no evidence: an honest device may fit better than its noise too.
                return -np.maximum(np.bincount(case.device, moved.sum(axis=1), devices), cells) / 2

            # A false power flow that hides a trip follows the loads as they drift.
            drifting = LOG_ODDS.forgery + still(noise + (DRIFT.load * size[:, None]) ** 2)
            case.cache[cls] = np.where(compared, np.max([still(noise), drifting, forged], axis=0), forged)
        return case.cache[cls]

    def rows(self, case: Comparison) -> Ints:
        if (key := ("rows", self.subject)) not in case.cache:
            case.cache[key] = np.flatnonzero(case.device == self.subject)
        return case.cache[key]

    def log_likelihood(self, case: Comparison) -> float:
        return float(self.log_likelihoods(case)[self.subject])

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        """Whoever opens a breaker has its device too, and an attack takes whole substations."""
        log_prior, own = Hypothesis.log_prior(self, case, earlier), set(self.buses(case))
        near = case.topology.around(own)
        shows_trip = case.dropped[self.rows(case)].any()  # and so is not hiding it
        for one in earlier:
            if isinstance(one, Opened) and not shows_trip and own.intersection(one.buses(case)):
                log_prior = max(log_prior, LOG_ODDS.hides)
            elif isinstance(one, FalseDevice) and near.intersection(one.buses(case)):
                log_prior = max(log_prior, LOG_ODDS.accomplice)
        return log_prior

    def apply(self, draft: Draft) -> None:
        super().apply(draft)
        draft.false_devices.append(self.subject)

    def buses(self, case: Comparison) -> tuple[int, ...]:
        if (FalseDevice, self.subject) not in case.cache:
            case.cache[FalseDevice, self.subject] = tuple(np.unique(case.bus[self.rows(case)]).tolist())
        return case.cache[FalseDevice, self.subject]

    def describe(self, case: Comparison) -> str:
        return f"false readings from the device {case.channels.devices[self.subject]}"

    def gain_if_dropped(self, view: View) -> float:
        return np.inf

    @classmethod
    def gains(cls, view: View) -> Floats:
        """Per device. Its rows' residuals overlap, so this is rather an upper bound."""
        case = view.case
        squares = np.bincount(case.device, view.squared_residuals, len(case.channels.devices))
        return np.minimum(squares, view.fit.solution.misfit) / 2 + cls.log_likelihoods(case)

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        for device, gain in largest(cls.gains(view), 2, 2.0):
            yield Move(gain, (cls(device),))

    @classmethod
    def close_look(cls, view: View) -> Iterator[Move]:
        """The devices that show a circuit's trip have faked it."""
        case = view.case
        rows = np.flatnonzero(case.dropped & view.problem.model.closed[case.end // 2] & ~view.ignored)
        for branch in np.unique(case.end[rows] // 2)[:_SUSPECTED].tolist():
            showing, hope = rows[case.end[rows] // 2 == branch], view.fit.solution.misfit / 2
            for buses in {tuple(np.unique(case.bus[showing])), tuple(case.topology.ends[branch])}:
                yield Move(hope, cls._at(case, *buses))

    @classmethod
    def _at(cls, case: Comparison, *buses: int) -> tuple[Hypothesis, ...]:
        return tuple(map(cls, np.unique(case.device[np.isin(case.bus, buses) & (case.cells > 0)]).tolist()))

    @classmethod
    def joint_moves(cls, view: View) -> Iterator[Move]:
        """A circuit is open and the devices at one or both of its ends hide it; or they fake its opening."""
        case, topology, hope = view.case, view.fit.topology, view.fit.solution.misfit / 2
        # What chance would not give to any channel.
        excess = (view.squared_residuals / 2 - np.log(np.count_nonzero(case.cells) + 1)).clip(0)
        suspicion, closed = cls._suspicion(view, excess), view.problem.model.closed & case.topology.closed
        both = np.sqrt(suspicion[topology.ends].prod(axis=1)) * closed
        suspected = [branch for branch, _ in largest(both, _SUSPECTED, 2.0)]
        for branch in suspected[:2]:
            yield Move(hope, cls._at(case, *topology.ends[branch].tolist()))
        # A liar with few readings strains little, but the one at the other end of its circuit does.
        beside = np.isin(np.arange(len(both)), topology.ends_at(int(suspicion.argmax())) // 2) * both
        ringed = largest(_strain_around(view, excess) * closed, 4 * _SUSPECTED, STRAINED)
        others = (branch for branch, _ in chain(ringed, largest(beside, 2 * _SUSPECTED, 2.0)))
        for branch in dict.fromkeys([*suspected, *others]):
            added = Opened(branch), *cls._at(case, *topology.ends[branch].tolist())
            yield Move(hope, added, _blamed_beside(view, branch))
        for bus, _ in largest(suspicion, _SUSPECTED, 2.0):
            without = view.of(view.support.union(devices := cls._at(case, bus)))
            gained = without.fit.solution.log_evidence - view.fit.solution.log_evidence
            branches = topology.ends_at(bus) // 2
            branches = branches[closed[branches]]
            for place, gain in largest(without.switching_gain[branches], 2, 0.0):
                yield Move(gained + gain, (Opened(int(branches[place])), *devices))

    @classmethod
    def _suspicion(cls, view: View, excess: Floats) -> Floats:
        """Per bus: about what leaving out its devices would gain."""
        case, suspicion = view.case, np.zeros(view.case.grid.buses)
        gains = np.maximum(cls.gains(view), np.bincount(case.device, excess, len(case.channels.devices)))
        np.maximum.at(suspicion, case.bus, np.where(case.cells > 0, gains[case.device], 0))
        if case.baseline:  # one that has not moved, amid others that have, is the likelier liar
            still = cls.log_likelihoods(case) > -np.bincount(case.device, case.cells, len(gains)) / 2 - 1
            suspicion *= np.where(case.buses_where(still[case.device] & (case.cells > 0)), 1.0, 0.3)
        return suspicion


def _strain_around(view: View, excess: Floats) -> Floats:
    """Per branch. Liars at its ends who agree with each other leave their neighbours with the residuals."""
    case, ends, flows = view.case, view.fit.topology.ends, view.case.end >= 0
    on_branch = np.bincount(case.end[flows] // 2, excess[flows], len(ends))
    at_bus = np.bincount(case.bus[~flows], excess[~flows], case.grid.buses)
    beyond = on_branch[:, None] + at_bus[ends[:, ::-1]] / 2
    around = at_bus + np.bincount(ends.ravel(), beyond.ravel(), len(at_bus))
    return np.sqrt(around[ends].prod(axis=1)) - on_branch / 2


def _blamed_beside(view: View, branch: int) -> tuple[Hypothesis, ...]:
    """The faults that hiding this branch would make needless, since they hide nothing themselves."""
    case = view.case
    near = case.topology.around(case.topology.ends[branch].tolist())
    near -= {bus for one in view.of_family(Opened) for bus in one.buses(case)}
    return tuple(one for one in view.of_family(SensorFault) if near.intersection(one.buses(case)))
