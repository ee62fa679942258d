import numpy as np
import pytest

from topowatch.frames import as_frames
from topowatch.parsing import parse_options
from topowatch_daemon.web.traces import traces

T = np.arange(-100, 100) / 30
AFTER = T >= 0


@pytest.fixture(scope="module")
def options():
    return parse_options("ac", network="ieee14")


@pytest.fixture(scope="module")
def blocks(options):
    """Four PMUs at 0.4 Hz off nominal. At t = 0, bus 1's angle steps, and its branch 1 loses its current."""
    angle = 2.5 * T[:, None] + np.c_[0.1 * AFTER, np.outer(T**0, [3, -1, 2]), np.nan * T]
    wrapped, unread = np.angle(np.exp(1j * angle)), np.full((len(T), 4), np.nan)
    fields = {
        "v_mag_pu": np.where(np.isnan(angle), np.nan, 1.0),
        "v_ang_rad": wrapped,
        "i_mag_pu": np.c_[unread, 1.0 * ~AFTER],
        "i_ang_rad": np.c_[unread, wrapped[:, 0] - np.arctan2(0.6, 0.8)],
    }
    frames = as_frames(options, T, fields, [*"12341"], [None] * 4 + ["1"])
    return [frames.select(slice(70)), frames.select(slice(70, None))]


def claim(field, branch, before, after):
    reading = {"node": "1", "branch": branch, "device": "1", "field": field}
    levels = {"measured": after, "if_changed": after, "if_unchanged": before}
    return {"since": 0.0, "evidence": {"readings": [reading | levels]}}


@pytest.mark.parametrize(
    ("reading", "unit", "levels"),
    [
        (("p_pu", "1", 0.8, 0.0), "MW", ("0", "80")),
        (("q_pu", "1", 0.6, 0.0), "Mvar", ("0", "60")),
        (("v_ang_rad", None, 0.2, 0.3), "degrees", ("17.2", "11.5")),
    ],
)
def test_a_plot_steps_from_one_expected_level_to_the_other(blocks, options, reading, unit, levels):
    (trace,) = traces(claim(*reading), blocks, options)
    plot = trace.plot
    assert (trace.unit, trace.levels["if_changed"], trace.levels["if_unchanged"]) == (unit, *levels)
    assert (plot.first_s, plot.last_s) == ("-2.0", "2.0")
    assert {y for x, y in plot.points if x < plot.moment} == {plot.if_unchanged}
    assert {y for x, y in plot.points if x >= plot.moment} == {plot.if_changed}


def test_the_figures_stand_when_the_readings_are_gone(options):
    (trace,) = traces(claim("v_mag_pu", None, 1.02, 0.97), [], options)
    assert trace.plot is None and trace.levels["measured"] == "0.970"


def test_a_dead_bus_has_no_angle_to_plot(options):
    fields = {"v_mag_pu": np.c_[1.0 * AFTER, T**0], "v_ang_rad": np.c_[np.where(AFTER, 0.2, 99 * T), 0 * T]}
    (trace,) = traces(
        claim("v_ang_rad", None, 0.1, 0.2), [as_frames(options, T, fields, ["1", "2"])], options
    )
    assert {y for _, y in trace.plot.points} == {trace.plot.if_changed}
