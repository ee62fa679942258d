import numpy as np
import pandas as pd
import pytest

from topowatch.formats.recordings import timing
from topowatch.formats.recordings.reader import open_recordings
from topowatch.parsing import parse_options

OPTIONS = parse_options("ac", network="ieee39")
START = 1742299200


def feed():
    """PMUs at buses 1 to 4, and RTUs at 5 to 20 that scan every 2 s and are stamped late."""
    rng = np.random.default_rng(0)
    pmus = [(frame / 30, node, 1.0, 0.1, np.nan) for frame in range(600) for node in range(1, 5)]
    rtus = [
        (2 * scan + node / 11 + rng.uniform(0, 0.4), node, 1.0, np.nan, scan)
        for scan in range(10)
        for node in range(5, 21)
    ]
    table = pd.DataFrame(pmus + rtus, columns=["t", "node", "v_mag_pu", "v_ang_rad", "p_pu"])
    return table.assign(t=table.t + START)


def timed(table):
    return timing.Timing(open_recordings([table], OPTIONS)[""])


def problems(table):
    return {(problem["code"], problem["device"]): problem["message"] for problem in timed(table).problems()}


def test_a_sound_feed_and_a_dead_band_are_no_problem():
    table = feed()
    assert not problems(table)
    table.loc[(table.node == 7) & (table.p_pu > 0), "v_mag_pu"] = np.nan
    assert not problems(table[(table.node != 7) | (table.p_pu % 3 == 0)])


@pytest.mark.parametrize(
    ("node", "ahead_s", "words"), [(3, 3600, "60 minutes ahead"), (3, -1, "1 s behind"), (9, -START, "years")]
)
def test_a_clock_that_is_off_is_named_and_kept_from_the_physics(node, ahead_s, words):
    table = feed()
    table.loc[table.node == node, "t"] += ahead_s
    assert list(found := problems(table)) == [("clock", str(node))]
    assert words in found["clock", str(node)]
    assert {int(column.node) for column in timed(table).sample().columns} == set(range(1, 21)) - {node}


@pytest.mark.parametrize("jump_s", [3600, -START])
def test_a_clock_that_jumps_is_named(jump_s):
    table = feed()
    table.loc[(table.node == 2) & (table.t > START + 12), "t"] += jump_s
    assert list(problems(table)) == [("clock", "2")]


def test_losses_are_counted_for_each_device():
    table = feed()
    frame = ((table.t - START) * 30).round()
    lost = (table.node == 3) & (frame % 3 == 1) | (table.node == 4) & (frame >= 540)
    found = problems(table[~(lost | (table.node == 9) & (table.p_pu == 4))])
    assert list(found) == [("losses", "3"), ("losses", "4"), ("losses", "9")]
    for message, share in zip(
        found.values(), ("200 of its 600", "60 of its 600", "1 of its 10"), strict=True
    ):
        assert share in message


@pytest.mark.parametrize(("cells", "most_frames"), [(1 << 20, 92), (100, 60)])
def test_the_sample_has_sixty_frames_of_a_pmu_and_two_scans_of_an_rtu(monkeypatch, cells, most_frames):
    monkeypatch.setattr(timing, "_SAMPLE_CELLS", cells)
    sample = timed(feed()).sample()
    assert np.isfinite(sample.values[0]).sum(axis=1).tolist() == [60] * 4 + [2] * 16
    assert len(sample) == most_frames
