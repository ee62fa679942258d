"""The journal without a broker: replay, redelivery, old files, and files that cannot be used."""

import gzip
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from zlib import crc32

import msgspec
import numpy as np
import pytest
from pypower.case30 import case30

import topowatch
from topowatch.options import PlannedOutage
from topowatch_daemon.journal import player as playing
from topowatch_daemon.journal import read_journal, store
from topowatch_daemon.journal.player import Player
from topowatch_daemon.journal.recovery import Recovery
from topowatch_daemon.journal.store import Batch, Journal
from topowatch_daemon.mqtt.messages import PLAN, Message
from topowatch_sim import ac, networks, scenarios

GRID = networks.lattice(12)
CUT = scenarios.sine(GRID, 220, changes={120: networks.rewire(GRID, 2, 0)})


class Run:
    """One life of a daemon. `crash` ends it with no checkpoint."""

    def __init__(self, folder, model="sine", **options):
        self.journal, new_tracker = Journal(folder), partial(topowatch.Tracker, model, **options)
        self.events, self.requests, self.rejections, Run.current = [], [], [], self
        try:
            self.tracker = Recovery(self.journal, new_tracker).resume(new_tracker())
        except topowatch.InputError:
            self.crash()
            raise
        self.player, self.now = Player(self.tracker, self.journal), self.journal.clock
        self.player.now, self.player.report = lambda: self.now, self.report
        self.player.reject = lambda *rejection: self.rejections.append(rejection)
        self.player.recover()
        self.player.catch_up()

    def report(self, outcome):
        assert all(event in self.journal.events() for event in outcome.events)
        self.events += outcome.events
        self.requests += outcome.requests

    def send(self, kind, body, node="", packet=0, again=False, taken=True):
        payload, self.now = (msgspec.msgpack if kind == PLAN else msgspec.json).encode(body), self.now + 0.02
        message = Message(kind, node, payload, self.now, packet, crc32(payload), again)
        self.journal.append(batch := Batch(self.player.position + 1, 0.0, [message]))
        if taken:
            self.player.take(batch.last, message, batch)

    def play(self, frames, scenario=CUT, heartbeat=1, **delivery):
        for frame in frames:
            body = {"t": frame} | {key: scenario.keywords.get(key) for key in ("nodes", "branches")}
            names = [name for name in scenario.fields if name != "p_pu" or frame % heartbeat == 0]
            body |= {name: scenario.fields[name][frame].tolist() for name in names}
            self.send("frames", body, packet=frame + 1, **delivery)
        return self

    def wait(self, seconds):
        for _ in range(seconds * 20):
            self.now += 0.05
            self.player.idle(self.now)

    def answer(self):
        while self.requests:
            if (request := self.requests.pop(0))["node"] != "5":
                t = list(range(int(request["from"]), int(request["to"]) + 1))
                responses = CUT.response[t, int(request["node"])].tolist()
                self.send("reply", {"id": request["id"], "t": t, "p_pu": responses}, request["node"])

    def crash(self):
        self.journal.close()


def readings(folder):
    blocks = read_journal(folder).readings
    t, values = (np.concatenate([getattr(one, name) for one in blocks], axis=-1) for name in ("t", "values"))
    return replace(blocks[0], t=t, values=values)


def test_a_replay_repeats_pauses_requests_and_time_outs(tmp_path):
    run = Run(tmp_path, ask_timeout=1).play(range(12), heartbeat=10)
    run.player.save()
    run.wait(4)
    for frame in range(12, 220):
        run.answer()
        run.play([frame], heartbeat=10)
    run.send("acknowledge", {"changes": ["c1"]})
    assert run.tracker.interrogations["timeout"] and run.tracker.interrogations["answered"]
    run.crash()

    again = Run(tmp_path, ask_timeout=1)
    assert again.tracker.checkpoint() == run.tracker.checkpoint()
    assert (again.events, again.requests) == ([], [])
    assert again.journal.events(unpublished=True) == run.events
    again.journal.confirm([1])
    assert again.journal.events(unpublished=True) == run.events[1:] != []


def test_redelivery_is_neither_counted_nor_taken_for_a_restarted_feed(tmp_path):
    run = Run(tmp_path, window=10).play(range(100))
    run.player.save()
    run.play(range(100, 110)).play([110], taken=False).crash()
    again = Run(tmp_path, window=10).play(range(115), again=True)
    assert (again.tracker.frames, again.tracker.rejected, again.events) == (115, {}, [])


def test_a_release_that_replays_differently_stands_by_what_was_announced(tmp_path, monkeypatch):
    run = Run(tmp_path).play(range(200))
    run.send("acknowledge", {"changes": ["c1"]})
    run.crash()
    monkeypatch.setattr("topowatch.pairwise.joint._SURE", 2)
    estimate = Run(tmp_path).tracker.estimate()
    assert (estimate.changes, estimate.events) == (run.tracker.estimate().changes, run.events)
    assert len(estimate.changes) == 1


def test_a_message_that_meets_a_fault_does_not_stop_the_next_start(tmp_path, monkeypatch):
    monkeypatch.setattr(topowatch.Tracker, "acknowledge", lambda *_, **__: 1 / 0)
    run = Run(tmp_path).play(range(5))
    with pytest.raises(ZeroDivisionError):
        run.send("acknowledge", {"changes": []})
    run.crash()
    again = Run(tmp_path).play([5])
    assert ([reason for reason, *_ in again.rejections], again.tracker.frames) == (["fault"], 6)


def test_input_since_the_checkpoint_is_read_with_the_network_of_its_day(tmp_path):
    scenario = ac.simulate(case30(), seed=1, frames=100, events=[ac.Open(50, 6)], response="circuits")
    Run(tmp_path, "ac", network=case30()).play(range(100), scenario).crash()
    updated = case30()
    updated["branch"] = updated["branch"][::-1]
    again = Run(tmp_path, "ac", network=updated)
    estimate = again.tracker.estimate()
    assert (estimate.frames, [(one["id"], one["branch"]) for one in estimate.changes]) == (
        100,
        [("c1", "36")],
    )
    assert (len(estimate.events), again.rejections) == (1, [])


def test_the_journal_is_bounded_and_events_outlive_the_window(tmp_path, monkeypatch):
    monkeypatch.setattr(playing, "_DUE_BYTES", 0)
    monkeypatch.setattr(playing, "_BYTES_PER_SAVED_BYTE", 0.5)
    run, rows = Run(tmp_path, window=64), []
    for frame in range(220):
        if run.play([frame]).player.save_due:
            run.player.save()
            rows.append(run.journal._one("SELECT (SELECT count(*) FROM inputs), count(*) FROM parts"))
    run.crash()
    assert len(rows) > 3 and set(rows) == {(0, 1)}
    assert Run(tmp_path, window=64).tracker.estimate().events == run.events != []


def test_the_readings_around_an_event_outlast_the_window_and_a_crash(tmp_path):
    run = Run(tmp_path, window=64).play(range(135))
    run.player.save()
    run.play(range(135, 170)).crash()
    run = Run(tmp_path, window=64).play(range(170, 220))
    later = scenarios.sine(networks.rewire(GRID, 2, 0), 420)
    run.play(range(220, 420), later).player.save()
    kept, events = readings(tmp_path), read_journal(tmp_path).events
    assert [event["type"] for event in events] == ["change"] * 2
    first, last = int(kept.t[0]), int(events[-1]["t"]) + 30
    assert first == 91 and kept.t[: last - first + 2].tolist()[:-1] == list(range(first, last + 1))
    assert kept.t[last - first + 1] > 300 and kept.t[-1] == 419
    np.testing.assert_array_equal(kept.values[0, :, : last - first].T, CUT.fields["angle_rad"][first:last])


def test_past_their_limit_the_readings_around_changes_go_last(tmp_path, monkeypatch):
    run = Run(tmp_path).play(range(50))
    (window,) = run.tracker.readings()
    monkeypatch.setattr(store, "EXCERPT_BYTES", 7000)
    for number, important in enumerate([True, False, False, True, False]):
        run.journal.add_excerpt(number, [window.select(slice(10 * number, 10 * number + 10))], important)
    assert [block.t[0] for block in run.journal.excerpts()] == [0, 30, 40]


@pytest.mark.slow
def test_a_replay_meets_each_plan_where_it_came(tmp_path):
    scenario = ac.simulate(case30(), seed=1, frames=100, events=[ac.Open(50, 6)], response="circuits")
    run = Run(tmp_path, "ac", network=case30()).play(range(20), scenario)
    run.send(PLAN, [PlannedOutage("6", 40, float("inf"))])
    run.play(range(20, 100), scenario).crash()
    assert [(event["branch"], event["planned"]) for event in run.events] == [("6", True)]
    again = Run(tmp_path, "ac", network=case30())
    assert [change["planned"] for change in again.tracker.estimate().changes] == [True]
    again.send(PLAN, [])
    assert [change["planned"] for change in again.tracker.estimate().changes] == [False]


@pytest.mark.parametrize("fault", [MemoryError, topowatch.InputError, "killed restoring", "killed replaying"])
@pytest.mark.slow
def test_no_journal_keeps_a_daemon_from_starting(tmp_path, monkeypatch, caplog, fault):
    run = Run(tmp_path).play(range(200))
    run.player.save()
    run.send("acknowledge", {"changes": ["c1"]})
    run.play([200], taken=False)
    run.crash()
    restore = topowatch.Tracker.restore

    def die(*_):
        Run.current.crash()
        sys.exit()

    def failing(tracker, checkpoint, **how):
        recalled = restore(tracker, checkpoint, **how)
        if tracker.readings() and fault == "killed replaying":
            tracker.take = die
        elif tracker.readings():
            raise die() if fault == "killed restoring" else fault
        return recalled

    monkeypatch.setattr(topowatch.Tracker, "restore", failing)
    for _ in range(3 * isinstance(fault, str)):
        with pytest.raises(SystemExit):
            Run(tmp_path)
    again = Run(tmp_path).play(range(205, 220))
    assert [change["id"] for change in again.tracker.estimate().changes] == ["c2"]
    assert again.tracker.estimate().events == run.events and len(again.tracker.readings()[0]) == 15
    assert "goes on without them" in caplog.text and (tmp_path / "journal.db.failed").exists()


def test_the_frames_can_be_read_while_the_daemon_runs(tmp_path):
    run = Run(tmp_path).play(range(30), heartbeat=10)
    run.player.save()
    run.play(range(30, 40), heartbeat=10).play([39], heartbeat=10, again=True)
    asked = int(run.requests[0]["node"]), int(run.requests[0]["to"])
    run.answer()
    run.send("reply", {"t": [1], "p_pu": [9.0]}, "stranger")
    contents, frames = read_journal(tmp_path), readings(tmp_path)
    assert contents.estimate.frames == 40
    assert (contents.options.model.name, frames.t.tolist(), len(frames.columns)) == (
        "sine",
        list(range(40)),
        12,
    )
    np.testing.assert_array_equal(frames.values[0].T, CUT.fields["angle_rad"][:40])
    np.testing.assert_array_equal(frames.values[1, asked[0], : asked[1]], CUT.response[: asked[1], asked[0]])


def test_format_1_can_still_be_read(tmp_path):
    """The stored journal: IEEE-14 killed after 130 frames, with two lines open and one acknowledged."""
    stored = Path(__file__).with_name("data") / "journal-1.db.gz"
    (tmp_path / "journal.db").write_bytes(gzip.decompress(stored.read_bytes()))
    assert readings(tmp_path).t[-1] == 129
    run = Run(tmp_path, "ac", network="ieee14")
    estimate = run.tracker.estimate()
    assert (estimate.frames, [(one["id"], one["branch"]) for one in estimate.changes]) == (
        130,
        [("c2", "13")],
    )
    assert [event["type"] for event in estimate.events] == ["change", "acknowledged", "change"]
    assert [event["id"] for event in run.journal.events(unpublished=True)] == ["e3"]
    run.crash()
    assert Run(tmp_path, "ac", network="ieee14").journal._one("PRAGMA user_version") == (2,)


def execute(statement):
    def spoil(path):
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(statement)

    return spoil


def flip_a_digit(path):
    content = path.read_bytes()
    at = content.rindex(b'"t":19')
    path.write_bytes(content[:at] + b'"t":18' + content[at + 6 :])


@pytest.mark.parametrize(
    ("spoil", "model", "words"),
    [
        (lambda path: path.write_bytes(b"not a database" * 100), "sine", "is damaged"),
        (lambda path: path.write_bytes(b""), "sine", "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:40_000]), "sine", "is damaged"),
        (flip_a_digit, "sine", "fails its checksum"),
        (execute("UPDATE parts SET data = zeroblob(9)"), "sine", "fails its checksum"),
        (execute("DELETE FROM checkpoints"), "sine", "checkpoint is missing"),
        (execute("PRAGMA user_version = 3"), "sine", "from a newer topowatch"),
        (lambda path: None, "ultimatum", "--model sine, not ultimatum"),
    ],
)
def test_a_journal_that_cannot_be_used_is_left_as_it_is(tmp_path, spoil, model, words):
    Run(tmp_path).play(range(20)).crash()
    spoil(path := tmp_path / "journal.db")
    before = path.read_bytes()
    with pytest.raises(topowatch.InputError, match=words) as refusal:
        Run(tmp_path, model)
    assert str(tmp_path) in str(refusal.value) and path.read_bytes() == before


@pytest.mark.slow
def test_a_network_that_would_lose_open_changes_is_refused_however_often(tmp_path):
    run = Run(tmp_path).play(range(200))
    run.crash()
    (tmp_path / "edges.csv").write_text("source,target\n0,1\n")
    for _ in range(4):
        with pytest.raises(topowatch.InputError, match="would be lost"):
            Run(tmp_path, network=tmp_path / "edges.csv")
    assert Run(tmp_path).tracker.frames == 200


def test_a_journal_that_has_lost_its_newest_events_is_refused(tmp_path):
    run = Run(tmp_path).play(range(220))
    run.crash()
    assert run.events
    execute("DELETE FROM events")(tmp_path / "journal.db")  # as a log that was cut short leaves it
    with pytest.raises(topowatch.InputError, match="newest events are lost"):
        Run(tmp_path)
