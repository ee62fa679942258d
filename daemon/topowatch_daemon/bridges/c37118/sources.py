"""Where the bytes come from: a device over TCP or UDP, or a file."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from topowatch.errors import InputError
from topowatch_daemon.bridges.c37118.framing import SEND_CFG_2, START, STOP, command
from topowatch_daemon.bridges.c37118.stream import Block, Stream

_PORTS = {"tcp": 4712, "udp": 4713}
_CHUNK = 1 << 18
_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.1, 3.0
_ASK_AGAIN_S = 1.0
_SILENCE_S = 5.0  # or three frames, if that is longer
_PACKET_CAPTURES = (
    b"\xd4\xc3\xb2\xa1",
    b"\xa1\xb2\xc3\xd4",
    b"\x4d\x3c\xb2\xa1",
    b"\xa1\xb2\x3c\x4d",
    b"\n\r\r\n",
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Capture:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    async def blocks(self, stream: Stream) -> AsyncGenerator[Block]:
        try:
            with self.path.open("rb") as file:
                if file.peek(4).startswith(_PACKET_CAPTURES):
                    raise InputError(
                        f"{self} is a packet capture, not a device's own bytes; extract them with: tshark -r "
                        "FILE -Y 'tcp.srcport == 4712' -T fields -e tcp.payload | xxd -r -p > device.bin"
                    )
                read = 0
                while chunk := file.read(_CHUNK):
                    for block in stream.feed(chunk):
                        yield block
                    read += len(chunk)
                    if stream.splitter.skipped > max(read - _CHUNK // 2, 4 * _CHUNK):
                        break  # it is some other kind of file
                    await asyncio.sleep(0)  # for a signal
        except OSError as error:
            advice = "give a file of a device's bytes, tcp://HOST:PORT or udp://HOST:PORT"
            raise InputError(f"cannot read {self}: {error.strerror}; {advice}") from None
        for block in stream.feed(b"", last=True):
            yield block


@dataclass
class Device:
    scheme: str
    host: str
    port: int
    listen: bool  # the address is ours, and the device sends to it unasked
    failure: str = ""  # why the last attempt ended

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    async def blocks(self, stream: Stream) -> AsyncGenerator[Block]:
        """Without end: a device that is absent, lost or silent is tried again."""
        retry_s = _FIRST_RETRY_S
        while True:
            try:
                with await self._open() as link:
                    try:
                        async for block in self._converse(link, stream):
                            retry_s, self.failure = _FIRST_RETRY_S, ""
                            yield block
                    finally:
                        with suppress(OSError):  # over UDP it would go on sending to nobody
                            self._order(link, stream, STOP)
            except OSError as error:
                cause = (
                    os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "no answer"
                )
                if cause != self.failure:
                    log.warning("%s: %s; check its address and --id-code. Retrying", self, cause)
                self.failure = cause
            for block in stream.feed(b"", last=True):
                yield block
            await asyncio.sleep(retry_s)
            retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

    async def _open(self) -> socket.socket:
        loop = asyncio.get_running_loop()
        kind = socket.SOCK_STREAM if self.scheme == "tcp" else socket.SOCK_DGRAM
        addresses = await loop.getaddrinfo(self.host, self.port, type=kind)
        family, *_, address = min(addresses, key=lambda found: found[0])  # few devices speak IPv6
        link = socket.socket(family, kind)
        try:
            link.setblocking(False)
            if self.listen:
                self._bind(link, address[0])
            else:
                async with asyncio.timeout(_SILENCE_S):
                    await loop.sock_connect(link, address)
        except BaseException:
            link.close()
            raise
        return link

    def _bind(self, link: socket.socket, host: str | int) -> None:
        try:
            link.bind((host, self.port))
            if (group := ip_address(host)).is_multicast:
                link.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group.packed + bytes(4))
        except OSError as error:
            advice = "give an address of this machine, and a free port"
            raise InputError(f"cannot listen at {self}: {error.strerror}; {advice}") from None

    async def _converse(self, link: socket.socket, stream: Stream) -> AsyncGenerator[Block]:
        loop = asyncio.get_running_loop()
        heard, asked, started, flowing = loop.time(), -_ASK_AGAIN_S, None, False
        while True:
            configuration, now = stream.configuration, loop.time()
            if not stream.needs_configuration:
                if configuration is not started or (not flowing and now - asked >= _ASK_AGAIN_S):
                    self._order(link, stream, START)  # also after a change, which stops some devices
                    started, asked = configuration, now
            elif now - asked >= _ASK_AGAIN_S:
                self._order(link, stream, SEND_CFG_2)
                asked = now
            if not self.listen and now - heard > max(
                _SILENCE_S, 3 * (configuration.period_s if configuration else 0)
            ):
                raise TimeoutError("it sends no data" if configuration else "it sends no configuration")
            try:
                async with asyncio.timeout(_ASK_AGAIN_S):
                    await asyncio.sleep(0)  # a socket that is never empty would starve everything else
                    chunk = await loop.sock_recv(link, _CHUNK)
            except TimeoutError:
                continue
            if not chunk and self.scheme == "tcp":
                raise ConnectionError("it closed the connection")
            for block in stream.feed(chunk):
                heard, flowing = loop.time(), True
                yield block

    def _order(self, link: socket.socket, stream: Stream, order: int) -> None:
        if not self.listen:
            link.send(command(1 if stream.id_code is None else stream.id_code, order, time.time()))


def parse_source(source: str, listen: bool) -> Capture | Device:
    if listen and not source.startswith("udp://"):
        raise InputError("--listen is for a device that sends UDP unasked; give udp://ADDRESS:PORT")
    if "://" not in source:
        return Capture(Path(source))
    with suppress(KeyError, ValueError):
        parts = urlsplit(source)
        port = parts.port or _PORTS[parts.scheme]
        host = parts.hostname or ("127.0.0.1" if listen else "")
        if parts.scheme in _PORTS and host.encode("idna") and parts.path in ("", "/") and "@" not in source:
            return Device(parts.scheme, host, port, listen)
    raise InputError("SOURCE is not a device's address; give tcp://HOST:PORT, udp://HOST:PORT or a file")
