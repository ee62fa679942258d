"""What tests need from outside the checkout. A user's run skips what is missing; CI may not."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        missing("the third-party recordings are not beside this checkout, in ../shared/data")
    return path


@pytest.fixture(scope="session")
def shared_cases(shared_data):
    return shared_data.parent / "cases"


@pytest.fixture(scope="session")
def program():
    """`program(name, package)` is the path of a system program."""

    def find(name, package):
        # Debian puts servers in /usr/sbin, which is not on a user's PATH.
        path = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        return path or missing(f"{name} is not installed; on Debian, apt install {package}")

    return find


@pytest.fixture(scope="session")
def free_port():
    def choose():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return choose


class Mosquitto:
    """A real broker on loopback, with the configuration that deploy/ ships."""

    host = "127.0.0.1"

    def __init__(self, executable, folder, port):
        self.executable, self.folder, self.port = executable, folder, port
        self.url = f"mqtt://{self.host}:{port}"
        self.process = None

    def start(self, settings=""):
        shipped = (ROOT / "deploy" / "mosquitto" / "mosquitto.conf").read_text()
        # Started by root, Mosquitto would change to a user that cannot read this folder.
        local = f"{shipped.replace('listener 1883', f'listener {self.port}')}user {getpass.getuser()}\n"
        (self.folder / "mosquitto.conf").write_text(local + settings)
        log = self.folder / "mosquitto.log"
        with log.open("w") as output:
            command = [self.executable, "-c", "mosquitto.conf"]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=output, stderr=output)
        deadline = time.monotonic() + 10
        while " running" not in log.read_text():
            assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.01)

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture
def mosquitto(program, free_port, tmp_path_factory):
    broker = Mosquitto(program("mosquitto", "mosquitto"), tmp_path_factory.mktemp("broker"), free_port())
    broker.start()
    yield broker
    broker.stop()
