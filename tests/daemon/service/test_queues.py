"""The inbox, the outbox, the log of rejections, and when a posterior has moved."""

import asyncio

import pytest

from topowatch_daemon.journal.store import Journal
from topowatch_daemon.mqtt.limits import BURST, RATE, Limits
from topowatch_daemon.mqtt.messages import Message
from topowatch_daemon.mqtt.rejections import LINES_PER_PERIOD, Rejections
from topowatch_daemon.service.inbox import Inbox
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.service.outbox import Outbox
from topowatch_daemon.service.posteriors import has_moved


def test_a_flood_is_bounded_and_counted_and_does_not_flood_the_log(caplog):
    metrics = Metrics("sine")
    rejections = Rejections(metrics.rejected)
    inbox = Inbox(rejections, capacity_bytes=100_000)
    flood = [Message("obs", str(node), b" " * 1000, 0.0) for node in range(1000)]
    for message in flood:
        inbox.put(message)

    assert inbox.take(0) is None
    inbox.commit()
    kept = inbox.take(0).messages
    assert 50 < len(kept) < 100 and kept == flood[: len(kept)]
    dropped = metrics.registry.get_sample_value("topowatch_messages_rejected_total", {"reason": "overflow"})
    assert dropped == len(flood) - len(kept)
    rejections.end_period()
    assert len(caplog.messages) == LINES_PER_PERIOD + 1
    assert caplog.messages[-1].startswith(f"{dropped - LINES_PER_PERIOD:.0f} more rejected (overflow)")

    inbox.put(flood[0])
    inbox.commit()
    assert inbox.take(0).messages == flood[:1]


def test_a_backlog_past_the_memory_waits_in_the_journal(tmp_path, monkeypatch):
    monkeypatch.setattr("topowatch_daemon.service.inbox.MEMORY_BYTES", 3000)
    journal = Journal(tmp_path)
    journal.begin_writing()
    inbox = Inbox(Rejections(Metrics("sine").rejected), journal)
    backlog = [Message("obs", str(node), b" " * 1000, 0.0) for node in range(10)]
    for message in backlog:
        inbox.put(message)
        inbox.commit()
    assert sum(waiting.batch is not None for waiting in inbox._batches) == 2
    assert [batch.messages[0] for batch in iter(lambda: inbox.take(0), None)] == backlog


def test_one_device_past_the_rate_limit_does_not_affect_another():
    limits, size = Limits(), 99 * 1024
    reasons = [limits.refusal("obs", "loud", size, 0.0) for _ in range(BURST // 100 + 10)]
    assert [reason[0] for reason in reasons if reason] in (["rate"] * 10, ["rate"] * 11)
    assert limits.refusal("obs", "quiet", size, 0.0) is None
    assert limits.refusal("obs", "loud", size, 200 / RATE) is None
    assert limits.refusal("obs", "quiet", 2**20, 0.0)[0] == "oversize"


def test_events_wait_until_the_broker_has_taken_them(monkeypatch):
    monkeypatch.setattr("topowatch_daemon.service.outbox._RETRY_S", 0.05)

    async def exchange():
        confirmed = []
        outbox = Outbox(confirmed.extend)
        outbox.retain("topology", b"old")
        outbox.add_event(1, "events", b"e1")
        await outbox.next_batch()  # and the connection is lost
        outbox.add_event(2, "events", b"e2")
        outbox.retain("topology", b"new")
        assert [one.payload for one in await outbox.next_batch()] == [b"e1", b"e2", b"new"]

        outbox.settle(await outbox.next_batch(), [True, False])
        outbox.retain("topology", b"newer")
        assert [one.payload for one in await outbox.next_batch()] == [b"newer"]
        assert confirmed == [1]
        outbox.settle(await outbox.next_batch(), [True])
        assert (outbox.has_due, outbox.unpublished_events, confirmed) == (False, 0, [1, 2])

    asyncio.run(exchange())


def posterior(probability=0.9, weight=10.0, noise_sd=0.1, expected_improvement=1.0, t=0.0, **details):
    link = {"source": "1", "target": "2", "probability": probability, "weight": weight, "weight_sd": 0.5}
    links = [link | details] if probability else []
    return {"t": t, "noise_sd": noise_sd, "expected_improvement": expected_improvement, "links": links}


@pytest.mark.parametrize(
    ("before", "after", "moved"),
    [
        (None, posterior(), True),
        (posterior(), posterior(0.92, 10.3, 0.11, 1.1, t=5.0), False),
        (posterior(0), posterior(0.06), False),
        (posterior(0), posterior(0.3), True),
        (posterior(), posterior(0.8), True),
        (posterior(0.49), posterior(0.51), True),
        (posterior(), posterior(weight=11.0), True),
        (posterior(t=None), posterior(), True),
        (posterior(observed=False), posterior(observed=True), True),
        (posterior(circuits=[{"probability": 1.0}]), posterior(circuits=[{"probability": 0.1}]), True),
        (posterior(circuits=[{"probability": 1.0}]), posterior(circuits=[{"probability": 0.99}]), False),
        (posterior(noise_sd=None), posterior(), True),
        (posterior(), posterior(expected_improvement=0.0), True),
    ],
)
def test_a_posterior_moves_by_more_than_jitter(before, after, moved):
    assert has_moved(before, after, min_probability=0.5) == moved
