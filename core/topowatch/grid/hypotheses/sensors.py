"""A channel has failed, or a clock is off.

Their rows are left out of the fit. They count as if they had fitted a grid in which nothing happened, less a
fixed cost, since a false reading can be anything that a true one could be.
"""

from collections.abc import Iterator

import numpy as np

from topowatch.arrays import Floats, Ints
from topowatch.grid.estimation.grid_model import pairs
from topowatch.grid.estimation.measurement_model import unknowns
from topowatch.grid.hypotheses.comparison import Comparison
from topowatch.grid.hypotheses.hypothesis import Draft, Hypothesis, Move, Turn, View, largest
from topowatch.grid.hypotheses.operation import tried
from topowatch.grid.priors import LOG_ODDS, RATES

OUTLIER = 16.0  # a squared normalised residual
_GROSS = np.array([0.6, 0.15])  # an error in a voltage's angle and log magnitude
_ERROR_OF_ERROR = 0.02
_MANY = 6  # more bad channels than this are taken together


class SensorFault(Hypothesis, frozen=True):
    """Its subject is a channel, unless it says otherwise."""

    about, turn = "channel", Turn.SENSOR

    @classmethod
    def population(cls, case: Comparison) -> int:
        return max(case.channels_read, case.grid.modelled_buses)  # few sensors fail no more often

    def rows(self, case: Comparison) -> Ints:
        """The channels that it spoils."""
        return np.array([self.subject])

    def log_likelihood(self, case: Comparison) -> float:
        return LOG_ODDS.bad_channel - case.cells[self.rows(case)].sum() / 2

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        first = not any(isinstance(one, SensorFault) for one in earlier)
        coincides = bool(case.baseline) and any(one.mimics_topology and one.buses(case) for one in earlier)
        unprompted = case.log_odds == LOG_ODDS.without_step
        return super().log_prior(case, earlier) + first * (
            LOG_ODDS.coincidence * coincides + LOG_ODDS.fault_without_step * unprompted
        )

    def apply(self, draft: Draft) -> None:
        draft.ignored.append(self.rows(draft.case))
        draft.log_likelihood += self.log_likelihood(draft.case)

    def buses(self, case: Comparison) -> tuple[int, ...]:
        return (int(case.bus[self.subject]),)

    def describe(self, case: Comparison) -> str:
        node, branch, _ = case.channels.describe(self.subject)
        return f"a faulty meter at bus {node}" + (f", on circuit {branch}" if branch else "")

    def gain_if_dropped(self, view: View) -> float:
        others = (one for one in view.support if isinstance(one, SensorFault) and one.channel is None)
        if any(one != self and self.subject in one.rows(view.case) for one in others):  # its device's
            return np.inf
        rows, table = view.case.meters[self.rows(view.case)], view.problem.table
        spread = view.case.table.variance[rows] + view.sensitivities.fitted_variance[table.quantity[rows]]
        squares = (table.value[rows] - view.fitted[table.quantity[rows]]) ** 2 / spread
        return float(-squares.max() / 2 - self.log_likelihood(view.case))


class BadChannel(SensorFault, frozen=True):
    """For a voltage, the variant is its error, as an angle and a log ratio."""

    rate, further_rate = RATES.channel, 0.3  # mistakes of wiring and scale come in batches

    @property
    def channel(self) -> int:
        return self.subject

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        """A meter on an open circuit has no current to misread."""
        idle = case.reads_flow[self.subject] and not case.topology.closed[case.end[self.subject] // 2]
        return super().log_prior(case, earlier) + LOG_ODDS.coincidence * bool(idle)

    def apply(self, draft: Draft) -> None:
        super().apply(draft)
        if self.subject % 2 == 0:  # the powers that were worked out from it have the same error
            case, error = draft.case, complex(*self.variant[::-1])
            rows = case.meters[case.summary.depending_on(self.subject, case.channels)[1:]]
            power = draft.table.value[rows] @ np.array([1, 1j]) * np.exp(-error)
            draft.table.value[rows] = pairs(power)
            draft.table.variance[rows] += (min(abs(error), _ERROR_OF_ERROR) * np.abs(power)[:, None]) ** 2

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        case, squares = view.case, view.squared_residuals
        gains = squares / 2 + LOG_ODDS.bad_channel - case.cells / 2
        for place, gain in largest(gains[1::2], tried(case), 2.0):
            yield Move(gain, (cls(2 * place + 1),))
        derived = np.bincount(case.channels.site[: len(gains)], squares * case.summary.derived, len(gains))
        for place, gain in largest(gains[::2], tried(case), 2.0):
            row, (score, information) = case.meters[2 * place], view.sensitivities.residuals
            error = (
                case.table.value[row] - unknowns(case.grid, case.start).voltage[case.bus[2 * place]]
            ) * np.isfinite(case.table.variance[row])
            error[0] *= case.grid.has_operating_point or bool(case.baseline)
            # A gross error bends the fit through its powers, and shows better against where the fit began.
            subtle = score[row] / (np.diagonal(information[row]) + 1e-9)
            error = np.where(
                np.abs(error) > _GROSS,
                error,
                0 if (np.abs(error) > _GROSS).any() else subtle.clip(-_GROSS[0], _GROSS[0]),
            )
            yield Move(gain + derived[2 * place] / 2, (cls(2 * place, tuple(error.round(3).tolist())),))
        outliers = [2 * place + 1 for place, _ in largest(squares[1::2], len(squares), OUTLIER)]
        if not case.baseline and len(outliers) > max(_MANY, int(np.count_nonzero(case.cells[1::2])) // 5):
            for part in (outliers, outliers[: len(outliers) // 2]):
                yield Move(min(float(gains[part].sum()), view.fit.solution.misfit / 2), tuple(map(cls, part)))


class ZeroChannel(SensorFault, frozen=True):
    """A dead current transformer reads zero just as sharply as an open circuit does."""

    rate = RATES.zero

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        return super().log_prior(case, earlier) + max(case.log_odds, LOG_ODDS.at_start) * (not case.baseline)

    def log_likelihood(self, case: Comparison) -> float:
        variance = case.table.variance[case.meters[self.subject]]
        return float(-(np.log(variance[variance < np.inf]) + 1).sum() / 2)

    def apply(self, draft: Draft) -> None:
        draft.table.variance[draft.case.meters[self.subject]] = np.inf
        draft.log_likelihood += self.log_likelihood(draft.case)

    def gain_if_dropped(self, view: View) -> float:
        return np.inf

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        """Left out, a row with variance s and information M also gains -log(s M) / 2 in each number."""
        case, found = view.case, view.sensitivities
        for channel, square in largest(view.squared_residuals * case.reads_nothing, tried(case), 9.0):
            row = case.meters[channel]
            read = np.isfinite(variance := found.linear.variance[row])
            checked = (variance[read] * np.diagonal(found.residuals[1][row])[read]).clip(1e-8)
            yield Move((square - float((np.log(checked) + 1).sum())) / 2, (cls(channel),))


class ClockFault(SensorFault, frozen=True):
    """A wrong clock turns a PMU's voltage and currents alike, so its powers are sound."""

    rate = RATES.clock

    def log_prior(self, case: Comparison, earlier: list[Hypothesis]) -> float:
        log_prior = super().log_prior(case, earlier)
        return (
            max(log_prior, LOG_ODDS.another_clock)
            if any(isinstance(one, ClockFault) for one in earlier)
            else log_prior
        )

    def log_likelihood(self, case: Comparison) -> float:
        return LOG_ODDS.bad_channel / 2 - case.cells[self.subject] / 2

    def describe(self, case: Comparison) -> str:
        return f"a wrong clock at bus {case.channels.describe(self.subject)[0]}"

    @classmethod
    def screen(cls, view: View) -> Iterator[Move]:
        squares = cls._squares(view)
        gains = (
            np.where(squares > 0.8 * view.squared_residuals[::2], squares, 0) / 2 + LOG_ODDS.bad_channel / 2
        )
        for place, gain in largest(gains, tried(view.case), 2.0):
            yield Move(gain, (cls(2 * place),))

    @classmethod
    def joint_moves(cls, view: View) -> Iterator[Move]:
        """Neighbours that share a time source vouch for each other, so all the strained angles are left out.

        Those that then agree with the rest are put back.
        """
        squares = cls._squares(view)
        strained = [cls(2 * place) for place, _ in largest(squares, len(squares), OUTLIER)]
        if 2 < len(strained) < np.count_nonzero(squares) / 2:
            loose = view.of(view.support.union(strained))
            gained = loose.fit.solution.log_evidence - view.fit.solution.log_evidence
            yield Move(gained, tuple(one for one in strained if one.gain_if_dropped(loose) < -OUTLIER / 2))

    @staticmethod
    def _squares(view: View) -> Floats:
        """Per site: its angle's squared normalised residual."""
        score, information = (part[view.case.meters[::2]] for part in view.sensitivities.residuals)
        return score[:, 0] ** 2 / (information[:, 0, 0] + 1e-3)
