"""A file that is read in runs and played in blocks gives what it gives whole."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import topowatch
from topowatch import InputError, recorded
from topowatch.formats.recordings import reader, spool
from topowatch.formats.recordings.reader import open_recordings
from topowatch.parsing import parse_options

SINE = parse_options("sine")


def ring(frames=150, nodes=6):
    rng = np.random.default_rng(0)
    angle = rng.normal(0, 0.5, (frames, nodes))
    flow = np.sin(angle - np.roll(angle, 1, axis=1))
    flow[2 * frames // 3 :, 0] = 0
    power = flow - np.roll(flow, -1, axis=1) + rng.normal(0, 0.01, angle.shape)
    t, node = np.indices(angle.shape).reshape(2, -1)
    return pd.DataFrame({"t": t / 4, "node": node, "angle_rad": angle.ravel(), "p_pu": power.ravel()})


@pytest.fixture(autouse=True)
def small_runs(monkeypatch):
    monkeypatch.setattr(reader, "RUN_BYTES", 9000)
    monkeypatch.setattr(spool, "_IN_MEMORY", 1000)
    monkeypatch.setattr(spool, "_BATCH", 1000)
    monkeypatch.setattr(recorded, "_BLOCK_READINGS", 100)


def jittered(table):
    return table.assign(t=table.t + np.random.default_rng(1).uniform(0, 0.02, len(table)))


ORDERS = {
    "by time": lambda table: table,
    "jittered": jittered,
    "by node": lambda table: table.sort_values("node"),
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "a node comes late": lambda table: table[(table.node != 2) | (table.t > 30)],
    "time starts again": lambda table: table.assign(t=table.t % 20),
    "labelled": lambda table: table.assign(t=table.t % 20, series=table.t // 20),
    "lines in cells": lambda table: table.assign(note="a\n\nb"),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_runs_make_the_same_frames(read_recording, tmp_path, order, suffix):
    table, path = ORDERS[order](ring()), tmp_path / f"ring.{suffix}"
    getattr(table, f"to_{suffix}")(path, index=False)
    found, whole = read_recording([path], SINE), read_recording([table], SINE)
    assert found.columns == whole.columns
    for name in ("t", "series", "values"):
        assert_array_equal(getattr(found, name), getattr(whole, name))


@pytest.mark.parametrize("options", [{}, {"budget": 3, "heartbeat": 7, "start": 2}])
def test_blocks_give_the_same_estimate(tmp_path, monkeypatch, options):
    (table := ring()).to_csv(path := tmp_path / "ring.csv.gz", index=False)
    stages = []
    found = topowatch.infer(path, model="sine", window=40, progress=lambda *at: stages.append(at), **options)
    monkeypatch.undo()
    fields = {name: table[name].to_numpy().reshape(-1, 6) for name in ("angle_rad", "p_pu")}
    whole = topowatch.infer(fields, t=table.t[::6], model="sine", window=40, **options)
    assert (found.to_dict(), found.events) == (whole.to_dict(), whole.events)
    assert [change["kind"] for change in found.changes] == ["opened"]
    assert list(dict(stages)) == ["Reading", "Inferring"]
    assert dict(stages)["Reading"] == 1


def test_a_bad_cell_far_down_has_its_line(read_recording, tmp_path):
    lines = ring().to_csv(index=False).splitlines()
    lines[799] += "x"
    (tmp_path / "ring.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="line 800: p_pu"):
        read_recording([tmp_path / "ring.csv"], SINE)


def test_a_file_cut_inside_any_line_is_refused(read_recording, tmp_path):
    text, path = ring(12, 3).to_csv(index=False, float_format="%.3e"), tmp_path / "ring.csv"
    last = text.rindex("\n", 0, -1) + 1
    for end in [*range(last - 12, last), *range(last + 1, last + 25, 4)]:
        path.write_text(text[:end])
        with pytest.raises(InputError, match=r"the last line is cut short|line 36: p_pu is"):
            read_recording([path], SINE)
    path.write_text(text.rstrip())
    assert len(read_recording([path], SINE)) == 12


def test_memory_does_not_follow_the_size_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "RUN_BYTES", 100_000)
    ring(1000, 100).to_csv(path := tmp_path / "ring.csv", index=False)
    tracemalloc.start()
    recording = open_recordings([path], SINE)[""]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(recording) == 1000
    assert peak < path.stat().st_size / 3
