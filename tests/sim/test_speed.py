"""The benchmark's comparisons, in small. No time is asserted."""

import re

import pytest
from click.testing import CliRunner

from topowatch_sim.experiments.__main__ import main
from topowatch_sim.experiments.speed import control_room, library

pytestmark = pytest.mark.extras


def test_abess_is_scored_fairly():
    found = library.against_abess(40, 200, seed=0, sample=40).found
    ours, theirs = map(int, re.search(r"(\d+) against (\d+) wrong edges of 80", found).groups())
    assert ours == 0 and theirs < 8


def test_the_state_estimator_agrees_with_the_readings():
    assert "times as fast" in library.against_state_estimation(118, 20, seed=0).found  # or it raises


def test_the_peers_estimate_an_rtu_scan():
    assert "with bad-data removal" in control_room.against_estimators(118, seed=0).found  # or it raises


@pytest.mark.parametrize(
    ("line", "message"),
    [("speed --rows fast", "no row 'fast'"), ("accuracy --rows obs", "for grid and speed alone")],
)
def test_rows_are_checked(tmp_path, line, message):
    result = CliRunner().invoke(main, [*line.split(), "--output", str(tmp_path)])
    assert result.exit_code == 2 and message in result.output
