"""What the live page costs on a simulated mesh: `python tests/daemon/web/benchmark.py NODES`."""

import shutil
import sys
import time

import numpy as np
from conftest import Site, estimate_of
from playwright.sync_api import sync_playwright
from scipy.spatial import KDTree

REFRESHES = 8


def mesh(nodes):
    """Each node is joined to the nearest earlier one, and every other node to the second nearest too."""
    places = np.random.default_rng(1000).random((nodes, 2))
    return [
        (str(other), str(node))
        for node in range(1, nodes)
        for other in KDTree(places[:node]).query(places[node], [1] if node % 2 else [1, 2])[1]
    ]


def measure(site, page, estimate):
    tools = page.context.new_cdp_session(page)
    tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def busy_s():
        metrics = tools.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    site.publish(estimate)
    began = time.monotonic()
    page.goto(site.url)
    page.wait_for_selector("#map[data-placed]")
    page.evaluate("() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    print(f"{len(estimate['edges'])} edges; first drawing after {time.monotonic() - began:.1f} s")
    page.wait_for_timeout(2000)
    for name, redrawn in (("new numbers", False), ("a new mark", True)):
        began, served = busy_s(), 0.0
        for step in range(REFRESHES):
            estimate["frames"] += 1
            estimate["edges"][step]["probability"] = 0.7 if redrawn else 0.998
            site.publish(estimate)
            served -= time.process_time()
            page.locator("#facts", has_text=f"{estimate['frames']:,} frames").wait_for()
            served += time.process_time()
        tab_ms, server_ms = (1000 * spent / REFRESHES for spent in (busy_s() - began, served))
        print(
            f"a refresh with {name}: {tab_ms:.0f} ms of the tab's main thread, {server_ms:.0f} ms in Python"
        )


if __name__ == "__main__":
    site = Site()
    site.start()
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1920, "height": 1080})
            measure(site, page, estimate_of(mesh(int(sys.argv[1]))))
    finally:
        site.stop()
