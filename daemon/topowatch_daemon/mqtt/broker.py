"""Where the broker is, and who we are to it."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from topowatch.errors import InputError
from topowatch_daemon.mqtt.topics import Topics

_PORTS = {"mqtt": 1883, "mqtts": 8883}
ADVICE = "check that it is running, and the address, user, password and certificates"


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    topics: Topics
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    @classmethod
    def parse(
        cls,
        url: str,
        name: str = "default",
        username: str | None = None,
        ca_file: Path | None = None,
        cert_file: Path | None = None,
        key_file: Path | None = None,
    ) -> "Broker":
        # The URL is never echoed: even a malformed one may hold a password.
        if "@" in url:
            raise InputError(
                "the broker's URL holds a user; give --username, and TOPOWATCH_PASSWORD in the environment"
            )
        try:
            parts = urlsplit(url)
            host, port = parts.hostname or "", parts.port or _PORTS[parts.scheme]
            usable = parts.scheme in _PORTS and host.encode("idna") and parts.path in ("", "/")
        except (KeyError, ValueError):
            usable = False
        if not usable or not re.fullmatch(r"[\w.:/\[\]%-]+", url) or ("%" in host and ":" not in host):
            raise InputError(
                "--broker is not a broker's URL; give mqtt://HOST:PORT or mqtts://HOST:PORT, and nothing more"
            )
        if parts.scheme == "mqtt" and (ca_file or cert_file or key_file):
            raise InputError("mqtt:// is not encrypted, so certificates would go unused; use mqtts://")
        tls = _tls_context(ca_file, cert_file, key_file) if parts.scheme == "mqtts" else None
        return cls(host, port, Topics(name), username, _password() if username else None, tls)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'mqtts' if self.tls else 'mqtt'}://{host}:{self.port}"


def _password() -> str | None:
    password, path = os.environ.get("TOPOWATCH_PASSWORD"), os.environ.get("TOPOWATCH_PASSWORD_FILE")
    if not path:
        if password and password.encode(errors="replace").decode() != password:
            raise InputError("TOPOWATCH_PASSWORD is not UTF-8 text; correct it")
        return password
    if password:
        raise InputError("both TOPOWATCH_PASSWORD and TOPOWATCH_PASSWORD_FILE are set; unset one")
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError):
        # Its value is not echoed, since it may be the password itself.
        raise InputError(
            "TOPOWATCH_PASSWORD_FILE names no file that can be read as text; "
            "correct it, or give the password itself in TOPOWATCH_PASSWORD"
        ) from None


def _tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    if key_file and not cert_file:
        raise InputError("--key-file has no certificate to go with it; give --cert-file too")
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(f"{ca_file}: {error}; give --ca-file a certificate in PEM form") from None
    if cert_file:
        try:
            # With no password given, OpenSSL would prompt for one, and a service would hang.
            context.load_cert_chain(cert_file, key_file, password="")
        except OSError as error:
            advice = "give --cert-file and --key-file a certificate and its unencrypted key, in PEM form"
            raise InputError(f"{cert_file}: {error}; {advice}") from None
    return context
