"""The page and the report on a real daemon, through an attack and what follows it."""

import re
import time
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect


@pytest.mark.slow
def test_an_operator_follows_an_attack_to_its_report(browser, serve, topowatch, mosquitto, connect, tmp_path):
    def start():
        options = "--network", "ieee118", "--stale-after", 2
        daemon = serve(*options, model="ac", state_dir=tmp_path / "state").wait_ready()
        page.goto(f"http://127.0.0.1:{daemon.port}")
        return daemon

    page, broker = browser.new_page(), ("--broker", mosquitto.url)
    daemon = start()
    assert topowatch("simulate", "attack", *broker, "--frames", 120, "--cut", 2).returncode == 0
    expect(page.get_by_role("alert")).to_contain_text("The feed has stopped", timeout=60_000)
    topology = daemon.json("/api/topology")
    first = topology["changes"][0]

    page.locator(f"#changes [data-claim={first['id']}]").click()
    expect(page.locator("#panel")).to_contain_text("as likely as")
    expect(page.locator("#panel svg").first).to_be_visible()
    page.locator("#panel button.node").first.click()
    expect(page.locator("#panel")).to_contain_text(re.compile(r"Voltage \d"))
    for link in daemon.json(f"/api/posterior?node={first['source']}")["links"]:
        assert link in topology["edges"] or link["probability"] < 0.5
    assert len(daemon.json("/api/state")["circuits"]) == 186 and "mpc.branch" in daemon.get("/api/case.m")[1]

    assert topowatch("acknowledge", first["id"], *broker).returncode == 0
    expect(page.locator("#accepted")).to_contain_text(f"branch {first['branch']}")
    (event,) = (event for event in daemon.json("/api/events") if event["type"] == "acknowledged")
    assert event["at"] > event["t"] + 1
    when = f"{datetime.fromtimestamp(round(event['at'], 2), UTC):%H:%M:%S}"
    expect(page.locator("#events li", has_text="Acknowledged")).to_contain_text(when)

    (asking,) = re.findall(r"Measure next: \d.*", page.locator("#asking").inner_text())
    daemon.process.terminate()
    daemon.process.wait()
    daemon = start()
    expect(page.locator("#asking")).to_contain_text(asking, use_inner_text=True)
    result = topowatch("report", "--state-dir", tmp_path / "state", "--output", tmp_path / "incident.html")
    assert result.returncode == 0, result.stderr
    html = (tmp_path / "incident.html").read_text()
    claims = dict(re.findall('<article id="(.*?)">(.*?)</article>', html, re.S))
    assert all("<svg" in claims[change["id"]] for change in topology["changes"])
    assert "Acknowledged" in claims[first["id"]]

    client = connect()
    for _ in range(10):  # frames that hold no reading are no sign of life
        client.publish("frames", {"t": time.time(), "nodes": ["1", "2"], "v_mag_pu": [None, None]})
        page.wait_for_timeout(200)
        assert "Not live" in page.inner_text("#pulse")
    page.close()
