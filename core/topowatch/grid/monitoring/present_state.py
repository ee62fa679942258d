"""The voltages and flows now, under the topology that is believed."""

from collections.abc import Sequence

import numpy as np

from topowatch.frames import Column
from topowatch.grid.estimation.grid_model import phasors
from topowatch.grid.estimation.topology import Coupler, normally_energised
from topowatch.grid.hypotheses.comparison import Scatter
from topowatch.grid.hypotheses.operation import Level
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.monitoring.base_case import fluctuation
from topowatch.grid.monitoring.belief import Belief
from topowatch.grid.monitoring.examination import Assessment, fit_model
from topowatch.grid.priors import DRIFT
from topowatch.operating_point import OperatingPoint, Section


def operating_point(
    belief: Belief,
    columns: Sequence[Column],
    summary: Summary,
    t: float,
    last: Assessment | None,
    age_s: float,
) -> OperatingPoint:
    """It changes nothing that it is given, so it may run beside the estimator.

    `age_s` is how old the RTUs' newest scans typically are.
    """
    grid, at, channels = belief.grid, belief.grid.at, Channels(belief.grid)
    channels.add(columns)
    view = fit_model(belief, channels, summary, last).view
    topology, live, problem = view.fit.topology, view.fit.energised, view.problem
    fitted, variance = view.fitted @ np.array([1, 1j]), view.sensitivities.fitted_variance
    if (summary.read & ~summary.synchronised).any():  # the loads have walked on since the scans
        level = sum(one.variant for one in view.of_family(Level) if one.subject == Scatter.SCAN_TIME)
        variance = variance + age_s * 4.0**level * DRIFT.within_scan**2 * fluctuation(grid)
    buses, branches = slice(grid.modelled_buses), slice(grid.modelled_branches)

    reference = int((2 * grid.slack * live + (live & (topology.islands.label == 0))).argmax())
    voltage = phasors(view.fitted[at.voltage] - [view.fitted[at.voltage[reference], 0], 0]) * live
    with_reference = view.sensitivities.covariance_with(at.voltage[reference], 0)[at.voltage, 0]
    angle_variance = (variance[at.voltage, 0] + variance[at.voltage[reference], 0] - 2 * with_reference).clip(
        0
    )
    voltage_sd = (
        np.c_[np.abs(voltage) * np.sqrt(variance[at.voltage, 1]), np.sqrt(angle_variance)] * live[:, None]
    )

    # What the fit has put into a bus's balance is its shunt's, and into a transformer's drop its tap's.
    flow = fitted[at.flow].reshape(-1, 2)
    flow -= np.outer(fitted[at.series] * ~problem.model.closed, [1, -1])
    leak = -view.sensitivities.residuals[0][at.balance, 1] * view.sensitivities.linear.variance[at.balance, 1]
    shunt = (
        problem.model.shunt + 1j * (problem.model.shunt != 0) * leak / np.abs(np.where(live, voltage, 1)) ** 2
    )
    moved = np.where(
        grid.electrical.transformer & problem.model.closed[branches], view.fitted[at.drop[branches], 1], 0
    )

    read_dead = view.case.buses_where(summary.dead) | ~normally_energised(grid)
    injection, generates = fitted[at.injection] * live, grid.regulated | (grid.generation != 0)
    load = np.where(generates | ~live, grid.load * (1 + view.fitted[at.levels[0], 0]), -injection)
    sections = [
        Section(
            spare.bus,
            np.array(spare.ends) // 2,
            complex(voltage[topology.ends[branch, 1]]),
            complex(fitted[at.series[branch]]),
        )
        for branch, spare in enumerate(topology.spares, grid.modelled_branches)
        if isinstance(spare, Coupler) and not topology.closed[branch]
    ]
    return OperatingPoint(
        grid.network,
        t,
        live[buses],
        voltage[buses],
        voltage_sd[buses],
        injection[buses],
        load[buses],
        np.where(live[buses], shunt[buses], grid.electrical.bus_shunt),
        topology.status[branches],
        grid.electrical.tap * np.exp(-moved),
        flow[branches],
        (np.sqrt(variance[at.flow[::2]]) * problem.model.closed[:, None])[branches],
        tuple(sections),
        belief.dead - belief.surely_dead - {*np.flatnonzero(read_dead).tolist()},
        belief.doubted,
    )
