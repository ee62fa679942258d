"""The service in this process, on the demo's broker, with a worker that the test can hold up."""

import asyncio
import json
import threading
import time

import numpy as np

from topowatch import Tracker
from topowatch.parsing import parse_options
from topowatch_daemon.mqtt.demo_broker import demo_broker
from topowatch_daemon.service import daemon
from topowatch_daemon.service.plan import PlanFile
from topowatch_sim import networks, scenarios
from topowatch_sim.client import Client
from topowatch_sim.feed import Feed

GRID = networks.lattice(12)
CUT = scenarios.sine(GRID, 260, changes={100: networks.rewire(GRID, 2, 0)})


def run(tracker, story):
    """`story(service, client, call)` runs in a thread, and `call` awaits a coroutine for it."""

    async def main():
        def tell():
            with Client(broker.host, broker.port, "demo") as client:
                client.wait_online(400)
                story(service, client, lambda work: asyncio.run_coroutine_threadsafe(work, loop).result(60))

        loop = asyncio.get_running_loop()
        async with demo_broker() as broker:
            service = daemon.Service(tracker, broker)
            async with service.running():
                await asyncio.to_thread(tell)

    asyncio.run(main())


def test_an_estimate_that_is_far_behind_says_so(monkeypatch, eventually):
    monkeypatch.setattr(daemon, "_LEAST_LAG_S", 0)
    monkeypatch.setattr(daemon, "_LOOK_S", 0.05)
    tracker, free = Tracker("sine", stale_after=0.3), threading.Event()
    take = tracker.take
    monkeypatch.setattr(tracker, "take", lambda frames: free.wait(60) and take(frames))

    def story(service, client, _):
        Feed(client, CUT, rate=1000, heartbeat=1).play(5)
        client.wait("stale", lambda: client.latest["topology"].get("stale"))
        assert [one["code"] for one in client.latest["topology"]["warnings"]] == ["behind"]
        assert "behind the feed" in service.not_ready
        free.set()
        eventually(lambda: service.ready and client.latest["topology"]["frames"] == 5)
        eventually(lambda: "behind" not in json.dumps(client.latest["topology"]))

    run(tracker, story)


def test_the_readings_around_an_event_outlast_the_window(eventually):
    def story(service, client, call):
        began = time.time()
        Feed(client, CUT, speed=1e6, heartbeat=1).play()
        eventually(lambda: client.latest["topology"].get("frames") == 260)
        assert len(client.events) == 2 and all(began < event["at"] < time.time() for event in client.events)
        blocks = call(service.readings(90, 110))
        kept = np.concatenate([block.values[0] for block in blocks], axis=1)
        np.testing.assert_equal(kept.T, CUT.fields["angle_rad"][90:111])
        links = json.loads(call(service.posterior("0")))["links"]
        assert [link for link in links if link["probability"] >= 0.5] == [
            edge
            for edge in json.loads(service.snapshot.topology)["edges"]
            if "0" in (edge["source"], edge["target"])
        ]
        assert call(service.state()) is None

    run(Tracker("sine", window=64), story)


def test_the_plan_is_read_again_once_its_file_has_settled(tmp_path, caplog):
    (path := tmp_path / "planned.csv").write_text("branch,from,to\n3,0,10\n")
    plan = PlanFile(path, parse_options("ac", network="ieee14", planned=path))
    assert [plan.reload(), plan.reload()] == [None, None]
    path.write_text("branch,from,to\n3,0,noon\n")
    assert [plan.reload(), plan.reload(), plan.unreadable, len(plan.outages)] == [None, None, True, 1]
    assert "stay as they were" in caplog.text
    path.write_text("branch,from,to\n3,0,20\n")
    assert plan.reload() is None
    assert [(one.branch, one.until) for one in plan.reload()] == [("3", 20)] and not plan.unreadable
