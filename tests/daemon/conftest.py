import json
import subprocess
import sys
import time
from contextlib import ExitStack
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from topowatch_sim.client import Client

COMMAND = [sys.executable, "-m", "topowatch_daemon"]


def wait_until(condition, timeout_s=120):  # long enough for a daemon to compile what it first needs
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Daemon:
    """`topowatch serve` in a process of its own."""

    def __init__(self, arguments, port, log_path):
        self.port, self.log_path = port, log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen([*COMMAND, "serve", "--http", f":{port}", *arguments], stderr=log)

    @property
    def log(self):
        return self.log_path.read_text()

    def get(self, path):
        assert self.process.poll() is None, self.log
        try:
            with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self.port}{path}") as response:
                return response.status, response.read().decode()
        except HTTPError as error:
            return error.code, error.read().decode()
        except URLError:
            return None, ""

    def json(self, path):
        return json.loads(self.get(path)[1])

    def metric(self, name, **labels):
        samples = (
            sample
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        )
        return next(one.value for one in samples if (one.name, one.labels) == (f"topowatch_{name}", labels))

    def wait_ready(self):
        wait_until(lambda: self.get("/readyz")[0] == 200, timeout_s=400)  # it may have to compile
        return self


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    """No test may touch the user's own state folder."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state-home"))
    return tmp_path / "state-home"


@pytest.fixture
def eventually():
    return wait_until


@pytest.fixture
def topowatch():
    def run(*arguments):
        return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def serve(mosquitto, free_port, tmp_path):
    started = []

    def start(*arguments, model="sine", url=None, state_dir=None):
        """Each daemon starts afresh, unless it is given an earlier one's `state_dir`. False: the default."""
        if state_dir is not False:
            arguments = ["--state-dir", state_dir or tmp_path / f"state-{len(started)}", *arguments]
        arguments = ["--broker", url or mosquitto.url, "--model", model, *map(str, arguments)]
        started.append(Daemon(arguments, free_port(), tmp_path / f"daemon-{len(started)}.log"))
        return started[-1]

    yield start
    for daemon in started:
        daemon.process.kill()
        daemon.process.wait()
        assert "Traceback" not in daemon.log


@pytest.fixture
def connect(mosquitto):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(Client(mosquitto.host, mosquitto.port, **options))
