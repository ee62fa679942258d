"""Devices that an attacker owns."""

from collections.abc import Sequence
from dataclasses import dataclass

from topowatch_sim.ac.events import Event, Id

FORGERIES = ("silent", "hold", "replay", "flow")


@dataclass(frozen=True)
class Forge(Event):
    """The devices at these buses stop telling the truth, about their breakers too.

    They go `silent`, `hold` their last readings, `replay` the last state with fresh noise, or show a power
    `flow` that follows the true loads, but in which the `hide` circuits are closed and the `fake` ones open.
    """

    buses: Sequence[Id]
    how: str = "replay"
    until: int | None = None  # the frame from which they are honest again
    hide: Sequence[Id] = ()
    fake: Sequence[Id] = ()
    kinds: Sequence[str] = ("pmu", "rtu")

    def __post_init__(self) -> None:
        if self.how not in FORGERIES:
            raise ValueError(f"there is no forgery {self.how!r}; choose one of {', '.join(FORGERIES)}")
        if self.fake and self.how != "flow":
            raise ValueError("only a false power flow can fake a trip; give how='flow'")


@dataclass(frozen=True)
class FalseStatus(Event):
    """A circuit's breakers report this status whatever they do. The analog readings stay true."""

    branch: Id
    closed: bool
    until: int | None = None
    bus: Id | None = None  # only the breaker at this end
