"""Where the bytes come from: a device over TCP or UDP, or a file."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import AsyncGenerator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from topowatch.errors import InputError
from topowatch_daemon.bridges.c37118.framing import SEND_CFG_2, SEND_CFG_3, START, STOP, command
from topowatch_daemon.bridges.c37118.stream import Block, Stream
from topowatch_daemon.retry import Backoff

_PORTS = {"tcp": 4712, "udp": 4713}
_CHUNK = 1 << 18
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
    data: tuple[str, int] | None = None  # our address for its data, if that comes apart, over UDP
    failure: str = ""  # why the last attempt ended

    def __str__(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    async def blocks(self, stream: Stream) -> AsyncGenerator[Block]:
        """Without end: a device that is absent, lost or silent is tried again."""
        backoff = Backoff()
        while True:
            try:
                with ExitStack() as stack:
                    sockets = [
                        stack.enter_context(await _open(self.scheme, self.host, self.port, self.listen))
                    ]
                    if self.data:  # by default, at the address by which the device knows us
                        host, port = self.data[0] or sockets[0].getsockname()[0], self.data[1]
                        sockets.append(stack.enter_context(await _open("udp", host, port, listen=True)))
                    try:
                        async for block in self._converse(sockets, stream):
                            backoff, self.failure = Backoff(), ""
                            yield block
                    finally:
                        with suppress(OSError):  # over UDP it would go on sending to nobody
                            self._order(sockets[0], stream, STOP)
            except OSError as error:
                cause = (
                    os.strerror(error.errno) if error.errno and error.errno > 0 else str(error) or "no answer"
                )
                if cause != self.failure:
                    log.warning("%s: %s; check its address and --id-code. Retrying", self, cause)
                self.failure = cause
            for block in stream.feed(b"", last=True):
                yield block
            await backoff.wait()

    async def _converse(self, sockets: list[socket.socket], stream: Stream) -> AsyncGenerator[Block]:
        loop, control = asyncio.get_running_loop(), sockets[0]
        heard, asked, started, flowing, unanswered = loop.time(), -_ASK_AGAIN_S, None, False, 0
        while True:
            configuration, now = stream.configuration, loop.time()
            if not stream.needs_configuration:
                if configuration is not started or (not flowing and now - asked >= _ASK_AGAIN_S):
                    self._order(control, stream, START)  # also after a change, which stops some devices
                    started, asked = configuration, now
            elif now - asked >= _ASK_AGAIN_S:
                # A large concentrator's CFG-2 would not fit in a frame.
                cfg_3 = configuration.cfg_3 if configuration else unanswered >= 2
                self._order(control, stream, SEND_CFG_3 if cfg_3 else SEND_CFG_2)
                asked, unanswered = now, unanswered + 1
            patience_s = max(_SILENCE_S, 3 * configuration.period_s) if configuration else _SILENCE_S
            if not self.listen and now - heard > patience_s:
                raise TimeoutError("it sends no data" if configuration else "it sends no configuration")
            for ready in await _readable(sockets, _ASK_AGAIN_S):
                try:
                    chunk = ready.recv(_CHUNK)
                except BlockingIOError:
                    continue
                if not chunk and ready.type == socket.SOCK_STREAM:
                    raise ConnectionError("it closed the connection")
                for block in stream.feed(chunk, beside=ready is not control):
                    heard, flowing = loop.time(), True
                    yield block

    def _order(self, control: socket.socket, stream: Stream, order: int) -> None:
        if not self.listen:
            control.send(command(1 if stream.id_code is None else stream.id_code, order, time.time()))


async def _open(scheme: str, host: str, port: int, listen: bool) -> socket.socket:
    loop, kind = asyncio.get_running_loop(), socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
    addresses = await loop.getaddrinfo(host, port, type=kind)
    family, *_, address = min(addresses, key=lambda found: found[0])  # few devices speak IPv6
    opened = socket.socket(family, kind)
    try:
        opened.setblocking(False)
        if listen:
            _bind(opened, str(address[0]), port)
        else:
            async with asyncio.timeout(_SILENCE_S):
                await loop.sock_connect(opened, address)
    except BaseException:
        opened.close()
        raise
    return opened


def _bind(opened: socket.socket, host: str, port: int) -> None:
    try:
        opened.bind((host, port))
        if (group := ip_address(host)).is_multicast:
            opened.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group.packed + bytes(4))
    except OSError as error:
        advice = "give an address of this machine, and a free port"
        raise InputError(f"cannot listen at udp://{host}:{port}: {error.strerror}; {advice}") from None


async def _readable(sockets: list[socket.socket], timeout_s: float) -> list[socket.socket]:
    loop, ready, news = asyncio.get_running_loop(), set(), asyncio.Event()

    def note(one: socket.socket) -> None:
        ready.add(one)
        news.set()

    for one in sockets:
        loop.add_reader(one, note, one)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await news.wait()
    finally:
        for one in sockets:
            loop.remove_reader(one)
    return [one for one in sockets if one in ready]


def parse_source(source: str, listen: bool, data: str | None = None) -> Capture | Device:
    if listen and not source.startswith("udp://"):
        raise InputError("--listen is for a device that sends UDP unasked; give udp://ADDRESS:PORT")
    if data and not source.startswith("tcp://"):
        raise InputError("--data is for a device that takes commands over TCP; give tcp://HOST:PORT")
    if "://" not in source:
        return Capture(Path(source))
    scheme, host, port = _address(source)
    if not scheme or not (host or listen):
        raise InputError("SOURCE is not a device's address; give tcp://HOST:PORT, udp://HOST:PORT or a file")
    if data and _address(data)[0] != "udp":
        raise InputError("--data is not a UDP address; give udp://:PORT or udp://ADDRESS:PORT")
    return Device(scheme, host or "127.0.0.1", port, listen, _address(data)[1:] if data else None)


def _address(url: str) -> tuple[str, str, int]:
    """Its scheme, host and port. The scheme is empty if it is no device's address."""
    with suppress(KeyError, ValueError):
        parts = urlsplit(url)
        default_port, host = _PORTS[parts.scheme], parts.hostname or ""
        host.encode("idna")
        if parts.path in ("", "/") and "@" not in url:
            return parts.scheme, host, parts.port or default_port
    return "", "", 0
