"""One device's bytes in, blocks of values out, each under the configuration that it was sent with."""

from collections import Counter, deque
from typing import NamedTuple

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch_daemon.bridges.c37118.configuration import Configuration
from topowatch_daemon.bridges.c37118.framing import CFG_2, CFG_3, DATA, HEADER, Splitter, id_of, kind_of

_PATIENCE_S = 65  # a device that takes no commands sends its configuration once a minute
_MAX_HELD_BYTES = 64 << 20

_LAST_FRAGMENT = 0xFFFF
_LEAP_DELETED, _LEAP_OCCURRED, _LEAP_PENDING = 0x40, 0x20, 0x10  # in FRACSEC's top byte
_DAY_S = 86_400

NO_CONFIGURATION = "data frames were dropped, since no configuration frame describes them; capture it too"
OTHER_STREAM = "frames of another stream were ignored; choose one with --id-code"
UNCONFIRMED = "frames announced a change of configuration that never came, and were read with the old one"
BAD_TIME = "data frames were dropped, since their fraction of a second exceeds the time base"
LEAP_SECOND = "data frames were dropped, since they lie in a leap second, which has no Unix time"


class Block(NamedTuple):
    configuration: Configuration
    t: Floats
    values: Floats  # (frames, the configuration's columns)


class Stream:
    def __init__(self, id_code: int | None = None) -> None:
        """With no `id_code`, it follows the stream of the first configuration frame."""
        self.id_code = id_code
        self.configuration: Configuration | None = None
        self.splitter = Splitter()
        self.datagrams = Splitter()  # for data that comes beside the connection
        self.problems: Counter[str] = Counter()  # how many frames each sentence is true of
        self.other_ids: set[int] = set()
        self._held: deque[bytes] = deque()  # until it is known which configuration they follow
        self._held_bytes = 0
        self._flags: int | None = None  # the newest data frame's, since the last configuration frame
        self._superseded: Configuration | None = None  # while the held frames may belong to it
        self._fragments: list[bytes] = []  # of a CFG-3
        self._newest = 0.0  # the time of the data
        self._repeating = False  # the device is going through a second again
        self._ready: list[tuple[Configuration, list[bytes]]] = []

    @property
    def needs_configuration(self) -> bool:
        return self.configuration is None or bool(self._held)

    @property
    def skipped_bytes(self) -> int:
        return self.splitter.skipped + self.datagrams.skipped

    def feed(self, chunk: bytes, *, last: bool = False, beside: bool = False) -> list[Block]:
        """With `last`, the file or the connection has ended, and another may follow."""
        for frame in (self.datagrams if beside else self.splitter).split(chunk, last=last):
            if self.id_code not in (None, id_of(frame)):
                self.other_ids.add(id_of(frame))
                self.problems[OTHER_STREAM] += 1
            elif kind_of(frame) == DATA:
                self._take_data(frame)
            elif kind_of(frame) == CFG_2:
                self._take_configuration(id_of(frame), frame[HEADER:-2], cfg_3=False)
            elif kind_of(frame) == CFG_3:
                self._take_fragment(frame)
        if last:
            self._give_up()
            self.configuration = None  # the device may be set up anew while it is away
        ready, self._ready = self._ready, []
        return [Block(configuration, *configuration.decode(frames)) for configuration, frames in ready]

    def _take_data(self, frame: bytes) -> None:
        configuration = self.configuration
        if configuration is None or len(frame) != configuration.size:
            self._hold(frame)
            return
        before, self._flags = self._flags, configuration.change_flags(frame)
        if self._superseded:
            # Some devices raise the flag before a change, and some after. The latter keep it up.
            order = (configuration, self._superseded) if self._flags else (self._superseded, configuration)
            self._release(*order)
        elif before not in (None, self._flags) or self._held:
            if before and not self._flags:  # the frames so far only gave notice
                self._release(configuration)
            self._hold(frame)  # new scales or a new order of channels need not alter the size
            return
        self._accept(configuration, frame)

    def _take_fragment(self, frame: bytes) -> None:
        """A CFG-3 is whole with the index 0, or comes in fragments that are numbered from 1."""
        index = int.from_bytes(frame[HEADER : HEADER + 2])
        if index <= 1:
            self._fragments = []
        if index in (0, len(self._fragments) + 1) or (index == _LAST_FRAGMENT and self._fragments):
            self._fragments.append(frame[HEADER + 2 : -2])
        if index in (0, _LAST_FRAGMENT) or sum(map(len, self._fragments)) > _MAX_HELD_BYTES:
            body, self._fragments = b"".join(self._fragments), []
            # Its names may be longer than CFG-2's, so a device that sends both is read by CFG-2 alone.
            if body and (self.configuration is None or self.configuration.cfg_3):
                self._take_configuration(id_of(frame), body, cfg_3=True)

    def _take_configuration(self, id_code: int, body: bytes, *, cfg_3: bool) -> None:
        old = self.configuration
        try:
            new = old if old and old.body == body else Configuration(body, cfg_3=cfg_3)
        except InputError as error:
            self.problems[f"frames could not be used: {error}"] += 1
            self._give_up()
            self.configuration = None
            return
        self.configuration, self.id_code = new, id_code
        if old and new is not old and self._held and self._flags:
            self._superseded = self._superseded or old
        elif not self._superseded:
            self._release(new, old)
        self._flags = None

    def _hold(self, frame: bytes) -> None:
        self._held.append(frame)
        self._held_bytes += len(frame)
        waited_s = abs(int.from_bytes(frame[6:10]) - int.from_bytes(self._held[0][6:10]))
        if waited_s > _PATIENCE_S or self._held_bytes > _MAX_HELD_BYTES:
            self._give_up()

    def _give_up(self) -> None:
        if (old := self.configuration) and not self._superseded:
            self.problems += Counter(UNCONFIRMED for frame in self._held if len(frame) == old.size)
        self._release(self._superseded, self.configuration)

    def _release(self, *candidates: Configuration | None) -> None:
        """Read each held frame with the first of these that has its size."""
        for frame in self._held:
            fitting = [one for one in candidates if one and one.size == len(frame)]
            if id_of(frame) != self.id_code and self.id_code is not None:
                self.problems[OTHER_STREAM] += 1
            elif fitting:
                self._accept(fitting[0], frame)
            else:
                self.problems[NO_CONFIGURATION] += 1
        self._held.clear()
        self._held_bytes, self._superseded = 0, None

    def _accept(self, configuration: Configuration, frame: bytes) -> None:
        if int.from_bytes(frame[11:14]) > configuration.time_base:
            self.problems[BAD_TIME] += 1
        elif self._is_in_leap_second(configuration, frame):
            self.problems[LEAP_SECOND] += 1
        elif self._ready and self._ready[-1][0] is configuration:
            self._ready[-1][1].append(frame)
        else:
            self._ready.append((configuration, [frame]))

    def _is_in_leap_second(self, configuration: Configuration, frame: bytes) -> bool:
        """The standard stamps 23:59:60 as midnight, with the leap still pending. Some repeat 23:59:59."""
        second, flags = (
            int.from_bytes(frame[6:10]),
            frame[10] & (_LEAP_DELETED | _LEAP_OCCURRED | _LEAP_PENDING),
        )
        if flags == _LEAP_PENDING and not second % _DAY_S:
            return True
        t = second + int.from_bytes(frame[11:14]) / configuration.time_base
        back_s, inserted = self._newest - t, 0 < flags < _LEAP_DELETED
        self._repeating = 0 <= back_s <= 1 and (self._repeating or (inserted and back_s >= 0.5))
        if not self._repeating:
            self._newest = t
        return self._repeating
