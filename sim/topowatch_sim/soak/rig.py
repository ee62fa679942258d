"""A daemon in a process of its own, with a fresh name and state folder, and a client that watches it."""

import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from prometheus_client.parser import text_string_to_metric_families

from topowatch_sim.client import Client

_LOOPBACK = "127.0.0.1"


class Rig:
    def __init__(self, client: Client, arguments: Sequence[str], folder: Path) -> None:
        self.client, self.folder = client, folder
        with socket.create_server((_LOOPBACK, 0)) as free:
            self._port = free.getsockname()[1]
        self._command = [sys.executable, "-m", "topowatch_daemon", "serve", *arguments]
        self._command += ["--http", f":{self._port}", "--state-dir", str(folder / "state")]
        self.start()

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, stderr=log)

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def get(self, path: str) -> bytes | None:
        """None until the daemon can answer."""
        if self._process.poll() is not None:
            raise RuntimeError(f"the daemon has ended:\n{(self.folder / 'log').read_text()[-3000:]}")
        connection = HTTPConnection(_LOOPBACK, self._port, timeout=60)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
        except (OSError, HTTPException):
            return None
        finally:
            connection.close()

    def json(self, path: str) -> Any:
        return msgspec.json.decode(self.get(path) or b"{}")

    def metric(self, name: str) -> float:
        """Summed over its labels."""
        families = text_string_to_metric_families((self.get("/metrics") or b"").decode())
        return sum(s.value for family in families for s in family.samples if s.name == f"topowatch_{name}")

    def wait(self, what: str, condition: Callable[[], object], timeout_s: float = 600.0) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {timeout_s:g} s for {what}")
            time.sleep(0.05)

    def wait_ready(self) -> None:
        self.wait("the daemon to be ready", lambda: self.get("/readyz"))

    def drain(self) -> dict[str, Any]:
        """The estimate, once all that was sent is in it. A marker that is refused last shows when."""
        marker = uuid.uuid4().hex
        self.client.publish("acknowledge", {"changes": [marker]})
        self.wait("the last message", lambda: marker in (self.folder / "log").read_text())
        self.wait("the estimate", lambda: self.json("/api/topology")["frames"] == self.metric("frames_total"))
        topology: dict[str, Any] = self.json("/api/topology")
        return topology

    @property
    def peak_mib(self) -> float:
        """The most memory that it has had resident, by Linux's count."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024

    @property
    def journal_bytes(self) -> int:
        return sum(file.stat().st_size for file in (self.folder / "state").iterdir())


@contextmanager
def rig(port: int, *arguments: str) -> Iterator[Rig]:
    """The broker is on loopback, at this port."""
    name = f"soak-{uuid.uuid4().hex[:8]}"
    with TemporaryDirectory() as folder, Client(_LOOPBACK, port, name, topics=["events"]) as client:
        connection = ["--broker", f"mqtt://{_LOOPBACK}:{port}", "--name", name]
        running = Rig(client, [*connection, *arguments], Path(folder))
        try:
            running.wait_ready()
            yield running
        finally:
            running.kill()
