"""The solver's maths, each against a plain computation of the same thing."""

from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from topowatch.formats.networks import read_network
from topowatch.frames import Column
from topowatch.grid.estimation.grid_model import Grid, phasors
from topowatch.grid.estimation.least_squares import EstimationProblem, estimate_state
from topowatch.grid.estimation.measurement_model import dependence, evaluate, unknowns
from topowatch.grid.estimation.sensitivities import Sensitivities
from topowatch.grid.estimation.topology import OPEN, Topology
from topowatch.grid.hypotheses.branches import Opened
from topowatch.grid.hypotheses.comparison import Earlier
from topowatch.grid.hypotheses.operation import LoadChange
from topowatch.grid.hypotheses.scorer import Scorer
from topowatch.grid.hypotheses.tables import with_model
from topowatch.grid.measurements.channels import Channels
from topowatch.grid.measurements.summary import Summary
from topowatch.grid.monitoring.base_case import fluctuation, power_flow
from topowatch.grid.monitoring.examination import has_moved

NOTHING = frozenset()


@pytest.fixture(scope="module")
def scorer():
    """IEEE-14, with noisy PMUs at four buses."""
    grid, rng = Grid.of(read_network("ieee14")), np.random.default_rng(0)
    channels, x = Channels(grid), power_flow(grid)
    channels.add([Column(node) for node in ("2", "6", "9", "13")])
    summary, true = Summary.blank(8), unknowns(grid, x)
    summary.mean[::2], summary.mean[1::2] = true.voltage[channels.bus[::2]], true.injection[channels.bus[::2]]
    summary.mean[:] += rng.normal(0, 0.003, (8, 2))
    summary.variance[:], summary.synchronised[:] = 1e-6, True
    return Scorer(
        with_model(Topology(grid), channels, summary, x, fluctuation(grid), 0.0, Earlier.nothing(grid))
    )


def exact_impedances(view):
    return view.problem.errors._replace(impedance=0 * view.problem.errors.impedance)


def dense_jacobian(problem, x):
    grid = problem.topology.grid
    h, jacobian = evaluate(grid, problem.model, x)
    dense = np.zeros((grid.quantities, 2, x.size))
    for quantity, terms in enumerate(dependence(grid, problem.topology.ends)):
        for term, place in enumerate(terms[:3]):
            if place >= 0:
                dense[quantity, :, place : place + 2] += jacobian[quantity, :, 2 * term : 2 * term + 2]
    return h, dense


def test_the_jacobian_agrees_with_finite_differences(scorer):
    problem, grid = scorer.problem(NOTHING)[0], scorer.case.grid
    x = scorer.case.start + np.random.default_rng(1).normal(0, 0.02, scorer.case.start.shape)
    dense, used = dense_jacobian(problem, x)[1], np.ones(grid.quantities, bool)
    used[grid.at.drop[~problem.model.closed]] = False  # an open branch's drop is that at no flow
    for place, step in enumerate(1e-6 * np.eye(x.size)):
        higher, lower = (evaluate(grid, problem.model, x + way * step.reshape(x.shape))[0] for way in (1, -1))
        assert dense[used, :, place] == pytest.approx(((higher - lower) / 2e-6)[used], abs=1e-6)


def test_the_flows_are_those_of_the_admittance_form(scorer):
    grid, view = scorer.case.grid, scorer.view(NOTHING)
    problem = replace(view.problem, errors=exact_impedances(view))
    problem.table.variance[grid.at.drop] = 1e-14
    x = estimate_state(problem, estimate_state(problem, view.x).x).x
    voltage = phasors(unknowns(grid, x).voltage)[problem.topology.ends[: grid.modelled_branches]]
    expected = voltage * np.einsum("kij,kj->ki", grid.electrical.admittance, voltage).conj()
    flows = evaluate(grid, problem.model, x)[0][grid.at.flow] @ np.array([1, 1j])
    assert flows[: expected.size] == pytest.approx(expected.ravel(), abs=1e-4)


def test_the_evidence_is_the_meters_density_under_the_linearised_prior(scorer):
    problem, grid = scorer.problem(NOTHING)[0], scorer.case.grid
    for rows in (grid.at.drop, grid.at.series, grid.at.balance):  # dense algebra needs softer constraints
        problem.table.variance[rows] += 1e-6
    x = estimate_state(problem, scorer.case.start).x
    linear, (h, dense) = problem.linearise(x), dense_jacobian(problem, x)
    for part in (h, dense):
        np.add.at(part, grid.at.balance[problem.topology.ends.ravel()], part[grid.at.flow])
    variance = linear.variance.copy()
    variance[grid.at.flow] = variance[np.where(problem.model.closed, grid.at.series, grid.at.drop)] = np.inf
    rows, residual = dense[problem.table.quantity], problem.table.value - h[problem.table.quantity]
    ridge = problem.structure.ridge[problem.structure.pattern.place].ravel()
    free = (ridge > 0) | np.abs(dense).any(axis=(0, 1))

    pseudo, meters = (
        np.isfinite(variance) & own[:, None]
        for own in np.eye(2, dtype=bool)[:, (np.arange(len(rows)) >= len(h)) * 1]
    )
    weighted = rows[pseudo][:, free] / variance[pseudo][:, None]
    covariance = np.linalg.inv(rows[pseudo][:, free].T @ weighted + np.diag(ridge[free]))
    seen = rows[meters][:, free]
    predicted = seen @ covariance @ seen.T + np.diag(variance[meters])
    surprise = residual[meters] - seen @ covariance @ weighted.T @ residual[pseudo]

    prior = problem.without_meters(linear)
    assert linear.log_volume - prior.log_volume == pytest.approx(np.linalg.slogdet(predicted)[1], abs=1e-3)
    assert linear.misfit - prior.misfit == pytest.approx(
        surprise @ np.linalg.solve(predicted, surprise), abs=1e-3
    )


def gained(scorer, hypothesis):
    scorer.score(support := frozenset([hypothesis]))
    return scorer.fits[support].solution.log_evidence - scorer.fits[NOTHING].solution.log_evidence


def test_the_screen_for_opening_agrees_with_a_refit(scorer):
    view, grid = scorer.view(NOTHING), scorer.case.grid
    closed, exact = view.sensitivities.linear, exact_impedances(view)
    lossless = [k for k in range(20) if not grid.electrical.series[k].real and k != 13]  # 13 is a bridge
    assert len(lossless) == 4
    for branch in lossless:
        opened = scorer.problem(frozenset([Opened(branch)]))[0]
        refit = opened._step(closed.h, closed.jacobian, closed.variance, len(closed.variance))
        screen = Sensitivities(replace(view.problem, errors=exact), closed).switching
        assert screen.misfit[branch] == pytest.approx(refit.misfit - closed.misfit, rel=1e-3, abs=1e-3)
        assert screen.log_volume[branch] == pytest.approx(refit.log_volume - closed.log_volume, abs=1e-3)


def test_the_screen_for_extra_variance_agrees_with_a_refit(scorer):
    gains = LoadChange.gains(scorer.view(NOTHING))[1]
    refits = [gained(scorer, LoadChange(int(bus), 0.4)) for bus in LoadChange.table(scorer.case).members]
    assert gains == pytest.approx(refits, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_islands_and_bridges_agree_with_networkx(seed):
    grid = Grid.of(read_network("ieee57"))
    opened = np.random.default_rng(seed).choice(grid.modelled_branches, 18, replace=False).tolist()
    topology = Topology(grid).changed((branch, OPEN) for branch in opened)
    graph = nx.MultiGraph(topology.ends[topology.closed].tolist())
    graph.add_nodes_from(range(grid.buses))
    label, far_end = topology.islands
    assert set(map(frozenset, topology.ends[far_end >= 0].tolist())) == set(map(frozenset, nx.bridges(graph)))
    parts = {frozenset(np.flatnonzero(label == one).tolist()) for one in set(label)}
    assert parts == set(map(frozenset, nx.connected_components(graph)))
    assert np.bincount(label).argmax() == 0


def test_steps_that_overshoot_fivefold_still_converge(scorer, monkeypatch):
    problem, start, linearise = scorer.problem(NOTHING)[0], scorer.case.start, EstimationProblem.linearise
    plain = estimate_state(problem, start)

    def overshooting(*arguments):
        return (linear := linearise(*arguments))._replace(step=5 * linear.step)

    monkeypatch.setattr(EstimationProblem, "linearise", overshooting)
    relaxed = estimate_state(problem, start)
    assert relaxed.converged
    assert relaxed.x == pytest.approx(plain.x, abs=0.01)


def test_a_load_fluctuates_by_its_own_size_and_a_radial_line_with_it():
    grid = Grid.of(read_network("ieee118"))
    bus, branch = grid.network.node_index["117"], grid.network.branch_index["184"]
    sd = np.sqrt(fluctuation(grid)[[grid.at.injection[bus], grid.at.flow[2 * branch + 1]]])
    assert sd == pytest.approx(np.array([[0.2, 0.08]] * 2), rel=0.02)


def test_the_evidence_does_not_depend_on_where_the_fit_began(scorer):
    problem = scorer.problem(frozenset([Opened(0)]))[0]
    cold = estimate_state(problem, scorer.case.start)
    assert estimate_state(problem, cold.x).log_evidence == pytest.approx(cold.log_evidence, abs=0.3)


@pytest.mark.parametrize(("flow", "moved"), [(0.03, False), (0.0, True), (0.3, True)])
def test_a_light_flow_may_drift_with_the_loads_around_it_but_not_stop(flow, moved):
    """A hundredth of the 94 MW at bus 3 is a large share of a 2 MW flow beside it."""
    channels = Channels(Grid.of(read_network("ieee14")))
    channels.add([Column("3", "6")])
    before, after = Summary.blank(2), Summary.blank(2)
    for summary, p in ((before, 0.02), (after, flow)):
        summary.mean[1], summary.variance[:] = (p, 0.0), 1e-8
    assert has_moved(before, after, channels) == moved
