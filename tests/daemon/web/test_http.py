import asyncio
import json
import time
from http.client import HTTPConnection

import pytest

from topowatch.parsing import parse_options


def get(site, path, method="GET", **headers):
    connection = HTTPConnection("127.0.0.1", site.port)
    connection.request(
        method, path, headers={name.replace("_", "-"): value for name, value in headers.items()}
    )
    response = connection.getresponse()
    response.body = response.read()
    connection.close()
    return response


@pytest.mark.parametrize("path", ["/", "/page/main.js", "/api/topology", "/api/events", "/metrics"])
def test_only_names_that_no_stranger_can_own_are_answered(site, estimate, path):
    site.publish(estimate([("a", "b")]))
    for host in ("127.0.0.1:9470", "[::1]:9470", "LocalHost", "grid.localhost:80", "topowatch:9470"):
        assert get(site, path, Host=host).status == 200
    for host in (
        "other.example:9470",
        "localhost.other.example",
        "127.0.0.1.other.example",
        "example.",
        "[",
        "",
    ):
        refusal = get(site, path, Host=host)
        assert refusal.status == 421 and b"TOPOWATCH_HTTP_HOSTS" in refusal.body


def test_a_listed_name_and_health_probes_are_answered(site, monkeypatch):
    site.stop()
    monkeypatch.setenv("TOPOWATCH_HTTP_HOSTS", "Grid.example:443, spare.example")
    site.start()
    assert [get(site, "/", Host=f"{name}.example").status for name in ("grid", "spare", "other")] == [
        200,
        200,
        421,
    ]
    assert get(site, "/healthz", Host="other.example").status == 200


def test_nothing_is_written_or_served_from_outside_the_page(site):
    assert {get(site, path, "POST").status for path in ("/", "/api/topology", "/page/main.js")} == {405}
    assert {get(site, path).status for path in ("/page/../web.py", "/page/%2e%2e/web.py", "/page/")} <= {
        403,
        404,
    }
    policy = get(site, "/").headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy


def test_an_unchanged_estimate_is_not_sent_again(site, estimate):
    site.publish(estimate([("a", "b")]))
    tag = get(site, "/api/topology").headers["ETag"]
    again = get(site, "/api/topology", If_None_Match=tag)
    assert (again.status, again.body) == (304, b"")
    site.publish(estimate([("a", "b")], stale=True))
    assert json.loads(get(site, "/api/topology", If_None_Match=tag).body)["stale"]


def test_the_last_events(site, estimate):
    site.publish(estimate([]), events=[1, 2, 3])
    for query, expected in (("", [1, 2, 3]), ("?last=2", [2, 3]), ("?last=0", []), ("?last=5", [1, 2, 3])):
        assert json.loads(get(site, f"/api/events{query}").body) == expected
    assert {get(site, f"/api/events?last={text}").status for text in ("-1", "many", "", "9" * 5000)} == {400}


def test_status_gives_the_age_of_the_last_frame(site):
    assert json.loads(get(site, "/api/status").body)["frame_age_s"] is None
    site.metrics.last_frame.set(time.time() - 1000)
    assert 1000 <= json.loads(get(site, "/api/status").body)["frame_age_s"] < 2000


def test_the_state_and_the_corrected_case(site):
    paths = ("/api/state", "/api/case.m")
    assert all(b"--network" in get(site, path).body and get(site, path).status == 404 for path in paths)
    site.options = parse_options("ac", network="ieee14")
    assert [get(site, path).status for path in paths] == [503, 503]
    site.present, site.corrected = {"t": 2.5, "buses": []}, "function mpc = Zürich\n"
    assert json.loads(get(site, "/api/state").body) == site.present
    assert get(site, "/api/case.m").body.decode() == site.corrected


def test_a_slow_state_does_not_hold_up_the_page(site, estimate, monkeypatch):
    flow = {"branch": "1", "source": "a", "target": "b", "p_mw": 50.0, "loading": 1.5}
    site.present = {"buses": [], "circuits": [flow]}
    site.publish(estimate([("a", "b")]))
    assert "1 overload" in json.loads(get(site, "/page/view").body)["verdict"]
    monkeypatch.setattr("topowatch_daemon.web.views._PATIENCE_S", 0.01)
    site.state = lambda: asyncio.Event().wait()
    assert "1 overload" in json.loads(get(site, "/page/view").body)["verdict"]
