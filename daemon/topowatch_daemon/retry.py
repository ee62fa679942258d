"""How long to wait before a broker or a device is tried again."""

import asyncio

_FIRST_S, _LONGEST_S = 0.1, 3.0


class Backoff:
    def __init__(self) -> None:
        self._next_s = _FIRST_S

    async def wait(self) -> None:
        await asyncio.sleep(self._next_s)
        self._next_s = min(2 * self._next_s, _LONGEST_S)
