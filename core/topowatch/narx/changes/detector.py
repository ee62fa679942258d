"""A running sum of each node's squared prediction errors, which says when its residual has moved."""

from collections.abc import Mapping

import numpy as np

from topowatch.arrays import Floats
from topowatch.narx.model.record import Record
from topowatch.narx.model.terms import Term
from topowatch.narx.selection.fit import NodePosterior

_ALLOWANCE = 1.3  # times the noise's variance: the sum is tuned to a variance 1.7 times as large
_ALARM = 40.0
_PRECISION = 1e-6  # of a node's movement: a smaller error is rounding


def accumulate(sums: Floats, fits: Mapping[int, NodePosterior], record: Record, new: int) -> list[int]:
    """Add the last `new` frames to `sums`, and return the nodes whose sums have run over."""
    excess = np.zeros((len(sums), new))
    for node, fit in fits.items():
        equation = fit.equation
        rows = (record.known[node] & ~record.held[node] & record.complete([Term(node), *equation.terms]))[
            -new:
        ]
        sd = np.maximum(
            equation.noise_sd,
            _PRECISION * np.abs(record.filled[node, -new:] - record.filled[node, 0]) + 1e-100,
        )
        error = np.nan_to_num(equation.residual(record, node)[-new:] / sd).clip(-_ALARM, _ALARM)
        excess[node] = np.where(rows, error**2 - _ALLOWANCE, 0.0)
    for frame in excess.T:
        np.maximum(sums + frame, 0.0, out=sums)
    (alarmed,) = np.nonzero(sums > _ALARM)
    sums[alarmed] = 0.0
    return list(map(int, alarmed))
