"""From RTU readings of PYPOWER's IEEE-118 to the present state and a corrected case."""

import re

import numpy as np
import pandas as pd
import pytest
from pypower.api import case118, ppoption, runpf

import topowatch
from topowatch.export import as_matpower

OPENED = 95  # the row of the line from 38 to 65


def solved(case):
    result, converged = runpf(case, ppoption(VERBOSE=0, OUT_ALL=0))
    assert converged
    return result


def light_day(rng):
    case = case118()
    bus, gen, branch = case["bus"], case["gen"], case["branch"]
    bus[:, 2:4] *= rng.uniform(0.6, 0.8) * rng.normal(1, 0.1, (len(bus), 1))
    gen[:, 7] = (rng.random(len(gen)) > 0.25) | (gen[:, 0] == 69)
    gen[:, 1] *= gen[:, 7] * rng.normal(1, 0.2, len(gen))
    gen[:, 1] *= 1.02 * bus[:, 2].sum() / gen[:, 1].sum()
    gen[:, 5] += rng.normal(0, 0.01, len(gen))
    bus[:, 5] *= rng.random(len(bus)) < 0.5
    branch[:, 8] *= 1 + 0.00625 * rng.integers(-4, 5, len(branch))
    branch[OPENED, 10] = 0
    return solved(case)


def scans(truth, rng):
    """Every voltage, 85% of the flows and 60% of the injections. Powers have 1% bias and 0.5% noise."""
    rows = []
    for number, _, p, q, *_, size in truth["bus"][:, :8]:
        given = truth["gen"][truth["gen"][:, 0] == number, 1:3].sum(axis=0) - (p, q)
        rows.append((f"{number:.0f}", None, size, *(given if rng.random() < 0.6 else [np.nan] * 2)))
    for row, line in enumerate(truth["branch"], 1):
        ends = [end for end in (0, 1) if rng.random() < 0.85]
        rows += [(f"{line[end]:.0f}", str(row), np.nan, *line[13 + 2 * end :][:2]) for end in ends]
    exact = pd.DataFrame(rows, columns=["node", "branch", "v_mag_pu", "p_mw", "q_mvar"])
    values = exact.iloc[:, 2:] * rng.normal(1, [0.003, 0.01, 0.01], (len(exact), 3))
    return pd.concat(
        exact.assign(t=float(t), **values * rng.normal(1, [0.001, 0.005, 0.005], values.shape))
        for t in range(0, 20, 2)
    )


def errors(seed):
    """In each circuit's active power: the state's error, its stated deviation, and the corrected case's."""
    rng = np.random.default_rng(seed)
    truth = light_day(rng)
    estimate = topowatch.infer(scans(truth, rng), model="ac", network="ieee118")
    state = pd.DataFrame(estimate.state()["circuits"])
    tables = re.findall(r"mpc\.(\w+) = \[(.*?)\]", as_matpower(estimate).decode(), re.DOTALL)
    case = {name: np.loadtxt(rows.split("\n"), comments=";") for name, rows in tables}
    again, flow = solved(case | {"version": "2", "baseMVA": 100.0}), truth["branch"][:, 13]
    assert np.flatnonzero(case["branch"][:, 10] == 0).tolist() == [OPENED]
    return state.p_mw.to_numpy() - flow, state.p_sd_mw.to_numpy(), again["branch"][:, 13] - flow


@pytest.mark.slow
def test_the_state_and_the_corrected_case_are_near_the_truth():
    error, deviation, corrected = np.hstack([errors(seed) for seed in range(4)])
    assert np.abs(error).mean() < 1 and np.abs(corrected).mean() < 2
    assert 0.85 <= np.mean(np.abs(error) <= 1.645 * deviation) <= 0.95
