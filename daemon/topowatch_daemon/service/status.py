"""The `status` topic: what this daemon says there, and whether another of the same name does too."""

import time
from contextlib import suppress

import msgspec

from topowatch.errors import InputError

PERIOD_S = 3.0
_RECENT_S = 60.0


class _Status(msgspec.Struct, omit_defaults=True):
    state: str
    t: float | None
    started: float | None = None  # of a daemon that is running, even if it is not yet online


WILL = msgspec.json.encode(_Status("offline", None))


def farewell() -> bytes:
    return msgspec.json.encode(_Status("offline", time.time()))


class Status:
    """A retained status can outlive its daemon, so only one that is renewed shows that a daemon is alive."""

    def __init__(self) -> None:
        self.started = time.time()
        self.rival_alive = False
        self._other: _Status | None = None  # the last status, if it was that of another running daemon

    def payload(self, online: bool) -> bytes:
        return msgspec.json.encode(_Status("online" if online else "offline", time.time(), self.started))

    def hear(self, payload: bytes) -> None:
        with suppress(ValueError, RecursionError):
            heard, before = msgspec.json.decode(payload, type=_Status), self._other
            if heard.started == self.started:
                return
            self._other = heard if heard.started or heard.state == "online" else None
            if before and self._other and before.started == heard.started and before.t != heard.t:
                self.rival_alive = True

    @property
    def in_doubt(self) -> bool:
        """Whether another daemon has lately said that it is running."""
        return self._other is not None and time.time() - (self._other.t or 0) < _RECENT_S

    @property
    def rival_is_older(self) -> bool:
        return self.rival_alive and self._other is not None and (self._other.started or 0) < self.started


def name_taken(name: str, broker: object) -> InputError:
    return InputError(
        f"another daemon named {name!r} is already running at {broker}, and two would split the feed; "
        "stop that one, or give this one another --name"
    )
