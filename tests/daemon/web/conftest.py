"""The real HTTP server and a real browser, in front of estimates that a test writes."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.web import server as web


def estimate_of(pairs, **keys):
    """An estimate that is sure of these pairs."""
    ids = dict.fromkeys(end for pair in pairs for end in pair)
    lists = (
        "changes",
        "suspect_channels",
        "unobservable",
        "islands",
        "interrogated",
        "measure_next",
        "warnings",
    )
    sure = {"probability": 0.999, "weight": 12.0, "weight_sd": 0.2}
    return {
        **{"model": "ac", "directed": False, "t": 12.5, "frames": 750, "settled": True, "stale": False},
        "nodes": [{"id": node, "noise_sd": 0.002} for node in ids],
        "edges": [{"source": source, "target": target, **sure} for source, target in pairs],
        **{key: [] for key in lists},
        **keys,
    }


class Site:
    """Stands where the service does."""

    def __init__(self):
        self.metrics, self.snapshot = Metrics("ac"), None
        self.posteriors = {}
        self.ready = self.healthy = True
        self.port = 0

    def publish(self, estimate, events=(), asking=()):
        self.snapshot = SimpleNamespace(topology=json.dumps(estimate).encode(), events=events, asking=asking)

    def publish_posterior(self, node, row):
        self.posteriors[node] = json.dumps(row).encode()

    def start(self):
        listener = web.listen(f":{self.port}")
        self.port, self.url = listener.getsockname()[1], web.url(listener)
        self._stopping = threading.Event()

        async def serve():
            async with web.serving(self, listener):
                await asyncio.to_thread(self._stopping.wait)

        self._thread = threading.Thread(target=asyncio.run, args=[serve()])
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()


@pytest.fixture
def estimate():
    return estimate_of


@pytest.fixture
def site():
    site = Site()
    site.start()
    yield site
    site.stop()


@pytest.fixture(scope="module")
def browser(program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium", "chromium"))


@pytest.fixture
def page(browser, site):
    """A tab that fails the test if it meets an error, breaks its policy or calls another host."""
    tab, faults = browser.new_page(viewport={"width": 1400, "height": 850}), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    tab.on("request", lambda request: request.url.startswith(f"{site.url}/") or faults.append(request.url))
    yield tab
    tab.close()
    assert not faults
