"""The files in deploy/, under the programs that read them."""

import getpass
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

from topowatch_sim.ac import simulate
from topowatch_sim.feed import Feed

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = (DEPLOY / "prometheus" / "alerts.yml").read_text()


def check(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def prometheus(program, free_port, tmp_path, eventually):
    """`prometheus(port)` scrapes that port with the shipped files, and returns a way to query it."""
    started = []

    def start(port):
        folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
        config, address, log = folder / "prometheus.yml", f"127.0.0.1:{free_port()}", folder / "log"
        config.write_text(
            config.read_text().replace("topowatch:9470", f"127.0.0.1:{port}").replace(": 5s", ": 500ms")
        )
        with log.open("w") as output:
            command = [program("prometheus", "prometheus"), f"--web.listen-address={address}"]
            command += [f"--config.file={config}", f"--storage.tsdb.path={folder / 'data'}"]
            started.append(subprocess.Popen(command, stderr=output))
        eventually(lambda: "ready to receive web requests" in log.read_text(), 120)

        def query(expression):
            url = f"http://{address}/api/v1/query?{urlencode({'query': expression})}"
            with build_opener(ProxyHandler({})).open(url) as response:
                return json.load(response)["data"]["result"]

        return query

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_each_alert_fires_when_it_should_and_says_what_to_do(program):
    cases = DEPLOY / "prometheus" / "alerts_test.yml"
    check(program("promtool", "prometheus"), "test", "rules", cases)
    alerts = re.findall(r"alert: (\w+)", RULES)
    assert set(alerts) == set(re.findall(r'alertname="(\w+)"', cases.read_text()))
    assert RULES.count("action: ") == len(alerts)


@pytest.mark.slow
def test_prometheus_answers_every_query_of_the_dashboard(serve, prometheus, program, eventually):
    daemon = serve()
    query = prometheus(daemon.port)
    metrics = daemon.wait_ready().get("/metrics")[1]
    assert check(program("promtool", "prometheus"), "check", "metrics", input=metrics) == ""

    eventually(lambda: query("rate(topowatch_frames_total[1m])"), 120)
    for series in re.findall(r"topowatch_\w+(?:\{.*?\})?", RULES):
        assert query(series), series
    dashboard = json.loads((DEPLOY / "grafana" / "dashboards" / "topowatch.json").read_text())
    for expression in (target["expr"] for panel in dashboard["panels"] for target in panel["targets"]):
        filled = expression.replace("$instance", f"127.0.0.1:{daemon.port}").replace("$__rate_interval", "1m")
        assert query(filled) or "ALERTS" in filled, filled


def test_systemd_accepts_the_unit(program, tmp_path):
    unit = tmp_path / "topowatch.service"
    # It insists that the program exists.
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/topowatch/bin/topowatch", sys.executable))
    assert unit.name not in check(program("systemd-analyze", "systemd"), "verify", unit)


@pytest.fixture
def compose_broker(program, free_port, tmp_path, eventually):
    """The URL of the broker as the compose file starts it, but on loopback, and as the present user."""
    port, script, log = free_port(), tmp_path / "compose-broker.sh", tmp_path / "broker.log"
    local = f"listener {port} 127.0.0.1\\\nuser {getpass.getuser()}"
    script.write_text((DEPLOY / script.name).read_text().replace("listener 1883", local))
    environment = {f"{user}_PASSWORD": f"{user}: $&" for user in ("DAEMON", "GATEWAY", "OPERATOR")}
    folder = Path(program("mosquitto", "mosquitto")).parent
    environment |= {"PATH": f"{folder}:{os.environ['PATH']}", "TMPDIR": str(tmp_path)}
    with log.open("w") as output:
        process = subprocess.Popen(
            ["sh", script, DEPLOY / "mosquitto", tmp_path], env=environment, stderr=output
        )
    eventually(lambda: " running" in log.read_text() or process.poll() is not None)
    yield f"mqtt://127.0.0.1:{port}"
    process.kill()
    process.wait()


@pytest.mark.slow
def test_the_example_configuration_runs_on_the_compose_broker(
    compose_broker, serve, topowatch, monkeypatch, eventually
):
    monkeypatch.setenv("TOPOWATCH_PASSWORD", "DAEMON: $&")
    options = ("--config", DEPLOY / "topowatch.toml", "--username", "topowatch")
    daemon = serve(*options, model="ac", url=compose_broker).wait_ready()
    assert "<title>topowatch</title>" in daemon.get("/")[1]
    assert daemon.json("/api/status")["ready"]
    monkeypatch.setenv("TOPOWATCH_PASSWORD", "GATEWAY: $&")
    feed = ("attack", "--frames", 12, "--rate", 1000, "--username", "gateway")
    assert topowatch("simulate", *feed, "--broker", compose_broker).returncode == 0
    eventually(lambda: daemon.get("/api/posterior?node=10")[0] == 200)
    assert [link["source"] for link in daemon.json("/api/posterior?node=10")["links"]] == ["9"]
    assert topowatch("acknowledge", "--broker", compose_broker, "--all").returncode == 2


@pytest.mark.slow
def test_serve_runs_on_the_packages_of_the_image_alone(serve, connect, eventually, tmp_path, monkeypatch):
    listed = re.findall(r"^\w[\w-]*", (DEPLOY / "requirements.txt").read_text(), re.MULTILINE)
    absent = ["comtrade", "matplotlib", "networkx", "pyarrow"]
    needed = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {re.match(r"[\w-]+", one)[0] for one in needed} == {*listed, *absent}
    (tmp_path / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({absent}))\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    (tmp_path / "map.csv").write_text("column,node,field\nv,1,v_mag_pu\n")
    (tmp_path / "planned.csv").write_text("branch,from,to\n3,2024-05-01T08:00Z,\n")
    files = ["--channels", tmp_path / "map.csv", "--planned", tmp_path / "planned.csv"]
    daemon = serve("--network", "ieee14", *files, model="ac").wait_ready()
    Feed(connect(), simulate("ieee14", seed=0, frames=40, events=[]), rate=500).play()
    eventually(lambda: daemon.get("/api/state")[0] == daemon.get("/api/case.m")[0] == 200)


def test_the_compose_file_publishes_on_loopback_and_has_no_default_password():
    text = (DEPLOY / "compose.yaml").read_text()
    assert text.count("ports:") == text.count('ports: ["127.0.0.1:') > 0
    assert all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in re.findall(r"PASSWORD: (.*)", text))
