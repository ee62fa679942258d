import gzip

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from topowatch import InputError
from topowatch.formats.recordings.reader import open_recordings
from topowatch.formats.recordings.spool import column_order
from topowatch.formats.recordings.writer import RecordingWriter
from topowatch.frames import Column, Frames
from topowatch.parsing import parse_options

AC = parse_options("ac")
SUFFIXES = ["csv", "tsv", "jsonl", "parquet", "csv.gz", "jsonl.gz", "parquet.gz"]
AWKWARD = [
    "=1+1",
    "'=x",
    " a ",
    "a '",
    "A",
    "a",
    "NA",
    "7.0",
    "-1",
    "-x",
    'q, "r"',
    "x\r\ny\r",
    "\0",
    "a\0b",
    " ",
]
IDS = st.text("ab'=-1 \t\n\r\",;\0é", min_size=1, max_size=4)


def write(path, *blocks, options=AC):
    with RecordingWriter(path, options.model.fields, options.actions) as writer:
        for block in blocks:
            writer.write(block)
    return open_recordings([path], options)[""].select(slice(None))


def assert_same(found, frames):
    assert found.columns == frames.columns
    for name in ("t", "series", "values"):
        assert_array_equal(getattr(found, name), getattr(frames, name))


def frames_of(columns):
    columns, rng = tuple(sorted(columns, key=column_order)), np.random.default_rng(0)
    values = rng.normal(size=(6, len(columns), 5)) * 10.0 ** rng.integers(-30, 30, (6, len(columns), 5))
    values[2:][rng.random(values[2:].shape) < 0.3] = np.nan
    values = np.concatenate([values, values[:1] > 0])  # closed
    # The second series goes back in time, and has frames closer than its pace.
    return Frames(1.7e9 + np.array([9, 9.1, 1 / 3, 0.334, 5]), np.array([0, 0, 1, 1, 1]), columns, values)


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(ids=st.lists(IDS, min_size=1, max_size=6, unique=True))
@example(ids=AWKWARD)
def test_what_is_written_reads_back_exactly(tmp_path_factory, suffix, ids):
    frames = frames_of(
        [Column(n, branch, device) for n in ids for branch in (None, n) for device in (None, n + "!")]
    )
    path = tmp_path_factory.mktemp("written") / f"feed.{suffix}"
    assert_same(write(path, frames.select(slice(0, 3)), frames.select(slice(3, None))), frames)


@pytest.mark.parametrize("suffix", SUFFIXES[:4])
def test_columns_may_grow_and_a_silent_node_stays(tmp_path, suffix):
    frames = frames_of([Column(node) for node in "abcd"])
    frames.values[:, 2, :2] = frames.values[:, 3] = np.nan
    first = Frames(frames.t[:2], frames.series[:2], frames.columns[:2], frames.values[:, :2, :2])
    assert_same(write(tmp_path / f"feed.{suffix}", first, frames.select(slice(2, None))), frames)


@pytest.mark.parametrize("suffix", SUFFIXES[:4])
@pytest.mark.parametrize("actions", ["C,D", "2,1", "NA,=x"])
def test_actions_keep_their_names(tmp_path, suffix, actions):
    game = parse_options("matrix-game", payoffs="1,0;2,0", actions=actions)
    values = np.array([[[0, 1], [np.nan, 0]], [[1, 2], [3, 4]]])
    frames = Frames(np.arange(2.0), np.zeros(2, int), (Column("a"), Column("b")), values)
    assert_same(write(tmp_path / f"game.{suffix}", frames, options=game), frames)


def test_an_id_is_no_formula_and_each_block_reaches_the_file(tmp_path):
    with RecordingWriter(tmp_path / "feed.csv.gz", AC.model.fields) as writer:
        writer.write(frames_of([Column("=1+1"), Column("b")]))
        with gzip.open(tmp_path / "feed.csv.gz") as file:
            assert b",'=1+1," in file.read1()


def test_an_unknown_format_or_place_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"end it in \.csv"):
        RecordingWriter(tmp_path / "feed.xlsx", AC.model.fields)
    with pytest.raises(InputError, match="cannot write"):
        RecordingWriter(tmp_path / "absent" / "feed.csv", AC.model.fields)
