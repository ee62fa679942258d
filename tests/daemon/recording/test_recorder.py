import json

import numpy as np
import pytest

from topowatch.formats.recordings.reader import open_recordings
from topowatch.parsing import parse_options
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.recording.frame_writer import Recorder
from topowatch_daemon.recording.message_writer import MessageWriter


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path / "feed.csv", ["angle_rad", "p_pu"])


@pytest.fixture
def written(recorder, tmp_path):
    def read():
        recorder.close()
        return open_recordings([tmp_path / "feed.csv"], parse_options("sine"))[""].select(slice(None))

    return read


def send(recorder, frames, nodes="abc", offset=0.0, jitter=0.05):
    for frame in frames:
        for node in nodes:
            recorder.observe(frame + ord(node) % 3 * jitter, {"angle_rad": [frame + offset]}, [node])
        recorder.flush()


def test_jitter_late_readings_and_replies_land_in_their_frames(recorder, written):
    send(recorder, range(20))
    send(recorder, range(20, 300), "ab")
    send(recorder, range(20, 30), "c")
    recorder.reply("b", {"t": [0.1, 299.1, 1e9], "p_pu": [7, 8, 9]})
    frames = written()
    assert len(frames) == recorder.frames == 300 and not frames.series.any()
    np.testing.assert_equal(frames.values[0, 2, :31], [*range(30), np.nan])
    assert frames.values[1, 1, [0, -1]].tolist() == [7, 8] and recorder.problems.total() == 1


def test_the_first_value_stands(recorder, written):
    send(recorder, range(30))
    send(recorder, [25], "a", offset=0.5)
    send(recorder, range(30, 40))
    recorder.reply("a", {"t": [3.05], "angle_rad": [0.5]})
    assert written().values[0, 0].tolist() == list(range(40))


@pytest.mark.parametrize("length", [30, 300])
def test_a_feed_that_starts_again_is_a_new_series(recorder, written, length):
    send(recorder, range(length), jitter=0)
    send(recorder, range(20), offset=0.5, jitter=0)
    frames = written()
    assert np.bincount(frames.series).tolist() == [length, 20]
    assert (frames.values[0, :, length:] == np.arange(20) + 0.5).all()


def test_one_wrong_clock_is_left_out_and_said(recorder, written):
    for frame in range(30):
        send(recorder, [frame])
        send(recorder, [frame + 1e8], "d")
    assert len(written()) == 30 and "node 'd'" in next(iter(recorder.problems))


@pytest.mark.parametrize(("first", "second", "names"), [("C", "D", "C,D"), (0, 1.0, "C,D"), (2, 1, "2,1")])
def test_the_feed_shows_its_model_and_its_actions(tmp_path, first, second, names):
    writer = MessageWriter(tmp_path / "game.csv", None)
    writer.messages.append(Message("obs", "stray", b'{"t": 0, "value": 1}', 0.0))
    for t in range(20):
        body = {"t": t, "nodes": ["a", "b"], "action": [second, first if t > 15 else None], "payoff": [1, 2]}
        writer.messages.append(Message("frames", "", json.dumps(body).encode(), 0.0))
        writer.write()
    writer.close()
    options = parse_options("matrix-game", payoffs="1,2;3,4", actions=names)
    frames = open_recordings([tmp_path / "game.csv"], options)[""].select(slice(None))
    assert (len(frames), frames.values[0, :, -1].tolist(), writer.refused.total()) == (20, [1, 0], 1)
