"""One device's bytes in, blocks of values out, each under the configuration that it was sent with."""

from collections import Counter, deque
from typing import NamedTuple

from topowatch.arrays import Floats
from topowatch.errors import InputError
from topowatch_daemon.bridges.c37118.configuration import Configuration
from topowatch_daemon.bridges.c37118.framing import CFG_2, CFG_3, DATA, Splitter, id_of, kind_of

_PATIENCE_S = 65  # a device that takes no commands sends its configuration once a minute
_MAX_HELD_BYTES = 64 << 20

NO_CONFIGURATION = (
    "data frames were dropped, since no configuration frame (CFG-2) describes them; capture it too"
)
OTHER_STREAM = "frames of another stream were ignored; choose one with --id-code"
UNCONFIRMED = "frames announced a change of configuration that never came, and were read with the old one"
BAD_TIME = "data frames were dropped, since their fraction of a second exceeds the time base"
ONLY_CFG_3 = "CFG-3 frames were ignored; set the device to send CFG-2"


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
        self.problems: Counter[str] = Counter()  # how many frames each sentence is true of
        self.other_ids: set[int] = set()
        self._held: deque[bytes] = deque()  # until it is known which configuration they follow
        self._held_bytes = 0
        self._flags: int | None = None  # the newest data frame's, since the last configuration frame
        self._superseded: Configuration | None = None  # while the held frames may belong to it
        self._ready: list[tuple[Configuration, list[bytes]]] = []

    @property
    def needs_configuration(self) -> bool:
        return self.configuration is None or bool(self._held)

    def feed(self, chunk: bytes, *, last: bool = False) -> list[Block]:
        """With `last`, the file or the connection has ended, and another may follow."""
        for frame in self.splitter.split(chunk, last=last):
            if self.id_code not in (None, id_of(frame)):
                self.other_ids.add(id_of(frame))
                self.problems[OTHER_STREAM] += 1
            elif kind_of(frame) == DATA:
                self._take_data(frame)
            elif kind_of(frame) == CFG_2:
                self._take_configuration(frame)
            elif kind_of(frame) == CFG_3 and self.configuration is None:
                self.problems[ONLY_CFG_3] += 1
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

    def _take_configuration(self, frame: bytes) -> None:
        old = self.configuration
        try:
            new = old if old and old.body == frame[14:-2] else Configuration(frame)
        except InputError as error:
            self.problems[f"frames could not be used: {error}"] += 1
            self._give_up()
            self.configuration = None
            return
        self.configuration, self.id_code = new, id_of(frame)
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
        elif self._ready and self._ready[-1][0] is configuration:
            self._ready[-1][1].append(frame)
        else:
            self._ready.append((configuration, [frame]))
