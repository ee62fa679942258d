"""Why a claim is made: the readings that tell, the best rival, and the devices that it rests on."""

from dataclasses import replace
from typing import Any

import numpy as np

from topowatch.arrays import Floats
from topowatch.grid.estimation.least_squares import NOTHING_REFERRED, Table, estimate_state
from topowatch.grid.estimation.measurement_model import evaluate
from topowatch.grid.hypotheses.devices import FalseDevice
from topowatch.grid.hypotheses.hypothesis import Support, in_order
from topowatch.grid.hypotheses.scorer import Scorer

CERTAIN = 1e6  # the most log odds that are given
_READINGS, _DEVICES = 6, 2
_TELLING = 1.0  # squared standard deviations
_MUCH = 0.25  # of all that the readings tell: a claim can only rest on a device that has this share
_FIELDS = (("v_ang_rad", "v_mag_pu"), ("p_pu", "q_pu"))


class Witness:
    """It speaks for one explanation, `support`."""

    def __init__(self, scorer: Scorer, support: Support) -> None:
        self._scorer, self._support, self._case = scorer, support, scorer.case
        self._problem, self._energised, *_ = scorer.problem(support)
        self._x = scorer.fits[support].solution.x
        self._fitted = evaluate(self._case.grid, self._problem.model, self._x)[0]
        self._flows: dict[Support, Floats] = {}

    def evidence(self, without: Support, rival: Support) -> dict[str, Any]:
        """`without` differs from the explanation only in the claim, and `rival` is the best that lacks it."""
        case, scorer, support = self._case, self._scorer, self._support
        table, quantity = self._problem.table, self._problem.table.quantity[case.meters]
        shift = (self._power_flow(without) - self._power_flow(support))[quantity]
        measured, error = case.summary.mean.copy(), self._fitted[quantity] - table.value[case.meters]
        if (angles := ~np.isnan(measured[::2, 0])).any():  # only their differences mean anything
            measured[::2, 0] = table.value[case.meters[::2], 0] - np.median(
                table.value[case.meters[::2], 0][angles]
            )
            shift[::2, 0] -= np.median(shift[::2, 0][angles])
        telling = shift**2 / (table.variance[case.meters] + (0.01 * shift) ** 2 + 1e-12)
        values = np.stack([measured, measured + error, measured + error + shift], axis=2)
        values[::2, 1] = np.exp(values[::2, 1])
        relit = case.summary.dead & ~self._energised[case.bus] & scorer.problem(without)[1][case.bus]
        values[relit, 1], telling[relit, 1] = (0.0, 0.0, 1.0), 1e6

        readings: list[dict[str, Any]] = []
        for cell in np.argsort(-telling.ravel(), kind="stable")[:_READINGS].tolist():
            row, part = divmod(cell, 2)
            if telling[row, part] > _TELLING or (not readings and telling[row, part] > 0):
                keys = ("node", "branch", "device", "field", "measured", "if_changed", "if_unchanged")
                entry = *case.channels.describe(row), _FIELDS[row % 2][part], *values[row, part].tolist()
                readings.append(dict(zip(keys, entry, strict=True)))
        words = dict.fromkeys(
            one.describe(case)
            for one in in_order(rival - support)
            if one.buses(case) or len(rival - support) == 1
        )
        return {
            "log_odds": float(min(scorer.score(support) - scorer.score(rival, support), CERTAIN)),
            "rival": " and ".join(list(words)[:3]) or "no change",
            "readings": readings,
            "rests_on": self._rests_on(
                np.bincount(case.device, telling.sum(axis=1)).astype(float), {without, rival}
            ),
        }

    def _rests_on(self, telling: Floats, others: set[Support]) -> list[str]:
        def score(support: Support, device: int) -> float:
            deaf = support | {FalseDevice(device)}
            return (
                self._scorer.score(deaf, support)
                - self._scorer.log_prior(deaf)
                + self._scorer.log_prior(support)
            )

        for other in others:
            self._scorer.score(other, self._support)
        return [
            self._case.channels.devices[device]
            for device in np.argsort(-telling, kind="stable")[:_DEVICES].tolist()
            if telling[device] > _MUCH * telling.sum()
            and any(score(other, device) > score(self._support, device) for other in others)
        ]

    def _power_flow(self, support: Support) -> Floats:
        """Each quantity under this support's topology, with the explanation's injections and set points."""
        if support not in self._flows:
            grid, problem = self._case.grid, self._scorer.problem(support)[0]
            pseudo, (quantity, value, variance) = slice(grid.quantities), problem.table
            table = Table(quantity[pseudo], value[pseudo].copy(), variance[pseudo])
            # After a step, a voltage that moved with the change would have stayed without it.
            moved = self._energised & (self._case.baseline is None or support == self._support)
            for rows in (grid.at.schedule[self._energised], grid.at.setpoint[moved], grid.at.levels):
                table.value[rows] = self._fitted[rows]
            solution = estimate_state(replace(problem, table=table, referred=NOTHING_REFERRED), self._x)
            self._flows[support] = evaluate(grid, problem.model, solution.x)[0]
        return self._flows[support]
