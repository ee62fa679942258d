"""The real HTTP server and real browsers, in front of estimates that a test writes."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest

from topowatch.parsing import parse_options
from topowatch_daemon.service.metrics import Metrics
from topowatch_daemon.web import server as web

LISTS = """changes accepted disputed suspect_channels suspect_devices de_energised unobservable islands
    interrogated measure_next warnings"""


def estimate_of(pairs, **keys):
    """An estimate that is sure of these pairs."""
    ids = dict.fromkeys(end for pair in pairs for end in pair)
    sure = {"probability": 0.999, "weight": 12.0, "weight_sd": 0.2}
    return {
        **{"model": "ac", "directed": False, "t": 12.5, "frames": 750, "settled": True, "stale": False},
        "nodes": [{"id": node, "noise_sd": 0.002} for node in ids],
        "edges": [{"source": source, "target": target, **sure} for source, target in pairs],
        **{key: [] for key in LISTS.split()},
        **keys,
    }


def change_of(name, /, source, target, **keys):
    opened = {"kind": "opened", "branch": "37", "probability": 0.98, "since": 11.2, "alternatives": []}
    return {"id": name, "source": source, "target": target} | opened | keys


class Site:
    """Stands where the service does."""

    def __init__(self):
        self.metrics, self.snapshot, self.options = Metrics("ac"), None, parse_options("ac")
        self.posteriors, self.blocks, self.present, self.corrected = {}, [], None, None
        self.not_ready, self.healthy = None, True
        self.port = 0

    @property
    def ready(self):
        return self.not_ready is None

    async def posterior(self, node):
        return json.dumps(self.posteriors[node]).encode() if node in self.posteriors else None

    async def state(self):
        return self.present and json.dumps(self.present).encode()

    async def case(self):
        return self.corrected

    async def readings(self, start, until):
        return [block.select((block.t >= start) & (block.t <= until)) for block in self.blocks]

    def publish(self, estimate, events=(), asking=()):
        self.snapshot = SimpleNamespace(topology=json.dumps(estimate).encode(), events=events, asking=asking)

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
def change():
    return change_of


@pytest.fixture
def site():
    site = Site()
    site.start()
    yield site
    site.stop()


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.extras)])
def browser(request, program):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=program("chromium", "chromium"))
        else:  # this channel drives a stock Firefox, by WebDriver BiDi
            path = program("firefox-esr", "firefox-esr")
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)


@pytest.fixture
def page(browser, site):
    """A tab that fails the test if it meets an error, breaks its policy or calls another host."""
    tab, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    tab.set_default_timeout(60_000)
    tab.on("pageerror", lambda error: faults.append(error.message))
    tab.on("console", lambda line: "Failed to load resource" in line.text or faults.append(line.text))
    own = (f"{site.url}/", "data:")
    tab.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    yield tab
    tab.close()
    assert not faults
