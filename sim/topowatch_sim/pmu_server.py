"""A device on the network, which obeys one client's commands at a time."""

import select
import socket
import struct
import threading
import time
from binascii import crc_hqx
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

_COMMAND = struct.Struct(">HHH8xH2x")
_STOP, _START = 1, 2
_ASKS_FOR = {3: 5, 5: 6}  # the command for each kind of configuration frame
_LOOK_S = 0.05


class Server:
    """Serves from a thread while it is entered. The frames wait while nobody asks for them."""

    def __init__(
        self,
        scheme: str,
        address: tuple[str, int],
        configuration: bytes,
        frames: Iterator[bytes],
        period_s: float,
        data_to: tuple[str, int] | None = None,
    ) -> None:
        """With `data_to`, the data frames go there over UDP."""
        self._data_to = data_to
        self.configuration = configuration
        self.commands: list[int] = []  # as obeyed
        self.finished = threading.Event()  # every frame has been sent
        self._tcp, self._frames, self._period_s = scheme == "tcp", frames, period_s
        if self._tcp:
            self._socket = socket.create_server(address)
        else:
            self._socket = socket.socket(type=socket.SOCK_DGRAM)
            self._socket.bind(address)
        self.url = "{}://{}:{}".format(scheme, *self._socket.getsockname())
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join()
        self._socket.close()

    def _run(self) -> None:
        while not self._closing.is_set():
            if not select.select([self._socket], [], [], _LOOK_S)[0]:
                continue
            with suppress(ConnectionError):
                if self._tcp:
                    with self._socket.accept()[0] as connection:
                        self._converse(connection)
                else:
                    self._converse(self._socket)

    def _converse(self, connection: socket.socket) -> None:
        due: float | None = None  # the next frame's time, while they flow
        client = None

        def send(data: bytes) -> None:
            if client:
                connection.sendto(data, client)
            else:
                connection.sendall(data)

        while not self._closing.is_set():
            wait_s = _LOOK_S if due is None else min(_LOOK_S, max(0.0, due - time.monotonic()))
            if select.select([connection], [], [], wait_s)[0]:
                frame, peer = connection.recvfrom(_COMMAND.size, socket.MSG_WAITALL)
                if not frame:
                    return
                if (order := self._order(frame)) and not self._tcp:
                    client = peer
                if order == _ASKS_FOR[self.configuration[1] >> 4]:
                    send(self.configuration)
                elif order in (_START, _STOP):
                    due = (due or time.monotonic()) if order == _START else None
            elif due is not None and time.monotonic() >= due:
                if data := next(self._frames, None):
                    (self._send_apart if self._data_to else send)(data)
                    due += self._period_s
                else:
                    self.finished.set()
                    due = None

    def _send_apart(self, data: bytes) -> None:
        with socket.socket(type=socket.SOCK_DGRAM) as apart:
            apart.sendto(data, self._data_to or ())

    def _order(self, frame: bytes) -> int | None:
        """Like a real device, it ignores what is damaged or meant for another."""
        if len(frame) != _COMMAND.size or crc_hqx(frame, 0xFFFF) or frame[4:6] != self.configuration[4:6]:
            return None
        self.commands.append(_COMMAND.unpack(frame)[-1])
        return self.commands[-1]
