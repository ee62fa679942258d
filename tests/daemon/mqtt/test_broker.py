"""TLS and passwords, on a real broker."""

import asyncio
import subprocess

import pytest

from topowatch import InputError
from topowatch_daemon.mqtt.broker import Broker
from topowatch_daemon.mqtt.control import check_broker


@pytest.fixture(scope="module")
def keys(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName="
    for name, more in {"ca": "", "broker": f"{signed}IP:127.0.0.1", "other": f"{signed}DNS:other"}.items():
        line = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} {more}"
        files = ["-out", f"{name}.pem", "-keyout", f"{name}.key"]
        subprocess.run([program("openssl", "openssl"), *line.split(), *files], cwd=folder, check=True)
    return folder


@pytest.fixture
def listener(mosquitto, free_port):
    def add(settings):
        port = free_port()
        mosquitto.stop()
        mosquitto.start(f"listener {port} 127.0.0.1\n{settings}\n")
        return f"127.0.0.1:{port}"

    return add


def connects(url, **options):
    asyncio.run(check_broker(Broker.parse(url, **options)))
    return True


def identity(keys, name):
    return f"certfile {keys}/{name}.pem\nkeyfile {keys}/{name}.key\ncafile {keys}/ca.pem"


def test_tls_checks_the_authority(listener, keys):
    url = f"mqtts://{listener(identity(keys, 'broker'))}"
    assert connects(url, ca_file=keys / "ca.pem")
    with pytest.raises(InputError, match="certificate verify failed"):
        connects(url)


def test_tls_checks_the_host(listener, keys):
    with pytest.raises(InputError, match="mismatch"):
        connects(f"mqtts://{listener(identity(keys, 'other'))}", ca_file=keys / "ca.pem")


def test_a_client_certificate(listener, keys, mosquitto):
    url = "mqtts://" + listener(identity(keys, "broker") + "\nrequire_certificate true")
    assert connects(url, ca_file=keys / "ca.pem", cert_file=keys / "other.pem", key_file=keys / "other.key")
    with pytest.raises(InputError, match="cannot use the broker"):
        connects(url, ca_file=keys / "ca.pem")
    assert "did not return a certificate" in (mosquitto.folder / "mosquitto.log").read_text()


def test_a_password_from_the_environment_or_a_file(listener, program, tmp_path, monkeypatch, caplog):
    users = tmp_path / "users"
    subprocess.run([program("mosquitto_passwd", "mosquitto"), "-c", "-b", users, "ann", "secret"], check=True)
    url = f"mqtt://{listener(f'password_file {users}')}"
    caplog.set_level("DEBUG")
    monkeypatch.setenv("TOPOWATCH_PASSWORD", "secretive")
    with pytest.raises(InputError, match="cannot use the broker") as refusal:
        connects(url, username="ann")
    assert "secret" not in f"{refusal.value} {Broker.parse(url, username='ann')!r}"
    monkeypatch.delenv("TOPOWATCH_PASSWORD")
    (tmp_path / "password").write_text("\ufeffsecret\r\n", encoding="utf-8")
    monkeypatch.setenv("TOPOWATCH_PASSWORD_FILE", str(tmp_path / "password"))
    assert connects(url, username="ann") and "secret" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://ann:secret@host",
        "mqtt://ann:secret",
        "mqtt://ann:secret%40host:1883",
        "mqtt://ann%3Asecret%40host",
        "mqtt://host?password=secret",
        "mqtt://host/secret",
        "ann:secret",
    ],
)
def test_a_url_is_never_echoed(url):
    with pytest.raises(InputError) as refusal:
        Broker.parse(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("variable", ["TOPOWATCH_PASSWORD", "TOPOWATCH_PASSWORD_FILE"])
def test_an_unusable_password_is_never_echoed(monkeypatch, variable):
    monkeypatch.setenv(variable, "secret\udcff")
    with pytest.raises(InputError, match=variable) as refusal:
        Broker.parse("mqtt://host", username="ann")
    assert "secret" not in str(refusal.value)
