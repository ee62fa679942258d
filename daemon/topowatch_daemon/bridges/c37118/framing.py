"""Whole frames with good checksums, out of bytes that may be split, joined or damaged."""

import re
import struct
from binascii import crc_hqx

DATA, CFG_2, CFG_3 = 0, 3, 5  # kinds of frame
STOP, START, SEND_CFG_2, SEND_CFG_3 = 1, 2, 5, 6  # commands
HEADER = 14  # bytes: SYNC, FRAMESIZE, IDCODE, SOC and FRACSEC
_SMALLEST = HEADER + 2
_SYNC = re.compile(rb"\xaa[\x01\x02\x11\x12\x21\x22\x31\x32\x41\x42\x51\x52]")  # six kinds, two versions


def kind_of(frame: bytes) -> int:
    return frame[1] >> 4


def id_of(frame: bytes) -> int:
    return frame[4] << 8 | frame[5]


def command(id_code: int, order: int, now: float) -> bytes:
    # Version 1 wherever it has the command, since devices of both editions of the standard accept it.
    frame = struct.pack(
        ">HHHIIH", 0xAA42 if order == SEND_CFG_3 else 0xAA41, HEADER + 4, id_code, int(now), 0, order
    )
    return frame + crc_hqx(frame, 0xFFFF).to_bytes(2)


def _is_sound(frame: bytes) -> bool:
    return len(frame) >= _SMALLEST and not crc_hqx(frame, 0xFFFF)  # its own checksum cancels the rest


class Splitter:
    def __init__(self) -> None:
        self.skipped = 0  # bytes that were in no good frame
        self.cut_short = False  # the input ended inside a frame
        self._rest = b""
        self._in_step = False  # the rest follows a good frame
        self._usual = b""  # how the last good data frame began

    def split(self, chunk: bytes, *, last: bool = False) -> list[bytes]:
        """The frames that `chunk` completes. With `last`, nothing waits for more."""
        data, frames, at, taken = self._rest + chunk, [], 0, 0
        while found := _SYNC.search(data, at):
            self._in_step &= found.start() == at
            at = found.start()
            size = int.from_bytes(data[at + 2 : at + 4]) if at + 4 <= len(data) else _SMALLEST
            frame = data[at : at + size]
            if len(frame) == size and _is_sound(frame):
                frames.append(frame)
                at, taken, self._in_step, self.cut_short = at + size, taken + size, True, False
                if kind_of(frame) == DATA:
                    self._usual = frame[:6]
                continue
            if len(frame) < size:
                if not last and not self._overtaken(data, at):
                    break
                self.cut_short |= last and self._in_step
            at, self._in_step = at + 1, False
        else:
            lone = data[at:] == b"\xaa"
            self.cut_short |= last and lone and self._in_step
            self._in_step &= lone or at == len(data)
            at = len(data) - (data[at:].endswith(b"\xaa") and not last)
        self.skipped += at - taken
        self._rest = data[at:]
        return frames

    def _overtaken(self, data: bytes, at: int) -> bool:
        """Whether a good frame lies inside this one. A damaged size would otherwise stall a slow stream."""
        size = int.from_bytes(self._usual[2:4])
        while size and (at := data.find(self._usual, at + 1)) > 0:
            if at + size <= len(data) and _is_sound(data[at : at + size]):
                return True
        return False
