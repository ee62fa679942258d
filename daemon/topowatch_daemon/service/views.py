"""What follows from an estimate but is too dear to work out for each: done on demand, off the worker."""

import asyncio
import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from topowatch.estimate import Estimate
from topowatch.formats.results.matpower_case import corrected_case
from topowatch.operating_point import OperatingPoint
from topowatch.state import state_document

Value = TypeVar("Value")

log = logging.getLogger(__name__)


class Views:
    """Of one estimate. Those of a grid are None for any other network, and before the first frame."""

    def __init__(self, estimate: Estimate) -> None:
        self._estimate = estimate

    @cached_property
    def posteriors(self) -> dict[str, dict[str, Any]]:
        return self._estimate.node_posteriors()

    @cached_property
    def state(self) -> dict[str, Any] | None:
        return state_document(self._point) if self._point else None

    @cached_property
    def state_json(self) -> bytes | None:
        return msgspec.json.encode(self.state) if self.state else None

    @cached_property
    def case(self) -> str | None:
        return corrected_case(self._point) if self._point else None

    @cached_property
    def _point(self) -> OperatingPoint | None:
        solve = self._estimate.posterior.operating_point
        return solve() if solve and self._estimate.frames else None


class Viewer:
    """Works out one view at a time, so that many readers cost no more than one."""

    def __init__(self) -> None:
        self.views: Views | None = None
        self._turn, self._last_fault = asyncio.Lock(), ""

    async def get(self, view: Callable[[Views], Value]) -> Value | None:
        views = self.views  # those who wait together share an estimate
        async with self._turn:
            try:
                return await asyncio.to_thread(view, views) if views else None
            except Exception as fault:  # it must not stop the watch for changes
                if repr(fault) != self._last_fault:
                    log.error("topowatch failed on the present state (%r); please report this", fault)
                self._last_fault = repr(fault)
                return None
